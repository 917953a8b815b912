//! `verify` finds each kind of wrong count.

use keelfs_proto::wire::OpenMode;
use keelfs_proto::{BlockId, InodeId, SessionId};

use super::World;
use crate::state::State;
use crate::stored::{Block, ExtentRow, Inode, Totals};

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
    finds("references", &|state| state.blocks.insert(block, &Block { references: 1, ..row }));
    finds("references", &|state| state.blocks.insert(block, &Block { live_bytes: 9, ..row }));
    finds("past the end", &|state| state.blocks.insert(block, &Block { length: 9, ..row }));
    finds("open", &|state| state.blocks.insert(block, &Block { open: true, ..row }));
    finds("has no row", &|state| _ = state.blocks.remove(block));
    finds("superseded", &|state| state.superseded.insert((1, block), &()));
    finds("links", &|state| state.inodes.insert(file, &Inode { links: 2, ..inode }));
    finds("parents", &|state| state.inodes.insert(file, &Inode { parent: 1, ..inode }));
    finds("extents", &|state| state.inodes.insert(file, &Inode { extents: 1, ..inode }));
    finds("past its end", &|state| state.inodes.insert(file, &Inode { length: 250, ..inode }));
    finds("holds", &|state| _ = state.session_pins.remove((SessionId(session), file)));
    finds("has ended", &|state| _ = state.sessions.remove(SessionId(session)));
    finds("pending delete", &|state| state.doomed.insert(file, &()));
    finds("totals", &|state| state.totals.insert(InodeId::ROOT, &Totals::default()));
    finds("overlap", &|state| {
        state.extents.insert((file, 50), &ExtentRow { length: 9, block: block.0, block_offset: 0 })
    });
}
