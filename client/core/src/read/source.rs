//! An open file's map from offsets to replicas, fetched from the NameNode a page at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use keelfs_net::data::Op;
use keelfs_proto::{Error, ErrorKind, NodeId, Result, fail};
use parking_lot::Mutex;

use super::span::BlockSpan;
use crate::context::ClusterContext;
use crate::types::{DataNodeInfo, InodeStatus, Layout, Target};

/// The most spans whose locations are cached. That many take about 4 MiB.
const SPANS_MAX: usize = 16_384;

/// Reads any range of one file. It keeps the locations that it has learnt, but no bytes.
pub struct FileSource {
    pub(super) cluster: Arc<ClusterContext>,
    pub(super) status: InodeStatus,
    /// The committed and flushed bytes when the file was opened.
    pub(super) length: u64,
    /// How to ask for more pages.
    target: Target,
    pages: Mutex<ExtentPages>,
    refuses_changes: AtomicBool,
    /// The bytes that have come from each node.
    pub(super) received: Mutex<BTreeMap<NodeId, (DataNodeInfo, u64)>>,
}

#[derive(Default)]
struct ExtentPages {
    by_start: BTreeMap<u64, Arc<ExtentPage>>,
    /// Each page counts its spans and itself.
    weight: usize,
}

/// The spans from some offset up to `end`.
struct ExtentPage {
    spans: Vec<BlockSpan>,
    end: u64,
}

impl FileSource {
    /// With `until`, the first page ends soon after that offset.
    pub(crate) async fn open(
        cluster: Arc<ClusterContext>,
        target: Target,
        until: Option<u64>,
    ) -> Result<FileSource> {
        let (status, length, page) = locate(&cluster, target, 0, until).await?;
        let source = FileSource { length, ..FileSource::unlocated(cluster, status) };
        source.pages.lock().insert(0, Arc::new(page));
        Ok(source)
    }

    pub(crate) fn unlocated(cluster: Arc<ClusterContext>, status: InodeStatus) -> FileSource {
        let (length, target) = (status.length, Target::inode(status.inode));
        let (pages, refuses_changes, received) = Default::default();
        FileSource { cluster, status, length, target, pages, refuses_changes, received }
    }

    /// Has later pages asked for by `target`, and not by the bare inode. A file that has lost its
    /// last name can be reached only through the session that holds it.
    #[must_use]
    pub fn reached_by(self, target: Target) -> FileSource {
        FileSource { target, ..self }
    }

    /// Makes reads fail rather than locate bytes that were written over since the file's status.
    pub fn refuse_changes(&self) {
        self.refuses_changes.store(true, Ordering::Relaxed);
    }

    /// The committed and flushed bytes when the file was opened.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// The file's status when it was opened, with its flushed bytes counted in the length.
    pub fn readable(&self) -> InodeStatus {
        InodeStatus { length: self.length, ..self.status.clone() }
    }

    /// The first offset from `offset` on that is stored, or if `stored` is false, that is in a
    /// hole. The result is the length if there is no such offset.
    pub async fn seek(&self, mut offset: u64, stored: bool) -> Result<u64> {
        while offset < self.length {
            let page = self.page_at(offset..u64::MAX).await?;
            let first = page.spans.partition_point(|span| span.range().end <= offset);
            for range in page.spans[first..].iter().map(BlockSpan::range) {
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
    pub async fn spans(&self, range: Range<u64>) -> Result<Vec<BlockSpan>> {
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
        *self.pages.lock() = ExtentPages::default();
    }

    /// A page that covers the start of `wanted`.
    async fn page_at(&self, wanted: Range<u64>) -> Result<Arc<ExtentPage>> {
        let offset = wanted.start;
        if let Some(page) = self.pages.lock().covering(offset) {
            return Ok(page);
        }
        let (status, length, page) =
            Box::pin(locate(&self.cluster, self.target.clone(), offset, Some(wanted.end))).await?;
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

impl ExtentPages {
    fn covering(&self, offset: u64) -> Option<Arc<ExtentPage>> {
        let (_, page) = self.by_start.range(..=offset).next_back()?;
        (offset < page.end).then(|| page.clone())
    }

    fn insert(&mut self, start: u64, page: Arc<ExtentPage>) {
        let weight = |page: &Arc<ExtentPage>| page.spans.len() + 1;
        self.weight += weight(&page);
        while self.weight > SPANS_MAX
            && let Some((_, old)) = self.by_start.pop_first()
        {
            self.weight -= weight(&old);
        }
        self.weight -= self.by_start.insert(start, page).as_ref().map_or(0, weight);
    }
}

/// The file's status, its readable length, and the page that starts at `offset`.
async fn locate(
    cluster: &ClusterContext,
    target: Target,
    offset: u64,
    until: Option<u64>,
) -> Result<(InodeStatus, u64, ExtentPage)> {
    let Layout { status, extents, end, tail, nodes } =
        cluster.namenode.locate(target, offset, until).await?;
    let mut page = ExtentPage { spans: BlockSpan::all_of(extents, &nodes), end };
    let mut length = status.length;
    if let Some(mut tail) = BlockSpan::all_of(tail, &nodes).pop() {
        let visible = match Box::pin(visible(cluster, &tail)).await {
            // No live node has the open block, so its flushed length is unknown. Leave the tail
            // out, so that the file's committed bytes can still be read.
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
async fn visible(cluster: &ClusterContext, tail: &BlockSpan) -> Result<u64> {
    // The greatest length from the nodes whose answer may be too short, such as one that was
    // interrupted. It is used if no node gives a sure answer.
    let at_least = &Mutex::new(None);
    let ask = |node: Arc<DataNodeInfo>, _| async move {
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
