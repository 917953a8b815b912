//! What the mount and the executable build on: calls by inode, in the wire's own messages.
//!
//! It is not part of the library's interface, and changes without notice.

use std::ops::Range;
use std::sync::Arc;

use keelfs_proto::Result;
use keelfs_proto::wire::{Changed, Defaults, Status, Target, change, query};

pub use crate::client::by_inode;
pub use crate::compactor::Compactor;
pub use crate::read::Source;
pub use crate::rpc::Answer;
pub use crate::session::{Held, Session};
pub use crate::types::time_from_wire;
pub use crate::write::{Lane, Run, Stored};
use crate::{Client, Config, FileReader};

/// Every NameNode that a configuration or any of its clones has heard of.
pub fn addresses(config: &Config) -> Vec<String> {
    config.addresses()
}

/// The way to tell a configuration and its clones of the NameNodes that were added to the group.
pub fn roster(config: &Config) -> keelfs_proto::roster::Roster {
    config.roster.clone()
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

    /// Opens a file for reading, with only its first few extents. Later ones come through `again`.
    pub async fn source(&self, target: Target, again: Target) -> Result<Source> {
        let source = Source::open_until(self.0.cluster.clone(), target, 1).await?;
        Ok(source.reached_by(again))
    }

    /// A file whose status is known, to be read up to the length in that.
    pub fn source_at(&self, status: Status, target: Target) -> Source {
        Source::unlocated(self.0.cluster.clone(), status).reached_by(target)
    }

    /// The first `length` bytes of a file. Reads fail if it has been overwritten any more often.
    pub fn version(&self, inode: u64, overwrites: u64, length: u64) -> Source {
        let status = Status { inode, overwrites, length, ..Status::default() };
        Source::unlocated(self.0.cluster.clone(), status).refusing_changes()
    }
}
