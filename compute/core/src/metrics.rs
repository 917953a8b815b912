//! A task's counters, progress and position, as its reporting thread sees them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use keelfs_job_protocol::counter::{COUNTERS_MAX, Counter};
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::ids::path_bytes;
use keelfs_job_protocol::status::ENGINE;
use keelfs_job_protocol::wire::{Count, Description, Report};
use parking_lot::Mutex;

const COUNTER_NAME_BYTES_MAX: usize = 256;
const STATUS_CHARS_MAX: usize = 500;
/// The counters of the records that a map and a reduce have read.
const INPUT_RECORDS: [&str; 2] = ["map input records", "reduce input records"];

#[derive(Default)]
pub(crate) struct TaskMetrics {
    counters: Mutex<BTreeMap<String, BTreeMap<String, Counter>>>,
    status: Mutex<String>,
    /// Rises whenever the task shows a sign of life. The runner stops a task whose activity and
    /// counters stand still for too long.
    pub(crate) activity: AtomicU64,
    /// The fraction that is done, as the bits of an `f32`.
    progress: AtomicU32,
    /// The file being read, and which of the job's inputs it is from.
    pub(crate) input: Mutex<Option<(Arc<Path>, u32)>>,
    pub(crate) offset: AtomicU64,
    /// In a task with a selection, how many records or groups have been read.
    pub(crate) position: AtomicU64,
    /// In a task with a selection, whether reading the input has failed.
    pub(crate) is_unreadable: AtomicBool,
    /// The places of the records that the selection asked to have described.
    pub(crate) descriptions: Mutex<Vec<Description>>,
    /// The combined fingerprint of the map outputs that a reduce has read.
    pub(crate) fingerprint: AtomicU64,
}

impl TaskMetrics {
    pub(crate) fn counter(&self, group: &str, name: &str) -> Result<Counter> {
        let counters = self.counters.lock();
        if let Some(counter) = counters.get(group).and_then(|group| group.get(name)) {
            return Ok(counter.clone());
        } else if counters.values().map(BTreeMap::len).sum::<usize>() >= COUNTERS_MAX {
            fatal!("a job has at most {COUNTERS_MAX} counters");
        } else if group.len() + name.len() > COUNTER_NAME_BYTES_MAX {
            fatal!("a counter's group and name have at most {COUNTER_NAME_BYTES_MAX} bytes");
        }
        drop(counters);
        Ok(self.unchecked_counter(group, name))
    }

    /// A counter to which the limits on number and name do not apply, as for the engine's own.
    pub(crate) fn unchecked_counter(&self, group: &str, name: &str) -> Counter {
        self.counters
            .lock()
            .entry(group.into())
            .or_default()
            .entry(name.into())
            .or_default()
            .clone()
    }

    pub(crate) fn counts(&self) -> Vec<Count> {
        let mut counts = Vec::new();
        for (group, counters) in &*self.counters.lock() {
            let count = |(name, counter): (&String, &Counter)| Count {
                group: group.clone(),
                name: name.clone(),
                value: counter.get(),
            };
            counts.extend(counters.iter().map(count));
        }
        counts
    }

    pub(crate) fn set_status(&self, status: &str) {
        *self.status.lock() = status.chars().take(STATUS_CHARS_MAX).collect();
    }

    pub(crate) fn set_progress(&self, progress: f32) {
        self.progress.store(progress.min(1.0).to_bits(), Relaxed);
    }

    pub(crate) fn report(&self) -> Report {
        let counts = self.counts();
        let counted = counts.iter().map(|count| count.value as u64);
        let is_input =
            |count: &&Count| count.group == ENGINE && INPUT_RECORDS.contains(&&*count.name);
        Report {
            progress: f32::from_bits(self.progress.load(Relaxed)),
            status: self.status.lock().clone(),
            activity: counted.fold(self.activity.load(Relaxed), u64::wrapping_add),
            file: self.input.lock().as_ref().map(|(file, _)| path_bytes(file)).unwrap_or_default(),
            offset: self.offset.load(Relaxed),
            position: self.position.load(Relaxed),
            records: Some(counts.iter().find(is_input).map_or(0, |count| count.value as u64)),
            is_unreadable: self.is_unreadable.load(Relaxed),
            descriptions: self.descriptions.lock().clone(),
            ..Report::default()
        }
    }
}
