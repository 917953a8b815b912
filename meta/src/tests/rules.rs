//! Permissions, sessions and retries, which the model leaves out.

use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{self, Commit, DeleteMode, Extent, OpenMode, Target};
use keelfs_proto::{BlockId, ErrorKind};
use prost::Message;

use super::{DENIED, kind};
use crate::schema::{Edit, Recovered, edit};
use crate::testing::{World, at};

#[test]
fn permissions_follow_owner_group_and_the_sticky_bit() {
    let mut world = World::new();
    world.mkdir("/tmp", 0o1777).unwrap();
    assert_eq!(kind(world.acting_as("ann").mkdir("/mine", 0o755)), DENIED);
    world.mkdir("/tmp/ann", 0o750).unwrap();
    let secret = world.create("/tmp/ann/f", 0, OpenMode::None, false).unwrap();

    let by_number = |world: &World| {
        world.state.stat(
            &world.state.credentials(&world.caller),
            Target { base: secret, ..Target::default() },
        )
    };
    assert_eq!(kind(world.acting_as("bob").stat("/tmp/ann/f")), DENIED);
    assert_eq!(kind(by_number(&world)), DENIED);
    assert_eq!(kind(world.delete("/tmp/ann", DeleteMode::Tree)), DENIED);
    let regroup = |group: &str| {
        Body::SetAttrs(wire::SetAttrs {
            target: at("/tmp/ann"),
            group: Some(group.into()),
            ..Default::default()
        })
    };
    assert_eq!(kind(world.change(regroup("staff"))), DENIED);
    assert_eq!(kind(world.acting_as("ann").change(regroup("wheel"))), DENIED);
    world.change(regroup("staff")).unwrap();

    assert_eq!(world.acting_as("bob").stat("/tmp/ann/f").unwrap().owner, "ann");
    assert_eq!(
        kind(world.change(Body::Truncate(wire::Truncate {
            target: at("/tmp/ann/f"),
            length: 0,
            shortens: false
        }))),
        DENIED
    );
    assert_eq!(kind(world.create("/tmp/ann/g", 0, OpenMode::None, false)), DENIED);
}

#[test]
fn a_retry_gets_the_first_answer_and_a_late_copy_does_nothing() {
    let mut world = World::new();
    world.mkdir("/a", 0o755).unwrap();
    let delete = || {
        Body::Delete(wire::Delete {
            target: at("/a"),
            mode: DeleteMode::Tree.into(),
            reference_in: 0,
        })
    };
    world.change(delete()).unwrap();
    world.mkdir("/a", 0o755).unwrap();
    world.change_with(delete(), |request| request.call = 2).unwrap();
    assert!(world.stat("/a").is_ok());
    let late =
        world.change_with(delete(), |request| (request.call, request.settled_below) = (2, 3));
    assert_eq!(kind(late), Some(ErrorKind::InvalidInput));
}

#[test]
fn a_lease_keeps_others_out_until_its_last_block_is_recovered() {
    let mut world = World::new();
    let (first, second) = (world.session(), world.session());
    let inode = world.create("/f", first, OpenMode::Lease, false).unwrap();
    let block = world.allocate(first, inode, &[1, 2]);
    let commit = |session, inode| {
        let extents = vec![Extent { offset: 0, length: 100, block, block_offset: 0 }];
        Body::Commit(Commit {
            session,
            inode,
            extents,
            open_mode: OpenMode::Lease.into(),
            ..Commit::default()
        })
    };
    world.change(commit(first, inode)).unwrap();
    let other = world.create("/g", second, OpenMode::Lease, false).unwrap();
    assert_eq!(kind(world.change(commit(second, other))), Some(ErrorKind::SessionExpired));

    let append = || {
        Body::Open(wire::Open {
            target: at("/f"),
            session: second,
            open_mode: OpenMode::Lease.into(),
        })
    };
    assert_eq!(kind(world.change(append())), Some(ErrorKind::Busy));
    world.edit(edit::Body::ExpireSession(first));
    assert_eq!(kind(world.change(commit(first, inode))), Some(ErrorKind::SessionExpired));
    assert_eq!(kind(world.change(append())), Some(ErrorKind::Busy));
    world.edit(edit::Body::Recovered(Recovered { block, length: 250, holders: vec![1] }));
    world.change(append()).unwrap();
    assert_eq!(
        (world.stat("/f").unwrap().length, world.state.block(BlockId(block)).length),
        (250, 250)
    );
}

#[test]
fn a_tree_of_any_depth_is_deleted_at_once_and_freed_in_bounded_edits() {
    let mut world = World::new();
    world.mkdir("/top", 0o755).unwrap();
    for _ in 0..5000 {
        world.mkdir("/new", 0o755).unwrap();
        for (from, to) in [("/top", "/new/d"), ("/new", "/top")] {
            world
                .change(Body::Rename(wire::Rename {
                    from: at(from),
                    to: at(to),
                    ..Default::default()
                }))
                .unwrap();
        }
    }
    world.delete("/top", DeleteMode::Tree).unwrap();
    assert!(world.stat("/top").is_err() && world.state.inodes.inodes.len() > 4900);
    world.settle();
    assert_eq!(world.state.inodes.inodes.len(), 1);
}

/// A NameNode's directory is copied, the cluster goes on, and then the copy is put back.
#[test]
fn a_state_that_was_put_back_gives_out_no_session_id_again() {
    let elect = |world: &mut World, seconds: i64| {
        let (time, body) = (seconds * 1_000_000_000, Some(edit::Body::SkipBlocks(true)));
        world.state.apply(&Edit { time, body }.encode_to_vec()[..]).unwrap();
    };
    let mut world = World::new();
    elect(&mut world, 1_800_000_000);
    let copy = world.state.clone();
    let forgotten = [world.session(), world.session()];
    world.state = copy;
    elect(&mut world, 1_800_000_001);
    assert!(world.session() > forgotten[1]);
}
