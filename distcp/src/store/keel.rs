//! A KeelFS cluster.

use std::ffi::{OsStr, OsString};
use std::io::SeekFrom;
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{
    AclEdit, Attributes, Client, CreateOptions, ErrorKind, FileKind, FileReader, FileWriter,
    Result, Status,
};
use keelfs_client_core::Timestamp;
use keelfs_job_protocol::error::unless_gone;
use keelfs_job_protocol::ids::path_bytes;
use tokio::io::AsyncSeekExt;
use tonic::async_trait;

use super::{Chunks, Listing, Store, Upload, Xattrs, changed};
use crate::rights::{OWNER_BITS, Rights};
use crate::wire::{Entry, Kind, Traits};

pub(super) struct Keel(pub(super) Client);

/// Opens the version of a file that was listed. It may have been appended to.
pub(crate) async fn open(client: &Client, path: &Path, listed: &Entry) -> Result<FileReader> {
    let mut reader = client.open(path).await?;
    if version(&reader.status()) != listed.version {
        return Err(changed());
    }
    reader.refuse_changes();
    Ok(reader)
}

impl Keel {
    /// Only a reader learns how much the writer of an open file has flushed.
    async fn entry(&self, path: &Path, status: Status) -> Result<Option<Entry>> {
        if !status.being_written {
            return Ok(Some(entry(status)));
        }
        let reader = unless_gone(self.0.open(path).await)?;
        Ok(reader.map(|reader| Entry { length: reader.length(), ..entry(reader.status()) }))
    }
}

#[async_trait(?Send)]
impl Store for Keel {
    async fn stat(&self, path: &Path, follow: bool) -> Result<Option<Entry>> {
        match if follow { self.0.stat(path).await } else { self.0.symlink_stat(path).await } {
            Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(None),
            status => match unless_gone(status)? {
                Some(status) => self.entry(path, status).await,
                None => Ok(None),
            },
        }
    }

    fn list<'a>(&'a self, dir: &'a Path) -> Listing<'a> {
        let page = async move |after: Option<OsString>| {
            let Some(after) = after else { return Result::<_>::Ok(None) };
            let page = self.0.list_page(dir, after).await?;
            let next = page.entries.last().filter(|_| page.more).map(|last| last.name.clone());
            let mut entries = Vec::new();
            for one in page.entries {
                let entry = self.entry(&dir.join(&one.name), one.status).await?;
                entries.extend(entry.map(|entry| Ok((one.name, entry))));
            }
            Ok(Some((stream::iter(entries), next)))
        };
        stream::try_unfold(Some(OsString::new()), move |after| async move { page(after).await })
            .try_flatten()
            .boxed_local()
    }

    async fn read(&self, path: &Path, listed: &Entry, range: Range<u64>) -> Result<Chunks> {
        let mut reader = open(&self.0, path, listed).await?;
        reader.limit_read_ahead(range.end);
        reader.seek(SeekFrom::Start(range.start)).await?;
        let next = |(mut reader, left): (FileReader, u64)| async move {
            let chunk = if left == 0 { None } else { reader.next_bytes().await? };
            Ok(chunk.map(|mut chunk| {
                chunk.truncate(left.try_into().unwrap_or(usize::MAX));
                let left = left - chunk.len() as u64;
                (chunk, (reader, left))
            }))
        };
        Ok(stream::try_unfold((reader, range.end - range.start), next).boxed_local())
    }

    async fn create(&self, path: &Path, layout: &Traits, _: u64) -> Result<Box<dyn Upload>> {
        Ok(Box::new(self.0.create(path, &options(layout)).await?))
    }

    async fn write(&self, path: &Path, layout: &Traits, bytes: Bytes) -> Result<()> {
        self.0.write(path, bytes, &options(layout)).await.map(drop)
    }

    async fn make_dir(&self, path: &Path, mode: u32) -> Result<()> {
        match self.0.umask() {
            umask if umask & OWNER_BITS == 0 => self.0.mkdir_all(path, mode).await,
            // The copy must be able to fill it.
            umask => self.0.create_dir_all(path, mode & !umask | OWNER_BITS).await,
        }
    }

    async fn rename(&self, from: &Path, to: &Path, replace: bool) -> Result<()> {
        if replace {
            self.0.rename(from, to).await
        } else {
            self.0.rename_no_replace(from, to).await
        }
    }

    async fn remove_all(&self, path: &Path) -> Result<()> {
        unless_gone(self.0.remove_all(path).await).map(drop)
    }

    async fn set_traits(&self, path: &Path, traits: &Traits) -> Result<()> {
        if let Some(replication) = traits.replication {
            self.0.set_replication(path, replication).await?;
        }
        let mut all = Attributes::new().no_follow(true);
        all = traits.mode.into_iter().fold(all, Attributes::mode);
        if let Some(rights) = traits.acl.as_ref().and(traits.rights()) {
            // The ACL widens the mode again, unless the NameNode is too old to know of ACLs.
            all = all.mode(rights.narrowed()).acl(AclEdit::Replace(rights.whole_acl()));
        }
        all = traits.owner.iter().fold(all, Attributes::owner);
        all = traits.group.iter().fold(all, Attributes::group);
        all = traits
            .modified
            .map(|time| SystemTime::from(Timestamp(time)))
            .into_iter()
            .fold(all, Attributes::modified);
        all = traits
            .accessed
            .map(|time| SystemTime::from(Timestamp(time)))
            .into_iter()
            .fold(all, Attributes::accessed);
        self.0.set_attributes(path, &all).await.map(drop)
    }

    async fn symlink(&self, points_to: &Path, link: &Path) -> Result<()> {
        self.0.symlink(points_to, link).await
    }

    async fn xattrs(&self, path: &Path) -> Result<Option<Xattrs>> {
        let mut xattrs = Vec::new();
        for name in self.0.list_xattrs(path).await? {
            let value = self.0.xattr(path, &name).await?;
            xattrs.push((name, value));
        }
        Ok(Some(xattrs))
    }

    async fn set_xattr(&self, path: &Path, name: &OsStr, value: Option<Bytes>) -> Result<()> {
        match value {
            Some(value) => self.0.set_xattr(path, name, value).await,
            None => self.0.remove_xattr(path, name).await,
        }
    }

    async fn quota(&self, dir: &Path) -> Result<[Option<u64>; 2]> {
        self.0.quota(dir).await.map(|quota| [quota.names_max, quota.space_max])
    }

    fn checks_reads(&self) -> bool {
        true
    }

    fn keel(&self) -> Option<&Client> {
        Some(&self.0)
    }
}

#[async_trait(?Send)]
impl Upload for FileWriter {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.write_bytes(bytes).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        self.close().await
    }
}

fn options(layout: &Traits) -> CreateOptions {
    let options = layout.mode.into_iter().fold(CreateOptions::new(), CreateOptions::mode);
    let options = layout.replication.into_iter().fold(options, CreateOptions::replication);
    layout.block_size.into_iter().fold(options, CreateOptions::block_size)
}

fn version(status: &Status) -> String {
    format!("{}.{}", status.inode, status.overwrites)
}

fn entry(status: Status) -> Entry {
    let (is_file, rights) = (status.is_file(), Rights::of(&status));
    let kind = match status.kind {
        FileKind::File => Kind::File,
        FileKind::Directory => Kind::Directory,
        FileKind::Symlink => Kind::Symlink,
        _ => Kind::Special,
    };
    Entry {
        kind: kind.into(),
        length: if is_file { status.length } else { 0 },
        version: version(&status),
        is_open: status.being_written,
        symlink: status.symlink.map(path_bytes).unwrap_or_default(),
        traits: Some(Traits {
            modified: Some(Timestamp::nearest(status.modified).0),
            accessed: Some(Timestamp::nearest(status.accessed).0),
            owner: Some(status.owner),
            group: Some(status.group),
            replication: is_file.then_some(status.replication),
            block_size: is_file.then_some(status.block_size),
            ..Traits::default().with_rights(&rights)
        }),
        ..Entry::default()
    }
}
