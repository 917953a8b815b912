//! The format of a sorted run, which has a segment of sorted records for each partition.
//!
//! A segment is a series of blocks. A block has a header of three 32-bit numbers (a checksum, the
//! stored length and the plain length) and then whole records. They are compressed with LZ4 if the
//! job asks for that and it makes them shorter.
//!
//! The checksum also covers the block's number within its segment, and a reader is told the
//! segment's length. So a block cannot be lost, repeated or cut short unnoticed.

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

/// A block ends with the record that takes it to this size.
pub(super) const BLOCK_BYTES: usize = 64 * 1024;
const HEADER_BYTES: usize = 12;

pub(crate) struct SortedRun {
    pub(super) store: RunStorage,
    /// Partition `n` lies between bounds `n` and `n + 1`.
    pub(super) bounds: Vec<u64>,
    /// A hash of the run's checksums and bounds. It tells two outputs of one map apart.
    pub(super) fingerprint: u64,
    /// The plain length of the largest block. A reader holds a whole block in memory, and a record
    /// is never cut, so a huge record makes a huge block.
    pub(super) largest_block: u64,
}

pub(super) enum RunStorage {
    Memory(memmap2::MmapMut),
    /// A file of this task's, which is removed on drop.
    Own(PathBuf),
    /// A map's output that a local job reads in place.
    Borrowed(PathBuf),
}

impl SortedRun {
    /// One partition of a map's output on this machine, to be read in place.
    pub(crate) fn borrow(output: &MapOutput, partition: usize) -> SortedRun {
        let store = RunStorage::Borrowed(as_path(&output.path).into());
        SortedRun {
            store,
            bounds: output.bounds[partition..][..2].to_vec(),
            fingerprint: 0,
            largest_block: output.largest_block,
        }
    }

    /// Turns the run into the map's output, whose file is no longer removed on drop.
    pub(crate) fn keep(mut self) -> MapOutput {
        let RunStorage::Own(path) = &mut self.store else {
            unreachable!("a map writes its output")
        };
        let (path, bounds) = (path_bytes(std::mem::take(path)), std::mem::take(&mut self.bounds));
        MapOutput { path, bounds, fingerprint: self.fingerprint, largest_block: self.largest_block }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bounds[self.bounds.len() - 1] - self.bounds[0]
    }

    pub(super) fn open(&self, partition: usize) -> io::Result<Segment<'_>> {
        let (start, end) = (self.bounds[partition], self.bounds[partition + 1]);
        let input: Box<dyn Read> = match &self.store {
            RunStorage::Memory(bytes) => Box::new(&bytes[start as usize..end as usize]),
            RunStorage::Own(path) | RunStorage::Borrowed(path) => {
                let mut file = File::open(path)?;
                file.seek(SeekFrom::Start(start))?;
                Box::new(file)
            }
        };
        let (blocks, plain) = (BlockReader::new(input, end - start), Vec::new());
        Ok(Segment { blocks, plain, key: 0..0, value: 0..0 })
    }
}

impl Drop for RunStorage {
    fn drop(&mut self) {
        if let RunStorage::Own(path) = self {
            // If this fails, the runner removes the file with the attempt's directories.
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

pub(super) struct SortedRunWriter {
    run: SortedRun,
    path: PathBuf,
    file: BufWriter<File>,
    written: u64,
    /// The block that is being filled: room for a header, and then records.
    block: Vec<u8>,
    compressed: Option<Vec<u8>>,
    number: u32,
    spilled: Counter,
}

impl SortedRunWriter {
    pub(super) fn create(
        path: PathBuf,
        compress: bool,
        spilled: Counter,
    ) -> Result<SortedRunWriter> {
        let file = File::create(&path).map_err(|error| format!("create {path:?}: {error}"))?;
        Ok(SortedRunWriter {
            run: SortedRun {
                store: RunStorage::Own(path.clone()),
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

    pub(super) fn finish(mut self) -> Result<SortedRun> {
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

/// Reads the blocks of one segment, and verifies the checksum of each.
pub(super) struct BlockReader<R> {
    input: R,
    left: u64,
    number: u32,
    pub(super) largest: u64,
    /// The current block, with its header.
    pub(super) stored: Vec<u8>,
}

impl<R: Read> BlockReader<R> {
    pub(super) fn new(input: R, length: u64) -> BlockReader<R> {
        BlockReader { input, left: length, number: 0, largest: 0, stored: Vec::new() }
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
    blocks: BlockReader<Box<dyn Read + 'a>>,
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
