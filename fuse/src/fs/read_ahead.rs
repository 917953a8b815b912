//! A handle's read-ahead. The core's [`ReadAhead`] decides what to fetch. This module shares it
//! among the kernel's concurrent reads, and keeps it within the mount's memory.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use keelfs_client_core::{ReadAhead, ReadAheadDepth, ReadAheadPolicy};
use keelfs_proto::Result;
use parking_lot::Mutex;

use super::snapshot::ReadSnapshot;
use crate::memory::{MemoryBudget, MemoryPermit};

const POLICY: ReadAheadPolicy = ReadAheadPolicy {
    window_bytes_min: 2 << 20,
    window_bytes_max: 2 << 20,
    depth: ReadAheadDepth::Streak { bytes_min: 256 * 1024, bytes_max: 8 << 20 },
};
/// A reader that pauses for this long gives its memory back.
const IDLE: Duration = Duration::from_secs(2);

pub(super) struct HandleReadAhead(Arc<Mutex<ReadAheadState>>);

struct ReadAheadState {
    windows: ReadAhead<[MemoryPermit; 2]>,
    /// The view's `content_version` for which the windows were fetched.
    content_version: u64,
    /// Whether a task is waiting to drop the windows once the reader pauses.
    is_watched: bool,
    /// Whether there has been a read since that task last looked.
    was_used: bool,
}

impl Default for HandleReadAhead {
    fn default() -> HandleReadAhead {
        let windows = ReadAhead::new(POLICY);
        let state =
            ReadAheadState { windows, content_version: 0, is_watched: false, was_used: false };
        HandleReadAhead(Arc::new(Mutex::new(state)))
    }
}

impl HandleReadAhead {
    /// Reads committed bytes, from the windows if they have them, and fetches further windows.
    pub(super) async fn read(
        &self,
        file: &ReadSnapshot,
        range: Range<u64>,
        memory: &MemoryBudget,
    ) -> Result<Bytes> {
        let prefetched = {
            let ReadAheadState { windows, content_version, is_watched, was_used } =
                &mut *self.0.lock();
            *was_used = true;
            let prefetched = if std::mem::replace(content_version, file.content_version)
                == file.content_version
            {
                windows.take(&range)
            } else {
                windows.restart_at(range.end);
                None
            };
            windows.fill(&file.source, file.length, |bytes| memory.for_reading_ahead(bytes as u32));
            if !windows.is_empty() && !std::mem::replace(is_watched, true) {
                tokio::spawn(drop_when_idle(Arc::downgrade(&self.0)));
            }
            prefetched
        };
        match prefetched {
            Some(prefetched) => {
                prefetched.bytes().await.inspect_err(|_| self.0.lock().windows.restart())
            }
            None => file.source.read(range).await,
        }
    }
}

async fn drop_when_idle(state: Weak<Mutex<ReadAheadState>>) {
    loop {
        tokio::time::sleep(IDLE).await;
        let Some(state) = state.upgrade() else { return };
        let mut state = state.lock();
        if !std::mem::take(&mut state.was_used) {
            state.is_watched = false;
            return state.windows.restart();
        }
    }
}
