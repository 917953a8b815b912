//! The configuration and the main function of each node, which the executable's `src/` would
//! otherwise supply.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use keelfs_client::Config;
use keelfs_client_core::config::{acting_as, member_list};
use keelfs_datanode::{DataNodeHandle, Input, ProtocolHandler};
use keelfs_disk::{Disk, Engine};
use keelfs_maintenance::Compactor;
use keelfs_net::token::Secret;
use keelfs_net::transport::{ConnectionLimit, Incoming, Port, Transport};
use keelfs_proto::wire::Claims;
use tokio::sync::{oneshot, watch};

use super::Cluster;
use super::machine::{Machine, Program, Role, Signals};
use crate::platform::network::PORT;
use crate::platform::process;

/// A node's directory, from the top of each of its disks.
pub(crate) const NODE_DIR: &str = "/node";
const TOKEN_LIFETIME: Duration = Duration::from_secs(3650 * 24 * 3600);
const COMPACTION_RATE: u64 = 64 << 20;

pub(crate) fn address(machine: &Machine) -> String {
    format!("{}:{PORT}", machine.name())
}

fn port() -> Port {
    Port {
        listener: process::listen(),
        transport: Transport::default(),
        allow_plaintext: true,
        connection_limit: ConnectionLimit::new(16_384),
    }
}

impl Cluster {
    pub(super) fn founders(&self) -> impl Iterator<Item = &Machine> {
        self.of_role(Role::NameNode).take(self.settings.namenodes)
    }

    fn secret(&self) -> Secret {
        self.secret.parse().expect("it was generated")
    }

    /// The configuration of a client on the machine `host`. The user `root` is an administrator.
    pub(crate) fn client_config(&self, user: &str, host: &str) -> Config {
        let claims = Claims {
            user: user.into(),
            groups: vec![user.into()],
            admin: user == "root",
            expires: keelfs_net::token::expiry(TOKEN_LIFETIME),
            ..Claims::default()
        };
        let config = Config::new(self.founders().map(address), self.secret().token(claims));
        config.with_host(host).with_umask(0).with_timeout(self.settings.client_timeout)
    }

    /// A NameNode's program. With a `backup`, it restores that first.
    pub(crate) fn namenode(self: &Rc<Self>, machine: &Machine, backup: Option<Bytes>) -> Program {
        let members = self.founders().chain([machine]);
        let members = Vec::from_iter(members.map(|member| (member.number as u64, address(member))));
        let (cluster, id) = (self.clone(), machine.number as u64);
        Rc::new(move |Signals { stop, opened }| {
            let (settings, dir) = (&cluster.settings, format!("/0{NODE_DIR}").into());
            let members = members.iter().cloned().collect();
            let mut config = keelfs_namenode::Config::new(id, members, dir, cluster.secret());
            config.block_size = settings.block_size;
            config.replication = settings.replication;
            config.heartbeat = settings.heartbeat;
            config.dead_after = settings.dead_after;
            config.session_timeout = settings.session_timeout;
            config.io_timeout = settings.io_timeout;
            config.election_timeout = settings.election_timeout;
            config.superseded_grace = settings.superseded_grace;
            config.compaction_interval = settings.compaction_interval;
            config.checkpoint_after = settings.checkpoint_after;
            let backup = backup.clone();
            let main = async move {
                if let Some(backup) = backup {
                    let file = Path::new("/0/backup");
                    Disk::new(Engine::Plain).replace(file, &backup)?;
                    keelfs_namenode::restore(&config, file).await?;
                }
                let hosted = keelfs_namenode::HostedServices {
                    routes: Default::default(),
                    divert: Box::new(|_, _| panic!("only gRPC comes to a simulated NameNode")),
                    leading: watch::channel(None).0,
                    opened,
                };
                keelfs_namenode::run(config, port(), hosted, Box::pin(stop.map(drop))).await
            };
            main.map(|result| result.map_err(|error| error.to_string())).boxed_local()
        })
    }

    /// A DataNode's program, with the compactor that its process hosts.
    pub(super) fn datanode(self: &Rc<Self>, machine: &Machine) -> Program {
        let (cluster, name) = (self.clone(), machine.name());
        Rc::new(move |Signals { stop, .. }| {
            let config = cluster.datanode_config(cluster.named(name));
            let client = Config::new(config.namenodes.clone(), "").with_host(name);
            let client = acting_as(&client, &config.secret, &Claims::of_cluster());
            let hosted = keelfs_datanode::HostedServices {
                serve: Box::new(|_| panic!("no job runs on a simulated DataNode")),
                protocols: Box::new(NoOtherProtocol),
                opened: oneshot::channel().0,
                member_list: member_list(&client),
            };
            let compactor =
                Compactor::run(client, config.advertise.clone(), COMPACTION_RATE, config.heartbeat);
            let main = async move {
                tokio::spawn(compactor);
                keelfs_datanode::run(config, port(), hosted, Box::pin(stop.map(drop))).await
            };
            main.map(|result| result.map_err(|error| error.to_string())).boxed_local()
        })
    }

    fn datanode_config(&self, machine: &Machine) -> keelfs_datanode::Config {
        let (settings, namenodes) = (&self.settings, self.founders().map(address).collect());
        let volumes = (0..machine.disks().count()).map(|disk| format!("/{disk}{NODE_DIR}"));
        let volumes = volumes.map(PathBuf::from).collect();
        let mut config =
            keelfs_datanode::Config::new(address(machine), namenodes, volumes, self.secret());
        (config.name, config.host) = (machine.name().into(), machine.name().into());
        config.location = format!("/rack{}", machine.number % settings.racks).parse().ok();
        config.heartbeat = settings.heartbeat;
        config.dead_after = settings.dead_after;
        config.io_timeout = settings.io_timeout;
        config.io_engine = Engine::Plain;
        config.reserved_space = 4 * settings.block_size;
        if machine.is_victim {
            (config.scrub_interval, config.scrub_rate) = (Duration::from_secs(10), 64 << 20);
        }
        config
    }
}

struct NoOtherProtocol;

impl ProtocolHandler for NoOtherProtocol {
    fn answer(&self, _: &DataNodeHandle, _: u8, _: &mut Input<'_>) -> bool {
        panic!("no Hadoop client is simulated")
    }

    fn divert(&self, _: DataNodeHandle, _: Incoming) {
        panic!("only the data protocol comes to a simulated DataNode")
    }
}
