//! Feature levels, which let a cluster run two releases side by side while it is upgraded.
//!
//! The cluster's level is part of the replicated state. It fixes what an edit does, which formats
//! are stored and which orders DataNodes get. A new executable goes on behaving as the level says,
//! so a node can go back to the old one until `keelfs admin upgrade finalize` raises the level.
//!
//! The danger is a field that an older NameNode does not know. Protocol Buffers would drop it, and
//! that NameNode would apply a different edit from its peers. So every request has a level, which
//! is the lowest that knows every field that it sets, and the leader refuses a request above the
//! cluster's level. The functions here name every field of every request without `..`: a field that
//! is added to the schema does not compile until it has been given a level.

use crate::wire::{self, change, query};
use crate::{Result, fail};

/// The level of the first release. A node or request that states no level has this one.
pub const FIRST: u32 = 1;
/// The highest level that this release supports, at which a new cluster starts.
pub const LEVEL_MAX: u32 = 2;

/// Fails unless a cluster at level `cluster` can serve a request of level `request`.
pub fn check(request: u32, cluster: u32) -> Result<()> {
    if request > LEVEL_MAX {
        fail!(
            Unsupported,
            "the request needs feature level {request}, and this NameNode's release supports \
             {LEVEL_MAX}; upgrade the cluster"
        );
    }
    if request > cluster {
        fail!(
            Unsupported,
            "the request needs feature level {request}, and the cluster is at level {cluster}; once \
             every node is upgraded, run `keelfs admin upgrade finalize`"
        );
    }
    Ok(())
}

/// The lowest level that knows every field that `change` sets.
pub fn of_change(change: &change::Body) -> u32 {
    use change::Body as Op;
    use wire::*;
    match change {
        Op::SetAttrs(SetAttrs { acl: Some(_), .. })
        | Op::Commit(Commit { attrs: Some(SetAttrs { acl: Some(_), .. }), .. })
        | Op::Relocate(Relocate { version: 1.., .. })
        | Op::Mkdir(Mkdir { lease_in: 1.., .. })
        | Op::Queued(QueuedChanges { directory: _, changes: _, reserve: _, gives_back: _ })
        | Op::CreateSnapshot(CreateSnapshot { target: _, name: _, is_prefix: _ })
        | Op::DeleteSnapshot(DeleteSnapshot { target: _, name: _ })
        | Op::RenameSnapshot(RenameSnapshot { target: _, from: _, to: _ })
        | Op::ScheduleSnapshots(ScheduleSnapshots { target: _, schedule: _ })
        | Op::AllowSnapshots(AllowSnapshots { target: _, is_allowed: _ }) => 2,
        // An unmasked mode counts only under a default ACL, and at level 1 there is none.
        Op::OpenSession(Empty {})
        | Op::OpenNamedSession(_)
        | Op::CloseSession(_)
        | Op::Mkdir(Mkdir {
            target: _,
            mode: _,
            parents: _,
            ownership: _,
            unmasked_mode: _,
            lease_in: 0,
        })
        | Op::Create(Create {
            naming: _,
            session: _,
            open_mode: _,
            mode: _,
            replication: _,
            block_size: _,
            unnamed: _,
            extents: _,
            ownership: _,
            unmasked_mode: _,
            block_rounding: _,
        })
        | Op::Open(Open { target: _, session: _, open_mode: _ })
        | Op::Allocate(Allocate {
            session: _,
            inode: _,
            replication: _,
            excluded: _,
            favoured: _,
            distance_min: _,
        })
        | Op::Commit(Commit {
            session: _,
            inode: _,
            extents: _,
            seals: _,
            releases: _,
            open_mode: _,
            close: _,
            publish: _,
            append: _,
            attrs: _,
            closes: _,
        })
        | Op::Rename(Rename {
            from: _,
            to: _,
            mode: _,
            reference_in: _,
            to_trash: _,
            checks_moved_directory: _,
        })
        | Op::Delete(Delete { target: _, mode: _, reference_in: _ })
        | Op::Symlink(Symlink { target: _, points_to: _, ownership: _ })
        | Op::Link(Link { existing: _, target: _ })
        | Op::SetAttrs(SetAttrs {
            target: _,
            mode: _,
            owner: _,
            group: _,
            modified: _,
            accessed: _,
            acl: None,
        })
        | Op::SetXattr(SetXattr { target: _, name: _, value: _, exists: _ })
        | Op::Truncate(Truncate { target: _, length: _, shortens: _ })
        | Op::Concat(Concat { target: _, sources: _ })
        | Op::SetReplication(SetReplication { target: _, replication: _ })
        | Op::Relocate(Relocate { session: _, inode: _, moves: _, replication: _, version: 0 })
        | Op::Abandon(Abandon { session: _, inode: _ })
        | Op::MakeSpecial(MakeSpecial {
            target: _,
            kind: _,
            mode: _,
            device: _,
            ownership: _,
            unmasked_mode: _,
        })
        | Op::Punch(Punch { target: _, offset: _, length: _, length_min: _ })
        | Op::CloneRange(CloneRange { from: _, from_offset: _, to: _, to_offset: _, length: _ })
        | Op::SetLock(SetLock { target: _, lock: _ })
        | Op::RecoverLease(Target { base: _, path: _, follow: _, opened_in: _ })
        | Op::Reroute(Reroute { session: _, block: _, pipeline: _ })
        | Op::SetQuota(SetQuota { target: _, names: _, space: _ }) => FIRST,
    }
}

/// The lowest level at which the leader may answer `query`.
///
/// A new kind of query needs no level of its own, since a NameNode refuses a kind that it does not
/// know.
pub fn of_query(query: &query::Body) -> u32 {
    use query::Body as Op;
    use wire::*;
    match query {
        Op::Stat(_)
        | Op::List(List { target: _, after: _, limit: _ })
        | Op::Locate(Locate { target: _, offset: _, until: _ })
        | Op::Summarize(_)
        | Op::GetXattrs(GetXattrs { target: _, name: _ })
        | Op::Defaults(_)
        | Op::Space(_)
        | Op::Report(_)
        | Op::Check(_)
        | Op::Member(GetMemberStatus { digest: _ })
        | Op::Access(Access { target: _, wanted: _ })
        | Op::TestLock(_)
        | Op::Stream(GetStreamState { session: _, block: _, target: _ })
        // An older leader drops `current` and names no slow nodes, which is a valid answer.
        | Op::Suggest(Suggest { count: _, excluded: _, for_writing: _, current: _ })
        | Op::Quota(_)
        | Op::ListQuotas(_)
        | Op::ListUsage(ListUsage { target: _, start: _, by_size: _, skip: _, limit: _, quotas_only: _ })
        | Op::ListTokens(_)
        | Op::ListOpenFiles(ListOpenFiles { target: _, after: _, holding_up_drains: _ })
        | Op::ListSnapshots(ListSnapshots { target: _, with_space: _ })
        | Op::ListSnapshotRoots(_)
        | Op::DiffSnapshots(DiffSnapshots { target: _, from: _, to: _, with_directory_times: _, after: _ })
        | Op::Clocks(_)
        | Op::Replication(_) => FIRST,
    }
}

/// The lowest level at which a NameNode may act on `control`.
pub fn of_control(control: &query::Control) -> u32 {
    use query::Control as Op;
    use wire::key_order::Body::{KeepOnly, Learn, Show, SignWith};
    use wire::{Command, Empty, KeyOrder};
    match control {
        Op::RenewSession(_)
        | Op::FindSession(_)
        | Op::WatchDirectories(Empty {})
        | Op::AwaitRecall(_)
        | Op::ClaimRewrite(_)
        | Op::Checkpoint(Empty {})
        | Op::Keys(KeyOrder {
            body: None | Some(Show(_) | Learn(_) | SignWith(_) | KeepOnly(_)),
        })
        | Op::Command(Command { body: None }) => FIRST,
        Op::Command(Command { body: Some(command) }) => of_command(command),
    }
}

/// A new kind of command needs no level of its own unless it leads to a new edit, since a NameNode
/// refuses a kind that it does not know.
fn of_command(command: &wire::command::Body) -> u32 {
    use wire::command::Body as Op;
    use wire::revoke::Body::{Id, Token, User};
    use wire::{Empty, IssueToken, Revoke, SafeMode, SetAdminState};
    match command {
        Op::SetAdminState(SetAdminState { node: _, admin_state: _, seconds: _ })
        | Op::ForgetNode(_)
        | Op::SafeMode(SafeMode { on: _, discard_unknown_blocks: _ })
        // Only a member's id and address are read. Its other fields are for reports.
        | Op::AddMember(_)
        | Op::RemoveMember(_)
        | Op::TransferLeader(_)
        | Op::Balance(_)
        | Op::IssueToken(IssueToken { claims: _, seconds: _ })
        | Op::Revoke(Revoke { body: None | Some(Id(_) | User(_) | Token(_)) })
        | Op::FinalizeUpgrade(Empty {})
        | Op::ShowBackups(Empty {})
        | Op::ReleaseBackups(Empty {}) => FIRST,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_judged_by_the_level_of_the_cluster_and_told_what_to_do() {
        assert!(check(0, FIRST).is_ok() && check(LEVEL_MAX, LEVEL_MAX).is_ok());
        assert!(check(LEVEL_MAX, FIRST).unwrap_err().to_string().contains("upgrade finalize"));
        assert!(check(LEVEL_MAX + 1, LEVEL_MAX).unwrap_err().to_string().contains("upgrade the"));
    }
}
