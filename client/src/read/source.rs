//! An open file's map from offsets to replicas, fetched from the NameNode a page at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use keelfs_net::data::Op;
use keelfs_proto::wire::{self, BlockRange, Extent, Layout, Locate, Located, Node, Target, query};
use keelfs_proto::{Error, ErrorKind, Result, fail};
use parking_lot::Mutex;

use super::loans;
use crate::client::{Cluster, by_inode};

/// The spans that are kept, which take about 4 MiB.
const SPANS_MAX: usize = 16_384;

/// Where the bytes of one file are.
pub struct Source {
    pub(super) cluster: Arc<Cluster>,
    pub(crate) status: wire::Status,
    /// The committed and flushed bytes when the file was opened.
    pub(crate) length: u64,
    /// How to ask for more pages.
    target: Target,
    pages: Mutex<Pages>,
    pub(super) refuses_changes: AtomicBool,
    /// The bytes that have come from each node.
    pub(super) received: Mutex<BTreeMap<u32, (Node, u64)>>,
}

#[derive(Default)]
struct Pages {
    by_start: BTreeMap<u64, Arc<Page>>,
    /// Each page counts its spans and itself.
    weight: usize,
}

/// The spans from some offset up to `end`.
struct Page {
    spans: Vec<Span>,
    end: u64,
}

/// A range of the file that lies in one block.
#[derive(Clone)]
pub(crate) struct Span {
    pub(crate) extent: Extent,
    pub(crate) replicas: Arc<Replicas>,
}

pub(crate) struct Replicas {
    grant: Bytes,
    /// The good ones, nearest first, and then the doubtful ones.
    nodes: Vec<Arc<Node>>,
    good: usize,
    pub(crate) replication: u32,
    /// The grant may cover a whole replica, and one that is worth borrowing.
    pub(super) may_be_lent: bool,
}

impl Source {
    pub(crate) async fn open(cluster: Arc<Cluster>, target: Target) -> Result<Source> {
        Self::open_until(cluster, target, 0).await
    }

    /// The first page ends soon after `until`, unless that is 0.
    pub(crate) async fn open_until(
        cluster: Arc<Cluster>,
        target: Target,
        until: u64,
    ) -> Result<Source> {
        let (status, length, page) = locate(&cluster, target, 0..until).await?;
        let source = Source { length, ..Source::unlocated(cluster, status) };
        source.pages.lock().insert(0, Arc::new(page));
        Ok(source)
    }

    pub(crate) fn unlocated(cluster: Arc<Cluster>, status: wire::Status) -> Source {
        let (length, target) = (status.length, by_inode(status.inode));
        let (pages, refuses_changes, received) = Default::default();
        Source { cluster, status, length, target, pages, refuses_changes, received }
    }

    pub(crate) fn reached_by(self, target: Target) -> Source {
        Source { target, ..self }
    }

    pub(crate) fn refusing_changes(self) -> Source {
        Source { refuses_changes: true.into(), ..self }
    }

    /// The CRC of each chunk of `range`, which starts on a chunk and has at most 8 MiB.
    pub async fn sums(&self, range: Range<u64>) -> Result<Vec<u8>> {
        super::checksum::sums(self, range).await
    }

    /// The file's status when it was opened, with its flushed bytes counted in the length.
    pub fn readable(&self) -> wire::Status {
        wire::Status { length: self.length, ..self.status.clone() }
    }

    /// The first offset from `offset` on that is stored, or else that is in a hole. It is the
    /// length if there is none.
    pub async fn seek(&self, mut offset: u64, stored: bool) -> Result<u64> {
        while offset < self.length {
            let page = self.page_at(offset..u64::MAX).await?;
            let first = page.spans.partition_point(|span| span.range().end <= offset);
            for range in page.spans[first..].iter().map(Span::range) {
                match stored {
                    true => return Ok(range.start.clamp(offset, self.length)),
                    false if range.start > offset => break,
                    false => offset = range.end,
                }
            }
            if !stored && offset < page.end {
                break;
            }
            offset = page.end;
        }
        Ok(offset.min(self.length))
    }

    /// The stored parts of `range`, cut to fit it. The rest are holes.
    pub(crate) async fn spans(&self, range: Range<u64>) -> Result<Vec<Span>> {
        let (mut spans, mut position) = (Vec::new(), range.start);
        while position < range.end {
            let page = self.page_at(position..range.end).await?;
            let wanted = position..range.end.min(page.end);
            let first = page.spans.partition_point(|span| span.range().end <= wanted.start);
            let inside = page.spans[first..].iter().take_while(|s| s.extent.offset < wanted.end);
            spans.extend(inside.map(|span| span.cut(wanted.clone())));
            position = wanted.end;
        }
        Ok(spans)
    }

    /// Drops what is known, because replicas have moved or blocks have been replaced.
    pub(super) fn forget(&self) {
        *self.pages.lock() = Pages::default();
    }

    /// A page that covers the start of `wanted`.
    async fn page_at(&self, wanted: Range<u64>) -> Result<Arc<Page>> {
        let offset = wanted.start;
        if let Some(page) = self.pages.lock().covering(offset) {
            return Ok(page);
        }
        let (status, length, page) =
            Box::pin(locate(&self.cluster, self.target.clone(), wanted)).await?;
        if self.refuses_changes.load(Ordering::Relaxed)
            && status.overwrites != self.status.overwrites
        {
            fail!(Other, "the file was changed after it was opened");
        } else if length <= offset {
            fail!(Other, "the file was truncated to {length} bytes after it was opened");
        }
        let page = Arc::new(page);
        self.pages.lock().insert(offset, page.clone());
        Ok(page)
    }
}

impl Pages {
    fn covering(&self, offset: u64) -> Option<Arc<Page>> {
        let (_, page) = self.by_start.range(..=offset).next_back()?;
        (offset < page.end).then(|| page.clone())
    }

    fn insert(&mut self, start: u64, page: Arc<Page>) {
        let weight = |page: &Arc<Page>| page.spans.len() + 1;
        self.weight += weight(&page);
        while self.weight > SPANS_MAX
            && let Some((_, old)) = self.by_start.pop_first()
        {
            self.weight -= weight(&old);
        }
        self.weight -= self.by_start.insert(start, page).as_ref().map_or(0, weight);
    }
}

/// The file's status, its readable length, and the page that starts where `wanted` does.
async fn locate(
    cluster: &Cluster,
    target: Target,
    wanted: Range<u64>,
) -> Result<(wire::Status, u64, Page)> {
    let locate = query::Body::Locate(Locate {
        target: Some(target),
        offset: wanted.start,
        until: wanted.end,
    });
    let Layout { status, extents, end, tail, nodes } = cluster.rpc.query(locate).await?;
    let status = status.unwrap_or_default();
    let mut page = Page { spans: Span::all_of(extents, &nodes), end };
    let mut length = status.length;
    if let Some(mut tail) = Span::all_of(tail, &nodes).pop() {
        let visible = match Box::pin(visible(cluster, &tail)).await {
            // Its nodes all count as dead, which should not lock away the file's synced bytes.
            Err(_) if tail.replicas.good == 0 => 0,
            visible => visible?,
        };
        tail.extent.length = visible.saturating_sub(tail.extent.block_offset);
        length += tail.extent.length;
        if page.end == status.length && tail.extent.length > 0 {
            page.spans.push(tail);
            page.end = length;
        }
    }
    Ok((status, length, page))
}

/// How much of an open block its writer has flushed.
async fn visible(cluster: &Cluster, tail: &Span) -> Result<u64> {
    // The most that is known from nodes that cannot give the final answer.
    let at_least = &Mutex::new(None);
    let ask = |node: Arc<Node>, _| async move {
        let (length, error) = match cluster.nodes.call(&node, Op::Visible, &tail.request()).await {
            Ok(reply) if !reply.interrupted() => return Ok(reply.length()),
            Ok(reply) => {
                (Some(reply.length()), Error::new(ErrorKind::Other, "the node was interrupted"))
            }
            // The writer has not set up its pipeline yet.
            Err(error) if error.kind() == ErrorKind::NotFound => (Some(0), error),
            Err(error) => (None, error),
        };
        let mut at_least = at_least.lock();
        *at_least = length.max(*at_least);
        Err(error)
    };
    let nodes = tail.replicas.in_order(cluster);
    let answer = cluster.hedging.first_success(&nodes, &ask).await;
    answer.or_else(|mut errors| {
        let error =
            errors.pop().unwrap_or_else(|| Error::new(ErrorKind::Unavailable, "it has no node"));
        let known = *at_least.lock();
        known.ok_or_else(|| error.context("cannot learn the length of the block being written"))
    })
}

impl Cluster {
    /// The best of a block's `holders` that answers a call soon, if any. `grant` is for reading that block.
    pub(crate) async fn responsive_holder(&self, holders: Vec<Node>, grant: Bytes) -> Option<Node> {
        let (good, nodes) = (holders.len(), holders.into_iter().map(Arc::new).collect());
        let request = &BlockRange { grant: grant.clone(), offset: 0, length: 0 };
        let replicas = Replicas { grant, nodes, good, replication: 0, may_be_lent: false };
        let nodes = replicas.in_order(self);
        let ask = |node: Arc<Node>, _| async move {
            self.nodes.call(&node, Op::Visible, request).await.map(|_| Node::clone(&node))
        };
        let first = self.hedging.first_success(&nodes, &ask);
        tokio::time::timeout(self.hedging.patience_max(), first).await.ok()?.ok()
    }
}

impl Span {
    /// `nodes` describes the nodes that `extents` name.
    pub(crate) fn all_of(extents: impl IntoIterator<Item = Located>, nodes: &[Node]) -> Vec<Span> {
        let mut described = BTreeMap::new();
        let span = |located: Located| {
            let describe = |id: &u32| {
                let find = || nodes.iter().find(|node| node.id == *id).cloned().map(Arc::new);
                described.entry(*id).or_insert_with(find).clone()
            };
            let extent = located.extent.unwrap_or_default();
            let replicas = Replicas {
                nodes: located.nodes.iter().chain(&located.doubtful).filter_map(describe).collect(),
                good: located.nodes.len(),
                grant: located.grant,
                replication: located.replication,
                may_be_lent: extent.block_offset == 0 && extent.length >= loans::BYTES_MIN,
            };
            Span { extent, replicas: Arc::new(replicas) }
        };
        extents.into_iter().map(span).collect()
    }

    pub(crate) fn range(&self) -> Range<u64> {
        self.extent.offset..self.extent.offset + self.extent.length
    }

    /// The part inside `range`, which overlaps the span.
    pub(crate) fn cut(&self, range: Range<u64>) -> Span {
        let offset = self.extent.offset.max(range.start);
        let length = self.range().end.min(range.end) - offset;
        let block_offset = self.extent.block_offset + (offset - self.extent.offset);
        let extent = Extent { offset, length, block_offset, ..self.extent };
        Span { extent, replicas: self.replicas.clone() }
    }

    pub(super) fn request(&self) -> BlockRange {
        let Extent { block_offset: offset, length, .. } = self.extent;
        BlockRange { grant: self.replicas.grant.clone(), offset, length }
    }
}

impl Replicas {
    pub(crate) fn good(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().take(self.good).map(|node| &**node)
    }

    /// The order in which to try the nodes.
    pub(super) fn in_order(&self, cluster: &Cluster) -> Vec<Arc<Node>> {
        let (avoided, mut indexes) = (Avoided::by(cluster), Vec::from_iter(0..self.nodes.len()));
        indexes.sort_by_key(|index| self.rank(*index, &avoided));
        indexes.into_iter().map(|index| self.nodes[index].clone()).collect()
    }

    /// The first node of that order.
    pub(super) fn best(&self, avoided: &Avoided) -> Option<&Arc<Node>> {
        let best = (0..self.nodes.len()).min_by_key(|index| self.rank(*index, avoided));
        best.map(|index| &self.nodes[index])
    }

    /// Less is better: a slow node comes after the other good ones, and one that failed comes last.
    fn rank(&self, index: usize, avoided: &Avoided) -> (bool, bool, bool) {
        let id = self.nodes[index].id;
        (avoided.failed.contains(&id), index >= self.good, avoided.slow.contains(&id))
    }
}

/// The nodes that have lately let a client down.
pub(super) struct Avoided {
    failed: Vec<u32>,
    slow: Vec<u32>,
}

impl Avoided {
    pub(super) fn by(cluster: &Cluster) -> Avoided {
        Avoided { failed: cluster.nodes.suspects(), slow: cluster.hedging.slow_nodes() }
    }
}
