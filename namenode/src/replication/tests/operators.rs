//! The order of repairs, racks, and what an operator can ask of DataNodes.

use super::*;
use keelfs_meta::schema::AdminStateChange;

impl Sim {
    pub(super) fn assign(&mut self, node: u32, admin_state: AdminState) {
        self.world.edit(edit::Body::SetAdminState(AdminStateChange {
            node,
            admin_state: admin_state.into(),
            ..AdminStateChange::default()
        }));
        self.follow();
    }

    fn drain(&mut self, node: u32) -> (u64, String) {
        let drain = self.manager.drain(&self.world.state, NodeId(node));
        assert!(!drain.incomplete);
        (drain.blocks, drain.obstacles.into_iter().map(|obstacle| obstacle.cause).collect())
    }
}

#[test]
fn blocks_with_the_fewest_replicas_are_copied_first() {
    let mut sim = Sim::new(&["/r"; 3]);
    let _later: Vec<_> = (0..40).map(|_| sim.store(&[1, 2])).collect();
    let urgent = BTreeSet::from_iter((0..40).map(|_| sim.store(&[1])));
    // So that only node 3 takes copies.
    sim.assign(2, AdminState::Decommission);
    let first = sim.round(SECOND, &[1, 3]).remove(1).copies;
    assert!(
        first.len() == 32 && first.iter().all(|copy| urgent.contains(&copy.block)),
        "{first:?}"
    );
    first.iter().for_each(|copy| drop(sim.report(3, copy.block, 100, ReplicaState::Closed)));
    let second = sim.round(SECOND, &[1, 3]).remove(1).copies;
    let is_urgent: Vec<_> = second.iter().map(|copy| urgent.contains(&copy.block)).collect();
    assert_eq!(is_urgent, [&[true; 8][..], &[false; 24]].concat());
}

#[test]
fn a_block_in_one_rack_gets_a_second_when_there_is_one() {
    let mut sim = Sim::new(&["/r1", "/r1", "/r1", "/r1", "/r2"]);
    sim.round(61 * SECOND, &[1, 2, 3, 4]);
    let block = sim.store(&[1, 2, 3]);
    assert_eq!(each(&sim.round(SECOND, &[1, 2, 3, 4]), |orders| &orders.copies), [0; 4]);
    let all = [1, 2, 3, 4, 5];
    assert_eq!(each(&sim.round(SECOND, &all), |orders| &orders.copies), [0, 0, 0, 0, 1]);
    sim.report(5, block, 100, ReplicaState::Closed);
    let deletes = each(&sim.round(SECOND, &all), |orders| &orders.deletes);
    assert_eq!((deletes[..3].iter().sum::<usize>(), deletes[4]), (1, 0));
}

#[test]
fn a_drain_waits_for_confirmed_copies_and_says_what_it_lacks() {
    let mut sim = Sim::new(&["/r"; 4]);
    let block = sim.store(&[1, 2, 3]);
    sim.assign(1, AdminState::Decommission);
    assert!(!sim.allocate("h1", &[], 3).unwrap().contains(&1));
    sim.round(6 * SECOND, &[1, 2, 3]);
    assert!(matches!(sim.drain(1), (1, cause) if cause.contains("too few DataNodes")));
    assert_eq!(each(&sim.round(6 * SECOND, &[1, 2, 4]), |orders| &orders.copies), [0, 0, 1]);
    assert_eq!(sim.drain(1), (1, String::new()));
    sim.report(4, block, 100, ReplicaState::Closed);
    sim.round(SECOND, &[1, 2, 4]);
    assert!(matches!(sim.drain(1), (1, cause) if cause.contains("silent")));
    assert_eq!(each(&sim.round(SECOND, &[1, 2, 3, 4]), |orders| &orders.deletes), [0; 4]);
    assert_eq!(sim.drain(1), (0, String::new()));
    sim.round(6 * SECOND, &[1, 2, 3]);
    assert_eq!(sim.drain(1).0, 1, "a replica that it counted on has gone silent");
    sim.assign(1, AdminState::InService);
    assert_eq!(
        each(&sim.round(SECOND, &[1, 2, 3, 4]), |orders| &orders.deletes).iter().sum::<usize>(),
        1
    );
}

#[test]
fn maintenance_copies_only_what_would_have_no_replica() {
    let mut sim = Sim::new(&["/r"; 5]);
    let (_, exposed) = (sim.store(&[1, 2, 4]), sim.store(&[1, 2, 3]));
    (1..=3).for_each(|node| sim.assign(node, AdminState::Maintenance));
    let orders = sim.round(SECOND, &[1, 2, 3, 4, 5]);
    let copies = (1..)
        .zip(&orders)
        .flat_map(|(node, orders)| orders.copies.iter().map(move |copy| (node, copy.block)));
    let [(node, block)] = Vec::from_iter(copies)[..] else { panic!("{orders:?}") };
    assert_eq!((block, sim.drain(1).0), (exposed, 1));
    sim.report(node, block, 100, ReplicaState::Closed);
    let orders = sim.round(100 * SECOND, &[4, 5]);
    assert!(orders.iter().all(|orders| orders.copies.is_empty() && orders.deletes.is_empty()));
    assert_eq!(sim.drain(1).0, 0);
    (1..=3).for_each(|node| sim.assign(node, AdminState::InService));
    assert_eq!(each(&sim.round(SECOND, &[4, 5]), |orders| &orders.copies).iter().sum::<usize>(), 2);
}

#[test]
fn the_balancer_takes_no_blocks_last_replica_from_its_rack() {
    let mut sim = Sim::new(&["/r1", "/r2", "/r2", "/r2"]);
    let block = sim.store(&[1, 2, 3]);
    let balance = |sim: &mut Sim, fullest: u32| {
        sim.round(SECOND, &[1, 2, 3, 4]);
        sim.beat(fullest, |beat| beat.space.as_mut().unwrap().used = 1 << 20);
        sim.manager.balance(&sim.world.state, 10, sim.now, &mut sim.random).unwrap()
    };
    assert!(matches!(
        balance(&mut sim, 1),
        wire::Balance { excess: 1.., moves: 0, busy: false, .. }
    ));
    assert_eq!(balance(&mut sim, 2).moves, 1);
    assert!(balance(&mut sim, 2).busy);
    sim.report(4, block, 100, ReplicaState::Closed);
    assert_eq!(each(&sim.round(SECOND, &[1, 2, 3, 4]), |orders| &orders.deletes), [0, 1, 0, 0]);
}

#[test]
fn a_dead_writers_file_waits_for_its_nodes_until_they_are_forgotten() {
    let mut sim = Sim::new(&["/r"; 2]);
    let session = sim.world.session();
    let inode = sim.world.create("/f", session, OpenMode::Lease, false).unwrap();
    sim.world.allocate(session, inode, &[1, 2]);
    sim.world.edit(edit::Body::ExpireSession(session));
    sim.round(100 * SECOND, &[]);
    for node in [1, 2] {
        assert!(sim.manager.plan_recoveries(&sim.world.state, sim.now).is_empty());
        sim.world.edit(edit::Body::ForgetNode(node));
        sim.follow();
    }
    assert_eq!(sim.manager.plan_recoveries(&sim.world.state, sim.now).len(), 1);
}

#[test]
fn a_node_whose_copies_fail_is_passed_over_though_it_has_the_best_place() {
    let mut sim = Sim::new(&["/r1", "/r1", "/r1", "/r2"]);
    let block = sim.store(&[1, 2]);
    assert_eq!(each(&sim.round(SECOND, &[1, 2, 3, 4]), |orders| &orders.copies), [0, 0, 0, 1]);
    sim.beat(4, |beat| beat.failed_copies.push(block));
    assert_eq!(each(&sim.round(6 * SECOND, &[1, 2, 3, 4]), |orders| &orders.copies), [0, 0, 1, 0]);
}

#[test]
fn nothing_is_trimmed_in_favour_of_a_node_that_misses_a_volume() {
    let mut sim = Sim::new(&["/r"; 4]);
    sim.store(&[1, 2, 3, 4]);
    sim.beat(4, |beat| beat.misses_volume = true);
    assert_eq!(each(&sim.round(SECOND, &[1, 2, 3]), |orders| &orders.deletes), [0; 3]);
    assert_eq!(
        each(&sim.round(6 * SECOND, &[1, 2, 3, 4]), |orders| &orders.deletes).iter().sum::<usize>(),
        1
    );
}

#[test]
fn a_node_that_never_reported_is_not_safe_to_stop_while_blocks_are_missing() {
    let mut sim = Sim::new(&["/r"; 2]);
    sim.store(&[1]);
    sim.manager.reset(&sim.world.state, ReplicaMap::default(), sim.now);
    sim.manager.reset_for_new_term();
    sim.assign(1, AdminState::Decommission);
    sim.beat(2, |beat| (beat.full_report_starts, beat.full_report_ends) = (true, true));
    sim.round(61 * SECOND, &[2]);
    assert!(sim.manager.drain(&sim.world.state, NodeId(1)).incomplete);
}

#[test]
fn a_failed_volume_does_not_cost_a_dead_writers_file_its_flushed_bytes() {
    let mut sim = Sim::new(&["/r"; 2]);
    let session = sim.world.session();
    let inode = sim.world.create("/f", session, OpenMode::Lease, false).unwrap();
    let block = sim.world.allocate(session, inode, &[1, 2]);
    sim.world.edit(edit::Body::ExpireSession(session));
    sim.round(100 * SECOND, &[1]);
    for (failed_volumes, seals) in [(1, 0), (0, 1)] {
        sim.manager.plan_recoveries(&sim.world.state, sim.now);
        let replica = Some(Replica { block, length: 0, state: ReplicaState::Absent.into() });
        sim.beat(1, |beat| {
            (beat.failed_volumes, beat.fenced) =
                (failed_volumes, vec![FencedReplica { replica, ..FencedReplica::default() }])
        });
        assert_eq!(sim.manager.plan_recoveries(&sim.world.state, sim.now).len(), seals);
    }
}
