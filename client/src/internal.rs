//! What the other KeelFS crates build on: calls by inode, in the wire's own messages.
//!
//! It is not part of the library's interface, and changes without notice.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use keelfs_net::token::{Secret, expiry};
use keelfs_net::transport::Transport;
use keelfs_proto::Result;
use keelfs_proto::limits::TASK_LIFETIME;
use keelfs_proto::wire::{
    Attribution, Changed, Claims, Defaults, Node, Status, Target, change, query,
};

pub use crate::admin::{order_datanode, order_namenode, state_digest};
pub use crate::client::by_inode;
pub use crate::compactor::Compactor;
pub use crate::config::USUAL_UMASK;
pub use crate::read::Source;
pub use crate::rpc::{Answer, Probe, probe_namenodes};
pub use crate::session::{Held, Session};
pub use crate::trash::expire_aged_trash;
pub use crate::types::{nearest_wire_time, time_from_wire};
pub use crate::write::{Lane, Run, Stored, has_copies};
use crate::{Client, ClusterReport, Config, FileReader};

/// Every NameNode that a configuration or any of its clones has heard of.
pub fn addresses(config: &Config) -> Vec<String> {
    config.addresses()
}

/// The same configuration, which tries these NameNodes in this order.
pub fn with_namenodes(config: Config, namenodes: Vec<String>) -> Config {
    Config { namenodes, ..config }
}

/// For a NameNode that judges its own report.
pub fn report_from_wire(report: keelfs_proto::wire::ClusterReport) -> ClusterReport {
    ClusterReport::from_wire(report)
}

pub fn transport(config: &Config) -> &Transport {
    &config.transport
}

pub fn with_transport(config: Config, transport: Transport) -> Config {
    Config { transport, ..config }
}

/// The token for a call that is made now.
pub fn token(config: &Config) -> String {
    config.fresh_token()
}

/// For a node that calls in someone's name. It signs a token for each connection, so a rotation of the
/// keys does not stop it.
pub fn acting_as(cluster: &Config, secret: &Secret, claims: &Claims) -> Config {
    let (secret, claims) = (secret.clone(), claims.clone());
    let sign = move || {
        let expires = claims.expires.min(expiry(TASK_LIFETIME));
        Some(secret.token(Claims { expires, issued: 0, ..claims.clone() }))
    };
    // The node's own umask says nothing about that user's files.
    Config { source: Some(Arc::new(sign)), umask: USUAL_UMASK, ..cluster.clone() }
}

/// Has `attribute` asked what the audit log should add about each change. It runs in the task that
/// makes the change.
pub fn with_attribution(
    config: Config,
    attribute: impl Fn(&change::Body) -> Option<Attribution> + Send + Sync + 'static,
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

/// The way to tell a configuration and its clones of the NameNodes that were added to the group.
pub fn member_list(config: &Config) -> keelfs_net::member_list::MemberList {
    config.member_list.clone()
}

/// The CRCs of the first chunks of `range`, which starts on a chunk, and where those end. They are
/// the stored ones where that is possible.
pub async fn sums(reader: &FileReader, range: Range<u64>) -> Result<(Vec<u8>, u64)> {
    reader.sums(range).await
}

/// A client's connection and session, without its paths.
#[derive(Clone, Debug)]
pub struct Raw(pub Client);

impl Raw {
    pub fn defaults(&self) -> &Defaults {
        &self.0.cluster.defaults
    }

    pub async fn query<A: Answer>(&self, body: query::Body) -> Result<A> {
        self.0.cluster.rpc.query(body).await
    }

    /// For a query that walks a tree, and so may take long.
    pub async fn walk<A: Answer>(&self, body: query::Body) -> Result<A> {
        self.0.cluster.rpc.query_within(body, crate::client::TREE_WALK_TIMEOUT).await
    }

    /// Makes a change that concerns no session, and returns what it touched.
    pub async fn change(&self, body: change::Body) -> Result<Changed> {
        self.0.cluster.rpc.send(body, true).await
    }

    /// Makes a change that concerns no session, and returns its own answer.
    pub async fn send<A: Answer>(&self, body: change::Body) -> Result<A> {
        self.0.cluster.rpc.change(body).await
    }

    /// The session for new holds. One that has failed is replaced.
    pub async fn session(&self) -> Result<Arc<Session>> {
        self.0.session().await
    }

    /// Makes a change that takes a new hold, and returns what it touched and who has the hold.
    pub async fn hold(
        &self,
        change: impl Fn(u64) -> change::Body,
    ) -> Result<(Changed, Arc<Session>)> {
        let hold = |session: Arc<Session>| {
            let change = change(session.id());
            async move { Ok((session.describe(change).await?, session)) }
        };
        self.0.in_session(hold).await
    }

    /// Opens a file for reading, with only its first few extents. Later ones come through `again`.
    pub async fn source(&self, target: Target, again: Target) -> Result<Source> {
        let source = Source::open_until(self.0.cluster.clone(), target, 1).await?;
        Ok(source.reached_by(again))
    }

    /// A file whose status is known, to be read up to the length in that.
    pub fn source_at(&self, status: Status, target: Target) -> Source {
        Source::unlocated(self.0.cluster.clone(), status).reached_by(target)
    }

    /// The best of a block's `holders` that answers a call soon, if any. `grant` is for reading that block.
    pub async fn responsive_holder(&self, holders: Vec<Node>, grant: Bytes) -> Option<Node> {
        self.0.cluster.responsive_holder(holders, grant).await
    }

    /// The first `length` bytes of a file. Reads fail if it has been overwritten any more often.
    pub fn version(&self, inode: u64, overwrites: u64, length: u64) -> Source {
        let status = Status { inode, overwrites, length, ..Status::default() };
        Source::unlocated(self.0.cluster.clone(), status).refusing_changes()
    }
}
