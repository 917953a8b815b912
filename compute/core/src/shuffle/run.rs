//! A run: for each partition, a segment of sorted records.
//!
//! A segment is a row of blocks. A block is a checksum, its stored length, its plain length, and
//! whole records, compressed if that made them shorter. The checksum also covers the block's number,
//! and a reader is told the segment's length, so nothing can be lost, repeated or cut short unseen.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;

use keelfs_formats::input::Records;
use keelfs_job_protocol::counter::Counter;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::ids::{as_path, path_bytes};
use keelfs_job_protocol::wire::MapOutput;
use prost::encoding::{decode_varint, encode_varint};

/// A block ends with the record that passes this.
pub(super) const BLOCK_BYTES: usize = 64 * 1024;
const HEADER_BYTES: usize = 12;

pub(crate) struct Run {
    pub(super) store: Store,
    /// Partition `n` lies between bounds `n` and `n + 1`.
    pub(super) bounds: Vec<u64>,
    pub(super) fingerprint: u64,
    /// Uncompressed. Whoever reads the run holds a whole block, and a record is never cut.
    pub(super) largest_block: u64,
}

pub(super) enum Store {
    Memory(memmap2::MmapMut),
    /// It is removed on drop.
    Own(PathBuf),
    Borrowed(PathBuf),
}

impl Run {
    /// One partition of another task's output.
    pub(crate) fn borrow(output: &MapOutput, partition: usize) -> Run {
        let store = Store::Borrowed(as_path(&output.path).into());
        Run {
            store,
            bounds: output.bounds[partition..][..2].to_vec(),
            fingerprint: 0,
            largest_block: output.largest_block,
        }
    }

    /// Leaves the file for the reduces.
    pub(crate) fn keep(mut self) -> MapOutput {
        let Store::Own(path) = &mut self.store else { unreachable!("a map writes its output") };
        let (path, bounds) = (path_bytes(std::mem::take(path)), std::mem::take(&mut self.bounds));
        MapOutput { path, bounds, fingerprint: self.fingerprint, largest_block: self.largest_block }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bounds[self.bounds.len() - 1] - self.bounds[0]
    }

    pub(super) fn open(&self, partition: usize) -> io::Result<Segment<'_>> {
        let (start, end) = (self.bounds[partition], self.bounds[partition + 1]);
        let input: Box<dyn Read> = match &self.store {
            Store::Memory(bytes) => Box::new(&bytes[start as usize..end as usize]),
            Store::Own(path) | Store::Borrowed(path) => {
                let mut file = File::open(path)?;
                file.seek(SeekFrom::Start(start))?;
                Box::new(file)
            }
        };
        let (blocks, plain) = (Blocks::new(input, end - start), Vec::new());
        Ok(Segment { blocks, plain, key: 0..0, value: 0..0 })
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Store::Own(path) = self {
            // The runner removes whatever is left.
            let _ = fs::remove_file(path);
        }
    }
}

/// Where the key and the value lie in the record that starts at `at`.
pub(super) fn locate(bytes: &[u8], at: usize) -> (Range<usize>, Range<usize>) {
    let mut rest = &bytes[at..];
    let mut length = || decode_varint(&mut rest).expect("we wrote the record") as usize;
    let (key, value) = (length(), length());
    let start = bytes.len() - rest.len();
    (start..start + key, start + key..start + key + value)
}

fn checksum(number: u32, block: &[u8]) -> u32 {
    crc32c::crc32c_append(number, &block[4..])
}

pub(super) struct RunWriter {
    run: Run,
    path: PathBuf,
    file: BufWriter<File>,
    written: u64,
    /// Room for a header, and then records.
    block: Vec<u8>,
    compressed: Option<Vec<u8>>,
    number: u32,
    spilled: Counter,
}

impl RunWriter {
    pub(super) fn create(path: PathBuf, compress: bool, spilled: Counter) -> Result<RunWriter> {
        let file = File::create(&path).map_err(|error| format!("create {path:?}: {error}"))?;
        Ok(RunWriter {
            run: Run {
                store: Store::Own(path.clone()),
                bounds: vec![0],
                fingerprint: 0,
                largest_block: 0,
            },
            path,
            file: BufWriter::with_capacity(4 * BLOCK_BYTES, file),
            written: 0,
            block: vec![0; HEADER_BYTES],
            compressed: compress.then(Vec::new),
            number: 0,
            spilled,
        })
    }

    pub(super) fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if key.len() + value.len() > i32::MAX as usize {
            keelfs_job_protocol::fatal!("a record is longer than the limit of 2 GiB");
        }
        encode_varint(key.len() as u64, &mut self.block);
        encode_varint(value.len() as u64, &mut self.block);
        self.block.extend_from_slice(key);
        self.block.extend_from_slice(value);
        if self.block.len() >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    pub(super) fn end_partition(&mut self) -> Result<()> {
        if self.block.len() > HEADER_BYTES {
            self.end_block()?;
        }
        self.run.bounds.push(self.written);
        self.run.fingerprint = mix(self.run.fingerprint, self.written);
        self.number = 0;
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Run> {
        self.file.flush().map_err(|error| format!("write {:?}: {error}", self.path))?;
        Ok(self.run)
    }

    fn end_block(&mut self) -> Result<()> {
        let plain = self.block.len() - HEADER_BYTES;
        let mut stored = &mut self.block[..];
        if let Some(compressed) = &mut self.compressed {
            compressed.resize(HEADER_BYTES + lz4_flex::block::get_maximum_output_size(plain), 0);
            let (from, to) = (&stored[HEADER_BYTES..], &mut compressed[HEADER_BYTES..]);
            let length = lz4_flex::compress_into(from, to)?;
            if length < plain {
                stored = &mut compressed[..HEADER_BYTES + length];
            }
        }
        let length = stored.len() - HEADER_BYTES;
        stored[4..8].copy_from_slice(&(length as u32).to_be_bytes());
        stored[8..12].copy_from_slice(&(plain as u32).to_be_bytes());
        let sum = checksum(self.number, stored);
        stored[..4].copy_from_slice(&sum.to_be_bytes());
        self.file.write_all(stored).map_err(|error| format!("write {:?}: {error}", self.path))?;

        self.run.fingerprint = mix(self.run.fingerprint, sum.into());
        self.run.largest_block = self.run.largest_block.max(plain as u64);
        (self.written, self.number) = (self.written + stored.len() as u64, self.number + 1);
        self.spilled.add(stored.len() as i64);
        self.block.truncate(HEADER_BYTES);
        Ok(())
    }
}

fn mix(fingerprint: u64, next: u64) -> u64 {
    (fingerprint.rotate_left(23) ^ next).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// The blocks of one segment, each checked.
pub(super) struct Blocks<R> {
    input: R,
    left: u64,
    number: u32,
    pub(super) largest: u64,
    /// The current block, with its header.
    pub(super) stored: Vec<u8>,
}

impl<R: Read> Blocks<R> {
    pub(super) fn new(input: R, length: u64) -> Blocks<R> {
        Blocks { input, left: length, number: 0, largest: 0, stored: Vec::new() }
    }

    pub(super) fn advance(&mut self) -> io::Result<bool> {
        if self.left == 0 {
            return Ok(false);
        }
        let bad =
            |what| io::Error::new(io::ErrorKind::InvalidData, format!("sorted records {what}"));
        let short = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => bad("end before their stated length"),
            _ => error,
        };
        let mut header = [0; HEADER_BYTES];
        self.input.read_exact(&mut header).map_err(short)?;
        let length = HEADER_BYTES + field(&header, 1) as usize;
        self.left =
            self.left.checked_sub(length as u64).ok_or_else(|| bad("fail their checksum"))?;
        self.stored.reserve_exact(length.saturating_sub(self.stored.len()));
        self.stored.resize(length, 0);
        self.stored[..HEADER_BYTES].copy_from_slice(&header);
        self.input.read_exact(&mut self.stored[HEADER_BYTES..]).map_err(short)?;
        if checksum(self.number, &self.stored) != field(&header, 0) {
            return Err(bad("fail their checksum"));
        }
        self.number += 1;
        self.largest = self.largest.max(field(&header, 2).into());
        Ok(true)
    }
}

fn field(block: &[u8], index: usize) -> u32 {
    u32::from_be_bytes(block.as_chunks().0[index])
}

/// The records of one partition of one run.
pub(super) struct Segment<'a> {
    blocks: Blocks<Box<dyn Read + 'a>>,
    /// The current block's records, after room for a header.
    plain: Vec<u8>,
    key: Range<usize>,
    value: Range<usize>,
}

impl Segment<'_> {
    fn next_block(&mut self) -> Result<bool> {
        // A block that is stored plain is read straight into the buffer that it is used from.
        std::mem::swap(&mut self.plain, &mut self.blocks.stored);
        let found = self.blocks.advance()?;
        std::mem::swap(&mut self.plain, &mut self.blocks.stored);
        if found && field(&self.plain, 1) != field(&self.plain, 2) {
            let spare = &mut self.blocks.stored;
            spare.resize(HEADER_BYTES + field(&self.plain, 2) as usize, 0);
            lz4_flex::decompress_into(&self.plain[HEADER_BYTES..], &mut spare[HEADER_BYTES..])?;
            std::mem::swap(&mut self.plain, spare);
        }
        Ok(found)
    }
}

impl Records for Segment<'_> {
    fn advance(&mut self) -> Result<bool> {
        let mut at = self.value.end;
        if at == self.plain.len() {
            if !self.next_block()? {
                return Ok(false);
            }
            at = HEADER_BYTES;
        }
        (self.key, self.value) = locate(&self.plain, at);
        Ok(true)
    }

    fn key(&self) -> &[u8] {
        &self.plain[self.key.clone()]
    }

    fn value(&self) -> &[u8] {
        &self.plain[self.value.clone()]
    }
}
