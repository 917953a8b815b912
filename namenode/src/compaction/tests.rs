//! The planner, with a stand-in for the leader and the compactors.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use keelfs_meta::WalkEntry;
use keelfs_meta::schema::{Retarget, edit};
use keelfs_meta::testing::{World, at};
use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{
    self, DeleteMode, Extent, Move, OpenMode, Piece, Punch, Relocate, Rewrite,
};
use keelfs_proto::{BlockId, InodeId};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::plan::{self, Plan};
use super::queue::RewriteQueue;
use super::rewrite;
use super::scope::SearchScope;
use crate::replication::Room;

const MIB: u64 = 1 << 20;

struct Scene {
    world: World,
    session: u64,
    file: u64,
}

fn quiet() -> SearchScope {
    let claimed = HashSet::new();
    let (block_size, available) = (128 * MIB, u64::MAX);
    SearchScope { block_size, busy_since: i64::MAX, claimed, search: 0, is_full: false, available }
}

/// By block: where each of its pieces was copied from, as `(start, old block, old start)`.
type Origins = HashMap<u64, Vec<(u64, u64, u64)>>;

/// Does what the leader and the DataNodes would, until nothing is left to do.
fn compact(world: &mut World, origins: &mut Origins) {
    let session = world.session();
    for _ in 0..8 {
        let Plan { rewrites, retargets, .. } = plan::plan(&world.state, &quiet());
        if rewrites.is_empty() && retargets.is_empty() {
            return world.assert_sound();
        }
        let planned_at = world.state.edits();
        for (replication, blocks) in retargets {
            let blocks = blocks.iter().map(|block| block.0).collect();
            world.edit(edit::Body::Retarget(Retarget { replication, blocks, planned_at }));
        }
        for Rewrite { replication, pieces, references, .. } in rewrites {
            let allocate = wire::Allocate { session, replication, ..Default::default() };
            world
                .change_with(Body::Allocate(allocate), |request| request.pipeline = vec![1])
                .unwrap();
            let (block, mut end) = (world.state.block_ids().last_id().0, 0u64);
            let (mut references, mut files) =
                (references.into_iter(), BTreeMap::<_, Vec<_>>::new());
            for piece in pieces {
                let start = if piece.continues { end } else { end.next_multiple_of(512) };
                end = start + piece.length;
                origins.entry(block).or_default().push((start, piece.block, piece.block_offset));
                for one in references.by_ref().take(piece.references as usize) {
                    let wire::Reference { inode, offset, length, block_offset, version } = one;
                    let from = Some(Extent { offset, length, block: piece.block, block_offset });
                    let block_offset = start + (block_offset - piece.block_offset);
                    files.entry((inode, version)).or_default().push(Move {
                        from,
                        block,
                        block_offset,
                    });
                }
            }
            for ((inode, version), moves) in files {
                for moves in moves.chunks(1024).map(Vec::from) {
                    let relocate = Relocate { session, inode, moves, replication: 0, version };
                    world.change(Body::Relocate(relocate)).unwrap();
                }
            }
            world.relocate(session, (block, end), []);
        }
        world.settle();
    }
    panic!("compaction does not come to an end");
}

/// The bytes of one replica of each block that is in use.
fn stored(world: &World) -> u64 {
    let used = world.state.blocks().iter().filter(|(_, block)| block.refcount > 0);
    used.map(|(_, block)| block.length).sum()
}

impl Scene {
    /// A file of 256 MiB in two whole blocks.
    fn new() -> Scene {
        let mut world = World::new();
        let session = world.session();
        let file = world.create("/f", session, OpenMode::Write, false).unwrap();
        world.write(session, file, &[(0, 128 * MIB)]);
        world.write(session, file, &[(128 * MIB, 128 * MIB)]);
        Scene { world, session, file }
    }

    fn write(&mut self, pieces: impl Iterator<Item = (u64, u64)>) -> u64 {
        self.world.write(self.session, self.file, &Vec::from_iter(pieces))
    }

    /// The ranges of the file that would move.
    fn plan(&self, busy_since: i64, claimed: &[u64]) -> (Vec<(u64, u64)>, bool) {
        let scope = SearchScope {
            busy_since,
            claimed: claimed.iter().copied().map(BlockId).collect(),
            ..quiet()
        };
        let Plan { rewrites, deferred, .. } = plan::plan(&self.world.state, &scope);
        let mut ranges = Vec::<(u64, u64)>::new();
        for next in rewrites.iter().flat_map(|rewrite| &rewrite.references) {
            match ranges.last_mut().filter(|(offset, length)| offset + length == next.offset) {
                Some((_, length)) => *length += next.length,
                None => ranges.push((next.offset, next.length)),
            }
        }
        (ranges, deferred)
    }

    fn quiet_plan(&self) -> Vec<(u64, u64)> {
        self.plan(i64::MAX, &[]).0
    }
}

#[test]
fn only_the_fragmented_part_of_a_file_is_rewritten_and_only_once_it_is_quiet() {
    let mut scene = Scene::new();
    scene.write((0..20).map(|n| (n * 6 * MIB, 4096)));
    assert_eq!(scene.quiet_plan(), [], "a few overwrites far apart cost a reader nothing");
    let block = scene.write((0..20).map(|n| (200 * MIB + n * 8192, 4096)));
    assert_eq!(scene.quiet_plan(), [(200 * MIB, 39 * 4096)]);
    assert_eq!(scene.plan(0, &[]), (vec![], true));
    assert_eq!(scene.plan(i64::MAX, &[block]), (vec![], true));

    for part in 0..2 {
        scene.write((0..3000).map(|n| (210 * MIB + (part * 3000 + n) * 1024, 512)));
    }
    assert_eq!(scene.plan(0, &[]).0.len(), 1, "a busy file waits only so long");
}

#[test]
fn a_block_is_rewritten_once_a_fifth_of_it_is_dead() {
    let mut scene = Scene::new();
    let punch = |scene: &mut Scene, length| {
        let punch = Punch { target: at("/f"), offset: MIB, length, length_min: 0 };
        scene.world.change(Body::Punch(punch)).unwrap();
        scene.plan(0, &[]).0
    };
    assert_eq!(punch(&mut scene, 25 * MIB), []);
    assert_eq!(punch(&mut scene, 26 * MIB), [(0, MIB), (27 * MIB, 101 * MIB)]);
}

#[test]
fn padding_is_not_dead_space_and_holes_are_not_seams() {
    let mut scene = Scene::new();
    scene.write((0..1000).map(|n| (300 * MIB + n * 100, 10)));
    assert_eq!(scene.quiet_plan(), []);
}

#[test]
fn a_move_spares_what_was_overwritten_meanwhile_and_changes_no_time() {
    let mut scene = Scene::new();
    let inode = InodeId(scene.file);
    let from = scene.world.state.extents_from(inode, 0).next();
    let newer = scene.write([(MIB, MIB)].into_iter());
    let before = scene.world.stat("/f").unwrap();
    let block = scene.world.allocate(scene.session, 0, &[1]);
    let moves = vec![Move { from, block, block_offset: 0 }];
    let relocate =
        Relocate { session: scene.session, inode: scene.file, moves, replication: 3, version: 0 };
    let outdated = Relocate { replication: 1, ..relocate.clone() };
    scene.world.change(Body::Relocate(outdated)).unwrap_err();
    scene.world.change(Body::Relocate(relocate)).unwrap();

    let place = |Extent { offset, block, block_offset, .. }| (offset, block, block_offset);
    let places: Vec<_> = scene.world.state.extents_from(inode, 0).take(3).map(place).collect();
    assert_eq!(places, [(0, block, 0), (MIB, newer, 0), (2 * MIB, block, 2 * MIB)]);
    let after = scene.world.stat("/f").unwrap();
    assert_eq!(wire::Status { as_of: before.as_of, ..after }, before);
}

#[test]
fn a_search_rests_skips_claimed_blocks_and_is_not_repeated_on_an_unchanged_state() {
    let (mut queue, start) = (RewriteQueue::default(), Instant::now());
    let at = |seconds| start + Duration::from_secs(seconds);
    let begin = |queue: &mut RewriteQueue, edits, seconds| {
        let begun = queue.begin_search(edits, Duration::from_secs(30), at(seconds));
        begun.map(|(_, claimed)| claimed)
    };
    let pieces = vec![Piece { block: 7, length: 1, ..Piece::default() }];
    let rewrites = vec![Rewrite { pieces, ..Rewrite::default() }];
    assert!(begin(&mut queue, 1, 0).is_some() && begin(&mut queue, 1, 0).is_none());
    queue.end_search(
        Plan { rewrites, is_for_full_cluster: true, ..Plan::default() },
        1,
        at(0),
        at(0),
    );
    assert!(queue.claim("a".into(), "a's id".into(), at(1)).is_some());
    assert!(queue.claim("b".into(), "b's id".into(), at(1)).is_none() && queue.finish("b", at(1)));
    assert!(queue.work_of(b"a's id").is_some_and(|work| work.room == Room::Reserve(512)));
    assert_eq!(begin(&mut queue, 1, 29), None);
    assert_eq!(begin(&mut queue, 1, 30), Some([BlockId(7)].into()));
    queue.end_search(Plan { deferred: true, ..Plan::default() }, 1, at(30), at(30));
    assert!(!queue.finish("b", at(400)), "its DataNode has gone");
    for seconds in [400, 430] {
        assert_eq!(begin(&mut queue, 1, seconds), Some([].into()));
        queue.end_search(Plan { turns: 2, ..Plan::default() }, 1, at(seconds), at(seconds));
    }
    assert!(begin(&mut queue, 1, 500).is_none() && begin(&mut queue, 2, 500).is_some());
    queue.end_search(Plan::default(), 2, at(500), at(500));
    queue.note_replication_set();
    assert!(begin(&mut queue, 3, 501).is_some(), "a user may be waiting");
}

#[test]
fn clones_of_a_fragmented_file_are_joined_together_and_stay_shared() {
    let mut scene = Scene::new();
    scene.write((0..128).map(|n| (n * 128 * 1024, 4096)));
    (0..10).for_each(|n| _ = scene.world.clone_file("/f", &format!("/copy{n}")));
    compact(&mut scene.world, &mut Origins::new());
    assert!(stored(&scene.world) < 275 * MIB);
    assert!(["/f", "/copy9"].iter().all(|path| scene.world.stat(path).unwrap().extents == 3));
}

#[test]
fn an_overwritten_clone_neither_cuts_up_its_source_nor_gets_its_own_copy() {
    let mut scene = Scene::new();
    scene.world.clone_file("/f", "/source");
    scene.write((0..128).map(|n| (n * 128 * 1024, 4096)));
    assert_eq!(scene.quiet_plan(), []);
}

#[test]
fn bytes_that_many_clones_share_count_once() {
    let mut scene = Scene::new();
    let truncate = wire::Truncate { target: at("/f"), length: 20 * MIB, shortens: true };
    scene.world.change(Body::Truncate(truncate)).unwrap();
    (0..10).for_each(|n| _ = scene.world.clone_file("/f", &format!("/copy{n}")));
    compact(&mut scene.world, &mut Origins::new());
    assert_eq!(stored(&scene.world), 20 * MIB);
}

#[test]
fn tiny_blocks_are_merged_once_there_are_many() {
    let mut world = World::new();
    let session = world.session();
    for (files, blocks) in [(0..15, 15), (15..200, 1)] {
        for n in files {
            let file = world.create(&format!("/{n}"), session, OpenMode::Write, false).unwrap();
            world.write(session, file, &[(0, 100)]);
        }
        compact(&mut world, &mut Origins::new());
        assert_eq!(world.state.blocks().count(), blocks);
    }
}

#[test]
fn a_full_cluster_frees_one_block_at_a_time_and_the_cheapest_first() {
    let mut scene = Scene::new();
    for (offset, length) in [(MIB, 100 * MIB), (128 * MIB, 120 * MIB)] {
        let punch = Punch { target: at("/f"), offset, length, length_min: 0 };
        scene.world.change(Body::Punch(punch)).unwrap();
    }
    let sizes = |world: &World| {
        let Plan { rewrites, .. } =
            plan::plan(&world.state, &SearchScope { is_full: true, ..quiet() });
        Vec::from_iter(rewrites.iter().map(|one| rewrite::padded_bytes(one) / MIB))
    };
    assert_eq!(sizes(&scene.world), [8, 28]);
    scene.world.edit(edit::Body::HoldBackup(1));
    assert_eq!(sizes(&scene.world), [0; 0], "a backup would keep both blocks");
}

#[test]
fn copies_of_what_a_backup_keeps_take_at_most_half_of_the_free_space() {
    let mut scene = Scene::new();
    for offset in [0, 128 * MIB] {
        let punch = Punch { target: at("/f"), offset, length: 28 * MIB, length_min: 0 };
        scene.world.change(Body::Punch(punch)).unwrap();
    }
    let copied = |world: &World, available| {
        let plan = plan::plan(&world.state, &SearchScope { available: available * MIB, ..quiet() });
        (plan.rewrites.iter().map(rewrite::padded_bytes).sum::<u64>() / MIB, plan.deferred)
    };
    assert_eq!(copied(&scene.world, 500), (200, false));
    scene.world.edit(edit::Body::HoldBackup(1));
    // Each block has 100 MiB that are live, in three replicas.
    let planned = [500, 700, 1300].map(|available| copied(&scene.world, available));
    assert_eq!(planned, [(0, true), (100, true), (200, false)]);
}

#[test]
fn a_plan_takes_no_copies_from_a_file_that_has_asked_for_them_since() {
    let mut scene = Scene::new();
    scene.world.clone_file("/f", "/clone");
    ["/f", "/clone"].iter().for_each(|path| scene.world.set_replication(path, 1).unwrap());
    let (planned_at, plan) = (scene.world.state.edits(), plan::plan(&scene.world.state, &quiet()));
    let blocks = plan.retargets[&1].iter().map(|block| block.0).collect();
    scene.world.set_replication("/f", 3).unwrap();
    scene.world.edit(edit::Body::Retarget(Retarget { replication: 1, blocks, planned_at }));
    assert!(scene.world.state.blocks().iter().all(|(_, block)| block.replication == 3));
}

/// All that is written here is in whole pages.
const PAGE: u64 = 4096;

/// For each page of each file, also in snapshots: the block and the offset at which it was first
/// written.
fn contents(world: &World, origins: &Origins) -> BTreeMap<(u64, u64), (u64, u64)> {
    let mut pages = BTreeMap::new();
    let (who, mut files) = (world.state.credentials(&world.caller), Vec::new());
    for top in ["/", "/.snapshot"].into_iter().filter(|top| world.stat(top).is_ok()) {
        let note = |entry: WalkEntry| {
            files.push(entry.inode.id);
            Ok(())
        };
        world.state.walk(&who, at(top).unwrap(), note).unwrap();
    }
    for id in files {
        for extent in world.state.extents_from(id, 0) {
            for skip in (0..extent.length).step_by(PAGE as usize) {
                let (mut block, mut offset) = (extent.block, extent.block_offset + skip);
                while let Some(pieces) = origins.get(&block) {
                    let (start, old, old_start) =
                        pieces.iter().rfind(|one| one.0 <= offset).unwrap();
                    (block, offset) = (*old, old_start + (offset - start));
                }
                pages.insert((id.0, extent.offset + skip), (block, offset));
            }
        }
    }
    pages
}

#[test]
fn compaction_ends_and_keeps_every_byte_shared_and_at_the_highest_replication_asked_of_it() {
    let mut rewritten = 0;
    for seed in 0..30 {
        let (mut random, mut origins) = (StdRng::seed_from_u64(seed), Origins::new());
        let mut world = World::at_level(1 + u32::from(seed % 3 != 0));
        for _ in 0..5 {
            let session = world.session();
            for _ in 0..12 {
                let [path, other] = [0; 2].map(|_| format!("/{}", random.random_range(0..5)));
                if seed % 3 == 2 && random.random_bool(0.2) {
                    let name = random.random_range(0..3).to_string();
                    world
                        .snapshot("/", &name)
                        .or_else(|_| world.delete_snapshot("/", &name))
                        .unwrap();
                    world.settle();
                }
                match (world.stat(&path), random.random_range(0..8)) {
                    (Err(_), _) => _ = world.create(&path, 0, OpenMode::None, false).unwrap(),
                    (_, 0) => _ = world.delete(&path, DeleteMode::File).unwrap(),
                    (_, 1) => world.set_replication(&path, random.random_range(2..=4)).unwrap(),
                    (_, 2 | 3) if path != other => _ = world.clone_file(&path, &other),
                    (Ok(file), kind) => {
                        let open = wire::Open {
                            target: at(&path),
                            session,
                            open_mode: OpenMode::Write.into(),
                        };
                        world.change(Body::Open(open)).unwrap();
                        let (count, pages) = if kind == 4 { (1, 60) } else { (12, 1) };
                        let piece = |_| (random.random_range(0..50) * PAGE, pages * PAGE);
                        world.write(session, file.inode, &Vec::from_iter((0..count).map(piece)));
                    }
                }
            }
            world.change(Body::CloseSession(session)).unwrap();
            world.settle();
            let before = contents(&world, &origins);
            compact(&mut world, &mut origins);
            assert_eq!(contents(&world, &origins), before, "seed {seed}");
            let (now, first) =
                (contents(&world, &Origins::new()), HashSet::<_>::from_iter(before.values()));
            assert_eq!(
                HashSet::<_>::from_iter(now.values()).len(),
                first.len(),
                "seed {seed}: unshared"
            );
            assert!(stored(&world) * 4 <= first.len() as u64 * PAGE * 5, "seed {seed}: dead space");
            for ((inode, _), (block, _)) in now {
                let asked = world.state.inode(InodeId(inode)).replication;
                assert!(world.state.block(BlockId(block)).replication >= asked, "seed {seed}");
            }
        }
        rewritten += origins.len();
    }
    assert!(rewritten > 100, "{rewritten}");
}

#[test]
fn the_seams_between_the_steps_of_a_rewrite_do_not_call_for_another() {
    let mut scene = Scene::new();
    for step in 0..12 {
        let start = 300 * MIB + step * (1023 * 100 + 10);
        scene.write((0..1024).map(|n| (start + n * 100, 10)));
    }
    assert_eq!(scene.quiet_plan(), []);
}
