//! Reading: the committed bytes, with the mount's uncommitted writes laid over them.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use keelfs_client_core::{FileSource, Opened};
use keelfs_proto::ErrorKind;

use super::Handle;
use super::ahead::HandleReadAhead;
use super::file::File;
use crate::{Result, errno};

/// A file as it is at one moment.
pub(super) struct Snapshot {
    pub(super) source: Arc<FileSource>,
    pub(super) generation: u64,
    /// Of the committed bytes.
    pub(super) length: u64,
    /// The range that was asked for, cut at the end of the file, and the uncommitted bytes in it.
    range: Range<u64>,
    overlay: Vec<(u64, Bytes)>,
}

impl Handle {
    /// Returns fewer bytes only at the end of the file. It may be dropped before its end.
    pub async fn read(&self, offset: u64, length: u32) -> Result<Bytes> {
        self.check()?;
        let (file, range) = (&self.file, offset..offset.saturating_add(length.into()));
        if offset >= file.node.state.lock().view.length() {
            file.fs.refresh_if_expired(&file.node).await?;
        }
        file.read(range, Some(&self.ahead)).await
    }
}

impl File {
    pub(super) async fn read(
        &self,
        range: Range<u64>,
        ahead: Option<&HandleReadAhead>,
    ) -> Result<Bytes> {
        loop {
            let snapshot = self.snapshot(range.clone());
            let error = match self.read_snapshot(&snapshot, ahead).await {
                Ok(data) => return Ok(data),
                Err(error) => error,
            };
            // It may have been cut short meanwhile, or lost its name to this mount.
            if matches!(error.kind(), ErrorKind::Other | ErrorKind::NotFound) {
                self.fs.removals.settled().await;
                self.fs.refresh(&self.node).await?;
                self.catch_up().await;
                if !Arc::ptr_eq(&self.snapshot(0..0).source, &snapshot.source) {
                    continue;
                }
            }
            return Err(errno::of_inode(error));
        }
    }

    pub(super) fn snapshot(&self, range: Range<u64>) -> Snapshot {
        let target = self.fs.target(&self.node);
        let mut cached = self.source.lock();
        let view = &self.node.state.lock().view;
        let key = (view.generation, target.opened);
        cached.take_if(|(made_for, _)| *made_for != key);
        let make = || {
            (key, Arc::new(self.fs.cluster.source_of(view.committed().clone()).reached_by(target)))
        };
        let range = range.start..range.end.min(view.length()).max(range.start);
        Snapshot {
            source: cached.get_or_insert_with(make).1.clone(),
            generation: view.generation,
            length: view.committed().length,
            overlay: view.overlay(range.clone()),
            range,
        }
    }

    /// Uses the first extents that came with an opening, if they are still the file's.
    pub(super) fn offer_source(&self, source: FileSource, opened: Opened) {
        let mut cached = self.source.lock();
        let view = &self.node.state.lock().view;
        if view.is_at(&source.readable()) {
            *cached = Some(((view.generation, opened), Arc::new(source)));
        }
    }

    async fn read_snapshot(
        &self,
        snapshot: &Snapshot,
        ahead: Option<&HandleReadAhead>,
    ) -> keelfs_proto::Result<Bytes> {
        let Snapshot { range, overlay, .. } = snapshot;
        // Whatever the overlay covers from the start on need not be fetched.
        let reach = |end: u64, (at, data): &(u64, Bytes)| match *at <= end {
            true => end.max(at + data.len() as u64),
            false => end,
        };
        let stored = overlay.iter().fold(range.start, reach)..range.end.min(snapshot.length);
        let committed = match ahead {
            _ if stored.is_empty() => Bytes::new(),
            Some(ahead) => ahead.read(snapshot, stored.clone(), &self.fs.memory).await?,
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
