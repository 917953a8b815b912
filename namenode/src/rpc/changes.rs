//! A client's change on its way into the log. The leader adds whatever depends on its configuration
//! or on the live cluster, so that applying the edit needs neither.

use keelfs_meta::DONE;
use keelfs_meta::schema::{Request, edit};
use keelfs_os::clock;
use keelfs_proto::acl::AclEdit;
use keelfs_proto::calls::unknown_call;
use keelfs_proto::wire::{
    Change, DeleteMode, Failure, Kind, LockMode, OpenMode, QueuedChange, RenameMode, Target,
    change, outcome,
};
use keelfs_proto::{BlockId, InodeId, Result, fail};
use prost::Message;

use super::connection::{Batch, Connection};
use super::pipelines::seals_of_new_bytes;
use super::rights::{self, InSafeMode};
use super::tree_removal::removed_tree;
use crate::raft::Urgency;
use crate::replication::Room;

impl Connection {
    pub(super) async fn change(
        &self,
        batch: &Batch,
        call: u64,
        mut change: change::Body,
        describe: bool,
    ) -> Result<outcome::Body, Failure> {
        let node = &self.node;
        check_enums(&change)?;
        let rules = rights::of_change(&change);
        self.check_rights(rules)?;
        // A retry of a change that was applied must get its cached reply, even if safe mode or a
        // full disk would now refuse the change.
        let is_retry = || {
            node.group
                .machine
                .read()
                .state
                .retry_cache()
                .earlier_reply(&batch.client, call)
                .is_some()
        };
        if let Err(refusal) = node.with_replicas(|state, manager| manager.check_writable(state))
            && !(rules.in_safe_mode == InSafeMode::Allowed || is_retry())
        {
            return self.refuse(refusal).await;
        }
        if let Err(refusal) = node.group.check_log_space(rights::urgency_of(&change, &self.caller))
            && !is_retry()
        {
            return self.refuse(refusal).await;
        }
        let mut request = Request {
            caller: Some(self.caller.clone()),
            client: batch.client.clone(),
            call,
            settled_below: batch.settled_below,
            unrecorded: batch.unrecorded,
            ..Request::default()
        };
        let room = || {
            node.rewrites.lock().work_of(&batch.client).map_or(Room::WholeBlock, |work| work.room)
        };
        let or_default =
            |replication| if replication == 0 { node.config.replication } else { replication };
        match &mut change {
            change::Body::Create(create) => {
                create.replication = or_default(create.replication);
                if create.block_size == 0 {
                    create.block_size = node.config.block_size;
                }
            }
            change::Body::Allocate(allocate) if !is_retry() => {
                allocate.replication = or_default(allocate.replication);
                request.pipeline = match Box::pin(self.choose_pipeline(allocate, room())).await {
                    Ok(pipeline) => pipeline,
                    Err(refusal) => return self.refuse(refusal).await,
                };
                (allocate.excluded, allocate.favoured, allocate.distance_min) = Default::default();
            }
            change::Body::Relocate(op) if !is_retry() => {
                if let Err(refusal) = node.vet_relocation(&batch.client, op) {
                    return self.refuse(refusal).await;
                }
            }
            change::Body::Open(op) => Box::pin(self.displace_silent_writer(&op.target)).await?,
            change::Body::Truncate(op) => Box::pin(self.displace_silent_writer(&op.target)).await?,
            change::Body::Mkdir(op)
                if op.lease_in != 0 && !node.recalls.may_grant(&self.caller.user) =>
            {
                op.lease_in = 0
            }
            // What a holder has queued is let in on a full disk, and it must queue no more.
            change::Body::Queued(op) if node.group.check_log_space(Urgency::Growth).is_err() => {
                node.recalls.recall(InodeId(op.directory), clock::now());
            }
            change::Body::Reroute(op) => node.with_replicas(|state, manager| {
                manager.check_pipeline(state, BlockId(op.block), op.pipeline.len())
            })?,
            _ => {}
        }
        let tree = removed_tree(&change).filter(|_| !self.caller.admin);
        let sets_replication = matches!(change, change::Body::SetReplication(_));
        let seals = seals_of_new_bytes(&change);
        let moved = self.directories_moved_by(&change);
        let is_rename = matches!(change, change::Body::Rename(_));
        let leased = match &change {
            change::Body::Queued(op) => Some(InodeId(op.directory)),
            _ => None,
        };
        request.change = Change { body: Some(change), level: 0, describe }.encode_to_vec().into();
        let outcome = match tree {
            Some(tree) => Box::pin(self.propose_removal(request, tree)).await?,
            None => {
                node.propose_past_leases(edit::Body::Request(request), Some(&self.held_back))
                    .await?
            }
        };
        if let Some(directory) = leased
            && !node.group.machine.read().state.directory_leases().contains(directory)
        {
            node.recalls.note_end(directory);
        }
        if sets_replication {
            node.rewrites.lock().note_replication_set();
        }
        Ok(match outcome.body {
            Some(outcome::Body::Allocation(allocation)) => {
                outcome::Body::Allocation(self.address(allocation, room()))
            }
            Some(refusal @ outcome::Body::Failure(_)) => refusal,
            body => {
                if !seals.is_empty() {
                    Box::pin(self.await_durability(&seals)).await?;
                }
                if !moved.is_empty() {
                    let confirmed = node.watchers.announce(&batch.client, &moved);
                    // A rename waits until the mounts confirm that they know of it. A delete need
                    // not wait, since a mount can do no harm in a directory that is gone.
                    if is_rename {
                        Box::pin(confirmed).await;
                    }
                }
                body.unwrap_or(DONE)
            }
        })
    }

    /// The directories that `change` may rename, replace or delete. Empty if no mount is watching
    /// for moved directories.
    fn directories_moved_by(&self, change: &change::Body) -> Vec<InodeId> {
        let targets = match change {
            change::Body::Rename(op) => [&op.from, &op.to],
            change::Body::Delete(op) => [&op.target, &None],
            _ => return Vec::new(),
        };
        if self.node.watchers.is_empty() {
            return Vec::new();
        }
        let state = &self.node.group.machine.read().state;
        let who = state.credentials(&self.caller);
        let found = targets.into_iter().flatten().flat_map(|at| state.stat(&who, at.clone()));
        found
            .filter(|status| status.kind() == Kind::Directory)
            .map(|status| InodeId(status.inode))
            .collect()
    }

    /// Recovers the lease on `target` if its holder is a named session that has been silent past
    /// its timeout. Such a session keeps a file only while no other writer wants it.
    async fn displace_silent_writer(&self, target: &Option<Target>) -> Result<(), Failure> {
        let node = &self.node;
        let holder = {
            let state = &node.group.machine.read().state;
            state
                .sessions()
                .any_are_named()
                .then(|| state.named_holder(&state.credentials(&self.caller), target))
        };
        let is_silent = |session: &_| {
            node.renewals.lock().silence(*session, clock::now()) >= node.config.session_timeout
        };
        if holder.flatten().filter(is_silent).is_some() {
            // Lease recovery takes the right to write. If the caller lacks it, this edit is
            // refused, and so is the change that follows, which tells the caller.
            let recover = Change {
                body: target.clone().map(change::Body::RecoverLease),
                ..Change::default()
            };
            let (caller, change) = (Some(self.caller.clone()), recover.encode_to_vec().into());
            node.group
                .propose(edit::Body::Request(Request {
                    caller,
                    change,
                    unrecorded: true,
                    ..Request::default()
                }))
                .await?;
        }
        Ok(())
    }

    /// Sends a refusal only after the read barrier. A deposed leader hears of blocks that its log
    /// lacks, and would otherwise tell the client that the cluster is read-only.
    async fn refuse<T>(&self, refusal: keelfs_proto::Error) -> Result<T, Failure> {
        Box::pin(self.node.group.barrier()).await.and(Err(refusal.into()))
    }
}

/// Refuses a change with an enum value that this release does not know. In the log, such a value
/// would be applied as the default now, but with its real meaning when a later release replays it.
fn check_enums(change: &change::Body) -> Result<()> {
    let attrs = match change {
        change::Body::Queued(op) => {
            let known = |queued: &QueuedChange| {
                let body = queued.change.as_ref().and_then(|change| change.body.as_ref());
                check_enums(body.ok_or_else(unknown_call)?)
            };
            return op.changes.iter().try_for_each(known);
        }
        change::Body::SetAttrs(op) => Some(op),
        change::Body::Commit(op) => op.attrs.as_ref(),
        _ => None,
    };
    attrs.and_then(|attrs| attrs.acl.as_ref()).map(AclEdit::try_from).transpose()?;
    let known = match change {
        change::Body::Create(op) => OpenMode::try_from(op.open_mode).is_ok(),
        change::Body::Open(op) => OpenMode::try_from(op.open_mode).is_ok(),
        change::Body::Commit(op) => {
            let others = op.closes.iter().map(|close| close.open_mode);
            others.chain([op.open_mode]).all(|open_mode| OpenMode::try_from(open_mode).is_ok())
        }
        change::Body::MakeSpecial(op) => Kind::try_from(op.kind).is_ok(),
        change::Body::SetLock(op) => LockMode::try_from(op.lock.unwrap_or_default().mode).is_ok(),
        change::Body::Rename(op) => RenameMode::try_from(op.mode).is_ok(),
        change::Body::Delete(op) => DeleteMode::try_from(op.mode).is_ok(),
        _ => true,
    };
    if !known {
        fail!(Unsupported, "this NameNode does not know an option of the request");
    }
    Ok(())
}
