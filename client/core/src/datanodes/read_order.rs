//! Making the windows of one reader reach the kernel in order.
//!
//! A reader fetches two or more windows at once. From the page cache, that puts two processors to
//! work. From a disk, the kernel would see reads that jump back and forth, and would read ahead
//! less and in small pages, at several times the CPU. So on a replica that is cold, a read waits
//! for the one that ends where it starts. Reads of unrelated ranges never wait for each other.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

/// The ends of the reads of one replica that are queued or running.
#[derive(Default)]
pub(super) struct ReadOrder {
    ends: Mutex<Vec<u64>>,
    finished: Condvar,
}

/// A read's place in the order, until it is dropped.
pub(super) struct Place {
    order: Arc<ReadOrder>,
    range: Range<u64>,
}

impl ReadOrder {
    pub(super) fn join(self: &Arc<Self>, range: Range<u64>) -> Place {
        self.ends.lock().push(range.end);
        Place { order: self.clone(), range }
    }
}

impl Place {
    /// Blocks while another read ends where this one starts.
    pub(super) fn wait(&self) {
        let is_behind = |ends: &mut Vec<u64>| ends.contains(&self.range.start);
        if !self.range.is_empty() {
            self.order.finished.wait_while(&mut self.order.ends.lock(), is_behind);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut ends = self.order.ends.lock();
        let at = ends.iter().position(|end| *end == self.range.end).expect("it has joined");
        ends.swap_remove(at);
        self.order.finished.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adjacent_reads_run_in_order_and_others_do_not_wait() {
        let (order, done) = (Arc::<ReadOrder>::default(), &Mutex::new(Vec::new()));
        let places = [0..10, 10..20, 20..30].map(|range| order.join(range));
        order.join(31..40).wait();
        std::thread::scope(|scope| {
            for place in places.into_iter().rev() {
                scope.spawn(move || {
                    place.wait();
                    done.lock().push(place.range.start);
                });
            }
        });
        assert_eq!(*done.lock(), [0, 10, 20]);
    }
}
