//! The changes that a lease's holder has made and the NameNodes have not, and when to send them.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use keelfs_proto::limits::{
    CALL_BYTES_MAX, LEASED_NUMBERS_MAX, QUEUED_CHANGES_MAX, RECALL_TIME_MAX,
};
use keelfs_proto::wire::{Attribution, QueuedChange, QueuedChanges};
use keelfs_proto::{Error, InodeId};
use prost::Message;

/// How long a change that nobody waits for stays queued, so that others can share its edit.
const SEND_DELAY: Duration = Duration::from_millis(20);
/// A lease is given back after this long without a change. Until then, a holder that dies keeps
/// others waiting.
const IDLE_MAX: Duration = Duration::from_secs(2);
/// How long the holder trusts its lease, from asking whether it is recalled. It is under half of
/// the time that the leader allows, so the two clocks may run at very different rates.
const TRUST: Duration = Duration::from_secs(RECALL_TIME_MAX.as_secs() / 2 - 1);
/// Callers wait while this many changes or bytes are queued, so that a recall is soon met.
const CHANGES_MAX: usize = 4 * QUEUED_CHANGES_MAX;
const BYTES_MAX: usize = 2 * CALL_BYTES_MAX;
/// A lease is given back once its changes add up to this, which bounds the memory of its shadow.
/// That is about 50,000 files. The next directory that is made gets a new lease.
const LIFETIME_BYTES_MAX: usize = 16 << 20;

/// Changes that were made under a lease, and that the cluster may not have.
#[derive(Debug)]
pub struct Loss {
    /// The numbers of the lease's inodes. The status of any may have counted those changes.
    pub inodes: Vec<Range<u64>>,
    /// The inodes for which a caller was told that a change had succeeded.
    pub acknowledged: Vec<InodeId>,
    pub cause: Error,
}

pub(crate) struct Queued {
    pub(crate) change: QueuedChange,
    pub(crate) attribution: Attribution,
    pub(crate) touched: Vec<InodeId>,
    /// Its caller has not waited for it, and would mind if it were lost.
    pub(crate) is_acknowledged: bool,
    pub(crate) at: Instant,
}

/// Changes are numbered from 1, in the order in which they were made.
pub(crate) struct Queue {
    /// Those that are being sent come first.
    changes: VecDeque<Queued>,
    bytes: usize,
    /// The number of the last change that is durable, and of the last that somebody waits for.
    durable: u64,
    awaited: u64,
    lifetime_bytes: usize,
    last_change: Instant,
    trusted_until: Instant,
    /// How many inode numbers to ask for next, and whether a caller waits for them.
    reserve: u32,
    lacks_numbers: bool,
    is_ending: bool,
}

pub(crate) enum Step {
    WaitUntil(Instant),
    Send(QueuedChanges, Attribution),
}

impl Queued {
    fn bytes(&self) -> usize {
        self.change.encoded_len() + self.attribution.encoded_len()
    }
}

impl Queue {
    /// For a lease that was asked for at `asked`.
    pub(crate) fn new(asked: Instant, now: Instant) -> Queue {
        Queue {
            changes: VecDeque::new(),
            bytes: 0,
            durable: 0,
            awaited: 0,
            lifetime_bytes: 0,
            last_change: now,
            trusted_until: asked + TRUST,
            reserve: 128,
            lacks_numbers: false,
            is_ending: false,
        }
    }

    /// Whether calls may still be answered under the lease. Once they may not, they never may.
    pub(crate) fn is_usable(&mut self, now: Instant) -> bool {
        self.is_ending |= now >= self.trusted_until || self.lifetime_bytes >= LIFETIME_BYTES_MAX;
        !self.is_ending
    }

    /// Notes that a question which was asked at `asked` found the lease not recalled.
    pub(crate) fn confirm(&mut self, asked: Instant) {
        self.trusted_until = asked + TRUST;
    }

    pub(crate) fn give_back(&mut self) {
        self.is_ending = true;
    }

    pub(crate) fn is_full(&self) -> bool {
        self.changes.len() >= CHANGES_MAX || self.bytes >= BYTES_MAX
    }

    pub(crate) fn ask_for_numbers(&mut self) {
        self.lacks_numbers = true;
    }

    /// The number of the last change that was made.
    pub(crate) fn last(&self) -> u64 {
        self.durable + self.changes.len() as u64
    }

    pub(crate) fn is_durable(&self, number: u64) -> bool {
        number <= self.durable
    }

    /// Has the changes up to `number` sent without delay.
    pub(crate) fn hurry(&mut self, number: u64) {
        self.awaited = self.awaited.max(number);
    }

    /// Adds a change, and returns whether that brings the next step forward.
    pub(crate) fn push(&mut self, queued: Queued) -> bool {
        let bytes = queued.bytes();
        (self.bytes, self.lifetime_bytes) = (self.bytes + bytes, self.lifetime_bytes + bytes);
        self.last_change = queued.at;
        self.changes.push_back(queued);
        [1, QUEUED_CHANGES_MAX].contains(&self.changes.len())
    }

    pub(crate) fn next_step(&mut self, directory: InodeId, now: Instant) -> Step {
        self.is_ending |= now >= self.last_change + IDLE_MAX;
        let due = self.changes.front().map_or(self.last_change + IDLE_MAX, |it| it.at + SEND_DELAY);
        let is_urgent = !self.is_usable(now)
            || self.lacks_numbers
            || self.awaited > self.durable
            || self.changes.len() >= QUEUED_CHANGES_MAX
            || self.is_full();
        if !is_urgent && now < due {
            return Step::WaitUntil(due);
        }
        let (mut call, mut attribution) = (QueuedChanges::default(), Attribution::default());
        let mut bytes = 0;
        for queued in self.changes.iter().take(QUEUED_CHANGES_MAX) {
            if bytes > CALL_BYTES_MAX / 2 {
                break;
            }
            bytes += queued.bytes();
            call.changes.push(queued.change.clone());
            attribution.queued.push(queued.attribution.clone());
        }
        // The changes that stay queued need the lease, and the inode numbers that it has now.
        if call.changes.len() == self.changes.len() {
            call.gives_back = self.is_ending;
            call.reserve = if self.lacks_numbers { self.reserve } else { 0 };
        }
        Step::Send(QueuedChanges { directory: directory.0, ..call }, attribution)
    }

    /// Notes that the first `count` changes are durable.
    pub(crate) fn note_durable(&mut self, count: usize) {
        self.bytes -= self.changes.drain(..count).map(|queued| queued.bytes()).sum::<usize>();
        self.durable += count as u64;
    }

    pub(crate) fn note_numbers(&mut self) {
        (self.lacks_numbers, self.reserve) = (false, (self.reserve * 2).min(LEASED_NUMBERS_MAX));
    }

    /// Gives up the changes that are not durable. If there are any, it returns the inodes of those
    /// that were acknowledged.
    pub(crate) fn abandon(&mut self) -> Option<Vec<InodeId>> {
        self.is_ending = true;
        let acknowledged = self.changes.iter().filter(|queued| queued.is_acknowledged);
        let inodes = acknowledged.flat_map(|queued| queued.touched.clone()).collect();
        (!self.changes.is_empty()).then_some(inodes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue_of(count: usize, at: Instant) -> Queue {
        let mut queue = Queue::new(at, at);
        for _ in 0..count {
            let (change, attribution, touched) = Default::default();
            queue.push(Queued { change, attribution, touched, is_acknowledged: true, at });
        }
        queue
    }

    /// How many changes are sent, whether numbers are asked for, and whether the lease ends.
    fn sent(queue: &mut Queue, now: Instant) -> Option<(usize, bool, bool)> {
        let Step::Send(call, _) = queue.next_step(InodeId(2), now) else { return None };
        queue.note_durable(call.changes.len());
        Some((call.changes.len(), call.reserve > 0, call.gives_back))
    }

    #[test]
    fn changes_are_sent_when_old_or_awaited_and_an_idle_lease_is_given_back() {
        let start = Instant::now();
        let mut queue = queue_of(3, start);
        assert_eq!(sent(&mut queue, start), None);
        assert_eq!(sent(&mut queue, start + SEND_DELAY), Some((3, false, false)));
        assert_eq!(sent(&mut queue, start + IDLE_MAX / 2), None);
        assert_eq!(sent(&mut queue, start + IDLE_MAX), Some((0, false, true)));
        let mut queue = queue_of(3, start);
        queue.hurry(1);
        assert_eq!(sent(&mut queue, start), Some((3, false, false)));
    }

    #[test]
    fn only_the_last_part_of_a_queue_replaces_the_numbers_or_ends_the_lease() {
        let start = Instant::now();
        let mut queue = queue_of(QUEUED_CHANGES_MAX + 1, start);
        queue.ask_for_numbers();
        queue.give_back();
        assert_eq!(sent(&mut queue, start), Some((QUEUED_CHANGES_MAX, false, false)));
        assert_eq!(sent(&mut queue, start), Some((1, true, true)));
    }

    #[test]
    fn a_lease_that_was_not_confirmed_in_time_is_never_trusted_again() {
        let start = Instant::now();
        let mut queue = queue_of(0, start);
        queue.confirm(start + TRUST / 2);
        assert!(queue.is_usable(start + TRUST) && !queue.is_usable(start + 2 * TRUST));
        queue.confirm(start + 2 * TRUST);
        assert!(!queue.is_usable(start + 2 * TRUST));
    }
}
