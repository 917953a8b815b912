//! Moves and verifies the bytes of a task, within its bandwidth limit.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::TryStreamExt;
use keelfs_client::{FileReader, Result};
use keelfs_net::rate_limiter::RateLimiter;
use keelfs_proto::fail;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::digest::{Digest, Digester};
use crate::limits::{LARGE_AT_ONCE, SMALL_BYTES};
use crate::store::{Stores, Upload, changed, open_listed_version};
use crate::wire::{Entry, Origin, Settings};

/// How much idle time the bandwidth limit lets a task save up.
const BURST: Duration = Duration::from_millis(100);

/// The counters that a task advances as its work goes on.
pub(crate) trait ByteCounters {
    fn written(&self, bytes: u64);
    fn compared(&self, bytes: u64);
    /// Counts bytes that were read from a source, to copy or to compare them.
    fn read(&self, bytes: u64);
}

pub(crate) struct Transfer<'a> {
    pub(crate) stores: &'a Stores,
    pub(crate) settings: &'a Settings,
    counters: &'a dyn ByteCounters,
    large: Semaphore,
    /// Keeps reads of the sources to `-bandwidth`.
    limiter: Option<RateLimiter>,
}

impl<'a> Transfer<'a> {
    pub(crate) fn new(
        stores: &'a Stores,
        settings: &'a Settings,
        counters: &'a dyn ByteCounters,
    ) -> Transfer<'a> {
        Transfer {
            stores,
            settings,
            counters,
            large: Semaphore::new(LARGE_AT_ONCE),
            limiter: settings.bandwidth.map(|rate| RateLimiter::new(rate).with_burst(BURST)),
        }
    }

    /// Copies `range` into the new file `to`, and verifies the file. Fails unless all the bytes
    /// were of the listed version of the source.
    pub(crate) async fn copy(&self, from: &Origin, range: Range<u64>, to: &Path) -> Result<Digest> {
        let (target, initial_attributes, length) = (
            self.stores.target(),
            self.settings.initial_attributes(from.entry()),
            range.end - range.start,
        );
        let stream_permit = self.stream_permit(length).await;
        let digest = if length < SMALL_BYTES {
            let mut whole = Vec::with_capacity(length as usize);
            let keep = async |chunk: Bytes| {
                whole.extend_from_slice(&chunk);
                Ok(())
            };
            let digest = self.read_one_version(from, range, keep).await?;
            target.write(to, &initial_attributes, whole.into()).await?;
            self.counters.written(length);
            digest
        } else {
            self.send(from, range, target.create(to, &initial_attributes, length).await?).await?
        };
        drop(stream_permit);
        self.verify(to, length, &[(0..length, digest)]).await.map(|()| digest)
    }

    /// Fills `upload` with `range`, and finishes it only if that was all of one version of the
    /// source.
    pub(crate) async fn send(
        &self,
        from: &Origin,
        range: Range<u64>,
        mut upload: Box<dyn Upload>,
    ) -> Result<Digest> {
        let write = async |chunk: Bytes| {
            self.counters.written(chunk.len() as u64);
            upload.write(chunk).await
        };
        match self.read_one_version(from, range, write).await {
            Ok(digest) => upload.finish().await.map(|()| digest),
            Err(error) => {
                upload.abandon().await;
                Err(error)
            }
        }
    }

    /// Checks a file that this task has just made.
    pub(crate) async fn verify(
        &self,
        path: &Path,
        length: u64,
        expected: &[(Range<u64>, Digest)],
    ) -> Result<()> {
        let (target, expected) =
            (self.stores.target(), if self.settings.skip_digests { &[] } else { expected });
        let mut is_right;
        if let Some(client) = target.keelfs_client() {
            let reader = client.open(path).await?;
            is_right = reader.length() == length;
            for (range, digest) in expected {
                is_right = is_right && self.stored_digest(&reader, range.clone()).await? == *digest;
            }
        } else {
            let entry = target.stat(path, false).await?.unwrap_or_default();
            is_right = entry.length == length;
            for (range, digest) in expected {
                is_right =
                    is_right && self.target_digest(path, &entry, range.clone()).await? == *digest;
            }
        }
        if !is_right {
            fail!(Corrupt, "the copy differs from what was read");
        }
        Ok(())
    }

    /// The digest of a range of a source. Here and in `target_digest`, `range` must start at a
    /// checksum chunk.
    pub(crate) async fn source_digest(&self, from: &Origin, range: Range<u64>) -> Result<Digest> {
        self.digest(from.system, from.path(), from.entry(), range, true).await
    }

    pub(crate) async fn target_digest(
        &self,
        path: &Path,
        entry: &Entry,
        range: Range<u64>,
    ) -> Result<Digest> {
        self.digest(0, path, entry, range, false).await
    }

    async fn digest(
        &self,
        system: u32,
        path: &Path,
        entry: &Entry,
        range: Range<u64>,
        is_paced: bool,
    ) -> Result<Digest> {
        if let Some(client) = self.stores.store(system).keelfs_client() {
            return self
                .stored_digest(&open_listed_version(client, path, entry).await?, range)
                .await;
        }
        let _permit = self.stream_permit(range.end - range.start).await;
        self.read(system, path, entry, range, async |chunk| self.compared(chunk, is_paced).await)
            .await
    }

    /// Fails unless the source is as it was listed.
    pub(crate) async fn require_unchanged(&self, from: &Origin) -> Result<()> {
        let now = self.stores.store(from.system).stat(from.path(), false).await?;
        let is_same =
            |now: Entry| now.version == from.entry().version && now.length >= from.entry().length;
        if now.is_some_and(is_same) { Ok(()) } else { Err(changed()) }
    }

    pub(crate) async fn compared(&self, chunk: Bytes, is_paced: bool) -> Result<()> {
        self.counters.compared(chunk.len() as u64);
        if is_paced {
            self.pace(chunk.len()).await;
        }
        Ok(())
    }

    async fn stored_digest(&self, reader: &FileReader, range: Range<u64>) -> Result<Digest> {
        let mut digester = Digester::default();
        self.stored_sums(reader, range, |sums| digester.add_sums(sums)).await?;
        Ok(digester.finish())
    }

    /// Hands `take` the CRCs of `range`, which starts on a chunk.
    pub(crate) async fn stored_sums(
        &self,
        reader: &FileReader,
        mut range: Range<u64>,
        mut take: impl FnMut(&[u8]),
    ) -> Result<()> {
        while !range.is_empty() {
            let (sums, end) = keelfs_client_core::chunk_sums(reader, range.clone()).await?;
            if end <= range.start {
                return Err(changed());
            }
            take(&sums);
            self.counters.compared(end - range.start);
            range.start = end;
        }
        Ok(())
    }

    /// Reads `range`, and then makes sure that the bytes were all of the listed version. A system
    /// that does not checksum its reads is read twice.
    async fn read_one_version(
        &self,
        from: &Origin,
        range: Range<u64>,
        mut take: impl AsyncFnMut(Bytes) -> Result<()>,
    ) -> Result<Digest> {
        let (system, path, entry) = (from.system, from.path(), from.entry());
        let paced = async |chunk: Bytes| {
            self.pace(chunk.len()).await;
            take(chunk).await
        };
        let digest = self.read(system, path, entry, range.clone(), paced).await?;
        if !self.stores.store(system).checks_reads() && !self.settings.skip_digests {
            let note = async |chunk| self.compared(chunk, true).await;
            if self.read(system, path, entry, range, note).await? != digest {
                return Err(changed());
            }
        }
        if !self.stores.system(system).pins_versions() {
            self.require_unchanged(from).await?;
        }
        Ok(digest)
    }

    pub(crate) async fn read(
        &self,
        system: u32,
        path: &Path,
        entry: &Entry,
        range: Range<u64>,
        mut take: impl AsyncFnMut(Bytes) -> Result<()>,
    ) -> Result<Digest> {
        let (mut digester, mut end) = (Digester::default(), range.start);
        let mut chunks = self.stores.store(system).read(path, entry, range.clone()).await?;
        while let Some(chunk) = chunks.try_next().await? {
            end += chunk.len() as u64;
            if end > range.end {
                break;
            }
            digester.add_bytes(&chunk);
            take(chunk).await?;
        }
        if end == range.end { Ok(digester.finish()) } else { Err(changed()) }
    }

    /// Waits until one more large stream may run, since each holds megabytes of buffers. A small
    /// file needs no permit.
    pub(crate) async fn stream_permit(&self, length: u64) -> Option<SemaphorePermit<'_>> {
        if length < SMALL_BYTES { None } else { self.large.acquire().await.ok() }
    }

    /// Counts bytes that have come from a source, and waits as the bandwidth limit requires.
    async fn pace(&self, bytes: usize) {
        self.counters.read(bytes as u64);
        if let Some(limiter) = &self.limiter {
            limiter.charge(bytes as u64, Instant::now());
            limiter.ready().await;
        }
    }
}
