//! Checking the files beneath a path against the replicas that DataNodes have reported.

use std::collections::BTreeSet;

use bytes::Bytes;
use keelfs_meta::State;
use keelfs_meta::namespace::LoadedInode;
use keelfs_meta::schema::Caller;
use keelfs_os::clock;
use keelfs_proto::cancel::check_cancelled;
use keelfs_proto::limits::{MESSAGE_BYTES_MAX, PATH_BYTES_MAX};
use keelfs_proto::wire::{Health, Summary, Target, UnhealthyFile};
use keelfs_proto::{BlockId, InodeId, Result, fail};
use prost::Message;
use roaring::RoaringTreemap;

use crate::node::NameNode;
use crate::replication::{BlockCondition, BlockHealth};

/// The most bytes of the reply that each of the two lists of unhealthy files may fill, which is
/// about 60,000 files.
const LISTED_BYTES_MAX: usize = MESSAGE_BYTES_MAX / 8 * 3;
const AWAITED_NODES_MAX: usize = 4;

#[derive(Default)]
struct HealthTotals {
    health: Health,
    total: Summary,
    /// The ids of the blocks seen so far. A block that several files share counts once.
    blocks: RoaringTreemap,
    missing: RoaringTreemap,
    under_replicated: RoaringTreemap,
    /// Two lists, each with its encoded size: the first files found with missing blocks, and the
    /// first found with only under-replicated blocks.
    unhealthy_files: [(Vec<UnhealthyFile>, usize); 2],
}

/// Walks `copy`, and locks the replica manager for one block at a time.
pub(super) fn check(
    node: &NameNode,
    copy: &State,
    caller: &Caller,
    target: Target,
) -> Result<Health> {
    if node.with_replicas(|_, manager| manager.is_warming_up(clock::now())) {
        fail!(Unavailable, "the NameNode has just started, and waits for DataNodes to report");
    }
    let whole = node.with_replicas(|state, manager| manager.check_log_is_whole(state));
    let mut tally = HealthTotals::default();
    let top = copy.walk(&copy.credentials(caller), target, |entry| {
        entry.count(&mut tally.total);
        if entry.first && !entry.inode.is_directory() {
            let file = entry.inode;
            tally.health.open_files += u64::from(copy.open_files().lease(file.id).is_some());
            let unhealthy = tally.check_file(node, copy, file);
            unhealthy.into_iter().for_each(|unhealthy| tally.add_unhealthy(unhealthy, entry.path));
        }
        Ok(())
    })?;
    // Snapshots may have the only copy of a file, so what they alone hold is checked too.
    let (mut kept, mut findings) = (Vec::new(), Vec::new());
    for id in copy.files_kept_beneath(top) {
        check_cancelled()?;
        if let Some(unhealthy) = tally.check_file(node, copy, &copy.inode(id)) {
            kept.push(id);
            findings.push(unhealthy);
        }
    }
    for (unhealthy, path) in findings.into_iter().zip(copy.paths_in_snapshots(&kept)?) {
        tally.add_unhealthy(unhealthy, &path);
    }
    Ok(Health {
        files: tally.total.files,
        directories: tally.total.directories,
        bytes: tally.total.length,
        blocks: tally.blocks.len(),
        missing_blocks: tally.missing.len(),
        under_replicated_blocks: tally.under_replicated.len(),
        unhealthy_files: tally.unhealthy_files.into_iter().flat_map(|(listed, _)| listed).collect(),
        unknown_blocks: whole.err().map_or(String::new(), |error| error.to_string()),
        broken_invariants: if top == InodeId::ROOT { copy.verify() } else { Vec::new() },
        ..tally.health
    })
}

impl HealthTotals {
    /// Counts a file's blocks, and returns what is wrong with them, without the path.
    fn check_file(
        &mut self,
        node: &NameNode,
        copy: &State,
        file: &LoadedInode,
    ) -> Option<UnhealthyFile> {
        let mut unhealthy = UnhealthyFile::default();
        for block in
            copy.extents_from(file.id, 0).map(|extent| extent.block).collect::<BTreeSet<_>>()
        {
            // The block may have been deleted since the copy.
            let Some(condition) = node.with_replicas(|state, manager| {
                manager.condition(state, BlockId(block), file.replication, clock::now())
            }) else {
                continue;
            };
            let BlockCondition { health, corrupt, awaited, .. } = condition;
            if self.blocks.insert(block) {
                self.health.corrupt_replicas += corrupt;
                self.health.misplaced_blocks += u64::from(health == BlockHealth::Misplaced);
            }
            if health == BlockHealth::Missing {
                self.missing.insert(block);
                unhealthy.missing_blocks += 1;
                unhealthy.corrupt_blocks += u64::from(corrupt > 0);
                let names = BTreeSet::from_iter(unhealthy.awaited_nodes.drain(..).chain(awaited));
                unhealthy.awaited_nodes.extend(names.into_iter().take(AWAITED_NODES_MAX));
            } else if health == BlockHealth::UnderReplicated {
                self.under_replicated.insert(block);
                unhealthy.under_replicated_blocks += 1;
            }
        }
        (unhealthy != UnhealthyFile::default()).then_some(unhealthy)
    }

    fn add_unhealthy(&mut self, mut unhealthy: UnhealthyFile, path: &[u8]) {
        self.health.troubled_files += 1;
        let (listed, bytes) = &mut self.unhealthy_files[usize::from(unhealthy.missing_blocks == 0)];
        if *bytes < LISTED_BYTES_MAX {
            // Renames can build a path of any length, and the reply has a limit.
            unhealthy.path = Bytes::copy_from_slice(&path[..path.len().min(PATH_BYTES_MAX)]);
            *bytes += unhealthy.encoded_len() + 3;
            listed.push(unhealthy);
        }
    }
}
