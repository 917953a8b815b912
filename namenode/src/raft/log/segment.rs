//! The bytes of a log segment, and telling a torn tail from damage.
//!
//! Records are written in batches, with one sync each. Every record says where its batch starts,
//! and an empty *mark* follows a batch once it is synced, until the next batch overwrites it. So a
//! bad record had been synced exactly if some later header names a batch that starts after it.

use std::io;
use std::ops::Range;

use bytes::{Buf, BufMut};
use keelfs_os::random;
use keelfs_proto::knobs::Knob;

use crate::raft::errors::{damaged, too_new};

/// The size of a segment, which holds the largest edit several times over. A segment is filled with
/// zeros when it is made, so that syncing it later changes nothing else in the file system.
pub(in crate::raft) fn segment_bytes() -> usize {
    Knob::SegmentBytes.or(4 << 20)
}

/// The segment's own header has a sector to itself, which is never written again.
pub(super) const FIRST_RECORD: usize = 512;
pub(super) const HEADER_BYTES: usize = 16;
const ALIGN: usize = 8;
pub(in crate::raft) const MAGIC: [u8; 8] = *b"KEELEDIT";
const FORMAT: u32 = 1;

/// Random for each segment and mixed into every header's checksum, so that bytes inside a record
/// cannot pass for a header.
#[derive(Clone, Copy)]
pub(super) struct Salt(u64);

pub(super) struct Header {
    pub(super) body_bytes: usize,
    body_crc: u32,
    batch_start: usize,
}

/// The records that a segment holds.
pub(super) struct Scan {
    pub(super) salt: Salt,
    /// The offset at which each record starts, and the byte range of its body.
    pub(super) records: Vec<(usize, Range<usize>)>,
    pub(super) last_batch: Range<usize>,
}

/// A new, empty segment.
pub(super) fn blank(number: u64) -> (Salt, Vec<u8>) {
    let salt = Salt(random::any());
    let mut bytes = start(number, salt);
    bytes.resize(segment_bytes(), 0);
    (salt, bytes)
}

/// A short segment with one synced batch.
#[cfg(feature = "fuzz")]
pub(in crate::raft) fn segment_of<'a>(bodies: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let (salt, mut batch, mut mark) = (Salt(7), Vec::new(), Vec::new());
    bodies.for_each(|body| salt.append(&mut batch, FIRST_RECORD, body));
    salt.append(&mut mark, FIRST_RECORD + batch.len(), &[]);
    [start(1, salt), batch, mark].concat()
}

/// The segment's header, padded up to the first record.
fn start(number: u64, salt: Salt) -> Vec<u8> {
    let mut bytes = MAGIC.to_vec();
    bytes.put_u32(FORMAT);
    bytes.put_u64(number);
    bytes.put_u64(salt.0);
    bytes.put_u32(crc32c::crc32c(&bytes));
    bytes.resize(FIRST_RECORD, 0);
    bytes
}

pub(super) fn record_bytes(body_bytes: usize) -> usize {
    HEADER_BYTES + body_bytes.next_multiple_of(ALIGN)
}

impl Salt {
    /// Reads the header of segment `number`, from its first 32 bytes.
    pub(super) fn of(bytes: &[u8], number: u64) -> io::Result<Salt> {
        let whole = |head: &&[u8]| crc32c::crc32c(&head[..28]).to_be_bytes() == head[28..];
        let Some(mut head) =
            bytes.get(..32).filter(whole).and_then(|head| head.strip_prefix(&MAGIC))
        else {
            return Err(damaged("its header is damaged".into()));
        };
        match (head.get_u32(), head.get_u64()) {
            (FORMAT, own) if own == number => Ok(Salt(head.get_u64())),
            (FORMAT, own) => Err(damaged(format!("it holds segment {own}"))),
            (format, _) => Err(too_new(format_args!("log format {format}"))),
        }
    }

    /// Adds a record to a batch that will be written at `batch_start`. An empty `body` makes a
    /// mark.
    pub(super) fn append(self, batch: &mut Vec<u8>, batch_start: usize, body: &[u8]) {
        let (start, mut fields) = (batch.len(), Vec::with_capacity(12));
        for field in [body.len() as u32, crc32c::crc32c(body), batch_start as u32] {
            fields.put_u32(field);
        }
        batch.put_u32(self.crc(batch_start + start, &fields));
        batch.extend_from_slice(&fields);
        batch.extend_from_slice(body);
        batch.resize(start + record_bytes(body.len()), 0);
    }

    /// The header that `bytes` starts with, if it was written for `offset` in this segment.
    pub(super) fn header(self, bytes: &[u8], offset: usize) -> Option<Header> {
        let (mut crc, mut fields) = bytes.get(..HEADER_BYTES)?.split_at(4);
        // No batch starts at 0, and most of a segment is zeros.
        (fields[8..] != [0; 4] && crc.get_u32() == self.crc(offset, fields)).then(|| Header {
            body_bytes: fields.get_u32() as usize,
            body_crc: fields.get_u32(),
            batch_start: fields.get_u32() as usize,
        })
    }

    fn crc(self, offset: usize, fields: &[u8]) -> u32 {
        crc32c::crc32c_append(crc32c::crc32c(&(self.0 ^ offset as u64).to_be_bytes()), fields)
    }
}

impl Header {
    pub(super) fn matches(&self, body: &[u8]) -> bool {
        crc32c::crc32c(body) == self.body_crc
    }
}

/// The number that a segment gives itself, unchecked.
pub(super) fn claimed_number(bytes: &[u8]) -> u64 {
    bytes.get(12..20).map_or(0, |mut number| number.get_u64())
}

/// Finds the records up to a mark or a torn tail. It fails if a synced one is damaged.
pub(super) fn scan(bytes: &[u8], number: u64) -> io::Result<Scan> {
    let salt = Salt::of(bytes, number)?;
    let header_at = |offset: usize| salt.header(bytes.get(offset..)?, offset);
    let (mut records, mut batch_start, mut end) = (Vec::new(), FIRST_RECORD, FIRST_RECORD);
    while let Some(header) = header_at(end) {
        let body = end + HEADER_BYTES..end + HEADER_BYTES + header.body_bytes;
        if body.is_empty() || !bytes.get(body.clone()).is_some_and(|body| header.matches(body)) {
            break;
        }
        records.push((end, body));
        (batch_start, end) = (header.batch_start, end + record_bytes(header.body_bytes));
    }
    if (end..bytes.len()).step_by(ALIGN).filter_map(header_at).any(|later| later.batch_start > end)
    {
        return Err(damaged(format!("the synced record at offset {end} is damaged")));
    }
    Ok(Scan { salt, records, last_batch: batch_start..end })
}
