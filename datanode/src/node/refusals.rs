//! The reasons for which this node recently refused the packets of Hadoop's writers.
//!
//! Suppose that a Hadoop writer sends a packet that is over the size limit. Hadoop's
//! acknowledgements have no room for a reason, so the writer takes the refusal for a broken node,
//! and asks the NameNode to recover the pipeline. Every other node would refuse the same packet. So
//! the NameNode fetches the reason from here and throws it at the writer, which then fails with a
//! useful message.

use std::collections::VecDeque;

use keelfs_os::sync::Mutex;
use keelfs_proto::{BlockId, Error, ErrorKind};

/// The NameNode asks within seconds of a refusal, so only the latest are kept.
const KEPT_MAX: usize = 256;

#[derive(Default)]
pub(crate) struct Refusals(Mutex<VecDeque<(BlockId, String)>>);

impl Refusals {
    /// Keeps `error` if any other node would refuse the same bytes too.
    pub(crate) fn note(&self, block: BlockId, error: &Error) {
        if matches!(error.kind(), ErrorKind::LimitExceeded | ErrorKind::Unsupported) {
            let mut kept = self.0.lock();
            kept.truncate(KEPT_MAX - 1);
            kept.push_front((block, error.to_string()));
        }
    }

    /// The reason for the latest refusal of a writer of `block`.
    pub(crate) fn of(&self, block: BlockId) -> Option<String> {
        self.0.lock().iter().find(|(refused, _)| *refused == block).map(|(_, why)| why.clone())
    }
}
