//! Noticing that this node, or a peer, keeps writers waiting. Heartbeats carry the findings to the
//! leader, which steers writers away.
//!
//! A *stall* is a wait of at least [`STALL_MIN`] that can be blamed on one node:
//!
//! | Suspect | Measured as |
//! | --- | --- |
//! | This process | How late a timer fires, as when the machine swaps or the process is starved |
//! | This node's disks | How much longer a packet takes to store here than on the next node |
//! | The last node of a pipeline | How long the node before it waits for its acknowledgement |
//!
//! Only the last node is judged by its peer, because any other may itself be waiting for the next.
//! Both measures of a packet compare two nodes, so a cluster whose disks are all slow has no
//! stalls.
//!
//! Each suspect's stalls add up to a debt, which time pays off. One long freeze is therefore not
//! slowness, and a node that has been avoided for a while is tried again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use keelfs_os::clock;
use keelfs_os::sync::Mutex;
use keelfs_proto::Result;

/// The shortest wait that counts as a stall. It is longer than a busy disk's sync, or a round trip
/// between continents.
const STALL_MIN: Duration = Duration::from_millis(250);
/// A suspect becomes slow at this debt, which is also the most that it can have.
const DEBT_MAX: Duration = Duration::from_secs(3);
/// A suspect stops being slow at this debt. No stall counts for more, so it takes three to be slow.
const DEBT_FORGIVEN: Duration = Duration::from_millis(1500);
/// The time that pays off one unit of debt. A node may stall for 5% of the time, and one that was
/// slow is tried again 30 seconds after its last stall.
const TIME_PER_DEBT: u32 = 20;
const TIMER_INTERVAL: Duration = Duration::from_millis(200);

/// What a stall is blamed on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Suspect {
    Process,
    Disks,
    /// The DataNode at this address.
    Peer(String),
}

/// The suspects that are in debt.
#[derive(Default)]
pub(crate) struct Stalls(Mutex<HashMap<Suspect, StallDebt>>);

/// One suspect's stalls, added up.
struct StallDebt {
    /// The debt at the end of the last stall.
    amount: Duration,
    last_stall: Instant,
    was_slow: bool,
}

impl Stalls {
    /// Notes a wait that ended at `now`, if it was long enough to be a stall.
    pub(crate) fn note(&self, suspect: impl FnOnce() -> Suspect, wait: Duration, now: Instant) {
        if wait < STALL_MIN {
            return;
        }
        let add = |debt: &mut StallDebt| {
            // Many pipelines may have waited through the same stall, which counts once.
            let new = wait.min(now.saturating_duration_since(debt.last_stall)).min(DEBT_FORGIVEN);
            let amount = (debt.left(now) + new).min(DEBT_MAX);
            let was_slow = amount == DEBT_MAX || debt.is_slow(now);
            *debt = StallDebt { amount, last_stall: now.max(debt.last_stall), was_slow };
        };
        let first = StallDebt { amount: wait.min(DEBT_FORGIVEN), last_stall: now, was_slow: false };
        self.0.lock().entry(suspect()).and_modify(add).or_insert(first);
    }

    /// Measures the pauses of this process. It never returns.
    pub(crate) async fn watch_process(&self) -> Result<()> {
        loop {
            let due = clock::now() + TIMER_INTERVAL;
            tokio::time::sleep_until(due.into()).await;
            let now = clock::now();
            self.note(|| Suspect::Process, now.saturating_duration_since(due), now);
        }
    }

    /// Returns why this node is slow, which is empty if it is not, and the addresses of its slow
    /// peers. Both go into heartbeats as they are.
    pub(crate) fn findings(&self, now: Instant) -> (String, Vec<String>) {
        let mut debts = self.0.lock();
        debts.retain(|_, debt| !debt.left(now).is_zero());
        let is_slow = |suspect| debts.get(&suspect).is_some_and(|debt| debt.is_slow(now));
        // A process that pauses while it writes makes its disks seem slow too.
        let cause = if is_slow(Suspect::Process) {
            "its process keeps pausing"
        } else if is_slow(Suspect::Disks) {
            "its disks take longer than those of its peers"
        } else {
            ""
        };
        let peers = debts.iter().filter_map(|(suspect, debt)| match suspect {
            Suspect::Peer(address) if debt.is_slow(now) => Some(address.clone()),
            _ => None,
        });
        (cause.into(), peers.collect())
    }
}

impl StallDebt {
    fn left(&self, now: Instant) -> Duration {
        self.amount.saturating_sub(now.saturating_duration_since(self.last_stall) / TIME_PER_DEBT)
    }

    fn is_slow(&self, now: Instant) -> bool {
        self.was_slow && self.left(now) > DEBT_FORGIVEN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn repeated_stalls_make_a_peer_slow_until_it_has_been_quiet_for_a_while() {
        let (stalls, start) = (Stalls::default(), Instant::now());
        let stall = |end| stalls.note(|| Suspect::Peer("b:1".into()), 2 * SECOND, start + end);
        let is_slow = |at| stalls.findings(start + at) == (String::new(), vec!["b:1".into()]);
        [2, 4].into_iter().for_each(|end| stall(end * SECOND));
        assert!(!is_slow(4 * SECOND));
        stall(6 * SECOND);
        assert_eq!([6, 35, 37].map(|at| is_slow(at * SECOND)), [true, true, false]);
    }

    #[test]
    fn one_freeze_seen_by_many_pipelines_and_rare_hiccups_are_not_slowness() {
        let (stalls, start) = (Stalls::default(), Instant::now());
        (0..100).for_each(|_| stalls.note(|| Suspect::Disks, 60 * SECOND, start));
        for now in (0..100).map(|round| start + round * 10 * SECOND) {
            stalls.note(|| Suspect::Disks, SECOND / 3, now);
            assert_eq!(stalls.findings(now), (String::new(), Vec::new()));
        }
    }
}
