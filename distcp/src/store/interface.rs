//! The operations that a copy needs from the system at each of its ends.
//!
//! The job and the in-process tree copy both work through [`Store`]. They share how a tree is
//! looked at (`stat`, `list`, `xattrs`), but each commits a file in its own way, on purpose:
//!
//! | | The job | The in-process copy |
//! | --- | --- | --- |
//! | Reads | `read`: a range of the listed version | `open`: whatever is there, to its end |
//! | Writes | `create` under a hidden name, verify, `rename` | `put_file`: one atomic step |
//! | Links | `symlink` under a hidden name, `rename` | `put_link` |
//! | Directories | `make_dir`, with parents | `put_dir`, which refuses a link; `finish_dir` |
//!
//! A task can be run twice, or outlive its driver, so the job needs a hidden directory whose
//! removal fences the task. The in-process copy has one writer, reads pipes, and must store a small
//! file with a single call to the NameNode. Only KeelFS and the local disk implement its column.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use futures::stream::LocalBoxStream;
use keelfs_client::{Client, Error, ErrorKind, Result};
use keelfs_proto::fail;
use tonic::async_trait;

use super::contents::{Contents, CopyFault, PutError};
use super::new_file::{DirOutcome, KeptAttributes, NewFile, Warnings};
use crate::block_sums::BlockSum;
use crate::local_file::Xattrs;
use crate::snapshots::Change;
use crate::wire::{Entry, FileAttributes};

/// An object's user metadata. The names are in lower case, and without `x-amz-meta-`.
pub(crate) type Metadata = BTreeMap<String, String>;
pub(crate) type Listing<'a> = LocalBoxStream<'a, Result<(OsString, Entry)>>;
pub(crate) type Chunks = LocalBoxStream<'static, Result<Bytes>>;

/// A system that holds a tree of files.
#[async_trait(?Send)]
pub(crate) trait Store {
    /// Describes `path`, or returns `None` if nothing is there. `follow` applies to a link at its
    /// end.
    async fn stat(&self, path: &Path, follow: bool) -> Result<Option<Entry>>;

    /// Like `stat`, for a path that is meant to be a directory. In a bucket, a file and a directory
    /// can have the same name, and this prefers the directory.
    async fn stat_directory(&self, path: &Path) -> Result<Option<Entry>> {
        self.stat(path, false).await
    }

    /// The entries of a directory, with links not followed. A listing that cannot be completed ends
    /// with an error.
    fn list(&self, dir: &Path) -> Listing<'_>;

    /// The bytes of `range`, or fewer if the file has shrunk.
    async fn read(&self, path: &Path, listed: &Entry, range: Range<u64>) -> Result<Chunks>;

    /// The blocks that start in `range`, if the system keeps checksums of whole blocks. The last
    /// may reach past the range, so ranges that cover a file get each of its blocks once.
    async fn block_sums(
        &self,
        _: &Path,
        _: &Entry,
        _: Range<u64>,
    ) -> Result<Option<Vec<BlockSum>>> {
        Ok(None)
    }

    /// Starts a file that will have `length` bytes.
    async fn create(
        &self,
        path: &Path,
        initial_attributes: &FileAttributes,
        length: u64,
    ) -> Result<Box<dyn Upload>>;

    /// Makes a small file in one go.
    async fn write(
        &self,
        path: &Path,
        initial_attributes: &FileAttributes,
        bytes: Bytes,
    ) -> Result<()> {
        let mut upload = self.create(path, initial_attributes, bytes.len() as u64).await?;
        upload.write(bytes).await?;
        upload.finish().await
    }

    /// Opens the file `present` for writing at its end. KeelFS shares its bytes instead.
    async fn append(&self, _path: &Path, _present: &Entry) -> Result<Box<dyn Upload>> {
        fail!(Unsupported, "the target's system cannot append")
    }

    /// Makes a directory and its parents, unless it exists. The umask or a default ACL limits
    /// `mode`.
    async fn make_dir(&self, path: &Path, mode: u32) -> Result<()>;

    async fn rename(&self, from: &Path, to: &Path, replace: bool) -> Result<()>;

    /// Removes a file or a tree. It is no error if nothing is there.
    async fn remove_all(&self, path: &Path) -> Result<()>;

    /// Removes what a listing has shown at `path`.
    async fn remove(&self, path: &Path, _listed: &Entry) -> Result<()> {
        self.remove_all(path).await
    }

    /// Sets the attributes that are present and that the system has. A link is not followed. An ACL
    /// that cannot be held is refused before the mode changes.
    async fn set_attributes(&self, path: &Path, attributes: &FileAttributes) -> Result<()>;

    async fn symlink(&self, _points_to: &Path, _link: &Path) -> Result<()> {
        fail!(Unsupported, "the target's system has no symbolic links")
    }

    /// The extended attributes of `path`, or `None` if its file system has none.
    async fn xattrs(&self, _path: &Path) -> Result<Option<Xattrs>> {
        Ok(None)
    }

    /// Sets an extended attribute, or removes it if the value is `None`.
    async fn set_xattr(&self, _path: &Path, _name: &OsStr, _value: Option<Bytes>) -> Result<()> {
        fail!(Unsupported, "the target's system has none")
    }

    /// A directory's own limits on names and on space.
    async fn quota(&self, _dir: &Path) -> Result<[Option<u64>; 2]> {
        Ok([None; 2])
    }

    /// Whether the system has snapshots, though a given directory may be unable to.
    fn has_snapshots(&self) -> bool {
        false
    }

    /// The top directory of a snapshot of `dir`, or `None` if it has none of that name.
    async fn snapshot(&self, _dir: &Path, _name: &str) -> Result<Option<Entry>> {
        Ok(None)
    }

    /// Takes a snapshot. Fails as `Unsupported` if the directory can have none.
    async fn create_snapshot(&self, _dir: &Path, _name: &str) -> Result<()> {
        fail!(Unsupported, "the system has no snapshots")
    }

    /// What has changed from one snapshot of `dir` to another, or to the directory as it is now.
    /// Unless `is_thorough` is set, this may leave out what the system's own diff does not show.
    async fn changes(
        &self,
        _dir: &Path,
        _from: &str,
        _to: Option<&str>,
        _is_thorough: bool,
    ) -> Result<Vec<Change>> {
        fail!(Unsupported, "the system has no snapshots")
    }

    /// Whether a checksum covers the bytes on their way to the reader.
    fn checks_reads(&self) -> bool;

    /// The client, if this store is a KeelFS cluster. Only there are `concat`, stored checksums and
    /// the trash available.
    fn keelfs_client(&self) -> Option<&Client> {
        None
    }

    /// The operations that only a bucket has, if this store is one.
    fn bucket(&self) -> Option<&dyn ObjectStore> {
        None
    }

    /// Opens a file that is to be read to its end, even if that is not at `expected_length`.
    async fn open(&self, _path: &Path, _expected_length: u64) -> Result<Contents, CopyFault> {
        Err(CopyFault::Cluster(only_for_jobs()))
    }

    /// Makes a file that appears under its name whole or not at all.
    async fn put_file(&self, _: &Path, _: Contents, _: NewFile) -> Result<Warnings, PutError> {
        Err(only_for_jobs().into())
    }

    /// Makes a symbolic link under its final name.
    async fn put_link(&self, _link: &Path, _points_to: &Path, _: NewFile) -> Result<()> {
        Err(only_for_jobs())
    }

    /// Makes one directory, or accepts one that exists. A link to a directory is not accepted,
    /// since a link that was copied a moment ago could lead anywhere. A new directory has what
    /// `mkdir(2)` gives for `mode`, and all rights for its owner so that it can be filled.
    async fn put_dir(&self, _path: &Path, _mode: u32) -> Result<DirOutcome> {
        Err(only_for_jobs())
    }

    /// Makes the names in a directory durable, and gives it the kept attributes. If those include
    /// no rights, the directory loses the mode bits `temporary_bits`, which `put_dir` added.
    async fn finish_dir(
        &self,
        _: &Path,
        _temporary_bits: u32,
        _: KeptAttributes,
    ) -> Result<Warnings> {
        Err(only_for_jobs())
    }

    /// Removes the source of a move, unless it has changed since it was `copied`. A directory must
    /// be empty.
    async fn remove_if_unchanged(&self, _path: &Path, _copied: &Entry) -> Result<()> {
        fail!(Unsupported, "only local files can be moved")
    }
}

fn only_for_jobs() -> Error {
    Error::new(ErrorKind::Unsupported, "only a job can copy to or from this system")
}

/// What a bucket has in place of renames and attributes: objects that get their metadata together
/// with their bytes.
#[async_trait(?Send)]
pub(crate) trait ObjectStore {
    /// Whether a request is under way. Each request has its own deadline.
    fn is_waiting(&self) -> bool;

    /// Starts an object that will have `length` bytes.
    fn upload(&self, path: &Path, metadata: &Metadata, length: u64) -> Result<Box<dyn Upload>>;

    /// Writes a directory marker: the empty object by which a directory exists and has attributes.
    /// The root of a bucket cannot have one.
    async fn mark_directory(&self, path: &Path, metadata: &Metadata) -> Result<()>;

    /// Replaces an object's metadata. Fails as `Unsupported` if that takes a new upload.
    async fn set_metadata(&self, path: &Path, present: &Entry, metadata: &Metadata) -> Result<()>;

    /// The size of the parts in which an object was uploaded, if the server reports it.
    async fn part_bytes_of(&self, path: &Path) -> Option<u64>;
}

/// A file being written.
#[async_trait(?Send)]
pub(crate) trait Upload {
    async fn write(&mut self, bytes: Bytes) -> Result<()>;

    /// Closes the file, and makes its bytes durable.
    async fn finish(self: Box<Self>) -> Result<()>;

    /// Frees what removing the file would not, such as the parts of a multipart upload.
    async fn abandon(self: Box<Self>) {}
}

/// The error for a source that has changed. Its kind makes the copy try again.
pub(crate) fn changed() -> Error {
    Error::new(ErrorKind::Busy, "the source changed while it was being copied")
}

/// The path as UTF-8, since HDFS and S3 have no other names.
pub(super) fn as_text(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| Error::new(ErrorKind::InvalidInput, "the name is not UTF-8"))
}
