//! The few operations that a copy needs, on each kind of system.

pub(crate) mod access;
mod hdfs;
mod keel;
mod local;
pub(crate) mod s3;

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::Path;

use access::Access;
use bytes::Bytes;
use futures::stream::LocalBoxStream;
pub(crate) use keel::open as open_keel;
use keelfs_client::{Client, Error, ErrorKind, Result};
use keelfs_proto::fail;
pub(crate) use local::mounts_below;
use tonic::async_trait;

use crate::address::System;
use crate::block_sums::BlockSum;
use crate::local_file::Xattrs;
use crate::wire::{Entry, Origin, Settings, Traits};

pub(crate) type Listing<'a> = LocalBoxStream<'a, Result<(OsString, Entry)>>;
pub(crate) type Chunks = LocalBoxStream<'static, Result<Bytes>>;

#[async_trait(?Send)]
pub(crate) trait Store {
    /// `None` if nothing is there.
    async fn stat(&self, path: &Path, follow: bool) -> Result<Option<Entry>>;

    /// For a path that is meant to be a directory. In a bucket, a file can have the same name as one.
    async fn stat_directory(&self, path: &Path) -> Result<Option<Entry>> {
        self.stat(path, false).await
    }

    /// Links are not followed. A listing that cannot be completed ends with an error.
    fn list<'a>(&'a self, dir: &'a Path) -> Listing<'a>;

    /// The bytes of `range`, or fewer if the file has shrunk.
    async fn read(&self, path: &Path, listed: &Entry, range: Range<u64>) -> Result<Chunks>;

    /// The blocks that start in `range`, if the system keeps checksums of whole blocks. The last may
    /// reach past the range, so ranges that cover a file get each of its blocks once.
    async fn block_sums(
        &self,
        _: &Path,
        _: &Entry,
        _: Range<u64>,
    ) -> Result<Option<Vec<BlockSum>>> {
        Ok(None)
    }

    /// Starts a file that will have `length` bytes.
    async fn create(&self, path: &Path, layout: &Traits, length: u64) -> Result<Box<dyn Upload>>;

    /// Makes a small file in one go.
    async fn write(&self, path: &Path, layout: &Traits, bytes: Bytes) -> Result<()> {
        let mut upload = self.create(path, layout, bytes.len() as u64).await?;
        upload.write(bytes).await?;
        upload.finish().await
    }

    /// Makes its parents too. It may exist. The umask or a default ACL limits `mode`.
    async fn make_dir(&self, path: &Path, mode: u32) -> Result<()>;

    async fn rename(&self, from: &Path, to: &Path, replace: bool) -> Result<()>;

    /// It may be gone already.
    async fn remove_all(&self, path: &Path) -> Result<()>;

    /// Removes what a listing has shown at `path`.
    async fn remove(&self, path: &Path, _listed: &Entry) -> Result<()> {
        self.remove_all(path).await
    }

    /// Sets those that are present, and that the system has. A link is not followed. An ACL
    /// that cannot be held is refused before the mode changes.
    async fn set_traits(&self, path: &Path, traits: &Traits) -> Result<()>;

    async fn symlink(&self, _points_to: &Path, _link: &Path) -> Result<()> {
        fail!(Unsupported, "the target's system has no symbolic links")
    }

    /// `None` if there is no such thing there.
    async fn xattrs(&self, _path: &Path) -> Result<Option<Xattrs>> {
        Ok(None)
    }

    /// `None` removes it.
    async fn set_xattr(&self, _path: &Path, _name: &OsStr, _value: Option<Bytes>) -> Result<()> {
        fail!(Unsupported, "the target's system has none")
    }

    /// A directory's own limits on names and on space.
    async fn quota(&self, _dir: &Path) -> Result<[Option<u64>; 2]> {
        Ok([None; 2])
    }

    /// Whether a checksum covers the bytes on their way to the reader.
    fn checks_reads(&self) -> bool;

    /// For what only KeelFS can do.
    fn keel(&self) -> Option<&Client> {
        None
    }

    fn bucket(&self) -> Option<&s3::Bucket> {
        None
    }
}

/// A file being written.
#[async_trait(?Send)]
pub(crate) trait Upload {
    async fn write(&mut self, bytes: Bytes) -> Result<()>;

    /// Makes it durable.
    async fn finish(self: Box<Self>) -> Result<()>;

    /// Gives up what removing the file would not.
    async fn abandon(self: Box<Self>) {}
}

/// The systems of one copy. The target's is the first.
pub(crate) struct Stores(pub(crate) Vec<(System, Box<dyn Store>)>);

impl Stores {
    /// Returns its index.
    pub(crate) async fn open(
        &mut self,
        system: &System,
        here: &Client,
        access: &Access,
    ) -> Result<u32> {
        if let Some(index) = self.0.iter().position(|(open, _)| open == system) {
            return Ok(index as u32);
        }
        let open = async {
            Result::<Box<dyn Store>>::Ok(match system {
                System::Here => Box::new(keel::Keel(here.clone())),
                System::Keel(_) => {
                    Box::new(keel::Keel(Client::connect(access.cluster(system)?).await?))
                }
                System::Local => Box::new(local::Local::default()),
                System::Hdfs(authority) => {
                    Box::new(hdfs::Hdfs::open(authority, access, here.umask())?)
                }
                System::S3(bucket) => Box::new(s3::Bucket::open(bucket, access).await?),
            })
        };
        self.0.push((system.clone(), open.await.map_err(|error| error.context(system))?));
        Ok(self.0.len() as u32 - 1)
    }

    pub(crate) fn target(&self) -> &dyn Store {
        self.store(0)
    }

    pub(crate) fn store(&self, index: u32) -> &dyn Store {
        &*self.0[index as usize].1
    }

    pub(crate) fn system(&self, index: u32) -> &System {
        &self.0[index as usize].0
    }

    /// Whether the run has a hidden directory on the target.
    pub(crate) fn has_scratch(&self, settings: &Settings) -> bool {
        !settings.dry_run && !self.system(0).is_bucket()
    }

    /// Whether a request to S3 is under way, which can take minutes without moving a byte.
    pub(crate) fn is_waiting(&self) -> bool {
        self.0.iter().filter_map(|(_, store)| store.bucket()).any(s3::Bucket::is_waiting)
    }

    pub(crate) fn address(&self, origin: &Origin) -> OsString {
        self.system(origin.system).address(origin.path())
    }

    /// Ends the sessions with other clusters, which would otherwise expire to the same effect.
    pub(crate) async fn close(&self) {
        let others = self.0.iter().filter(|(system, _)| *system != System::Here);
        for client in others.filter_map(|(_, store)| store.keel()) {
            let _ = client.close().await;
        }
    }
}

/// The kind is one that is worth another try.
pub(crate) fn changed() -> Error {
    Error::new(ErrorKind::Busy, "the source changed while it was being copied")
}

/// HDFS and S3 have only such names.
fn as_text(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| Error::new(ErrorKind::InvalidInput, "the name is not UTF-8"))
}
