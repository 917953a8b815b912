//! The running counts of unhealthy blocks, against judging every block as fsck does.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::*;

impl Sim {
    /// The missing, under-replicated and misplaced blocks, as the report counts them.
    fn counts(&mut self) -> [u64; 3] {
        let counts = self.manager.block_counts(&self.world.state, self.now);
        assert!(counts.complete);
        [counts.missing, counts.under_replicated, counts.misplaced]
    }

    /// The same, as fsck finds them.
    fn recount(&self) -> [u64; 3] {
        let state = &self.world.state;
        let judge = |block| self.manager.condition(state, block, 0, self.now).unwrap().health;
        let all: Vec<_> = state.blocks().ids_from(BlockId(0)).map(judge).collect();
        [BlockHealth::Missing, BlockHealth::UnderReplicated, BlockHealth::Misplaced]
            .map(|health| all.iter().filter(|found| **found == health).count() as u64)
    }
}

#[test]
fn silence_counts_at_once_but_a_drain_and_maintenance_do_not() {
    let mut sim = Sim::new(&["/r"; 3]);
    sim.store(&[1, 2, 3]);
    sim.assign(1, AdminState::Decommission);
    sim.round(SECOND, &[1, 2, 3]);
    assert_eq!(sim.counts(), [0, 0, 0]);
    sim.round(6 * SECOND, &[1, 2]);
    assert_eq!(sim.counts(), [0, 1, 0]);
    sim.assign(3, AdminState::Maintenance);
    assert_eq!(sim.counts(), [0, 0, 0]);
    sim.round(6 * SECOND, &[]);
    assert_eq!(sim.counts(), [1, 0, 0], "a replica in maintenance cannot be read");
}

#[test]
fn the_counts_agree_with_fsck_after_every_random_step() {
    let nodes = [1, 2, 3, 4, 5];
    let mut seen = [0; 3];
    for seed in 0..20 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut sim = Sim::new(&["/r1", "/r1", "/r1", "/r2", "/r2"]);
        // A NameNode that has just started counts nothing while a node owes it a report.
        sim.round(6 * SECOND, &nodes);
        let mut blocks = vec![sim.store(&[1, 2, 3])];
        for step in 0..150 {
            let (node, block) =
                (*nodes.choose(&mut random).unwrap(), *blocks.choose(&mut random).unwrap());
            let some = Vec::from_iter(nodes.into_iter().filter(|_| random.random_bool(0.7)));
            let may_write = !some.is_empty() && sim.world.state.check_writable().is_ok();
            match random.random_range(0..10) {
                0 if may_write => blocks.push(sim.store(&some)),
                1 if may_write => blocks.push(sim.seal(&some)),
                2 => drop(sim.report(node, block, 100, ReplicaState::Corrupt)),
                3 => drop(sim.report(node, block, 0, ReplicaState::Absent)),
                4 => drop(sim.report(node, block, 100, ReplicaState::Closed)),
                5 => {
                    let admin_states =
                        [AdminState::InService, AdminState::Decommission, AdminState::Maintenance];
                    sim.assign(node, *admin_states.choose(&mut random).unwrap());
                }
                6 => drop(sim.world.edit(edit::Body::SafeMode(random.random_bool(0.3)))),
                // The file may be gone already, or safe mode may keep it.
                7 => drop(sim.world.delete(&format!("/{node}"), wire::DeleteMode::File)),
                _ => drop(sim.round(*[1, 6, 61].choose(&mut random).unwrap() * SECOND, &some)),
            }
            sim.follow();
            let counts = sim.counts();
            assert_eq!(counts, sim.recount(), "seed {seed}, step {step}");
            seen = std::array::from_fn(|kind| seen[kind] + counts[kind]);
        }
    }
    assert!(!seen.contains(&0), "{seen:?}");
}
