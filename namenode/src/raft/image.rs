//! The bytes of an image: the whole state at one log entry.
//!
//! After a header come the tables that have rows, each as a tag, a count and its rows in order of
//! key. A tag of 0 and the BLAKE3 digest of all that went before end it. Nothing depends on how
//! the tables lie in memory, so equal states have equal digests.

use std::io::{self, BufReader, BufWriter, Read, Write};

use openraft::type_config::alias::{SnapshotMetaOf, StoredMembershipOf};
use prost::Message;

use super::codec::{self, LogId};
use super::{Types, damaged, too_new};
use crate::state::{LEVEL_MAX, State};
use crate::stored::ImageHeader;
use crate::table::{KEY_BYTES_MAX, VALUE_BYTES_MAX};

const MAGIC: [u8; 8] = *b"KEELIMAG";
const FORMAT: u32 = 1;
const BUFFER_BYTES: usize = 256 * 1024;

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

    /// Writes the image, and returns its digest.
    pub(crate) fn write(&self, out: impl Write) -> io::Result<blake3::Hash> {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, Hashed(out, blake3::Hasher::new()));
        let header = ImageHeader {
            applied: self.last.map(Into::into),
            membership_id: self.membership.log_id().map(Into::into),
            membership: Some(self.membership.membership().into()),
            meta: Some(self.state.meta.clone()),
        };
        out.write_all(&MAGIC)?;
        out.write_all(&FORMAT.to_be_bytes())?;
        write_field(&mut out, &header.encode_to_vec())?;
        for (tag, tree) in self.state.sections().into_iter().filter(|(_, tree)| tree.len() > 0) {
            write_number(&mut out, tag.into())?;
            write_number(&mut out, tree.len())?;
            for (key, row) in tree.iter_from(&[]) {
                write_field(&mut out, key)?;
                write_field(&mut out, row)?;
            }
        }
        write_number(&mut out, 0)?;
        let Hashed(mut out, hasher) = out.into_inner()?;
        out.write_all(hasher.finalize().as_bytes())?;
        Ok(hasher.finalize())
    }

    pub(super) fn read(input: impl Read) -> io::Result<Applied> {
        let input =
            &mut Hashed(BufReader::with_capacity(BUFFER_BYTES, input), blake3::Hasher::new());
        if read_array(input)? != MAGIC {
            return Err(damaged("it is not an image".into()));
        }
        let format = u32::from_be_bytes(read_array(input)?);
        if format != FORMAT {
            return Err(too_new(format_args!("image format {format}")));
        }
        let (mut key, mut row) = (Vec::new(), Vec::new());
        let header = ImageHeader::decode(read_field(input, &mut row, VALUE_BYTES_MAX)?)?;
        let (mut state, mut unknown) = (State::default(), None);
        while let tag @ 1.. = read_number(input)? {
            let mut tree = tag.try_into().ok().and_then(|tag| state.section_mut(tag));
            unknown = unknown.or(tree.is_none().then_some(tag));
            for _ in 0..read_number(input)? {
                let key = read_field(input, &mut key, KEY_BYTES_MAX)?;
                let row = read_field(input, &mut row, VALUE_BYTES_MAX)?;
                tree.iter_mut().for_each(|tree| tree.insert(key, row));
            }
        }
        if input.1.finalize() != read_array::<32>(input)? {
            return Err(damaged("it fails its checksum".into()));
        }
        state.meta = header.meta.unwrap_or_default();
        if unknown.is_some() || state.meta.level > LEVEL_MAX {
            return Err(too_new(format_args!("feature level {}", state.meta.level)));
        }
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

fn write_field(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    write_number(out, bytes.len() as u64)?;
    out.write_all(bytes)
}

fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn read_number(input: &mut impl Read) -> io::Result<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let [byte] = read_array(input)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(damaged("a number in it is too long".into()))
}

fn read_field<'a>(
    input: &mut impl Read,
    buffer: &'a mut Vec<u8>,
    most: usize,
) -> io::Result<&'a [u8]> {
    let length = read_number(input)?;
    if length > most as u64 {
        return Err(damaged("a row in it is too long".into()));
    }
    buffer.resize(length as usize, 0);
    input.read_exact(buffer)?;
    Ok(buffer)
}

impl<W: Write> Write for Hashed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|written| _ = self.1.update(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read(bytes).inspect(|read| _ = self.1.update(&bytes[..*read]))
    }
}
