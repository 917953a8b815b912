//! A bounded pool of buffers that are aligned for direct I/O.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use parking_lot::Mutex;

/// The offset and the length of a direct write are multiples of this.
pub const DIRECT_ALIGN: usize = 4096;

/// Buffers are made when they are first needed, and kept. Clones share them.
#[derive(Clone)]
pub struct BufferPool {
    buffer_bytes: usize,
    /// An empty vector stands for a buffer that is not made yet.
    free: Arc<Mutex<Vec<Vec<u8>>>>,
}

/// An aligned buffer. It still holds what its last user left in it, and returns to its pool on
/// drop.
pub struct Buffer {
    pub(crate) memory: Vec<u8>,
    pub(crate) aligned: Range<usize>,
    pool: BufferPool,
}

impl BufferPool {
    pub fn new(buffers: usize, buffer_bytes: usize) -> BufferPool {
        BufferPool { buffer_bytes, free: Arc::new(Mutex::new(vec![Vec::new(); buffers])) }
    }

    /// Takes a buffer if one is free. It never waits, since two DataNodes that forward packets to
    /// each other could deadlock on each other's pools.
    pub fn try_take(&self) -> Option<Buffer> {
        let mut memory = self.free.lock().pop()?;
        if memory.is_empty() {
            memory = vec![0; self.buffer_bytes + DIRECT_ALIGN];
        }
        let start = memory.as_ptr().align_offset(DIRECT_ALIGN);
        Some(Buffer { memory, aligned: start..start + self.buffer_bytes, pool: self.clone() })
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.aligned.clone()]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.aligned.clone()]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.pool.free.lock().push(std::mem::take(&mut self.memory));
    }
}
