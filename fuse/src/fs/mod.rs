//! The file system, apart from the kernel. Its operations are grouped by subject in the modules here.
//!
//! Inodes have the cluster's numbers, but for the root, which is 1 whatever is mounted. An operation
//! that changes anything must run to its end once begun, unless it says otherwise.

mod acls;
mod ahead;
mod attributes;
mod audit;
mod commit;
mod dentries;
mod file;
mod handle;
mod listing;
mod locks;
mod names;
mod nodes;
mod pages;
mod ranges;
mod read;
mod removals;
mod revalidate;
mod watch;
mod write;
mod xattrs;

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

pub use attributes::Attr;
pub(crate) use audit::Callers;
use bytes::Bytes;
use file::File;
use fuser::asynchronous::StatfsResponse;
use fuser::{Errno, INodeNo, Notifier};
use futures::future::join_all;
pub use handle::Handle;
use keelfs_client_core::{Config, CoreClient, FileKind, InodeId, InodeStatus, Space, Target};
use keelfs_proto::limits::NAME_BYTES_MAX;
use keelfs_proto::{Error, fail};
pub use listing::Directory;
pub use locks::LockRequest;
pub use names::{Entry, New, NewMode};
use nodes::{Node, Nodes};
use parking_lot::Mutex;
use removals::Removals;
use revalidate::Retries;

use crate::accounts::Accounts;
use crate::memory::Memory;
use crate::{Close, Options, Result, errno};

/// The unit of `statfs`.
const BLOCK_BYTES: u32 = 4096;
/// Ending the session only hastens what its expiry would do, so it is not waited for long.
const FAREWELL: Duration = Duration::from_secs(3);

pub struct Filesystem {
    cluster: CoreClient,
    options: Options,
    /// The cluster's number for the mount's root.
    root: InodeId,
    /// Every local user is admitted, and the kernel checks their permissions.
    shared: bool,
    accounts: Accounts,
    nodes: Arc<Nodes>,
    files: Mutex<HashMap<InodeId, Weak<File>>>,
    memory: Memory,
    kernel: OnceLock<Notifier>,
    /// The kernel can map a file that bypasses its pages, as it can since Linux 6.6.
    pub(crate) can_map_direct: AtomicBool,
    removals: Removals,
    retries: Retries,
    last_handle: AtomicU64,
    /// When the files that were closed last are sent.
    beat_ends: Mutex<Instant>,
    /// Files whose writes were lost, where no program has been told.
    losses: Mutex<HashMap<InodeId, Errno>>,
    has_new_loss: AtomicBool,
    closing: AtomicBool,
}

impl Filesystem {
    /// Reaches the cluster, and finds the directory to serve.
    pub async fn connect(
        config: Config,
        options: Options,
    ) -> keelfs_proto::Result<Arc<Filesystem>> {
        options.check()?;
        let (nodes, root) = (Arc::<Nodes>::default(), Arc::<OnceLock<InodeId>>::default());
        let config =
            audit::attributing(config, nodes.clone(), root.clone(), options.subtree.clone());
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
        let (path, asked) =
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
        nodes.enter(status, asked).hand_over();
        Ok(Arc::new(Filesystem {
            memory: Memory::new(options.memory),
            cluster,
            options,
            root,
            shared,
            accounts,
            nodes,
            files: Mutex::default(),
            kernel: OnceLock::new(),
            removals: Default::default(),
            retries: Default::default(),
            last_handle: AtomicU64::new(0),
            beat_ends: Mutex::new(asked),
            losses: Mutex::default(),
            has_new_loss: AtomicBool::new(false),
            can_map_direct: AtomicBool::new(false),
            closing: AtomicBool::new(false),
        }))
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.shared
    }

    pub(crate) fn attach(&self, kernel: Notifier) {
        self.kernel.get_or_init(|| kernel);
    }

    /// Space is counted in bytes of files at the default replication.
    pub async fn statfs(&self) -> Result<StatfsResponse> {
        let namenode = self.cluster.namenode();
        let Space { capacity, used, available, .. } =
            namenode.space().await.map_err(errno::of_name)?;
        // Asked anew, since files get more replicas as a small cluster grows.
        let replicas = namenode.defaults().await.map_err(errno::of_name)?.replica_target;
        let unit = u64::from(BLOCK_BYTES * replicas.max(1));
        let mut statfs = StatfsResponse::default();
        (statfs.blocks, statfs.bavail) = (capacity / unit, available / unit);
        statfs.bfree = capacity.saturating_sub(used) / unit;
        (statfs.bsize, statfs.frsize, statfs.namelen) =
            (BLOCK_BYTES, BLOCK_BYTES, NAME_BYTES_MAX as u32);
        Ok(statfs)
    }

    /// Commits every write so far. Fails once if any has been lost without a program being told.
    pub async fn sync_all(&self) -> Result<()> {
        self.sync_files(self.open_files()).await
    }

    /// Like [`Filesystem::sync_all`], for the files whose closing did not wait.
    pub async fn sync_closed(&self) -> Result<()> {
        if self.options.close == Close::Durable {
            return Ok(());
        }
        let mut files = self.open_files();
        files.retain(|file| !file.is_being_written());
        self.sync_files(files).await
    }

    /// Refuses further writes, commits the rest, and gives up locks and deleted files.
    pub async fn close(&self) -> keelfs_proto::Result<()> {
        self.closing.store(true, Ordering::SeqCst);
        // It would tell only of new losses.
        let _ = self.sync_all().await;
        self.open_files().iter().for_each(|file| file.holds.lock().block_writer = None);
        if !matches!(tokio::time::timeout(FAREWELL, self.cluster.close()).await, Ok(Ok(()))) {
            tracing::warn!("cannot end the session; its locks last until it expires");
        }
        match self.losses.lock().len() {
            0 => Ok(()),
            losses => {
                fail!(Other, "writes to {losses} file(s) could not be stored; the log names them")
            }
        }
    }

    async fn sync_files(&self, files: Vec<Arc<File>>) -> Result<()> {
        join_all(files.iter().map(|file| file.commit())).await;
        let is_new = self.has_new_loss.swap(false, Ordering::SeqCst);
        if is_new && !self.losses.lock().is_empty() { Err(Errno::EIO) } else { Ok(()) }
    }

    /// Fails once for writes to a file that were lost without any program being told.
    fn take_loss(&self, id: InodeId) -> Result<()> {
        self.losses.lock().remove(&id).map_or(Ok(()), Err)
    }

    fn open_files(&self) -> Vec<Arc<File>> {
        self.files.lock().values().filter_map(Weak::upgrade).collect()
    }

    fn open_file(&self, node: &Node) -> Option<Arc<File>> {
        self.files.lock().get(&node.id).and_then(Weak::upgrade)
    }

    fn kernel_number(&self, inode: InodeId) -> INodeNo {
        INodeNo(self.renumber(inode.0))
    }

    fn cluster_number(&self, inode: INodeNo) -> InodeId {
        InodeId(self.renumber(inode.0))
    }

    /// Between the cluster's number for an inode and the kernel's, in either direction.
    fn renumber(&self, number: u64) -> u64 {
        match number {
            _ if number == INodeNo::ROOT.0 => self.root.0,
            _ if number == self.root.0 => INodeNo::ROOT.0,
            _ => number,
        }
    }

    fn node(&self, inode: INodeNo) -> Result<Arc<Node>> {
        self.nodes.get(self.cluster_number(inode)).ok_or(Errno::ESTALE)
    }

    fn require_writable(&self) -> Result<()> {
        if self.options.read_only { Err(Errno::EROFS) } else { Ok(()) }
    }

    fn token_is_in(&self, group: &String) -> bool {
        let token = self.cluster.defaults();
        token.admin || token.groups.contains(group)
    }

    /// Whether the cluster lets this mount change the mode of an inode.
    fn owns(&self, status: &InodeStatus) -> bool {
        let token = self.cluster.defaults();
        token.admin || token.user == status.owner
    }
}
