//! Looks up and lists paths in HDFS, and locates the blocks of its files.
//!
//! The NameNode's length of an open file may leave out its last block, even what has been flushed.
//! As Java's reader does, we ask that block's DataNodes for the rest.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::Result;
use keelfs_job_protocol::error::unless_gone;
use keelfs_proto::fail;

use super::clients::Hdfs;
use super::wire::{
    BlockLocationsRequest, BlocksReply, Flag, ListingRequest, LocatedBlock, LocatedBlocks,
    PageReply, Status, StatusReply, Text,
};
use crate::block_sums::BlockSum;
use crate::entry::NANOSECONDS_PER_MS;
use crate::rights::Rights;
use crate::store::interface::{Chunks, as_text, changed};
use crate::wire::{Entry, FileAttributes, Kind};

pub(super) const DIRECTORY: i32 = 1;
const FILE: i32 = 2;
/// The bit that says that a file has an ACL. It is in the flags, and before Hadoop 3 in the mode.
const HAS_ACL: u32 = 1;
const MODE_HAS_ACL: u32 = 1 << 12;
/// How many entries of a page, or blocks of a file, are asked about at once.
const ASKED_AT_ONCE: usize = 8;

impl Hdfs {
    pub(super) async fn look(&self, path: &str) -> Result<Option<Entry>> {
        let look = async {
            let text = Text { text: path.into() };
            let reply: StatusReply = self.namenodes.call("getFileInfo", &text).await?;
            let Some(status) = reply.status else { return Ok(None) };
            let mut entry = self.describe(path, &status).await?;
            if status.kind == FILE
                && !self.namenodes.call::<Flag>("isFileClosed", &text).await?.value
            {
                let map = self.locate(path, 0..1).await?;
                (entry.is_open, entry.length) = (true, self.readable_length(&map).await?);
            }
            Ok(Some(entry))
        };
        Ok(unless_gone(look.await)?.flatten())
    }

    /// The entries that follow the name `after`, and the name to go on from.
    pub(super) async fn page(
        &self,
        dir: &Path,
        after: Bytes,
    ) -> Result<(Vec<(OsString, Entry)>, Option<Bytes>)> {
        // A listing shows that a file is open only if it includes the blocks.
        let request = ListingRequest { path: as_text(dir)?.into(), after, with_blocks: true };
        let Some(page) = self.namenodes.call::<PageReply>("getListing", &request).await?.page
        else {
            fail!(NotFound, "HDFS: the directory is gone");
        };
        let next = page.entries.last().filter(|_| page.more > 0).map(|last| last.name.clone());
        let describe = async |status: Status| {
            // HDFS lists a file as one entry without a name, so the directory has been replaced by
            // a file.
            if status.name.is_empty() {
                return Err(changed());
            }
            let name = OsStr::from_bytes(&status.name);
            let described = self.describe(as_text(&dir.join(name))?, &status).await;
            let Some(mut entry) = unless_gone(described)? else { return Ok(None) };
            if let Some(map) = status.blocks.as_ref().filter(|map| map.is_open) {
                entry.is_open = true;
                // If the length is unknown, the file's task asks again, and reports the failure.
                match self.readable_length(map).await {
                    Ok(length) => entry.length = length,
                    Err(_) => entry.is_unmeasured = true,
                }
            }
            Ok(Some((name.to_owned(), entry)))
        };
        let entries = stream::iter(page.entries).map(describe).buffered(ASKED_AT_ONCE);
        Ok((entries.try_filter_map(async |named| Ok(named)).try_collect().await?, next))
    }

    /// Reads the end of an open file, which `hdfs-native` does not reach.
    pub(super) async fn read_end(&self, path: &str, range: Range<u64>) -> Result<Chunks> {
        let blocks = self.blocks(path, range.clone(), range.end).await?.ok_or_else(changed)?;
        let read = |(located, _): (LocatedBlock, bool)| {
            let within = range.start.saturating_sub(located.offset)..located.block.length;
            self.datanodes.read(&located, within)
        };
        Ok(stream::iter(Vec::from_iter(blocks.into_iter().map(read))).flatten().boxed_local())
    }

    /// The checksums of the blocks that start in `range`, in a file of `length` bytes.
    pub(super) async fn sums(
        &self,
        path: &str,
        range: Range<u64>,
        length: u64,
    ) -> Result<Option<Vec<BlockSum>>> {
        let Some(mut blocks) = self.blocks(path, range.clone(), length).await? else {
            return Ok(None);
        };
        blocks.retain(|(located, _)| located.offset >= range.start);
        let sum = async |(located, is_whole): (LocatedBlock, bool)| BlockSum {
            range: located.offset..located.offset + located.block.length,
            sum: if is_whole { self.datanodes.checksum(&located).await } else { None },
        };
        Ok(Some(stream::iter(blocks).map(sum).buffered(ASKED_AT_ONCE).collect().await))
    }

    /// The blocks that hold `range`, as they were when the file had `length` bytes, and whether
    /// each is finished at that length. `None` if they hold the bytes encrypted or erasure-coded.
    async fn blocks(
        &self,
        path: &str,
        mut range: Range<u64>,
        length: u64,
    ) -> Result<Option<Vec<(LocatedBlock, bool)>>> {
        let mut found = Vec::new();
        while !range.is_empty() {
            let (map, before) = (self.locate(path, range.clone()).await?, found.len());
            if map.encryption.is_some() || map.erasure_code.is_some() {
                return Ok(None);
            }
            let open = map.last.filter(|_| !map.last_is_closed);
            let closed_end = open.as_ref().map_or(u64::MAX, |open| open.offset);
            for mut located in
                map.blocks.into_iter().filter(|one| one.offset < closed_end).chain(open)
            {
                let end = match located.offset < closed_end {
                    true => located.offset.saturating_add(located.block.length),
                    false => u64::MAX,
                };
                if !range.is_empty() && (located.offset..end).contains(&range.start) {
                    range.start = end.min(length);
                    located.block.length = range.start - located.offset;
                    found.push((located, end <= length));
                }
            }
            if found.len() == before {
                return Err(changed());
            }
        }
        Ok(Some(found))
    }

    async fn describe(&self, path: &str, status: &Status) -> Result<Entry> {
        // Higher bits are flags.
        let mode = status.mode.bits & 0o1777;
        if status.flags & HAS_ACL == 0 && status.mode.bits & MODE_HAS_ACL == 0 {
            return Ok(entry(status, &Rights::plain(mode)));
        }
        Ok(match self.rights(path, mode).await? {
            Ok(rights) => entry(status, &rights),
            Err(fault) => Entry {
                acl_fault: Some(fault.to_string()),
                ..entry(status, &Rights::private(mode))
            },
        })
    }

    async fn locate(&self, path: &str, range: Range<u64>) -> Result<LocatedBlocks> {
        let request = BlockLocationsRequest {
            path: path.into(),
            offset: range.start,
            length: range.end - range.start,
        };
        let reply: BlocksReply = self.namenodes.call("getBlockLocations", &request).await?;
        reply.map.ok_or_else(changed)
    }

    async fn readable_length(&self, map: &LocatedBlocks) -> Result<u64> {
        match &map.last {
            // Nothing of an erasure-coded group can be read until it is finished.
            Some(last) if !map.last_is_closed && map.erasure_code.is_none() => {
                Ok(map.length.saturating_add(self.datanodes.visible_length(last).await?))
            }
            _ => Ok(map.length),
        }
    }
}

fn entry(status: &Status, rights: &Rights) -> Entry {
    let time = |ms: i64| ms.saturating_mul(NANOSECONDS_PER_MS);
    let kind = match status.kind {
        DIRECTORY => Kind::Directory,
        FILE => Kind::File,
        _ => Kind::Special,
    };
    Entry {
        kind: kind.into(),
        length: status.length,
        // Closing or truncating a file changes its modification time. In between, a writer only
        // appends, so the bytes that were listed stay the same.
        version: format!("{}.{}", status.inode, status.modified_ms),
        attributes: Some(FileAttributes {
            modified: Some(time(status.modified_ms)),
            accessed: Some(time(status.accessed_ms)).filter(|time| *time > 0),
            owner: Some(status.owner.clone()),
            group: Some(status.group.clone()),
            // An erasure-coded file has 1 here, and must not end up with one replica.
            replication: Some(status.replication)
                .filter(|copies| *copies > 0 && status.erasure_code.is_none()),
            block_size: Some(status.block_size).filter(|size| *size > 0),
            ..FileAttributes::default().with_rights(rights)
        }),
        ..Entry::default()
    }
}
