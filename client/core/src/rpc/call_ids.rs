//! The ids under which the NameNodes' retry cache knows this client's calls.

use std::collections::BTreeSet;

use bytes::Bytes;
use keelfs_os::random;
use parking_lot::Mutex;

/// Numbers a client's calls, and knows which of them may still be retried.
pub(super) struct CallIds {
    /// 16 random bytes, which tell this client from every other.
    pub(super) client: Bytes,
    /// The next id, and the ids of the calls that are not settled.
    calls: Mutex<(u64, BTreeSet<u64>)>,
}

/// A call that may still be retried. It is settled when this is dropped, because the caller has its
/// answer or has stopped waiting.
pub(super) struct UnsettledCall<'a> {
    ids: &'a CallIds,
    pub(super) id: u64,
}

impl CallIds {
    pub(super) fn new() -> CallIds {
        let client = Bytes::copy_from_slice(&random::any::<[u8; 16]>());
        CallIds { client, calls: Mutex::new((1, BTreeSet::new())) }
    }

    pub(super) fn begin(&self) -> UnsettledCall<'_> {
        let (next, unsettled) = &mut *self.calls.lock();
        let id = std::mem::replace(next, *next + 1);
        unsettled.insert(id);
        UnsettledCall { ids: self, id }
    }

    /// No call with a smaller id will be sent again, so the retry cache may drop their replies.
    pub(super) fn settled_below(&self) -> u64 {
        let (next, unsettled) = &*self.calls.lock();
        *unsettled.first().unwrap_or(next)
    }
}

impl Drop for UnsettledCall<'_> {
    fn drop(&mut self) {
        self.ids.calls.lock().1.remove(&self.id);
    }
}
