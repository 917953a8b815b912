//! A user's recursive delete is judged by the tree as it is when the edit is applied.

use keelfs_proto::ErrorKind;
use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{self, DeleteMode, OpenMode};

use super::{DENIED, kind};
use crate::apply::tree_removal::INLINE_NAMES_MAX;
use crate::testing::{World, at};

fn rename(world: &mut World, from: &str, to: &str) {
    let rename = wire::Rename { from: at(from), to: at(to), ..Default::default() };
    world.change(Body::Rename(rename)).unwrap();
}

fn touch(world: &mut World, path: &str) {
    world.create(path, 0, OpenMode::None, false).unwrap();
}

/// Bob may remove all of `/shared/tree`, and nothing in Ann's `/shared/private`.
fn scene(files: u64) -> World {
    let mut world = World::new();
    world.mkdir("/shared", 0o777).unwrap();
    for (user, path, mode) in [
        ("bob", "/shared/tree", 0o777),
        ("bob", "/shared/tree/job", 0o777),
        ("ann", "/shared/tree/open", 0o777),
        ("ann", "/shared/tree/empty", 0o700),
        ("ann", "/shared/tree/sticky", 0o1777),
        ("ann", "/shared/private", 0o700),
    ] {
        world.acting_as(user).mkdir(path, mode).unwrap();
    }
    ["/shared/private/f", "/shared/tree/open/f"].into_iter().for_each(|f| touch(&mut world, f));
    touch(world.acting_as("bob"), "/shared/tree/sticky/own");
    (0..files).for_each(|n| touch(&mut world, &format!("/shared/tree/job/{n}")));
    world
}

/// Walks as the leader does, lets Ann do something, and then applies Bob's delete or move to the
/// trash.
fn remove_around(
    world: &mut World,
    to_trash: bool,
    meanwhile: fn(&mut World),
) -> Option<ErrorKind> {
    let (tree, state) = (at("/shared/tree"), world.acting_as("bob").state.clone());
    let checked =
        state.check_tree_removal(&state.credentials(&world.caller), tree.clone().unwrap());
    meanwhile(world.acting_as("ann"));
    let change = match to_trash {
        true => Body::Rename(wire::Rename {
            from: tree,
            to: at("/shared/trash"),
            to_trash,
            ..Default::default()
        }),
        false => Body::Delete(wire::Delete {
            target: tree,
            mode: DeleteMode::Tree.into(),
            reference_in: 0,
        }),
    };
    kind(world.acting_as("bob").change_with(change, |request| {
        (request.checked_tree, request.checked_edit) =
            (checked.map_or(0, |id| id.0), state.edits());
        // Each try has the same id, as the leader's do.
        (request.client, request.call, request.settled_below) = (vec![2; 16].into(), 1, 0);
    }))
}

#[test]
fn what_becomes_unremovable_during_the_walk_is_not_removed() {
    let changes: [fn(&mut World); 6] = [
        |world| world.modify_acl("/shared/tree/open", "user:bob:r-x").unwrap(),
        |world| rename(world, "/shared/private", "/shared/tree/job/private"),
        |world| touch(world, "/shared/tree/empty/f"),
        |world| touch(world, "/shared/tree/sticky/f"),
        |world| {
            let target = at("/shared/tree/open");
            let chmod = wire::SetAttrs { target, mode: Some(0o700), ..Default::default() };
            world.change(Body::SetAttrs(chmod)).unwrap();
        },
        |world| {
            let (from, to) = (at("/shared/tree/open/f"), at("/shared/private"));
            let mode = wire::RenameMode::Exchange.into();
            world
                .change(Body::Rename(wire::Rename { from, to, mode, ..Default::default() }))
                .unwrap();
        },
    ];
    let (small, large) = (scene(1), scene(INLINE_NAMES_MAX));
    for (change, to_trash) in changes.into_iter().flat_map(|one| [(one, false), (one, true)]) {
        assert_eq!(remove_around(&mut small.clone(), to_trash, change), DENIED);
        let mut world = large.clone();
        assert_eq!(remove_around(&mut world, to_trash, change), Some(ErrorKind::Unavailable));
        assert_eq!(remove_around(&mut world, to_trash, |_| {}), DENIED);
    }
}

#[test]
fn ordinary_work_in_a_large_tree_does_not_hold_up_its_removal() {
    let work = |world: &mut World| {
        touch(world, "/shared/tree/job/more");
        world.acting_as("bob").mkdir("/shared/tree/job/attempt", 0o777).unwrap();
        touch(world, "/shared/tree/job/attempt/part");
        rename(world, "/shared/tree/job/attempt", "/shared/tree/done");
    };
    let mut world = scene(INLINE_NAMES_MAX);
    assert_eq!(remove_around(&mut world, false, work), None);
    world.settle();
    world.assert_sound();
}
