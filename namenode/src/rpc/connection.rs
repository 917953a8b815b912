//! Who is at the other end of a stream of calls, and what the calls of one batch share.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{AbortHandle, BoxFuture, Shared};
use keelfs_meta::schema::Caller;
use keelfs_os::sync::Mutex;
use keelfs_proto::wire::{Claims, Failure, Origin};
use keelfs_proto::{Error, Result};
use tokio::sync::OnceCell;

use super::rights::{AnsweredBy, CallRules, CallableBy, InSafeMode};
use crate::node::NameNode;
use crate::replication::ClientLocation;

/// Who is at the other end of a stream.
pub(super) struct Connection {
    pub(super) node: Arc<NameNode>,
    pub(super) caller: Caller,
    pub(super) claims: Claims,
    /// Set once the token is on record.
    pub(super) enrolled: OnceCell<()>,
    pub(super) origin: std::sync::OnceLock<Origin>,
    client_location: OnceCell<ClientLocation>,
    /// The calls in progress that walk a tree, which the client may cancel.
    pub(super) walks: Mutex<HashMap<u64, AbortHandle>>,
}

/// What the calls of one batch share.
#[derive(Clone)]
pub(super) struct Batch {
    pub(super) client: Bytes,
    pub(super) settled_below: u64,
    /// The retry cache keeps no reply for this batch's changes.
    pub(super) unrecorded: bool,
    /// The read barrier. It starts when a query first waits for it, which is after all the batch's
    /// calls have arrived.
    pub(super) barrier: Shared<BoxFuture<'static, Result<(), Failure>>>,
}

impl Connection {
    pub(super) fn new(node: Arc<NameNode>, claims: Claims) -> Connection {
        let caller = Caller {
            user: claims.user.clone(),
            groups: claims.groups.clone(),
            admin: claims.admin,
            unproven: claims.unproven,
        };
        let (enrolled, origin, client_location, walks) = Default::default();
        Connection { node, caller, claims, enrolled, origin, client_location, walks }
    }

    /// Fails unless this caller may make a call with these rules, and this member may answer it.
    pub(super) fn check_rights(&self, rules: CallRules) -> Result<(), Failure> {
        if rules.caller == CallableBy::Admin {
            self.claims.require_admin()?;
        }
        if rules.member != AnsweredBy::AnyMember {
            self.node.group.require_leading()?;
        }
        Ok(())
    }

    /// Applies the rules of a query or a control call: checks the rights, waits for the read
    /// barrier if the call needs it, and refuses the call if it cannot be made in safe mode.
    pub(super) async fn enforce(&self, rules: CallRules, batch: &Batch) -> Result<(), Failure> {
        self.check_rights(rules)?;
        if rules.member == AnsweredBy::LeaderAfterBarrier {
            batch.barrier.clone().await?;
        }
        if rules.in_safe_mode == InSafeMode::Refused {
            self.node.with_replicas(|state, manager| manager.check_writable(state))?;
        }
        Ok(())
    }

    pub(super) fn batch(&self, client: Bytes, settled_below: u64) -> Batch {
        let node = self.node.clone();
        let barrier = async move { node.group.barrier_for_queries().await }.boxed().shared();
        Batch { client, settled_below, unrecorded: false, barrier }
    }

    /// The client's host and rack. They are worked out on first use, since that may run the
    /// topology script.
    pub(super) async fn client_location(&self) -> &ClientLocation {
        if let Some(known) = self.client_location.get() {
            return known;
        }
        let find = async {
            let Origin { host, location } = self.origin.get().cloned().unwrap_or_default();
            let beside = || self.node.with_replicas(|_, manager| manager.location_of(&host));
            let location = match location.parse().ok().or_else(beside) {
                Some(location) => location,
                None => self.node.racks.locate(&[&host]).await.unwrap_or_else(|error: Error| {
                    tracing::warn!(%error, "cannot find a client's rack");
                    Default::default()
                }),
            };
            ClientLocation { host, location }
        };
        Box::pin(self.client_location.get_or_init(|| find)).await
    }
}
