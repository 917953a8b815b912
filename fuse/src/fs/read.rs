//! Reading: the committed bytes, with the mount's uncommitted writes laid over them.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use keelfs_client_core::{FileSource, Opened};
use keelfs_proto::ErrorKind;

use super::Handle;
use super::open_file::OpenFile;
use super::read_ahead::HandleReadAhead;
use super::snapshot::ReadSnapshot;
use crate::{Result, errno};

impl Handle {
    /// Returns fewer than `length` bytes only at the end of the file. The future may be dropped
    /// before its end.
    pub async fn read(&self, offset: u64, length: u32) -> Result<Bytes> {
        self.check()?;
        let (file, range) = (&self.file, offset..offset.saturating_add(length.into()));
        if offset >= file.inode.state.lock().view.length() {
            self.fs.refresh_if_expired(&file.inode).await?;
        }
        file.read(range, Some(&self.read_ahead)).await
    }
}

impl OpenFile {
    pub(super) async fn read(
        &self,
        range: Range<u64>,
        read_ahead: Option<&HandleReadAhead>,
    ) -> Result<Bytes> {
        loop {
            let snapshot = self.snapshot(range.clone());
            let error = match self.read_snapshot(&snapshot, read_ahead).await {
                Ok(data) => return Ok(data),
                Err(error) => error,
            };
            // The file may have been truncated meanwhile, or this mount may have removed its last
            // name. If a fresh status gives a different source, the read is repeated with that.
            if matches!(error.kind(), ErrorKind::Other | ErrorKind::NotFound) {
                self.context.removals.settled().await;
                self.context.refresh(&self.inode, self.target()).await?;
                self.catch_up().await;
                if !Arc::ptr_eq(&self.snapshot(0..0).source, &snapshot.source) {
                    continue;
                }
            }
            return Err(errno::of_inode(error));
        }
    }

    pub(super) fn snapshot(&self, range: Range<u64>) -> ReadSnapshot {
        let target = self.target();
        let mut cached = self.source.lock();
        let view = &self.inode.state.lock().view;
        let key = (view.content_version, target.opened);
        cached.take_if(|(made_for, _)| *made_for != key);
        let make = || {
            (
                key,
                Arc::new(
                    self.context.cluster.source_of(view.committed().clone()).reached_by(target),
                ),
            )
        };
        let range = range.start..range.end.min(view.length()).max(range.start);
        ReadSnapshot {
            source: cached.get_or_insert_with(make).1.clone(),
            content_version: view.content_version,
            length: view.committed().length,
            overlay: view.overlay(range.clone()),
            range,
        }
    }

    /// Caches the source that an open has fetched, with its first extents, unless the file's
    /// contents have changed since.
    pub(super) fn offer_source(&self, source: FileSource, opened: Opened) {
        let mut cached = self.source.lock();
        let view = &self.inode.state.lock().view;
        if view.is_at(&source.readable()) {
            *cached = Some(((view.content_version, opened), Arc::new(source)));
        }
    }

    async fn read_snapshot(
        &self,
        snapshot: &ReadSnapshot,
        read_ahead: Option<&HandleReadAhead>,
    ) -> keelfs_proto::Result<Bytes> {
        let ReadSnapshot { range, overlay, .. } = snapshot;
        // If uncommitted writes cover the start of the range, that part need not be fetched.
        let reach = |end: u64, (at, data): &(u64, Bytes)| match *at <= end {
            true => end.max(at + data.len() as u64),
            false => end,
        };
        let stored = overlay.iter().fold(range.start, reach)..range.end.min(snapshot.length);
        let committed = match read_ahead {
            _ if stored.is_empty() => Bytes::new(),
            Some(read_ahead) => {
                read_ahead.read(snapshot, stored.clone(), &self.context.memory).await?
            }
            None => snapshot.source.read(stored.clone()).await?,
        };
        if overlay.is_empty() && stored == *range {
            return Ok(committed);
        }
        let mut whole = BytesMut::zeroed((range.end - range.start) as usize);
        for (at, data) in [(stored.start, committed)].iter().chain(overlay) {
            whole[(at - range.start) as usize..][..data.len()].copy_from_slice(data);
        }
        Ok(whole.freeze())
    }
}
