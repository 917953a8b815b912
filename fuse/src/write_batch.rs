//! The writes and attribute changes of one file that go into one commit.

use std::ops::Range;
use std::time::Instant;

use bytes::Bytes;
use keelfs_client_core::{AttributeChanges, InodeStatus, Timestamp, WriteBuffer};
use keelfs_proto::acl::{Acl, AclEdit};

use crate::callers::Callers;
use crate::memory::MemoryPermit;

pub(crate) struct WriteBatch {
    pub(crate) writes: WriteBuffer,
    /// Whether the writes are appends, whose offsets count from wherever the file ends when they
    /// are committed.
    pub(crate) append: bool,
    pub(crate) attrs: AttributeChanges,
    /// Whose changes these are, for the audit log.
    pub(crate) callers: Callers,
    /// The time of the last change.
    pub(crate) changed: Timestamp,
    pub(crate) started: Instant,
    /// The memory charged for all the writes. Those that were overwritten still count, since any
    /// slice that remains of one keeps its whole buffer alive.
    memory: Option<MemoryPermit>,
}

/// The edit that leaves no access ACL beyond `mode`. The cluster never refuses it to the owner.
pub(crate) fn plain_acl(mode: u32) -> AclEdit {
    AclEdit::Set(Acl::from_mode(mode).entries().collect())
}

impl WriteBatch {
    pub(crate) fn new(now: Instant) -> WriteBatch {
        let (writes, attrs, callers, changed) = Default::default();
        WriteBatch { writes, append: false, attrs, callers, changed, started: now, memory: None }
    }

    pub(crate) fn memory(&self) -> u64 {
        self.memory.as_ref().map_or(0, |permit| permit.num_permits() as u64)
    }

    /// Whether a write at `offset`, or else an append, can join. The two kinds cannot share a
    /// commit.
    pub(crate) fn accepts(&self, offset: Option<u64>) -> bool {
        self.writes.is_empty() || self.append == offset.is_none()
    }

    /// Writes at `offset`, or else at the end.
    pub(crate) fn write(
        &mut self,
        offset: Option<u64>,
        data: Bytes,
        permit: MemoryPermit,
        time: Timestamp,
    ) {
        self.append = offset.is_none();
        self.writes.write(offset.unwrap_or(self.writes.span().end), data);
        match &mut self.memory {
            Some(memory) => memory.merge(permit),
            None => self.memory = Some(permit),
        }
        (self.attrs.modified, self.changed) = (Some(time), time);
    }

    /// Merges in attribute changes. The only ACL edit that `new` may have is the [`plain_acl`] of
    /// its mode.
    pub(crate) fn set_attrs(&mut self, new: AttributeChanges, time: Timestamp) {
        let old = std::mem::take(&mut self.attrs);
        let (mode, drops_acl) = (new.mode.or(old.mode), new.acl.is_some() || old.acl.is_some());
        self.attrs = AttributeChanges {
            mode,
            acl: mode.filter(|_| drops_acl).map(plain_acl),
            owner: new.owner.or(old.owner),
            group: new.group.or(old.group),
            modified: new.modified.or(old.modified),
            accessed: new.accessed.or(old.accessed),
        };
        self.changed = time;
    }

    /// If the batch is one long run, splits off what follows the last multiple of `unit`, as the
    /// start of the next batch. A file that is written in order then continues the same extent.
    pub(crate) fn split_tail(&mut self, unit: u64, now: Instant) -> Option<WriteBatch> {
        if self.append {
            return None;
        }
        let writes = self.writes.split_unaligned_tail(unit)?;
        let memory = self.memory.as_mut().and_then(|permit| permit.split(writes.bytes() as usize));
        let attrs =
            AttributeChanges { modified: self.attrs.modified, ..AttributeChanges::default() };
        let (callers, changed) = (self.callers.clone(), self.changed);
        Some(WriteBatch { writes, attrs, callers, changed, memory, ..WriteBatch::new(now) })
    }

    /// The length that a file of `length` bytes has after this batch.
    pub(crate) fn extend(&self, length: u64) -> u64 {
        if self.append {
            length + self.writes.span().end
        } else {
            length.max(self.writes.span().end)
        }
    }

    /// The batch's bytes within `range`, with their offsets, in a file that had `length` bytes
    /// before the batch.
    pub(crate) fn within(
        &self,
        range: Range<u64>,
        length: u64,
    ) -> impl Iterator<Item = (u64, Bytes)> {
        let base = if self.append { length } else { 0 };
        let (start, end) = (range.start.saturating_sub(base), range.end.saturating_sub(base));
        self.writes.within(start..end).map(move |(at, data)| (base + at, data))
    }

    /// Makes `status` what it will be once this batch is committed.
    pub(crate) fn apply_to(&self, status: &mut InodeStatus) {
        let attrs = self.attrs.clone();
        status.length = self.extend(status.length);
        status.stored = status.length.min(status.stored + self.writes.bytes());
        status.mode = attrs.mode.unwrap_or(status.mode);
        status.acl.take_if(|_| attrs.acl.is_some());
        status.modified = attrs.modified.unwrap_or(status.modified);
        status.accessed = attrs.accessed.unwrap_or(status.accessed);
        status.changed = status.changed.max(self.changed);
        attrs.owner.into_iter().for_each(|owner| status.owner = owner);
        attrs.group.into_iter().for_each(|group| status.group = group);
    }
}
