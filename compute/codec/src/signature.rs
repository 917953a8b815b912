//! What a file is, by its first bytes and by its name.

use std::path::Path;

use crate::compression::{Codec, UNREADABLE};
use crate::file_name::extensions;

/// How much of a file is looked at. A tar archive shows only after 257 bytes.
pub const HEAD_BYTES: usize = 512;

/// What a file's first bytes show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Empty,
    Text,
    Compressed(Codec),
    Parquet,
    Sequence,
    Avro,
    /// A known format that no job reads, as in "it is a zip archive".
    Foreign(&'static str),
    /// No known format, and hardly text.
    Binary,
}

/// The signatures of formats that no job reads. Each is one that no text starts with, where `PAR1`
/// alone, for example, could be a part number.
const FOREIGN: [(&[u8], &str); 17] = [
    (b"PK\x03\x04", "a zip archive or a spreadsheet"),
    (b"\xd0\xcf\x11\xe0", "a spreadsheet or another Office document"),
    (b"7z\xbc\xaf", "a 7z archive"),
    (b"Rar!\x1a", "a RAR archive"),
    (b"\x89LZO", "compressed with LZO"),
    (b"\x1f\x9d", "compressed with `compress`"),
    (b"\x02\x21\x4c\x18", "compressed in LZ4's legacy format"),
    (b"\x82SNAPPY", "compressed in snappy-java's own format"),
    (b"ARROW1\0", "an Arrow file"),
    (b"RCF\x01", "an RCFile"),
    (b"SQLite format 3\0", "an SQLite database"),
    (b"%PDF-", "a PDF document"),
    (b"\x89PNG", "an image"),
    (b"\xff\xd8\xff", "an image"),
    (b"\x7fELF", "an executable"),
    (b"\xff\xfe\0\0", "UTF-32, and must be saved as UTF-8"),
    (b"\0\0\xfe\xff", "UTF-32, and must be saved as UTF-8"),
];

/// Text uses a few control characters at most: Hive's three separators, a terminal's escape, the
/// zeros of a hole. Compressed or numeric data has most of them in any 512 bytes.
const CONTROL_KINDS_MAX: u32 = 7;

pub fn of(head: &[u8]) -> Content {
    if let Some((_, what)) = FOREIGN.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Content::Foreign(what);
    }
    let is_control = |byte: &&u8| **byte < b' ' && !b"\t\n\r\x0c".contains(byte);
    let controls = head.iter().filter(is_control).fold(0u32, |kinds, byte| kinds | 1 << byte);
    match head {
        [] => Content::Empty,
        [0x1f, 0x8b, ..] => Content::Compressed(Codec::Gzip),
        // `pzstd` starts with a frame that decoders skip.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, ..] => {
            Content::Compressed(Codec::Zstd)
        }
        [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..]
            if rest.starts_with(b"1AY&SY") || rest.starts_with(b"\x17rE8P\x90") =>
        {
            Content::Compressed(Codec::Bzip2)
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Content::Compressed(Codec::Xz),
        [0x04, 0x22, 0x4d, 0x18, ..] => Content::Compressed(Codec::Lz4),
        [0xff, 6, 0, 0, b's', b'N', ..] => Content::Compressed(Codec::FramedSnappy),
        // 0x15 is how Thrift starts a page header or a footer.
        [b'P', b'A', b'R', b'1', 0x15, ..] => Content::Parquet,
        [b'S', b'E', b'Q', 1..=6, length, class @ ..] if is_class(*length, class) => {
            Content::Sequence
        }
        [b'O', b'b', b'j', 1, 0..=31, ..] => Content::Avro,
        [b'O', b'R', b'C', ..] if controls.count_ones() > 3 => Content::Foreign("an ORC file"),
        _ if matches!(head.get(257..263), Some(b"ustar\0" | b"ustar ")) && controls != 0 => {
            Content::Foreign("a tar archive")
        }
        _ if is_utf16(head) => Content::Foreign("UTF-16, and must be saved as UTF-8"),
        _ if controls.count_ones() > CONTROL_KINDS_MAX => Content::Binary,
        _ => Content::Text,
    }
}

impl Codec {
    /// Finds a file's codec by its first bytes, or by its name where those tell nothing. The error
    /// is the name of a codec that cannot be read.
    pub fn of(path: &Path, head: &[u8]) -> Result<Option<Codec>, &'static str> {
        match of(head) {
            Content::Compressed(codec) => Ok(Some(codec)),
            // Writers name a container after the codec within it, as in `part-0.snappy`.
            Content::Empty | Content::Parquet | Content::Sequence | Content::Avro => Ok(None),
            _ => {
                let last = extensions(path).into_iter().next().unwrap_or_default();
                match (UNREADABLE.into_iter().find(|name| *name == last), last.parse().ok()) {
                    (Some(name), _) => Err(name),
                    (None, Some(Codec::Lz4)) => Ok(Some(Codec::HadoopLz4)),
                    (None, codec) => Ok(codec),
                }
            }
        }
    }
}

/// Whether the name of a Java class follows. Hive's text could start with `SEQ` and a separator
/// too.
fn is_class(length: u8, rest: &[u8]) -> bool {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._$".contains(byte);
    rest.iter().take(length.into()).all(is_in_name)
}

/// Recognizes UTF-16 by its byte-order mark, or by a zero in every other byte.
fn is_utf16(head: &[u8]) -> bool {
    let zeros_at = |half: usize| {
        head.len() >= 16 && head.chunks_exact(2).all(|unit| unit[half] == 0 && unit[1 - half] != 0)
    };
    let has_mark = matches!(head, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    (has_mark && head.contains(&0)) || zeros_at(0) || zeros_at(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_starts_like_a_container_is_text() {
        for text in [
            "PAR1,4\n",
            "SEQUENCE\n",
            "ORCL\x01120\n",
            "SEQ\x01name\n",
            "BZh9 x",
            "a\x01b\x02c\x03\n",
            "\0\0\0log",
        ] {
            assert_eq!(of(text.as_bytes()), Content::Text, "{text:?}");
        }
        assert_eq!(of(&Vec::from_iter(0..=255)), Content::Binary);
        assert!(matches!(of(b"i\0d\0,\0n\0a\0m\0e\0\n\0"), Content::Foreign(_)));
    }
}
