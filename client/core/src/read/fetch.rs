//! Getting a file's bytes from DataNodes.
//!
//! The first attempt asks each nearest node for all its spans in one request. Whatever that does
//! not deliver is fetched span by span, from one replica after another. Both are hedged.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::{Bytes, BytesMut};
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use keelfs_net::data::{Connection, Op};
use keelfs_net::retry::Retry;
use keelfs_proto::checksum::{chunk_end, chunk_start};
use keelfs_proto::limits::READ_RANGES_MAX;
use keelfs_proto::{Error, ErrorKind, NodeId, Result, fail};

use super::source::FileSource;
use super::span::{AvoidedNodes, BlockSpan};
use crate::backoff::BACKOFF;
use crate::datanodes::{Progress, RANGE_PROGRESS};
use crate::types::DataNodeInfo;

/// The most that one call returns, since it is all held in memory.
const READ_BYTES_MAX: u64 = 1 << 30;
/// A hedge asks for its spans one by one, since they may be on different nodes.
const HEDGED_SPANS_AT_ONCE: usize = 16;

impl FileSource {
    /// Reads a range that lies within the file.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_ranges(&[range]).await?.remove(0))
    }

    /// Reads ranges that lie within the file.
    pub(super) async fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let lengths = ranges.iter().map(|range| range.end - range.start);
        if lengths.fold(0, u64::saturating_add) > READ_BYTES_MAX {
            fail!(LimitExceeded, "one call reads at most {READ_BYTES_MAX} bytes into memory");
        }
        let (mut spans, mut counts) = (Vec::new(), Vec::new());
        for range in ranges {
            let more = self.spans(range.clone()).await?;
            counts.push(more.len());
            spans.extend(more);
        }
        let delivered = self.read_from_nearest(&spans).await;
        let mut parts = Vec::with_capacity(spans.len());
        for (span, data) in spans.iter().zip(delivered) {
            let data = match data {
                Some(data) => data,
                None => Box::pin(self.read_with_retries(span.range())).await?,
            };
            parts.push((span.extent.offset, data));
        }
        let mut parts = parts.into_iter();
        let join = |(range, count)| assemble(range, parts.by_ref().take(count).collect());
        Ok(ranges.iter().cloned().zip(counts).map(join).collect())
    }

    /// Reads exactly these parts of these blocks, wherever the file may point by now.
    pub(crate) async fn read_spans(&self, spans: &[BlockSpan]) -> Result<Vec<Bytes>> {
        let mut parts = Vec::with_capacity(spans.len());
        for (span, data) in spans.iter().zip(self.read_from_nearest(spans).await) {
            parts.push(match data {
                Some(data) => data,
                None => self.read_from_any(span.clone(), None).await?,
            });
        }
        Ok(parts)
    }

    async fn read_from_nearest(&self, spans: &[BlockSpan]) -> Vec<Option<Bytes>> {
        let mut by_node = BTreeMap::<NodeId, (&Arc<DataNodeInfo>, Vec<usize>)>::new();
        let avoided = AvoidedNodes::by(&self.cluster);
        for (index, span) in spans.iter().enumerate() {
            if let Some(node) = span.replicas.best(&avoided) {
                by_node.entry(node.id).or_insert((node, Vec::new())).1.push(index);
            }
        }
        let ask = |(node, indexes): (&Arc<DataNodeInfo>, Vec<usize>)| {
            let node = node.clone();
            async move {
                let mut delivered = Vec::new();
                for batch in indexes.chunks(READ_RANGES_MAX) {
                    let wanted: Vec<&BlockSpan> =
                        batch.iter().map(|index| &spans[*index]).collect();
                    // Spans that fail here are read again one by one, which finds the error.
                    let Some(data) = self.read_batch(&node, &wanted).await else { break };
                    delivered.extend(batch.iter().copied().zip(data));
                }
                delivered
            }
        };
        let asked: Vec<_> = by_node.into_values().map(ask).collect();
        let mut delivered = vec![None; spans.len()];
        for (index, data) in join_all(asked).await.into_iter().flatten() {
            delivered[index] = Some(data);
        }
        delivered
    }

    /// Reads spans with one request to `node`, or from their other replicas if that lags.
    async fn read_batch(&self, node: &DataNodeInfo, spans: &[&BlockSpan]) -> Option<Vec<Bytes>> {
        let progress = Progress::default();
        let first = pin!(async { Ok(self.read_from(node, spans, &progress).await.ok()) });
        let hedge = || self.read_elsewhere(spans, node.id);
        self.cluster.hedging.race(node.id, first, &progress, hedge).await.ok().flatten()
    }

    fn read_elsewhere(
        &self,
        spans: &[&BlockSpan],
        node: NodeId,
    ) -> BoxFuture<'_, Result<Option<Vec<Bytes>>, Vec<Error>>> {
        let reads: Vec<_> = spans
            .iter()
            .map(|span| self.read_from_any(BlockSpan::clone(span), Some(node)))
            .collect();
        let parts = stream::iter(reads).buffered(HEDGED_SPANS_AT_ONCE).try_collect::<Vec<_>>();
        parts.map(|parts| parts.map(Some).map_err(|error| vec![error])).boxed()
    }

    /// Tries every replica, and asks the NameNode again between rounds.
    async fn read_with_retries(&self, range: Range<u64>) -> Result<Bytes> {
        let mut retry = Retry::new(BACKOFF, self.cluster.config().timeout);
        let mut fresh = false;
        loop {
            let attempt = async {
                let mut parts = Vec::new();
                for span in self.spans(range.clone()).await? {
                    parts.push((span.extent.offset, self.read_from_any(span, None).await?));
                }
                Ok::<_, Error>(assemble(range.clone(), parts))
            };
            let error = match attempt.await {
                Ok(data) => return Ok(data),
                Err(error) => error,
            };
            // If the locations were just fetched, another attempt can help only if the error was a
            // node that is down.
            let settled = fresh && error.kind() != ErrorKind::Unavailable;
            if settled || !retry.pause().await {
                return Err(error);
            }
            self.forget();
            fresh = true;
        }
    }

    /// `except` is a node that is being asked already.
    fn read_from_any(
        &self,
        span: BlockSpan,
        except: Option<NodeId>,
    ) -> BoxFuture<'_, Result<Bytes>> {
        Box::pin(async move {
            let mut nodes = span.replicas.in_order(&self.cluster);
            nodes.retain(|node| Some(node.id) != except);
            let ask = |node, progress| self.read_replica(node, &span, progress);
            let errors = match self.cluster.hedging.first_success(&nodes, &ask).await {
                Ok(data) => return Ok(data),
                Err(errors) => errors,
            };
            // Replicas that are damaged in different chunks still add up to the right bytes.
            let damaged = errors.iter().filter(|error| error.kind() == ErrorKind::Corrupt).count();
            if let Some(middle) = middle_chunk(&span).filter(|_| damaged > 1) {
                let first = self.read_from_any(span.cut(0..middle), except).await?;
                let second = self.read_from_any(span.cut(middle..u64::MAX), except).await?;
                return Ok([first, second].concat().into());
            }
            Err(unreadable(&span, &errors))
        })
    }

    /// Reads one span, and has the node check its replica if the bytes are bad.
    async fn read_replica(
        &self,
        node: Arc<DataNodeInfo>,
        span: &BlockSpan,
        progress: Progress,
    ) -> Result<Bytes> {
        let error = match self.read_from(&node, &[span], &progress).await {
            Ok(mut data) => return Ok(data.remove(0)),
            Err(error) => error,
        };
        tracing::warn!(block = span.extent.block.0, %error, "cannot read a replica");
        if error.kind() == ErrorKind::Corrupt {
            // The node checks for itself, since the wire may be to blame. The read goes on whatever
            // it finds.
            let _ = self.cluster.nodes.call(&node, Op::Verify, &span.request()).await;
        }
        Err(error)
    }

    async fn read_from(
        &self,
        node: &DataNodeInfo,
        spans: &[&BlockSpan],
        progress: &Progress,
    ) -> Result<Vec<Bytes>> {
        let exchange = |mut connection: Connection| async move {
            connection.request_ranges(spans.iter().map(|span| span.request()).collect()).await?;
            let mut data = Vec::with_capacity(spans.len());
            for BlockSpan { extent, .. } in spans {
                let (offset, length) = (extent.block_offset, extent.length);
                data.push(connection.receive_range_counting(offset, length, progress).await?);
                progress.fetch_add(RANGE_PROGRESS, Ordering::Relaxed);
            }
            Ok((data, connection))
        };
        let data = match self.read_short_circuit(node, spans, progress).await? {
            Some(data) => data,
            None => self.cluster.nodes.exchange(node, exchange).await?,
        };
        let bytes: usize = data.iter().map(Bytes::len).sum();
        self.received.lock().entry(node.id).or_insert_with(|| (node.clone(), 0)).1 += bytes as u64;
        Ok(data)
    }

    /// Reads the spans from the files of `node`'s replicas. `None` leaves them all to the node.
    async fn read_short_circuit(
        &self,
        node: &DataNodeInfo,
        spans: &[&BlockSpan],
        progress: &Progress,
    ) -> Result<Option<Vec<Bytes>>> {
        if !spans.iter().all(|span| span.replicas.may_short_circuit) {
            return Ok(None);
        }
        let (cache, nodes) = (&self.cluster.short_circuit, &self.cluster.nodes);
        let mut parts = Vec::with_capacity(spans.len());
        for span in spans {
            match cache.read(nodes, node, (span.extent, &span.replicas.grant), progress).await? {
                Some(data) => parts.push(data),
                None => return Ok(None),
            }
        }
        Ok(Some(parts))
    }
}

/// The bytes of `range`, given the parts of it that are stored.
fn assemble(range: Range<u64>, mut parts: Vec<(u64, Bytes)>) -> Bytes {
    let length = (range.end - range.start) as usize;
    if parts.len() == 1 && parts[0].1.len() == length {
        return parts.remove(0).1;
    }
    let mut whole = BytesMut::with_capacity(length);
    for (offset, data) in parts {
        whole.resize((offset - range.start) as usize, 0);
        whole.extend_from_slice(&data);
    }
    whole.resize(length, 0);
    whole.freeze()
}

/// The file offset of a chunk boundary near the middle of a span, if it crosses any.
fn middle_chunk(span: &BlockSpan) -> Option<u64> {
    let (start, length) = (span.extent.block_offset, span.extent.length);
    let middle = chunk_start(start + length / 2).max(chunk_end(start + 1));
    (middle < start + length).then(|| span.extent.offset + (middle - start))
}

fn unreadable(span: &BlockSpan, errors: &[Error]) -> Error {
    let any = |kind| errors.iter().any(|error| error.kind() == kind).then_some(kind);
    let kind = any(ErrorKind::Unavailable).or(any(ErrorKind::Unauthenticated));
    let causes: Vec<String> = errors.iter().map(Error::to_string).collect();
    let causes = if causes.is_empty() { "no node has it".into() } else { causes.join("; ") };
    let (block, offset) = (span.extent.block, span.extent.offset);
    let message = format!("no good replica of block {block}, at offset {offset}: {causes}");
    Error::new(kind.unwrap_or(ErrorKind::Corrupt), message)
}
