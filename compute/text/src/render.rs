//! What `keelfs fs text` makes of a file: its bytes without their compression, or its records as
//! lines.

use std::io::{self, BufRead, Cursor, Read, Write};
use std::path::Path;

use keelfs_codec::compression::Codec;
use keelfs_codec::decoding::{cut_short, unknown_codec};
use keelfs_codec::sequence;
use keelfs_codec::signature::{self, Content, HEAD_BYTES};

use crate::avro;

/// Writes the file called `name`, whose bytes are `input`, as text.
pub fn render_text(
    name: &Path,
    mut input: impl BufRead + 'static,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    let mut input = Cursor::new(head.clone()).chain(input);
    let rendered = match (signature::of(&head), Codec::of(name, &head)) {
        (Content::Sequence, _) => sequence::render(input, out),
        (Content::Avro, _) => avro::render(input, out),
        (_, Err(codec)) => Err(unknown_codec(codec)),
        (_, Ok(Some(codec))) => io::copy(&mut codec.decoder(input)?, out).map(drop),
        (_, Ok(None)) => io::copy(&mut input, out).map(drop),
    };
    rendered.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => cut_short(),
        _ => error,
    })
}
