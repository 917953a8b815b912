//! IPC's framing: a preamble, and then frames that each hold a length and length-prefixed parts.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use keelfs_net::transport::Stream;
use keelfs_proto::limits::CALL_BYTES_MAX;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, ReadHalf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use crate::exception::{Class, Exception};
use crate::room::{Room, SILENCE_MAX};

pub(super) const VERSION: u8 = 9;
/// Nearly every call is smaller. Only larger ones wait for room, so those cannot hold the rest up.
const SMALL_BYTES_MAX: usize = 16 * 1024;
/// From a frame's first byte to its last.
const FRAME_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a connection ends.
pub(super) enum Stop {
    Broken(io::Error),
    /// The peer is told.
    Refused(Exception),
}

pub(super) struct Frame {
    pub(super) bytes: Bytes,
    _room: Vec<OwnedSemaphorePermit>,
}

pub(super) struct Frames<'a> {
    input: BufReader<ReadHalf<Stream>>,
    room: &'a Room,
}

impl<'a> Frames<'a> {
    pub(super) fn new(input: ReadHalf<Stream>, room: &'a Room) -> Frames<'a> {
        Frames { input: BufReader::with_capacity(4096, input), room }
    }

    /// Its last two bytes are a class of service, and whether SASL follows, which the frames show too.
    pub(super) async fn check_preamble(&mut self) -> Result<(), Stop> {
        let mut preamble = [0; 7];
        self.input.read_exact(&mut preamble).await?;
        match preamble {
            [b'h', b'r', b'p', b'c', VERSION, ..] => Ok(()),
            [b'h', b'r', b'p', b'c', version, ..] => Err(Class::BadVersion
                .says(format!("IPC version {version} is not supported, only {VERSION}"))
                .into()),
            _ => Err(Class::BadFrame.says("this is not Hadoop IPC").into()),
        }
    }

    pub(super) async fn next_greeting(&mut self) -> Result<Bytes, Stop> {
        Ok(self.read(SMALL_BYTES_MAX).await?.bytes)
    }

    pub(super) async fn next_call(&mut self) -> Result<Option<Frame>, Stop> {
        if timeout(SILENCE_MAX, self.input.fill_buf()).await??.is_empty() {
            return Ok(None);
        }
        timeout(FRAME_TIMEOUT, self.read(CALL_BYTES_MAX)).await?.map(Some)
    }

    pub(super) async fn discard(&mut self) -> io::Result<u64> {
        tokio::io::copy_buf(&mut self.input, &mut tokio::io::sink()).await
    }

    async fn read(&mut self, limit: usize) -> Result<Frame, Stop> {
        let length = self.input.read_u32().await?;
        if length as usize > limit {
            return Err(Class::BadFrame
                .says(format!("a frame of {length} bytes is larger than the limit of {limit}"))
                .into());
        }
        // Room is taken as bytes arrive, so that merely announcing them keeps nobody waiting.
        let (mut bytes, mut room) = (Vec::new(), Vec::new());
        while bytes.len() < length as usize {
            let (start, more) = (bytes.len(), SMALL_BYTES_MAX.min(length as usize - bytes.len()));
            if start > 0 {
                room.extend(self.room.large_calls.clone().acquire_many_owned(more as u32).await);
            }
            bytes.resize(start + more, 0);
            self.input.read_exact(&mut bytes[start..]).await?;
        }
        Ok(Frame { bytes: bytes.into(), _room: room })
    }
}

/// The bytes of the part that ends a frame.
pub(super) fn last_part(mut rest: Bytes) -> Result<Bytes, Stop> {
    match prost::decode_length_delimiter(&mut rest)? == rest.len() {
        true => Ok(rest),
        false => Err(Class::BadFrame.says("the lengths in the frame disagree").into()),
    }
}

pub(super) fn frame(parts: &[&[u8]]) -> Vec<u8> {
    let mut bytes = vec![0; 4];
    for part in parts {
        prost::encode_length_delimiter(part.len(), &mut bytes).expect("a vector grows as needed");
        bytes.extend_from_slice(part);
    }
    let length = (bytes.len() - 4) as u32;
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    bytes
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Stop {
        Stop::Broken(error)
    }
}

impl From<Elapsed> for Stop {
    fn from(elapsed: Elapsed) -> Stop {
        Stop::Broken(elapsed.into())
    }
}

impl From<Exception> for Stop {
    fn from(exception: Exception) -> Stop {
        Stop::Refused(exception)
    }
}

impl From<prost::DecodeError> for Stop {
    fn from(error: prost::DecodeError) -> Stop {
        Stop::Refused(error.into())
    }
}
