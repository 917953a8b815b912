//! What a job has done so far.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use keelfs_client::Error;
use keelfs_proto::fail;

use crate::ids::as_path;
use crate::wire;

/// The group of the engine's own counters.
pub const ENGINE: &str = "KeelFS";
pub const INPUT_BYTES: &str = "input bytes";
pub const NODE_BYTES: &str = "input bytes from the node";
pub const RACK_BYTES: &str = "input bytes from the rack";

/// Whether a job has ended, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobState {
    /// The job has not ended.
    Running,
    /// The job has ended, and its output is in place.
    Succeeded,
    /// The job has ended with an error, and left no output.
    Failed,
    /// The job was killed, and left no output.
    Killed,
}

/// Which of a queue's jobs gets a free slot first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Priority {
    VeryLow = -2,
    Low = -1,
    #[default]
    Normal = 0,
    High = 1,
    VeryHigh = 2,
}

const PRIORITIES: [(Priority, &str); 5] = [
    (Priority::VeryLow, "very_low"),
    (Priority::Low, "low"),
    (Priority::Normal, "normal"),
    (Priority::High, "high"),
    (Priority::VeryHigh, "very_high"),
];

impl Priority {
    /// Converts the number of the schema's `Priority`, clamping a number that is out of range.
    #[doc(hidden)]
    pub fn from_wire(number: i32) -> Priority {
        PRIORITIES[(number.clamp(-2, 2) + 2) as usize].0
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(PRIORITIES[(*self as i32 + 2) as usize].1)
    }
}

/// Hadoop's names, such as `VERY_HIGH`, in either case.
impl FromStr for Priority {
    type Err = Error;

    fn from_str(text: &str) -> Result<Priority, Error> {
        let name = text.to_ascii_lowercase().replace('-', "_").replace("default", "normal");
        match PRIORITIES.iter().find(|(_, known)| *known == name) {
            Some((priority, _)) => Ok(*priority),
            None => fail!(InvalidInput, "a priority is very_low, low, normal, high or very_high"),
        }
    }
}

/// A snapshot of a job's state, progress and counters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobStatus {
    /// The job's id, such as `job_1700000000000_0001`.
    pub id: String,
    /// The job's name, as listings of jobs show it.
    pub name: String,
    /// The user who submitted the job.
    pub user: String,
    /// Whether the job has ended, and how.
    pub state: JobState,
    /// Why the job did not succeed, if it has failed or was killed.
    pub error: Option<String>,
    /// The job's output directory.
    pub output: PathBuf,
    /// When the job was submitted.
    pub submitted: SystemTime,
    /// How long the job has run so far, or how long it ran if it has ended.
    pub elapsed: Duration,
    /// The progress of the job's map tasks.
    pub maps: Phase,
    /// The progress of the job's reduce tasks.
    pub reduces: Phase,
    /// The job's counters, by group and then by name. Each is summed over one successful attempt of
    /// each task.
    pub counters: BTreeMap<String, BTreeMap<String, i64>>,
    /// Up to 100 of the attempts that are running.
    pub running: Vec<Attempt>,
    /// The queue that the job was submitted to.
    pub queue: String,
    /// The job's priority within its queue.
    pub priority: Priority,
    /// The hosts that get no more of the job's tasks, because too many have failed there.
    pub blacklist: Vec<String>,
    /// What was noticed while the job was planned, such as the files of an input that were left
    /// out.
    pub notes: Vec<String>,
}

/// The progress of one phase of a job: either its map tasks or its reduce tasks.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Phase {
    /// How many tasks the phase has.
    pub total: u32,
    /// How many attempts are running.
    pub running: u32,
    /// How many tasks have succeeded.
    pub succeeded: u32,
    /// How many attempts have failed.
    pub failed_attempts: u32,
    /// How many speculative attempts were started, each beside a slow attempt.
    pub backups: u32,
    /// The fraction of the phase's work that is done, from 0 to 1.
    pub progress: f32,
}

/// One run of one task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// The attempt's id, such as `attempt_1700000000000_0001_m_000007_0`.
    pub id: String,
    /// The host on which the attempt runs.
    pub host: String,
    /// The fraction of the attempt's work that is done, from 0 to 1.
    pub progress: f32,
    /// The last status message that the attempt reported.
    pub status: String,
}

impl JobStatus {
    /// The value of a counter, or 0 if the job has no such counter. The engine's own counters are
    /// in the group `KeelFS`.
    pub fn counter(&self, group: &str, name: &str) -> i64 {
        self.counters.get(group).and_then(|group| group.get(name)).copied().unwrap_or(0)
    }

    /// The shares of the input that maps read from their own node, and from other nodes in their
    /// rack. `None` if they have read nothing.
    pub fn locality(&self) -> Option<(f64, f64)> {
        let [all, node, rack] =
            [INPUT_BYTES, NODE_BYTES, RACK_BYTES].map(|name| self.counter(ENGINE, name) as f64);
        (all > 0.0).then(|| (node / all, rack / all))
    }

    #[doc(hidden)]
    pub fn from_wire(status: wire::JobStatus) -> JobStatus {
        let phase = |phase: Option<wire::Phase>| {
            let wire::Phase { total, running, succeeded, failed_attempts, progress, backups } =
                phase.unwrap_or_default();
            Phase { total, running, succeeded, failed_attempts, progress, backups }
        };
        let attempt = |wire::RunningAttempt { id, host, progress, status, .. }| Attempt {
            id: id.unwrap_or_default().to_string(),
            host,
            progress,
            status,
        };
        let state = match status.state() {
            wire::State::Running => JobState::Running,
            wire::State::Succeeded => JobState::Succeeded,
            wire::State::Failed => JobState::Failed,
            wire::State::Killed => JobState::Killed,
        };
        let mut counters = BTreeMap::<_, BTreeMap<_, _>>::new();
        for wire::Count { group, name, value } in status.counts {
            counters.entry(group).or_default().insert(name, value);
        }
        JobStatus {
            id: status.id,
            name: status.name,
            user: status.user,
            state,
            error: Some(status.error).filter(|error| !error.is_empty()),
            output: as_path(&status.output).into(),
            submitted: UNIX_EPOCH + Duration::from_millis(status.submitted_ms),
            elapsed: Duration::from_millis(status.elapsed_ms),
            maps: phase(status.maps),
            reduces: phase(status.reduces),
            counters,
            running: status.running.into_iter().map(attempt).collect(),
            queue: status.queue,
            priority: Priority::from_wire(status.priority),
            blacklist: status.blacklist,
            notes: status.notes,
        }
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            JobState::Running => "running",
            JobState::Succeeded => "succeeded",
            JobState::Failed => "failed",
            JobState::Killed => "killed",
        })
    }
}

/// The sum of attempts' counters.
#[derive(Default)]
pub struct Totals(BTreeMap<(String, String), i64>);

impl Totals {
    /// `sign` is -1 to take an attempt's counts out again.
    pub fn add(&mut self, counts: &[wire::Count], sign: i64) {
        for count in counts {
            let total = self.0.entry((count.group.clone(), count.name.clone())).or_default();
            *total = total.wrapping_add(count.value.wrapping_mul(sign));
        }
    }

    pub fn counter_count(&self) -> usize {
        self.0.len()
    }

    pub fn to_wire(&self) -> Vec<wire::Count> {
        let count = |((group, name), value)| wire::Count { group, name, value };
        self.0.clone().into_iter().map(count).collect()
    }
}
