//! What an ordinary user's task may connect to: the cluster's nodes, and what the operator has
//! added.
//!
//! The task's broker asks the runner about each TCP address. The runner learns the nodes' addresses
//! from the cluster's report, which it fetches only when a task dials an unknown address or the
//! known addresses are stale.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use ipnet::IpNet;
use keelfs_client::{Admin, Config, Error, ErrorKind, Result};
use keelfs_job_protocol::logic_name::COPY_LOGIC;
use keelfs_job_protocol::wire::Launch;
use keelfs_net::threads::blocking;
use keelfs_sandbox::broker::DNS_PORT;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixStream, lookup_host};
use tokio::sync::{Notify, watch};

/// The least time between two requests for the report, however many unknown addresses tasks dial.
const REFRESH_PAUSE: Duration = Duration::from_millis(500);
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long an address stays allowed once no node has it any more.
const ADDRESS_LIFETIME: Duration = Duration::from_secs(300);
const LOOKUPS_AT_ONCE: usize = 16;

/// One entry of the setting `task_network`. Where there is no port, any is allowed.
#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    /// `*`: the task's sockets are not restricted.
    Anything,
    /// `udp`: datagrams to any address.
    Udp,
    /// A Unix socket, or a folder of them.
    Socket(PathBuf),
    /// TCP to an address or a range of them.
    Network(IpNet, Option<u16>),
    /// TCP to the addresses of a name.
    Host(String, Option<u16>),
}

impl FromStr for Destination {
    type Err = Error;

    fn from_str(text: &str) -> Result<Destination> {
        let network = |text: &str| text.parse().or(text.parse::<IpAddr>().map(IpNet::from)).ok();
        let with_port = || {
            let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
                Some((host, port)) => (host, Some(port.parse().ok().filter(|port| *port != 0)?)),
                None => (text, None),
            };
            if let Some(network) = network(host.trim_matches(['[', ']'])) {
                return Some(Destination::Network(network, port));
            }
            let is_plain = host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            (is_plain && host.contains(char::is_alphabetic))
                .then(|| Destination::Host(host.into(), port))
        };
        let parsed = match text {
            "*" => Some(Destination::Anything),
            "udp" => Some(Destination::Udp),
            _ if text.starts_with('/') => Some(Destination::Socket(text.into())),
            _ => network(text).map(|found| Destination::Network(found, None)).or_else(with_port),
        };
        let forms = "HOST[:PORT], ADDRESS/BITS[:PORT], a socket's absolute path, udp or *";
        parsed
            .ok_or_else(|| Error::new(ErrorKind::InvalidInput, format!("{text:?} is not {forms}")))
    }
}

/// The node's policy for its tasks' connections.
pub(crate) struct NetworkPolicy {
    /// A configuration that acts as the cluster itself, to fetch the report.
    cluster: Config,
    own_address: String,
    added: Vec<Destination>,
    known: watch::Sender<KnownAddresses>,
    refresh_wanted: Notify,
}

#[derive(Default)]
struct KnownAddresses {
    /// The allowed addresses, each with the time at which a lookup last returned it.
    addresses: HashMap<(IpAddr, Option<u16>), Instant>,
    /// The start of the last completed refresh.
    as_of: Option<Instant>,
}

impl KnownAddresses {
    fn has(&self, host: IpAddr, port: u16) -> bool {
        [Some(port), None].iter().any(|port| self.addresses.contains_key(&(host, *port)))
    }
}

impl NetworkPolicy {
    pub(crate) fn new(
        cluster: Config,
        own_address: String,
        added: Vec<Destination>,
    ) -> NetworkPolicy {
        let (known, refresh_wanted) = Default::default();
        NetworkPolicy { cluster, own_address, added, known, refresh_wanted }
    }

    /// Answers the broker of one attempt, until the broker closes its socket.
    pub(crate) async fn serve_broker(&self, broker: UnixStream, launch: &Launch) {
        let (mut lines, is_copy) = (BufReader::new(broker).lines(), is_remote_copy(launch));
        while let Ok(Some(line)) = lines.next_line().await {
            let is_allowed = match line.parse() {
                Ok(address) => (is_copy && may_copy_with(address)) || self.allows(address).await,
                Err(_) => false,
            };
            if lines.get_mut().write_u8(is_allowed.into()).await.is_err() {
                return;
            }
        }
    }

    /// Whether tasks may connect to `address`. An unknown address is refused only after a refresh
    /// that began after this call, because its node may just have joined.
    async fn allows(&self, address: SocketAddr) -> bool {
        let (host, port, asked) = (address.ip().to_canonical(), address.port(), Instant::now());
        let covers = |added: &Destination| {
            matches!(added, Destination::Network(network, only)
                if network.contains(&host) && only.is_none_or(|only| only == port))
        };
        if self.added.iter().any(covers) {
            return true;
        }
        let mut known = self.known.subscribe();
        let is_current = |known: &KnownAddresses| {
            known.has(host, port)
                && known.as_of.is_none_or(|then| then.elapsed() < ADDRESS_LIFETIME)
        };
        if !is_current(&known.borrow()) {
            self.refresh_wanted.notify_one();
        }
        let settled = known.wait_for(|known| known.has(host, port) || known.as_of >= Some(asked));
        settled.await.is_ok_and(|known| known.has(host, port))
    }

    /// Refreshes the known addresses on demand. It never returns.
    pub(crate) async fn keep_current(&self) {
        loop {
            self.refresh_wanted.notified().await;
            let began = Instant::now();
            let ((), reported) = tokio::join!(self.learn_configured(), self.learn_datanodes());
            self.known.send_modify(|known| {
                known.as_of = Some(began);
                if reported.is_some() {
                    known.addresses.retain(|_, seen| seen.elapsed() < ADDRESS_LIFETIME);
                }
            });
            tokio::time::sleep(REFRESH_PAUSE).await;
        }
    }

    async fn learn_configured(&self) {
        let nodes = keelfs_client_core::config::addresses(&self.cluster)
            .into_iter()
            .chain([self.own_address.clone()]);
        let mut hosts = Vec::from_iter(nodes.filter_map(|address| split(&address)));
        for added in &self.added {
            if let Destination::Host(name, port) = added {
                hosts.push((name.clone(), *port));
            }
        }
        self.learn(hosts).await;
    }

    /// Allows the DataNodes' addresses. Returns `None` if the report cannot be fetched.
    async fn learn_datanodes(&self) -> Option<()> {
        let admin = Admin::new(self.cluster.clone()).ok()?;
        let report = tokio::time::timeout(REPORT_TIMEOUT, admin.report()).await.ok()?.ok()?;
        let hosts = report.datanodes.iter().filter_map(|listed| split(&listed.node.address));
        self.learn(hosts.collect()).await;
        Some(())
    }

    /// Allows each host's addresses. A task that has to look up a name also needs the name servers.
    async fn learn(&self, mut hosts: Vec<(String, Option<u16>)>) {
        let is_name = |host: &str| host != "localhost" && host.parse::<IpAddr>().is_err();
        if hosts.iter().any(|(host, _)| is_name(host)) {
            let file = blocking(|| std::fs::read_to_string("/etc/resolv.conf")).await;
            let servers = name_servers(&file.unwrap_or_default());
            hosts.splice(..0, servers.into_iter().map(|server| (server, Some(DNS_PORT))));
        }
        let learn = |(host, port): (String, Option<u16>)| async move {
            let found = lookup_host((host, 0)).await.into_iter().flatten();
            let found = found.map(|address| ((address.ip().to_canonical(), port), Instant::now()));
            self.known.send_modify(|known| known.addresses.extend(found));
        };
        stream::iter(hosts).for_each_concurrent(LOOKUPS_AT_ONCE, learn).await;
    }
}

/// Whether the task belongs to a `distcp` to or from another system. Such a task runs only the
/// node's own code, and must reach the endpoints that the copy names and any nodes to which they
/// redirect.
fn is_remote_copy(launch: &Launch) -> bool {
    let is_built_in = launch.spec.as_ref().is_some_and(|spec| {
        spec.logic == COPY_LOGIC && spec.program.is_none() && spec.shipped.is_empty()
    });
    is_built_in && !launch.credentials.is_empty()
}

/// Whether a remote copy may connect to `address`. Clouds hand out a machine's own credentials on
/// link-local addresses and in `fd00:ec2::/32`, so only name servers may be reached there.
fn may_copy_with(address: SocketAddr) -> bool {
    let is_machines_own = match address.ip().to_canonical() {
        IpAddr::V4(host) => host.is_link_local(),
        IpAddr::V6(host) => host.is_unicast_link_local() || host.segments()[..2] == [0xfd00, 0xec2],
    };
    !is_machines_own || address.port() == DNS_PORT
}

fn split(address: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']).into(), Some(port.parse().ok()?)))
}

/// The name servers that a `resolv.conf` lists. If it lists none, the C library uses 127.0.0.1.
fn name_servers(file: &str) -> Vec<String> {
    let listed = file.lines().filter_map(|line| line.strip_prefix("nameserver"));
    let listed =
        Vec::from_iter(listed.filter_map(|rest| Some(rest.split_whitespace().next()?.into())));
    if listed.is_empty() { vec!["127.0.0.1".into()] } else { listed }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_destination_is_read_and_others_are_refused() {
        let network = |text: &str, port| Destination::Network(text.parse().unwrap(), port);
        for (text, meant) in [
            ("db.example:5432", Destination::Host("db.example".into(), Some(5432))),
            ("db", Destination::Host("db".into(), None)),
            ("10.1.2.3", network("10.1.2.3/32", None)),
            ("10.0.0.0/8:443", network("10.0.0.0/8", Some(443))),
            ("fd00::/8", network("fd00::/8", None)),
            ("[::1]:80", network("::1/128", Some(80))),
            ("/run/db", Destination::Socket("/run/db".into())),
        ] {
            assert_eq!(text.parse::<Destination>().unwrap(), meant);
        }
        for text in
            ["", "db:0", "db:x", "10.0.0.0/33", "10.0.0", "*.example", "run/db", "tcp://db:1"]
        {
            assert!(text.parse::<Destination>().is_err(), "{text}");
        }
    }

    /// Nothing is dialled here.
    #[test]
    fn a_copy_is_kept_from_link_local_addresses() {
        let may = |address: &str| may_copy_with(address.parse().unwrap());
        assert!(may("192.0.2.1:443") && may("[2001:db8::1]:443") && may("169.254.0.1:53"));
        for address in ["169.254.0.1:80", "[::ffff:169.254.0.1]:80", "[fe80::1]:80"] {
            assert!(!may(address), "{address}");
        }
    }
}
