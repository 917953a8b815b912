//! Keeping the kernel's cached pages in line with foreign changes.
//!
//! Dropping pages waits for the reads and writes that are using them, so it must not be done on behalf
//! of one of those, nor while holding the gate of commits.

use std::sync::atomic::Ordering;
use std::time::Duration;

use fuser::{INodeNo, Notifier};
use futures::future::join_all;

use super::Filesystem;
use super::file::File;

/// A `stat` does not wait longer than this for a DataNode.
const LAST_BYTE_TIMEOUT: Duration = Duration::from_millis(500);

impl Filesystem {
    pub(crate) async fn collect_mapped_writes(&self) {
        join_all(self.open_files().iter().map(|file| file.collect_mapped_writes())).await;
    }
}

impl File {
    /// Makes the kernel ask for the attributes again. It does not wait.
    pub(super) fn drop_attributes(&self) {
        if let Some(kernel) = self.fs.kernel.get() {
            // It fails if the kernel does not have the inode, and so has nothing to drop.
            let _ = kernel.inval_inode(self.fs.kernel_number(self.node.id), -1, 0);
        }
    }

    /// Drops the kernel's pages and attributes if there has been a foreign change, and says whether.
    pub(super) async fn drop_pages(&self) -> bool {
        let _turn = self.dropping_pages.lock().await;
        let Some(foreign) = self.stale_pages() else { return false };
        self.notify(|kernel, inode| kernel.inval_inode(inode, 0, 0)).await;
        let mut state = self.node.state.lock();
        state.pages_dropped = state.pages_dropped.max(foreign);
        true
    }

    /// Comes before the kernel is told that the file has `length` bytes.
    ///
    /// Left to itself, the kernel lengthens a file and only then drops its pages, and in between a
    /// reader gets the zeros that fill up the old last page.
    pub(super) async fn prepare_kernel(&self, length: u64, for_io: bool) {
        let told = self.node.state.lock().length_told;
        let unseen = self.pages_unseen.load(Ordering::SeqCst);
        let is_written = self.is_being_written();
        if self.stale_pages().is_none_or(|foreign| foreign <= unseen)
            || self.handles.load(Ordering::SeqCst) == 0
            || self.fs.kernel.get().is_none()
            || length < told
            || (for_io && is_written)
        {
            return;
        }
        self.drop_pages().await;
        // The kernel now ignores the answer that it is waiting for, as older than the dropping.
        self.tell_length(None).await;
    }

    /// Tells the kernel that the file has grown, which mappings and `sendfile` never ask. Storing the
    /// last byte is the one way to do so, and is safe only while no handle but `own` can write.
    pub(super) async fn tell_length(&self, own: Option<u64>) {
        let may_store = || self.writers.lock().keys().all(|handle| Some(*handle) == own);
        let (length, told) = {
            let state = self.node.state.lock();
            (state.view.length(), state.length_told)
        };
        if length <= told || !may_store() || self.fs.kernel.get().is_none() {
            return;
        }
        let last =
            tokio::time::timeout(LAST_BYTE_TIMEOUT, self.read(length - 1..length, None)).await;
        let _turn = self.dropping_pages.lock().await;
        if let Ok(Ok(last)) = last
            && may_store()
        {
            self.notify(move |kernel, inode| kernel.store(inode, length - 1, &last)).await;
        }
    }

    /// Has the kernel send what was written through shared mappings. It drops its pages too.
    pub(super) async fn collect_mapped_writes(&self) {
        if self.is_being_written() {
            self.notify(|kernel, inode| kernel.inval_inode(inode, 0, 0)).await;
        }
    }

    /// After a write at `offset` that went past the kernel's pages, which it may leave as they were.
    pub(super) async fn note_bypass(&self, offset: u64) {
        if self.handles.load(Ordering::SeqCst) == 1 {
            self.node.state.lock().view.foreign += 1;
        }
        if self.handles.load(Ordering::SeqCst) > 1 {
            self.notify(move |kernel, inode| kernel.inval_inode(inode, offset as i64, 0)).await;
        }
    }

    fn stale_pages(&self) -> Option<u64> {
        let state = self.node.state.lock();
        Some(state.view.foreign).filter(|foreign| state.pages_dropped < *foreign)
    }

    async fn notify(
        &self,
        send: impl FnOnce(&Notifier, INodeNo) -> std::io::Result<()> + Send + 'static,
    ) {
        if let Some(kernel) = self.fs.kernel.get().cloned() {
            let inode = self.fs.kernel_number(self.node.id);
            // It fails if the kernel does not have the inode, or the mount has gone.
            let _ = tokio::task::spawn_blocking(move || send(&kernel, inode)).await;
        }
    }
}
