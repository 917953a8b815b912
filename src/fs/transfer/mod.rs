//! Copies trees between the local disk and the cluster, many files at a time.
//!
//! A file takes its name only once it is whole. Within a tree, a symbolic link is copied as a link,
//! and a pipe, socket or device is a failure.

mod cluster;
mod destination;
mod draft;
mod kept;
mod local;
mod progress;
mod store;
mod stream;

use std::path::Path;

use anyhow::anyhow;
pub(super) use cluster::Cluster;
pub(super) use destination::{Destination, advise_parent};
pub(super) use draft::{Draft, drafts_gone};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use keelfs_client::{Client, CreateOptions};
use kept::Warnings;
pub(super) use kept::{Kept, Policy};
pub(super) use local::Local;
pub(super) use progress::Progress;
use store::OWNER_BITS;
pub(super) use store::{Kind, Meta, Store, no_more_open};
pub(super) use stream::{Input, Output};
use tokio::sync::Semaphore;

use super::failure::{Failure, NOT_FOUND, Result};
use super::pathname::Pathname;

/// A small file is held in memory whole, so these take at most 64 MiB. They share a pack and a
/// sync.
pub(super) const FILES_AT_ONCE: usize = 64;
/// Each stream keeps 10 to 20 MiB in flight, and a few are enough to fill a link.
const STREAMS_AT_ONCE: usize = 4;

/// What a transfer has copied.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) files: u64,
    pub(crate) bytes: u64,
}

/// Copies the file or tree `local` so that it becomes `remote`, whose parent must exist. It
/// replaces no file, and stops at the first failure.
pub(crate) async fn upload_tree(
    client: &Client,
    local: &Path,
    remote: &Path,
) -> anyhow::Result<Totals> {
    let upload = async {
        let (from, to) = (Pathname::local(local), Pathname::local(remote));
        let local = Local::new(client);
        let meta = local.stat(&from).await?.ok_or_else(|| Failure::at(&from, NOT_FOUND))?;
        let cluster = Cluster { client, options: CreateOptions::new() };
        let transfer = Transfer::new(&local, &cluster, Policy::default(), FILES_AT_ONCE);
        transfer.run(vec![Item { from, to, meta }], Err, |_| ()).await
    };
    upload.await.map_err(|failure| anyhow!("{failure}"))
}

/// Something to copy, and the name that its copy gets.
pub(super) struct Item {
    pub(super) from: Pathname,
    pub(super) to: Pathname,
    pub(super) meta: Meta,
}

pub(super) struct Transfer<'a, S, D> {
    source: &'a S,
    destination: &'a D,
    policy: Policy,
    at_once: usize,
    streams: Semaphore,
    progress: Progress,
}

enum Job<C> {
    Copy(Box<Item>),
    /// Read the next page of a directory whose copy is `to`.
    List {
        cursor: C,
        to: Pathname,
    },
}

enum Done<C> {
    Copied(Pathname, Warnings),
    /// With the bits of its mode that it has only until it is filled.
    MadeDirectory(Item, u32),
    Listed {
        items: Vec<Result<Item>>,
        rest: Option<Job<C>>,
    },
}

impl<'a, S: Store, D: Store> Transfer<'a, S, D> {
    pub(super) fn new(source: &'a S, destination: &'a D, policy: Policy, at_once: usize) -> Self {
        let (streams, progress) = (Semaphore::new(STREAMS_AT_ONCE), Progress::new());
        Transfer { source, destination, policy, at_once, streams, progress }
    }

    /// Copies the items and all that is beneath them. It goes on for as long as `report` does not
    /// hand a failure back. `warn` hears of attributes that could not be kept.
    pub(super) async fn run(
        &self,
        items: Vec<Item>,
        report: impl Fn(Failure) -> Result<()>,
        warn: impl Fn(&Failure),
    ) -> Result<Totals> {
        let report = |failure| self.progress.aside(|| report(failure));
        let warn = |pathname: &Pathname, warnings: Warnings| {
            for warning in warnings {
                self.progress
                    .aside(|| warn(&Failure::at(pathname, format_args!("warning: {warning}"))));
            }
        };
        // A stack, so that a page is used up before the next is read.
        let mut waiting: Vec<_> = items.into_iter().rev().map(|item| self.plan(item)).collect();
        let (mut running, mut directories) = (FuturesUnordered::new(), Vec::new());
        loop {
            while running.len() < self.at_once
                && let Some(job) = waiting.pop()
            {
                running.push(self.work(job));
            }
            match running.next().await {
                None => break,
                Some(Err(failure)) => report(failure)?,
                Some(Ok(Done::Copied(to, warnings))) => warn(&to, warnings),
                Some(Ok(Done::MadeDirectory(item, lent))) => {
                    let cursor = self.source.list(item.from.clone());
                    waiting.push(Job::List { cursor, to: item.to.clone() });
                    directories.push((item, lent));
                }
                Some(Ok(Done::Listed { items, rest })) => {
                    waiting.extend(rest);
                    for item in items.into_iter().rev() {
                        match item {
                            Ok(item) => waiting.push(self.plan(item)),
                            Err(failure) => report(failure)?,
                        }
                    }
                }
            }
        }
        // Last, since filling a directory changes its time. Deepest first, since its mode may shut
        // us out.
        let depth = |(item, _): &(Item, u32)| item.to.path.components().count();
        directories.sort_by_cached_key(depth);
        for level in directories.chunk_by(|a, b| depth(a) == depth(b)).rev() {
            let finishing = level.iter().map(|(item, lent)| self.finish(item, *lent));
            let mut outcomes = futures::stream::iter(finishing).buffered(self.at_once);
            while let Some(outcome) = outcomes.next().await {
                outcome.map(|(to, warnings)| warn(to, warnings)).or_else(report)?;
            }
        }
        Ok(self.progress.totals())
    }

    fn plan(&self, item: Item) -> Job<S::Cursor> {
        if item.meta.kind == Kind::File {
            self.progress.expect(item.meta.length);
        }
        Job::Copy(item.into())
    }

    async fn work(&self, job: Job<S::Cursor>) -> Result<Done<S::Cursor>> {
        let item = match job {
            Job::Copy(item) => *item,
            Job::List { cursor, to } => {
                let (entries, cursor) = self.source.next_page(cursor).await?;
                let item = |(from, meta): (Pathname, Meta)| match (&meta.kind, from.name()) {
                    (Kind::Special, _) | (_, None) => {
                        Err(Failure::at(&from, "Is a pipe, socket or device, and was not copied"))
                    }
                    (_, Some(name)) => Ok(Item { to: to.join(name), from, meta }),
                };
                let items = entries.into_iter().map(|entry| entry.and_then(item)).collect();
                return Ok(Done::Listed {
                    items,
                    rest: cursor.map(|cursor| Job::List { cursor, to }),
                });
            }
        };
        let Item { from, to, meta } = &item;
        let (overwrite, mode) = (self.policy.overwrite, self.mode_of_copy(&item).await?);
        if meta.kind == Kind::Directory {
            // Until it has its source's rights, it may have another group and another ACL.
            let first = if self.policy.keeps_rights() { OWNER_BITS } else { mode };
            let is_new = self.destination.make_directory(to, first).await?;
            if !is_new
                && let (Kept { rights: Some(rights), owners, .. }, _) = self.policy.kept(meta)
            {
                // It may be more open than its source, and must not be once it holds that one's
                // files.
                let rights = Some(rights.with_mode(rights.mode() | OWNER_BITS));
                let early = Kept { rights, owners, ..Kept::default() };
                // The end of the transfer tries again, and reports what comes of it.
                let _ = self.destination.finish_directory(to, 0, early).await;
            }
            return Ok(Done::MadeDirectory(item, if is_new { OWNER_BITS & !mode } else { 0 }));
        }
        let (kept, mut warnings) = self.kept(&item).await?;
        if let Kind::Link(target) = &meta.kind {
            self.destination.make_link(to, target, overwrite, kept).await?;
        } else {
            let is_small = meta.kind == Kind::File && meta.length < stream::CHUNK_BYTES;
            let _turn = if is_small { None } else { Some(self.streams.acquire().await) };
            let input = self.source.open(from, meta.length).await?.counted(&self.progress);
            warnings.extend(self.destination.write(to, input, mode, overwrite, kept).await?);
            self.progress.file_done();
        }
        self.source.copied(from, meta).await?;
        Ok(Done::Copied(item.to, warnings))
    }

    /// The ACL that a copy inherits, or takes from the file that it replaces, may allow a wider
    /// mode than it could have without one.
    async fn mode_of_copy(&self, Item { to, meta, .. }: &Item) -> Result<u32> {
        if meta.rights.acl().is_none() || self.policy.keeps_rights() {
            return Ok(meta.mode_of_copy());
        }
        let Some(directory) = self.destination.stat(&to.parent()).await? else {
            return Ok(meta.mode_of_copy());
        };
        // If the name is a link, the copy replaces that and inherits. So both must allow it.
        let old = self.destination.stat(to).await?.map(|old| old.rights);
        let asked = |old| meta.rights.asked_in(&directory.rights, old);
        Ok(asked(None) & asked(old.as_ref()) & meta.copied_bits())
    }

    async fn finish<'i>(&self, item: &'i Item, lent: u32) -> Result<(&'i Pathname, Warnings)> {
        let (kept, mut warnings) = self.kept(item).await?;
        warnings.extend(self.destination.finish_directory(&item.to, lent, kept).await?);
        self.source.copied(&item.from, &item.meta).await?;
        Ok((&item.to, warnings))
    }

    async fn kept(&self, Item { from, meta, .. }: &Item) -> Result<(Kept, Warnings)> {
        let (mut kept, warning) = self.policy.kept(meta);
        if self.policy.keeps_xattrs(meta) {
            kept.xattrs = self.source.xattrs(from).await?;
        }
        Ok((kept, Vec::from_iter(warning)))
    }
}
