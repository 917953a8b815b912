//! What a client needs to know, and the `client.toml` file that holds it.
//!
//! [`Config`] is part of the public library. What only KeelFS's own crates may do with one is
//! therefore written as functions of this module, and not as methods.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs};

use keelfs_net::grpc;
use keelfs_net::member_list::MemberList;
use keelfs_net::token::{Secret, Token, expiry};
use keelfs_net::transport::Transport;
use keelfs_proto::limits::{RETRY_TIME_MAX, TASK_LIFETIME};
use keelfs_proto::settings::{chosen_client_file, default_local_dir, explain_toml};
use keelfs_proto::topology::Location;
use keelfs_proto::wire::{Claims, Origin};
use keelfs_proto::{Error, ErrorKind, InodeId, Result, fail};
use serde::Deserialize;

use crate::types::Attribution;

/// How to reach a cluster, and as whom.
#[derive(Clone)]
pub struct Config {
    pub(crate) namenodes: Vec<String>,
    /// The NameNodes that were added to the group later, as far as any clone has heard.
    pub(crate) member_list: MemberList,
    pub(crate) token: String,
    /// Gives a later token for each new connection, if there is one.
    pub(crate) source: Option<Arc<dyn Fn() -> Option<String> + Send + Sync>>,
    pub(crate) transport: Transport,
    pub(crate) origin: Origin,
    pub(crate) timeout: Duration,
    pub(crate) umask: u32,
    /// Adds what a mount knows to the audit log's line for a change.
    pub(crate) attribute: Option<Arc<Attribute>>,
}

pub(crate) type Attribute = dyn Fn(&[InodeId]) -> Option<Attribution> + Send + Sync;

/// The umask under which a file has mode 644 and a directory 755.
pub const DEFAULT_UMASK: u32 = 0o022;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    namenodes: Vec<String>,
    token: String,
    ca: Option<String>,
    ca_file: Option<PathBuf>,
    host: Option<String>,
    location: Option<String>,
    timeout: Option<String>,
}

impl Config {
    /// A configuration with the `host:port` of each NameNode and the caller's token.
    pub fn new(
        namenodes: impl IntoIterator<Item = impl Into<String>>,
        token: impl Into<String>,
    ) -> Config {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Config {
            namenodes: namenodes.into_iter().map(Into::into).collect(),
            member_list: MemberList::default(),
            token: token.into().trim().to_owned(),
            source: None,
            transport: Transport::default(),
            origin: Origin { host, location: String::new() },
            timeout: Duration::from_secs(30),
            umask: process_umask().unwrap_or(DEFAULT_UMASK),
            attribute: None,
        }
    }

    /// Reads a `client.toml`. An unknown key or a bad value fails with an error that names the key.
    ///
    /// If the file later holds another token of the same user, clients use the new token for new
    /// connections.
    pub fn load(path: impl AsRef<Path>) -> Result<Config> {
        let path = path.as_ref();
        let load = || -> Result<Config> {
            let path = std::path::absolute(path)?;
            let mut config =
                Self::parse(&fs::read_to_string(&path)?, path.parent().unwrap_or(&path))?;
            let user_of =
                |token: &str| Some(Token::parse(token).ok()?.unverified_claims().ok()?.user);
            let (user, namenodes) = (user_of(&config.token), config.namenodes.clone());
            // Only a regular file is read again for a newer token. A pipe can be read only once.
            if path.is_file() {
                config.source = Some(Arc::new(move || {
                    let file: ConfigFile = toml::from_str(&fs::read_to_string(&path).ok()?).ok()?;
                    let is_same = file.namenodes.iter().any(|address| namenodes.contains(address));
                    let token = file.token.trim().to_owned();
                    if is_same && user_of(&token) == user {
                        return Some(token);
                    }
                    tracing::warn!(
                        ?path,
                        "its token is now another user's or cluster's, and is ignored"
                    );
                    None
                }));
            }
            Ok(config)
        };
        load().map_err(|error| error.context(path.display()))
    }

    /// Reads the file that `KEELFS_CONFIG` names, or else `~/.keelfs/local/client.toml`, which
    /// `keelfs local start` writes.
    pub fn from_environment() -> Result<Config> {
        if let Some(path) = chosen_client_file() {
            return Self::load(path);
        }
        let path = default_local_dir()?.join("client.toml");
        if !path.exists() {
            fail!(
                NotFound,
                "no cluster is configured: run `keelfs local start`, or name a client.toml in \
                 KEELFS_CONFIG"
            );
        }
        Self::load(path)
    }

    /// Replaces the token.
    #[must_use]
    pub fn with_token(mut self, token: impl Into<String>) -> Config {
        (self.token, self.source) = (token.into().trim().to_owned(), None);
        self
    }

    /// Uses TLS, and trusts the nodes whose certificates one of `authorities` has signed.
    /// `authorities` holds the CA certificates as PEM.
    pub fn with_ca(mut self, authorities: &str) -> Result<Config> {
        self.transport = Transport::trusting(authorities)?;
        Ok(self)
    }

    /// Sets the name under which the cluster knows this machine; the default is its host name.
    /// A DataNode on the same host gets the first replica of each write and is read first.
    #[must_use]
    pub fn with_host(mut self, host: impl Into<String>) -> Config {
        self.origin.host = host.into();
        self
    }

    /// Sets this machine's rack, such as `/dc1/rack2`. By default the NameNode works it out.
    #[must_use]
    pub fn with_location(mut self, location: impl Into<String>) -> Config {
        self.origin.location = location.into();
        self
    }

    /// Sets how long an operation that makes no progress is retried: 30 seconds by default, and at
    /// most 30 minutes.
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Config {
        self.timeout = timeout;
        self
    }

    /// Sets the permission bits that a new file or parent directory lacks, unless
    /// [`CreateOptions`](crate::CreateOptions) gives its mode. The default is the process's umask.
    #[must_use]
    pub fn with_umask(mut self, umask: u32) -> Config {
        self.umask = umask & 0o777;
        self
    }

    /// The address of each NameNode.
    pub fn namenodes(&self) -> &[String] {
        &self.namenodes
    }

    /// The token.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// How long an operation that makes no progress is retried.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    fn parse(text: &str, folder: &Path) -> Result<Config> {
        let invalid = |message: String| Error::new(ErrorKind::InvalidInput, message);
        let file: ConfigFile = toml::from_str(text).map_err(|error: toml::de::Error| {
            invalid(explain_toml(text, error.span().map_or(0, |span| span.start), error.message()))
        })?;
        let mut config = Config::new(file.namenodes, file.token);
        config = match (file.ca, file.ca_file) {
            (None, None) => config,
            (Some(text), None) => config.with_ca(&text).map_err(|error| error.context("ca"))?,
            (None, Some(path)) => {
                let text = fs::read_to_string(folder.join(&path)).map_err(Error::from);
                let trusting = text.and_then(|text| config.with_ca(&text));
                trusting
                    .map_err(|error| error.context(format_args!("ca_file: {}", path.display())))?
            }
            (Some(_), Some(_)) => fail!(InvalidInput, "ca and ca_file: set only one of the two"),
        };
        config.transport = config.transport.for_folder(folder);
        config.origin.host = file.host.unwrap_or(config.origin.host);
        config.origin.location = file.location.unwrap_or_default();
        if let Some(timeout) = file.timeout {
            config.timeout = humantime::parse_duration(&timeout)
                .map_err(|error| invalid(format!("timeout: {error}")))?;
        }
        config.validate()?;
        Ok(config)
    }

    pub(crate) fn fresh_token(&self) -> String {
        self.source.as_ref().and_then(|source| source()).unwrap_or_else(|| self.token.clone())
    }

    /// The NameNodes to try: those that were given, and then the members that were added later.
    pub(crate) fn addresses(&self) -> Vec<String> {
        self.member_list.addresses(&self.namenodes)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.namenodes.is_empty() {
            fail!(InvalidInput, "namenodes: the list is empty");
        }
        for address in &self.namenodes {
            grpc::endpoint(address).map_err(|error| error.context("namenodes"))?;
        }
        if !self.origin.location.is_empty() {
            self.origin.location.parse::<Location>().map_err(|error| error.context("location"))?;
        }
        if self.timeout.is_zero() || self.timeout > RETRY_TIME_MAX {
            fail!(InvalidInput, "timeout: it must be more than zero and at most 30m");
        }
        Ok(())
    }
}

/// Every NameNode that a configuration or any of its clones has heard of.
pub fn addresses(config: &Config) -> Vec<String> {
    config.addresses()
}

/// The same configuration, which tries these NameNodes in this order.
pub fn with_namenodes(config: Config, namenodes: Vec<String>) -> Config {
    Config { namenodes, ..config }
}

/// The list by which a configuration and its clones learn of NameNodes that join the group later.
pub fn member_list(config: &Config) -> MemberList {
    config.member_list.clone()
}

/// How connections are made: with TLS or without, and whom they trust.
pub fn transport(config: &Config) -> &Transport {
    &config.transport
}

/// The same configuration, whose connections are made by `transport`.
pub fn with_transport(config: Config, transport: Transport) -> Config {
    Config { transport, ..config }
}

/// The token for a connection that is opened now, which may be later than [`Config::token`].
pub fn fresh_token(config: &Config) -> String {
    config.fresh_token()
}

/// The configuration with which a node calls in the name of the user that `claims` describes. A
/// token is signed for each connection, so a rotation of the keys does not stop the caller.
pub fn acting_as(cluster: &Config, secret: &Secret, claims: &Claims) -> Config {
    let (secret, claims) = (secret.clone(), claims.clone());
    let sign = move || {
        let expires = claims.expires.min(expiry(TASK_LIFETIME));
        Some(secret.token(Claims { expires, issued: 0, ..claims.clone() }))
    };
    // The node's own umask says nothing about that user's files.
    Config { source: Some(Arc::new(sign)), umask: DEFAULT_UMASK, ..cluster.clone() }
}

/// Sets the function that says what a mount adds to the audit record of each change to a file or a
/// name. `attribute` is given the inodes from which the change's targets start, and runs in the
/// task that makes the change.
pub fn with_attribution(
    config: Config,
    attribute: impl Fn(&[InodeId]) -> Option<Attribution> + Send + Sync + 'static,
) -> Config {
    Config { attribute: Some(Arc::new(attribute)), ..config }
}

/// The text of a `client.toml` for the same cluster.
pub fn client_file(config: &Config, token: &str, host: Option<&str>) -> String {
    let mut file = toml::Table::new();
    file.insert("namenodes".into(), config.addresses().into());
    file.insert("token".into(), token.into());
    file.extend(host.map(|host| ("host".into(), host.into())));
    file.extend(config.transport.authorities().map(|text| ("ca".into(), text.into())));
    file.to_string()
}

/// Reads the process's umask from `/proc`. `umask(2)` can read the mask only by changing it, which
/// would race with other threads.
fn process_umask() -> Option<u32> {
    let status = fs::read("/proc/self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    let octal = status.lines().find_map(|line| line.strip_prefix("Umask:"))?;
    u32::from_str_radix(octal.trim(), 8).ok()
}

/// Leaves out the token.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("namenodes", &self.namenodes)
            .field("origin", &self.origin)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "namenodes = [\"a:1\"]\ntoken = \"hush\"\n";

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let text = format!("\u{feff}{CLEAN}timeout = \"2s\"\n").replace('\n', "\r\n");
        let config = Config::parse(&text, Path::new("/")).unwrap();
        assert_eq!(config.namenodes, ["a:1"]);
        assert_eq!((config.token.as_str(), config.timeout.as_secs()), ("hush", 2));
    }

    #[test]
    fn an_error_names_its_key_and_never_shows_the_token() {
        for (text, key) in [
            (format!("{CLEAN}timout = \"1s\""), "timout"),
            (format!("{CLEAN}timeout = \"soon\""), "timeout"),
            (format!("{CLEAN}timeout = 5"), "timeout"),
            (format!("{CLEAN}location = \"rack 1\""), "location"),
            (format!("{CLEAN}ca = \"hush\""), "ca: "),
            (format!("{CLEAN}ca_file = \"absent.pem\""), "ca_file: absent.pem"),
            (CLEAN.replace("a:1", "a"), "namenodes"),
            (CLEAN.replace("hush\"", "hush"), "token"),
        ] {
            let message = Config::parse(&text, Path::new("/")).unwrap_err().to_string();
            assert!(message.contains(key) && !message.contains("hush"), "{message}");
        }
    }
}
