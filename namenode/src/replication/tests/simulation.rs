//! The planners with thousands of simulated DataNodes, which carry out orders late or not at all.

use rand::Rng;

use super::*;

const NODES_PER_RACK: u32 = 40;
const BLOCKS: usize = 12_000;

struct Fleet {
    sim: Sim,
    /// What the nodes really hold: the nodes of each block.
    truth: BTreeMap<u64, BTreeSet<u32>>,
    news: BTreeMap<u32, HeartbeatRequest>,
    copies: u64,
    /// Looks at nodes while planning repairs and answering heartbeats.
    work: u64,
}

fn rack(node: u32) -> u32 {
    (node - 1) / NODES_PER_RACK
}

fn racks(nodes: &BTreeSet<u32>) -> usize {
    BTreeSet::from_iter(nodes.iter().map(|node| rack(*node))).len()
}

impl Fleet {
    /// It holds `blocks` blocks, each written from a random node.
    fn new(racks: u32, blocks: usize, seed: u64) -> Fleet {
        let count = racks * NODES_PER_RACK;
        let names: Vec<_> = (1..=count).map(|node| format!("/rack{}", rack(node))).collect();
        let mut sim = Sim::new(&Vec::from_iter(names.iter().map(String::as_str)));
        sim.random = StdRng::seed_from_u64(seed);
        let mut truth = BTreeMap::new();
        for _ in 0..blocks {
            let host = format!("h{}", sim.random.random_range(1..=count));
            let nodes = sim.allocate(&host, &[], 3).unwrap();
            assert!(
                rack(nodes[0]) != rack(nodes[1]) && rack(nodes[1]) == rack(nodes[2]),
                "{nodes:?}"
            );
            truth.insert(sim.store(&nodes), BTreeSet::from_iter(nodes));
        }
        let mut fleet = Fleet { sim, truth, news: BTreeMap::new(), copies: 0, work: 0 };
        fleet.settle(|_| true);
        assert_eq!(fleet.copies, 0);
        fleet.work = 0;
        fleet
    }

    /// Lets time pass, with the nodes that are `up`, until the leader has nothing left to do.
    fn settle(&mut self, up: impl Fn(u32) -> bool + Copy) {
        for _ in 0..100 {
            let has_orders = self.round(SECOND, up);
            let backlog = self.sim.manager.repairs(&self.sim.world.state);
            let waits = self.sim.manager.backlog.waiting().count();
            if !has_orders
                && waits == 0
                && backlog == wire::Backlog::default()
                && self.sim.manager.backlog.unchecked.is_empty()
            {
                return;
            }
        }
        panic!("repair does not converge: {:?}", self.sim.manager.repairs(&self.sim.world.state));
    }

    /// Returns whether any node got an order.
    fn round(&mut self, pause: Duration, up: impl Fn(u32) -> bool) -> bool {
        let (sim, mut has_orders) = (&mut self.sim, false);
        sim.now += pause;
        LOOKS.set(0);
        for node in (1..=sim.manager.nodes.len() as u32).filter(|node| up(*node)) {
            let HeartbeatRequest { replicas, failed_copies, .. } =
                self.news.remove(&node).unwrap_or_default();
            let orders = sim
                .beat(node, |beat| (beat.replicas, beat.failed_copies) = (replicas, failed_copies));
            has_orders |= !orders.copies.is_empty() || !orders.deletes.is_empty();
            let news = self.news.entry(node).or_default();
            for wire::Copy { block, length, sources, .. } in orders.copies {
                let holders = self.truth.get_mut(&block).unwrap();
                assert!(
                    holders
                        .iter()
                        .any(|holder| up(*holder) && sources.contains(&format!("address{holder}")))
                );
                match sim.random.random_range(0..20) {
                    0 => {} // The order is lost.
                    1 => news.failed_copies.push(block),
                    _ => {
                        self.copies += u64::from(holders.insert(node));
                        news.replicas.push(Replica { block, length, ..Replica::default() });
                    }
                }
            }
            for block in orders.deletes {
                let holders = self.truth.get_mut(&block).unwrap();
                holders.remove(&node);
                let left = holders.iter().copied().filter(|holder| up(*holder)).collect();
                assert!(racks(&left) >= 2 && left.len() >= 3, "a deletion left {left:?}");
                news.replicas.push(Replica {
                    block,
                    length: 0,
                    state: ReplicaState::Absent.into(),
                });
            }
        }
        self.work += LOOKS.get();
        // This looks at each node once, whatever has happened, as the heartbeats themselves do.
        sim.manager.check_liveness(sim.now);
        LOOKS.set(0);
        while sim.manager.plan_repairs(&sim.world.state, TERM, sim.now, &mut sim.random) {}
        self.work += LOOKS.get();
        has_orders
    }

    /// Loses the first rack, and returns the work for each replica that it had.
    fn lose_a_rack(&mut self) -> u64 {
        let up = |node| rack(node) != 0;
        let lost = self.truth.values().flatten().filter(|node| !up(**node)).count() as u64;
        self.round(30 * SECOND, up);
        assert_eq!(self.copies + self.work, 0, "nothing is done for nodes that may come back");
        self.round(31 * SECOND, up);
        self.settle(up);
        self.assert_whole(up);
        assert_eq!(self.copies, lost);
        println!(
            "{} nodes: {lost} replicas lost, {} looks at nodes",
            self.sim.manager.nodes.len(),
            self.work
        );
        self.work / lost
    }

    fn assert_whole(&self, up: impl Fn(u32) -> bool) {
        for (block, holders) in &self.truth {
            let holders: BTreeSet<u32> = holders.iter().copied().filter(|node| up(*node)).collect();
            assert!(holders.len() == 3 && racks(&holders) >= 2, "block {block} is on {holders:?}");
        }
    }
}

#[test]
fn a_lost_rack_of_fifty_is_repaired_with_work_that_follows_its_blocks() {
    let seed = std::env::var("KEELFS_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("KEELFS_SEED={seed}");
    let mut large = Fleet::new(50, BLOCKS, seed);
    let each = large.lose_a_rack();
    // A tenth of the nodes and blocks, of which the same number is lost.
    let in_small = Fleet::new(5, BLOCKS / 10, seed).lose_a_rack();
    // A quarter of the blocks.
    let with_fewer = Fleet::new(50, BLOCKS / 4, seed).lose_a_rack();
    let all = [each, in_small, with_fewer];
    assert!(all.iter().all(|one| all.iter().all(|other| 4 * one <= 5 * other)), "{all:?}");

    // When the rack returns, the extra replicas go, and nothing is copied.
    let copies = large.copies;
    large.round(SECOND, |_| true);
    large.settle(|_| true);
    large.assert_whole(|_| true);
    assert_eq!(large.copies, copies);
}
