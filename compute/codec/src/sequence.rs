//! Hadoop's SequenceFile: a header that names the classes of the keys and values, and then records.
//!
//! Every so often, and before each block of a block-compressed file, the header's 16 random bytes
//! are repeated as a sync marker, at which a reader can start.

use std::io::{self, BufRead, Cursor, Read, Write};

use crate::compression::Codec;
use crate::decoding::{array, damaged, require_marker, take, unknown_codec};
use crate::java;

/// The version of the format that Hadoop writes.
const VERSION: u8 = 6;
/// This value in place of a record's length announces a sync marker.
const MARKER_FOLLOWS: i32 = -1;

/// Adds a key or a value of one class to a line, as Hadoop prints it.
pub type Writable = fn(&mut &[u8], &mut Vec<u8>) -> io::Result<()>;

/// Writes a line for each record, with a tab between its key and its value.
pub fn render(input: impl BufRead, out: &mut impl Write) -> io::Result<()> {
    let (mut reader, mut line) = (Reader::new(input)?, Vec::new());
    let [key, value] = reader.header.writables()?;
    while reader.advance(u64::MAX)? {
        line.clear();
        for (show, mut bytes, end) in [(key, &reader.key[..], b'\t'), (value, &reader.value, b'\n')]
        {
            show(&mut bytes, &mut line)?;
            line.push(end);
        }
        out.write_all(&line)?;
    }
    Ok(())
}

pub struct Reader<R> {
    pub header: Header,
    input: io::Take<R>,
    /// The records that are left in the current block, and its four columns: the lengths of the
    /// keys, the keys, and the same for the values.
    block: (i64, [Cursor<Vec<u8>>; 4]),
    /// The current record as it is serialized, and the offset of that or of its block.
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub offset: u64,
}

impl<R: BufRead> Reader<R> {
    pub fn new(input: R) -> io::Result<Reader<R>> {
        let mut input = input.take(u64::MAX);
        let (header, (block, key, value, offset)) = (Header::read(&mut input)?, Default::default());
        Ok(Reader { header, input, block, key, value, offset })
    }

    /// The offset of the next byte.
    pub fn position(&self) -> u64 {
        u64::MAX - self.input.limit()
    }

    /// Goes on with `input`, which starts at `offset`, where a sync marker is announced.
    pub fn jump(&mut self, input: R, offset: u64) {
        self.input = input.take(u64::MAX - offset);
    }

    /// Moves to the next record. It stops at the first sync marker that starts at or after `end`.
    pub fn advance(&mut self, end: u64) -> io::Result<bool> {
        while self.block.0 <= 0 {
            if self.block.1.iter().any(|column| column.position() < column.get_ref().len() as u64) {
                return Err(damaged("a block holds more than its records"));
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(false);
            }
            self.offset = self.position();
            let (input, header) = (&mut self.input, &self.header);
            let length = int(input)?;
            if length == MARKER_FOLLOWS && self.offset >= end {
                return Ok(false);
            } else if length == MARKER_FOLLOWS {
                require_marker(input, header.marker)?;
            } else if header.has_blocks {
                return Err(damaged("a block lacks its sync marker"));
            } else {
                let key_length = i64::from(int(input)?);
                self.key = take(input, key_length)?;
                self.value = header.expand(take(input, i64::from(length) - key_length)?)?;
                return Ok(true);
            }
            if header.has_blocks {
                let count = vlong(input)?;
                let mut column = || header.expand(counted(input)?).map(Cursor::new);
                self.block = (count, [column()?, column()?, column()?, column()?]);
            }
        }
        let (left, [key_lengths, keys, value_lengths, values]) = &mut self.block;
        self.key = take(keys, vlong(key_lengths)?)?;
        self.value = take(values, vlong(value_lengths)?)?;
        *left -= 1;
        Ok(true)
    }
}

pub struct Header {
    /// The Java classes of the keys and of the values.
    pub classes: [String; 2],
    /// The codec of each value, or of each of a block's four columns.
    codec: Option<Codec>,
    has_blocks: bool,
    marker: [u8; 16],
}

impl Header {
    fn read(input: &mut impl Read) -> io::Result<Header> {
        let [.., version] = array::<4>(input)?;
        if version != VERSION {
            return Err(damaged(format_args!(
                "version {version} of SequenceFile is not supported"
            )));
        }
        let classes = [name(input)?, name(input)?];
        let [is_compressed, has_blocks] = array(input)?.map(|flag| flag != 0);
        let class = is_compressed.then(|| name(input)).transpose()?;
        let codec =
            class.map(|class| class.parse().map_err(|_| unknown_codec(&class))).transpose()?;
        // The writer's own properties, each a name and a value.
        for _ in 0..2 * i64::from(int(input)?) {
            counted(input)?;
        }
        Ok(Header { classes, codec, has_blocks, marker: array(input)? })
    }

    pub fn writables(&self) -> io::Result<[Writable; 2]> {
        Ok([writable(&self.classes[0])?, writable(&self.classes[1])?])
    }

    /// The bytes at which a reader can start.
    pub fn sync_pattern(&self) -> Vec<u8> {
        [&MARKER_FOLLOWS.to_be_bytes()[..], &self.marker].concat()
    }

    fn expand(&self, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        match self.codec {
            Some(codec) => codec.expand(bytes),
            None => Ok(bytes),
        }
    }
}

fn writable(class: &str) -> io::Result<Writable> {
    Ok(match class.strip_prefix("org.apache.hadoop.io.").unwrap_or_default() {
        "Text" => |bytes, line| line.write_all(&counted(bytes)?),
        "NullWritable" => |_, line| line.write_all(b"(null)"),
        "BooleanWritable" => |bytes, line| write!(line, "{}", array(bytes)? != [0]),
        "ByteWritable" => |bytes, line| write!(line, "{}", i8::from_be_bytes(array(bytes)?)),
        "ShortWritable" => |bytes, line| write!(line, "{}", i16::from_be_bytes(array(bytes)?)),
        "IntWritable" => |bytes, line| write!(line, "{}", int(bytes)?),
        "LongWritable" => |bytes, line| write!(line, "{}", i64::from_be_bytes(array(bytes)?)),
        "VIntWritable" | "VLongWritable" => |bytes, line| write!(line, "{}", vlong(bytes)?),
        "FloatWritable" => {
            |bytes, line| write!(line, "{}", java::real(f32::from_be_bytes(array(bytes)?)))
        }
        "DoubleWritable" => {
            |bytes, line| write!(line, "{}", java::real(f64::from_be_bytes(array(bytes)?)))
        }
        "BytesWritable" => |bytes, line| {
            let length = int(bytes)?;
            take(bytes, length.into())?.iter().enumerate().try_for_each(|(at, byte)| {
                write!(line, "{}{byte:02x}", if at == 0 { "" } else { " " })
            })
        },
        _ => return Err(damaged(format_args!("only Java can show the class {class:.200}"))),
    })
}

fn int(input: &mut impl Read) -> io::Result<i32> {
    array(input).map(i32::from_be_bytes)
}

/// Hadoop's number of varying length. The first byte is the number itself from -112 on. Below that
/// it gives the sign and the count of the bytes that follow.
fn vlong(input: &mut impl Read) -> io::Result<i64> {
    let (count, flipped) = match i64::from(i8::from_be_bytes(array(input)?)) {
        first @ -112.. => return Ok(first),
        first @ -120.. => (-112 - first, 0),
        first => (-120 - first, -1),
    };
    Ok(take(input, count)?.iter().fold(0, |number, byte| number << 8 | i64::from(*byte)) ^ flipped)
}

fn counted(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let length = vlong(input)?;
    take(input, length)
}

fn name(input: &mut impl Read) -> io::Result<String> {
    String::from_utf8(counted(input)?).map_err(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_with_a_wrong_count_or_without_its_columns_is_damaged() {
        let class = b"\x21org.apache.hadoop.io.ByteWritable";
        let start =
            [b"SEQ\x06", &class[..], class, b"\0\x01\0\0\0\0", &[7; 16], &[255; 4], &[7; 16]];
        let show = |block: &[u8]| {
            let mut out = Vec::new();
            render(&[&start.concat(), block].concat()[..], &mut out).map(|()| out).ok()
        };
        let block = |count| [count, 2, 1, 1, 2, 5, 6, 2, 1, 1, 2, 7, 8];
        assert_eq!(show(&block(2)).unwrap(), b"5\t7\n6\t8\n");
        assert_eq!([show(&block(1)), show(&block(255)), show(&[])], [None, None, None]);
    }
}
