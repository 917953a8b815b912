//! Hadoop's file system.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::LocalBoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use hdfs_native::client::FileStatus;
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use keelfs_client::{Error, ErrorKind, Result};
use keelfs_proto::fail;
use tonic::async_trait;

use super::hdfs_open_files::OpenFiles;
use super::{Chunks, Listing, Store, Upload, as_text, changed};
use crate::distcp::access::{Access, HADOOP_FILES};
use crate::distcp::address::System;
use crate::distcp::entry::{FILE_MODE, NANOSECONDS_PER_MS};
use crate::distcp::wire::{Entry, Kind, Traits};
use crate::error::unless_gone;

/// The crate would wait for a silent server for ever.
const TIMEOUT: Duration = Duration::from_secs(120);
/// To HDFS, this time means "as it is".
const SAME_TIME: u64 = u64::MAX;

pub(super) struct Hdfs {
    client: Client,
    open_files: OpenFiles,
}

impl Hdfs {
    pub(super) fn open(authority: &str, access: &Access) -> Result<Hdfs> {
        let dir = tempfile::tempdir()?;
        for name in HADOOP_FILES {
            if let Some(text) = access.0.get(&format!("hadoop/{name}")) {
                std::fs::write(dir.path().join(name), text)?;
            }
        }
        let builder = ClientBuilder::new()
            .with_url(System::Hdfs(authority.into()).to_string())
            .with_config_dir(as_text(dir.path())?)
            .with_config(access.section("hdfs"))
            .with_user(access.get("hadoop", "user").unwrap_or_default());
        Ok(Hdfs {
            client: builder.build().map_err(error)?,
            open_files: OpenFiles::new(authority, access),
        })
    }
}

#[async_trait(?Send)]
impl Store for Hdfs {
    async fn stat(&self, path: &Path, _: bool) -> Result<Option<Entry>> {
        Ok(unless_gone(call(self.client.get_file_info(as_text(path)?)).await)?.map(entry))
    }

    fn list<'a>(&'a self, dir: &'a Path) -> Listing<'a> {
        let named = move |status: FileStatus| {
            // A file is listed as itself.
            let path = Path::new(&status.path);
            let name = path.file_name().filter(|_| path != dir).map(Into::into);
            std::future::ready(name.map(|name| (name, entry(status))).ok_or_else(changed))
        };
        match as_text(dir) {
            Ok(text) => each_in_time(self.client.list_status_iter(text, false).into_stream())
                .and_then(named)
                .boxed_local(),
            Err(error) => stream::iter([Err(error)]).boxed_local(),
        }
    }

    async fn read(&self, path: &Path, _: &Entry, range: Range<u64>) -> Result<Chunks> {
        let reader = call(self.client.read(as_text(path)?)).await?;
        let (start, end) = (range.start as usize, range.end as usize);
        if end > reader.file_length() {
            return Err(changed());
        }
        Ok(each_in_time(reader.read_range_stream(start, end - start)))
    }

    async fn require_known_length(&self, path: &Path) -> Result<()> {
        if !self.open_files.is_closed(as_text(path)?).await? {
            fail!(
                Busy,
                "it is open for writing, and HDFS would leave out its last block; copy it once it is \
                 closed, or end a dead writer's lease with `hdfs debug recoverLease`"
            );
        }
        Ok(())
    }

    async fn create(&self, path: &Path, layout: &Traits, _: u64) -> Result<Box<dyn Upload>> {
        let options = WriteOptions {
            block_size: layout.block_size,
            replication: layout.replication,
            permission: layout.mode.unwrap_or(FILE_MODE),
            overwrite: false,
            create_parent: false,
        };
        Ok(Box::new(call(self.client.create(as_text(path)?, options)).await?))
    }

    async fn make_dir(&self, path: &Path, mode: u32) -> Result<()> {
        call(self.client.mkdirs(as_text(path)?, mode, true)).await
    }

    async fn rename(&self, from: &Path, to: &Path, replace: bool) -> Result<()> {
        call(self.client.rename(as_text(from)?, as_text(to)?, replace)).await
    }

    async fn remove_all(&self, path: &Path) -> Result<()> {
        call(self.client.delete(as_text(path)?, true)).await.map(drop)
    }

    async fn set_traits(&self, path: &Path, traits: &Traits) -> Result<()> {
        let path = as_text(path)?;
        if let Some(replication) = traits.replication {
            call(self.client.set_replication(path, replication)).await?;
        }
        if traits.modified.is_some() || traits.accessed.is_some() {
            let ms = |time: Option<i64>| {
                time.map_or(SAME_TIME, |time| (time.max(0) / NANOSECONDS_PER_MS) as u64)
            };
            call(self.client.set_times(path, ms(traits.modified), ms(traits.accessed))).await?;
        }
        if let Some(mode) = traits.mode {
            // It has no set-id bits.
            call(self.client.set_permission(path, mode & 0o1777)).await?;
        }
        if traits.owner.is_some() || traits.group.is_some() {
            call(self.client.set_owner(path, traits.owner.as_deref(), traits.group.as_deref()))
                .await?;
        }
        Ok(())
    }

    fn checks_reads(&self) -> bool {
        true
    }
}

#[async_trait(?Send)]
impl Upload for FileWriter {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        call(self.write_bytes(bytes)).await.map(drop)
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        let sync = async {
            match self.hsync().await {
                Err(HdfsError::OperationFailed(why)) if why.contains("erasure-coded") => Ok(()),
                synced => synced,
            }
        };
        call(sync).await?;
        call(self.close()).await
    }
}

async fn call<T>(work: impl Future<Output = hdfs_native::Result<T>>) -> Result<T> {
    let silent = |_| Error::new(ErrorKind::Unavailable, "HDFS gave no answer in time");
    tokio::time::timeout(TIMEOUT, work).await.map_err(silent)?.map_err(error)
}

fn each_in_time<T: 'static>(
    items: impl Stream<Item = hdfs_native::Result<T>> + 'static,
) -> LocalBoxStream<'static, Result<T>> {
    let next = |mut items: LocalBoxStream<'static, _>| async {
        Ok(call(items.try_next()).await?.map(|item| (item, items)))
    };
    stream::try_unfold(items.boxed_local(), next).boxed_local()
}

fn error(error: HdfsError) -> Error {
    let kind = match &error {
        HdfsError::FileNotFound(_) => ErrorKind::NotFound,
        HdfsError::AlreadyExists(_) => ErrorKind::AlreadyExists,
        HdfsError::InvalidPath(_) | HdfsError::InvalidArgument(_) => ErrorKind::InvalidInput,
        HdfsError::RPCError(class, _) if class.ends_with("AccessControlException") => {
            ErrorKind::PermissionDenied
        }
        _ => ErrorKind::Other,
    };
    // A stack trace follows.
    Error::new(kind, format!("HDFS: {}", error.to_string().lines().next().unwrap_or_default()))
}

fn entry(status: FileStatus) -> Entry {
    let time = |ms: u64| (ms as i64).saturating_mul(NANOSECONDS_PER_MS);
    Entry {
        kind: if status.isdir { Kind::Directory } else { Kind::File }.into(),
        length: status.length as u64,
        version: format!("{}.{}", status.modification_time, status.length),
        symlink: Bytes::new(),
        traits: Some(Traits {
            modified: Some(time(status.modification_time)),
            accessed: Some(time(status.access_time)).filter(|time| *time > 0),
            // Higher bits are flags, such as the one for having an ACL.
            mode: Some(u32::from(status.permission) & 0o1777),
            owner: Some(status.owner),
            group: Some(status.group),
            // An erasure-coded file has 1 or 0 here, and cannot be told from a file with one replica.
            // So that it does not end up with one, both get the target's default.
            replication: status.replication.filter(|copies| *copies > 1),
            block_size: status.blocksize.filter(|size| *size > 0),
        }),
    }
}
