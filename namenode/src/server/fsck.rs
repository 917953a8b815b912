//! Checking the files beneath a path against the replicas that DataNodes have reported.

use std::collections::BTreeSet;
use std::time::Instant;

use bytes::Bytes;
use keelfs_proto::limits::{PAGE_ITEMS_MAX, PATH_BYTES_MAX};
use keelfs_proto::wire::{Health, Summary, Target, Trouble};
use keelfs_proto::{BlockId, Result, fail};
use roaring::RoaringTreemap;

use crate::raft::Machine;
use crate::state::{State, Visit};
use crate::stored::Caller;

#[derive(Default)]
struct Tally {
    health: Health,
    total: Summary,
    /// Files share blocks, which count once.
    blocks: RoaringTreemap,
    missing: RoaringTreemap,
    under_replicated: RoaringTreemap,
    /// The first files with missing blocks, and the first of the others.
    troubles: [Vec<Trouble>; 2],
}

/// Walks `snapshot`, and locks the live cluster for one block at a time.
pub(super) fn check(
    machine: &Machine,
    snapshot: &State,
    caller: &Caller,
    target: Target,
) -> Result<Health> {
    if machine.with_cluster(|_, cluster| cluster.is_warming_up(Instant::now())) {
        fail!(Unavailable, "the NameNode has just started, and waits for DataNodes to report");
    }
    machine.with_cluster(|state, cluster| cluster.check_log_is_whole(state))?;
    let mut tally = Tally::default();
    snapshot.walk(&snapshot.who(caller), target, |visit| {
        visit.count(&mut tally.total);
        if visit.first && !visit.inode.is_directory() {
            tally.add_file(machine, snapshot, &visit);
        }
        Ok(())
    })?;
    Ok(Health {
        files: tally.total.files,
        directories: tally.total.directories,
        bytes: tally.total.length,
        blocks: tally.blocks.len(),
        missing_blocks: tally.missing.len(),
        under_replicated_blocks: tally.under_replicated.len(),
        troubles: tally.troubles.into_iter().flatten().take(PAGE_ITEMS_MAX).collect(),
        ..tally.health
    })
}

impl Tally {
    fn add_file(&mut self, machine: &Machine, snapshot: &State, visit: &Visit) {
        let file = visit.inode;
        self.health.open_files += u64::from(snapshot.leases.contains(file.id));
        let mut trouble = Trouble::default();
        for block in
            snapshot.extents_from(file.id, 0).map(|extent| extent.block).collect::<BTreeSet<_>>()
        {
            let counts = machine.with_cluster(|state, cluster| {
                // It may have been deleted since the snapshot.
                state
                    .blocks
                    .contains(BlockId(block))
                    .then(|| cluster.count_replicas(state, BlockId(block), Instant::now()))
            });
            let Some((good, corrupt)) = counts else { continue };
            if self.blocks.insert(block) {
                self.health.corrupt_replicas += corrupt;
            }
            if good == 0 {
                self.missing.insert(block);
                trouble.missing_blocks += 1;
            } else if good < file.replication {
                self.under_replicated.insert(block);
                trouble.under_replicated_blocks += 1;
            }
        }
        if trouble != Trouble::default() {
            self.health.troubled_files += 1;
            let listed = &mut self.troubles[usize::from(trouble.missing_blocks == 0)];
            if listed.len() < PAGE_ITEMS_MAX {
                // Renames can build a path of any length, and the reply has a limit.
                let path = &visit.path[..visit.path.len().min(PATH_BYTES_MAX)];
                listed.push(Trouble { path: Bytes::copy_from_slice(path), ..trouble });
            }
        }
    }
}
