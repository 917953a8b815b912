//! The bytes of one piece of a file, stored or decompressed.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use keelfs_client::blocking::Client;
use keelfs_codec::compression::Codec;
use keelfs_codec::file_format::Format;
use keelfs_codec::signature::{self, Content, HEAD_BYTES};
use keelfs_job_protocol::error::{Fatal, Result};
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::tuning::JobSettings;
use keelfs_job_protocol::wire::SplitPiece;

use super::bzip2_blocks::Bzip2Blocks;
use super::{ReadCounters, StoredFile};

const DECODED_BYTES: usize = 128 * 1024;

/// A file's bytes from the start of a piece to the end of the file.
pub struct Source {
    pub(super) file: StoredFile,
    /// The piece as it was planned, in stored bytes.
    pub(super) planned: Range<u64>,
    start: u64,
    /// Where a piece of a bzip2 file ends is known only once it has been decompressed.
    end: Rc<Cell<u64>>,
    codec: Option<Codec>,
    bytes: Box<dyn BufRead>,
    record_bytes_max: usize,
    /// The job's record delimiter, for a format that has none of its own.
    pub(super) delimiter: Option<Vec<u8>>,
    /// Which of the job's inputs named the file.
    #[doc(hidden)]
    pub input: usize,
    /// Whether the records only serve to choose the ranges of a total order, where a wrong one does
    /// no harm.
    #[doc(hidden)]
    pub is_sample: bool,
}

impl Source {
    /// The file's path.
    pub fn path(&self) -> &Path {
        &self.file.path
    }

    /// The offsets of the piece. A compressed file is one piece, from 0 to `u64::MAX`.
    pub fn piece(&self) -> Range<u64> {
        self.start..self.end.get()
    }

    /// The largest record for which the task has memory.
    pub fn record_bytes_max(&self) -> usize {
        self.record_bytes_max
    }

    #[doc(hidden)]
    pub fn open(
        client: &Client,
        piece: &SplitPiece,
        tuning: &JobSettings,
        reduce: bool,
        counters: Option<ReadCounters>,
    ) -> Result<Source> {
        let file = StoredFile::open(client, &piece.file.clone().unwrap_or_default(), counters)?;
        let source = Source::new(file, piece.start..piece.end, tuning.record_bytes_max(reduce));
        let delimiter = tuning.input.delimiter.clone();
        Ok(Source { delimiter, input: piece.input as usize, ..source })
    }

    pub(super) fn new(file: StoredFile, piece: Range<u64>, record_bytes_max: usize) -> Source {
        Source {
            bytes: Box::new(file.stream(piece.clone())),
            file,
            start: piece.start,
            end: Rc::new(piece.end.into()),
            planned: piece,
            codec: None,
            record_bytes_max,
            delimiter: None,
            input: 0,
            is_sample: false,
        }
    }

    #[cfg(test)]
    pub(super) fn of(bytes: &[u8], piece: Range<usize>) -> Source {
        Source::new(StoredFile::of(bytes), piece.start as u64..piece.end as u64, 100)
    }

    pub(super) fn is_compressed(&self) -> bool {
        self.codec.is_some()
    }

    /// Goes on from `offset` of a file that is not compressed.
    pub(super) fn seek(&mut self, offset: u64) {
        self.bytes = Box::new(self.file.stream(offset..self.planned.end));
    }

    /// Goes to the start of a file that is not compressed, for a look at its header.
    pub(super) fn look_at_start(&mut self) {
        self.bytes = Box::new(self.file.uncounted().stream(0..0));
    }

    /// Makes the file's first piece stand for the whole file, and returns whether this is that
    /// piece. Any other piece then has no records. The planner goes by names, and may have cut a
    /// file that cannot be split.
    pub(super) fn claim_whole_file(&mut self) -> bool {
        if self.start == 0 && self.planned.end < self.file.length && !self.is_compressed() {
            self.planned.end = self.file.length;
            self.seek(0);
        }
        self.end = Rc::new(u64::MAX.into());
        self.start == 0
    }

    /// Decompresses the file only if its name says so. This is for a program's own formats, whose
    /// first bytes could look like a codec's by chance.
    pub(super) fn decompress_by_name(&mut self) -> Result<()> {
        if Codec::is_claimed(self.path()) { self.decompress(false).map(drop) } else { Ok(()) }
    }

    /// Decompresses the file if its first bytes or its name say so, and tells what it then holds.
    /// `None` means that this piece has no records.
    pub(super) fn decompress(&mut self, split_bzip2: bool) -> Result<Option<Content>> {
        if self.is_compressed() {
            return Ok(Some(signature::of(&self.peek()?)));
        }
        let head = match self.start {
            // Parquet is not read from its start, so nothing there is worth fetching ahead.
            0 if Format::named(self.path()) != Some(Format::Parquet) => self.peek()?,
            _ => self.file.uncounted().read_at(0..HEAD_BYTES as u64)?.into(),
        };
        let content = signature::of(&head);
        let codec = match (content, Codec::of(self.path(), &head)) {
            (Content::Foreign(_), _) | (_, Ok(None)) => return Ok(Some(content)),
            (_, Err(name)) => fatal!("{:?}: the codec {name} is not supported", self.path()),
            (_, Ok(Some(codec))) => codec,
        };
        let is_part = self.planned != (0..self.file.length);
        let in_blocks = split_bzip2 && is_part && content == Content::Compressed(Codec::Bzip2);
        if !in_blocks && !self.claim_whole_file() {
            return Ok(None);
        }
        let stored = std::mem::replace(&mut self.bytes, Box::new(io::empty()));
        let decoder = match in_blocks {
            true => Bzip2Blocks::new(stored, self.planned.clone(), self.end.clone())
                .map(|blocks| Box::new(blocks) as Box<dyn Read>),
            false => codec.decoder(stored),
        };
        let file = self.file.clone();
        let decoder = decoder.map_err(|error| undecodable(&file, codec.extension(), error))?;
        let decoded = Decoded { decoder, file, codec };
        self.bytes = Box::new(BufReader::with_capacity(DECODED_BYTES, decoded));
        self.codec = Some(codec);
        // Only the first piece of a bzip2 file can check what the file holds. Later pieces assume
        // text.
        Ok(Some(if self.start == 0 { signature::of(&self.peek()?) } else { Content::Text }))
    }

    /// The next few bytes, which stay unread.
    pub(super) fn peek(&mut self) -> io::Result<Vec<u8>> {
        let ready = self.bytes.fill_buf()?;
        if ready.len() >= HEAD_BYTES
            || (ready.len() as u64 == self.file.length && self.codec.is_none())
        {
            return Ok(ready[..ready.len().min(HEAD_BYTES)].into());
        }
        let (mut head, mut rest) =
            (Vec::new(), std::mem::replace(&mut self.bytes, Box::new(io::empty())));
        rest.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head)?;
        self.bytes = Box::new(Cursor::new(head.clone()).chain(rest));
        Ok(head)
    }
}

impl Read for Source {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(out)
    }
}

impl BufRead for Source {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.bytes.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.bytes.consume(amount);
    }
}

struct Decoded {
    decoder: Box<dyn Read>,
    file: StoredFile,
    codec: Codec,
}

impl Read for Decoded {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        (self.decoder.read(out))
            .map_err(|error| undecodable(&self.file, self.codec.extension(), error))
    }
}

/// Adds the file's name to a decoder's error, and makes it fatal, since another attempt would meet
/// the same bytes. An error of the cluster's is returned as it is, so that the task is retried.
pub(super) fn undecodable(file: &StoredFile, format: &str, error: io::Error) -> io::Error {
    if error.get_ref().is_some_and(|cause| cause.is::<keelfs_client::Error>()) {
        return error;
    }
    let cause = match error.kind() {
        io::ErrorKind::UnexpectedEof => "it is cut short".into(),
        _ => error.to_string().replace("Cannot be decoded: ", ""),
    };
    let state = if file.being_written { ", which is still being written," } else { "" };
    io::Error::other(Fatal::new(format!(
        "{:?}{state} cannot be read as {format}: {cause}",
        file.path
    )))
}
