//! Which parts of the namespace a call reads or changes, for deciding whether a
//! [directory lease](crate::sessions::DirectoryLeases) is in its way.
//!
//! No match here has a wildcard arm, so a call that is added to the schema does not compile until
//! it has been given its reach.

use keelfs_proto::wire::{Target, change, query};

/// A path in a call, and how many levels beneath its end the call reads or depends on.
pub type Reach = (Target, u64);

const ITSELF: u64 = 0;
const ENTRIES: u64 = 1;
const TREE: u64 = u64::MAX;

fn at<'a>(targets: impl IntoIterator<Item = &'a Target>, levels: u64) -> Vec<Reach> {
    targets.into_iter().map(|target| (target.clone(), levels)).collect()
}

/// An inode number of 0 names nothing.
fn at_inode(base: u64) -> Vec<Reach> {
    at((base != 0).then_some(&Target { base, ..Target::default() }), ITSELF)
}

pub fn of_query(query: &query::Body) -> Vec<Reach> {
    use query::Body as Op;
    match query {
        Op::Stat(target) => at([target], ITSELF),
        Op::Access(op) => at(&op.target, ITSELF),
        Op::GetXattrs(op) => at(&op.target, ITSELF),
        Op::Locate(op) => at(&op.target, ITSELF),
        Op::ListSnapshots(op) => at(&op.target, ITSELF),
        Op::Stream(op) => at(&op.target, ITSELF),
        Op::TestLock(op) => at(&op.target, ITSELF),
        Op::List(op) => at(&op.target, ENTRIES),
        // `statfs` needs only the room under quotas, and no lease lies beneath one.
        Op::ListUsage(op) => at(&op.target, if op.quotas_only { ITSELF } else { TREE }),
        Op::Check(target) | Op::Quota(target) | Op::Summarize(target) => at([target], TREE),
        Op::DiffSnapshots(op) => at(&op.target, TREE),
        Op::ListOpenFiles(op) => at(&op.target, TREE),
        Op::Clocks(_)
        | Op::Defaults(_)
        | Op::ListQuotas(_)
        | Op::ListSnapshotRoots(_)
        | Op::ListTokens(_)
        | Op::Member(_)
        | Op::Replication(_)
        | Op::Report(_)
        | Op::Space(_)
        | Op::Suggest(_) => Vec::new(),
    }
}

pub fn of_change(change: &change::Body) -> Vec<Reach> {
    use change::Body as Op;
    match change {
        Op::AllowSnapshots(op) => at(&op.target, ITSELF),
        Op::CloneRange(op) => at(op.from.iter().chain(&op.to), ITSELF),
        Op::Concat(op) => at(op.target.iter().chain(&op.sources), ITSELF),
        Op::Create(op) => at(op.naming.iter().flat_map(|naming| &naming.target), ITSELF),
        Op::DeleteSnapshot(op) => at(&op.target, ITSELF),
        Op::Link(op) => at(op.existing.iter().chain(&op.target), ITSELF),
        Op::MakeSpecial(op) => at(&op.target, ITSELF),
        Op::Mkdir(op) => at(&op.target, ITSELF),
        Op::Open(op) => at(&op.target, ITSELF),
        Op::Punch(op) => at(&op.target, ITSELF),
        Op::RecoverLease(target) => at([target], ITSELF),
        Op::RenameSnapshot(op) => at(&op.target, ITSELF),
        Op::ScheduleSnapshots(op) => at(&op.target, ITSELF),
        Op::SetLock(op) => at(&op.target, ITSELF),
        Op::SetReplication(op) => at(&op.target, ITSELF),
        Op::SetXattr(op) => at(&op.target, ITSELF),
        Op::Symlink(op) => at(&op.target, ITSELF),
        Op::Truncate(op) => at(&op.target, ITSELF),
        Op::Abandon(op) => at_inode(op.inode),
        Op::Allocate(op) => at_inode(op.inode),
        Op::Relocate(op) => at_inode(op.inode),
        Op::Commit(op) => {
            let name = op.publish.iter().flat_map(|naming| &naming.target);
            [at_inode(op.inode), at(name, ITSELF)].concat()
        }
        Op::CreateSnapshot(op) => at(&op.target, TREE),
        Op::Delete(op) => at(&op.target, TREE),
        Op::Rename(op) => at(op.from.iter().chain(&op.to), TREE),
        Op::SetAttrs(op) => at(&op.target, TREE),
        Op::SetQuota(op) => at(&op.target, TREE),
        Op::CloseSession(_)
        | Op::OpenNamedSession(_)
        | Op::OpenSession(_)
        | Op::Queued(_)
        | Op::Reroute(_) => Vec::new(),
    }
}
