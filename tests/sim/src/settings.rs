//! What a seed draws before its run begins: the cluster, its settings, and which workloads and
//! faults are on.
//!
//! Each run has only some of the workloads and faults. With all of them always on, some would mask
//! others: a bug that needs a quiet second after a crash would never get one.

use std::time::Duration;

use crate::dice::{one_in, pick, within};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Workload {
    Names,
    SmallFiles,
    Overwrites,
    Clones,
    SetReplication,
    Streams,
    Locks,
    Quotas,
    TreeRemoval,
    Drains,
    Maintenance,
    Membership,
    Backups,
    Snapshots,
    DirectoryLeases,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    Kill,
    Stop,
    PowerCut,
    /// A power cut of all NameNodes, of all DataNodes, or of both.
    Blackout,
    CrashAtDiskCall,
    Pause,
    Erase,
    BitFlip,
    IoError,
    FullDisk,
    SlowDisk,
    HungDisk,
    MissingDisk,
    Partition,
    Cut,
    CutOneWay,
    Loss,
    Latency,
    Reset,
    ClockJump,
    ClockDrift,
}

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) namenodes: usize,
    pub(crate) datanodes: usize,
    pub(crate) disks_per_datanode: usize,
    pub(crate) racks: usize,
    pub(crate) clients: usize,

    pub(crate) block_size: u64,
    pub(crate) replication: u32,
    pub(crate) heartbeat: Duration,
    pub(crate) dead_after: Duration,
    pub(crate) session_timeout: Duration,
    pub(crate) io_timeout: Duration,
    pub(crate) election_timeout: Duration,
    pub(crate) superseded_grace: Duration,
    pub(crate) compaction_interval: Duration,
    pub(crate) checkpoint_after: u64,
    pub(crate) client_timeout: Duration,
    /// The value of each of `keelfs_proto::knobs`, in their order.
    pub(crate) knobs: [usize; 5],

    pub(crate) tick: Duration,
    pub(crate) latency: Duration,
    pub(crate) socket_capacity: usize,
    /// The longest that a sync takes on a good disk, in milliseconds.
    pub(crate) sync_time: u64,
    pub(crate) preempts: bool,

    pub(crate) workloads: Vec<Workload>,
    /// The longest pause between two operations of a worker, in milliseconds.
    pub(crate) pace: u64,
    /// Some files ask for only one replica.
    pub(crate) has_single_copies: bool,

    pub(crate) faults: Vec<Fault>,
    /// How long faults go on.
    pub(crate) duration: Duration,
    pub(crate) faults_per_second: u64,
    /// How many lasting faults may be in force together.
    pub(crate) faults_at_once: usize,
    /// The longest that a fault lasts, in milliseconds.
    pub(crate) fault_time: u64,
}

impl Settings {
    pub(crate) fn draw() -> Settings {
        use {Fault::*, Workload::*};
        let (seconds, millis) = (Duration::from_secs, Duration::from_millis);
        let tick = pick([2, 5, 10, 10, 10, 10, 10, 10]);
        let faults_per_second = pick([3, 15, 60, 150]);
        Settings {
            namenodes: pick([1, 3, 3, 3, 3, 3, 3, 5]),
            datanodes: pick([3, 3, 4, 4, 5]),
            disks_per_datanode: pick([1, 1, 2]),
            racks: within(1..=3),
            clients: within(2..=3),
            block_size: if one_in(20) { 1 << 20 } else { 1 << within(12..=16) },
            replication: pick([2, 3, 3]),
            heartbeat: millis(pick([500, 1000, 1000])),
            dead_after: seconds(pick([4, 10, 300])),
            session_timeout: seconds(pick([2, 5, 15])),
            io_timeout: seconds(pick([1, 2, 5])),
            election_timeout: millis(pick([400, 400, 1000])),
            superseded_grace: seconds(pick([1, 5])),
            compaction_interval: seconds(pick([1, 3, 10])),
            checkpoint_after: pick([2 << 10, 16 << 10, 1 << 20]),
            client_timeout: seconds(pick([2, 5, 20])),
            knobs: [
                pick([32 << 10, 128 << 10]),
                pick([3, 20, 4000]),
                pick([1, 1000]),
                pick([1, 2, 2, 2]),
                pick([0, 0, 3, 100]),
            ],
            tick: millis(tick),
            latency: millis(pick([0, 2 * tick, 4 * tick])),
            socket_capacity: pick([4 << 10, 64 << 10, 1 << 20]),
            sync_time: pick([1, 8, 30]),
            preempts: one_in(2),
            workloads: some_of([
                Names,
                SmallFiles,
                Overwrites,
                Clones,
                SetReplication,
                Streams,
                Locks,
                Quotas,
                TreeRemoval,
                Drains,
                Maintenance,
                Membership,
                Backups,
                Snapshots,
                DirectoryLeases,
            ]),
            pace: pick([200, 800, 2000]),
            has_single_copies: one_in(4),
            faults: some_of([
                Kill,
                Stop,
                PowerCut,
                Blackout,
                CrashAtDiskCall,
                Pause,
                Erase,
                BitFlip,
                IoError,
                FullDisk,
                SlowDisk,
                HungDisk,
                MissingDisk,
                Partition,
                Cut,
                CutOneWay,
                Loss,
                Latency,
                Reset,
                ClockJump,
                ClockDrift,
            ]),
            duration: seconds(within(20..=60)),
            faults_per_second,
            faults_at_once: pick([1, 2, 3, 6]),
            fault_time: pick([1000, 5000, 20_000]).min(100_000 / faults_per_second),
        }
    }

    pub(crate) fn has(&self, workload: Workload) -> bool {
        self.workloads.contains(&workload)
    }
}

/// A quarter, a half or three quarters of `all` on average, and at least one.
fn some_of<T: Copy, const N: usize>(all: [T; N]) -> Vec<T> {
    let quarters = within(1..=3);
    let some = Vec::from_iter(all.into_iter().filter(|_| within(0..4) < quarters));
    if some.is_empty() { vec![pick(all)] } else { some }
}
