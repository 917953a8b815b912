//! IPC's framing.
//!
//! A connection starts with a preamble of 7 bytes. Each frame after that is a big-endian length of
//! 4 bytes and then its parts, each preceded by its length as a varint. A call has three parts: the
//! request header, the method's name and the request message.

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
use crate::limits::{ResourceLimits, SILENCE_MAX};

pub(super) const VERSION: u8 = 9;
/// Nearly every call is smaller than this. Only larger calls wait for the node's memory limit, so
/// they cannot hold up the rest.
const SMALL_BYTES_MAX: usize = 16 * 1024;
/// The time allowed from a frame's first byte to its last.
const FRAME_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a connection ends early.
pub(super) enum Disconnect {
    /// The connection is closed without a response.
    Broken(io::Error),
    /// The peer is sent the exception first.
    Refused(Exception),
}

pub(super) struct Frame {
    pub(super) bytes: Bytes,
    /// A large frame's share of the node's memory limit, which is returned when the frame is
    /// dropped.
    _permits: Vec<OwnedSemaphorePermit>,
}

/// Reads the frames of one connection.
pub(super) struct Frames<'a> {
    input: BufReader<ReadHalf<Stream>>,
    limits: &'a ResourceLimits,
}

impl<'a> Frames<'a> {
    pub(super) fn new(input: ReadHalf<Stream>, limits: &'a ResourceLimits) -> Frames<'a> {
        Frames { input: BufReader::with_capacity(4096, input), limits }
    }

    /// Checks the magic and the version. The preamble's last two bytes are ignored: they give a
    /// service class, and say whether SASL follows, which the frames show too.
    pub(super) async fn check_preamble(&mut self) -> Result<(), Disconnect> {
        let mut preamble = [0; 7];
        self.input.read_exact(&mut preamble).await?;
        match preamble {
            [b'h', b'r', b'p', b'c', VERSION, ..] => Ok(()),
            [b'h', b'r', b'p', b'c', version, ..] => Err(Class::VersionMismatch
                .with_message(format!("IPC version {version} is not supported, only {VERSION}"))
                .into()),
            _ => Err(Class::RpcServer.with_message("this is not Hadoop IPC").into()),
        }
    }

    pub(super) async fn next_handshake_frame(&mut self) -> Result<Bytes, Disconnect> {
        Ok(self.read(SMALL_BYTES_MAX).await?.bytes)
    }

    /// The next frame, or `None` if the client has closed the connection.
    pub(super) async fn next_call(&mut self) -> Result<Option<Frame>, Disconnect> {
        if timeout(SILENCE_MAX, self.input.fill_buf()).await??.is_empty() {
            return Ok(None);
        }
        timeout(FRAME_TIMEOUT, self.read(CALL_BYTES_MAX)).await?.map(Some)
    }

    /// Reads and drops everything until the peer closes.
    pub(super) async fn discard(&mut self) -> io::Result<u64> {
        tokio::io::copy_buf(&mut self.input, &mut tokio::io::sink()).await
    }

    async fn read(&mut self, limit: usize) -> Result<Frame, Disconnect> {
        let length = self.input.read_u32().await?;
        if length as usize > limit {
            return Err(Class::RpcServer
                .with_message(format!(
                    "a frame of {length} bytes is larger than the limit of {limit}"
                ))
                .into());
        }
        // Permits are taken as the bytes arrive, so that a peer cannot keep others waiting merely
        // by announcing a large frame.
        let (mut bytes, mut permits) = (Vec::new(), Vec::new());
        while bytes.len() < length as usize {
            let (start, more) = (bytes.len(), SMALL_BYTES_MAX.min(length as usize - bytes.len()));
            if start > 0 {
                permits
                    .extend(self.limits.large_calls.clone().acquire_many_owned(more as u32).await);
            }
            bytes.resize(start + more, 0);
            self.input.read_exact(&mut bytes[start..]).await?;
        }
        Ok(Frame { bytes: bytes.into(), _permits: permits })
    }
}

/// The bytes of the part that ends a frame.
pub(super) fn last_part(mut rest: Bytes) -> Result<Bytes, Disconnect> {
    match prost::decode_length_delimiter(&mut rest)? == rest.len() {
        true => Ok(rest),
        false => Err(Class::RpcServer.with_message("the lengths in the frame disagree").into()),
    }
}

/// Encodes a frame.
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

impl From<io::Error> for Disconnect {
    fn from(error: io::Error) -> Disconnect {
        Disconnect::Broken(error)
    }
}

impl From<Elapsed> for Disconnect {
    fn from(elapsed: Elapsed) -> Disconnect {
        Disconnect::Broken(elapsed.into())
    }
}

impl From<Exception> for Disconnect {
    fn from(exception: Exception) -> Disconnect {
        Disconnect::Refused(exception)
    }
}

impl From<prost::DecodeError> for Disconnect {
    fn from(error: prost::DecodeError) -> Disconnect {
        Disconnect::Refused(error.into())
    }
}
