//! File statuses, listings, content summaries and quotas.

use bytes::Bytes;
use keelfs_client_core::{
    CreationMode, FileKind, InodeId, InodeStatus, ListedEntry, Listing, Quota, QuotaLimits, Status,
    Summary, Target, Timestamp,
};
use keelfs_proto::ErrorKind;
use keelfs_proto::limits::PAGE_ITEMS_MAX;

use super::file_system::FileSystem;
use super::path::{followed, named};
use crate::exception::{Class, Result, absent_as_none, sanitize, throw};
use crate::schema::{
    ContentSummary, DirectoryListing, FileType, FsPermission, HdfsFileStatus, QuotaUsage,
};

/// The bits of a mode that Hadoop knows. It has no set-user-id or set-group-id.
pub(super) const MODE_BITS: u32 = 0o1777;
/// The bit in a status's flags which says that the file has an ACL.
const HAS_ACL: u32 = 1;
/// The bit in the mode which says the same to clients before Hadoop 3.0.
const MODE_HAS_ACL: u32 = 1 << 12;
/// The bit in a status's flags which says that the directory has a `.snapshot`.
const SNAPSHOTTABLE: u32 = 8;
pub(super) const NANOSECONDS_PER_MS: i64 = 1_000_000;
const NO_QUOTA: i64 = -1;

/// The mode of a new file. `masked` has the client's umask applied. `unmasked` does not, and counts
/// instead under a default ACL; clients before Hadoop 3.0 do not send it.
pub(crate) fn creation_mode(
    masked: Option<FsPermission>,
    unmasked: Option<FsPermission>,
) -> CreationMode {
    let bits = |mode: FsPermission| mode.bits & MODE_BITS;
    CreationMode { masked: masked.map_or(0, bits), unmasked: unmasked.map(bits) }
}

impl HdfsFileStatus {
    pub(crate) fn has_acl(&self) -> bool {
        self.flags() & HAS_ACL != 0
    }

    pub(crate) fn is_snapshottable(&self) -> bool {
        self.flags() & SNAPSHOTTABLE != 0
    }

    pub(crate) fn permission(&self) -> u32 {
        self.mode.bits & MODE_BITS
    }
}

/// The mode of the missing directories that are made on the way to a new file. Clients do not send
/// their umask, so it is inferred: if the group may write the file, it may write the directories
/// too.
pub(crate) fn parent_mode(file_mode: u32) -> u32 {
    0o755 | file_mode & 0o020
}

/// The mode that a new file's missing parent directories ask for under a default ACL. The ACL alone
/// then limits their rights.
pub(crate) const UNMASKED_PARENT_MODE: u32 = 0o777;

impl FileSystem {
    pub(crate) async fn file_status(&self, path: &str) -> Result<HdfsFileStatus> {
        self.stat(path).await.map(file_status)
    }

    /// The status of `path` itself, even if it is a symbolic link.
    pub(crate) async fn link_status(&self, path: &str) -> Result<HdfsFileStatus> {
        self.namenode
            .stat(named(path)?)
            .await
            .map(file_status)
            .map_err(|error| error.with_path(path))
    }

    /// The status of what `path` leads to, with its blocks if it is a file.
    pub(crate) async fn located_status(&self, path: &str) -> Result<HdfsFileStatus> {
        self.with_blocks(self.stat(path).await?).await.map_err(|error| error.with_path(path))
    }

    /// One page of the names after `after`. A symbolic link shows as what it leads to. As in HDFS,
    /// listing a file gives one entry with an empty name.
    pub(crate) async fn list(
        &self,
        path: &str,
        after: Bytes,
        with_blocks: bool,
    ) -> Result<DirectoryListing> {
        self.page(path, after, with_blocks, true).await
    }

    /// Like [`FileSystem::list`], but a symbolic link shows as a link, so that a walk cannot loop.
    pub(crate) async fn list_with_links(
        &self,
        path: &str,
        after: Bytes,
        with_blocks: bool,
    ) -> Result<DirectoryListing> {
        self.page(path, after, with_blocks, false).await
    }

    async fn page(
        &self,
        path: &str,
        after: Bytes,
        with_blocks: bool,
        follows: bool,
    ) -> Result<DirectoryListing> {
        let (entries, more, directory) =
            match self.namenode.list(followed(path)?, after, None).await {
                Ok(Listing { entries, more, directory, .. }) => (entries, more, Some(directory)),
                Err(error) if error.is(ErrorKind::NotADirectory) => (
                    vec![ListedEntry { name: Bytes::new(), status: self.stat(path).await? }],
                    false,
                    None,
                ),
                Err(error) => return Err(error.with_path(path)),
            };
        let (mut files, mut blocks, count) = (Vec::new(), 0, entries.len());
        for ListedEntry { name, mut status } in entries {
            if let Some(directory) = directory.filter(|_| follows) {
                status = self.behind_link(directory, &name, status).await?;
            }
            let file = match with_blocks {
                false => file_status(status),
                // The user may list a file without the right to read it, and the file may have been
                // deleted since the listing. Either way the entry stays, without blocks.
                true => match self.with_blocks(status.clone()).await {
                    Err(error) if error.is_absence() || error.is(ErrorKind::PermissionDenied) => {
                        file_status(status)
                    }
                    file => file?,
                },
            };
            blocks += file.blocks.as_ref().map_or(0, |map| map.blocks.len());
            files.push(HdfsFileStatus { name, ..file });
            if blocks >= PAGE_ITEMS_MAX {
                break;
            }
        }
        Ok(DirectoryListing { more: u32::from(more || files.len() < count), files })
    }

    /// The status of what the entry leads to, if it is a symbolic link that can be followed, and
    /// otherwise its own. Few programs for Hadoop expect to meet a link.
    async fn behind_link(
        &self,
        directory: InodeId,
        name: &Bytes,
        status: InodeStatus,
    ) -> Result<InodeStatus> {
        if status.kind != FileKind::Symlink {
            return Ok(status);
        }
        let target = Target { path: name.clone(), follow: true, ..Target::inode(directory) };
        match absent_as_none(self.namenode.stat(target).await) {
            Err(error)
                if error.is(ErrorKind::TooManySymlinks)
                    || error.is(ErrorKind::PermissionDenied) =>
            {
                Ok(status)
            }
            behind => Ok(behind?.unwrap_or(status)),
        }
    }

    async fn with_blocks(&self, status: InodeStatus) -> Result<HdfsFileStatus> {
        if status.kind != FileKind::File {
            return Ok(file_status(status));
        }
        let (status, blocks) = self.locate_range(Target::inode(status.inode), 0..u64::MAX).await?;
        Ok(HdfsFileStatus { blocks: Some(blocks), ..file_status(status) })
    }

    /// As in HDFS, the space includes what only snapshots hold, since that counts against the
    /// quota. The length and the counts are those of the tree as it is.
    pub(crate) async fn content_summary(&self, path: &str) -> Result<ContentSummary> {
        let summary = self.namenode.summary(followed(path)?).await;
        let Summary { length, files, directories, space_consumed, .. } =
            summary.map_err(|error| error.with_path(path))?;
        let quota = self.quota(path).await?;
        let QuotaUsage { name_quota, space_quota, .. } = quota_usage(quota);
        Ok(ContentSummary {
            length,
            files,
            directories,
            space: space_consumed.saturating_add(quota.snapshot_space),
            snapshot_space: quota.snapshot_space,
            name_quota,
            space_quota,
        })
    }

    pub(crate) async fn quota_usage(&self, path: &str) -> Result<QuotaUsage> {
        self.quota(path).await.map(quota_usage)
    }

    async fn quota(&self, path: &str) -> Result<Quota> {
        self.namenode.quota(followed(path)?).await.map_err(|error| error.with_path(path))
    }

    /// `names` and `space` are each a limit, or -1 to remove the limit, or `i64::MAX` to keep it.
    pub(crate) async fn set_quota(&self, path: &str, names: i64, space: i64) -> Result<()> {
        let limit = |given: i64| match given {
            ..NO_QUOTA => throw!(IllegalArgument, "a quota cannot be {given}"),
            _ => Ok((given != i64::MAX).then_some(u64::try_from(given).ok())),
        };
        let (directory, limits) = (followed(path)?, QuotaLimits::new());
        let limits = limit(names)?.map_or(limits, |most| limits.names(most));
        let limits = limit(space)?.map_or(limits, |most| limits.space(most));
        self.namenode.set_quota(directory, limits).await.map_err(|error| match error.kind {
            Some(ErrorKind::NotADirectory) => Class::PathIsNotDirectory
                .with_message(format!("Is not a directory: {}", sanitize(path))),
            _ => error.reclassify(ErrorKind::InvalidInput, Class::IllegalArgument).with_path(path),
        })
    }
}

fn quota_usage(Quota { names, space, names_max, space_max, .. }: Quota) -> QuotaUsage {
    let [name_quota, space_quota] =
        [names_max, space_max].map(|most| most.map_or(NO_QUOTA, |most| most as i64));
    QuotaUsage { names, name_quota, space, space_quota }
}

/// The status of a directory in a list of snapshots or of snapshottable directories.
pub(super) fn directory_status(name: Bytes, status: Status) -> HdfsFileStatus {
    let milliseconds = |time| Timestamp::nearest(time).0.div_euclid(NANOSECONDS_PER_MS);
    HdfsFileStatus {
        kind: FileType::Directory.into(),
        name,
        mode: FsPermission { bits: status.mode & MODE_BITS },
        modified_ms: milliseconds(status.modified),
        accessed_ms: milliseconds(status.accessed),
        inode: status.inode,
        entries: status.entries.try_into().unwrap_or(i32::MAX),
        owner: status.owner,
        group: status.group,
        ..HdfsFileStatus::default()
    }
}

/// Converts a native status. A FIFO, a socket or a device shows as an empty file.
pub(super) fn file_status(status: InodeStatus) -> HdfsFileStatus {
    let kind = match status.kind {
        FileKind::Directory => FileType::Directory,
        FileKind::Symlink => FileType::Symlink,
        _ => FileType::File,
    };
    let (length, replication, block_size) = match status.kind {
        FileKind::File => (
            status.length,
            status.replication,
            status.block_size - u64::from(status.block_rounding),
        ),
        _ => (0, 0, 0),
    };
    let flags = status.acl.as_ref().map_or(0, |_| HAS_ACL)
        | if status.is_snapshot_root { SNAPSHOTTABLE } else { 0 };
    HdfsFileStatus {
        kind: kind.into(),
        length,
        replication,
        block_size,
        mode: FsPermission {
            bits: status.mode & MODE_BITS | status.acl.as_ref().map_or(0, |_| MODE_HAS_ACL),
        },
        flags: (flags != 0).then_some(flags),
        modified_ms: status.modified.0.div_euclid(NANOSECONDS_PER_MS),
        accessed_ms: status.accessed.0.div_euclid(NANOSECONDS_PER_MS),
        inode: status.inode.0,
        entries: status.entries.try_into().unwrap_or(i32::MAX),
        symlink: (kind == FileType::Symlink).then_some(status.symlink),
        owner: status.owner,
        group: status.group,
        ..HdfsFileStatus::default()
    }
}
