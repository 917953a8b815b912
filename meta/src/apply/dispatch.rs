//! Applying one edit: decoding it, the retry cache, safe mode, and the choice of the operation.

use std::io;

use bytes::Buf;
use keelfs_proto::level::LEVEL_MAX;
use keelfs_proto::wire::{self, Change, Changed, Outcome, change, outcome};
use keelfs_proto::{BlockId, InodeId, NodeId, Result, SessionId};
use prost::Message;

use super::context::EditContext;
use crate::budget::{CUT_ROWS_MAX, EDIT_BUDGET, INLINE_BUDGET};
use crate::namespace::check_principal;
use crate::replies::{DONE, to_outcome};
use crate::retry_cache::CacheLookup;
use crate::safe_mode::is_allowed_in_safe_mode;
use crate::schema::{Caller, Edit, Request, edit};
use crate::state::State;

impl State {
    /// Applies a committed edit. A refusal is an outcome. The only error is an edit from a newer
    /// release, which must stop the node.
    pub fn apply(&mut self, edit: impl Buf) -> io::Result<Outcome> {
        let outcome = self.dispatch(Edit::decode(edit)?);
        self.quotas.settle_charges(&self.inodes);
        outcome
    }

    fn dispatch(&mut self, Edit { time, body }: Edit) -> io::Result<Outcome> {
        self.begin_edit();
        match body.ok_or_else(too_new)? {
            edit::Body::Request(request) => {
                let Change { body, describe, .. } = Change::decode(request.change.clone())?;
                let change = body.ok_or_else(too_new)?;
                return Ok(self.apply_once(&request, change, describe, time));
            }
            edit::Body::Format(format) if format.level > LEVEL_MAX => return Err(too_new()),
            edit::Body::Format(format) => self.format(format, time),
            edit::Body::RaiseLevel(level) if level > LEVEL_MAX => return Err(too_new()),
            edit::Body::RaiseLevel(level) => self.level = self.level.max(level),
            edit::Body::RegisterNode(node) => self.datanodes.register_node(&mut self.edit, &node),
            edit::Body::Reap(_) => self.reap(EDIT_BUDGET),
            edit::Body::ExpireSession(session) => self.end_session(SessionId(session)),
            edit::Body::Recovered(recovered) => self.seal_recovered(recovered, time),
            edit::Body::DropSuperseded(edit) => self.blocks.drop_superseded(edit, &mut self.edit),
            edit::Body::ForgetClients(forget) => {
                self.retry_cache.forget_clients(&forget, self.row_budget())
            }
            edit::Body::SkipBlocks(_) => self.skip_ids(time),
            edit::Body::SetAdminState(change) => {
                self.datanodes.set_admin_state(&mut self.edit, change)
            }
            edit::Body::ForgetNode(node) => {
                self.datanodes.forget_node(&mut self.edit, NodeId(node))
            }
            edit::Body::SafeMode(true) if self.directory_leases.count() > 0 => {
                return Ok(held_back_by(self.directory_leases.directories()));
            }
            edit::Body::SafeMode(on) => self.safe_mode = on,
            edit::Body::DiscardUnknownBlocks(last) => {
                self.block_ids.claim_up_to(BlockId(last), &mut self.edit)
            }
            edit::Body::EnrolToken(row) => self.tokens.enrol_token(&row, self.uptime),
            edit::Body::RevokeTokens(tokens) => {
                self.tokens.revoke_tokens(&tokens.ids, time, self.edit.number)
            }
            edit::Body::ForgetTokens(tokens) => {
                self.tokens.forget_tokens(&tokens.ids, self.edit.number)
            }
            edit::Body::NoteUptime(uptime) => self.uptime = self.uptime.max(uptime),
            edit::Body::HoldBackup(until) => self.backups.hold(until, self.block_ids.last_id()),
            edit::Body::ExpireBackups(now) => {
                self.backups.expire(now);
                self.blocks.expire_kept(now, &mut self.edit);
                self.expire_backup_snapshots(now, time);
            }
            edit::Body::BreakLease(directory) => {
                self.directory_leases.end(&self.inodes, InodeId(directory))
            }
            edit::Body::Retarget(retarget) => self.retarget(&retarget),
            edit::Body::TakeScheduledSnapshot(op) => self.take_scheduled_snapshot(op, time),
            edit::Body::TakeBackupSnapshot(until) => {
                return Ok(to_outcome(self.take_backup_snapshot(until, time).map(|()| DONE)));
            }
        }
        Ok(Outcome { body: Some(DONE) })
    }

    pub(crate) fn begin_edit(&mut self) {
        self.edit.number += 1;
        self.extents.set_cut_budget(if self.is_at_level(2) { CUT_ROWS_MAX } else { usize::MAX });
    }

    /// Follows a change that has succeeded. It reaps a few rows, which frees a small deleted file
    /// without a separate `Reap` edit.
    pub(crate) fn finish_change(&mut self) {
        self.reap(INLINE_BUDGET);
        self.quotas.settle_charges(&self.inodes);
    }

    /// Applies a client's change, unless the retry cache has the reply to an earlier attempt.
    fn apply_once(
        &mut self,
        request: &Request,
        change: change::Body,
        describe: bool,
        time: i64,
    ) -> Outcome {
        let mut recorded_as = None;
        if !request.unrecorded {
            match self.retry_cache.look_up(request, self.edit.number, self.row_budget()) {
                CacheLookup::Answered(reply) => return reply,
                CacheLookup::FirstAttempt(call) => recorded_as = Some(call),
            }
        }
        let leases = request.caller.iter().flat_map(|it| self.leases_against_change(it, &change));
        if let leases @ [_, ..] = &Vec::from_iter(leases)[..] {
            return held_back_by(leases.iter().copied());
        }
        self.touched = describe.then(Vec::new);
        let result = self.change(request, change, time);
        let answer = self.describe(result);
        if answer.is_ok() {
            self.finish_change();
        }
        let reply = to_outcome(answer);
        if let Some(call) = recorded_as {
            self.retry_cache.record(call, &reply);
        }
        reply
    }

    pub(crate) fn change(
        &mut self,
        request: &Request,
        change: change::Body,
        time: i64,
    ) -> Result<outcome::Body> {
        use change::Body as Op;
        use outcome::Body::{Allocation, Lock, Session, Snapshot, Status};
        let nobody = Caller::default();
        let caller = request.caller.as_ref().unwrap_or(&nobody);
        let mut who = self.credentials(caller);
        who.is_changing = true;
        let context = &EditContext { who, time };
        check_principal(&caller.user)?;
        if !is_allowed_in_safe_mode(&change) {
            self.check_writable()?;
        }
        let done = |()| DONE;
        let session = |id: SessionId| Session(wire::Session { id: id.0 });
        match change {
            Op::OpenSession(_) => Ok(session(self.sessions.open(&caller.user))),
            Op::OpenNamedSession(name) => {
                Ok(session(self.sessions.open_named(&caller.user, &name)))
            }
            Op::Reroute(op) => self.reroute(context, op).map(done),
            Op::CloseSession(session) => self.close_session(context, SessionId(session)).map(done),
            Op::Mkdir(op) if op.lease_in != 0 => {
                self.mkdir_leased(context, request, op).map(outcome::Body::Changed)
            }
            Op::Queued(op) => self.apply_queued(context, request, op).map(outcome::Body::Queued),
            Op::Mkdir(op) => self.mkdir(context, op).map(done),
            Op::Create(op) => self.create(context, op).map(Status),
            Op::Open(op) => self.open(context, op).map(Status),
            Op::Allocate(op) => self.allocate(context, &op, &request.pipeline).map(Allocation),
            Op::Commit(op) => self.commit(context, op).map(done),
            Op::Rename(op) => self.rename(context, op, request.into()).map(done),
            Op::Delete(op) => self.delete(context, op, request.into()).map(done),
            Op::Symlink(op) => self.symlink(context, op).map(done),
            Op::Link(op) => self.link(context, op).map(done),
            Op::SetAttrs(op) => self.set_attrs(context, op).map(done),
            Op::SetXattr(op) => self.set_xattr(context, op).map(done),
            Op::Truncate(op) => self.truncate(context, op).map(done),
            Op::Concat(op) => self.concat(context, op).map(done),
            Op::SetReplication(op) => self.set_replication(context, op).map(Status),
            Op::Relocate(op) => self.relocate(context, &op).map(done),
            Op::Abandon(op) => self.abandon(context, op).map(done),
            Op::MakeSpecial(op) => self.make_special(context, op).map(done),
            Op::Punch(op) => self.punch(context, &op).map(done),
            Op::CloneRange(op) => self
                .clone_range(context, &op)
                .map(|cloned| outcome::Body::Changed(Changed { cloned, ..Changed::default() })),
            Op::SetLock(op) => self.set_lock(&context.who, &op).map(Lock),
            Op::SetQuota(op) => self.set_quota(context, op).map(done),
            Op::RecoverLease(target) => self.recover_lease(context, target).map(Status),
            Op::CreateSnapshot(op) => self.create_snapshot(context, &op).map(Snapshot),
            Op::DeleteSnapshot(op) => self.delete_snapshot(context, &op).map(done),
            Op::RenameSnapshot(op) => self.rename_snapshot(context, op).map(done),
            Op::ScheduleSnapshots(op) => self.schedule_snapshots(context, op).map(done),
            Op::AllowSnapshots(op) => self.allow_snapshots(context, &op).map(done),
        }
    }

    /// Moves the next ids up to ones that are derived from `time`, as each new leader does. A
    /// NameNode whose directory was put back from a copy would otherwise give a new client the id
    /// of a session that an old client still renews, or closes.
    fn skip_ids(&mut self, time: i64) {
        self.block_ids.skip_blocks(time);
        if self.is_at_level(2) {
            let behind = self.block_ids.last_id().0.saturating_sub(self.sessions.last_id().0);
            self.sessions.skip_ids(behind);
        }
    }

    /// Turns the state from a backup into the state of a new Raft group. Clients may still hold
    /// session and inode ids from after the backup, so this makes sure that no new session or inode
    /// gets one of those ids.
    pub fn start_new_lineage(&mut self, founder: String, lineage: u64) {
        for session in self.sessions.ids().collect::<Vec<_>>() {
            self.end_session(session);
        }
        while let Some(session) = self.sessions.newest_ending() {
            self.release_session_rows(session, usize::MAX);
        }
        self.edit.effects.clear();
        self.sessions.skip_ids(1 << 32);
        self.inodes.skip_ids(1 << 32);
        (self.founders, self.lineage) = (vec![founder], lineage);
        self.safe_mode = true;
    }
}

/// The outcome of an edit that changes nothing, because directory leases are in its way.
fn held_back_by(leases: impl Iterator<Item = InodeId>) -> Outcome {
    let inodes = leases.map(|directory| directory.0).collect();
    Outcome { body: Some(outcome::Body::Leased(wire::LeasedDirectories { inodes })) }
}

fn too_new() -> io::Error {
    let message = "the log holds an edit from a newer release of KeelFS; upgrade this NameNode";
    io::Error::new(io::ErrorKind::Unsupported, message)
}
