//! Hedged reads: when one replica is slow to deliver, the next is asked too, and the first to
//! finish wins.
//!
//! # The problem
//!
//! A DataNode freezes, or its disk stalls. Its connections stay open, so a reader that waited for
//! an error would wait for all of `io_timeout`, though two other nodes have the same bytes.
//!
//! # When a read is hedged
//!
//! A read is judged by its progress and not by its total time, so one rule serves reads of any
//! size. The read *lags* when a whole period of the *hedge threshold* brings less than
//! [`PROGRESS_MIN`] bytes. The next replica is then asked, while the first request goes on. If the
//! second lags too, the third is asked, and so on. A request that fails starts the next at once.
//!
//! Say that the threshold is 100 ms and node A has frozen. After 100 ms the reader also asks node
//! B, which answers in 2 ms. A has lost to a hedge, and for [`SLOW_PERIOD`] it is tried after the
//! other good replicas. So the reader pays the 100 ms once in that period, and not for every read.
//!
//! # Why the threshold adapts
//!
//! If the client's own link is slow, every read lags, whichever node it asks. Hedges then only add
//! to the load, and the first node still wins. So each such *wasted* hedge doubles the threshold,
//! up to [`BACKOFF_MAX`] times the cluster's `hedge_after`, and each prompt read takes a little off
//! again. Over a slow link this settles at about one wasted hedge in forty reads.
//!
//! # Invariants
//!
//! - A hedge never makes a read fail. An error is returned only when every replica has failed.
//! - A read that completes without waiting sets no timer.
//! - A pause of this process is not held against a node.
//! - The request that loses is dropped together with its connection, so no late reply can be taken
//!   for that of another request.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use keelfs_os::clock;
use keelfs_proto::{Error, NodeId, Result};
use parking_lot::Mutex;

use crate::types::DataNodeInfo;

/// A read lags if it receives fewer bytes than this within the hedge threshold. At the default
/// threshold that is 10 MiB a second, a tenth of what a hard disk gives.
const PROGRESS_MIN: u64 = 1 << 20;
/// Each range of a request counts as this much progress besides its bytes, since it may cost a
/// seek.
pub(crate) const RANGE_PROGRESS: u64 = 128 * 1024;
/// The threshold grows to at most this many times `hedge_after`.
const BACKOFF_MAX: u32 = 32;
/// Each prompt read shortens the threshold by this part of it.
const RECOVERY_DIVISOR: u32 = 64;
/// How long a node that has lost to a hedge is tried after the others. At the default threshold, a
/// node that stays slow thus costs a reader a hundredth of its time.
const SLOW_PERIOD: Duration = Duration::from_secs(10);

/// The bytes that one attempt has received so far.
pub(crate) type Progress = Arc<AtomicU64>;

/// What a client has learnt from its hedged reads.
pub(crate) struct Hedging {
    hedge_after: Duration,
    history: Mutex<HedgeHistory>,
}

struct HedgeHistory {
    threshold: Duration,
    /// The nodes that have lost to a hedge, and when.
    slow_nodes: Vec<(NodeId, Instant)>,
}

impl Hedging {
    pub(crate) fn new(hedge_after: Duration) -> Hedging {
        let history = HedgeHistory { threshold: hedge_after, slow_nodes: Vec::new() };
        Hedging { hedge_after, history: Mutex::new(history) }
    }

    /// The nodes that have lately been slower than another replica.
    pub(crate) fn slow_nodes(&self) -> Vec<NodeId> {
        let slow_nodes = &mut self.history.lock().slow_nodes;
        slow_nodes.retain(|(_, since)| clock::since(*since) < SLOW_PERIOD);
        slow_nodes.iter().map(|(node, _)| *node).collect()
    }

    pub(crate) fn threshold_max(&self) -> Duration {
        BACKOFF_MAX * self.hedge_after
    }

    /// Asks the nodes in order until one succeeds. The next is asked when the last has failed or
    /// lags. If none succeeds, the errors of all are returned.
    pub(crate) fn first_success<'a, T, A, F>(
        &'a self,
        nodes: &'a [Arc<DataNodeInfo>],
        ask: &'a A,
    ) -> BoxFuture<'a, Result<T, Vec<Error>>>
    where
        T: Send + 'a,
        A: Fn(Arc<DataNodeInfo>, Progress) -> F + Sync,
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
    pub(crate) async fn race<'a, T>(
        &self,
        node: NodeId,
        mut first: Pin<&mut impl Future<Output = Result<T>>>,
        progress: &AtomicU64,
        hedge: impl FnOnce() -> BoxFuture<'a, Result<T, Vec<Error>>>,
    ) -> Result<T, Vec<Error>> {
        let with_error = |error, others: Vec<Error>| [vec![error], others].concat();
        // `first` is polled first, so a read that need not wait sets no timer.
        let lagged = tokio::select! {
            biased;
            outcome = &mut first => Err(outcome),
            threshold = self.lag(progress) => Ok(threshold),
        };
        let threshold = match lagged {
            Ok(threshold) => threshold,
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
                    self.note_wasted_hedge(threshold);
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

    /// Returns once a read lags, with the threshold that it was given.
    async fn lag(&self, progress: &AtomicU64) -> Duration {
        let (threshold, mut counted) = (self.history.lock().threshold, 0);
        loop {
            let began = clock::now();
            tokio::time::sleep(threshold).await;
            let before = std::mem::replace(&mut counted, progress.load(Ordering::Relaxed));
            // If this process has itself stood still, the node is not to blame.
            if counted - before < PROGRESS_MIN && clock::since(began) < 2 * threshold {
                return threshold;
            }
        }
    }

    fn note_prompt_read(&self) {
        let threshold = &mut self.history.lock().threshold;
        *threshold = (*threshold - *threshold / RECOVERY_DIVISOR).max(self.hedge_after);
    }

    /// Reads that ran side by side with the same `threshold` double it only once.
    fn note_wasted_hedge(&self, threshold: Duration) {
        let current = &mut self.history.lock().threshold;
        *current = (2 * threshold).min(self.threshold_max()).max(*current);
    }

    fn note_slow_node(&self, node: NodeId) {
        let slow_nodes = &mut self.history.lock().slow_nodes;
        slow_nodes.retain(|(other, _)| *other != node);
        slow_nodes.push((node, clock::now()));
    }
}

#[cfg(test)]
mod tests {
    use keelfs_proto::{ErrorKind, fail};
    use tokio::sync::Notify;

    use super::*;

    fn nodes(count: u32) -> Vec<Arc<DataNodeInfo>> {
        (0..count)
            .map(|id| Arc::new(DataNodeInfo { id: NodeId(id), ..DataNodeInfo::default() }))
            .collect()
    }

    #[tokio::test]
    async fn silent_and_failing_nodes_are_passed_over_and_only_the_silent_count_as_slow() {
        let hedging = Hedging::new(Duration::from_millis(10));
        let ask = |node: Arc<DataNodeInfo>, _| async move {
            match node.id.0 {
                0 | 2 => std::future::pending().await,
                1 => fail!(NotFound, "no replica"),
                id => Ok(id),
            }
        };
        assert_eq!(hedging.first_success(&nodes(5), &ask).await.unwrap(), 3);
        assert_eq!(hedging.slow_nodes(), [2, 0].map(NodeId));
        let errors = hedging.first_success(&nodes(2)[1..], &ask).await.unwrap_err();
        assert_eq!(Vec::from_iter(errors.iter().map(Error::kind)), [ErrorKind::NotFound]);
    }

    #[tokio::test]
    async fn a_wasted_hedge_doubles_the_threshold_and_prompt_reads_restore_it() {
        let (hedging, hedged) = (Hedging::new(Duration::from_millis(10)), &Notify::new());
        let ask = |node: Arc<DataNodeInfo>, _| async move {
            if node.id.0 == 1 {
                hedged.notify_one();
                std::future::pending::<()>().await;
            }
            hedged.notified().await;
            Ok(node.id.0)
        };
        assert_eq!(hedging.first_success(&nodes(2), &ask).await.unwrap(), 0);
        let threshold = || hedging.history.lock().threshold.as_millis();
        assert_eq!((threshold(), hedging.slow_nodes()), (20, vec![]));
        for _ in 0..50 {
            hedged.notify_one();
            hedging.first_success(&nodes(2), &ask).await.unwrap();
        }
        assert_eq!(threshold(), 10);
    }
}
