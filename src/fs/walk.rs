//! Reads directories a page at a time, so that memory does not grow with the size of a tree.

use std::collections::VecDeque;
use std::ffi::OsString;

use keelfs_client::{Client, DirEntry};

use super::failure::{At, Result};
use super::pathname::{Entry, Pathname};
use super::reporter::Reporter;

/// The position in one directory.
pub(super) struct Listing {
    directory: Pathname,
    /// `None` after the last page.
    after: Option<OsString>,
}

impl Listing {
    pub(super) fn new(directory: Pathname) -> Listing {
        Listing { directory, after: Some(OsString::new()) }
    }

    pub(super) fn is_done(&self) -> bool {
        self.after.is_none()
    }

    /// The next page. A failure ends the listing.
    pub(super) async fn next(&mut self, client: &Client) -> Result<Vec<Entry>> {
        let Some(after) = self.after.take() else { return Ok(Vec::new()) };
        let page = client.list_page(&self.directory.path, after).await.at(&self.directory)?;
        self.after = page.entries.last().filter(|_| page.more).map(|last| last.name.clone());
        let entry =
            |DirEntry { name, status, .. }| Entry { pathname: self.directory.join(name), status };
        Ok(page.entries.into_iter().map(entry).collect())
    }

    async fn rest(&mut self, client: &Client) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        while !self.is_done() {
            entries.extend(self.next(client).await?);
        }
        Ok(entries)
    }
}

/// The entries beneath a directory, each directory before its contents. Links are not followed.
pub(super) struct Walk<'a> {
    client: &'a Client,
    reporter: &'a Reporter,
    /// The directories from the top down to the one being read, each with the entries that have
    /// been loaded but not yet returned.
    open: Vec<(Listing, VecDeque<Entry>)>,
    depth: usize,
    depth_max: usize,
    whole: bool,
}

impl<'a> Walk<'a> {
    /// A walk over the entries that are directly in `directory`.
    pub(super) fn new(client: &'a Client, reporter: &'a Reporter, directory: Pathname) -> Self {
        let open = vec![(Listing::new(directory), [].into())];
        Walk { client, reporter, open, depth: 0, depth_max: 1, whole: false }
    }

    /// Whether to go into subdirectories.
    pub(super) fn recursive(self, recursive: bool) -> Self {
        self.depth_max(if recursive { usize::MAX } else { 1 })
    }

    /// How many levels to list. The entries of the top directory are level 1.
    pub(super) fn depth_max(self, depth_max: usize) -> Self {
        Walk { depth_max, ..self }
    }

    /// Whether to load each directory as one page, as sorting needs.
    pub(super) fn whole(self, whole: bool) -> Self {
        Walk { whole, ..self }
    }

    /// The level of the entries that were returned last.
    pub(super) fn depth(&self) -> usize {
        self.depth
    }

    /// The next entries, which are all in one directory and end at the first subdirectory to go
    /// into. A directory that cannot be listed is reported and skipped.
    pub(super) async fn next(&mut self) -> Result<Option<Vec<Entry>>> {
        self.next_arranged(|_| ()).await
    }

    /// Like [`Walk::next`]. `arrange` sees each page when it is loaded, and may reorder it.
    pub(super) async fn next_arranged(
        &mut self,
        mut arrange: impl FnMut(&mut [Entry]),
    ) -> Result<Option<Vec<Entry>>> {
        loop {
            self.depth = self.open.len();
            let descends = self.depth < self.depth_max;
            let Some((listing, waiting)) = self.open.last_mut() else { return Ok(None) };
            if !waiting.is_empty() {
                let descent = waiting.iter().position(|entry| descends && entry.status.is_dir());
                let count = descent.map_or(waiting.len(), |index| index + 1);
                let entries: Vec<Entry> = waiting.drain(..count).collect();
                let directory = descent.map(|index| Listing::new(entries[index].pathname.clone()));
                self.open.extend(directory.map(|listing| (listing, [].into())));
                return Ok(Some(entries));
            } else if listing.is_done() {
                self.open.pop();
            } else {
                let page = match self.whole {
                    true => listing.rest(self.client).await,
                    false => listing.next(self.client).await,
                };
                let mut page = self.reporter.check(page)?.unwrap_or_default();
                arrange(&mut page);
                *waiting = page.into();
            }
        }
    }
}
