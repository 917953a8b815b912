//! Questions about one inode, each answered in bounded time.

use std::ops::Range;

use bytes::Bytes;
use keelfs_proto::limits::PAGE_ITEMS_MAX;
use keelfs_proto::wire::{
    Access, Entry, Extent, GetXattrs, Kind, List, Listing, Locate, Status, Target, Xattrs,
};
use keelfs_proto::{InodeId, Result, xattr};
use prost::Message;

use super::resolve::{is_hidden_system_dir, require_live};
use crate::namespace::{Credentials, LIST, LoadedInode, READ, WRITE, no_such_attribute};
use crate::sessions::LeaseState;
use crate::state::State;

/// How many extents a page holds past the range that the reader asked for. They save a sequential
/// reader its next call.
const EXTENTS_AHEAD: usize = 32;
/// A page of a listing ends early once its ACLs take this much.
pub(crate) const PAGE_ACL_BYTES_MAX: usize = 1 << 20;

/// One page of a file's extents, before replicas and grants are added.
pub struct ExtentPage {
    pub status: Status,
    pub extents: Vec<Extent>,
    pub end: u64,
    /// Where the uncommitted bytes of the open stream block start.
    pub tail: Option<Extent>,
}

impl State {
    pub(crate) fn status(&self, inode: &LoadedInode) -> Status {
        let (length, entries) =
            if inode.is_directory() { (0, inode.length) } else { (inode.length, 0) };
        let symlink = (inode.kind() == Kind::Symlink).then(|| self.symlink_target(inode.id));
        let lease = (inode.open_count > 0).then(|| self.open_files.lease(inode.id)).flatten();
        Status {
            inode: inode.id.0,
            kind: inode.kind,
            length,
            mode: inode.mode,
            owner: self.principals.name_of(inode.owner),
            group: self.principals.name_of(inode.group),
            links: inode.links,
            modified: inode.modified,
            accessed: inode.accessed(),
            changed: inode.changed(),
            replication: inode.replication,
            block_size: inode.block_size(),
            block_rounding: inode.block_rounding,
            entries,
            symlink: symlink.flatten().unwrap_or_default(),
            overwrites: inode.overwrites,
            leased: lease.is_some(),
            recovering: lease.is_some_and(|lease| lease.state() == LeaseState::Recovering),
            device: inode.device,
            extents: inode.extents,
            // `stored` still counts extents that an overlay hides, so cap it at the length.
            stored: inode.stored.min(length),
            has_xattrs: self.has_xattrs(inode.id),
            is_snapshot_root: inode.is_directory() && self.snapshots.root(inode.id).is_some(),
            acl: self.acls.stored_acl(inode).map(Box::new),
            as_of: self.edits(),
        }
    }

    pub fn get_xattrs(&self, who: &Credentials, op: &GetXattrs) -> Result<Xattrs> {
        let inode = self.lookup(who, &op.target)?;
        who.require(READ, &inode)?;
        if op.name.is_empty() {
            let visible = |name: &&[u8]| xattr::check_name(name, who.is_admin()).is_ok();
            let names = self.xattr_names(inode.id).filter(visible).map(Bytes::copy_from_slice);
            return Ok(Xattrs { names: names.collect(), ..Xattrs::default() });
        }
        xattr::check_name(&op.name, who.is_admin())?;
        let value = self.xattr(inode.id, &op.name).ok_or_else(no_such_attribute)?;
        Ok(Xattrs { value, ..Xattrs::default() })
    }

    /// The extents that overlap `range` of a file, whole.
    pub fn extents_in(&self, file: InodeId, range: Range<u64>) -> impl Iterator<Item = Extent> {
        self.extents_from(file, range.start).take_while(move |extent| extent.offset < range.end)
    }

    pub fn stat(&self, who: &Credentials, target: Target) -> Result<Status> {
        self.lookup(who, &Some(target)).map(|inode| self.status(&inode))
    }

    pub fn access(&self, who: &Credentials, op: &Access) -> Result<Status> {
        let inode = self.lookup(who, &op.target)?;
        if op.wanted & WRITE != 0 {
            require_live(inode.id)?;
        }
        who.require(op.wanted, &inode).map(|()| self.status(&inode))
    }

    pub fn list(&self, who: &Credentials, op: &List) -> Result<Listing> {
        let directory = self.lookup(who, &op.target)?;
        directory.require_directory()?;
        who.require(LIST, &directory)?;
        let limit =
            if op.limit == 0 { PAGE_ITEMS_MAX } else { PAGE_ITEMS_MAX.min(op.limit as usize) };
        let names = self.entries(who, directory.id, &op.after);
        let names = names.skip_while(|(name, _)| *name == op.after);
        let mut names = names.filter(|(name, _)| !is_hidden_system_dir(who, directory.id, name));
        let entry = |(name, id)| Entry {
            name: Bytes::copy_from_slice(name),
            status: Some(self.status(&self.inode(id))),
        };
        let (mut entries, mut acl_bytes) = (Vec::new(), 0);
        for entry in names.by_ref().take(limit).map(entry) {
            let acl = entry.status.as_ref().and_then(|status| status.acl.as_ref());
            acl_bytes += acl.map_or(0, Message::encoded_len);
            entries.push(entry);
            if acl_bytes > PAGE_ACL_BYTES_MAX {
                break;
            }
        }
        let more = names.next().is_some();
        Ok(Listing { entries, more, directory: directory.id.0, parent: directory.parent })
    }

    pub fn extent_page(&self, who: &Credentials, op: &Locate) -> Result<ExtentPage> {
        let file = self.lookup(who, &op.target)?;
        file.require_file()?;
        who.require_if_closed(READ, &file, &op.target)?;
        let mut all = self.extents_from(file.id, op.offset).peekable();
        let (mut extents, mut ahead) = (Vec::new(), 0);
        while let Some(extent) =
            all.next_if(|_| extents.len() < PAGE_ITEMS_MAX && ahead < EXTENTS_AHEAD)
        {
            ahead += usize::from(op.until != 0 && extent.offset >= op.until);
            extents.push(extent);
        }
        let end = all.next().map_or(file.length, |next| next.offset);
        let open = self.open_files.stream_block(file.id);
        let tail = open.map(|block| Extent {
            offset: file.length,
            length: 0,
            block: block.0,
            block_offset: self.block(block).length,
        });
        Ok(ExtentPage { status: self.status(&file), extents, end, tail })
    }
}
