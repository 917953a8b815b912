//! The handle of a connection to a cluster, and the ways to open files through it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use keelfs_net::retry::Retry;
use keelfs_proto::{ErrorKind, InodeId, Result, fail};
use tokio::sync::Mutex;

use crate::backoff::BACKOFF;
use crate::config::Config;
use crate::context::ClusterContext;
use crate::error_context::doing;
use crate::read::{self, BlockSpan, FileReader, FileSource};
use crate::rpc::{LeaderRpc, NameNodeClient};
use crate::session::Session;
use crate::types::{
    CreateOptions, DataNodeInfo, Defaults, InodeStatus, LeaseState, OpenMode, Target,
};
use crate::write::{FileUpdater, FileWriter, LeasedStream, pack};

/// A connection to a cluster. Clones are cheap, and share the connection and the current session.
#[derive(Clone)]
pub struct CoreClient {
    cluster: Arc<ClusterContext>,
    session: Arc<Mutex<Option<Arc<Session>>>>,
}

/// The connection and its session.
impl CoreClient {
    /// Finds the leading NameNode and checks the token. Background tasks run on the calling Tokio
    /// runtime.
    pub async fn connect(config: Config) -> Result<CoreClient> {
        let cluster = Arc::new(ClusterContext::connect(config).await?);
        Ok(CoreClient { cluster, session: Arc::default() })
    }

    /// The configuration that the client was made with.
    pub fn config(&self) -> &Config {
        self.cluster.config()
    }

    /// The permission bits that new files lack by default.
    pub fn umask(&self) -> u32 {
        self.config().umask
    }

    /// The cluster's settings when the client connected, and whom its token names.
    pub fn defaults(&self) -> &Defaults {
        &self.cluster.defaults
    }

    /// The client for calls that concern no session.
    pub fn namenode(&self) -> &NameNodeClient<LeaderRpc> {
        &self.cluster.namenode
    }

    /// The session for new work. It is opened when first needed, and replaced once it has retired.
    pub async fn session(&self) -> Result<Arc<Session>> {
        let mut current = self.session.lock().await;
        if let Some(session) = current.as_ref().filter(|session| !session.is_retired()) {
            return Ok(session.clone());
        }
        let session = Box::pin(Session::open(self.cluster.clone())).await?;
        Ok(current.insert(Arc::new(session)).clone())
    }

    /// Runs `work` in the current session. If that fails with `SessionExpired`, as when the session
    /// has ended unnoticed, `work` runs once more in a new session. So it must not rely on anything
    /// that a session held before.
    pub async fn in_session<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl Fn(Arc<Session>) -> F,
    ) -> Result<T> {
        let mut is_second = false;
        loop {
            match work(self.session().await?).await {
                Err(error) if error.kind() == ErrorKind::SessionExpired && !is_second => {
                    is_second = true
                }
                outcome => return outcome,
            }
        }
    }

    /// Seals the open packs and closes the current session. The client can be used again
    /// afterwards.
    pub async fn close(&self) -> Result<()> {
        let session = self.session.lock().await.take();
        match session {
            Some(session) => session.close().await,
            None => Ok(()),
        }
    }
}

/// Reading.
impl CoreClient {
    /// Opens a file for reading, and locates as much of it as one reply holds.
    pub async fn open_source(&self, file: Target) -> Result<FileSource> {
        FileSource::open(self.cluster.clone(), file, None).await
    }

    /// Like [`CoreClient::open_source`], but locates only the first few extents.
    pub async fn open_source_lazily(&self, file: Target) -> Result<FileSource> {
        FileSource::open(self.cluster.clone(), file, Some(1)).await
    }

    /// A file whose status is known, to be read up to the length in that. Nothing is sent yet.
    pub fn source_of(&self, status: InodeStatus) -> FileSource {
        FileSource::unlocated(self.cluster.clone(), status)
    }

    /// The first `length` bytes of one version of a file. Reads fail unless the file's
    /// [count of overwrites](InodeStatus::overwrites) is still `overwrites`.
    pub fn source_of_version(&self, inode: InodeId, overwrites: u64, length: u64) -> FileSource {
        let source =
            self.source_of(InodeStatus { inode, overwrites, length, ..InodeStatus::default() });
        source.refuse_changes();
        source
    }

    /// Opens the file that `path` leads to as a stream. Errors name the path.
    pub async fn open_reader(&self, path: &Path) -> Result<FileReader> {
        let open = async { self.open_source(Target::followed(path)?).await };
        Ok(FileReader::new(path, doing("open", path, open).await?))
    }

    /// Reads exactly these parts of these blocks, whichever files refer to them.
    pub async fn read_spans(&self, spans: &[BlockSpan]) -> Result<Vec<Bytes>> {
        self.source_of(InodeStatus::default()).read_spans(spans).await
    }

    /// The best of a block's `holders` that answers a call soon, if any does. `grant` is for
    /// reading that block.
    pub async fn responsive_holder(
        &self,
        holders: Vec<DataNodeInfo>,
        grant: Bytes,
    ) -> Option<DataNodeInfo> {
        read::responsive_holder(&self.cluster, holders, grant).await
    }

    /// Whether each block of a file has `copies` replicas, or has more only because a file with a
    /// higher replication shares its bytes.
    pub async fn has_copies(&self, file: Target, copies: u32) -> Result<bool> {
        let has = |span: &BlockSpan, wanted: u32| span.replicas.good().count() == wanted as usize;
        if self.all_spans(file.clone()).await?.iter().all(|span| has(span, copies)) {
            return Ok(true);
        }
        let is_settled = self.namenode().is_replication_settled().await?;
        let has_target = |span: &BlockSpan| has(span, span.replicas.replication.max(copies));
        Ok(is_settled && self.all_spans(file).await?.iter().all(has_target))
    }

    async fn all_spans(&self, file: Target) -> Result<Vec<BlockSpan>> {
        let source = self.open_source(file).await?;
        source.spans(0..source.length()).await
    }
}

/// Writing files by their paths, which their errors name.
impl CoreClient {
    /// Makes a file, and takes its lease.
    pub async fn create(&self, path: &Path, options: &CreateOptions) -> Result<FileWriter> {
        let create = |session: Arc<Session>| async move {
            let mut file = options.request(path, self.umask())?;
            file.unnamed = options.atomic;
            let publish = options.atomic.then(|| file.naming.clone());
            let status = session.namenode().create_leased(session.id, file).await?;
            Ok(FileWriter::spawn(path, LeasedStream::new(session, &status, publish)))
        };
        doing("create", path, self.in_session(create)).await
    }

    /// Takes the lease of a file, to write at its end.
    pub async fn append(&self, path: &Path) -> Result<FileWriter> {
        let append = |session: Arc<Session>| async move {
            let file = Target::followed(path)?;
            let status = session.namenode().open(session.id, file, OpenMode::Lease).await?;
            Ok(FileWriter::spawn(path, LeasedStream::new(session, &status, None)))
        };
        doing("append to", path, self.in_session(append)).await
    }

    /// Opens a file for write at any offset.
    pub async fn open_for_update(&self, path: &Path) -> Result<FileUpdater> {
        let update = |session: Arc<Session>| async move {
            let file = Target::followed(path)?;
            let status = session.namenode().open(session.id, file, OpenMode::Write).await?;
            Ok(FileUpdater::new(session, path, &status))
        };
        doing("open", path, self.in_session(update)).await
    }

    /// Makes a file with the given contents, whole or not at all. A small file goes into the
    /// session's shared pack, and then takes one edit.
    pub async fn write(&self, path: &Path, data: Bytes, options: &CreateOptions) -> Result<()> {
        let defaults = self.defaults();
        let block_size = options.block_size.unwrap_or(defaults.block_size);
        if data.len() > pack::piece_bytes_max(block_size.min(defaults.block_size)) {
            let mut writer = Box::pin(self.create(path, &options.clone().atomic(true))).await?;
            writer.write_bytes(data).await?;
            return writer.close().await;
        }
        let data = &data;
        let write = |session: Arc<Session>| async move {
            let mut file = options.request(path, self.umask())?;
            let replication = *file.replication.get_or_insert(defaults.replication);
            let piece = match data.is_empty() {
                true => None,
                false => Some(pack::store(&session, replication, data.clone()).await?),
            };
            file.session = Some(session.id);
            file.extents.extend(piece.iter().map(|piece| piece.at(0)));
            session.namenode().create(file).await
        };
        doing("write", path, self.in_session(write)).await
    }

    /// Fences a file's streaming writer, if it has one, and waits for lease recovery to end.
    pub async fn recover_lease(&self, path: &Path) -> Result<InodeStatus> {
        doing("recover", path, async {
            let mut retry = Retry::new(BACKOFF, self.config().timeout);
            let mut status = self.namenode().recover_lease(Target::followed(path)?).await?;
            while status.lease == LeaseState::Recovering {
                if !retry.pause().await {
                    fail!(
                        Unavailable,
                        "its writer is shut out, but the DataNodes of its last block do not answer"
                    );
                }
                status = self.namenode().stat(Target::inode(status.inode)).await?;
            }
            Ok(status)
        })
        .await
    }
}

impl fmt::Debug for CoreClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CoreClient").field("config", self.config()).finish_non_exhaustive()
    }
}
