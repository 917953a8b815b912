//! Which changes are allowed in safe mode.
//!
//! The NameNode's other rules for each call are in its `rpc/rights.rs`. This rule is here because
//! `apply` enforces it, which also means that the answer for an existing change can never be
//! altered: old logs must replay as they did.

use keelfs_proto::wire::change;

/// Whether a change alters no file, and so may be made while the cluster is read-only.
pub fn is_allowed_in_safe_mode(change: &change::Body) -> bool {
    use change::Body as Op;
    match change {
        Op::OpenSession(_)
        | Op::OpenNamedSession(_)
        | Op::CloseSession(_)
        | Op::Abandon(_)
        | Op::SetLock(_) => true,
        // Such a commit only seals or releases blocks, or closes files.
        Op::Commit(op) => op.extents.is_empty() && op.publish.is_none() && op.attrs.is_none(),
        Op::Queued(op) => op.changes.is_empty(),
        Op::Allocate(_)
        | Op::AllowSnapshots(_)
        | Op::CreateSnapshot(_)
        | Op::DeleteSnapshot(_)
        | Op::RenameSnapshot(_)
        | Op::ScheduleSnapshots(_)
        | Op::CloneRange(_)
        | Op::Concat(_)
        | Op::Create(_)
        | Op::Delete(_)
        | Op::Link(_)
        | Op::MakeSpecial(_)
        | Op::Mkdir(_)
        | Op::Open(_)
        | Op::Punch(_)
        | Op::RecoverLease(_)
        | Op::Relocate(_)
        | Op::Rename(_)
        | Op::Reroute(_)
        | Op::SetAttrs(_)
        | Op::SetQuota(_)
        | Op::SetReplication(_)
        | Op::SetXattr(_)
        | Op::Symlink(_)
        | Op::Truncate(_) => false,
    }
}
