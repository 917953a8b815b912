//! Gathering a stream's replies into batches.
//!
//! A batch saves system calls and wake-ups. But if a client's 32 callers always got their replies
//! in one batch, they would always call in one too, and the client and the NameNode would take
//! turns at being idle. So a batch holds about half of the calls in flight, and is sent before the
//! others are answered.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;

use futures::{Stream, StreamExt, stream};
use keelfs_proto::limits::CALL_BYTES_MAX;
use keelfs_proto::wire::{Reply, ReplyBatch};
use prost::Message;
use tonic::Status;

/// Halving a smaller batch would cost more than it gains.
const REPLIES_MIN: usize = 16;
const REPLIES_MAX: usize = 64;

/// Batches `replies`, well within the limit on a message's size. `in_flight` counts the calls that
/// have arrived, and this takes off those that are answered.
pub(super) fn in_batches(
    replies: impl Stream<Item = Result<Reply, Status>> + Unpin,
    in_flight: Arc<AtomicUsize>,
) -> impl Stream<Item = Result<ReplyBatch, Status>> {
    let (mut replies, mut must_pause) = (replies.fuse(), false);
    stream::poll_fn(move |context| {
        // tonic sends what it has encoded only once the stream is pending.
        if std::mem::take(&mut must_pause) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let waiting = in_flight.load(Ordering::Relaxed);
        let most = (waiting / 2).clamp(REPLIES_MIN, REPLIES_MAX);
        let (mut batch, mut bytes) = (Vec::with_capacity(waiting.min(most)), 0);
        while batch.len() < most && bytes < CALL_BYTES_MAX {
            match replies.poll_next_unpin(context) {
                Poll::Ready(Some(Ok(reply))) => {
                    bytes += reply.encoded_len();
                    batch.push(reply);
                }
                Poll::Ready(Some(Err(status))) => return Poll::Ready(Some(Err(status))),
                Poll::Ready(None) if batch.is_empty() => return Poll::Ready(None),
                Poll::Pending if batch.is_empty() => return Poll::Pending,
                Poll::Ready(None) | Poll::Pending => break,
            }
        }
        let left = in_flight.fetch_sub(batch.len(), Ordering::Relaxed) - batch.len();
        must_pause = batch.len() == most && left > 0;
        Poll::Ready(Some(Ok(ReplyBatch { replies: batch, added_members: None })))
    })
}
