//! Moving parts of a file into new blocks, for compaction and for a change of replication.
//!
//! A move takes effect only where the file still maps to the bytes that were copied, so an
//! overwrite at the same time wins.

use keelfs_proto::limits::{REWRITE_STEP_BYTES, REWRITE_STEP_EXTENTS};
use keelfs_proto::wire::{Move, Relocate, change};
use keelfs_proto::{Result, fail};

use super::{Lane, Run};
use crate::read::{Source, Span};

/// Divides spans into steps, cutting those that are too long.
pub(crate) fn steps(spans: impl IntoIterator<Item = Span>) -> Vec<Vec<Span>> {
    let (mut steps, mut room) = (Vec::<Vec<Span>>::new(), 0);
    for span in spans {
        let mut rest = span.range();
        while !rest.is_empty() {
            if room == 0 || steps.last().is_some_and(|step| step.len() == REWRITE_STEP_EXTENTS) {
                steps.push(Vec::new());
                room = REWRITE_STEP_BYTES;
            }
            let part = span.cut(rest.start..rest.end.min(rest.start + room));
            rest.start += part.extent.length;
            room -= part.extent.length;
            steps.last_mut().expect("one was pushed").push(part);
        }
    }
    steps
}

/// Moves one step, unless the new bytes would be on fewer than `copies_min` nodes.
pub(crate) async fn relocate(
    lane: &Lane,
    source: &Source,
    spans: &[Span],
    copies_min: usize,
) -> Result<()> {
    let mut data = source.read_spans(spans).await?.into_iter();
    let run = |adjoining: &[Span]| Run {
        offset: adjoining[0].extent.offset,
        parts: data.by_ref().take(adjoining.len()).collect(),
    };
    let runs = spans.chunk_by(|one, next| one.range().end == next.range().start).map(run).collect();
    let stored = lane.store(runs).await?;
    if stored.copies() < copies_min {
        fail!(Unavailable, "too few DataNodes take writes to keep {copies_min} copies");
    }
    let mut moves = Vec::new();
    for new in &stored.extents {
        let range = new.offset..new.offset + new.length;
        let first = spans.partition_point(|span| span.range().end <= range.start);
        for span in spans[first..].iter().take_while(|span| span.extent.offset < range.end) {
            let from = span.cut(range.clone()).extent;
            let block_offset = new.block_offset + (from.offset - new.offset);
            moves.push(Move { from: Some(from), block: new.block, block_offset });
        }
    }
    for moves in moves.chunks(REWRITE_STEP_EXTENTS).map(Vec::from) {
        let relocate = Relocate {
            session: lane.session.id,
            inode: source.status.inode,
            moves,
            replication: lane.replication,
        };
        lane.session.change::<()>(change::Body::Relocate(relocate)).await?;
    }
    Ok(())
}
