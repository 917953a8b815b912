//! The rules for every call: who may make it, which member answers it and after what, whether it is
//! audited, and whether safe mode or a full disk stops it.
//!
//! No match here has a wildcard arm, so a call that is added to the schema does not compile until
//! it has been given its rules. Two more rules are exhaustive in the same way, and live where
//! others need them too: a call's feature level is in [`keelfs_proto::level`], and whether a change
//! is allowed in safe mode is in [`is_allowed_in_safe_mode`], because `apply` enforces that.
//!
//! Permissions on files are not here. The state checks those, against the inodes.

use keelfs_meta::is_allowed_in_safe_mode;
use keelfs_meta::schema::Caller;
use keelfs_proto::principals::CLUSTER_USER;
use keelfs_proto::wire::{change, command, key_order, query};

use crate::raft::Urgency;

#[derive(Clone, Copy)]
pub(super) struct CallRules {
    pub(super) caller: CallableBy,
    pub(super) member: AnsweredBy,
    pub(super) audit: Audit,
    pub(super) in_safe_mode: InSafeMode,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum CallableBy {
    AnyUser,
    Admin,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AnsweredBy {
    /// The call is about the member that is asked.
    AnyMember,
    /// A member that believes that it leads. That is enough for a change, which commits only if the
    /// belief is right.
    Leader,
    /// The leader, after the read barrier, so that the answer reflects every acknowledged change.
    LeaderAfterBarrier,
    /// Any member, after the read barrier.
    AnyMemberAfterBarrier,
}

/// When a call gets a line in the audit log.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audit {
    Always,
    IfRefused,
}

/// What becomes of a call while the cluster is read-only: in safe mode, or with unknown blocks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum InSafeMode {
    Allowed,
    Refused,
}

const fn rules(
    caller: CallableBy,
    member: AnsweredBy,
    audit: Audit,
    in_safe_mode: InSafeMode,
) -> CallRules {
    CallRules { caller, member, audit, in_safe_mode }
}

pub(super) fn of_query(query: &query::Body) -> CallRules {
    use AnsweredBy::{AnyMember, LeaderAfterBarrier};
    use Audit::IfRefused;
    use CallableBy::{Admin, AnyUser};
    use InSafeMode::Allowed;
    use query::Body as Op;
    match query {
        Op::Access(_)
        | Op::Clocks(_)
        | Op::Defaults(_)
        | Op::DiffSnapshots(_)
        | Op::GetXattrs(_)
        | Op::List(_)
        | Op::ListSnapshotRoots(_)
        | Op::ListSnapshots(_)
        | Op::ListUsage(_)
        | Op::Locate(_)
        | Op::Quota(_)
        | Op::Replication(_)
        | Op::Space(_)
        | Op::Stat(_)
        | Op::Stream(_)
        | Op::Suggest(_)
        | Op::Summarize(_)
        | Op::TestLock(_) => rules(AnyUser, LeaderAfterBarrier, IfRefused, Allowed),
        Op::Check(_)
        | Op::ListOpenFiles(_)
        | Op::ListQuotas(_)
        | Op::ListTokens(_)
        | Op::Report(_) => rules(Admin, LeaderAfterBarrier, IfRefused, Allowed),
        Op::Member(_) => rules(Admin, AnyMember, IfRefused, Allowed),
    }
}

pub(super) fn of_control(control: &query::Control) -> CallRules {
    use AnsweredBy::{AnyMember, Leader, LeaderAfterBarrier};
    use Audit::{Always, IfRefused};
    use CallableBy::{Admin, AnyUser};
    use InSafeMode::Allowed;
    use key_order::Body::{KeepOnly, Learn, Show, SignWith};
    use query::Control as Op;
    match control {
        Op::AwaitRecall(_) | Op::RenewSession(_) => {
            rules(AnyUser, LeaderAfterBarrier, IfRefused, Allowed)
        }
        Op::FindSession(_) | Op::WatchDirectories(_) => rules(AnyUser, Leader, IfRefused, Allowed),
        // While the cluster is read-only, a compactor is told that there is no work.
        Op::ClaimRewrite(_) => rules(Admin, LeaderAfterBarrier, IfRefused, Allowed),
        Op::Checkpoint(_) => rules(Admin, AnyMember, Always, Allowed),
        Op::Keys(order) => match order.body {
            Some(Show(_)) => rules(Admin, AnyMember, IfRefused, Allowed),
            Some(Learn(_) | SignWith(_) | KeepOnly(_)) | None => {
                rules(Admin, AnyMember, Always, Allowed)
            }
        },
        Op::Command(command) => of_command(command.body.as_ref()),
    }
}

fn of_command(command: Option<&command::Body>) -> CallRules {
    use command::Body as Op;
    let in_safe_mode = match command {
        Some(Op::Balance(_)) => InSafeMode::Refused,
        Some(
            Op::AddMember(_)
            | Op::FinalizeUpgrade(_)
            | Op::ForgetNode(_)
            | Op::IssueToken(_)
            | Op::ReleaseBackups(_)
            | Op::RemoveMember(_)
            | Op::Revoke(_)
            | Op::SafeMode(_)
            | Op::SetAdminState(_)
            | Op::ShowBackups(_)
            | Op::TransferLeader(_),
        ) => InSafeMode::Allowed,
        // A command of a newer release, which is refused as unknown in any mode.
        None => InSafeMode::Allowed,
    };
    rules(CallableBy::Admin, AnsweredBy::LeaderAfterBarrier, Audit::Always, in_safe_mode)
}

pub(super) fn of_change(change: &change::Body) -> CallRules {
    use change::Body as Op;
    let alters_no_file = is_allowed_in_safe_mode(change);
    let audit = match change {
        // A writer's bookkeeping. The commit that adds its bytes to a file is audited.
        Op::Abandon(_)
        | Op::Allocate(_)
        | Op::CloseSession(_)
        | Op::OpenNamedSession(_)
        | Op::OpenSession(_)
        | Op::Reroute(_)
        | Op::SetLock(_) => Audit::IfRefused,
        // Each of the queued changes has a record of its own.
        Op::Queued(_) => Audit::IfRefused,
        Op::Commit(_) if alters_no_file => Audit::IfRefused,
        Op::AllowSnapshots(_)
        | Op::CloneRange(_)
        | Op::Commit(_)
        | Op::Concat(_)
        | Op::Create(_)
        | Op::CreateSnapshot(_)
        | Op::Delete(_)
        | Op::DeleteSnapshot(_)
        | Op::Link(_)
        | Op::MakeSpecial(_)
        | Op::Mkdir(_)
        | Op::Open(_)
        | Op::Punch(_)
        | Op::RecoverLease(_)
        | Op::Relocate(_)
        | Op::Rename(_)
        | Op::RenameSnapshot(_)
        | Op::ScheduleSnapshots(_)
        | Op::SetAttrs(_)
        | Op::SetQuota(_)
        | Op::SetReplication(_)
        | Op::SetXattr(_)
        | Op::Symlink(_)
        | Op::Truncate(_) => Audit::Always,
    };
    let in_safe_mode = if alters_no_file { InSafeMode::Allowed } else { InSafeMode::Refused };
    // `apply` checks whether a change needs an administrator, as `SetQuota` does.
    rules(CallableBy::AnyUser, AnsweredBy::Leader, audit, in_safe_mode)
}

/// How much a change is needed while the NameNode's disk is full.
pub(super) fn urgency_of(change: &change::Body, caller: &Caller) -> Urgency {
    use change::Body as Op;
    match change {
        Op::Delete(_) | Op::DeleteSnapshot(_) | Op::Truncate(_) | Op::Abandon(_) => {
            Urgency::Removal
        }
        Op::OpenSession(_) | Op::OpenNamedSession(_) | Op::CloseSession(_) => Urgency::Removal,
        // A refusal would lose changes that the holder has acknowledged, and keep others waiting.
        Op::Queued(_) => Urgency::Removal,
        Op::Create(_)
        | Op::MakeSpecial(_)
        | Op::Symlink(_)
        | Op::Link(_)
        | Op::SetXattr(_)
        | Op::CreateSnapshot(_)
        | Op::CloneRange(_) => {
            // The scheduler must be able to record that a job was killed.
            let is_cluster = caller.admin && caller.user == CLUSTER_USER;
            if is_cluster { Urgency::Upkeep } else { Urgency::Growth }
        }
        Op::Allocate(_)
        | Op::Commit(_)
        | Op::Concat(_)
        | Op::Mkdir(_)
        | Op::Open(_)
        | Op::Punch(_)
        | Op::RecoverLease(_)
        | Op::Relocate(_)
        | Op::Rename(_)
        | Op::RenameSnapshot(_)
        | Op::Reroute(_)
        | Op::AllowSnapshots(_)
        | Op::ScheduleSnapshots(_)
        | Op::SetAttrs(_)
        | Op::SetLock(_)
        | Op::SetQuota(_)
        | Op::SetReplication(_) => Urgency::Upkeep,
    }
}
