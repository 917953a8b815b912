//! Making sure that a call acts on what its path leads to now, though the kernel caches names.
//!
//! # The problem
//!
//! The kernel keeps each name for the cache timeout. Say that it has cached `d`, and another client
//! renames `d` to `old` and makes a new `d`. A program here that creates `d/f` then sends a request
//! for the *old* directory's inode, and its file would land in `old`. In the same way it would
//! append to a rotated log, or find nothing in a directory that was deleted and made again.
//!
//! # The remedy
//!
//! Before a call by path is answered, the mount asks the cluster whether the
//! [names that it gave the kernel](super::dentries) still lead to the inode. That is one query for
//! the whole path. If they do not, the call fails with `ESTALE`, upon which the kernel looks every
//! name of the path up again and repeats the call, unseen by the program.
//!
//! Making a name needs no query of its own, because the kernel always looks the name up first. But
//! it does not repeat `mkdir`, `mknod`, `symlink` or `link` when that lookup fails. So a name that
//! neither the old directory nor the new one has is simply missing, and the call that would make it
//! is refused instead.
//!
//! # Why a thread is refused only once
//!
//! A request does not say how the kernel came to the inode. A program whose working directory is
//! `d` rightly stays in it when it becomes `old`, and its repeated call arrives at the same inode.
//! The kernel repeats a call only once, so a second `ESTALE` would reach the program. Therefore a
//! stale name refuses each thread once, and the kernel is told to expire it. After that, whoever
//! still arrives at the inode holds it open.
//!
//! A name that another client changes all the time could be stale again by the repeated call. That
//! call has just looked its path up, which is as fresh as a local disk would be, so it is not
//! checked.
//!
//! # What cannot be checked
//!
//! The kernel does not repeat calls on descriptors, and sends `fchmod` just as it sends `chmod`. So
//! attribute changes are checked only if the inode is not open here. `stat` is mostly answered by
//! the kernel alone. So is the walk through a symbolic link, whose name is therefore never cached.
//! For `chdir` and `O_PATH`, the mount [watches](super::watch) which directories move.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use fuser::{Errno, INodeNo};
use futures::future::try_join_all;
use keelfs_client_core::{FileKind, Target};
use keelfs_proto::ErrorKind;
use keelfs_proto::limits::PATH_DEPTH_MAX;

use super::dentries::{Dentry, DentryName, DentryState};
use super::inodes::CachedInode;
use super::refused_threads::WALK_TIME_MAX;
use super::{Entry, Filesystem};
use crate::{Result, errno};

/// Expiring a name takes the kernel's lock on its directory, which the refused call may be holding.
const EXPIRY_TIMEOUT: Duration = Duration::from_millis(100);

/// One name of a path, and the inode that it should lead to.
type PathComponent = (Arc<DentryName>, Arc<CachedInode>);

impl Filesystem {
    /// Fails with `ESTALE` if the call of `thread` may have reached any of `inodes` by a path that
    /// now leads elsewhere.
    pub(crate) async fn revalidate(&self, thread: u32, inos: &[INodeNo]) -> Result<()> {
        if self.retries.of_calls.take(thread) {
            return Ok(());
        }
        // Check every inode, even after one is found stale. The kernel will repeat the call only
        // once, so all stale names must be found now.
        let checks = inos.iter().map(|ino| self.is_stale_for(thread, *ino));
        if try_join_all(checks).await?.contains(&true) {
            self.retries.of_calls.expect(thread);
            return Err(Errno::ESTALE);
        }
        Ok(())
    }

    /// [`Filesystem::revalidate`] for a call that makes a name, whose lookup has checked the path.
    pub(crate) fn revalidate_after_lookup(&self, thread: u32, parent: INodeNo) -> Result<()> {
        if parent != INodeNo::ROOT && self.refuse_once(thread, &self.inode(parent)?) {
            self.retries.of_calls.expect(thread);
            return Err(Errno::ESTALE);
        }
        Ok(())
    }

    /// [`Filesystem::revalidate`] for a call that may have been made on a descriptor.
    pub(crate) async fn revalidate_unless_open(&self, thread: u32, ino: INodeNo) -> Result<()> {
        let inode = self.inode(ino)?;
        let is_open = inode.open_directories.load(Ordering::SeqCst) > 0
            || self.open_file(&inode).is_some_and(|file| file.handles.load(Ordering::SeqCst) > 0);
        self.revalidate(thread, if is_open { &[] } else { std::slice::from_ref(&ino) }).await
    }

    /// Runs `work` on `inode` while its path is checked, so that both take one round trip. `work`
    /// must change nothing that outlasts its result.
    pub(crate) async fn revalidating<T>(
        &self,
        thread: u32,
        ino: INodeNo,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let inos = [ino];
        let (checked, outcome) = tokio::join!(self.revalidate(thread, &inos), work);
        checked.and(outcome)
    }

    /// [`Filesystem::lookup`], with the path to `parent` checked.
    pub(crate) async fn lookup_for(
        &self,
        thread: u32,
        parent: INodeNo,
        name: &OsStr,
    ) -> Result<Entry> {
        if self.retries.of_calls.is_expected(thread) {
            // This lookup belongs to a call that the kernel is repeating. A failure may end that
            // call, so stop expecting it: the thread's next call must be checked again.
            return self
                .lookup(parent, name)
                .await
                .inspect_err(|_| _ = self.retries.of_calls.take(thread));
        }
        let (is_stale, found) =
            tokio::join!(self.is_stale_for(thread, parent), self.find(parent, name));
        if !is_stale? {
            let entry = self.named_entry(parent, name, found?).await;
            if self.retries.of_lookups.is_expected(thread) {
                // The call has had its one refusal, and must not get another for an old name of
                // the file that it has just found.
                self.is_stale_for(thread, entry.attr.attr.ino).await?;
            }
            return Ok(entry);
        }
        // The parent is stale. If the kernel has `name` cached, it is only asking whether that name
        // is still valid. It takes `ESTALE` for a no and looks the name up anew, and only a failure
        // of that second lookup repeats the call. So the thread must be refused once more.
        let name = DentryName::new(self.context.cluster_number(parent), name);
        let mut is_cached = false;
        self.inodes.for_each(|inode| is_cached |= inode.state.lock().dentries.remove(&name));
        let failure = match found {
            Ok(_) => None,
            Err(errno) => match self.failure_by_path(&name).await {
                Some(ErrorKind::NotFound) => Some(Errno::ENOENT),
                Some(ErrorKind::PermissionDenied) if errno == Errno::EACCES => Some(errno),
                _ => None,
            },
        };
        if is_cached || failure.is_some() {
            self.refuse_again(thread, parent);
        }
        if let Some(errno) = failure {
            return Err(errno);
        }
        self.retries.of_lookups.expect(thread);
        Err(Errno::ESTALE)
    }

    /// How long a call that walked through a name which is handed out now may still arrive.
    pub(super) fn dentry_lifetime(&self) -> Duration {
        self.context.options.cache_timeout + WALK_TIME_MAX
    }

    /// Checks the paths to `ino` with the cluster, and returns whether `thread` is to be refused.
    /// If so, the same stale names will not refuse it again.
    async fn is_stale_for(&self, thread: u32, ino: INodeNo) -> Result<bool> {
        if ino == INodeNo::ROOT || self.context.options.cache_timeout.is_zero() {
            return Ok(false);
        }
        let inode = self.inode(ino)?;
        let paths = self.cached_paths(&inode);
        try_join_all(paths.iter().map(|path| self.check(path))).await?;
        Ok(self.refuse_once(thread, &inode))
    }

    /// Like [`Filesystem::is_stale_for`], but only by the names that are known to be stale already.
    fn refuse_once(&self, thread: u32, inode: &Arc<CachedInode>) -> bool {
        let mut is_stale = false;
        self.for_each_stale(inode, |threads| is_stale |= threads.insert(thread));
        is_stale
    }

    /// Why `name` cannot be found in the directory that its parent's last known path leads to now.
    async fn failure_by_path(&self, DentryName { parent, name }: &DentryName) -> Option<ErrorKind> {
        let path = self.inodes.path_of(*parent, self.context.root, b".")?;
        let path = [&path[..], name].join(&b'/').into();
        let target = Target::beneath(self.context.root, path);
        self.context.cluster.namenode().stat(target).await.err().map(|error| error.kind())
    }

    /// Forgets that `thread` was refused on the way to `ino`, so that its next call is refused.
    fn refuse_again(&self, thread: u32, ino: INodeNo) {
        if let Ok(inode) = self.inode(ino) {
            self.for_each_stale(&inode, |threads| _ = threads.remove(&thread));
        }
    }

    /// Visits the threads that each stale name on the paths to `inode` has refused.
    fn for_each_stale(&self, inode: &Arc<CachedInode>, mut visit: impl FnMut(&mut HashSet<u32>)) {
        let paths = self.cached_paths(inode);
        let tops = paths.iter().filter_map(|path| self.inodes.get(path.last()?.0.parent));
        let now = Instant::now();
        for inode in tops.chain([inode.clone()]) {
            for dentry in inode.state.lock().dentries.iter_mut() {
                match &mut dentry.state {
                    DentryState::Stale(refused) if dentry.expires > now => {
                        visit(&mut refused.threads)
                    }
                    _ => {}
                }
            }
        }
    }

    /// Each path by which the kernel may have reached `inode`, from its last name upwards, as far
    /// as the names are believed to hold, or up to a leased directory.
    fn cached_paths(&self, inode: &Arc<CachedInode>) -> Vec<Vec<PathComponent>> {
        let now = Instant::now();
        let is_cached =
            |dentry: &&mut Dentry| dentry.state == DentryState::Cached && dentry.expires > now;
        let components_to = |inode: &Arc<CachedInode>| -> Vec<PathComponent> {
            let dentries = &mut inode.state.lock().dentries;
            let cached = dentries.iter_mut().filter(is_cached);
            cached.map(|dentry| (dentry.name.clone(), inode.clone())).collect()
        };
        let above = |(name, inode): &PathComponent| {
            if self.leases.holds(inode.id) {
                return None;
            }
            components_to(
                &self.inodes.get(name.parent).filter(|inode| inode.id != self.context.root)?,
            )
            .pop()
        };
        let path = |last| std::iter::successors(Some(last), above).take(PATH_DEPTH_MAX).collect();
        components_to(inode).into_iter().map(path).collect()
    }

    /// Marks the lowest name of `path` that another client has changed, if there is one.
    async fn check(&self, path: &[PathComponent]) -> Result<()> {
        if self.still_resolves(path).await? {
            return Ok(());
        }
        for component in path {
            if self.still_resolves(std::slice::from_ref(component)).await? {
                continue;
            }
            // This mount may itself be renaming or removing the name. The kernel knows of that, and
            // the dentry is updated with the reply, so wait before calling it stale.
            self.context.removals.settled().await;
            let (name, inode) = component;
            let marked = inode.state.lock().dentries.iter_mut().any(|dentry| {
                let is_it = Arc::ptr_eq(&dentry.name, name) && dentry.state == DentryState::Cached;
                if is_it {
                    dentry.state = DentryState::Stale(Box::default());
                }
                is_it
            });
            if marked && self.expire(name.clone()).await {
                let dentries = &mut inode.state.lock().dentries;
                for dentry in dentries.iter_mut().filter(|dentry| Arc::ptr_eq(&dentry.name, name)) {
                    dentry.expires = Instant::now() + WALK_TIME_MAX;
                }
            }
            break;
        }
        Ok(())
    }

    /// Whether the names of `path` still lead from its top directory to its last inode.
    async fn still_resolves(&self, path: &[PathComponent]) -> Result<bool> {
        let (Some((_, end)), Some((top, _))) = (path.first(), path.last()) else { return Ok(true) };
        let names = Vec::from_iter(path.iter().rev().map(|(name, _)| &name.name[..]));
        let target = Target::beneath(top.parent, names.join(&b'/').into());
        let requested_at = Instant::now();
        match self.context.cluster.namenode().stat(target).await {
            // Only a directory's status is used. A file's would lack the bytes that a streaming
            // writer has flushed.
            Ok(status) if status.inode == end.id && status.kind == FileKind::Directory => {
                end.observe(status, requested_at);
                Ok(true)
            }
            Ok(status) => Ok(status.inode == end.id),
            Err(error) => match error.kind() {
                ErrorKind::NotFound
                | ErrorKind::NotADirectory
                | ErrorKind::PermissionDenied
                | ErrorKind::NameTooLong
                | ErrorKind::TooManySymlinks => Ok(false),
                _ => Err(errno::of_name(error)),
            },
        }
    }

    /// Has the kernel look `name` up when it is next used, and says whether it will. Before Linux
    /// 6.2 it cannot be told so, and a thread that has been refused through its working directory
    /// may go on using the name until that times out.
    pub(super) async fn expire(&self, name: Arc<DentryName>) -> bool {
        let Some(kernel) = self.context.kernel.get().cloned() else { return false };
        let parent = self.context.kernel_number(name.parent);
        let expire = move || kernel.expire_entry(parent, OsStr::from_bytes(&name.name));
        let told = tokio::time::timeout(EXPIRY_TIMEOUT, tokio::task::spawn_blocking(expire)).await;
        matches!(told, Ok(Ok(Ok(()))))
    }
}
