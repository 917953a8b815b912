//! A node's metrics, in Prometheus's text format. `docs/reference/metrics.md` lists them.

use std::collections::BTreeSet;

use keelfs_client::{ClusterReport, NodeState, Severity, Space, Verdict};
use keelfs_client_core::decode_report;
use keelfs_job_protocol::wire::Overview;
use keelfs_namenode::ClusterView;
use keelfs_scheduler::Scheduler;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use super::node_handle::NodeHandle;

/// The metrics that are read from the node at each scrape. Others are counted as events happen, in
/// the `prometheus` crate's global registry.
#[derive(Default)]
struct MetricFamilies(Vec<MetricFamily>);

/// Renders every metric. This blocks while it reads the disks' free space. Only a NameNode has a
/// `view`.
pub(super) fn text(
    node: &NodeHandle,
    view: Option<ClusterView>,
    is_ready: bool,
    connections: usize,
) -> String {
    let mut families = MetricFamilies::default();
    families.labelled(
        "build_info",
        "The release that this node runs.",
        "version",
        [(env!("CARGO_PKG_VERSION"), 1)],
    );
    families.add("ready", "Whether /ready reports this node as ready.", is_ready.into());
    families.add("connections", "Open connections to this node.", connections as u64);
    families.add(
        "resident_memory_bytes",
        "The process's resident memory.",
        resident_bytes().unwrap_or(0),
    );
    match node {
        NodeHandle::NameNode(node, scheduler) => families.of_namenode(node, scheduler),
        NodeHandle::DataNode(node) => families.of_datanode(node.metrics()),
    }
    match view {
        Some(ClusterView::Leader(report)) => families.of_cluster(&decode_report(*report)),
        Some(ClusterView::NoLeader) => {
            families.of_verdict(&Verdict::without_leader("no NameNode leads"))
        }
        Some(ClusterView::Follower) | None => {}
    }
    families.0.extend(prometheus::gather());
    families.0.retain(|family| !family.get_metric().is_empty());
    prometheus::TextEncoder
        .encode_to_string(&families.0)
        .expect("each family has a name and a value")
}

impl MetricFamilies {
    fn of_namenode(&mut self, node: &keelfs_namenode::NameNodeHandle, scheduler: &Scheduler) {
        let node_metrics = node.metrics();
        self.add("leader", "Whether this NameNode leads.", node.leads().into());
        self.add("raft_term", "The Raft term, which rises with each election.", node_metrics.term);
        self.add(
            "raft_applied_index",
            "The last log entry that this NameNode has applied.",
            node_metrics.applied_index,
        );
        self.add("inodes", "Files, directories and links.", node_metrics.inodes);
        self.add("blocks", "Blocks in the cluster.", node_metrics.blocks);
        self.add("sessions", "Open sessions of writers and mounts.", node_metrics.sessions);
        if let Some(bytes) = node_metrics.log_available {
            self.add("log_available_bytes", "The free space on the disk of the edit log.", bytes);
        }
        if node.leads() {
            self.of_jobs(&scheduler.overview().unwrap_or_default());
        }
    }

    fn of_cluster(&mut self, report: &ClusterReport) {
        let (Space { capacity, used, available, .. }, repairs) = (report.space, &report.repairs);
        let states =
            [("live", NodeState::Live), ("stale", NodeState::Stale), ("dead", NodeState::Dead)];
        let count =
            |state| report.datanodes.iter().filter(|node| node.state == state).count() as u64;
        self.labelled(
            "cluster_datanodes",
            "DataNodes in each state.",
            "state",
            states.map(|(name, state)| (name, count(state))),
        );
        self.add(
            "cluster_capacity_bytes",
            "The size of the disks of DataNodes that are not dead.",
            capacity,
        );
        self.add("cluster_used_bytes", "The space that replicas take.", used);
        self.add("cluster_available_bytes", "The space that is left for new replicas.", available);
        self.add(
            "cluster_missing_blocks",
            "Blocks with no good replica on a live node.",
            report.missing_blocks,
        );
        self.add(
            "cluster_under_replicated_blocks",
            "Blocks that can be read, but have too few replicas.",
            report.under_replicated_blocks,
        );
        self.add(
            "cluster_misplaced_blocks",
            "Blocks with enough replicas, but in too few racks.",
            report.misplaced_blocks,
        );
        self.add("cluster_corrupt_blocks", "Blocks with a damaged replica.", report.corrupt_blocks);
        self.add(
            "cluster_repair_blocks",
            "Blocks that wait for a copy, for a repair or a drain.",
            repairs.blocks,
        );
        self.add(
            "cluster_copying_blocks",
            "Blocks that are being copied for a repair or a drain.",
            repairs.copying,
        );
        self.add("cluster_snapshots", "Snapshots of all directories.", report.snapshots);
        self.add(
            "cluster_snapshot_bytes",
            "The space that only snapshots hold, with replicas.",
            report.snapshot_space,
        );
        self.add(
            "cluster_failing_snapshot_schedules",
            "Schedules that took no snapshot when they last ran.",
            report.failing_schedules,
        );
        self.of_verdict(&Verdict::of(report));
    }

    fn of_verdict(&mut self, verdict: &Verdict) {
        let health = match verdict.severity() {
            Severity::Info => 0,
            Severity::Warning => 1,
            Severity::Critical => 2,
        };
        self.add("cluster_health", "0 if healthy, 1 if degraded, 2 if critical.", health);
        self.add("cluster_writable", "Whether a write would succeed.", verdict.writable.into());
        let kinds = BTreeSet::from_iter(verdict.findings.iter().map(|finding| finding.kind));
        let present = kinds.into_iter().map(|kind| (kind, 1));
        self.labelled(
            "cluster_finding",
            "1 for each kind of health finding that is present.",
            "kind",
            present,
        );
    }

    fn of_jobs(&mut self, Overview { queues, runners, .. }: &Overview) {
        self.labelled(
            "jobs",
            "Jobs that are running.",
            "queue",
            queues.iter().map(|queue| (&*queue.name, queue.jobs.into())),
        );
        let tasks = queues.iter().map(|queue| (&*queue.name, queue.running_tasks.into()));
        self.labelled("tasks", "Tasks that are running.", "queue", tasks);
        let slots = runners
            .iter()
            .flat_map(|runner| &runner.machine)
            .map(|machine| u64::from(machine.cpus));
        self.add("task_slots", "How many maps can run at once.", slots.sum());
    }

    fn of_datanode(&mut self, node_metrics: keelfs_datanode::DataNodeMetrics) {
        self.add(
            "capacity_bytes",
            "The size of this DataNode's disks.",
            node_metrics.space.capacity,
        );
        self.add("used_bytes", "The space that replicas take.", node_metrics.space.used);
        self.add(
            "available_bytes",
            "The space that is left for new replicas.",
            node_metrics.space.available,
        );
        self.add(
            "read_bytes_total",
            "Bytes of replicas that this DataNode has sent.",
            node_metrics.traffic.read,
        );
        self.add(
            "loans_total",
            "Replicas that were opened for short-circuit reads.",
            node_metrics.short_circuit_reads,
        );
        self.add(
            "written_bytes_total",
            "Bytes of replicas that this DataNode has received.",
            node_metrics.traffic.written,
        );
        self.add("open_replicas", "Replicas that are being written.", node_metrics.writers.into());
        self.add("volumes", "This DataNode's volumes.", node_metrics.volumes.into());
        self.add(
            "failed_volumes",
            "Volumes that are out of use.",
            node_metrics.failed_volumes.into(),
        );
    }

    fn add(&mut self, name: &str, help: &str, value: u64) {
        self.labelled(name, help, "", [("", value)]);
    }

    /// Adds a metric with one value for each value of `label`. It is a counter if `name` ends in
    /// `_total`, and otherwise a gauge.
    fn labelled<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (&'a str, u64)>,
    ) {
        let mut family = MetricFamily::default();
        family.set_name(format!("keelfs_{name}"));
        family.set_help(help.into());
        family.set_field_type(if name.ends_with("_total") {
            MetricType::COUNTER
        } else {
            MetricType::GAUGE
        });
        for (text, value) in values {
            let (mut pair, mut gauge, mut counter) =
                (LabelPair::default(), Gauge::default(), Counter::default());
            pair.set_name(label.into());
            pair.set_value(text.into());
            gauge.set_value(value as f64);
            counter.set_value(value as f64);
            let mut metric =
                Metric::from_label(Vec::from_iter((!label.is_empty()).then_some(pair)));
            metric.set_gauge(gauge);
            metric.set_counter(counter);
            family.mut_metric().push(metric);
        }
        self.0.push(family);
    }
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<u64>().ok()? << 10)
}
