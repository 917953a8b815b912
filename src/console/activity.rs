//! The last minutes of the cluster's activity, so that charts are full when the page opens.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use keelfs_namenode::NameNodeHandle;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior};

/// DataNodes report their traffic in heartbeats. This spans two at the default interval.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
const HISTORY_LENGTH: Duration = Duration::from_secs(300);
const SAMPLES_MAX: usize = (HISTORY_LENGTH.as_secs() / SAMPLE_INTERVAL.as_secs()) as usize + 1;

#[derive(Default)]
pub(super) struct History {
    samples: VecDeque<Sample>,
    /// The largest repair backlog, in blocks, since the backlog was last empty.
    repairs_peak: u64,
}

/// The NameNode's counters at one moment. `read`, `written` and `calls` are running totals.
struct Sample {
    at: Instant,
    read: u64,
    written: u64,
    /// This and `repairs` are `None` unless the NameNode is the leader.
    calls: Option<u64>,
    repairs: Option<u64>,
}

/// Starts a background task that samples `node`. The task ends when the history is dropped.
pub(super) fn watch(node: NameNodeHandle) -> Arc<Mutex<History>> {
    let history = Arc::new(Mutex::new(History::default()));
    let kept = Arc::downgrade(&history);
    tokio::spawn(async move {
        let mut ticks = tokio::time::interval(SAMPLE_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let Some(history) = kept.upgrade() else { return };
            let sample = Sample::take(&node);
            history.lock().add(sample);
        }
    });
    history
}

impl History {
    fn add(&mut self, sample: Sample) {
        self.repairs_peak = match sample.repairs {
            Some(blocks @ 1..) => self.repairs_peak.max(blocks),
            _ => 0,
        };
        if self.samples.len() == SAMPLES_MAX {
            self.samples.pop_front();
        }
        self.samples.push_back(sample);
    }

    /// The history as rates per second. Each point has an age instead of a time, since the
    /// browser's clock may be wrong.
    pub(super) fn to_json(&self, now: Instant) -> Value {
        let point = |(before, after): (&Sample, &Sample)| {
            let seconds = (after.at - before.at).as_secs_f64();
            // A counter restarts when the NameNode replaces its state with another member's. Show
            // that as a rate of 0.
            let rate = |before: u64, after: u64| after.saturating_sub(before) as f64 / seconds;
            json!({
                "age_ms": (now - after.at).as_millis() as u64,
                "read": rate(before.read, after.read),
                "written": rate(before.written, after.written),
                "calls": before.calls.zip(after.calls).map(|(before, after)| rate(before, after)),
                "repairs": after.repairs,
            })
        };
        let pairs = self.samples.iter().zip(self.samples.iter().skip(1));
        json!({
            "span_ms": HISTORY_LENGTH.as_millis() as u64,
            "points": pairs.map(point).collect::<Value>(),
            "repairs_peak": self.repairs_peak,
        })
    }
}

impl Sample {
    fn take(node: &NameNodeHandle) -> Sample {
        let ((traffic, calls), leads) = (node.activity(), node.leads());
        Sample {
            at: Instant::now(),
            read: traffic.read,
            written: traffic.written,
            calls: leads.then_some(calls),
            repairs: leads.then(|| node.repair_backlog()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(samples: impl IntoIterator<Item = (u64, Option<u64>)>) -> Value {
        let (mut history, mut at) = (History::default(), Instant::now());
        for (read, repairs) in samples {
            at += SAMPLE_INTERVAL;
            history.add(Sample { at, read, written: 0, calls: repairs.map(|_| read), repairs });
        }
        history.to_json(at)
    }

    #[test]
    fn only_the_last_minutes_are_kept() {
        let json = shown((0..1000).map(|step| (step * 10, None)));
        let oldest = &json["points"][0];
        assert_eq!(json["points"].as_array().unwrap().len(), 150);
        assert_eq!((&oldest["age_ms"], &oldest["read"]), (&json!(298_000), &json!(5.0)));
        assert!(oldest["calls"].is_null());
    }

    #[test]
    fn a_count_that_starts_again_is_no_burst() {
        assert_eq!(shown([(500, None), (3, None)])["points"][0]["read"], 0.0);
    }

    #[test]
    fn each_repair_has_a_peak_of_its_own() {
        let backlog = [90, 0, 5, 40, 7].map(|blocks| (0, Some(blocks)));
        assert_eq!(shown(backlog)["repairs_peak"], 40);
    }
}
