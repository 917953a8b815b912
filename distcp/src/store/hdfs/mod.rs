//! The store of an HDFS cluster.
//!
//! `hdfs-native` moves the bytes and changes names. It shows too little of a file for a faithful
//! copy, so the modules here ask HDFS for the rest themselves.

mod attributes;
mod clients;
mod datanodes;
mod files;
mod ipc;
mod snapshots;

#[allow(unreachable_pub, unused_qualifications, missing_docs, reason = "generated")]
mod wire {
    tonic::include_proto!("keelfs.compute.hdfs");
}

use std::ffi::OsStr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
pub(super) use clients::Hdfs;
use datanodes::DataNodes;
use futures::stream::{self, LocalBoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use hdfs_native::file::FileWriter;
use hdfs_native::{ClientBuilder, HdfsError, WriteOptions};
use ipc::{Exception, NameNodes};
use keelfs_client::{Error, ErrorKind, Result};
use keelfs_proto::paths::snapshot_path;
use keelfs_proto::settings::HadoopSize;
use tonic::async_trait;
use wire::{Empty, Flag, Mode, NewDirectory, NewSnapshot};

use super::access::Access;
use super::interface::{Chunks, Listing, Store, Upload, as_text};
use crate::address::System;
use crate::block_sums::BlockSum;
use crate::entry::{FILE_MODE, NANOSECONDS_PER_MS};
use crate::hadoop_site::{HadoopSite, SITE_FILES};
use crate::local_file::Xattrs;
use crate::rights::OWNER_BITS;
use crate::snapshots::Change;
use crate::wire::{Entry, FileAttributes};

/// The deadline for each call of `hdfs-native`, which would wait for a silent server for ever.
const TIMEOUT: Duration = Duration::from_secs(120);
/// The time that tells HDFS to leave a time unchanged.
const SAME_TIME: u64 = u64::MAX;

impl Hdfs {
    /// `authority` is `host:port` or a nameservice.
    pub(super) fn open(authority: &str, access: &Access, umask: u32) -> Result<Hdfs> {
        let (dir, mut site) = (tempfile::tempdir()?, HadoopSite::default());
        for name in SITE_FILES {
            if let Some(text) = access.0.get(&format!("hadoop/{name}")) {
                std::fs::write(dir.path().join(name), text)?;
                site.add_file(name, text)?;
            }
        }
        access.section("hdfs").for_each(|(key, value)| site.set(key, value));
        let user = access.get("hadoop", "user").unwrap_or_default();
        let builder = ClientBuilder::new()
            .with_url(System::Hdfs(authority.into()).to_string())
            .with_config_dir(as_text(dir.path())?)
            .with_config(access.section("hdfs"))
            .with_user(user);
        let has_port =
            authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let addresses = if has_port { vec![authority.into()] } else { site.namenodes(authority) };
        Ok(Hdfs {
            client: builder.build().map_err(error)?,
            namenodes: NameNodes::new(addresses, user),
            datanodes: DataNodes::new(user, site.is_on("dfs.client.use.datanode.hostname")),
            umask,
            replication: site.parse("dfs.replication"),
            block_size: site.parse("dfs.blocksize").map(|HadoopSize(bytes)| bytes),
        })
    }
}

#[async_trait(?Send)]
impl Store for Hdfs {
    async fn stat(&self, path: &Path, _: bool) -> Result<Option<Entry>> {
        self.look(as_text(path)?).await
    }

    fn list(&self, dir: &Path) -> Listing<'_> {
        let page = move |(dir, after): (PathBuf, Option<Bytes>)| async move {
            let Some(after) = after else { return Result::<_>::Ok(None) };
            let (entries, next) = self.page(&dir, after).await?;
            Ok(Some((stream::iter(entries).map(Ok), (dir, next))))
        };
        stream::try_unfold((dir.into(), Some(Bytes::new())), page).try_flatten().boxed_local()
    }

    async fn read(&self, path: &Path, _: &Entry, range: Range<u64>) -> Result<Chunks> {
        let reader = call(self.client.read(as_text(path)?)).await?;
        let reached = (reader.file_length() as u64).clamp(range.start, range.end);
        let (start, length) = (range.start as usize, (reached - range.start) as usize);
        let closed = (length > 0).then(|| each_in_time(reader.read_range_stream(start, length)));
        let open = self.read_end(as_text(path)?, reached..range.end).await?;
        Ok(stream::iter(closed).flatten().chain(open).boxed_local())
    }

    async fn block_sums(
        &self,
        path: &Path,
        listed: &Entry,
        range: Range<u64>,
    ) -> Result<Option<Vec<BlockSum>>> {
        self.sums(as_text(path)?, range, listed.length).await
    }

    async fn create(
        &self,
        path: &Path,
        initial_attributes: &FileAttributes,
        _: u64,
    ) -> Result<Box<dyn Upload>> {
        let options = WriteOptions {
            block_size: initial_attributes.block_size.or(self.block_size),
            replication: initial_attributes.replication.or(self.replication),
            permission: initial_attributes.mode.unwrap_or(FILE_MODE),
            overwrite: false,
            create_parent: false,
        };
        Ok(Box::new(call(self.client.create(as_text(path)?, options)).await?))
    }

    async fn append(&self, path: &Path, _: &Entry) -> Result<Box<dyn Upload>> {
        Ok(Box::new(call(self.client.append(as_text(path)?)).await?))
    }

    async fn make_dir(&self, path: &Path, mode: u32) -> Result<()> {
        let new = NewDirectory {
            path: as_text(path)?.into(),
            mode: Mode { bits: mode & !self.umask | OWNER_BITS },
            parents: true,
            unmasked: Mode { bits: mode },
        };
        self.namenodes.call::<Flag>("mkdirs", &new).await.map(drop)
    }

    async fn rename(&self, from: &Path, to: &Path, replace: bool) -> Result<()> {
        call(self.client.rename(as_text(from)?, as_text(to)?, replace)).await
    }

    async fn remove_all(&self, path: &Path) -> Result<()> {
        call(self.client.delete(as_text(path)?, true)).await.map(drop)
    }

    async fn set_attributes(&self, path: &Path, attributes: &FileAttributes) -> Result<()> {
        let path = as_text(path)?;
        if let Some(replication) = attributes.replication {
            call(self.client.set_replication(path, replication)).await?;
        }
        if attributes.modified.is_some() || attributes.accessed.is_some() {
            let ms = |time: Option<i64>| {
                time.map_or(SAME_TIME, |time| (time.max(0) / NANOSECONDS_PER_MS) as u64)
            };
            call(self.client.set_times(path, ms(attributes.modified), ms(attributes.accessed)))
                .await?;
        }
        if attributes.owner.is_some() || attributes.group.is_some() {
            call(self.client.set_owner(
                path,
                attributes.owner.as_deref(),
                attributes.group.as_deref(),
            ))
            .await?;
        }
        if let Some(rights) = attributes.acl.as_ref().and(attributes.rights()) {
            self.set_acl(path, &rights.whole_acl()).await?;
        }
        if let Some(mode) = attributes.mode {
            // HDFS has no set-id bits.
            call(self.client.set_permission(path, mode & 0o1777)).await?;
        }
        Ok(())
    }

    async fn xattrs(&self, path: &Path) -> Result<Option<Xattrs>> {
        self.read_xattrs(as_text(path)?).await
    }

    async fn set_xattr(&self, path: &Path, name: &OsStr, value: Option<Bytes>) -> Result<()> {
        self.put_xattr(as_text(path)?, name, value).await
    }

    async fn quota(&self, dir: &Path) -> Result<[Option<u64>; 2]> {
        self.read_quota(as_text(dir)?).await
    }

    fn has_snapshots(&self) -> bool {
        true
    }

    async fn snapshot(&self, dir: &Path, name: &str) -> Result<Option<Entry>> {
        self.look(as_text(&snapshot_path(dir, name))?).await
    }

    async fn create_snapshot(&self, dir: &Path, name: &str) -> Result<()> {
        let new = NewSnapshot { dir: as_text(dir)?.into(), name: name.into() };
        self.namenodes.call("createSnapshot", &new).await.map(|Empty {}| ())
    }

    async fn changes(
        &self,
        dir: &Path,
        from: &str,
        to: Option<&str>,
        is_thorough: bool,
    ) -> Result<Vec<Change>> {
        let mut changes = self.diff(dir, from, to).await?;
        if let Some(to) = to.filter(|to| is_thorough && *to != from) {
            changes.extend(self.unreported(dir, [from, to], &changes).await?);
        }
        Ok(changes)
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
        HdfsError::RPCError(class, message) => return Exception::new(class, message).into(),
        _ => ErrorKind::Other,
    };
    // The lines after the first are a Java stack trace.
    Error::new(kind, format!("HDFS: {}", error.to_string().lines().next().unwrap_or_default()))
}
