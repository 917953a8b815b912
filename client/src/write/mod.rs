//! The client's ways to write: whole files, streams, and overwrites in place.

mod block;
mod exclusions;
mod lane;
mod pack;
mod queue;
mod replication;
mod stream;
mod updater;
mod writer;

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
pub(crate) use exclusions::Exclusions;
use keelfs_proto::wire::{self, Naming, OpenMode, change, query};
use keelfs_proto::{Result, fail};
pub use lane::{Lane, Run, Stored};
pub(crate) use pack::Packer;
pub use replication::has_copies;
use stream::Stream;
pub use updater::FileUpdater;
pub use writer::FileWriter;

use crate::client::{by_inode, doing, followed, named};
use crate::retry::Retry;
use crate::session::Session;
use crate::{Client, CreateOptions, Status};

impl Client {
    /// Makes a file and opens it for writing, with an exclusive lease.
    pub async fn create(
        &self,
        path: impl AsRef<Path>,
        options: &CreateOptions,
    ) -> Result<FileWriter> {
        let path = path.as_ref();
        let create = |session: Arc<Session>| async move {
            let mut create = creation(&session, path, options)?;
            create.set_open_mode(OpenMode::Lease);
            create.unnamed = options.atomic;
            let publish = create.naming.clone().filter(|_| options.atomic);
            let status = session.change(change::Body::Create(create)).await?;
            Ok(FileWriter::spawn(path, Stream::new(session, &status, publish)))
        };
        doing("create", path, self.in_session(create)).await
    }

    /// Opens a file for writing at its end, with an exclusive lease. Fails with
    /// [`Busy`](crate::ErrorKind::Busy) while another writer has it.
    pub async fn append(&self, path: impl AsRef<Path>) -> Result<FileWriter> {
        let path = path.as_ref();
        let append = |session: Arc<Session>| async move {
            let status = open(&session, path, OpenMode::Lease).await?;
            Ok(FileWriter::spawn(path, Stream::new(session, &status, None)))
        };
        doing("append to", path, self.in_session(append)).await
    }

    /// Takes a file from its streaming writer, if it has one, and returns once another can open it.
    /// The file keeps all that was flushed, and the writer's further calls fail. It takes the right to
    /// write the file.
    pub async fn recover(&self, path: impl AsRef<Path>) -> Result<Status> {
        let (path, rpc) = (path.as_ref(), &self.cluster.rpc);
        doing("recover", path, async {
            let mut retry = Retry::new(rpc.config().timeout);
            let mut status: wire::Status =
                rpc.change(change::Body::RecoverLease(followed(path)?)).await?;
            while status.recovering {
                if !retry.pause().await {
                    fail!(
                        Unavailable,
                        "its writer is shut out, but the DataNodes of its last block do not answer"
                    );
                }
                status = rpc.query(query::Body::Stat(by_inode(status.inode))).await?;
            }
            Ok(Status::from_wire(status))
        })
        .await
    }

    /// Opens a file for writing at any offset. Several clients may do so at once.
    pub async fn open_for_update(&self, path: impl AsRef<Path>) -> Result<FileUpdater> {
        let path = path.as_ref();
        let update = |session: Arc<Session>| async move {
            let status = open(&session, path, OpenMode::Write).await?;
            Ok(FileUpdater::new(session, path, &status))
        };
        doing("open", path, self.in_session(update)).await
    }

    /// Makes a file with the given contents. It appears whole and durable, or not at all.
    ///
    /// This is the fastest way to store small files: those written at the same time share one
    /// pipeline and one sync.
    pub async fn write(
        &self,
        path: impl AsRef<Path>,
        data: impl Into<Bytes>,
        options: &CreateOptions,
    ) -> Result<()> {
        let (path, data) = (path.as_ref(), data.into());
        let defaults = &self.cluster.defaults;
        let block_size = options.block_size.unwrap_or(defaults.block_size);
        if data.len() > pack::piece_bytes_max(block_size.min(defaults.block_size)) {
            let mut writer = Box::pin(self.create(path, &options.clone().atomic(true))).await?;
            writer.write_bytes(data).await?;
            return writer.close().await;
        }
        let data = &data;
        let write = |session: Arc<Session>| async move {
            let mut create = creation(&session, path, options)?;
            let replication = options.replication.unwrap_or(defaults.replication);
            create.replication = replication;
            let piece = match data.is_empty() {
                true => None,
                false => Some(pack::store(&session, replication, data.clone()).await?),
            };
            create.extents.extend(piece.iter().map(|piece| piece.at(0)));
            session.change(change::Body::Create(create)).await
        };
        doing("write", path, self.in_session(write)).await
    }
}

fn creation(session: &Session, path: &Path, options: &CreateOptions) -> Result<wire::Create> {
    // On the wire, zero asks for the default.
    if options.replication == Some(0) || options.block_size == Some(0) {
        fail!(InvalidInput, "neither the replication nor the block size can be 0");
    }
    let CreateOptions { overwrite, parents, .. } = *options;
    let umask = session.cluster.rpc.config().umask;
    // Each gives the mode less the umask, and the mode for a directory with a default ACL.
    let modes = |exact: Option<u32>, requested: Option<u32>, usual: u32| match exact {
        Some(exact) => (exact, requested),
        None => (requested.unwrap_or(usual) & !umask, requested.or(Some(usual))),
    };
    let (mode, unmasked_mode) = modes(options.mode, options.requested_mode, 0o666);
    let mut naming = Naming { target: Some(named(path)?), overwrite, parents, ..Naming::default() };
    if parents {
        let (masked, unmasked) = modes(options.parent_mode, options.requested_parent_mode, 0o777);
        (naming.parent_mode, naming.unmasked_parent_mode) = (Some(masked), unmasked);
    }
    Ok(wire::Create {
        naming: Some(naming),
        session: session.id,
        mode,
        unmasked_mode,
        replication: options.replication.unwrap_or(0),
        block_size: options.block_size.unwrap_or(0),
        ..wire::Create::default()
    })
}

async fn open(session: &Session, path: &Path, open_mode: OpenMode) -> Result<wire::Status> {
    let open = wire::Open {
        target: Some(followed(path)?),
        session: session.id,
        open_mode: open_mode.into(),
    };
    session.change(change::Body::Open(open)).await
}
