//! Invalidating the kernel's cached pages after another client has changed a file.
//!
//! The kernel can drop a page only when no read or write has it locked, and such a read or write
//! may be waiting for this mount. To avoid a deadlock, pages are never dropped on behalf of a read
//! or write that goes through them, nor while `OpenFile::committing` is locked.

use std::sync::atomic::Ordering;
use std::time::Duration;

use fuser::{INodeNo, Notifier};
use futures::future::join_all;

use super::Filesystem;
use super::open_file::OpenFile;
use super::session_state::HandleId;

/// How long a `stat` may wait for a DataNode to send the file's last byte.
const LAST_BYTE_TIMEOUT: Duration = Duration::from_millis(500);

impl Filesystem {
    /// Has the kernel send what was written through shared mappings of any file.
    pub(crate) async fn collect_mapped_writes(&self) {
        join_all(self.open_files().iter().map(|file| file.collect_mapped_writes())).await;
    }
}

impl OpenFile {
    /// Makes the kernel ask for the attributes again. This call does not block.
    pub(super) fn drop_attributes(&self) {
        if let Some(kernel) = self.context.kernel.get() {
            // The invalidation fails if the kernel does not have the inode, and so has nothing to
            // drop.
            let _ = kernel.inval_inode(self.context.kernel_number(self.inode.id), -1, 0);
        }
    }

    /// Drops the kernel's pages and attributes if there has been a foreign change since they were
    /// last dropped. Returns whether it did.
    pub(super) async fn drop_pages(&self) -> bool {
        let _guard = self.dropping_pages.lock().await;
        let Some(foreign_changes) = self.stale_pages() else { return false };
        self.notify(|kernel, ino| kernel.inval_inode(ino, 0, 0)).await;
        let mut state = self.inode.state.lock();
        state.pages_dropped = state.pages_dropped.max(foreign_changes);
        true
    }

    /// Drops stale pages before a reply tells the kernel that the file has `length` bytes. `for_io`
    /// says that the kernel asked on its way to a read or write.
    ///
    /// Left to itself, the kernel first lengthens the file and only then drops its pages. In
    /// between, a reader would get the zeros that pad the old last page in place of the appended
    /// bytes.
    pub(super) async fn prepare_kernel(&self, length: u64, for_io: bool) {
        let kernel_length = self.inode.state.lock().kernel_length;
        let unseen = self.pages_unseen.load(Ordering::SeqCst);
        let is_written = self.is_being_written();
        if self.stale_pages().is_none_or(|foreign_changes| foreign_changes <= unseen)
            || self.handles.load(Ordering::SeqCst) == 0
            || self.context.kernel.get().is_none()
            || length < kernel_length
            || (for_io && is_written)
        {
            return;
        }
        self.drop_pages().await;
        // The invalidation makes the kernel ignore the reply that it is waiting for, so the new
        // length has to reach it in another way.
        self.tell_length(None).await;
    }

    /// Tells the kernel that the file has grown, since mappings and `sendfile` use its cached
    /// length without asking. The only way to do so is to store the last byte in the page cache.
    /// That could overwrite a concurrent write, so it is done only while no handle but `own` can
    /// write.
    pub(super) async fn tell_length(&self, own: Option<HandleId>) {
        let may_store = || self.writers.lock().keys().all(|handle| Some(*handle) == own);
        let (length, kernel_length) = {
            let state = self.inode.state.lock();
            (state.view.length(), state.kernel_length)
        };
        if length <= kernel_length || !may_store() || self.context.kernel.get().is_none() {
            return;
        }
        let last =
            tokio::time::timeout(LAST_BYTE_TIMEOUT, self.read(length - 1..length, None)).await;
        let _guard = self.dropping_pages.lock().await;
        if let Ok(Ok(last)) = last
            && may_store()
        {
            self.notify(move |kernel, ino| kernel.store(ino, length - 1, &last)).await;
        }
    }

    /// Has the kernel send what was written through shared mappings. It drops its pages too.
    pub(super) async fn collect_mapped_writes(&self) {
        if self.is_being_written() {
            self.notify(|kernel, ino| kernel.inval_inode(ino, 0, 0)).await;
        }
    }

    /// Handles a write at `offset` that bypassed the page cache, and so has made cached pages
    /// stale. Other handles need those pages dropped at once. If there are none, the write counts
    /// as a foreign change, so that the next open drops them.
    pub(super) async fn note_bypass(&self, offset: u64) {
        if self.handles.load(Ordering::SeqCst) == 1 {
            self.inode.state.lock().view.foreign_changes += 1;
        }
        if self.handles.load(Ordering::SeqCst) > 1 {
            self.notify(move |kernel, ino| kernel.inval_inode(ino, offset as i64, 0)).await;
        }
    }

    /// The view's count of foreign changes, if the kernel may have pages from before the last one.
    fn stale_pages(&self) -> Option<u64> {
        let state = self.inode.state.lock();
        Some(state.view.foreign_changes)
            .filter(|foreign_changes| state.pages_dropped < *foreign_changes)
    }

    /// Sends a notification from a blocking thread, since the kernel may wait for page locks.
    async fn notify(
        &self,
        send: impl FnOnce(&Notifier, INodeNo) -> std::io::Result<()> + Send + 'static,
    ) {
        if let Some(kernel) = self.context.kernel.get().cloned() {
            let ino = self.context.kernel_number(self.inode.id);
            // The notification fails if the kernel does not have the inode, or the mount has gone.
            let _ = tokio::task::spawn_blocking(move || send(&kernel, ino)).await;
        }
    }
}
