//! An inode's row: its kind, its times and the special bits of its mode.

use std::ops::{Deref, DerefMut};

use keelfs_proto::checksum::CHUNK_BYTES;
use keelfs_proto::wire::Kind;
use keelfs_proto::{InodeId, Result, fail};

use crate::optional::non_zero;
use crate::schema::Inode;

/// A copy of an inode's row, with its id. A change to the copy counts once the copy is saved.
#[derive(Clone, Copy)]
pub struct LoadedInode {
    pub id: InodeId,
    row: Inode,
}

impl LoadedInode {
    pub(crate) fn new(id: InodeId, row: Inode) -> LoadedInode {
        LoadedInode { id, row }
    }
}

impl Deref for LoadedInode {
    type Target = Inode;

    fn deref(&self) -> &Inode {
        &self.row
    }
}

impl DerefMut for LoadedInode {
    fn deref_mut(&mut self) -> &mut Inode {
        &mut self.row
    }
}

impl Inode {
    pub fn kind(&self) -> Kind {
        Kind::try_from(self.kind).expect("a row holds only kinds of its feature level")
    }

    /// The directory that holds one of the inode's names, if it has any. The root is its own
    /// parent.
    pub(crate) fn parent(&self) -> Option<InodeId> {
        non_zero(self.parent).map(InodeId)
    }

    /// The number of the inode's ACL, or `None` if the inode has only a mode.
    pub(crate) fn acl_id(&self) -> Option<u64> {
        non_zero(self.acl)
    }

    /// Whether the inode has no name and is not open, so that nothing can reach it again.
    pub(crate) fn is_unreachable(&self) -> bool {
        self.links == 0 && self.open_count == 0
    }

    pub fn is_directory(&self) -> bool {
        self.kind() == Kind::Directory
    }

    pub(crate) fn require_directory(&self) -> Result<()> {
        if !self.is_directory() {
            fail!(NotADirectory, "Not a directory");
        }
        Ok(())
    }

    pub(crate) fn require_file(&self) -> Result<()> {
        match self.kind() {
            Kind::File => Ok(()),
            Kind::Directory => fail!(IsADirectory, "Is a directory"),
            Kind::Symlink => fail!(InvalidInput, "it is a symbolic link, not a file"),
            _ => fail!(InvalidInput, "it is a FIFO, a socket or a device, not a file"),
        }
    }

    /// Whether the inode is a file with stored bytes that can still be read.
    pub fn has_live_extents(&self) -> bool {
        self.extents > 0 && !self.is_unreachable()
    }

    pub fn block_size(&self) -> u64 {
        u64::from(self.block_chunks) * CHUNK_BYTES as u64
    }

    pub(crate) fn accessed(&self) -> i64 {
        self.modified.wrapping_add(self.accessed_offset)
    }

    pub fn changed(&self) -> i64 {
        self.modified.wrapping_add(self.changed_offset)
    }

    pub(crate) fn set_times(&mut self, modified: i64, accessed: i64, changed: i64) {
        self.modified = modified;
        self.accessed_offset = accessed.wrapping_sub(modified);
        self.changed_offset = changed.wrapping_sub(modified);
    }

    /// Notes that the inode's contents have changed.
    pub(crate) fn touch_contents(&mut self, time: i64) {
        self.set_times(time, self.accessed(), time);
    }

    /// Notes that the inode's attributes or names have changed.
    pub(crate) fn touch_attributes(&mut self, time: i64) {
        self.changed_offset = time.wrapping_sub(self.modified);
    }
}

pub(crate) const STICKY: u32 = 0o1000;
pub(crate) const SET_GROUP: u32 = 0o2000;
pub(crate) const SET_USER: u32 = 0o4000;
