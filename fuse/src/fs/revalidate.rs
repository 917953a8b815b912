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
//! call has just looked its path up, which is as fresh as a local disk would be, so it is not checked.
//!
//! # What cannot be checked
//!
//! The kernel does not repeat calls on descriptors, and sends `fchmod` just as it sends `chmod`. So
//! attribute changes are checked only if the inode is not open here. `stat` is mostly answered by
//! the kernel alone. So is the walk through a symbolic link, whose name is therefore never cached.
//! For `chdir` and `O_PATH`, the mount [watches](super::watch) which directories move.

use std::collections::{HashMap, HashSet};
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
use parking_lot::Mutex;

use super::dentries::{Dentry, DentryState, Name};
use super::nodes::Node;
use super::{Entry, Filesystem};
use crate::{Result, errno};

/// The longest that a call is expected to take from the kernel's walk of its path to its arrival here.
const WALK_TIME_MAX: Duration = Duration::from_secs(2);
/// Expiring a name takes the kernel's lock on its directory, which the refused call may be holding.
const EXPIRY_TIMEOUT: Duration = Duration::from_millis(100);

/// The threads whose calls the kernel is about to repeat, and when each was refused.
#[derive(Default)]
pub(super) struct Retries {
    /// The repeated call will come here again, which shows where it ends.
    of_calls: Threads,
    /// Refused in a lookup. The repeated call may be a `stat`, whose end does not show.
    of_lookups: Threads,
}

#[derive(Default)]
struct Threads(Mutex<HashMap<u32, Instant>>);

/// One name of a path, and the inode that it should lead to.
type Step = (Arc<Name>, Arc<Node>);

impl Filesystem {
    /// Fails with `ESTALE` if the call of `thread` may have reached any of `inodes` by a path that
    /// now leads elsewhere.
    pub(crate) async fn revalidate(&self, thread: u32, inodes: &[INodeNo]) -> Result<()> {
        if self.retries.of_calls.take(thread) {
            return Ok(());
        }
        // All are checked, since the kernel will repeat the call only once.
        let checks = inodes.iter().map(|inode| self.is_stale_for(thread, *inode));
        if try_join_all(checks).await?.contains(&true) {
            self.retries.of_calls.expect(thread);
            return Err(Errno::ESTALE);
        }
        Ok(())
    }

    /// [`Filesystem::revalidate`] for a call that makes a name, whose lookup has checked the path.
    pub(crate) fn revalidate_after_lookup(&self, thread: u32, parent: INodeNo) -> Result<()> {
        if parent != INodeNo::ROOT && self.refuse_once(thread, &self.node(parent)?) {
            self.retries.of_calls.expect(thread);
            return Err(Errno::ESTALE);
        }
        Ok(())
    }

    /// [`Filesystem::revalidate`] for a call that may have been made on a descriptor.
    pub(crate) async fn revalidate_unless_open(&self, thread: u32, inode: INodeNo) -> Result<()> {
        let node = self.node(inode)?;
        let is_open = node.open_directories.load(Ordering::SeqCst) > 0
            || self.open_file(&node).is_some_and(|file| file.handles.load(Ordering::SeqCst) > 0);
        self.revalidate(thread, if is_open { &[] } else { std::slice::from_ref(&inode) }).await
    }

    /// Runs `work` on `inode` while its path is checked, so that both take one round trip. `work`
    /// must change nothing that outlasts its result.
    pub(crate) async fn revalidating<T>(
        &self,
        thread: u32,
        inode: INodeNo,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let inodes = [inode];
        let (checked, outcome) = tokio::join!(self.revalidate(thread, &inodes), work);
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
            // A name that is missing may end the repeated call, and the thread's next is a new one.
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
        // If the kernel has `name` cached, it is only asking whether that still holds. It takes
        // `ESTALE` for a no and looks the name up anew, and only that failure repeats the call.
        let name = Name::new(self.cluster_number(parent), name);
        let mut is_cached = false;
        self.nodes.for_each(|node| is_cached |= node.state.lock().dentries.remove(&name));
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
        self.options.cache_timeout + WALK_TIME_MAX
    }

    /// Whether `thread` is to be refused. If so, it will not be again for the same names.
    async fn is_stale_for(&self, thread: u32, inode: INodeNo) -> Result<bool> {
        if inode == INodeNo::ROOT || self.options.cache_timeout.is_zero() {
            return Ok(false);
        }
        let node = self.node(inode)?;
        let paths = self.cached_paths(&node);
        try_join_all(paths.iter().map(|path| self.check(path))).await?;
        Ok(self.refuse_once(thread, &node))
    }

    /// The same, by the names that are known to be stale already.
    fn refuse_once(&self, thread: u32, node: &Arc<Node>) -> bool {
        let mut is_stale = false;
        self.for_each_stale(node, |threads| is_stale |= threads.insert(thread));
        is_stale
    }

    /// Why `name` cannot be found in the directory that its parent's last known path leads to now.
    async fn failure_by_path(&self, Name { parent, name }: &Name) -> Option<ErrorKind> {
        let path = self.nodes.path_of(*parent, self.root, b".")?;
        let path = [&path[..], name].join(&b'/').into();
        let target = Target::beneath(self.root, path);
        self.cluster.namenode().stat(target).await.err().map(|error| error.kind())
    }

    /// Takes back that `thread` has been refused on the way to `inode`.
    fn refuse_again(&self, thread: u32, inode: INodeNo) {
        if let Ok(node) = self.node(inode) {
            self.for_each_stale(&node, |threads| _ = threads.remove(&thread));
        }
    }

    /// Visits the threads that each stale name on the paths to `node` has refused.
    fn for_each_stale(&self, node: &Arc<Node>, mut visit: impl FnMut(&mut HashSet<u32>)) {
        let paths = self.cached_paths(node);
        let tops = paths.iter().filter_map(|path| self.nodes.get(path.last()?.0.parent));
        let now = Instant::now();
        for node in tops.chain([node.clone()]) {
            for dentry in node.state.lock().dentries.iter_mut() {
                match &mut dentry.state {
                    DentryState::Stale(refused) if dentry.expires > now => {
                        visit(&mut refused.threads)
                    }
                    _ => {}
                }
            }
        }
    }

    /// Each path by which the kernel may have reached `node`, from its last name upwards, as far as
    /// the names are believed to hold.
    fn cached_paths(&self, node: &Arc<Node>) -> Vec<Vec<Step>> {
        let now = Instant::now();
        let is_cached =
            |dentry: &&mut Dentry| dentry.state == DentryState::Cached && dentry.expires > now;
        let steps_to = |node: &Arc<Node>| -> Vec<Step> {
            let dentries = &mut node.state.lock().dentries;
            let cached = dentries.iter_mut().filter(is_cached);
            cached.map(|dentry| (dentry.name.clone(), node.clone())).collect()
        };
        let above = |(name, _): &Step| {
            steps_to(&self.nodes.get(name.parent).filter(|node| node.id != self.root)?).pop()
        };
        let path = |last| std::iter::successors(Some(last), above).take(PATH_DEPTH_MAX).collect();
        steps_to(node).into_iter().map(path).collect()
    }

    /// Marks the lowest name of `path` that another client has changed, if there is one.
    async fn check(&self, path: &[Step]) -> Result<()> {
        if self.leads_to_its_end(path).await? {
            return Ok(());
        }
        for step in path {
            if self.leads_to_its_end(std::slice::from_ref(step)).await? {
                continue;
            }
            // If this mount is renaming or removing it, the kernel follows, and so will the dentry.
            self.removals.settled().await;
            let (name, node) = step;
            let marked = node.state.lock().dentries.iter_mut().any(|dentry| {
                let is_it = Arc::ptr_eq(&dentry.name, name) && dentry.state == DentryState::Cached;
                if is_it {
                    dentry.state = DentryState::Stale(Box::default());
                }
                is_it
            });
            if marked && self.expire(name.clone()).await {
                let dentries = &mut node.state.lock().dentries;
                for dentry in dentries.iter_mut().filter(|dentry| Arc::ptr_eq(&dentry.name, name)) {
                    dentry.expires = Instant::now() + WALK_TIME_MAX;
                }
            }
            break;
        }
        Ok(())
    }

    async fn leads_to_its_end(&self, path: &[Step]) -> Result<bool> {
        let (Some((_, end)), Some((top, _))) = (path.first(), path.last()) else { return Ok(true) };
        let names = Vec::from_iter(path.iter().rev().map(|(name, _)| &name.name[..]));
        let target = Target::beneath(top.parent, names.join(&b'/').into());
        let asked = Instant::now();
        match self.cluster.namenode().stat(target).await {
            // A file's status would need the length that its writer has flushed.
            Ok(status) if status.inode == end.id && status.kind == FileKind::Directory => {
                end.observe(status, asked);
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

    /// Has the kernel look `name` up when it is next used, and says whether it will. Before Linux 6.2
    /// it cannot be told so, and a thread that has been refused through its working directory may go
    /// on using the name until that times out.
    pub(super) async fn expire(&self, name: Arc<Name>) -> bool {
        let Some(kernel) = self.kernel.get().cloned() else { return false };
        let parent = self.kernel_number(name.parent);
        let expire = move || kernel.expire_entry(parent, OsStr::from_bytes(&name.name));
        let told = tokio::time::timeout(EXPIRY_TIMEOUT, tokio::task::spawn_blocking(expire)).await;
        matches!(told, Ok(Ok(Ok(()))))
    }
}

impl Threads {
    fn expect(&self, thread: u32) {
        let mut refused = self.0.lock();
        refused.retain(|_, at| at.elapsed() < WALK_TIME_MAX);
        // The kernel gives 0 for every thread of another pid namespace.
        refused.extend((thread != 0).then(|| (thread, Instant::now())));
    }

    fn is_expected(&self, thread: u32) -> bool {
        self.0.lock().get(&thread).is_some_and(|at| at.elapsed() < WALK_TIME_MAX)
    }

    /// Whether this is the repeated call. The thread's next one is checked again.
    fn take(&self, thread: u32) -> bool {
        self.0.lock().remove(&thread).is_some_and(|at| at.elapsed() < WALK_TIME_MAX)
    }
}
