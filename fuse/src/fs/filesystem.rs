//! The [`Filesystem`] type: its state, connecting it to a cluster, syncing it and shutting it down.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use fuser::{Errno, INodeNo, Notifier};
use futures::future::join_all;
use keelfs_client_core::{Config, CoreClient, FileKind, InodeId, InodeStatus, Target};
use keelfs_client_leases::Leases;
use keelfs_proto::acl::linux::AccountKind;
use keelfs_proto::{Error, fail};

use super::context::MountContext;
use super::inodes::{CachedInode, InodeTable};
use super::open_file::{OpenFile, OpenFileTable};
use super::quota_cache::QuotaCache;
use super::refused_threads::ExpectedRetries;
use super::{audit, leases};
use crate::accounts::Accounts;
use crate::callers::Callers;
use crate::{Close, Options, Result};

/// How long a mount that shuts down waits for its session to end. The wait is short, since the
/// session would expire anyway, to the same effect.
const END_SESSION_TIMEOUT: Duration = Duration::from_secs(3);

/// A directory of the cluster, with every operation that the kernel can ask of a file system.
pub struct Filesystem {
    pub(super) context: Arc<MountContext>,
    /// Whether this is a shared mount: every local user is admitted, and the kernel checks their
    /// permissions. Otherwise it is a mount for one user, whose permissions the cluster checks.
    pub(super) shared: bool,
    pub(super) accounts: Accounts,
    pub(super) inodes: Arc<InodeTable>,
    pub(super) files: Arc<OpenFileTable>,
    pub(super) leases: Arc<Leases>,
    pub(super) quotas: QuotaCache,
    /// Whether the kernel can map a file that bypasses the page cache, as it can since Linux 6.6.
    pub(crate) can_map_direct: AtomicBool,
    pub(super) retries: ExpectedRetries,
    pub(super) next_handle: AtomicU64,
    /// Set when the mount begins to shut down. Writes fail from then on.
    pub(super) closing: AtomicBool,
}

impl Filesystem {
    /// Connects to the cluster, and finds the directory to serve.
    pub async fn connect(
        config: Config,
        options: Options,
    ) -> keelfs_proto::Result<Arc<Filesystem>> {
        options.check()?;
        let (inodes, root) = (Arc::<InodeTable>::default(), Arc::<OnceLock<InodeId>>::default());
        let config =
            audit::attributing(config, inodes.clone(), root.clone(), options.subtree.clone());
        let cluster = CoreClient::connect(config).await?;
        let token = cluster.defaults();
        let shared = options.allow_other || (token.admin && rustix::process::geteuid().is_root());
        if shared && !token.admin && !options.read_only {
            fail!(
                PermissionDenied,
                "other users would write as {:?}; use an administrator's token, or mount read-only",
                token.user
            );
        }
        let (path, requested_at) =
            (Bytes::copy_from_slice(options.subtree.as_os_str().as_bytes()), Instant::now());
        let subtree = Target { path, follow: true, ..Target::default() };
        let in_context =
            |error: Error| error.context(format_args!("{:?} in the cluster", options.subtree));
        let status = cluster.namenode().stat(subtree).await.map_err(in_context)?;
        if status.kind != FileKind::Directory {
            fail!(NotADirectory, "{:?} in the cluster is not a directory", options.subtree);
        }
        let accounts =
            if shared { Accounts::default() } else { Accounts::for_one_user(token).await? };
        let root = *root.get_or_init(|| status.inode);
        inodes.enter(status, requested_at).hand_over();
        let context = Arc::new(MountContext::new(cluster, options, root));
        Ok(Arc::new(Filesystem {
            leases: leases::start(&context, inodes.clone()),
            context,
            shared,
            accounts,
            inodes,
            files: Arc::default(),
            quotas: QuotaCache::default(),
            retries: ExpectedRetries::default(),
            next_handle: AtomicU64::new(0),
            can_map_direct: AtomicBool::new(false),
            closing: AtomicBool::new(false),
        }))
    }

    /// Runs `work`, whose changes the audit log attributes to the local user `uid`.
    pub(crate) async fn on_behalf_of<F: Future>(self: Arc<Self>, uid: u32, work: F) -> F::Output {
        let mut callers = Callers::default();
        if self.shared {
            let name = self.accounts.name(AccountKind::User, uid).await;
            callers = Callers::one(name.ok().flatten().unwrap_or_else(|| uid.to_string()));
        }
        callers.scope(work).await
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.shared
    }

    /// Gives the file system its way to invalidate the kernel's caches, once it is mounted.
    pub(crate) fn attach(&self, kernel: Notifier) {
        self.context.kernel.get_or_init(|| kernel);
    }

    /// Commits every write so far. If writes have been lost without a program being told, one call
    /// fails for them.
    pub async fn sync_all(&self) -> Result<()> {
        self.sync_files(self.open_files()).await
    }

    /// Makes a directory's entries durable. The kernel does not pass `sync` on, so for the root
    /// this stands in for that, and also waits for the files and names that nothing has waited for.
    pub async fn sync_directory(&self, ino: INodeNo) -> Result<()> {
        if ino != INodeNo::ROOT || self.context.options.close == Close::Durable {
            return self.sync_queued(self.context.cluster_number(ino)).await;
        }
        let mut files = self.open_files();
        files.retain(|file| !file.is_being_written());
        self.sync_files(files).await
    }

    /// Waits for the changes to an inode that are queued under a directory lease. Fails if the
    /// inode has lost changes of which no program has been told.
    pub(super) async fn sync_queued(&self, id: InodeId) -> Result<()> {
        // A failure concerns this inode only if it is among the losses.
        let _ = self.leases.sync(id).await;
        self.context.take_loss(id)
    }

    /// Refuses further writes and commits the rest. Then it ends the session, which releases the
    /// locks and the deleted files that were still open. Fails if any loss has gone unreported.
    pub async fn close(&self) -> keelfs_proto::Result<()> {
        self.closing.store(true, Ordering::SeqCst);
        // This error covers only new losses. All of them are reported below.
        let _ = self.sync_all().await;
        self.open_files().iter().for_each(|file| file.session_state.lock().block_writer = None);
        if !matches!(
            tokio::time::timeout(END_SESSION_TIMEOUT, self.context.cluster.close()).await,
            Ok(Ok(()))
        ) {
            tracing::warn!("cannot end the session; its locks last until it expires");
        }
        match self.context.losses.lock().len() {
            0 => Ok(()),
            losses => {
                fail!(Other, "writes to {losses} file(s) could not be stored; the log names them")
            }
        }
    }

    async fn sync_files(&self, files: Vec<Arc<OpenFile>>) -> Result<()> {
        join_all(files.iter().map(|file| file.commit())).await;
        self.leases.sync_all().await;
        let is_new = self.context.has_new_loss.swap(false, Ordering::SeqCst);
        if is_new && !self.context.losses.lock().is_empty() { Err(Errno::EIO) } else { Ok(()) }
    }

    /// The open file of an inode, which is made if there is none.
    pub(super) fn file(&self, inode: &Arc<CachedInode>) -> Arc<OpenFile> {
        self.files.get_or_insert(inode, &self.inodes, &self.context)
    }

    pub(super) fn open_files(&self) -> Vec<Arc<OpenFile>> {
        self.files.all()
    }

    pub(super) fn open_file(&self, inode: &CachedInode) -> Option<Arc<OpenFile>> {
        self.files.get(inode.id)
    }

    pub(super) fn inode(&self, ino: INodeNo) -> Result<Arc<CachedInode>> {
        self.inodes.get(self.context.cluster_number(ino)).ok_or(Errno::ESTALE)
    }

    pub(super) fn require_writable(&self) -> Result<()> {
        if self.context.options.read_only { Err(Errno::EROFS) } else { Ok(()) }
    }

    /// Whether the cluster treats the mount's token as a member of `group`.
    pub(super) fn token_is_in(&self, group: &String) -> bool {
        let token = self.context.cluster.defaults();
        token.admin || token.groups.contains(group)
    }

    /// Whether the cluster lets this mount change the mode of an inode.
    pub(super) fn owns(&self, status: &InodeStatus) -> bool {
        let token = self.context.cluster.defaults();
        token.admin || token.user == status.owner
    }
}
