//! Length-prefixed protobuf messages, for threads and for tasks.

use std::io::Read;

use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Op, VERSION};
use keelfs_proto::limits::FRAME_BYTES_MAX;
use keelfs_proto::{Result, fail};

/// Encodes a request: the version, the operation and the message.
pub fn request(op: Op, message: &impl Message) -> Vec<u8> {
    let mut bytes = VERSION.to_be_bytes().to_vec();
    bytes.push(op as u8);
    bytes.extend(message.encode_length_delimited_to_vec());
    bytes
}

/// Sends a request in a task.
pub(super) async fn send(
    writer: &mut (impl AsyncWrite + Unpin),
    op: Op,
    message: &impl Message,
) -> std::io::Result<()> {
    writer.write_all(&request(op, message)).await?;
    writer.flush().await
}

/// Reads one message on a thread.
pub fn read_blocking<M: Message + Default>(reader: &mut impl Read) -> Result<M> {
    let mut prefix = LengthPrefix::default();
    loop {
        let mut byte = [0];
        reader.read_exact(&mut byte)?;
        if let Some(length) = prefix.push(byte[0])? {
            let mut body = vec![0; length];
            reader.read_exact(&mut body)?;
            return decode(&body);
        }
    }
}

/// Reads one message in a task.
pub async fn read<M: Message + Default>(reader: &mut (impl AsyncRead + Unpin)) -> Result<M> {
    let mut prefix = LengthPrefix::default();
    loop {
        if let Some(length) = prefix.push(reader.read_u8().await?)? {
            let mut body = vec![0; length];
            reader.read_exact(&mut body).await?;
            return decode(&body);
        }
    }
}

/// Takes the first message off `buffer`, if it has all arrived.
pub(crate) fn take<M: Message + Default>(buffer: &mut bytes::BytesMut) -> Result<Option<M>> {
    let mut prefix = LengthPrefix::default();
    for at in 0..buffer.len() {
        if let Some(length) = prefix.push(buffer[at])? {
            if buffer.len() <= at + length {
                break;
            }
            return decode(&buffer.split_to(at + 1 + length)[at + 1..]).map(Some);
        }
    }
    Ok(None)
}

pub(super) fn decode<M: Message + Default>(body: &[u8]) -> Result<M> {
    match M::decode(body) {
        Ok(message) => Ok(message),
        Err(error) => fail!(InvalidInput, "malformed frame: {error}"),
    }
}

/// A varint length, refused as soon as it is known to be too large.
#[derive(Default)]
struct LengthPrefix {
    length: usize,
    shift: u32,
}

impl LengthPrefix {
    fn push(&mut self, byte: u8) -> Result<Option<usize>> {
        self.length |= usize::from(byte & 0x7f) << self.shift;
        self.shift += 7;
        if self.length > FRAME_BYTES_MAX || self.shift > 28 {
            fail!(LimitExceeded, "the frame is larger than the limit of {FRAME_BYTES_MAX} bytes");
        }
        Ok((byte < 0x80).then_some(self.length))
    }
}
