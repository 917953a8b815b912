//! The entry point of the kernel's requests.
//!
//! Reads, writes and a few other frequent requests can mostly be answered from memory, in less time
//! than it takes to hand them to another thread. So they start on the thread that read them, and
//! become tasks only if they must wait. All other requests go to the [`Adapter`].

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::time::SystemTime;

use bytes::Bytes;
use fuser::asynchronous::{AsyncAdapter, SetAttr};
use fuser::*;
use futures::FutureExt;
use tokio::runtime::Handle;

use super::adapter::Adapter;
use super::caller::{detach_if_killed, unless_killed};
use crate::Attr;

pub(super) struct Dispatcher {
    adapter: Adapter,
    /// Runs each of the other requests as a task.
    tasks: AsyncAdapter<Adapter>,
    runtime: Handle,
}

impl Dispatcher {
    pub(super) fn new(adapter: Adapter, runtime: Handle) -> Dispatcher {
        let tasks = AsyncAdapter::with_runtime(adapter.clone(), runtime.clone());
        Dispatcher { adapter, tasks, runtime }
    }

    /// Polls `work` once on this thread, and spawns it if it is not done then.
    fn start(&self, work: impl Future<Output = ()> + Send + 'static) {
        let (_within, mut work) = (self.runtime.enter(), Box::pin(work));
        if (&mut work).now_or_never().is_none() {
            self.runtime.spawn(work);
        }
    }
}

fn reply_attr(reply: ReplyAttr, found: crate::Result<Attr>) {
    match found {
        Ok(Attr { attr, ttl }) => reply.attr(&ttl, &attr),
        Err(errno) => reply.error(errno),
    }
}

fn reply_empty(reply: ReplyEmpty, done: crate::Result<()>) {
    match done {
        Ok(()) => reply.ok(),
        Err(errno) => reply.error(errno),
    }
}

/// Defines methods that pass their requests on to the adapter.
macro_rules! pass_on {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        fn $name(&self, request: &Request, $($argument: $type),*) {
            self.tasks.$name(request, $($argument),*);
        }
    )*};
}

impl Filesystem for Dispatcher {
    fn read(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let (pid, handle) = (request.pid(), self.adapter.files.get(handle));
        let read = async move { unless_killed(pid, handle?.read(offset, size)).await? };
        self.start(read.map(|read| match read {
            Ok(data) => reply.data(&data),
            Err(errno) => reply.error(errno),
        }));
    }

    fn write(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        data: &[u8],
        how: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let (pid, handle) = (request.pid(), self.adapter.files.get(handle));
        let (length, data) = (data.len() as u32, Bytes::copy_from_slice(data));
        // The flags of the open file do not apply to pages that were written through a mapping.
        let has = move |flag| flags.0 & flag != 0 && !how.contains(WriteFlags::FUSE_WRITE_CACHE);
        let offset = (!has(libc::O_APPEND)).then_some(offset);
        let drop_set_ids = how.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID);
        let write = async move {
            let handle = handle?;
            unless_killed(pid, handle.write(offset, data, drop_set_ids)).await??;
            if has(libc::O_DSYNC) {
                detach_if_killed(pid, async move { handle.fsync().await }).await?;
            }
            Ok(())
        };
        self.start(write.map(move |written| match written {
            Ok(()) => reply.written(length),
            Err(errno) => reply.error(errno),
        }));
    }

    fn setattr(
        &self,
        request: &Request,
        inode: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        ctime: Option<SystemTime>,
        handle: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        drop_set_ids: bool,
        reply: ReplyAttr,
    ) {
        let mut changes = SetAttr::default();
        changes.mode = mode.map(|mode| Mode::from_bits_truncate(mode as u16 & 0o7777));
        (changes.uid, changes.gid, changes.size) = (uid, gid, size);
        (changes.atime, changes.mtime, changes.ctime) = (atime, mtime, ctime);
        let handle = handle.filter(|_| size.is_some()).map(|handle| self.adapter.files.get(handle));
        let (fs, caller) = (self.adapter.fs.clone(), request.uid().unwrap_or(u32::MAX));
        let thread = request.pid();
        let set = async move {
            let handle = handle.transpose()?;
            match (size, &handle) {
                // This is `truncate` by path, since `ftruncate` comes with its handle.
                (Some(_), None) => fs.revalidate(thread, &[inode]).await?,
                _ => fs.revalidate_unless_open(thread, inode).await?,
            }
            fs.setattr(inode, changes, handle.as_deref(), drop_set_ids, caller).await
        };
        let set = self.adapter.fs.clone().on_behalf_of(caller, Box::pin(set));
        self.start(detach_if_killed(thread, set).map(|set| reply_attr(reply, set)));
    }

    fn getattr(
        &self,
        request: &Request,
        inode: INodeNo,
        handle: Option<FileHandle>,
        reply: ReplyAttr,
    ) {
        let fs = self.adapter.fs.clone();
        let get = async move { fs.getattr(inode, handle.is_some()).await };
        self.start(detach_if_killed(request.pid(), get).map(|found| reply_attr(reply, found)));
    }

    fn flush(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        reply: ReplyEmpty,
    ) {
        let handle = self.adapter.files.get(handle);
        let flush = async move { handle?.flush(owner.0).await };
        self.start(detach_if_killed(request.pid(), flush).map(|done| reply_empty(reply, done)));
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let handle = self.adapter.files.take(handle);
        let release = async move { handle?.release().map(Ok).await };
        self.start(release.map(|done| reply_empty(reply, done)));
    }

    /// With no `room`, the caller asks only for the length.
    fn getxattr(
        &self,
        request: &Request,
        inode: INodeNo,
        name: &OsStr,
        room: u32,
        reply: ReplyXattr,
    ) {
        let (pid, fs, name) = (request.pid(), self.adapter.fs.clone(), name.to_owned());
        let get = async move { unless_killed(pid, fs.getxattr(inode, &name)).await? };
        self.start(get.map(move |found| match found {
            Ok(value) if room == 0 => reply.size(value.len() as u32),
            Ok(value) if value.len() > room as usize => reply.error(Errno::ERANGE),
            Ok(value) => reply.data(&value),
            Err(errno) => reply.error(errno),
        }));
    }

    fn init(&mut self, request: &Request, config: &mut KernelConfig) -> io::Result<()> {
        self.tasks.init(request, config)
    }

    fn destroy(&self) {
        self.tasks.destroy();
    }

    fn interrupt(&self, request: &Request, interrupted: RequestId) -> crate::Result<()> {
        self.tasks.interrupt(request, interrupted)
    }

    pass_on! {
        lookup(a: INodeNo, b: &OsStr, c: ReplyEntry);
        forget(a: INodeNo, b: u64);
        batch_forget(a: &[Forget]);
        statx(a: INodeNo, b: Option<FileHandle>, c: u32, d: StatxMask, e: ReplyStatx);
        readlink(a: INodeNo, b: ReplyData);
        mknod(a: INodeNo, b: &OsStr, c: u32, d: u32, e: u32, f: Owner, g: ReplyEntry);
        mkdir(a: INodeNo, b: &OsStr, c: u32, d: u32, e: Owner, f: ReplyEntry);
        symlink(a: INodeNo, b: &OsStr, c: &Path, d: Owner, e: ReplyEntry);
        create(a: INodeNo, b: &OsStr, c: u32, d: u32, e: i32, f: bool, g: Owner, h: ReplyCreate);
        tmpfile(a: INodeNo, b: u32, c: u32, d: i32, e: bool, f: Owner, g: ReplyCreate);
        unlink(a: INodeNo, b: &OsStr, c: ReplyEmpty);
        rmdir(a: INodeNo, b: &OsStr, c: ReplyEmpty);
        rename(a: INodeNo, b: &OsStr, c: INodeNo, d: &OsStr, e: RenameFlags, f: Option<Owner>,
            g: ReplyEmpty);
        link(a: INodeNo, b: INodeNo, c: &OsStr, d: ReplyEntry);
        open(a: INodeNo, b: OpenFlags, c: bool, d: ReplyOpen);
        fsync(a: INodeNo, b: FileHandle, c: bool, d: ReplyEmpty);
        getlk(a: INodeNo, b: FileHandle, c: LockOwner, d: u64, e: u64, f: i32, g: u32,
            h: ReplyLock);
        setlk(a: INodeNo, b: FileHandle, c: LockOwner, d: u64, e: u64, f: i32, g: u32, h: bool,
            i: ReplyEmpty);
        flock(a: INodeNo, b: FileHandle, c: LockOwner, d: i32, e: u32, f: bool, g: ReplyEmpty);
        readdir(a: INodeNo, b: FileHandle, c: u64, d: ReplyDirectory);
        readdirplus(a: INodeNo, b: FileHandle, c: u64, d: ReplyDirectoryPlus);
        opendir(a: INodeNo, b: OpenFlags, c: ReplyOpen);
        releasedir(a: INodeNo, b: FileHandle, c: OpenFlags, d: ReplyEmpty);
        fsyncdir(a: INodeNo, b: FileHandle, c: bool, d: ReplyEmpty);
        statfs(a: INodeNo, b: ReplyStatfs);
        syncfs(a: INodeNo, b: ReplyEmpty);
        access(a: INodeNo, b: AccessFlags, c: ReplyEmpty);
        setxattr(a: INodeNo, b: &OsStr, c: &[u8], d: i32, e: u32, f: ReplyEmpty);
        listxattr(a: INodeNo, b: u32, c: ReplyXattr);
        removexattr(a: INodeNo, b: &OsStr, c: ReplyEmpty);
        fallocate(a: INodeNo, b: FileHandle, c: u64, d: u64, e: i32, f: ReplyEmpty);
        lseek(a: INodeNo, b: FileHandle, c: i64, d: i32, e: ReplyLseek);
        copy_file_range(a: INodeNo, b: FileHandle, c: u64, d: INodeNo, e: FileHandle, f: u64,
            g: u64, h: CopyFileRangeFlags, i: ReplyWrite);
        poll(a: INodeNo, b: FileHandle, c: PollNotifier, d: PollEvents, e: PollFlags, f: ReplyPoll);
        ioctl(a: INodeNo, b: FileHandle, c: IoctlFlags, d: u32, e: &[u8], f: u32, g: ReplyIoctl);
        bmap(a: INodeNo, b: u32, c: u64, d: ReplyBmap);
    }
}
