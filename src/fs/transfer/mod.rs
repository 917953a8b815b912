//! Copies trees between the local disk and the cluster, many files at a time.
//!
//! A file takes its name only once it is whole. Within a tree, a symbolic link is copied as a link,
//! and a pipe, socket or device is a failure.

mod cluster;
mod destination;
mod draft;
mod local;
mod progress;
mod store;
mod stream;

use std::path::Path;

use anyhow::anyhow;
pub(super) use cluster::Cluster;
pub(super) use destination::Destination;
pub(super) use draft::{Draft, drafts_gone};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use keelfs_client::{Client, CreateOptions};
pub(super) use local::Local;
pub(super) use progress::Progress;
use store::OWNER_BITS;
pub(super) use store::{Kind, Meta, Policy, Store, no_more_open};
pub(super) use stream::{Input, Output};
use tokio::sync::Semaphore;

use super::failure::{Failure, NOT_FOUND, Result};
use super::place::Place;

/// A small file is held in memory whole, so these take at most 64 MiB. They share a pack and a sync.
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
        let (from, to) = (Place::local(local), Place::local(remote));
        let meta = Local.stat(&from).await?.ok_or_else(|| Failure::at(&from, NOT_FOUND))?;
        let cluster = Cluster { client, options: CreateOptions::new() };
        let transfer = Transfer::new(&Local, &cluster, Policy::default(), FILES_AT_ONCE);
        transfer.run(vec![Item { from, to, meta }], Err).await
    };
    upload.await.map_err(|failure| anyhow!("{failure}"))
}

/// Something to copy, and the name that its copy gets.
pub(super) struct Item {
    pub(super) from: Place,
    pub(super) to: Place,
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
    Copy(Item),
    /// Read the next page of a directory whose copy is `to`.
    List {
        cursor: C,
        to: Place,
    },
}

enum Done<C> {
    Copied,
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
    /// hand a failure back.
    pub(super) async fn run(
        &self,
        items: Vec<Item>,
        report: impl Fn(Failure) -> Result<()>,
    ) -> Result<Totals> {
        let report = |failure| self.progress.aside(|| report(failure));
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
                Some(Ok(Done::Copied)) => {}
                Some(Ok(Done::MadeDirectory(Item { from, to, meta }, lent))) => {
                    waiting.push(Job::List { cursor: self.source.list(from), to: to.clone() });
                    directories.push((to, meta, lent));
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
        let depth = |(place, ..): &(Place, Meta, u32)| place.path.components().count();
        directories.sort_by_cached_key(depth);
        for level in directories.chunk_by(|a, b| depth(a) == depth(b)).rev() {
            let finish = |(place, meta, lent): &'_ (Place, Meta, u32)| {
                let (place, lent, kept) = (place.clone(), *lent, self.policy.kept(meta));
                async move { self.destination.finish_directory(&place, lent, kept).await }
            };
            let mut outcomes = futures::stream::iter(level).map(finish).buffered(self.at_once);
            while let Some(outcome) = outcomes.next().await {
                outcome.or_else(report)?;
            }
        }
        Ok(self.progress.totals())
    }

    fn plan(&self, item: Item) -> Job<S::Cursor> {
        if item.meta.kind == Kind::File {
            self.progress.expect(item.meta.length);
        }
        Job::Copy(item)
    }

    async fn work(&self, job: Job<S::Cursor>) -> Result<Done<S::Cursor>> {
        let item = match job {
            Job::Copy(item) => item,
            Job::List { cursor, to } => {
                let (entries, cursor) = self.source.next_page(cursor).await?;
                let item = |(from, meta): (Place, Meta)| match (&meta.kind, from.name()) {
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
        let (overwrite, kept) = (self.policy.overwrite, self.policy.kept(meta));
        let mode = meta.mode_of_copy();
        match &meta.kind {
            Kind::Directory => {
                let is_new = self.destination.make_directory(to, mode).await?;
                return Ok(Done::MadeDirectory(item, if is_new { OWNER_BITS & !mode } else { 0 }));
            }
            Kind::Link(target) => self.destination.make_link(to, target, overwrite, kept).await?,
            Kind::File | Kind::Special => {
                let is_small = meta.kind == Kind::File && meta.length < stream::CHUNK_BYTES;
                let _turn = if is_small { None } else { Some(self.streams.acquire().await) };
                let input = self.source.open(from, meta.length).await?.counted(&self.progress);
                self.destination.write(to, input, mode, overwrite, kept).await?;
                self.progress.file_done();
            }
        }
        Ok(Done::Copied)
    }
}
