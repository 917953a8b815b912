//! `verify` finds each kind of wrong count.

use keelfs_proto::wire::OpenMode;
use keelfs_proto::{BlockId, InodeId, SessionId};

use crate::schema::{Block, ExtentRow, Inode, Totals};
use crate::state::State;
use crate::testing::World;

#[test]
fn each_wrong_count_or_index_is_named() {
    let mut world = World::new();
    let session = world.session();
    world.mkdir("/d", 0o755).unwrap();
    let file = InodeId(world.create("/d/f", session, OpenMode::Write, false).unwrap());
    let block = BlockId(world.write(session, file.0, &[(0, 100), (200, 100)]));
    world.assert_sound();

    let (inode, row) = (*world.state.inode(file), world.state.block(block));
    let finds = |expected: &str, harm: &dyn Fn(&mut State)| {
        let mut state = world.state.clone();
        harm(&mut state);
        let findings = state.verify();
        assert!(findings.iter().any(|one| one.contains(expected)), "{expected}: {findings:?}");
    };
    finds("refcount", &|state| state.blocks.blocks.insert(block, &Block { refcount: 1, ..row }));
    finds("refcount", &|state| state.blocks.blocks.insert(block, &Block { live_bytes: 9, ..row }));
    finds("past the end", &|state| state.blocks.blocks.insert(block, &Block { length: 9, ..row }));
    finds("open", &|state| state.blocks.blocks.insert(block, &Block { open: true, ..row }));
    finds("has no row", &|state| _ = state.blocks.blocks.remove(block));
    finds("superseded", &|state| state.blocks.superseded.insert((1, block), &()));
    finds("links", &|state| state.inodes.inodes.insert(file, &Inode { links: 2, ..inode }));
    finds("parents", &|state| state.inodes.inodes.insert(file, &Inode { parent: 1, ..inode }));
    finds("extents", &|state| state.inodes.inodes.insert(file, &Inode { extents: 1, ..inode }));
    finds("past its end", &|state| {
        state.inodes.inodes.insert(file, &Inode { length: 250, ..inode })
    });
    finds("open count", &|state| {
        _ = state.open_files.open_for_write.remove((SessionId(session), file))
    });
    finds("has ended", &|state| _ = state.sessions.sessions.remove(SessionId(session)));
    finds("pending delete", &|state| state.inodes.pending_deletes.insert(file, &()));
    finds("totals", &|state| state.quotas.totals.insert(InodeId::ROOT, &Totals::default()));
    finds("overlap", &|state| {
        state
            .extents
            .extents
            .insert((file, 50), &ExtentRow { length: 9, block: block.0, block_offset: 0 })
    });
}
