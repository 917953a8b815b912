//! One search for work: which bytes should move to new blocks, and which blocks should have another
//! replication.
//!
//! | What is wrong | What is planned |
//! | --- | --- |
//! | A window of a file is in many small extents | They are joined; see [`fragments`](super::fragments). |
//! | A fifth of a block is dead | The rest of it moves. |
//! | There are many tiny blocks | They are merged. |
//! | Files ask for another replication than their block has | The block is retargeted if they all agree, and otherwise their bytes move. |
//!
//! The extents that snapshots keep count like those of files. Clones share bytes, so a block's live
//! bytes are the union of its references, and not their sum. A range is copied once, and every
//! extent that refers to it is relocated. The copy gets the highest replication that any of those
//! files asks for. Bytes that have just moved have none of the four faults above, so compaction
//! comes to an end.

use std::collections::{BTreeMap, BTreeSet};

use keelfs_meta::State;
use keelfs_meta::blocks::BlockState;
use keelfs_meta::schema::Block;
use keelfs_proto::BlockId;
use keelfs_proto::checksum::CHUNK_BYTES;
use keelfs_proto::wire::Rewrite;

use super::fragments::{self, SpanJoiner, in_block};
use super::references::{Reference, References, Segment, Wanted, segments};
use super::rewrite::{LiveSegment, pack};
use super::scope::SearchScope;

/// A block is rewritten when more than one part in this many is dead, so blocks take at most 1.25
/// times the space of their live bytes.
const DEAD_SHARE: u64 = 5;
const DEAD_BYTES_MIN: u64 = 4096;
/// A block below this size counts as tiny. A replica takes about 16 KiB of disk besides its bytes,
/// which at this size is a fifth of the total.
const TINY_BLOCK_BYTES: u64 = 64 * 1024;
/// The fewest tiny blocks that are merged. Merging fewer would copy the same bytes over and over as
/// more tiny blocks arrive.
const TINY_BLOCKS_MIN: usize = 16;
/// The extents that one search examines for each kind of work. This bounds a plan's memory.
const EXTENTS_PER_SEARCH: u64 = 1 << 18;

#[derive(Default)]
pub(crate) struct Plan {
    pub(super) rewrites: Vec<Rewrite>,
    /// The blocks that should get each replication.
    pub(crate) retargets: BTreeMap<u32, Vec<BlockId>>,
    /// Something was left for later, so a search is worthwhile even if nothing changes.
    pub(super) deferred: bool,
    /// Some bytes do not have the replication that their files ask for.
    pub(super) misreplicated: bool,
    /// Some bytes have a lower replication than their files ask for.
    pub(super) lacks_copies: bool,
    pub(super) is_for_full_cluster: bool,
    /// How many searches it takes to examine everything.
    pub(super) turns: u64,
}

pub(crate) fn plan(state: &State, scope: &SearchScope) -> Plan {
    // A block that is compacted while a backup names it is kept, so its copy takes extra space.
    // Allow half of the amount by which the free space exceeds the kept bytes. Copying that much
    // leaves the two about equal.
    let backup_allowance = scope.available.saturating_sub(state.blocks().kept_for_backups().1) / 2;
    let mut planner = Planner {
        state,
        scope,
        backup_allowance: if scope.is_full { 0 } else { backup_allowance },
        plan: Plan { is_for_full_cluster: scope.is_full, ..Plan::default() },
    };
    // Choose the fragmented windows to join. A full cluster joins none. The windows of files that
    // near the limit on extents are exempt from the backup allowance.
    let (windows, deferred) = match scope.is_full {
        true => (Vec::new(), true),
        false => fragments::find(state, scope),
    };
    planner.plan.deferred = deferred || !scope.claimed.is_empty();
    let (crowded, others): (Vec<_>, Vec<_>) = windows.into_iter().partition(|one| one.is_crowded);
    let mut windows = planner.this_turn(crowded, |window| window.extents);
    for window in planner.this_turn(others, |window| window.extents) {
        let moved = window.extents(state).map(|extent| (BlockId(extent.block), extent.length));
        if planner.spend_allowance(Vec::from_iter(moved)) {
            windows.push(window);
        }
    }
    // Choose the blocks to examine, and find the references to them and to the windows' bytes in
    // one scan of all extents.
    let blocks = planner.blocks_to_examine();

    let mut wanted = Wanted::default();
    blocks.iter().for_each(|block| wanted.add(*block, 0..u64::MAX));
    for extent in windows.iter().flat_map(|window| window.extents(state)) {
        wanted.add(BlockId(extent.block), in_block(&extent));
    }
    let (mut references, mut joiner) = (wanted.gather(state), SpanJoiner::default());
    // Plan the joins first, so that the plans for whole blocks can skip the bytes that a join
    // moves.
    let joins = windows.iter().filter_map(|window| joiner.plan(state, window, &mut references));
    planner.plan.rewrites.extend(joins);
    planner.plan_blocks(&blocks, &mut references);
    planner.plan
}

struct Planner<'a> {
    state: &'a State,
    scope: &'a SearchScope,
    /// How many more bytes, in all replicas, may be copied out of blocks that a backup names.
    backup_allowance: u64,
    plan: Plan,
}

impl Planner<'_> {
    /// The blocks that may need work. Whether they do is known only once their references have been
    /// found.
    fn blocks_to_examine(&mut self) -> BTreeSet<BlockId> {
        let (mut wasteful, mut tiny, mut maybe_shared) = (Vec::new(), Vec::new(), Vec::new());
        let mut replications = BTreeSet::new();
        for (id, block) in self.state.blocks().iter().filter(|(_, block)| block.refcount > 0) {
            replications.insert(block.replication);
            // An upper bound on the bytes that a rewrite would copy, with padding. The true number
            // is less if extents share bytes.
            let live_max = block.live_bytes + block.refcount * (CHUNK_BYTES as u64 - 1);
            let candidate = (id, block.refcount);
            if !self.may_move(id, &block) {
                continue;
            } else if is_wasteful(&block, live_max) {
                wasteful.push((live_max * 1000 / block.length, candidate));
            } else if self.is_tiny(&block) {
                tiny.push(candidate);
            } else if block.refcount > 1 {
                maybe_shared.push(candidate);
            }
        }
        wasteful.sort_unstable();
        let wasteful = wasteful.into_iter().map(|(_, candidate)| candidate).collect();
        let mut blocks = BTreeSet::new();
        for list in [wasteful, tiny, maybe_shared, self.blocks_unlike_a_file(replications)] {
            let chosen = self.this_turn(list, |(_, references)| *references);
            blocks.extend(chosen.into_iter().map(|(id, _)| id));
        }
        blocks
    }

    /// The blocks whose replication differs from that of a file that refers to them, each with its
    /// refcount.
    fn blocks_unlike_a_file(&mut self, mut replications: BTreeSet<u32>) -> Vec<(BlockId, u64)> {
        replications.extend(self.state.extent_owners().map(|file| file.replication));
        let mut found = BTreeMap::new();
        // Most clusters use one replication, and are spared a look at each extent's block.
        if replications.len() > 1 {
            for file in self.state.extent_owners() {
                for extent in self.state.extents_of(&file) {
                    let block = self.state.block(BlockId(extent.block));
                    self.plan.lacks_copies |= block.replication < file.replication;
                    if block.replication == file.replication {
                        continue;
                    } else if self.may_move(BlockId(extent.block), &block) {
                        found.insert(BlockId(extent.block), block.refcount);
                    } else {
                        (self.plan.deferred, self.plan.misreplicated) = (true, true);
                    }
                }
            }
        }
        found.into_iter().collect()
    }

    fn plan_blocks(&mut self, blocks: &BTreeSet<BlockId>, references: &mut References) {
        // Each block's segments that are to move, with the bytes that this takes.
        let (mut moving, mut tiny) = (Vec::new(), BTreeMap::<u32, Vec<_>>::new());
        for id in blocks.iter().copied() {
            let (block, all) = (self.state.block(id), &*references.of(id));
            let mut segments = segments(all);
            let live = segments.iter().map(Segment::padded_bytes).sum();
            let frees_space = is_wasteful(&block, live) && self.spend_allowance([(id, live)]);
            let asked = BTreeSet::from_iter(segments.iter().map(|segment| segment.replication));
            let is_misreplicated = asked.iter().any(|asked| *asked != block.replication);
            self.plan.misreplicated |= is_misreplicated;
            // Take the first remedy that applies: rewrite a wasteful block, retarget a block whose
            // files agree on another replication, move the segments that need another replication,
            // or merge a tiny block. A full cluster uses only the first two.
            if frees_space {
                moving.push((live, live_segments(id, all, segments)));
            } else if is_misreplicated && asked.len() == 1 && self.state.is_at_level(2) {
                self.plan.retargets.entry(segments[0].replication).or_default().push(id);
            } else if self.scope.is_full {
                continue;
            } else if is_misreplicated {
                segments.retain(|segment| segment.replication != block.replication);
                moving.push((live, live_segments(id, all, segments)));
            } else if self.is_tiny(&block)
                && !all.is_empty()
                && self.may_merge(&block, all)
                && self.spend_allowance([(id, live)])
            {
                let merged = tiny.entry(block.replication).or_default();
                merged.push((live, live_segments(id, all, segments)));
            }
        }
        // Pack the segments into rewrites, cheapest block first. On a full cluster each block is
        // packed by itself, so that it is freed with the least room.
        moving.extend(tiny.into_values().filter(|tiny| tiny.len() >= TINY_BLOCKS_MIN).flatten());
        moving.sort_by_key(|(live, _)| *live);
        let (blocks, size) = (moving.into_iter().map(|(_, moving)| moving), self.scope.block_size);
        match self.scope.is_full {
            true => self.plan.rewrites.extend(blocks.flat_map(|moving| pack(moving, size))),
            false => self.plan.rewrites.extend(pack(blocks.flatten().collect(), size)),
        }
    }

    /// Whether these numbers of bytes may be copied out of these blocks. A block that a backup
    /// names stays until the backup ends, so such copies only take space for now. They may take
    /// half of what is free, and the rest waits, so that compaction never fills the cluster.
    fn spend_allowance(&mut self, copies: impl IntoIterator<Item = (BlockId, u64)>) -> bool {
        let state = self.state;
        let kept = copies.into_iter().filter(|(id, _)| state.backups().expiry_for(*id).is_some());
        let cost = kept.map(|(id, bytes)| bytes * u64::from(state.block(id).replication)).sum();
        let left = self.backup_allowance.checked_sub(cost);
        self.backup_allowance = left.unwrap_or(self.backup_allowance);
        self.plan.deferred |= left.is_none();
        left.is_some()
    }

    fn may_move(&self, id: BlockId, block: &Block) -> bool {
        block.state() == BlockState::Settled && !self.scope.claimed.contains(&id)
    }

    fn is_tiny(&self, block: &Block) -> bool {
        block.length < TINY_BLOCK_BYTES.min(self.scope.block_size / 8)
    }

    /// Whether a tiny block may be merged with others. It may not if a file that refers to it is
    /// being written, or chose a block size at which the block is not tiny.
    fn may_merge(&mut self, block: &Block, references: &[Reference]) -> bool {
        references.iter().all(|reference| {
            // What is left of a deleted file in a snapshot has no reason to stay where it is.
            let Some(file) = self.state.find(reference.inode) else { return true };
            let is_busy = file.changed() > self.scope.busy_since;
            self.plan.deferred |= is_busy;
            !is_busy
                && self.state.open_files().lease(file.id).is_none()
                && block.length < file.block_size() / 8
        })
    }

    /// Divides candidates into groups that one search can examine, and returns this search's group.
    /// Taking turns keeps candidates that prove to need nothing from hiding the others for ever.
    fn this_turn<T>(&mut self, candidates: Vec<T>, extents: impl Fn(&T) -> u64) -> Vec<T> {
        let turns =
            candidates.iter().map(&extents).sum::<u64>().div_ceil(EXTENTS_PER_SEARCH).max(1);
        self.plan.turns = self.plan.turns.max(turns);
        let mut before = 0;
        let is_due = |candidate: &T| {
            let turn = before / EXTENTS_PER_SEARCH;
            before += extents(candidate);
            turn == self.scope.search % turns
        };
        candidates.into_iter().filter(is_due).collect()
    }
}

fn is_wasteful(block: &Block, live: u64) -> bool {
    let dead = block.length.saturating_sub(live);
    dead >= DEAD_BYTES_MIN && dead * DEAD_SHARE > block.length
}

/// Prepares a block's `segments` for packing, without those that a rewrite of a fragmented window
/// already moves.
fn live_segments(block: BlockId, all: &[Reference], segments: Vec<Segment>) -> Vec<LiveSegment> {
    let live_segment = |Segment { range, members, replication }| {
        let references = &all[members];
        let is_free = references.iter().all(|reference| !reference.is_planned);
        is_free.then(|| LiveSegment { block, range, replication, references: references.into() })
    };
    segments.into_iter().filter_map(live_segment).collect()
}
