//! The log's segment files: recovering them, appending to the last, and reading old entries.
//!
//! A full segment is closed by an `End` record, but only after the next one exists. So a missing
//! segment is noticed, even the last.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use keelfs_disk::{Disk, File, TEMPORARY_SUFFIX};
use prost::Message;

use super::index::{Index, Position};
use super::reserve::Reserve;
use super::segment::{self, FIRST_RECORD, HEADER_BYTES, Salt, record_bytes, segment_bytes};
use crate::raft::errors::{damaged, naming, too_new};
use crate::schema::{LogEntry, Record, record};

/// Kept free in each segment, for the `End` record and a mark.
const CLOSING_BYTES: usize = 64;
/// A new segment is filled in writes of this size. The kernel caches a file in units as large as
/// the writes that made it, and goes through a whole unit at each later write and sync.
const FILL_STEP_BYTES: usize = 64 * 1024;

#[derive(Clone)]
pub(super) struct Segments {
    disk: Disk,
    dir: PathBuf,
    pub(super) reserve: Arc<Reserve>,
}

/// The segment being written.
pub(super) struct Tail {
    segments: Segments,
    pub(super) number: u32,
    file: File,
    salt: Salt,
    synced: usize,
    batch: Vec<u8>,
}

impl Segments {
    /// Replays the log in `dir`, or starts one there if `may_be_new`.
    pub(super) fn recover(disk: &Disk, dir: &Path, may_be_new: bool) -> io::Result<(Index, Tail)> {
        disk.create_dir_all(dir)?;
        disk.sync_dir(dir)?;
        let reserve = Arc::new(Reserve::open(disk, dir));
        let (segments, mut index) =
            (Segments { disk: disk.clone(), dir: dir.into(), reserve }, Index::default());
        let numbers = segments.list()?;
        let Some(&last) = numbers.last() else {
            let tail = may_be_new.then(|| segments.create(1));
            let lost =
                || damaged(format!("{} is empty, though there is a checkpoint", dir.display()));
            return Ok((index, tail.ok_or_else(lost)??));
        };
        // Replay the last unbroken run of segments. Segments before a gap should be left over from
        // a purge. If the log still needs them, the check below fails.
        let unbroken =
            numbers.iter().rev().zip((1..=last).rev()).take_while(|(a, b)| **a == *b).count();
        let first = last + 1 - unbroken as u32;
        let mut number = first;
        let tail = loop {
            match segments.replay(number, last, &mut index).map_err(segments.naming(number))? {
                Some(tail) => break tail,
                None => number += 1,
            }
        };
        let needed = index.purge.map_or(1, |purge| purge.first_segment) as u32;
        if first > needed {
            return Err(segments.naming(first - 1)(damaged("it is missing".into())));
        }
        segments.remove_before(needed)?;
        Ok((index, tail))
    }

    /// Replays segment `number` into `index`. Returns the segment as the tail to append to, or
    /// `None` if the log goes on in the next segment.
    fn replay(&self, number: u32, last: u32, index: &mut Index) -> io::Result<Option<Tail>> {
        let mut bytes = self.disk.read(&self.path(number))?;
        let scan = segment::scan(&bytes, number.into())?;
        let (start, end) = (scan.last_batch.start, scan.last_batch.end);
        for (offset, body) in scan.records {
            match Record::decode(&bytes[body])?.body.ok_or_else(|| too_new("a record"))? {
                // The last process may have died just before it synced this segment's end.
                record::Body::End(_) if number + 1 == last => {
                    return self.write_again(number, &bytes[..end], start).map(|_| None);
                }
                record::Body::End(_) => return Ok(None),
                record => {
                    index.absorb(&record, Position { segment: number, offset: offset as u32 })
                }
            }
        }
        if number < last {
            // A crash came between making the next segment and closing this one.
            let next = segment::scan(&self.disk.read(&self.path(last))?, last.into())?;
            if number + 1 < last || !next.records.is_empty() {
                return Err(damaged(format!("the synced record at offset {end} is damaged")));
            }
        }
        // Zeros replace the torn tail, which later batches might half cover.
        bytes.truncate(end);
        bytes.resize(segment_bytes(), 0);
        let file = self.write_again(number, &bytes, start)?;
        let tail = Tail {
            segments: self.clone(),
            number,
            file,
            salt: scan.salt,
            synced: end,
            batch: Vec::new(),
        };
        tail.mark()?;
        Ok(Some(tail))
    }

    /// Makes a segment's `bytes` durable from `start` on. A sync alone would not do, since after a
    /// failed sync the page cache can show bytes that the disk lacks.
    fn write_again(&self, number: u32, bytes: &[u8], start: usize) -> io::Result<File> {
        let file = self.disk.open(&self.path(number))?;
        self.reserve.overwrite(|| file.write_all_at(&bytes[start..], start as u64))?;
        file.sync()?;
        Ok(file)
    }

    /// Reads entries until their records span `bytes_max`.
    pub(super) fn read(
        &self,
        positions: &[Position],
        bytes_max: usize,
    ) -> io::Result<Vec<LogEntry>> {
        let (mut entries, mut total) = (Vec::new(), 0);
        for run in positions.chunk_by(|a, b| a.segment == b.segment) {
            if total >= bytes_max {
                break;
            }
            let number = run[0].segment;
            let mut read = || {
                let (file, mut head) = (self.disk.open_read(&self.path(number))?, [0; 32]);
                file.read_exact_at(&mut head, 0)?;
                let salt = Salt::of(&head, number.into())?;
                // Read the segment's entries together. With a read for each entry, a replay would
                // spend a third of its time on system calls.
                let start = run[0].offset as usize;
                let wanted =
                    run.partition_point(|at| at.offset as usize - start < bytes_max - total);
                let last = run[wanted - 1].offset as usize;
                let mut bytes = vec![0; last + HEADER_BYTES - start];
                file.read_exact_at(&mut bytes, start as u64)?;
                let body_bytes =
                    salt.header(&bytes[last - start..], last).map_or(0, |header| header.body_bytes);
                bytes.resize(bytes.len() + body_bytes.min(segment_bytes()), 0);
                file.read_exact_at(
                    &mut bytes[last + HEADER_BYTES - start..],
                    (last + HEADER_BYTES) as u64,
                )?;
                let bytes = Bytes::from(bytes);
                for at in run[..wanted].iter().map(|at| at.offset as usize) {
                    entries.push(decode_entry(bytes.slice(at - start..), salt, at)?);
                }
                total = if wanted < run.len() { bytes_max } else { total + bytes.len() };
                Ok(())
            };
            read().map_err(self.naming(number))?;
        }
        Ok(entries)
    }

    /// Recycles or removes the segments numbered below `first`. This needs no sync: if a crash
    /// brings old segments back, recovery skips them.
    pub(super) fn remove_before(&self, first: u32) -> io::Result<()> {
        let old = self.list()?.into_iter().take_while(|number| *number < first);
        old.map(|number| self.path(number)).try_for_each(|path| self.reserve.recycle(&path))
    }

    fn create(&self, number: u32) -> io::Result<Tail> {
        let (salt, bytes) = segment::blank(number.into());
        let path = self.path(number);
        self.reserve.create_segment(|spare| {
            let mut replacement = match spare {
                Some(spare) => self.disk.begin_replace_over(&path, spare)?,
                None => self.disk.begin_replace(&path)?,
            };
            bytes.chunks(FILL_STEP_BYTES).try_for_each(|step| replacement.write_all(step))?;
            replacement.commit()
        })?;
        self.reserve.set_tail_bytes(segment_bytes() - FIRST_RECORD);
        let file = self.disk.open(&path)?;
        Ok(Tail {
            segments: self.clone(),
            number,
            file,
            salt,
            synced: FIRST_RECORD,
            batch: Vec::new(),
        })
    }

    /// The numbers of the segments, in order. Also removes the temporary files of half-made
    /// segments.
    fn list(&self) -> io::Result<Vec<u32>> {
        let mut numbers = Vec::new();
        for name in self.disk.list(&self.dir)? {
            if name.ends_with(TEMPORARY_SUFFIX) {
                self.disk.remove(&self.dir.join(&name))?;
            }
            numbers.extend(name.strip_suffix(".log").and_then(|number| number.parse::<u32>().ok()));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn path(&self, number: u32) -> PathBuf {
        self.dir.join(format!("{number:010}.log"))
    }

    fn naming(&self, number: u32) -> impl FnOnce(io::Error) -> io::Error {
        naming(&self.path(number))
    }
}

/// The paths of the segments in `dir`, in order. This changes nothing in the directory.
pub(in crate::raft) fn segment_paths(disk: &Disk, dir: &Path) -> io::Result<Vec<PathBuf>> {
    let names = disk.list(dir)?.into_iter().filter(|name| name.ends_with(".log"));
    Ok(BTreeSet::from_iter(names).into_iter().map(|name| dir.join(name)).collect())
}

/// The records of one segment, up to any torn tail.
pub(in crate::raft) fn read_records(bytes: &[u8]) -> io::Result<Vec<Record>> {
    let records = segment::scan(bytes, segment::claimed_number(bytes))?.records;
    records.into_iter().map(|(_, body)| Ok(Record::decode(&bytes[body])?)).collect()
}

/// The entry that `bytes` starts with, which lies at `offset` in its segment.
fn decode_entry(bytes: Bytes, salt: Salt, offset: usize) -> io::Result<LogEntry> {
    let bad = || damaged(format!("the synced record at offset {offset} is damaged"));
    let header = salt.header(&bytes, offset).ok_or_else(bad)?;
    let body = bytes.slice(HEADER_BYTES..bytes.len().min(HEADER_BYTES + header.body_bytes));
    match header.matches(&body).then(|| Record::decode(body)) {
        Some(Ok(Record { body: Some(record::Body::Entry(entry)) })) => Ok(entry),
        _ => Err(bad()),
    }
}

impl Tail {
    pub(super) fn segments(&self) -> &Segments {
        &self.segments
    }

    /// Adds a record to the batch, and returns where it will lie.
    pub(super) fn push(&mut self, record: &Record) -> io::Result<Position> {
        let body = record.encode_to_vec();
        let fits = |used: usize| used + record_bytes(body.len()) + CLOSING_BYTES <= segment_bytes();
        assert!(fits(FIRST_RECORD), "the limit on a call keeps an edit far below a segment");
        if !fits(self.synced + self.batch.len()) {
            let next = self.segments.create(self.number + 1)?;
            let end = Record { body: Some(record::Body::End(true)) };
            self.salt.append(&mut self.batch, self.synced, &end.encode_to_vec());
            self.sync()?;
            *self = next;
        }
        let offset = (self.synced + self.batch.len()) as u32;
        self.salt.append(&mut self.batch, self.synced, &body);
        Ok(Position { segment: self.number, offset })
    }

    /// Makes the batch durable. After a failure the tail must not be used again.
    pub(super) fn sync(&mut self) -> io::Result<()> {
        self.write(&self.batch)?;
        self.file.sync()?;
        self.synced += self.batch.len();
        self.batch.clear();
        self.mark()
    }

    fn mark(&self) -> io::Result<()> {
        let mut mark = Vec::new();
        self.salt.append(&mut mark, self.synced, &[]);
        self.write(&mark)
    }

    /// Writes after what is synced. Unlike a sync, a write that fails for lack of room can be
    /// repeated.
    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let reserve = &self.segments.reserve;
        reserve.overwrite(|| self.file.write_all_at(bytes, self.synced as u64))?;
        reserve.set_tail_bytes(segment_bytes() - self.synced);
        Ok(())
    }
}
