//! Bytes that wait to be sent, cut into packets without a copy where they allow it.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

/// A sequence of bytes, kept as the buffers in which they arrived.
#[derive(Default)]
pub(crate) struct ByteQueue {
    pieces: VecDeque<Bytes>,
    len: usize,
}

impl ByteQueue {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn push_back(&mut self, piece: Bytes) {
        self.len += piece.len();
        self.pieces.push_back(piece);
    }

    pub(crate) fn push_front(&mut self, piece: Bytes) {
        self.len += piece.len();
        self.pieces.push_front(piece);
    }

    /// Takes the first `most` bytes, or all if there are fewer.
    pub(crate) fn take(&mut self, most: usize) -> Bytes {
        let wanted = most.min(self.len);
        let first = self.take_from_first(wanted);
        if first.len() == wanted {
            return first;
        }
        let mut joined = BytesMut::with_capacity(wanted);
        joined.extend_from_slice(&first);
        while joined.len() < wanted {
            joined.extend_from_slice(&self.take_from_first(wanted - joined.len()));
        }
        joined.freeze()
    }

    /// Like [`ByteQueue::take`], but without joining the pieces.
    pub(crate) fn split_to(&mut self, most: usize) -> ByteQueue {
        let mut first = ByteQueue::default();
        while first.len < most && self.len > 0 {
            first.push_back(self.take_from_first(most - first.len));
        }
        first
    }

    pub(crate) fn pieces(&self) -> impl Iterator<Item = Bytes> {
        self.pieces.iter().cloned()
    }

    fn take_from_first(&mut self, most: usize) -> Bytes {
        let taken = match self.pieces.front_mut() {
            Some(first) if first.len() > most => first.split_to(most),
            _ => self.pieces.pop_front().unwrap_or_default(),
        };
        self.len -= taken.len();
        taken
    }
}

impl FromIterator<Bytes> for ByteQueue {
    fn from_iter<I: IntoIterator<Item = Bytes>>(pieces: I) -> ByteQueue {
        let pieces: VecDeque<_> = pieces.into_iter().collect();
        ByteQueue { len: pieces.iter().map(Bytes::len).sum(), pieces }
    }
}
