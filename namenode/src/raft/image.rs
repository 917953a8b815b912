//! The bytes of an image: the whole state at one log entry.
//!
//! After a header come the tables that have rows, each as a tag, a count and its rows in order of
//! key. A tag of 0 and the BLAKE3 digest of all that went before end it. Nothing depends on how
//! the tables lie in memory, so equal states have equal digests. From feature level 2, an image on
//! a full disk may have zeros before its digest, so that it keeps the space of the file it
//! replaces.

use std::io::{self, BufWriter, Read, Write};

use keelfs_meta::State;
use keelfs_meta::store::{KEY_BYTES_MAX, TreeBuilder, VALUE_BYTES_MAX};
use keelfs_os::channel::{Receiver, SyncSender, sync_channel};
use keelfs_os::thread::Thread;
use keelfs_proto::level::LEVEL_MAX;
use keelfs_proto::wire::Outcome;
use openraft::EntryPayload;
use openraft::type_config::alias::{SnapshotMetaOf, StoredMembershipOf};
use prost::Message;

use super::codec::{self, Entry, LogId};
use super::errors::{damaged, too_new};
use super::types::Command;
use super::types::Types;
use crate::schema::ImageHeader;

pub(super) const MAGIC: [u8; 8] = *b"KEELIMAG";
/// Format 1 differs only in that no row omits defaults.
const FORMAT: u32 = 2;
/// The most padding in an image. An image that has shrunk by more gives the rest of its space back,
/// so that deletes can free a full disk.
const PADDING_BYTES_MAX: u64 = 2 << 20;
const BUFFER_BYTES: usize = 1 << 20;
/// The longest row, with its key and their lengths.
const ROW_BYTES_MAX: usize = KEY_BYTES_MAX + VALUE_BYTES_MAX + 20;

/// The state, and how far into the log it is. A clone is a snapshot.
#[derive(Clone, Default)]
pub(crate) struct Applied {
    pub(crate) state: State,
    pub(crate) last: Option<LogId>,
    pub(crate) membership: StoredMembershipOf<Types>,
}

/// Hashes the bytes that pass through.
struct Hashed<T>(T, blake3::Hasher);

impl Applied {
    pub(super) fn meta(&self) -> SnapshotMetaOf<Types> {
        SnapshotMetaOf::<Types> { last_log_id: self.last, last_membership: self.membership.clone() }
    }

    /// Applies an entry, and returns the outcome of each of its edits. `after_edit` is shown the
    /// state after each.
    pub(super) fn apply(
        &mut self,
        entry: Entry,
        mut after_edit: impl FnMut(&mut State),
    ) -> io::Result<Vec<Outcome>> {
        self.last = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(members) => {
                self.membership = StoredMembershipOf::<Types>::new(self.last, members);
            }
            EntryPayload::Normal(Command(edits)) => {
                let apply = |edit| self.state.apply(edit).inspect(|_| after_edit(&mut self.state));
                return edits.into_iter().map(apply).collect();
            }
        }
        Ok(Vec::new())
    }

    /// Writes the image, and returns its digest.
    pub(crate) fn write(&self, out: impl Write) -> io::Result<blake3::Hash> {
        self.write_padded(out, 0)
    }

    /// Writes the image, padded towards `length_min` bytes.
    pub(super) fn write_padded(
        &self,
        out: impl Write,
        length_min: u64,
    ) -> io::Result<blake3::Hash> {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, Hashed(out, blake3::Hasher::new()));
        let header = ImageHeader {
            applied: self.last.map(Into::into),
            membership_id: self.membership.log_id().map(Into::into),
            membership: Some(self.membership.membership().into()),
            meta: Some(self.state.header()),
        };
        out.write_all(&MAGIC)?;
        out.write_all(&FORMAT.to_be_bytes())?;
        write_field(&mut out, [&header.encode_to_vec()])?;
        for (tag, tree) in self.state.sections().into_iter().filter(|(_, tree)| tree.len() > 0) {
            write_number(&mut out, tag.into())?;
            write_number(&mut out, tree.len())?;
            for (key, row) in tree.iter_from(&[]) {
                write_field(&mut out, key.pieces())?;
                write_field(&mut out, row.pieces())?;
            }
        }
        write_number(&mut out, 0)?;
        let length = out.get_ref().1.count() + (out.buffer().len() + blake3::OUT_LEN) as u64;
        let padding = length_min.saturating_sub(length).min(PADDING_BYTES_MAX);
        io::copy(&mut io::repeat(0).take(padding), &mut out)?;
        let Hashed(mut out, hasher) = out.into_inner()?;
        out.write_all(hasher.finalize().as_bytes())?;
        Ok(hasher.finalize())
    }

    pub(super) fn read(input: impl Read + Send) -> io::Result<Applied> {
        let (mut header, mut tables) = (ImageHeader::default(), Vec::<(u64, TreeBuilder)>::new());
        scan(input, |part| match part {
            Part::Header(bytes) => Ok(header.merge(bytes)?),
            Part::Row { tag, key, row } => {
                if tables.last().is_none_or(|(last, _)| *last < tag) {
                    tables.push((tag, TreeBuilder::default()));
                }
                let fits = tables
                    .last_mut()
                    .is_some_and(|(last, rows)| *last == tag && rows.push(key, row));
                if fits { Ok(()) } else { Err(damaged("its rows are out of order".into())) }
            }
        })?;
        let meta = header.meta.unwrap_or_default();
        let (level, sections) =
            (meta.level, tables.into_iter().map(|(tag, rows)| (tag, rows.finish())));
        let Some(state) =
            State::from_image(meta, sections.collect()).filter(|_| level <= LEVEL_MAX)
        else {
            return Err(too_new(format_args!("feature level {level}")));
        };
        let members = codec::membership(header.membership.unwrap_or_default())?;
        let membership =
            StoredMembershipOf::<Types>::new(header.membership_id.map(Into::into), members);
        Ok(Applied { state, last: header.applied.map(Into::into), membership })
    }
}

/// A protobuf varint.
fn write_number(out: &mut impl Write, number: u64) -> io::Result<()> {
    let mut bytes = [0; 10];
    prost::encoding::encode_varint(number, &mut &mut bytes[..]);
    out.write_all(&bytes[..prost::encoding::encoded_len_varint(number)])
}

fn write_field<const N: usize>(out: &mut impl Write, pieces: [&[u8]; N]) -> io::Result<()> {
    write_number(out, pieces.iter().map(|piece| piece.len() as u64).sum())?;
    pieces.iter().try_for_each(|piece| out.write_all(piece))
}

pub(super) enum Part<'a> {
    Header(&'a [u8]),
    Row { tag: u64, key: &'a [u8], row: &'a [u8] },
}

/// Passes the image's header and each row to `visit`. The checksum is verified only at the end, so
/// `visit` may see damaged parts before this fails.
pub(super) fn scan(
    source: impl Read + Send,
    visit: impl FnMut(Part<'_>) -> io::Result<()>,
) -> io::Result<()> {
    // Reading and hashing take a third of the time, so they have a thread of their own.
    let (sender, pieces) = sync_channel(4);
    Thread::named("image").run_beside(
        move || drop(read_pieces(source, &sender).map_err(|error| sender.send(Err(error)))),
        || parse(&mut Input { pieces, buffer: Vec::new(), taken: 0, has_ended: false }, visit),
    )?
}

/// Sends the image to `pieces` without its final digest, and fails if that digest does not match.
fn read_pieces(mut source: impl Read, pieces: &SyncSender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let (mut hasher, mut last) = (blake3::Hasher::new(), Vec::new());
    loop {
        let mut piece = Vec::with_capacity(last.len() + BUFFER_BYTES);
        piece.append(&mut last);
        let read = source.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut piece)?;
        last = piece.split_off(piece.len().saturating_sub(blake3::OUT_LEN));
        hasher.update(&piece);
        if read == 0 && hasher.finalize() != last[..] {
            return Err(damaged("it is cut short, or fails its checksum".into()));
        } else if read == 0 || pieces.send(Ok(piece)).is_err() {
            return Ok(());
        }
    }
}

fn parse(input: &mut Input, mut visit: impl FnMut(Part<'_>) -> io::Result<()>) -> io::Result<()> {
    if input.take(take_array)? != MAGIC {
        return Err(damaged("it is not an image".into()));
    }
    let format = u32::from_be_bytes(input.take(take_array)?);
    if !(1..=FORMAT).contains(&format) {
        // Verify the digest, with which every format ends, to tell a newer format from a damaged
        // format number.
        input.pieces.iter().try_for_each(|piece| piece.map(drop))?;
        return Err(too_new(format_args!("image format {format}")));
    }
    input.take(|rest| visit(Part::Header(take_field(rest, VALUE_BYTES_MAX)?)))?;
    while let tag @ 1.. = input.take(take_number)? {
        for _ in 0..input.take(take_number)? {
            input.take(|rest| {
                let key = take_field(rest, KEY_BYTES_MAX)?;
                visit(Part::Row { tag, key, row: take_field(rest, VALUE_BYTES_MAX)? })
            })?;
        }
    }
    let skip_padding = |rest: &mut &[u8]| match std::mem::take(rest) {
        padding if padding.iter().all(|byte| *byte == 0) => Ok(padding.len()),
        _ => Err(malformed()),
    };
    while input.take(skip_padding)? > 0 {}
    Ok(())
}

/// Lets rows be parsed in the buffer, without a copy.
struct Input {
    pieces: Receiver<io::Result<Vec<u8>>>,
    buffer: Vec<u8>,
    taken: usize,
    has_ended: bool,
}

impl Input {
    /// Runs `parse` on the next bytes, and consumes what it takes. The buffer is first filled far
    /// enough to hold the longest possible row.
    fn take<T>(&mut self, parse: impl FnOnce(&mut &[u8]) -> io::Result<T>) -> io::Result<T> {
        while self.buffer.len() - self.taken < ROW_BYTES_MAX && !self.has_ended {
            self.buffer.drain(..std::mem::take(&mut self.taken));
            match self.pieces.recv() {
                Ok(piece) => self.buffer.extend_from_slice(&piece?),
                Err(_) => self.has_ended = true,
            }
        }
        let mut rest = &self.buffer[self.taken..];
        let parsed = parse(&mut rest);
        self.taken = self.buffer.len() - rest.len();
        parsed
    }
}

fn malformed() -> io::Error {
    damaged("it is damaged".into())
}

fn take_array<const N: usize>(rest: &mut &[u8]) -> io::Result<[u8; N]> {
    let (bytes, after) = rest.split_first_chunk().ok_or_else(malformed)?;
    *rest = after;
    Ok(*bytes)
}

#[inline(always)]
fn take_number(rest: &mut &[u8]) -> io::Result<u64> {
    prost::encoding::decode_varint(rest).map_err(|_| malformed())
}

#[inline(always)]
fn take_field<'a>(rest: &mut &'a [u8], most: usize) -> io::Result<&'a [u8]> {
    match take_number(rest)? {
        length if length <= most as u64 => rest.split_off(..length as usize).ok_or_else(malformed),
        _ => Err(damaged("a row in it is too long".into())),
    }
}

impl<W: Write> Write for Hashed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|written| _ = self.1.update(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
