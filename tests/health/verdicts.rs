//! The health verdict for constructed cluster reports, in states that are hard to reach with real
//! nodes.

use keelfs_client::{Severity, Verdict};
use keelfs_client_core::decode_report;
use keelfs_proto::wire::{
    AdminState, Backlog, BlockCounts, ClusterReport, DataNodeInfo, Member, MemberState, NodeReport,
    NodeState, Space, Upgrade,
};

/// The verdict on three NameNodes and eight DataNodes that are well, apart from `fault`.
fn judge(fault: impl FnOnce(&mut ClusterReport)) -> Verdict {
    let space = Some(Space { capacity: 1000, used: 500, available: 500 });
    let datanode = |id| NodeReport {
        node: Some(DataNodeInfo { id, name: format!("dn{id}"), ..DataNodeInfo::default() }),
        space,
        ..NodeReport::default()
    };
    let namenode = |id| Member {
        id,
        address: format!("nn{id}:1"),
        log_available: Some(1 << 40),
        ..Member::default()
    };
    let mut report = ClusterReport {
        nodes: (0..8).map(datanode).collect(),
        members: (0..3).map(namenode).collect(),
        block_counts: Some(BlockCounts { complete: true, ..BlockCounts::default() }),
        space,
        ..ClusterReport::default()
    };
    fault(&mut report);
    Verdict::of(&decode_report(report))
}

fn texts(verdict: &Verdict) -> Vec<&str> {
    verdict.findings.iter().map(|finding| finding.text.as_str()).collect()
}

#[test]
fn each_lesser_fault_is_one_documented_warning() {
    assert!(judge(|_| {}).findings.is_empty());
    type Fault = fn(&mut ClusterReport);
    let faults: &[(Fault, &str)] = &[
        (|r| r.corrupt_blocks = 2, "2 blocks have a corrupt replica."),
        (|r| r.block_counts.as_mut().unwrap().misplaced = 1, "1 block is in too few racks"),
        (|r| r.members[1].set_state(MemberState::Joining), "cannot vote yet: nn1:1."),
        (|r| r.members[1].log_available = Some(0), "edit log: nn1:1 (0 B left)."),
        (|r| r.nodes[2].failed_volumes = 2, "failed volume: dn2."),
        (|r| r.nodes[2].space.as_mut().unwrap().available = 99, "nearly full: dn2."),
        (|r| r.space.as_mut().unwrap().available = 50, "nearly full: 50 B of 1000 B"),
        (
            |r| (r.space.as_mut().unwrap().available, r.snapshot_space) = (50, 400),
            "is left. Snapshots hold 400 B; `keelfs snapshot list`",
        ),
        (|r| r.failing_schedules = 2, "2 schedules are taking no snapshots"),
        (
            |r| r.nodes.iter_mut().for_each(|node| node.set_state(NodeState::Dead)),
            "8 DataNodes are dead: dn0, dn1, dn2, dn3, dn4 and 3 more.",
        ),
        (
            |r| r.upgrade = Some(Upgrade { level: 1, level_max: 2, obstacles: vec![] }),
            "unfinished, at feature level 1 of 2: run `keelfs admin upgrade finalize`.",
        ),
    ];
    for (fault, words) in faults {
        let verdict = judge(fault);
        let [finding] = &verdict.findings[..] else { panic!("{words}: {verdict:?}") };
        assert!(finding.text.contains(words), "{finding:?}");
        assert_eq!((verdict.severity(), verdict.writable), (Severity::Warning, true), "{words}");
        let manual = include_str!("../../docs/reference/metrics.md");
        assert!(manual.contains(&format!("`{}`", finding.kind)), "{finding:?}");
    }
}

#[test]
fn writes_fail_when_no_majority_has_room_for_the_log() {
    let verdict = judge(|report| {
        report.members[0].log_available = Some(4096);
        report.members[1].set_state(MemberState::Unreachable);
    });
    assert_eq!((verdict.severity(), verdict.writable), (Severity::Critical, false));
    let shown = verdict.for_users();
    assert!(matches!(texts(&shown)[..], [text] if text.starts_with("Writes fail")), "{shown:?}");
}

#[test]
fn nodes_that_are_safe_to_stop_may_be_down_and_unfinished_drains_come_first() {
    let verdict = judge(|report| {
        for node in &mut report.nodes[..7] {
            node.set_admin_state(AdminState::Decommission);
            node.set_state(NodeState::Dead);
            node.drain = Some(Backlog::default());
        }
        report.nodes[7].set_admin_state(AdminState::Decommission);
        report.nodes[7].drain = Some(Backlog { blocks: 82, copying: 3, ..Backlog::default() });
    });
    assert_eq!(verdict.severity(), Severity::Info);
    let texts = texts(&verdict);
    assert_eq!(
        [texts[0], texts[1], texts[5]],
        [
            "DataNode dn7 is being decommissioned, and NOT safe to stop: 82 blocks to go, 3 being copied.",
            "DataNode dn0 is decommissioned, and safe to stop.",
            "3 more DataNodes are out of service, 3 safe to stop.",
        ]
    );
}
