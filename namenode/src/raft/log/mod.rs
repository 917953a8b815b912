//! The Raft log on disk. Entries, votes, truncations and purges are all records that are appended.
//!
//! One thread writes them. Whatever queues up during a sync shares the next, which is the group
//! commit.

mod files;
mod index;
mod reserve;
mod segment;
#[cfg(test)]
mod tests;

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;

use files::{Segments, Tail};
use index::Index;
use keelfs_disk::Disk;
use keelfs_net::threads::blocking;
use keelfs_os::channel::{Receiver, Sender, channel};
use keelfs_os::sync::Mutex;
use keelfs_os::thread::Thread;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use prost::Message;
use tokio::sync::oneshot;

use super::codec::{self, Entry, LogId, Vote};
use super::types::Types;
use crate::schema::{LogEntry, Purge, Record, record};

pub(super) use files::{read_records, segment_paths};
pub(crate) use reserve::Reserve;
pub(super) use reserve::is_disk_full;
#[cfg(feature = "fuzz")]
pub(super) use segment::segment_of;
pub(super) use segment::{MAGIC, segment_bytes};

/// A batch of entries for a follower ends with the entry that takes it past this size.
const REPLICATION_BYTES: usize = 2 << 20;

pub(crate) struct Log {
    reader: Reader,
    /// The queue to the writer thread. Its length is bounded by the calls in flight, each of which
    /// waits for its entry.
    jobs: Sender<Job>,
}

#[derive(Clone)]
pub(crate) struct Reader {
    index: Arc<Mutex<Index>>,
    segments: Segments,
}

struct Job {
    records: Vec<record::Body>,
    done: Box<dyn FnOnce(io::Result<()>) + Send>,
}

impl Log {
    pub(super) fn open(disk: &Disk, dir: &Path, may_be_new: bool) -> io::Result<Log> {
        let (index, tail) = Segments::recover(disk, dir, may_be_new)?;
        tail.segments().reserve.refill();
        let reader =
            Reader { index: Arc::new(Mutex::new(index)), segments: tail.segments().clone() };
        let ((jobs, queue), index) = (channel(), reader.index.clone());
        Thread::named("edit log").spawn(move || write_jobs(tail, &index, &queue))?;
        Ok(Log { reader, jobs })
    }

    /// The last entry that is only in a checkpoint.
    pub(super) fn purged(&self) -> Option<LogId> {
        self.reader.index.lock().purge.and_then(|purge| purge.up_to).map(Into::into)
    }

    pub(super) fn reserve(&self) -> Arc<Reserve> {
        self.reader.segments.reserve.clone()
    }

    fn submit(
        &self,
        records: Vec<record::Body>,
        done: impl FnOnce(io::Result<()>) + Send + 'static,
    ) -> io::Result<()> {
        self.jobs.send(Job { records, done: Box::new(done) }).map_err(|_| stopped())
    }

    /// Returns when the records, and all before them, are durable.
    async fn write(&self, records: Vec<record::Body>) -> io::Result<()> {
        let (done, result) = oneshot::channel();
        self.submit(records, |result| drop(done.send(result)))?;
        result.await.map_err(|_| stopped())?
    }
}

fn stopped() -> io::Error {
    io::Error::other("an earlier write to the log failed")
}

/// The writer thread: writes the queued jobs in batches, with one sync for each batch. It stops at
/// the first failure, because a repeated sync can report success although the bytes were lost.
fn write_jobs(mut tail: Tail, index: &Mutex<Index>, queue: &Receiver<Job>) {
    let reserve = tail.segments().reserve.clone();
    while let Some(first) = next_job(queue, &reserve) {
        let jobs = [first].into_iter().chain(queue.try_iter());
        let (records, waiting): (Vec<_>, Vec<_>) = jobs.map(|job| (job.records, job.done)).unzip();
        let result = write_batch(&mut tail, index, records.into_iter().flatten());
        let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
        waiting.into_iter().for_each(|done| done(result.as_ref().map_err(copy).copied()));
        if result.is_err() {
            return;
        }
    }
}

/// Waits for the next job, or returns `None` once the log is closed. While the disk is full, it
/// keeps trying to refill the reserve.
fn next_job(queue: &Receiver<Job>, reserve: &Reserve) -> Option<Job> {
    while reserve.is_full() {
        reserve.refill();
        match queue.recv_timeout(reserve::RETRY_PAUSE) {
            Err(RecvTimeoutError::Timeout) => {}
            received => return received.ok(),
        }
    }
    queue.recv().ok()
}

fn write_batch(
    tail: &mut Tail,
    index: &Mutex<Index>,
    records: impl Iterator<Item = record::Body>,
) -> io::Result<()> {
    let (mut written, mut first_segment) = (Vec::new(), None);
    for mut body in records {
        if let record::Body::Purge(purge) = &mut body {
            // Write the vote again, since the purge may remove the segment that holds it.
            let vote = index.lock().vote;
            let kept = index.lock().segment_after(purge.up_to.unwrap_or_default().index);
            let pending =
                written.first().map(|(_, position): &(_, index::Position)| position.segment);
            purge.first_segment =
                (*first_segment.insert(kept.or(pending).unwrap_or(tail.number))).into();
            vote.map(|vote| tail.push(&Record { body: Some(record::Body::Vote(vote)) }))
                .transpose()?;
        }
        let record = Record { body: Some(body) };
        let position = tail.push(&record)?;
        written.extend(record.body.map(|body| (body, position)));
    }
    tail.sync()?;
    let mut index = index.lock();
    written.iter().for_each(|(body, position)| index.absorb(body, *position));
    drop(index);
    first_segment.map_or(Ok(()), |first| tail.segments().remove_before(first))
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Reader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let all = self.reader.index.lock().range();
        let last = self.reader.read(all.end.saturating_sub(1)..all.end, usize::MAX).await?.pop();
        let last_purged_log_id = self.purged();
        Ok(LogState {
            last_log_id: last.map(|entry| entry.log_id).or(last_purged_log_id),
            last_purged_log_id,
        })
    }

    async fn get_log_reader(&mut self) -> Reader {
        self.reader.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write(vec![record::Body::Vote((*vote).into())]).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let mut index = self.reader.index.lock();
        let entries =
            entries.into_iter().map(LogEntry::from).inspect(|entry| index.stage(entry.clone()));
        self.submit(entries.map(record::Body::Entry).collect(), |result| {
            callback.io_completed(result)
        })
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.write(vec![record::Body::TruncateFrom(last.map_or(0, |last| last.index + 1))]).await
    }

    async fn purge(&mut self, up_to: LogId) -> io::Result<()> {
        self.write(vec![record::Body::Purge(Purge { up_to: Some(up_to.into()), first_segment: 0 })])
            .await
    }
}

impl Reader {
    async fn read(&self, range: Range<u64>, bytes_max: usize) -> io::Result<Vec<Entry>> {
        let (positions, recent) = self.index.lock().find(range);
        let (segments, wanted) = (self.segments.clone(), positions.len());
        let mut entries = match wanted {
            0 => Vec::new(),
            _ => blocking(move || segments.read(&positions, bytes_max)).await?,
        };
        let mut total: usize = entries.iter().map(LogEntry::encoded_len).sum();
        let has_room = |entry: &LogEntry| {
            let before = total;
            total += entry.encoded_len();
            before < bytes_max
        };
        if entries.len() == wanted {
            entries.extend(recent.into_iter().take_while(has_room));
        }
        entries.into_iter().map(codec::entry).collect()
    }
}

impl RaftLogReader<Types> for Reader {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(half_open(&range), usize::MAX).await
    }

    /// Reads the entries a page at a time, so that replaying a long log does not hold it all in
    /// memory.
    async fn entries_stream<R>(
        &mut self,
        range: R,
    ) -> impl futures::Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        use futures::{TryStreamExt, stream};
        const PAGE: u64 = 1024;
        let (reader, Range { start, end }) = (self.clone(), half_open(&range));
        let page = move |(reader, next): (Reader, u64)| async move {
            let entries =
                reader.read(next..end.min(next.saturating_add(PAGE)), REPLICATION_BYTES).await?;
            let next = entries.last().map(|last| last.log_id.index + 1);
            io::Result::Ok(
                next.map(|next| (stream::iter(entries.into_iter().map(Ok)), (reader, next))),
            )
        };
        stream::try_unfold((reader, start), page).try_flatten()
    }

    /// Reads a batch for a follower, or nothing if the entry at `start` has been purged. When a
    /// follower turns out to have lost its log, `openraft` lets a purge overtake the task that
    /// replicates to it. That task would send any later entries as if they began at `start`.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let entries = self.read(start..end, REPLICATION_BYTES).await;
        if start < self.index.lock().range().start { Ok(Vec::new()) } else { entries }
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.index.lock().vote.map(Into::into))
    }
}

fn half_open(range: &impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(start) => *start,
        Bound::Excluded(before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(last) => last.saturating_add(1),
        Bound::Excluded(end) => *end,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}
