//! Slow and silent nodes, in new pipelines and in open ones.

use super::*;

impl Sim {
    /// Each of the `findings` is a node and a peer that it blames, which may be itself. Returns the
    /// names of the nodes that then count as slow.
    fn judge(&mut self, findings: &[(u32, u32)]) -> Vec<String> {
        for node in 1..=self.manager.nodes.len() as u32 {
            self.beat(node, |beat| {
                for (_, blamed) in findings.iter().filter(|(witness, _)| *witness == node) {
                    match *blamed == node {
                        true => beat.slow = "it stalls".into(),
                        false => beat.slow_peers.push(format!("address{blamed}")),
                    }
                }
            });
        }
        self.manager.check_liveness(self.now);
        let reports = self.manager.node_reports(&self.world.state, self.now).into_iter();
        reports.filter(|one| !one.slow.is_empty()).map(|one| one.node.unwrap().name).collect()
    }
}

#[test]
fn a_node_is_slow_on_its_own_word_or_on_that_of_a_sound_peer() {
    let mut sim = Sim::new(&["/r"; 5]);
    assert_eq!(sim.judge(&[(1, 1), (1, 2)]), ["dn1"]);
    assert_eq!(sim.judge(&[(1, 2)]), ["dn2"]);
    assert_eq!(sim.judge(&[(1, 2), (1, 3), (4, 3)]), ["dn3"]);
    assert!(sim.judge(&[(1, 1), (2, 2), (3, 3)]).is_empty(), "the whole cluster is busy");
}

#[test]
fn a_slow_node_is_left_only_when_another_can_take_its_place() {
    let mut sim = Sim::new(&["/r"; 3]);
    let session = sim.world.session();
    let block = sim.world.allocate(session, 0, &[1, 2, 3]);
    sim.judge(&[(1, 1)]);
    assert_eq!(sim.allocate("h1", &[], 3).unwrap()[2], 1);
    assert!(sim.manager.slow_nodes(&[1, 2, 3], 3, sim.now).is_empty());
    assert!(sim.beat(1, |_| {}).closes.is_empty());
    sim.join(4, "/r");
    sim.judge(&[(1, 1)]);
    assert!(!sim.allocate("h1", &[], 3).unwrap().contains(&1));
    assert_eq!(sim.manager.slow_nodes(&[1, 2, 3], 3, sim.now), [1]);
    assert_eq!(sim.beat(1, |_| {}).closes, [block]);
}

#[test]
fn a_silent_node_is_left_only_when_a_write_can_go_on_without_it() {
    let mut sim = Sim::new(&["/r"; 3]);
    assert_eq!(sim.round(6 * SECOND, &[1, 2])[0].silent_peers, ["address3"]);
    assert_eq!(sim.manager.slow_nodes(&[1, 2, 3], 3, sim.now), [3]);
    assert!(sim.round(6 * SECOND, &[1])[0].silent_peers.is_empty());
    assert!(sim.manager.slow_nodes(&[1, 2, 3], 3, sim.now).is_empty());
}
