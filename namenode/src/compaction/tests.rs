use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{Extent, Hold, Move, Punch, Relocate};

use super::*;
use crate::state::tests::{World, at};

const MIB: u64 = 1 << 20;

struct Scene {
    world: World,
    session: u64,
    file: u64,
}

impl Scene {
    /// A file of 256 MiB in two whole blocks.
    fn new() -> Scene {
        let mut world = World::new();
        let session = world.session();
        let file = world.create("/f", session, Hold::Pin, false).unwrap();
        world.write(session, file, &[(0, 128 * MIB)]);
        world.write(session, file, &[(128 * MIB, 128 * MIB)]);
        Scene { world, session, file }
    }

    fn write(&mut self, pieces: impl Iterator<Item = (u64, u64)>) -> u64 {
        self.world.write(self.session, self.file, &Vec::from_iter(pieces))
    }

    fn plan(&self, busy_since: i64, claimed: &[u64]) -> (Vec<(u64, u64)>, bool) {
        let scope =
            Scope { block_size: 128 * MIB, busy_since, claimed: claimed.iter().copied().collect() };
        let Plan { rewrites, deferred } = plan::plan(&self.world.state, &scope);
        let ranges = rewrites.iter().flat_map(|rewrite| &rewrite.ranges);
        (ranges.map(|range| (range.offset, range.length)).collect(), deferred)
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
    scene.write((0..20).map(|n| (200 * MIB + n * 8192, 4096)));
    assert_eq!(scene.quiet_plan(), [(200 * MIB, 39 * 4096)]);
    assert_eq!(scene.plan(0, &[]), (vec![], true));
    assert_eq!(scene.plan(i64::MAX, &[scene.file]), (vec![], true));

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
    let inode = keelfs_proto::InodeId(scene.file);
    let from = scene.world.state.extents_from(inode, 0).next();
    let newer = scene.write([(MIB, MIB)].into_iter());
    let before = scene.world.stat("/f").unwrap();
    let block = scene.world.allocate(scene.session, 0, &[1]);
    let moves = vec![Move { from, block, block_offset: 0 }];
    let relocate = Relocate { session: scene.session, inode: scene.file, moves, replication: 3 };
    let outdated = Relocate { replication: 1, ..relocate.clone() };
    scene.world.change(Body::Relocate(outdated)).unwrap_err();
    scene.world.change(Body::Relocate(relocate)).unwrap();

    let place = |Extent { offset, block, block_offset, .. }| (offset, block, block_offset);
    let places: Vec<_> = scene.world.state.extents_from(inode, 0).take(3).map(place).collect();
    assert_eq!(places, [(0, block, 0), (MIB, newer, 0), (2 * MIB, block, 2 * MIB)]);
    let after = scene.world.stat("/f").unwrap();
    assert_eq!(keelfs_proto::wire::Status { as_of: before.as_of, ..after }, before);
}

#[test]
fn a_search_rests_skips_claimed_files_and_is_not_repeated_on_an_unchanged_state() {
    let (mut queue, start) = (Queue::default(), Instant::now());
    let at = |seconds| start + Duration::from_secs(seconds);
    let range = keelfs_proto::wire::FileRange { inode: 7, offset: 0, length: 1 };
    let rewrites = vec![Rewrite { replication: 3, ranges: vec![range] }];
    assert!(queue.begin_search(1, at(0)).is_some() && queue.begin_search(1, at(0)).is_none());
    queue.end_search(Plan { rewrites, deferred: false }, 1, at(30));
    assert!(queue.claim("a".into(), at(1)).is_some() && queue.claim("b".into(), at(1)).is_none());
    assert_eq!(queue.begin_search(1, at(29)), None);
    assert_eq!(queue.begin_search(1, at(30)), Some([7].into()));
    queue.end_search(Plan { rewrites: Vec::new(), deferred: true }, 1, at(60));
    assert_eq!(queue.begin_search(1, at(400)), Some([].into()), "its DataNode has gone");
    queue.end_search(Plan::default(), 1, at(430));
    assert!(queue.begin_search(1, at(500)).is_none() && queue.begin_search(2, at(500)).is_some());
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
