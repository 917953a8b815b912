//! Compressed files, as the usual tools and Hadoop write them.

mod encoder;
mod hadoop;
mod members;

use std::io::{self, BufRead, Read};
use std::path::Path;
use std::str::FromStr;

pub use encoder::Encoder;
pub use hadoop::unsnap;
use members::Members;

use crate::decoding::all;
use crate::file_name::extensions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Gzip,
    Zstd,
    Bzip2,
    Deflate,
    Xz,
    /// The frames of the `lz4` command.
    Lz4,
    /// LZ4 in Hadoop's own framing, which has the same extension. Hadoop and the `lz4` command
    /// cannot read each other's files.
    HadoopLz4,
    HadoopSnappy,
    FramedSnappy,
}

/// Each codec's names. The first is the extension that is written.
const CODECS: [(Codec, &[&str]); 9] = [
    (Codec::Gzip, &["gz", "gzip", "GzipCodec"]),
    (Codec::Zstd, &["zst", "zstd", "ZStandardCodec"]),
    (Codec::Bzip2, &["bz2", "bzip2", "BZip2Codec"]),
    (Codec::Deflate, &["deflate", "DeflateCodec", "DefaultCodec"]),
    (Codec::Xz, &["xz"]),
    (Codec::Lz4, &["lz4"]),
    (Codec::HadoopLz4, &["lz4", "Lz4Codec"]),
    (Codec::HadoopSnappy, &["snappy", "SnappyCodec"]),
    (Codec::FramedSnappy, &["sz"]),
];
/// The extensions of codecs that are not supported. Reading such a file as a plain one would
/// silently give wrong answers.
pub(crate) const UNREADABLE: [&str; 4] = ["lzo", "lzo_deflate", "lzma", "lz"];
/// The largest window, which is what `zstd --long=31` needs. The task's memory limit still holds.
const ZSTD_WINDOW_LOG_MAX: u32 = 31;

impl Codec {
    /// The codec that a file's name claims.
    pub fn named(path: &Path) -> Option<Codec> {
        extensions(path).first()?.parse().ok()
    }

    /// Whether the name of a file says that it is compressed, in whatever way.
    pub fn is_claimed(path: &Path) -> bool {
        let is_codec =
            |name: &String| UNREADABLE.contains(&&**name) || name.parse::<Codec>().is_ok();
        extensions(path).first().is_some_and(is_codec)
    }

    pub fn extension(self) -> &'static str {
        CODECS[self as usize].1[0]
    }

    /// Decompresses `input`. Streams that follow each other are read as one.
    pub fn decoder(self, input: impl BufRead + 'static) -> io::Result<Box<dyn Read>> {
        Ok(match self {
            Codec::Gzip => Box::new(Members::gzip(Box::new(input))),
            Codec::Deflate => Box::new(Members::zlib(Box::new(input))),
            Codec::Lz4 => Box::new(Members::lz4(Box::new(input))),
            Codec::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG_MAX)?;
                Box::new(decoder)
            }
            Codec::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            Codec::Xz => Box::new(lzma_rust2::XzReader::new(input, true)),
            Codec::HadoopLz4 => Box::new(hadoop::Decoder::new(input, hadoop::unlz4)),
            Codec::HadoopSnappy => Box::new(hadoop::Decoder::new(input, unsnap)),
            Codec::FramedSnappy => Box::new(snap::read::FrameDecoder::new(input)),
        })
    }

    /// Decompresses a block of a container.
    pub fn expand(self, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        all(self.decoder(io::Cursor::new(bytes))?)
    }
}

impl FromStr for Codec {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Codec, &'static str> {
        let name = text.trim_start_matches("org.apache.hadoop.io.compress.");
        let found =
            CODECS.iter().find(|(_, names)| names.iter().any(|n| n.eq_ignore_ascii_case(name)));
        found
            .map(|(codec, _)| *codec)
            .ok_or("the codecs are gzip, zstd, bzip2, deflate, xz, lz4 and snappy")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compress(codec: Codec, bytes: &[u8]) -> Vec<u8> {
        let mut encoder = Encoder::new(Some(codec), Vec::new()).unwrap();
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn joined_streams_are_read_as_one_and_no_cut_stream_passes_for_whole() {
        let text = b"one\ntwo\n".repeat(20);
        for (codec, _) in CODECS {
            let packed = compress(codec, &text);
            let name = format!("a.{}", codec.extension());
            assert_eq!(Codec::of(Path::new(&name), &packed), Ok(Some(codec)));
            assert_eq!(codec.expand(packed.repeat(2)).unwrap(), text.repeat(2), "{codec:?}");
            // Framed Snappy has no end mark, so its header alone is an empty stream.
            for length in 11..packed.len() {
                assert!(codec.expand(packed[..length].into()).is_err(), "{codec:?} {length}");
            }
        }
    }

    #[test]
    fn zeros_may_pad_a_gzip_file_and_nothing_else_may() {
        let packed = compress(Codec::Gzip, b"a");
        assert_eq!(Codec::Gzip.expand([&packed, &[0; 600][..]].concat()).unwrap(), b"a");
        assert!(Codec::Gzip.expand([&packed, &b"more lines\n"[..]].concat()).is_err());
    }
}
