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
use tokio::sync::{OnceCell, Semaphore};

use super::rights::{AnsweredBy, CallRules, CallableBy, InSafeMode};
use crate::node::NameNode;
use crate::raft::not_leader;
use crate::replication::ClientLocation;

/// The most calls of a connection that wait for directory leases. They leave room among its calls
/// in flight for those with which it gives its own leases back.
const HELD_BACK_MAX: usize = 128;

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
    /// A permit for each call that waits for directory leases.
    pub(super) held_back: Semaphore,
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
    pub(super) barrier: Shared<BoxFuture<'static, Result<Role, Failure>>>,
}

/// As what a member has passed the read barrier.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Leader,
    Follower,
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
        let held_back = Semaphore::new(HELD_BACK_MAX);
        Connection { node, caller, claims, enrolled, origin, client_location, walks, held_back }
    }

    /// Fails unless this caller may make a call with these rules, and this member may answer it.
    pub(super) fn check_rights(&self, rules: CallRules) -> Result<(), Failure> {
        if rules.caller == CallableBy::Admin {
            self.claims.require_admin()?;
        }
        if matches!(rules.member, AnsweredBy::Leader | AnsweredBy::LeaderAfterBarrier) {
            self.node.group.require_leading()?;
        }
        Ok(())
    }

    /// Applies the rules of a query or a control call: checks the rights, waits for the read
    /// barrier if the call needs it, and refuses the call if it cannot be made in safe mode.
    pub(super) async fn enforce(&self, rules: CallRules, batch: &Batch) -> Result<(), Failure> {
        self.check_rights(rules)?;
        if matches!(
            rules.member,
            AnsweredBy::LeaderAfterBarrier | AnsweredBy::AnyMemberAfterBarrier
        ) && batch.barrier.clone().await? == Role::Follower
        {
            if rules.member == AnsweredBy::LeaderAfterBarrier {
                return Err(not_leader());
            }
            // The follower may only just have learnt that the token is revoked.
            self.node.config.secret.check(&self.claims)?;
        }
        if rules.in_safe_mode == InSafeMode::Refused {
            self.node.with_replicas(|state, manager| manager.check_writable(state))?;
        }
        Ok(())
    }

    pub(super) fn batch(&self, client: Bytes, settled_below: u64) -> Batch {
        let group = self.node.group.clone();
        let barrier = async move {
            match group.leading_term() {
                Some(_) => group.barrier_for_queries().await.map(|()| Role::Leader),
                None => group.barrier_on_follower().await.map(|()| Role::Follower),
            }
        };
        Batch { client, settled_below, unrecorded: false, barrier: barrier.boxed().shared() }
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
