//! The replica manager, with simulated DataNodes and a clock that the tests move.

mod durability;
mod health;
mod operators;
mod simulation;
mod slow;

use std::cell::Cell;
use std::collections::BTreeSet;

use keelfs_proto::ErrorKind;
use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{
    Commit, Extent, FencedReplica, HeartbeatRequest, HeartbeatResponse, OpenMode, Replica,
    ReplicaState, Seal, Space,
};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::*;
use keelfs_meta::schema::{NodeRow, Recovered, edit};
use keelfs_meta::testing::World;
use keelfs_proto::topology::Location;
use keelfs_proto::wire::{self, AdminState};
use keelfs_proto::{BlockId, NodeId};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

thread_local! {
    /// How often a planner has looked at a node, which is the measure of its work.
    static LOOKS: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn count_look() {
    LOOKS.set(LOOKS.get() + 1);
}

const TERM: u64 = 2;
const SECOND: Duration = Duration::from_secs(1);

/// A leader with simulated DataNodes. Node `n` is on the host `hn`, and has the id `n`.
struct Sim {
    world: World,
    manager: ReplicaManager,
    now: Instant,
    boot: u64,
    sequence: u64,
    random: StdRng,
}

impl Sim {
    fn new(racks: &[&str]) -> Sim {
        let policy = Policy {
            stale_after: 5 * SECOND,
            dead_after: 60 * SECOND,
            replication_min: None,
            block_size: 1024,
        };
        let (world, now) = (World::new(), Instant::now());
        let manager = ReplicaManager::new(policy, &world.state, ReplicaMap::default(), now);
        let mut sim =
            Sim { world, manager, now, boot: 0, sequence: 0, random: StdRng::seed_from_u64(1) };
        (1..).zip(racks).for_each(|(n, rack)| sim.join(n, rack));
        sim
    }

    fn join(&mut self, n: u32, rack: &str) {
        let [name, address, host] = ["dn", "address", "h"].map(|prefix| format!("{prefix}{n}"));
        let row = NodeRow {
            uuid: u128::from(n).to_be_bytes().to_vec().into(),
            name,
            address,
            host,
            location: rack.into(),
            ..NodeRow::default()
        };
        self.world.edit(edit::Body::RegisterNode(row));
        self.beat(n, |beat| (beat.full_report_starts, beat.full_report_ends) = (true, true));
    }

    fn follow(&mut self) {
        for effect in self.world.state.take_effects() {
            self.manager.follow(&self.world.state, effect, self.now);
        }
    }

    fn beat(&mut self, node: u32, amend: impl FnOnce(&mut HeartbeatRequest)) -> HeartbeatResponse {
        self.follow();
        self.sequence += 1;
        let space = Some(Space { capacity: 1 << 30, available: 1 << 30, used: 0 });
        let Sim { boot, sequence, .. } = *self;
        let mut beat =
            HeartbeatRequest { boot, sequence, term: TERM, space, ..HeartbeatRequest::default() };
        amend(&mut beat);
        self.manager.process_heartbeat(&self.world.state, NodeId(node), beat, self.now).ok();
        self.manager.orders(&self.world.state, NodeId(node), Some(TERM), self.now)
    }

    fn report(
        &mut self,
        node: u32,
        block: u64,
        length: u64,
        state: ReplicaState,
    ) -> HeartbeatResponse {
        self.beat(node, |beat| beat.replicas.push(Replica { block, length, state: state.into() }))
    }

    /// After `pause`, the `nodes` call, the leader plans, and they call again for their orders.
    fn round(&mut self, pause: Duration, nodes: &[u32]) -> Vec<HeartbeatResponse> {
        self.now += pause;
        nodes.iter().for_each(|node| drop(self.beat(*node, |_| {})));
        self.manager.check_liveness(self.now);
        self.manager.plan_repairs(&self.world.state, TERM, self.now, &mut self.random);
        nodes.iter().map(|node| self.beat(*node, |_| {})).collect()
    }

    fn allocate(
        &mut self,
        host: &str,
        avoid: &[u32],
        replication: u32,
    ) -> keelfs_proto::Result<Vec<u32>> {
        let writer = ClientLocation { host: host.into(), location: Location::default() };
        let nodes = self.manager.allocate(
            &self.world.state,
            (&writer, Excluded { nodes: avoid, since: self.now }, Default::default()),
            (replication, Room::WholeBlock),
            self.now,
            &mut self.random,
        );
        Ok(nodes?.into_iter().map(|node| node.0).collect())
    }

    /// A file of one 100-byte block, which wants three replicas.
    fn store(&mut self, holders: &[u32]) -> u64 {
        let block = self.seal(holders);
        holders.iter().for_each(|node| drop(self.report(*node, block, 100, ReplicaState::Closed)));
        block
    }

    /// The same, before the nodes have reported it.
    fn seal(&mut self, holders: &[u32]) -> u64 {
        self.seal_after(holders, |_, _| {})
    }

    /// The same, with something that happens while the block is open.
    fn seal_after(&mut self, holders: &[u32], meanwhile: impl FnOnce(&mut Sim, u64)) -> u64 {
        let session = self.world.session();
        let inode =
            self.world.create(&format!("/{session}"), session, OpenMode::Lease, false).unwrap();
        let block = self.world.allocate(session, inode, holders);
        meanwhile(self, block);
        let (extents, open_mode) =
            (vec![Extent { length: 100, block, ..Extent::default() }], OpenMode::Lease.into());
        let (seals, releases) =
            (vec![Seal { block, length: 100, holders: holders.into() }], vec![block]);
        let commit = Commit {
            session,
            inode,
            extents,
            seals,
            releases,
            open_mode,
            close: true,
            ..Default::default()
        };
        self.world.change(Body::Commit(commit)).unwrap();
        self.follow();
        block
    }
}

fn each<T>(
    orders: &[HeartbeatResponse],
    count: impl Fn(&HeartbeatResponse) -> &Vec<T>,
) -> Vec<usize> {
    orders.iter().map(|orders| count(orders).len()).collect()
}

#[test]
fn replicas_go_to_the_writer_then_another_rack_then_another_data_centre() {
    let mut one_centre = Sim::new(&["/r1", "/r1", "/r2", "/r2", "/r3", "/r3"]);
    let mut two_centres = Sim::new(&["/a/1", "/a/1", "/a/2", "/a/2", "/b/1", "/b/2"]);
    let mut seen = BTreeSet::new();
    for _ in 0..50 {
        let nodes = one_centre.allocate("h1", &[], 3).unwrap();
        assert!(matches!(nodes[..], [1, 3, 4] | [1, 4, 3] | [1, 5, 6] | [1, 6, 5]), "{nodes:?}");
        seen.insert(nodes);
        let nodes = two_centres.allocate("H2", &[], 3).unwrap();
        assert!(matches!(nodes[..], [2, 3 | 4, 5 | 6]), "{nodes:?}");
    }
    assert_eq!(seen.len(), 4);
}

#[test]
fn a_writers_hints_are_followed_as_far_as_good_nodes_allow() {
    let mut sim = Sim::new(&["/r1", "/r1", "/r2", "/r2"]);
    let writer = ClientLocation { host: "h1".into(), location: "/r1".parse().unwrap() };
    let mut allocate = |favoured: &[&str], distance_min, avoid: &[u32], replication| {
        let favoured = Vec::from_iter(favoured.iter().map(ToString::to_string));
        let hints = PlacementHints { favoured: &favoured, distance_min };
        let writer = (&writer, Excluded { nodes: avoid, since: sim.now }, hints);
        let size = (replication, Room::WholeBlock);
        let nodes = sim.manager.allocate(&sim.world.state, writer, size, sim.now, &mut sim.random);
        Vec::from_iter(nodes.unwrap().into_iter().map(|node| node.0))
    };
    assert_eq!(
        allocate(&["H4.example.com:0", "none:1", "h2:7", "h2:7", "h1:1"], 0, &[], 2),
        [4, 2]
    );
    assert!(matches!(allocate(&["h3:0", "h4:0"], 0, &[3], 2)[..], [4, 1 | 2]));
    assert!(matches!(allocate(&[], 1, &[], 3)[..], [2, 3, 4] | [2, 4, 3]));
    assert!(matches!(allocate(&[], 2, &[], 3)[..], [3 | 4, 3 | 4, 1 | 2]));
    assert_eq!(allocate(&[], 1, &[], 4).len(), 4);
}

#[test]
fn suspects_full_and_silent_nodes_are_passed_over() {
    let mut sim = Sim::new(&["/r1", "/r2", "/r2"]);
    assert_eq!(sim.allocate("h1", &[1, 2], 1).unwrap(), [3]);
    assert_eq!(sim.allocate("h1", &[1, 2], 3).unwrap(), [3, 1]);
    assert_eq!(sim.allocate("h1", &[1, 2, 3], 1).unwrap(), [1]);
    sim.round(6 * SECOND, &[1, 2]);
    assert_eq!(sim.allocate("h1", &[], 3).unwrap(), [1, 2]);
    sim.beat(1, |beat| beat.space = None);
    assert_eq!(sim.allocate("h1", &[], 1).unwrap(), [2]);
    assert_eq!(sim.allocate("h1", &[], 3).unwrap_err().kind(), ErrorKind::NoSpace);
    sim.round(6 * SECOND, &[]);
    assert_eq!(sim.allocate("h1", &[], 3).unwrap_err().kind(), ErrorKind::Unavailable);
}

#[test]
fn readers_get_the_nearest_live_replica_first() {
    let mut sim = Sim::new(&["/b/1", "/a/2", "/a/1", "/a/1"]);
    let block = BlockId(sim.store(&[1, 2, 3, 4]));
    let reader = ClientLocation { host: "h4".into(), location: "/a/1".parse().unwrap() };
    assert_eq!(
        sim.manager.locate(&sim.world.state, block, &reader, sim.now).unwrap(),
        [vec![4, 3, 2, 1], vec![]]
    );
    sim.round(6 * SECOND, &[1, 2, 3]);
    sim.report(3, block.0, 100, ReplicaState::Corrupt);
    assert_eq!(
        sim.manager.locate(&sim.world.state, block, &reader, sim.now).unwrap(),
        [vec![2, 1, 4], vec![3]]
    );
}

#[test]
fn a_dead_nodes_replica_is_made_again_and_the_spare_trimmed_when_it_returns() {
    let mut sim = Sim::new(&["/r1", "/r2", "/r2", "/r1", "/r2"]);
    let block = sim.store(&[1, 2, 3]);
    assert_eq!(each(&sim.round(30 * SECOND, &[2, 3, 4, 5]), |orders| &orders.copies), [0; 4]);
    assert_eq!(each(&sim.round(31 * SECOND, &[2, 3, 4, 5]), |orders| &orders.copies), [0, 0, 1, 0]);
    sim.report(4, block, 100, ReplicaState::Closed);

    // Until node 1 has heard of this term, an earlier leader's order could still delete its
    // replica.
    sim.beat(1, |beat| beat.term = TERM - 1);
    assert_eq!(each(&sim.round(SECOND, &[2, 3, 4, 5]), |orders| &orders.deletes), [0; 4]);
    let deletes = each(&sim.round(6 * SECOND, &[1, 2, 3, 4, 5]), |orders| &orders.deletes);
    assert_eq!(deletes.iter().sum::<usize>(), 1);

    // The order is taken back if another replica is lost before it is carried out.
    let victim = deletes.iter().position(|count| *count == 1).unwrap() as u32 + 1;
    sim.report(if victim == 1 { 2 } else { 1 }, block, 0, ReplicaState::Absent);
    let orders = sim.beat(victim, |_| {});
    assert!(orders.deletes.is_empty() && orders.wants_full_report);
}

#[test]
fn a_writers_word_for_a_replica_stands_until_its_node_speaks_or_is_forgotten() {
    let mut sim = Sim::new(&["/r"; 3]);
    let block = BlockId(sim.seal(&[1, 2]));
    let awaited =
        |sim: &Sim| sim.manager.condition(&sim.world.state, block, 0, sim.now).unwrap().awaited;
    sim.round(100 * SECOND, &[3]);
    assert_eq!(awaited(&sim), ["dn1", "dn2"]);
    sim.round(SECOND, &[1, 3]);
    assert_eq!(awaited(&sim), ["dn2"]);
    sim.world.edit(edit::Body::ForgetNode(2));
    sim.round(SECOND, &[1, 3]);
    assert_eq!(sim.manager.replicas.believed(block).count(), 0);
}

#[test]
fn a_copy_is_ordered_again_when_its_node_restarts() {
    let mut sim = Sim::new(&["/r1", "/r2", "/r2"]);
    sim.store(&[1, 2]);
    assert_eq!(each(&sim.round(SECOND, &[1, 2, 3]), |orders| &orders.copies), [0, 0, 1]);
    // It is back between two checks, so it is never seen to be anything but live.
    sim.boot = 1;
    sim.beat(3, |beat| (beat.full_report_starts, beat.full_report_ends) = (true, true));
    assert_eq!(each(&sim.round(SECOND, &[3]), |orders| &orders.copies), [1]);
}

#[test]
fn only_evidence_deletes_a_replica() {
    let mut sim = Sim::new(&["/r1", "/r2"]);
    let block = sim.store(&[1]);
    sim.report(1, block, 100, ReplicaState::Corrupt);
    assert_eq!(each(&sim.round(6 * SECOND, &[1, 2]), |orders| &orders.deletes), [0, 0]);
    sim.world.delete("/1", wire::DeleteMode::File).unwrap();
    assert_eq!(sim.beat(1, |_| {}).deletes, [block]);

    // A block from the future shows that the log is not the latest.
    sim.report(2, block + 5, 100, ReplicaState::Closed);
    assert!(sim.beat(1, |_| {}).deletes.is_empty());
    assert!(sim.allocate("h1", &[], 1).unwrap_err().to_string().contains("newer than"));
}

#[test]
fn a_late_report_is_ignored_and_a_full_one_drops_what_it_leaves_out() {
    let mut sim = Sim::new(&["/r1"]);
    let (kept, lost) = (sim.store(&[1]), sim.store(&[1]));
    let counts = |sim: &Sim| {
        [kept, lost].map(|block| {
            sim.manager.condition(&sim.world.state, BlockId(block), 0, sim.now).unwrap().good
        })
    };
    sim.beat(1, |beat| {
        (beat.sequence, beat.full_report_starts, beat.full_report_ends) = (1, true, true)
    });
    assert_eq!(counts(&sim), [1, 1]);
    sim.beat(1, |beat| beat.full_report_starts = true);
    sim.report(1, kept, 100, ReplicaState::Closed);
    sim.beat(1, |beat| beat.full_report_ends = true);
    assert_eq!(counts(&sim), [1, 0]);
}

#[test]
fn a_node_takes_new_blocks_while_it_sends_a_full_report_and_keeps_them_after_it() {
    let mut sim = Sim::new(&["/r1"]);
    sim.beat(1, |beat| beat.full_report_starts = true);
    let takers = |sim: &Sim, now| Vec::from_iter(sim.manager.nodes_for_new_blocks(now));
    assert_eq!(takers(&sim, sim.now), [NodeId(1)]);
    assert_eq!(takers(&sim, sim.now + sim.manager.policy.stale_after), []);
    let anywhere = (&Default::default(), &[][..]);
    assert_eq!(sim.manager.nearest(anywhere, 1, sim.now, &mut sim.random), [NodeId(1)]);
    let new = sim.store(&[1]);
    sim.beat(1, |beat| beat.full_report_ends = true);
    assert!(sim.manager.replicas.good(BlockId(new)).eq([NodeId(1)]));
}

/// The node has lost a disk and restarted, and the block is sealed between two pages of its report.
#[test]
fn a_seal_during_a_full_report_does_not_keep_a_replica_that_the_report_leaves_out() {
    let mut sim = Sim::new(&["/r1"]);
    let lost = sim.seal_after(&[1], |sim, block| {
        sim.report(1, block, 100, ReplicaState::Writing);
        sim.beat(1, |beat| beat.full_report_starts = true);
    });
    sim.beat(1, |beat| beat.full_report_ends = true);
    assert_eq!(sim.manager.replicas.believed(BlockId(lost)).count(), 0);
}

#[test]
fn a_dead_writers_block_is_sealed_at_the_shortest_replica_that_stayed_up() {
    // Each node's synced length, how much was visible on it, and whether it restarted.
    for (answers, length, holders) in [
        ([(900, 0, false), (700, 0, false), (100, 100, true)], 700, vec![1, 2]),
        ([(900, 800, false), (700, 700, false), (900, 0, false)], 800, vec![1, 3]),
        ([(900, 900, false), (700, 700, false), (700, 700, false)], 700, vec![1, 2, 3]),
        ([(300, 300, true), (500, 500, true), (0, 0, true)], 500, vec![2]),
    ] {
        let mut sim = Sim::new(&["/r1", "/r2", "/r2"]);
        let session = sim.world.session();
        let inode = sim.world.create("/f", session, OpenMode::Lease, false).unwrap();
        let block = sim.world.allocate(session, inode, &[1, 2, 3]);
        sim.world.edit(edit::Body::ExpireSession(session));
        // A node that is in the middle of a full block report is waited for like the others.
        sim.beat(3, |beat| beat.full_report_starts = true);
        for (node, (length, visible, interrupted)) in (1..).zip(answers) {
            assert!(sim.manager.plan_recoveries(&sim.world.state, sim.now).is_empty());
            assert_eq!(sim.beat(node, |_| {}).fences.len(), 1);
            let replica = Some(Replica { block, length, ..Replica::default() });
            sim.beat(node, |beat| {
                beat.fenced.push(FencedReplica { replica, generation: 1, visible, interrupted })
            });
        }
        let seals = sim.manager.plan_recoveries(&sim.world.state, sim.now);
        assert_eq!(seals, [Recovered { block, length, holders }]);
    }
}
