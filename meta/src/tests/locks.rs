//! Locks, against a model with one cell for each owner and byte.

use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{Lock, LockMode, LockState, OpenMode, SetLock, outcome};
use keelfs_proto::{ErrorKind, InodeId, Result};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{DENIED, kind};
use crate::schema::edit;
use crate::testing::{World, at};

impl World {
    fn lock(&mut self, lock: Lock) -> Result<LockState> {
        match self.change(Body::SetLock(SetLock { target: at("/f"), lock: Some(lock) }))? {
            outcome::Body::Lock(state) => Ok(state),
            other => panic!("{other:?}"),
        }
    }
}

fn whole(session: u64, flock: bool, mode: LockMode) -> Lock {
    Lock { session, flock, mode: mode.into(), end: u64::MAX, ..Lock::default() }
}

#[test]
fn byte_range_locks_agree_with_the_model() {
    let mut world = World::new();
    let file = InodeId(world.create("/f", 0, OpenMode::None, false).unwrap());
    let sessions = [world.session(), world.session()];
    let (mut model, mut random, mut refused) = ([[0; 24]; 4], StdRng::seed_from_u64(4), 0);
    for step in 0..3000 {
        let (who, mode) = (random.random_range(0..4), [0, 0, 1, 1, 2][random.random_range(0..5)]);
        let start = random.random_range(0..24);
        let end = random.random_range(start + 1..=24.min(start + 10));
        let (session, owner) = (sessions[who / 2], who as u64 % 2);
        let lock =
            Lock { session, owner, mode, start: start as u64, end: end as u64, ..Lock::default() };
        let answer = world.lock(lock).unwrap();
        let mut others = (0..4).filter(|other| *other != who).flat_map(|o| &model[o][start..end]);
        let blocked = others.any(|held| held * mode >= 2);
        if !blocked {
            model[who][start..end].fill(mode);
        }
        refused += u32::from(blocked);
        let expected = (blocked, model[who] != [0; 24]);
        assert_eq!((answer.conflict.is_some(), answer.holds), expected, "step {step}");

        let (mut actual, locks) =
            ([[0; 24]; 4], world.state.locks.locks.get(file).unwrap_or_default().locks);
        for lock in &locks {
            let who = (lock.session - sessions[0]) * 2 + lock.owner;
            actual[who as usize][lock.start as usize..lock.end as usize].fill(lock.mode);
        }
        let runs =
            model.iter().flat_map(|row| row.chunk_by(|a, b| a == b)).filter(|run| run[0] != 0);
        assert_eq!((actual, locks.len()), (model, runs.count()), "step {step}");
    }
    assert!(refused > 300, "only {refused} conflicts");
    sessions.into_iter().for_each(|session| drop(world.edit(edit::Body::ExpireSession(session))));
    assert_eq!((world.state.locks.locks.len(), world.state.locks.session_locks.len()), (0, 0));
}

#[test]
fn flock_is_apart_from_fcntl_and_a_refused_upgrade_lets_go() {
    let mut world = World::new();
    world.create("/f", 0, OpenMode::None, false).unwrap();
    let (one, other) = (world.session(), world.session());
    for (session, flock, mode, expected) in [
        (one, false, LockMode::Exclusive, (false, true)),
        (one, true, LockMode::Shared, (false, true)),
        (other, true, LockMode::Shared, (false, true)),
        (one, true, LockMode::Exclusive, (true, false)),
        (other, true, LockMode::Exclusive, (false, true)),
    ] {
        let answer = world.lock(whole(session, flock, mode)).unwrap();
        assert_eq!((answer.conflict.is_some(), answer.holds), expected);
    }
    assert_eq!(kind(world.acting_as("bob").lock(whole(one, true, LockMode::Unlocked))), DENIED);
}

#[test]
fn a_file_has_a_limited_number_of_locks() {
    let mut world = World::new();
    world.create("/f", 0, OpenMode::None, false).unwrap();
    let shared = whole(world.session(), false, LockMode::Shared);
    let mut lock = |n: u64| kind(world.lock(Lock { start: 2 * n, end: 2 * n + 1, ..shared }));
    assert!((0..1024).all(|n| lock(n).is_none()));
    assert_eq!(lock(1024), Some(ErrorKind::LimitExceeded));
}
