//! The blocks that a backup names stay for its life, if compaction has moved their bytes.

use keelfs_proto::wire::{DeleteMode, Move, OpenMode};
use keelfs_proto::{BlockId, InodeId};

use crate::schema::edit;
use crate::testing::World;

fn compact(world: &mut World, session: u64, file: u64) -> u64 {
    let from = world.state.extents_from(InodeId(file), 0).next();
    let block = world.allocate(session, 0, &[1]);
    world.relocate(session, (block, 512), [(file, vec![Move { from, block, block_offset: 0 }])]);
    block
}

#[test]
fn only_blocks_that_a_live_backup_can_name_and_that_were_compacted_are_kept() {
    let mut world = World::new();
    let session = world.session();
    let [moved, replaced] = ["/moved", "/replaced"]
        .map(|path| world.create(path, session, OpenMode::Write, false).unwrap());
    let [first, overwritten] =
        [moved, replaced].map(|file| world.write(session, file, &[(0, 512)]));
    // The last file to leave the first block does so by a delete, which frees a block at once.
    world.clone_file("/moved", "/neighbour");
    world.edit(edit::Body::HoldBackup(100));

    world.write(session, replaced, &[(0, 512)]);
    let second = compact(&mut world, session, moved);
    let third = compact(&mut world, session, moved);
    world.delete("/neighbour", DeleteMode::File).unwrap();
    world.edit(edit::Body::HoldBackup(50));
    compact(&mut world, session, moved);

    let mut stored_at = |now| {
        while world.state.has_expired_backups(now) {
            world.edit(edit::Body::ExpireBackups(now));
        }
        world.settle();
        world.assert_sound();
        [first, overwritten, second, third]
            .map(|id| world.state.blocks.blocks.contains(BlockId(id)))
    };
    assert_eq!(stored_at(49), [true, false, false, true]);
    assert_eq!(stored_at(99), [true, false, false, false]);
    assert_eq!(stored_at(100), [false; 4]);
}
