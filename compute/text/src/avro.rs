//! An Avro container file, as a line for each record in Avro's JSON encoding.

use std::collections::HashMap;
use std::io::{self, BufRead, Read, Write};

use keelfs_codec::compression::{Codec, unsnap};
use keelfs_codec::decoding::{
    PIECE_BYTES_MAX, all, array, damaged, require_marker, take, too_large, unknown_codec,
};
use keelfs_codec::java;
use serde_json::Value;

/// A schema can refer to itself, so only this bounds the stack.
const DEPTH_MAX: usize = 500;
const PRIMITIVES: [&str; 8] =
    ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];

pub(crate) fn render(mut input: impl BufRead, out: &mut impl Write) -> io::Result<()> {
    array::<4>(&mut input)?;
    let (mut schema, mut codec) = (Vec::new(), b"null".to_vec());
    for_each_item(&mut input, |input| {
        match (&counted(input)?[..], counted(input)?) {
            (b"avro.schema", value) => schema = value,
            (b"avro.codec", value) => codec = value,
            _ => {}
        }
        Ok(())
    })?;
    let (marker, mut names, mut line) = (array(&mut input)?, Names::default(), Vec::new());
    let top = names.parse(&serde_json::from_slice(&schema).map_err(damaged)?, "")?;
    while !input.fill_buf()?.is_empty() {
        let (count, block) = (long(&mut input)?, counted(&mut input)?);
        require_marker(&mut input, marker)?;
        let block = expand(&String::from_utf8_lossy(&codec), block)?;
        let mut rest = &block[..];
        for _ in 0..count {
            line.clear();
            names.show(&top, &mut rest, &mut line, 0)?;
            line.push(b'\n');
            out.write_all(&line)?;
        }
        if !rest.is_empty() {
            return Err(damaged("a block holds more than its records"));
        }
    }
    Ok(())
}

fn expand(codec: &str, block: Vec<u8>) -> io::Result<Vec<u8>> {
    match codec {
        "null" => Ok(block),
        "deflate" => all(flate2::bufread::DeflateDecoder::new(&block[..])),
        "bzip2" => Codec::Bzip2.expand(block),
        "zstandard" => Codec::Zstd.expand(block),
        "snappy" => {
            let (piece, sum) = block.split_last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
            let (bytes, mut crc) = (unsnap(piece, PIECE_BYTES_MAX)?, flate2::Crc::new());
            crc.update(&bytes);
            let is_right = crc.sum() == u32::from_be_bytes(*sum);
            if is_right { Ok(bytes) } else { Err(damaged("a block's checksum is wrong")) }
        }
        _ => Err(unknown_codec(codec)),
    }
}

enum Type {
    Primitive(&'static str),
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
    /// A record, an enum or a fixed type, by its full name.
    Named(String),
}

enum Definition {
    Record(Vec<(String, Type)>),
    Enum(Vec<String>),
    Fixed(i64),
}

#[derive(Default)]
struct Names(HashMap<String, Definition>);

impl Names {
    /// `space` is the namespace of the nearest named type around it.
    fn parse(&mut self, schema: &Value, space: &str) -> io::Result<Type> {
        let malformed = || damaged("its schema is malformed");
        let text = |value: &Value| value.as_str().map(str::to_owned).ok_or_else(malformed);
        let list = |key| schema[key].as_array().ok_or_else(malformed);
        let qualified = |name: &str, space: &str| match name.contains('.') || space.is_empty() {
            true => name.to_owned(),
            false => format!("{space}.{name}"),
        };
        if let Value::Array(branches) = schema {
            let branches = branches.iter().map(|branch| self.parse(branch, space));
            return Ok(Type::Union(branches.collect::<io::Result<_>>()?));
        }
        let kind = text(if schema.is_object() { &schema["type"] } else { schema })?;
        match &*kind {
            "array" => return Ok(Type::Array(self.parse(&schema["items"], space)?.into())),
            "map" => return Ok(Type::Map(self.parse(&schema["values"], space)?.into())),
            "record" | "error" | "enum" | "fixed" => {}
            _ => {
                let primitive = PRIMITIVES.into_iter().find(|name| *name == kind);
                let named =
                    [qualified(&kind, space), kind].into_iter().find(|n| self.0.contains_key(n));
                return primitive
                    .map(Type::Primitive)
                    .or(named.map(Type::Named))
                    .ok_or_else(malformed);
            }
        }
        let name =
            qualified(&text(&schema["name"])?, schema["namespace"].as_str().unwrap_or(space));
        // A placeholder is registered first, since a record's own fields may refer to the record.
        self.0.insert(name.clone(), Definition::Fixed(0));
        let definition = match &*kind {
            "enum" => {
                Definition::Enum(list("symbols")?.iter().map(text).collect::<io::Result<_>>()?)
            }
            "fixed" => Definition::Fixed(schema["size"].as_i64().ok_or_else(malformed)?),
            _ => {
                let space = name.rsplit_once('.').map_or("", |(space, _)| space);
                let field =
                    |field: &Value| Ok((text(&field["name"])?, self.parse(&field["type"], space)?));
                Definition::Record(list("fields")?.iter().map(field).collect::<io::Result<_>>()?)
            }
        };
        self.0.insert(name.clone(), definition);
        Ok(Type::Named(name))
    }

    /// Takes one value from `input`, and adds it to `line`.
    fn show(
        &self,
        kind: &Type,
        input: &mut &[u8],
        line: &mut Vec<u8>,
        depth: usize,
    ) -> io::Result<()> {
        if depth > DEPTH_MAX {
            return Err(damaged(format_args!("a record nests over {DEPTH_MAX} deep")));
        } else if line.len() as u64 > PIECE_BYTES_MAX {
            return Err(too_large());
        }
        let member = |name: &str, kind, input: &mut &[u8], line: &mut Vec<u8>| {
            separate(line);
            string(name, line)?;
            line.push(b':');
            self.show(kind, input, line, depth + 1)
        };
        match kind {
            Type::Primitive(name) => primitive(name, input, line),
            Type::Array(item) => enclosed(b"[]", line, |line| {
                for_each_item(input, |input| {
                    separate(line);
                    self.show(item, input, line, depth + 1)
                })
            }),
            Type::Map(value) => enclosed(b"{}", line, |line| {
                for_each_item(input, |input| {
                    member(&String::from_utf8_lossy(&counted(input)?), value, input, line)
                })
            }),
            Type::Union(branches) => match choose(branches, input)? {
                Type::Primitive("null") => primitive("null", input, line),
                branch => enclosed(b"{}", line, |line| member(branch.name(), branch, input, line)),
            },
            Type::Named(name) => match &self.0[name] {
                Definition::Enum(symbols) => string(choose(symbols, input)?, line),
                Definition::Fixed(length) => binary(take(input, *length)?, line),
                Definition::Record(fields) => enclosed(b"{}", line, |line| {
                    fields.iter().try_for_each(|(name, kind)| member(name, kind, input, line))
                }),
            },
        }
    }
}

impl Type {
    /// The name that labels a value of this type in a union.
    fn name(&self) -> &str {
        match self {
            Type::Primitive(name) => name,
            Type::Array(_) => "array",
            Type::Map(_) => "map",
            Type::Union(_) => "union",
            Type::Named(name) => name,
        }
    }
}

fn primitive(name: &str, input: &mut &[u8], line: &mut Vec<u8>) -> io::Result<()> {
    let real = match name {
        "null" => return line.write_all(b"null"),
        "boolean" => return write!(line, "{}", array(input)? != [0]),
        "int" | "long" => return write!(line, "{}", long(input)?),
        "bytes" => return binary(counted(input)?, line),
        "string" => return string(&String::from_utf8_lossy(&counted(input)?), line),
        "float" => java::real(f32::from_le_bytes(array(input)?)),
        _ => java::real(f64::from_le_bytes(array(input)?)),
    };
    // JSON has no number for NaN or an infinity.
    let is_number = real.ends_with(|c: char| c.is_ascii_digit());
    if is_number { line.write_all(real.as_bytes()) } else { string(&real, line) }
}

fn enclosed(
    [open, close]: &[u8; 2],
    line: &mut Vec<u8>,
    fill: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    line.push(*open);
    fill(line).map(|()| line.push(*close))
}

/// Adds a comma, unless this is the first item. No value ends in an opening bracket, so such a
/// bracket shows that the first item is to come.
fn separate(line: &mut Vec<u8>) {
    if !matches!(line.last(), Some(b'[' | b'{')) {
        line.push(b',');
    }
}

fn string(text: &str, line: &mut Vec<u8>) -> io::Result<()> {
    Ok(serde_json::to_writer(Limited(line), text)?)
}

/// A line that refuses to grow past the limit. Escapes can make a value six times as long.
struct Limited<'a>(&'a mut Vec<u8>);

impl Write for Limited<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if (self.0.len() + bytes.len()) as u64 > PIECE_BYTES_MAX {
            return Err(too_large());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes bytes as a string in which each byte is the character of its number, as Avro's JSON
/// encoding does.
fn binary(bytes: Vec<u8>, line: &mut Vec<u8>) -> io::Result<()> {
    string(&String::from_iter(bytes.into_iter().map(char::from)), line)
}

fn choose<'a, T>(choices: &'a [T], input: &mut &[u8]) -> io::Result<&'a T> {
    let chosen = usize::try_from(long(input)?).ok().and_then(|index| choices.get(index));
    chosen.ok_or_else(|| damaged("a record does not fit the schema"))
}

/// Arrays and maps come in runs, of which an empty one is the last. A negative count is followed by
/// the run's size.
fn for_each_item<R: Read>(
    input: &mut R,
    mut visit: impl FnMut(&mut R) -> io::Result<()>,
) -> io::Result<()> {
    loop {
        let count = long(input)?;
        if count == 0 {
            return Ok(());
        } else if count < 0 {
            long(input)?;
        }
        (0..count.unsigned_abs()).try_for_each(|_| visit(input))?;
    }
}

/// Reads a zigzag varint: seven bits to a byte, the lowest first, with the sign in the very lowest.
fn long(input: &mut impl Read) -> io::Result<i64> {
    let mut bits = 0u64;
    for shift in (0..64).step_by(7) {
        let [byte] = array(input)?;
        bits |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok((bits >> 1) as i64 ^ -((bits & 1) as i64));
        }
    }
    Err(damaged("a number is too long"))
}

fn counted(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let length = long(input)?;
    take(input, length)
}
