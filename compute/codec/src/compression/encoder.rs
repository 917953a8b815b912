//! Writing a file in any of the codecs.

use std::io::{self, Write};

use lz4_flex::frame::{FrameEncoder, FrameInfo};

use super::{Codec, hadoop};

/// The default preset of the `xz` command needs 94 MiB, which is more than a small task has. This
/// one needs 32 MiB.
const XZ_PRESET: u32 = 3;

/// A file being written, compressed or not.
pub enum Encoder<W: Write> {
    Plain(W),
    Gzip(flate2::write::GzEncoder<W>),
    Zstd(zstd::Encoder<'static, W>),
    Bzip2(bzip2::write::BzEncoder<W>),
    Deflate(flate2::write::ZlibEncoder<W>),
    Xz(Box<lzma_rust2::XzWriter<W>>),
    Lz4(Box<FrameEncoder<W>>),
    Hadoop(hadoop::Encoder<W>),
    FramedSnappy(Box<snap::write::FrameEncoder<W>>),
}

impl<W: Write> Encoder<W> {
    pub fn new(codec: Option<Codec>, file: W) -> io::Result<Encoder<W>> {
        let Some(codec) = codec else { return Ok(Encoder::Plain(file)) };
        Ok(match codec {
            Codec::Gzip => Encoder::Gzip(flate2::write::GzEncoder::new(file, <_>::default())),
            Codec::Zstd => {
                let mut encoder = zstd::Encoder::new(file, 0)?;
                encoder.include_checksum(true)?;
                Encoder::Zstd(encoder)
            }
            Codec::Bzip2 => Encoder::Bzip2(bzip2::write::BzEncoder::new(file, <_>::default())),
            Codec::Deflate => {
                Encoder::Deflate(flate2::write::ZlibEncoder::new(file, <_>::default()))
            }
            Codec::Xz => {
                let options = lzma_rust2::XzOptions::with_preset(XZ_PRESET);
                Encoder::Xz(lzma_rust2::XzWriter::new(file, options)?.into())
            }
            Codec::Lz4 => {
                let info = FrameInfo::new().content_checksum(true);
                Encoder::Lz4(FrameEncoder::with_frame_info(info, file).into())
            }
            Codec::HadoopLz4 => Encoder::Hadoop(hadoop::Encoder::lz4(file)),
            Codec::HadoopSnappy => Encoder::Hadoop(hadoop::Encoder::snappy(file)),
            Codec::FramedSnappy => {
                Encoder::FramedSnappy(snap::write::FrameEncoder::new(file).into())
            }
        })
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Encoder::Plain(file) => file.write_all(bytes),
            Encoder::Gzip(file) => file.write_all(bytes),
            Encoder::Zstd(file) => file.write_all(bytes),
            Encoder::Bzip2(file) => file.write_all(bytes),
            Encoder::Deflate(file) => file.write_all(bytes),
            Encoder::Xz(file) => file.write_all(bytes),
            Encoder::Lz4(file) => file.write_all(bytes),
            Encoder::Hadoop(file) => file.write_all(bytes),
            Encoder::FramedSnappy(file) => file.write_all(bytes),
        }
    }

    pub fn finish(self) -> io::Result<W> {
        match self {
            Encoder::Plain(file) => Ok(file),
            Encoder::Gzip(file) => file.finish(),
            Encoder::Zstd(file) => file.finish(),
            Encoder::Bzip2(file) => file.finish(),
            Encoder::Deflate(file) => file.finish(),
            Encoder::Xz(file) => file.finish(),
            Encoder::Lz4(file) => Ok(file.finish()?),
            Encoder::Hadoop(file) => file.finish(),
            Encoder::FramedSnappy(file) => file.into_inner().map_err(|error| error.into_error()),
        }
    }
}
