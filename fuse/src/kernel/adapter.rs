//! Translates the kernel's requests into calls of the file system. Each runs as a task of its own.
//! The most frequent requests are handled in [`dispatch`](super::dispatch) instead.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use fuser::asynchronous::{
    AsyncFilesystem, DirEntPlusList, DirEntPlusListBuilder, EntryResponse, LockResponse,
    OpenResponse, RequestContext as Caller, StatfsResponse, StatxResponse,
};
use fuser::{
    AccessFlags, CopyFileRangeFlags, Errno, FallocateFlags, FileHandle, FileType, FopenFlags,
    Forget, Generation, INodeNo, InitFlags, KernelConfig, LockOwner, LockType, Mode, OpenFlags,
    Owner, RenameFlags, StatxMask, Whence, XattrFlags,
};
use keelfs_proto::acl::linux;
use parking_lot::RwLock;

use super::caller::{detach_if_killed, is_in_group, unless_killed};
use crate::{Attr, Directory, Entry, Filesystem, Handle, LockRequest, NewInode, NewMode, Result};

/// The most that the kernel puts into one request unless it is told to allow more.
pub(super) const REQUEST_BYTES: u32 = 1 << 20;
/// How many background requests (read-ahead and releases) the kernel may have in flight. It is high
/// so that stalled ones leave room for others.
const BACKGROUND_MAX: u16 = 256;
/// The least that an entry takes in the answer to `readdirplus`.
const ENTRY_BYTES_MIN: usize = 160;
/// The kernel's last byte for a lock that runs to the end of any file.
const LOCK_END: u64 = i64::MAX as u64;

#[derive(Clone)]
pub(super) struct Adapter {
    pub(super) fs: Arc<Filesystem>,
    pub(super) files: Arc<HandleTable<Handle>>,
    directories: Arc<HandleTable<Directory>>,
}

/// The open files or directories by the number that the kernel has for each, and the next number.
pub(super) struct HandleTable<T>(RwLock<HashMap<u64, Arc<T>>>, AtomicU64);

impl<T> HandleTable<T> {
    fn new() -> Self {
        HandleTable(RwLock::default(), AtomicU64::new(1))
    }

    fn add(&self, open: T) -> FileHandle {
        let number = self.1.fetch_add(1, Ordering::Relaxed);
        self.0.write().insert(number, Arc::new(open));
        FileHandle(number)
    }

    pub(super) fn get(&self, handle: FileHandle) -> Result<Arc<T>> {
        self.0.read().get(&handle.0).cloned().ok_or(Errno::EBADF)
    }

    pub(super) fn take(&self, handle: FileHandle) -> Result<Arc<T>> {
        self.0.write().remove(&handle.0).ok_or(Errno::EBADF)
    }
}

impl Adapter {
    pub(super) fn new(fs: Arc<Filesystem>) -> Adapter {
        Adapter { fs, files: HandleTable::new().into(), directories: HandleTable::new().into() }
    }

    fn opened(&self, handle: Handle) -> OpenResponse {
        let flags = handle.kernel_flags();
        OpenResponse::new(self.files.add(handle), flags)
    }

    /// Like [`detach_if_killed`], for work that may change something. The audit log then names the
    /// caller.
    async fn change<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        detach_if_killed(caller.pid(), self.fs.clone().on_behalf_of(uid(caller), Box::pin(work)))
            .await
    }

    /// Has the kernel walk the caller's path again if a name on it has changed.
    async fn revalidate(&self, caller: &Caller, inodes: &[INodeNo]) -> Result<()> {
        unless_killed(caller.pid(), self.fs.revalidate(caller.pid(), inodes)).await?
    }

    async fn make(
        &self,
        caller: &Caller,
        parent: INodeNo,
        name: &OsStr,
        new: NewInode,
        mode: NewMode,
        owner: Owner,
    ) -> Result<EntryResponse> {
        let (fs, name) = (self.fs.clone(), name.to_owned());
        self.fs.revalidate_after_lookup(caller.pid(), parent)?;
        let make = async move { fs.make(parent, &name, new, mode, owner).await };
        self.change(caller, make).await.map(hand_over)
    }

    async fn create_file(
        &self,
        caller: &Caller,
        parent: INodeNo,
        name: Option<OsString>,
        mode: NewMode,
        flags: OpenFlags,
        owner: Owner,
    ) -> Result<(EntryResponse, OpenResponse)> {
        let fs = self.fs.clone();
        self.fs.revalidate_after_lookup(caller.pid(), parent)?;
        let create = async move { fs.create(parent, name.as_deref(), mode, owner, flags).await };
        let (entry, handle) = self.change(caller, create).await?;
        Ok((hand_over(entry), self.opened(handle)))
    }

    async fn remove(
        &self,
        caller: &Caller,
        parent: INodeNo,
        name: &OsStr,
        is_directory: bool,
    ) -> Result<()> {
        let (fs, name) = (self.fs.clone(), name.to_owned());
        self.revalidate(caller, &[parent]).await?;
        self.change(caller, async move { fs.remove(parent, &name, is_directory).await }).await
    }

    async fn put_xattr(
        &self,
        caller: &Caller,
        ino: INodeNo,
        name: &OsStr,
        value: Option<Bytes>,
        flags: XattrFlags,
    ) -> Result<()> {
        let (fs, name, called) = (self.fs.clone(), name.to_owned(), Instant::now());
        unless_killed(caller.pid(), fs.revalidate_unless_open(caller.pid(), ino)).await??;
        if let Some(scope) = linux::scope_of(name.as_bytes()) {
            let (pid, is_root) = (caller.pid(), uid(caller) == 0);
            let is_member = move |group| is_root || is_in_group(pid, group);
            let set =
                async move { fs.set_acl(ino, scope, value.as_deref(), called, is_member).await };
            return self.change(caller, set).await;
        }
        self.change(caller, async move { fs.setxattr(ino, &name, value, flags).await }).await
    }

    /// Any signal ends the wait for a lock, as on a local disk.
    async fn lock(
        &self,
        caller: &Caller,
        handle: FileHandle,
        request: LockRequest,
        waits: bool,
    ) -> Result<()> {
        let handle = self.files.get(handle)?;
        loop {
            let (own, wanted) = (handle.clone(), request.clone());
            match detach_if_killed(caller.pid(), async move { own.try_lock(&wanted).await }).await {
                Err(Errno::EAGAIN) if waits => {
                    caller.interruptible(handle.await_unlocked(&request)).await??
                }
                result => return result,
            }
        }
    }
}

fn response(Attr { attr, ttl }: Attr) -> EntryResponse {
    // A symbolic link's name is never cached. The kernel would follow a cached link without any
    // request, so the mount could not notice that it had been replaced.
    let name_ttl = if attr.kind == FileType::Symlink { Duration::ZERO } else { ttl };
    // The cluster never reuses an inode number, so the generation is always 0.
    EntryResponse::new(ttl, name_ttl, attr, Generation(0))
}

fn hand_over(entry: Entry) -> EntryResponse {
    response(entry.hand_over())
}

fn new_mode(mode: Mode, umask: Mode) -> NewMode {
    NewMode { requested: mode.bits().into(), umask: umask.bits().into() }
}

fn byte_lock(
    owner: LockOwner,
    start: u64,
    last: u64,
    kind: LockType,
    pid: Option<u32>,
) -> LockRequest {
    let end = if last >= LOCK_END { u64::MAX } else { last + 1 };
    LockRequest { owner: owner.0, flock: false, kind, range: start..end, pid }
}

fn uid(caller: &Caller) -> u32 {
    caller.uid().unwrap_or(u32::MAX)
}

impl AsyncFilesystem for Adapter {
    async fn init(&self, config: &mut KernelConfig) -> io::Result<()> {
        let mut needed = InitFlags::FUSE_POSIX_LOCKS
            | InitFlags::FUSE_FLOCK_LOCKS
            | InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_DONT_MASK;
        // This flag has the kernel check ACLs and modes. In a mount for one user the cluster does
        // that.
        needed.set(InitFlags::FUSE_POSIX_ACL, self.fs.is_shared());
        // Not `FUSE_ASYNC_DIO`, with which the parts of one append could overtake each other.
        let wanted = InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_CACHE_SYMLINKS
            | InitFlags::FUSE_HANDLE_KILLPRIV_V2
            | InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP;
        let lacks = |what: String| io::Error::other(format!("this kernel's FUSE lacks {what}"));
        let flags = needed | (wanted & config.capabilities());
        let can_map_direct = flags.contains(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP);
        self.fs.can_map_direct.store(can_map_direct, Ordering::Relaxed);
        config.add_capabilities(flags).map_err(|missing| lacks(format!("{missing:?}")))?;
        config.set_max_write(REQUEST_BYTES).map_err(|_| lacks("large requests".into()))?;
        config
            .set_max_background(BACKGROUND_MAX)
            .map_err(|_| lacks("background requests".into()))?;
        Ok(())
    }

    async fn lookup(
        &self,
        caller: &Caller,
        parent: INodeNo,
        name: &OsStr,
    ) -> Result<EntryResponse> {
        let (fs, name, thread) = (self.fs.clone(), name.to_owned(), caller.pid());
        detach_if_killed(thread, async move { fs.lookup_for(thread, parent, &name).await })
            .await
            .map(hand_over)
    }

    async fn forget(&self, forgets: &[Forget]) {
        forgets.iter().for_each(|forget| self.fs.forget(forget.ino(), forget.nlookup()));
    }

    /// KeelFS stores no birth time. After `ENOSYS` the kernel uses `getattr`, and does not ask
    /// again.
    async fn statx(
        &self,
        _: &Caller,
        _: INodeNo,
        _: Option<FileHandle>,
        _: StatxMask,
    ) -> Result<StatxResponse> {
        Err(Errno::ENOSYS)
    }

    async fn readlink(&self, _: &Caller, ino: INodeNo) -> Result<PathBuf> {
        self.fs.readlink(ino)
    }

    async fn mknod(
        &self,
        caller: &Caller,
        parent: INodeNo,
        name: &OsStr,
        kind: FileType,
        mode: Mode,
        umask: Mode,
        device: u32,
        owner: Owner,
    ) -> Result<EntryResponse> {
        self.make(
            caller,
            parent,
            name,
            NewInode::Special(kind, device),
            new_mode(mode, umask),
            owner,
        )
        .await
    }

    async fn mkdir(
        &self,
        caller: &Caller,
        parent: INodeNo,
        name: &OsStr,
        mode: Mode,
        umask: Mode,
        owner: Owner,
    ) -> Result<EntryResponse> {
        self.make(caller, parent, name, NewInode::Directory, new_mode(mode, umask), owner).await
    }

    async fn symlink(
        &self,
        caller: &Caller,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        owner: Owner,
    ) -> Result<EntryResponse> {
        self.make(caller, parent, name, NewInode::Symlink(target.into()), NewMode::default(), owner)
            .await
    }

    async fn create(
        &self,
        caller: &Caller,
        parent: INodeNo,
        name: &OsStr,
        mode: Mode,
        umask: Mode,
        flags: OpenFlags,
        _: bool,
        owner: Owner,
    ) -> Result<(EntryResponse, OpenResponse)> {
        self.create_file(caller, parent, Some(name.into()), new_mode(mode, umask), flags, owner)
            .await
    }

    async fn tmpfile(
        &self,
        caller: &Caller,
        parent: INodeNo,
        mode: Mode,
        umask: Mode,
        flags: OpenFlags,
        _: bool,
        owner: Owner,
    ) -> Result<(EntryResponse, OpenResponse)> {
        self.revalidate(caller, &[parent]).await?;
        self.create_file(caller, parent, None, new_mode(mode, umask), flags, owner).await
    }

    async fn unlink(&self, caller: &Caller, parent: INodeNo, name: &OsStr) -> Result<()> {
        self.remove(caller, parent, name, false).await
    }

    async fn rmdir(&self, caller: &Caller, parent: INodeNo, name: &OsStr) -> Result<()> {
        self.remove(caller, parent, name, true).await
    }

    async fn rename(
        &self,
        caller: &Caller,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
    ) -> Result<()> {
        let (fs, name, new_name) = (self.fs.clone(), name.to_owned(), new_name.to_owned());
        let parents = [parent, new_parent];
        self.revalidate(caller, &parents[..if parent == new_parent { 1 } else { 2 }]).await?;
        self.change(caller, async move {
            fs.rename((parent, &name), (new_parent, &new_name), flags).await
        })
        .await
    }

    async fn link(
        &self,
        caller: &Caller,
        ino: INodeNo,
        parent: INodeNo,
        name: &OsStr,
    ) -> Result<EntryResponse> {
        let (fs, name) = (self.fs.clone(), name.to_owned());
        self.revalidate(caller, &[ino, parent]).await?;
        self.change(caller, async move { fs.link(ino, parent, &name).await }).await.map(hand_over)
    }

    async fn open(
        &self,
        caller: &Caller,
        ino: INodeNo,
        flags: OpenFlags,
        _: bool,
    ) -> Result<OpenResponse> {
        let (fs, uid, thread) = (self.fs.clone(), uid(caller), caller.pid());
        let open = async move { fs.revalidating(thread, ino, fs.open(ino, flags, uid)).await };
        self.change(caller, open).await.map(|handle| self.opened(handle))
    }

    async fn fsync(&self, caller: &Caller, _: INodeNo, handle: FileHandle, _: bool) -> Result<()> {
        let handle = self.files.get(handle)?;
        detach_if_killed(caller.pid(), async move { handle.fsync().await }).await
    }

    async fn getlk(
        &self,
        caller: &Caller,
        _: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        start: u64,
        last: u64,
        kind: LockType,
    ) -> Result<Option<LockResponse>> {
        let (handle, request) =
            (self.files.get(handle)?, byte_lock(owner, start, last, kind, None));
        let found = unless_killed(caller.pid(), handle.test_lock(&request)).await??;
        Ok(found.map(|LockRequest { range, kind, pid, .. }| {
            LockResponse::new(range.start, LOCK_END.min(range.end - 1), kind, pid.unwrap_or(0))
        }))
    }

    async fn setlk(
        &self,
        caller: &Caller,
        _: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        start: u64,
        last: u64,
        kind: LockType,
        pid: u32,
        non_blocking: bool,
    ) -> Result<()> {
        self.lock(caller, handle, byte_lock(owner, start, last, kind, Some(pid)), !non_blocking)
            .await
    }

    async fn flock(
        &self,
        caller: &Caller,
        _: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        kind: LockType,
        pid: u32,
        non_blocking: bool,
    ) -> Result<()> {
        let request = LockRequest { flock: true, ..byte_lock(owner, 0, LOCK_END, kind, Some(pid)) };
        self.lock(caller, handle, request, !non_blocking).await
    }

    async fn opendir(&self, caller: &Caller, ino: INodeNo, _: OpenFlags) -> Result<OpenResponse> {
        let open = self.fs.revalidating(caller.pid(), ino, self.fs.opendir(ino));
        let directory = unless_killed(caller.pid(), open).await??;
        Ok(OpenResponse::new(self.directories.add(directory), FopenFlags::empty()))
    }

    async fn readdirplus(
        &self,
        caller: &Caller,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut list: DirEntPlusListBuilder,
    ) -> Result<DirEntPlusList> {
        let (directory, most) =
            (self.directories.get(handle)?, list.remaining_capacity() / ENTRY_BYTES_MIN);
        let entries =
            detach_if_killed(caller.pid(), async move { directory.read(offset, most).await })
                .await?;
        for (next, (name, entry)) in (offset + 1..).zip(entries) {
            if list.add(next, &name, &response(entry.attr)).is_err() {
                break;
            }
            // The kernel keeps no reference for `.` and `..`.
            if *name != *"." && *name != *".." {
                entry.hand_over();
            }
        }
        Ok(list.build())
    }

    async fn releasedir(&self, _: INodeNo, handle: FileHandle, _: OpenFlags) -> Result<()> {
        self.directories.take(handle).map(drop)
    }

    async fn fsyncdir(&self, caller: &Caller, ino: INodeNo, _: FileHandle, _: bool) -> Result<()> {
        let fs = self.fs.clone();
        detach_if_killed(caller.pid(), async move { fs.sync_directory(ino).await }).await
    }

    async fn syncfs(&self, caller: &Caller, _: INodeNo) -> Result<()> {
        let fs = self.fs.clone();
        detach_if_killed(caller.pid(), async move { fs.sync_all().await }).await
    }

    async fn statfs(&self, caller: &Caller, ino: INodeNo) -> Result<StatfsResponse> {
        let pid = caller.pid();
        let is_member = move |group| is_in_group(pid, group);
        unless_killed(pid, self.fs.statfs(ino, uid(caller), is_member)).await?
    }

    async fn access(&self, caller: &Caller, ino: INodeNo, wanted: AccessFlags) -> Result<()> {
        unless_killed(caller.pid(), self.fs.access(ino, wanted)).await?
    }

    async fn setxattr(
        &self,
        caller: &Caller,
        ino: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: XattrFlags,
    ) -> Result<()> {
        self.put_xattr(caller, ino, name, Some(Bytes::copy_from_slice(value)), flags).await
    }

    async fn listxattr(&self, caller: &Caller, ino: INodeNo) -> Result<Vec<OsString>> {
        unless_killed(caller.pid(), self.fs.listxattr(ino, uid(caller))).await?
    }

    async fn removexattr(&self, caller: &Caller, ino: INodeNo, name: &OsStr) -> Result<()> {
        self.put_xattr(caller, ino, name, None, XattrFlags::empty()).await
    }

    async fn fallocate(
        &self,
        caller: &Caller,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        length: u64,
        mode: FallocateFlags,
    ) -> Result<()> {
        let handle = self.files.get(handle)?;
        self.change(caller, async move { handle.fallocate(offset, length, mode).await }).await
    }

    async fn lseek(
        &self,
        caller: &Caller,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        whence: Whence,
    ) -> Result<u64> {
        let handle = self.files.get(handle)?;
        detach_if_killed(caller.pid(), async move { handle.seek(offset, whence).await }).await
    }

    async fn copy_file_range(
        &self,
        caller: &Caller,
        _: INodeNo,
        from: FileHandle,
        from_offset: u64,
        _: INodeNo,
        to: FileHandle,
        to_offset: u64,
        length: u64,
        _: CopyFileRangeFlags,
    ) -> Result<u64> {
        let (from, to) = (self.files.get(from)?, self.files.get(to)?);
        self.change(caller, async move {
            Handle::clone_from(&to, &from, from_offset, to_offset, length).await
        })
        .await
    }
}
