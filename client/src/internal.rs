//! The older names of some items of `keelfs-client-core`, for the crates that still call them so.
//!
//! It is not part of the library's interface, and changes without notice.

use std::path::Path;
use std::time::SystemTime;

pub use keelfs_client_core::config::{
    DEFAULT_UMASK as USUAL_UMASK, acting_as, addresses, client_file, fresh_token as token,
    member_list, transport, with_namenodes, with_transport,
};
use keelfs_client_core::{Defaults, NameNodeChannel, QueryCost, Target, Timestamp};
pub use keelfs_client_core::{
    LeaderProbe as Probe, chunk_sums as sums, decode_report as report_from_wire, probe_namenodes,
};
use keelfs_proto::wire::{UsageListing, change, outcome, query};
use keelfs_proto::{Result, fail};

use crate::client::Client;

pub fn nearest_wire_time(time: SystemTime) -> i64 {
    Timestamp::nearest(time).0
}

pub fn time_from_wire(nanoseconds: i64) -> SystemTime {
    Timestamp(nanoseconds).into()
}

pub async fn has_copies(client: &Client, path: &Path, copies: u32) -> Result<bool> {
    client.core().has_copies(Target::followed(path)?, copies).await
}

/// Sends wire messages through a client.
pub struct Raw(pub Client);

impl Raw {
    pub fn defaults(&self) -> &Defaults {
        self.0.core().defaults()
    }

    /// Sends a `ListUsage`.
    pub async fn walk<A: From<UsageListing>>(&self, body: query::Body) -> Result<A> {
        match self.0.namenode().channel().query(body, QueryCost::TreeWalk).await? {
            outcome::Body::Usage(listing) => Ok(listing.into()),
            _ => fail!(Unsupported, "the NameNode's answer is of an unexpected kind"),
        }
    }

    pub async fn send(&self, body: change::Body) -> Result<()> {
        self.0.namenode().channel().change(body, false).await.map(drop)
    }
}
