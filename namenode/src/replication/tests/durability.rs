//! The fewest nodes that a write may be acknowledged on, and clusters of one or two nodes.

use super::*;

impl Sim {
    /// Why a write of three replicas would fail. Allocation and the report must agree on that.
    fn obstacle(&mut self) -> Option<String> {
        let refusal = self.allocate("h1", &[], 3).err().map(|error| error.to_string());
        let obstacle = self.manager.write_obstacle(&self.world.state, 3, self.now);
        assert_eq!(obstacle.map(|error| error.to_string()), refusal);
        refusal
    }
}

#[test]
fn an_outage_never_lowers_the_minimum_but_forgetting_nodes_does() {
    let mut sim = Sim::new(&["/r"; 3]);
    sim.round(61 * SECOND, &[1, 2]);
    assert_eq!(sim.obstacle(), None);
    sim.round(6 * SECOND, &[1]);
    assert!(sim.obstacle().unwrap().ends_with("the cluster has 1: dn2 is stale, dn3 is dead"));
    assert_eq!(sim.allocate("h1", &[], 1).unwrap(), [1]);
    for node in [2, 3] {
        assert!(sim.obstacle().is_some());
        sim.world.edit(edit::Body::ForgetNode(node));
        sim.follow();
    }
    assert_eq!(sim.obstacle(), None);
    sim.manager.policy.replication_min = Some(2);
    assert!(sim.obstacle().unwrap().ends_with("no other has joined the cluster"));
}

#[test]
fn a_refusal_tells_full_disks_from_failed_ones() {
    let mut sim = Sim::new(&["/r"; 2]);
    sim.beat(2, |beat| beat.space.as_mut().unwrap().available = 1);
    assert!(sim.obstacle().unwrap().contains("1 of 2 live DataNodes have room"));
    sim.beat(2, |beat| (beat.space, beat.failed_volumes) = (None, 1));
    assert!(sim.obstacle().unwrap().ends_with("dn2 has no working volume"));
    sim.beat(2, |beat| beat.is_hung = true);
    assert!(sim.obstacle().unwrap().ends_with("dn2 has no volume that answers"));
}

#[test]
fn an_excluded_node_makes_up_the_minimum_only_once_it_has_called_again() {
    let mut sim = Sim::new(&["/r"; 3]);
    sim.round(SECOND, &[1]);
    let refusal = sim.allocate("h1", &[2, 3], 3).unwrap_err();
    assert!(refusal.to_string().contains("dn2, dn3 failed this writer"), "{refusal}");
    sim.beat(3, |_| {});
    assert_eq!(sim.allocate("h1", &[2, 3], 3).unwrap(), [1, 3]);
}

#[test]
fn a_block_that_was_sealed_on_one_node_is_durable_once_it_is_copied() {
    let mut sim = Sim::new(&["/r"; 3]);
    let seal = Seal { block: sim.store(&[1]), length: 100, holders: vec![1] };
    let check = |sim: &Sim| sim.manager.check_durable(&sim.world.state, &seal, sim.now, sim.now);
    sim.round(SECOND, &[1, 2, 3]);
    assert_eq!(check(&sim).unwrap_err().kind(), ErrorKind::Unavailable);
    sim.report(3, seal.block, 100, ReplicaState::Closed);
    check(&sim).unwrap();
    sim.round(SECOND, &[1, 2]);
    assert!(check(&sim).is_err(), "the third node may have died since it reported");
}

#[test]
fn a_small_cluster_lacks_nothing_and_copies_its_blocks_as_it_grows() {
    let mut sim = Sim::new(&["/r"]);
    let block = sim.store(&[1]);
    for node in [2, 3] {
        sim.round(SECOND, &Vec::from_iter(1..node));
        assert_eq!(sim.manager.repairs(&sim.world.state), wire::Backlog::default());
        sim.join(node, "/r");
        assert_eq!(each(&sim.round(SECOND, &[node]), |orders| &orders.copies), [1]);
        sim.report(node, block, 100, ReplicaState::Closed);
    }
}

/// A new leader has not heard from the third node yet, which may well have the old block.
#[test]
fn bytes_do_not_move_to_fewer_copies_than_unheard_nodes_may_have() {
    let mut sim = Sim::new(&["/r"; 3]);
    let [old, new] = [(); 2].map(|()| BlockId(sim.store(&[1, 2])));
    let check = |sim: &Sim| sim.manager.check_as_safe(&sim.world.state, (old, new), 3, sim.now);
    check(&sim).unwrap();
    sim.manager.nodes.get_mut(&NodeId(3)).unwrap().has_reported = false;
    assert_eq!(check(&sim).unwrap_err().kind(), ErrorKind::Busy);
    sim.round(61 * SECOND, &[1, 2]);
    check(&sim).unwrap();
}

#[test]
fn bytes_do_not_move_to_fewer_racks_than_unheard_nodes_may_give_them() {
    let mut sim = Sim::new(&["/a", "/a", "/b"]);
    // The leader works out that the cluster has several racks.
    sim.round(SECOND, &[1, 2, 3]);
    let [old, new] = [(); 2].map(|()| BlockId(sim.store(&[1, 2, 3])));
    [old, new].into_iter().for_each(|block| sim.manager.replicas.remove(block, NodeId(3)));
    sim.join(4, "/a");
    sim.report(4, new.0, 100, ReplicaState::Closed);
    let check = |sim: &Sim| sim.manager.check_as_safe(&sim.world.state, (old, new), 3, sim.now);
    check(&sim).unwrap();
    sim.manager.nodes.get_mut(&NodeId(3)).unwrap().has_reported = false;
    assert!(check(&sim).unwrap_err().to_string().contains("several racks"));
}
