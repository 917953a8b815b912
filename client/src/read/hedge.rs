//! Hedged reads: when one replica is slow to deliver, the next is asked too, and the first to finish wins.
//!
//! A read is judged by its progress and not by its total time, so one rule serves reads of any size: it
//! *lags* when a whole period of the client's *patience* brings less than [`PROGRESS_MIN`] bytes. A node
//! that loses to a hedge is read last for a while. If the first node wins after all, the delay was not
//! its fault: the network or the client itself is busy, and hedges only add to that load. So each such
//! wasted hedge doubles the patience, and each prompt read takes a little off again. Over a slow link
//! this settles at about one wasted hedge in forty reads.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use keelfs_proto::limits::HEDGE_AFTER_DEFAULT;
use keelfs_proto::wire::Node;
use keelfs_proto::{Error, Result};
use parking_lot::Mutex;

/// At the default patience this is 10 MiB a second, a tenth of what a hard disk gives.
const PROGRESS_MIN: u64 = 1 << 20;
/// Each range of a request counts as this much progress besides its bytes, since it may cost a seek.
pub(super) const RANGE_PROGRESS: u64 = 128 * 1024;
/// The patience grows to at most this many times `hedge_after`.
const BACKOFF_MAX: u32 = 32;
/// Each prompt read shortens the patience by this part of it.
const RECOVERY_DIVISOR: u32 = 64;
/// A node that stays slow then costs a reader a hundredth of its time, at the default patience.
const SLOW_PERIOD: Duration = Duration::from_secs(10);

/// The bytes that one attempt has received so far.
pub(super) type Progress = Arc<AtomicU64>;

/// What a client has learnt from its hedged reads.
pub(crate) struct Hedging {
    hedge_after: Duration,
    history: Mutex<History>,
}

struct History {
    patience: Duration,
    /// The nodes that have lost to a hedge, and when.
    slow_nodes: Vec<(u32, Instant)>,
}

impl Hedging {
    /// `hedge_after_ms` is the cluster's setting, or 0 from a NameNode that has none.
    pub(crate) fn new(hedge_after_ms: u64) -> Hedging {
        let hedge_after = match hedge_after_ms {
            0 => HEDGE_AFTER_DEFAULT,
            millis => Duration::from_millis(millis),
        };
        let history = History { patience: hedge_after, slow_nodes: Vec::new() };
        Hedging { hedge_after, history: Mutex::new(history) }
    }

    /// The nodes that have lately been slower than another replica.
    pub(super) fn slow_nodes(&self) -> Vec<u32> {
        let slow_nodes = &mut self.history.lock().slow_nodes;
        slow_nodes.retain(|(_, since)| since.elapsed() < SLOW_PERIOD);
        slow_nodes.iter().map(|(node, _)| *node).collect()
    }

    pub(super) fn patience_max(&self) -> Duration {
        BACKOFF_MAX * self.hedge_after
    }

    /// Asks the nodes in order until one succeeds. The next is asked when the last has failed or lags.
    /// If none succeeds, the errors of all are returned.
    pub(super) fn first_success<'a, T, A, F>(
        &'a self,
        nodes: &'a [Arc<Node>],
        ask: &'a A,
    ) -> BoxFuture<'a, Result<T, Vec<Error>>>
    where
        T: Send + 'a,
        A: Fn(Arc<Node>, Progress) -> F + Sync,
        F: Future<Output = Result<T>> + Send + 'a,
    {
        Box::pin(async move {
            let Some((node, others)) = nodes.split_first() else { return Err(Vec::new()) };
            let progress = Progress::default();
            let first = pin!(ask(node.clone(), progress.clone()));
            self.race(node.id, first, &progress, || self.first_success(others, ask)).await
        })
    }

    /// Runs `first`, which reads from `node`, and starts `hedge` if that fails or lags.
    pub(super) async fn race<'a, T>(
        &self,
        node: u32,
        mut first: Pin<&mut impl Future<Output = Result<T>>>,
        progress: &AtomicU64,
        hedge: impl FnOnce() -> BoxFuture<'a, Result<T, Vec<Error>>>,
    ) -> Result<T, Vec<Error>> {
        let with_error = |error, others: Vec<Error>| [vec![error], others].concat();
        // `first` is polled first, so a read that need not wait sets no timer.
        let lagged = tokio::select! {
            biased;
            outcome = &mut first => Err(outcome),
            patience = self.lag(progress) => Ok(patience),
        };
        let patience = match lagged {
            Ok(patience) => patience,
            Err(Ok(value)) => {
                self.note_prompt_read();
                return Ok(value);
            }
            Err(Err(error)) => return hedge().await.map_err(|others| with_error(error, others)),
        };
        let mut hedge = hedge();
        let error = tokio::select! {
            biased;
            outcome = &mut first => match outcome {
                Ok(value) => {
                    self.note_wasted_hedge(patience);
                    return Ok(value);
                }
                Err(error) => error,
            },
            outcome = &mut hedge => return match outcome {
                Ok(value) => {
                    self.note_slow_node(node);
                    Ok(value)
                }
                Err(others) => first.await.map_err(|error| with_error(error, others)),
            },
        };
        hedge.await.map_err(|others| with_error(error, others))
    }

    /// Returns once a read lags, with the patience that it was given.
    async fn lag(&self, progress: &AtomicU64) -> Duration {
        let (patience, mut counted) = (self.history.lock().patience, 0);
        loop {
            let began = Instant::now();
            tokio::time::sleep(patience).await;
            let before = std::mem::replace(&mut counted, progress.load(Ordering::Relaxed));
            // If this process has itself stood still, the node is not to blame.
            if counted - before < PROGRESS_MIN && began.elapsed() < 2 * patience {
                return patience;
            }
        }
    }

    fn note_prompt_read(&self) {
        let patience = &mut self.history.lock().patience;
        *patience = (*patience - *patience / RECOVERY_DIVISOR).max(self.hedge_after);
    }

    /// Reads that ran side by side with the same `patience` double it only once.
    fn note_wasted_hedge(&self, patience: Duration) {
        let current = &mut self.history.lock().patience;
        *current = (2 * patience).min(self.patience_max()).max(*current);
    }

    fn note_slow_node(&self, node: u32) {
        let slow_nodes = &mut self.history.lock().slow_nodes;
        slow_nodes.retain(|(other, _)| *other != node);
        slow_nodes.push((node, Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use keelfs_proto::{ErrorKind, fail};
    use tokio::sync::Notify;

    use super::*;

    fn nodes(count: u32) -> Vec<Arc<Node>> {
        (0..count).map(|id| Arc::new(Node { id, ..Node::default() })).collect()
    }

    #[tokio::test]
    async fn silent_and_failing_nodes_are_passed_over_and_only_the_silent_count_as_slow() {
        let hedging = Hedging::new(10);
        let ask = |node: Arc<Node>, _| async move {
            match node.id {
                0 | 2 => std::future::pending().await,
                1 => fail!(NotFound, "no replica"),
                id => Ok(id),
            }
        };
        assert_eq!(hedging.first_success(&nodes(5), &ask).await.unwrap(), 3);
        assert_eq!(hedging.slow_nodes(), [2, 0]);
        let errors = hedging.first_success(&nodes(2)[1..], &ask).await.unwrap_err();
        assert_eq!(Vec::from_iter(errors.iter().map(Error::kind)), [ErrorKind::NotFound]);
    }

    #[tokio::test]
    async fn a_wasted_hedge_doubles_the_patience_and_prompt_reads_restore_it() {
        let (hedging, hedged) = (Hedging::new(10), &Notify::new());
        let ask = |node: Arc<Node>, _| async move {
            if node.id == 1 {
                hedged.notify_one();
                std::future::pending::<()>().await;
            }
            hedged.notified().await;
            Ok(node.id)
        };
        assert_eq!(hedging.first_success(&nodes(2), &ask).await.unwrap(), 0);
        let patience = || hedging.history.lock().patience.as_millis();
        assert_eq!((patience(), hedging.slow_nodes()), (20, vec![]));
        for _ in 0..50 {
            hedged.notify_one();
            hedging.first_success(&nodes(2), &ask).await.unwrap();
        }
        assert_eq!(patience(), 10);
    }
}
