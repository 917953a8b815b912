//! No edit does more than a bounded amount of work, however much it makes disappear.

use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{self, Extent, OpenMode};
use keelfs_proto::{BlockId, ErrorKind, InodeId};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::blocks::ReleaseCause;
use crate::budget::{CUT_ROWS_MAX, EDIT_BUDGET, INLINE_BUDGET};
use crate::schema::{Block, TokenIds, TokenRow, edit};
use crate::testing::model::paint;
use crate::testing::{World, at};

const ISLANDS: u64 = 12_000;

/// The file `/f` has an extent of 512 bytes at the start of each KiB.
fn islands(level: u32) -> (World, u64, u64) {
    let mut world = World::at_level(level);
    let session = world.session();
    let file = world.create("/f", session, OpenMode::Write, false).unwrap();
    for pieces in Vec::from_iter((0..ISLANDS).map(|n| (n * 1024, 512))).chunks(4000) {
        world.write(session, file, pieces);
    }
    (world, session, file)
}

fn ranges(world: &World, file: u64) -> Vec<(u64, u64)> {
    world.state.extents_from(InodeId(file), 0).map(|one| (one.offset, one.length)).collect()
}

#[test]
fn a_change_that_replaces_very_many_extents_is_seen_whole_and_freed_in_steps() {
    let (end, last) = (ISLANDS * 1024 - 1024, (ISLANDS * 1024 - 1024, 512));
    let truncate = Body::Truncate(wire::Truncate { target: at("/f"), length: 9, shortens: false });
    let punch = wire::Punch { target: at("/f"), offset: 9, length: end - 9, length_min: 0 };
    let clone =
        wire::CloneRange { from: at("/g"), to: at("/f"), length: end, ..Default::default() };
    for (change, expected) in [
        (Some(truncate), vec![(0, 9)]),
        (Some(Body::Punch(punch)), vec![(0, 9), last]),
        (Some(Body::CloneRange(clone)), vec![(0, end), last]),
        (None, vec![(0, end), last]),
    ] {
        let (mut world, session, file) = islands(2);
        let source = world.create("/g", session, OpenMode::Write, false).unwrap();
        world.write(session, source, &[(0, end)]);
        let before = world.state.extents.extents.len();
        match change {
            Some(change) => _ = world.change(change).unwrap(),
            None => _ = world.write(session, file, &[(0, end)]),
        }
        assert!(
            before - world.state.extents.extents.len() <= (CUT_ROWS_MAX + INLINE_BUDGET) as u64
        );
        assert!(world.state.has_rows_to_reap());
        assert_eq!(ranges(&world, file), expected);
        world.assert_sound();
        world.settle();
        assert_eq!(ranges(&world, file), expected);
        assert_eq!(world.stat("/f").unwrap().extents, expected.len() as u64);
        world.assert_sound();
    }
}

#[test]
fn a_snapshot_keeps_what_overlays_hide_and_is_freed_in_steps() {
    let (mut world, session, file) = islands(2);
    let all = Vec::from_iter(world.state.extents_from(InodeId(file), 0));
    world.snapshot("/", "s").unwrap();
    let kept = InodeId(world.stat("/.snapshot/s/f").unwrap().inode);
    world.write(session, file, &[(9, ISLANDS * 1024)]);
    assert_eq!(world.snapshot("/", "t").unwrap_err().kind(), ErrorKind::Unavailable);
    while world.state.has_rows_to_reap() {
        assert!(world.state.extents_from(kept, 0).eq(all.iter().copied()));
        world.assert_sound();
        world.edit(edit::Body::Reap(true));
    }
    assert!(world.state.extents_from(kept, 0).eq(all.iter().copied()));
    assert_eq!(world.state.snapshot_totals(), (1, 3 * (ISLANDS * 512 - 9)));

    world.delete_snapshot("/", "s").unwrap();
    let mut rows = world.state.kept_extents.kept_extents.len();
    assert!(rows > ISLANDS);
    while world.state.has_rows_to_reap() {
        world.edit(edit::Body::Reap(true));
        let before = std::mem::replace(&mut rows, world.state.kept_extents.kept_extents.len());
        assert!(before - rows <= EDIT_BUDGET as u64);
    }
    assert_eq!(rows, 0);
    world.assert_sound();
}

#[test]
fn scattered_writes_into_a_hole_keep_one_row() {
    let mut world = World::new();
    let session = world.session();
    let file = world.create("/f", session, OpenMode::Write, false).unwrap();
    world.write(session, file, &[(0, 1), (1 << 30, 1)]);
    world.snapshot("/", "s").unwrap();
    world.write(session, file, &Vec::from_iter((1..1000).map(|n| (n * 4096, 512))));
    assert_eq!(world.state.kept_extents.kept_extents.len(), 1);
    assert_eq!(ranges(&world, world.stat("/.snapshot/s/f").unwrap().inode), [(0, 1), (1 << 30, 1)]);
}

#[test]
fn at_level_1_a_truncate_stores_nothing_new() {
    let (mut world, ..) = islands(1);
    let truncate = wire::Truncate { target: at("/f"), length: 0, shortens: false };
    world.change(Body::Truncate(truncate)).unwrap();
    assert_eq!((world.state.extents.extents.len(), world.state.extents.overlays.len()), (0, 0));
}

#[test]
fn overlays_hide_just_what_was_replaced_however_little_an_edit_may_remove() {
    let mut overlaid_steps = 0;
    for seed in 0..40 {
        let (mut world, mut random) = (World::new(), StdRng::seed_from_u64(seed));
        let session = world.session();
        let id = InodeId(world.create("/f", session, OpenMode::Write, false).unwrap());
        let block = world.allocate(session, 0, &[1]);
        let (state, mut model, mut snapshots) = (&mut world.state, Vec::new(), Vec::new());
        state
            .blocks
            .blocks
            .insert(BlockId(block), &Block { length: 1000, ..state.block(BlockId(block)) });
        for step in 0..150 {
            if seed % 2 == 1 && world.state.is_ready_for_snapshots() && random.random_bool(0.2) {
                world.snapshot("/", &step.to_string()).unwrap();
                snapshots.push((step, model.clone()));
                if snapshots.len() > 3 {
                    let (name, _) = snapshots.remove(random.random_range(0..4));
                    world.delete_snapshot("/", &name.to_string()).unwrap();
                }
            }
            let state = &mut world.state;
            let (offset, mut file) = (random.random_range(0..200), state.inode(id));
            let longest = if random.random_bool(0.8) { 6 } else { 150 };
            let length = random.random_range(1..longest);
            state.extents.set_cut_budget(random.random_range(0..3));
            match random.random_range(0..12) {
                0 => {
                    state.cut(&mut file, offset..u64::MAX, ReleaseCause::Deleted);
                    file.length = offset;
                    model.resize(offset as usize, None);
                }
                1 => {
                    state.cut(&mut file, offset..offset + length, ReleaseCause::Superseded);
                    model
                        .iter_mut()
                        .skip(offset as usize)
                        .take(length as usize)
                        .for_each(|b| *b = None);
                }
                2 | 3 => {
                    state.reap(random.random_range(1..6));
                    file = state.inode(id);
                }
                _ => {
                    let block_offset = offset + random.random_range(0..3) * 300;
                    let extent = Extent { offset, length, block, block_offset };
                    state.splice(&mut file, &[extent]);
                    paint(&mut model, &extent);
                }
            }
            state.save(&file);
            state.quotas.settle_charges(&state.inodes);
            overlaid_steps += u32::from(state.extents.overlays.len() > 1);

            // A reader may start anywhere.
            let from = random.random_range(0..=model.len()) * (step % 2);
            let (mut seen, mut end) = (vec![None; model.len()], 0);
            for extent in state.extents_from(id, from as u64) {
                assert!(extent.offset >= end && extent.offset + extent.length > from as u64);
                end = extent.offset + extent.length;
                paint(&mut seen, &extent);
            }
            assert_eq!(seen[from..], model[from..], "seed {seed}, step {step}");
            assert_eq!(state.verify(), [""; 0], "seed {seed}, step {step}");
            for (name, bytes) in &snapshots {
                let file = world.stat(&format!("/.snapshot/{name}/f")).unwrap();
                let mut seen = vec![None; file.length as usize];
                world
                    .state
                    .extents_from(InodeId(file.inode), 0)
                    .for_each(|one| paint(&mut seen, &one));
                assert_eq!(seen, *bytes, "seed {seed}, step {step}, snapshot {name}");
            }
        }
    }
    assert!(overlaid_steps > 1000, "{overlaid_steps}");
}

#[test]
fn a_session_with_very_many_files_ends_at_once_and_lets_go_of_them_in_steps() {
    let mut world = World::new();
    let session = world.session();
    for n in 0..EDIT_BUDGET + 500 {
        world
            .create(&format!("/{n}"), session, [OpenMode::Write, OpenMode::Lease][n % 2], false)
            .unwrap();
    }
    world.edit(edit::Body::ExpireSession(session));
    assert_eq!(
        world.state.open_files.open_for_write.len() + world.state.open_files.leases.len(),
        500
    );
    let late = world.create("/late", session, OpenMode::Write, false);
    assert_eq!(late.unwrap_err().kind(), ErrorKind::SessionExpired);
    world.assert_sound();
    world.settle();
    assert_eq!(
        world.state.open_files.open_for_write.len() + world.state.open_files.leases.len(),
        0
    );
    world.assert_sound();
}

#[test]
fn a_client_with_very_many_replies_is_forgotten_in_steps() {
    let mut world = World::new();
    for _ in 0..EDIT_BUDGET + 500 {
        let open = Body::OpenSession(wire::Empty {});
        world.change_with(open, |request| request.settled_below = 0).unwrap();
    }
    for left in [500, 0] {
        let idle = world.state.retry_cache.idle_clients(u64::MAX, true).unwrap();
        world.edit(edit::Body::ForgetClients(idle));
        assert_eq!(world.state.retry_cache.replies.len(), left);
    }
    assert_eq!(world.state.retry_cache.clients.len(), 0);
}

#[test]
fn a_revocation_is_not_forgotten_on_the_word_of_the_clock_alone() {
    const DAY: u64 = 24 * 3600;
    let mut world = World::new();
    world.edit(edit::Body::NoteUptime(100 * DAY * 1000));
    let row = TokenRow { id: 7, issued: 1000 * DAY, expires: 1030 * DAY, ..TokenRow::default() };
    world.edit(edit::Body::EnrolToken(row));
    world.edit(edit::Body::RevokeTokens(TokenIds { ids: vec![7] }));
    world.edit(edit::Body::NoteUptime(140 * DAY * 1000));
    assert_eq!(world.state.tokens.spent_tokens(9000 * DAY, world.state.uptime()), [0; 0]);
    world.edit(edit::Body::NoteUptime(145 * DAY * 1000));
    assert_eq!(world.state.tokens.spent_tokens(1040 * DAY, world.state.uptime()), [0; 0]);
    assert_eq!(world.state.tokens.spent_tokens(1045 * DAY, world.state.uptime()), [7]);
}
