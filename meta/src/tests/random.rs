//! The state agrees with the model after every random change, and leaves nothing behind.

use keelfs_proto::wire::DeleteMode;
use keelfs_proto::wire::change::Body;

use crate::schema::edit;
use crate::testing::model::ModelInode;
use crate::testing::run::{KINDS, ModelRun};

#[test]
fn the_namespace_and_the_extents_agree_with_the_model() {
    let mut successes = [0; KINDS];
    for seed in 0..25 {
        let mut run = ModelRun::of(seed, 640);
        while !run.streams.is_empty() {
            run.break_stream();
        }
        while !run.snapshots.is_empty() {
            run.delete_snapshot();
        }
        let ModelRun { mut world, model, session, successes: more, .. } = run;
        successes.iter_mut().zip(more).for_each(|(total, more)| *total += more);

        // Nothing may be left behind once everything is deleted.
        let ModelInode::Directory(top) = &model.nodes[0] else { unreachable!() };
        top.keys()
            .for_each(|name| drop(world.delete(&format!("/{name}"), DeleteMode::Tree).unwrap()));
        world.change(Body::CloseSession(session)).unwrap();
        if world.state.is_at_level(2) {
            world.edit(edit::Body::ExpireBackups(u64::MAX));
        }
        world.settle();
        world.assert_sound();
        let kept = world
            .state
            .sections()
            .into_iter()
            .filter(|(_, tree)| tree.len() > 0)
            .map(|(tag, _)| tag);
        assert_eq!(kept.collect::<Vec<_>>(), [1, 9, 10, 18, 19], "seed {seed}");
        assert_eq!(world.state.inodes.inodes.len(), 1, "seed {seed}");
    }
    assert!(
        successes.iter().all(|count| *count > 50),
        "too few changes of some kind: {successes:?}"
    );
}
