//! The memory that holds one packet on its way from the socket to the disk.

use std::ops::{Deref, DerefMut};

use keelfs_disk::{Buffer, BufferPool};

/// The smallest packet that gets an aligned buffer, for direct I/O. A smaller one is usually
/// followed by a flush or a read, which the page cache serves better.
const DIRECT_BYTES_MIN: usize = 128 * 1024;

/// The data of one packet: in an aligned buffer if it is large and one is free.
pub(crate) enum Payload {
    Aligned(Buffer, usize),
    Plain(Vec<u8>),
}

impl Payload {
    /// Room for `bytes` bytes, which the caller must fill.
    pub(crate) fn new(pool: &BufferPool, bytes: usize) -> Payload {
        match (bytes >= DIRECT_BYTES_MIN).then(|| pool.try_take()).flatten() {
            Some(buffer) => Payload::Aligned(buffer, bytes),
            None => Payload::Plain(vec![0; bytes]),
        }
    }
}

impl Deref for Payload {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Payload::Aligned(buffer, bytes) => &buffer[..*bytes],
            Payload::Plain(bytes) => bytes,
        }
    }
}

impl DerefMut for Payload {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Payload::Aligned(buffer, bytes) => &mut buffer[..*bytes],
            Payload::Plain(bytes) => bytes,
        }
    }
}
