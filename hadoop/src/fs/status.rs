//! Statuses, listings and totals.

use bytes::Bytes;
use keelfs_client_core::{
    CreationMode, FileKind as Kind, InodeId, InodeStatus, ListedEntry, Listing, Quota, QuotaLimits,
    Summary, Target,
};
use keelfs_proto::ErrorKind;
use keelfs_proto::limits::PAGE_ITEMS_MAX;

use super::{Fs, followed, named, optional};
use crate::exception::{Class, Result, shown, throw};
use crate::schema::{FileFacts, FileKind, Mode, Page, TreeTotals, TreeUsage};

/// Hadoop knows no set-user-id or set-group-id.
pub(super) const MODE_BITS: u32 = 0o1777;
/// That a file has an ACL: in its flags, and for clients before 3.0 in its mode.
const HAS_ACL: u32 = 1;
const MODE_HAS_ACL: u32 = 1 << 12;
pub(super) const NANOSECONDS_PER_MS: i64 = 1_000_000;
const NO_QUOTA: i64 = -1;

/// The mode that a client asks for, less its umask and, if it says so, before that.
pub(crate) fn creation_mode(masked: Option<Mode>, unmasked: Option<Mode>) -> CreationMode {
    let bits = |mode: Mode| mode.bits & MODE_BITS;
    CreationMode { masked: masked.map_or(0, bits), unmasked: unmasked.map(bits) }
}

impl FileFacts {
    pub(crate) fn has_acl(&self) -> bool {
        self.flags() & HAS_ACL != 0
    }

    pub(crate) fn permission(&self) -> u32 {
        self.mode.bits & MODE_BITS
    }
}

/// The mode of the directories that are made on the way to a file. Hadoop's clients do not send their
/// umask, but one that lets the group write the file lets it write the directories too.
pub(crate) fn parent_mode(file_mode: u32) -> u32 {
    0o755 | file_mode & 0o020
}

/// Under a default ACL, that alone limits those directories.
pub(crate) const UNMASKED_PARENT_MODE: u32 = 0o777;

impl Fs {
    pub(crate) async fn facts(&self, path: &str) -> Result<FileFacts> {
        self.stat(path).await.map(facts)
    }

    pub(crate) async fn link_facts(&self, path: &str) -> Result<FileFacts> {
        self.namenode.stat(named(path)?).await.map(facts).map_err(|error| error.at(path))
    }

    pub(crate) async fn located_facts(&self, path: &str) -> Result<FileFacts> {
        self.with_blocks(self.stat(path).await?).await.map_err(|error| error.at(path))
    }

    /// A file lists as itself, without a name.
    pub(crate) async fn list(&self, path: &str, after: Bytes, with_blocks: bool) -> Result<Page> {
        self.page(path, after, with_blocks, true).await
    }

    /// The same, but a symbolic link shows as one, so that a walk cannot go round in circles.
    pub(crate) async fn list_with_links(
        &self,
        path: &str,
        after: Bytes,
        with_blocks: bool,
    ) -> Result<Page> {
        self.page(path, after, with_blocks, false).await
    }

    async fn page(
        &self,
        path: &str,
        after: Bytes,
        with_blocks: bool,
        follows: bool,
    ) -> Result<Page> {
        let (entries, more, directory) =
            match self.namenode.list(followed(path)?, after, None).await {
                Ok(Listing { entries, more, directory, .. }) => (entries, more, Some(directory)),
                Err(error) if error.is(ErrorKind::NotADirectory) => (
                    vec![ListedEntry { name: Bytes::new(), status: self.stat(path).await? }],
                    false,
                    None,
                ),
                Err(error) => return Err(error.at(path)),
            };
        let (mut files, mut blocks, count) = (Vec::new(), 0, entries.len());
        for ListedEntry { name, mut status } in entries {
            if let Some(directory) = directory.filter(|_| follows) {
                status = self.behind_link(directory, &name, status).await?;
            }
            let file = match with_blocks {
                false => facts(status),
                // Listing a file takes no right to read it, and it may have gone since.
                true => match self.with_blocks(status.clone()).await {
                    Err(error) if error.is_absence() || error.is(ErrorKind::PermissionDenied) => {
                        facts(status)
                    }
                    file => file?,
                },
            };
            blocks += file.blocks.as_ref().map_or(0, |map| map.blocks.len());
            files.push(FileFacts { name, ..file });
            if blocks >= PAGE_ITEMS_MAX {
                break;
            }
        }
        Ok(Page { more: u32::from(more || files.len() < count), files })
    }

    /// Few programs for Hadoop expect links, so one shows as what it leads to, if that can be reached.
    async fn behind_link(
        &self,
        directory: InodeId,
        name: &Bytes,
        status: InodeStatus,
    ) -> Result<InodeStatus> {
        if status.kind != Kind::Symlink {
            return Ok(status);
        }
        let target = Target { path: name.clone(), follow: true, ..Target::inode(directory) };
        match optional(self.namenode.stat(target).await) {
            Err(error)
                if error.is(ErrorKind::TooManySymlinks)
                    || error.is(ErrorKind::PermissionDenied) =>
            {
                Ok(status)
            }
            behind => Ok(behind?.unwrap_or(status)),
        }
    }

    async fn with_blocks(&self, status: InodeStatus) -> Result<FileFacts> {
        if status.kind != Kind::File {
            return Ok(facts(status));
        }
        let (status, blocks) = self.map(Target::inode(status.inode), 0..u64::MAX).await?;
        Ok(FileFacts { blocks: Some(blocks), ..facts(status) })
    }

    pub(crate) async fn totals(&self, path: &str) -> Result<TreeTotals> {
        let summary = self.namenode.summary(followed(path)?).await;
        let Summary { length, files, directories, space_consumed: space, .. } =
            summary.map_err(|error| error.at(path))?;
        let TreeUsage { name_quota, space_quota, .. } = self.usage(path).await?;
        Ok(TreeTotals { length, files, directories, space, name_quota, space_quota })
    }

    pub(crate) async fn usage(&self, path: &str) -> Result<TreeUsage> {
        let quota = self.namenode.quota(followed(path)?).await;
        let Quota { names, space, names_max, space_max, .. } =
            quota.map_err(|error| error.at(path))?;
        let [name_quota, space_quota] =
            [names_max, space_max].map(|most| most.map_or(NO_QUOTA, |most| most as i64));
        Ok(TreeUsage { names, name_quota, space, space_quota })
    }

    /// Each is a limit, or -1 for none, or the largest number to leave it as it is.
    pub(crate) async fn set_quota(&self, path: &str, names: i64, space: i64) -> Result<()> {
        let limit = |given: i64| match given {
            ..NO_QUOTA => throw!(BadParameter, "a quota cannot be {given}"),
            _ => Ok((given != i64::MAX).then_some(u64::try_from(given).ok())),
        };
        let (directory, limits) = (followed(path)?, QuotaLimits::new());
        let limits = limit(names)?.map_or(limits, |most| limits.names(most));
        let limits = limit(space)?.map_or(limits, |most| limits.space(most));
        self.namenode.set_quota(directory, limits).await.map_err(|error| match error.kind {
            Some(ErrorKind::NotADirectory) => {
                Class::NotDirectory.says(format!("Is not a directory: {}", shown(path)))
            }
            _ => error.recast(ErrorKind::InvalidInput, Class::BadParameter).at(path),
        })
    }

    /// `wanted` has the bits of one digit of a mode.
    pub(crate) async fn check_access(&self, path: &str, wanted: u32) -> Result<()> {
        let checked = self.namenode.check_access(followed(path)?, wanted & 7).await;
        checked.map(drop).map_err(|error| error.at(path))
    }
}

/// A FIFO, a socket or a device shows as an empty file.
pub(super) fn facts(status: InodeStatus) -> FileFacts {
    let kind = match status.kind {
        Kind::Directory => FileKind::Directory,
        Kind::Symlink => FileKind::Symlink,
        _ => FileKind::File,
    };
    let (length, replication, block_size) = match status.kind {
        Kind::File => (
            status.length,
            status.replication,
            status.block_size - u64::from(status.block_rounding),
        ),
        _ => (0, 0, 0),
    };
    FileFacts {
        kind: kind.into(),
        length,
        replication,
        block_size,
        mode: Mode {
            bits: status.mode & MODE_BITS | status.acl.as_ref().map_or(0, |_| MODE_HAS_ACL),
        },
        flags: status.acl.is_some().then_some(HAS_ACL),
        modified_ms: status.modified.0.div_euclid(NANOSECONDS_PER_MS),
        accessed_ms: status.accessed.0.div_euclid(NANOSECONDS_PER_MS),
        inode: status.inode.0,
        entries: status.entries.try_into().unwrap_or(i32::MAX),
        symlink: (kind == FileKind::Symlink).then_some(status.symlink),
        owner: status.owner,
        group: status.group,
        ..FileFacts::default()
    }
}
