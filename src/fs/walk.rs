//! Reads directories a page at a time, so that memory does not grow with the size of a tree.

use std::collections::VecDeque;
use std::ffi::OsString;

use keelfs_client::{Client, DirEntry};

use super::failure::{At, Result};
use super::place::{Entry, Place};
use super::shell::Shell;

/// The position in one directory.
pub(super) struct Listing {
    directory: Place,
    /// `None` after the last page.
    after: Option<OsString>,
}

impl Listing {
    pub(super) fn new(directory: Place) -> Listing {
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
            |DirEntry { name, status, .. }| Entry { place: self.directory.join(name), status };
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
pub(super) struct Walk {
    open: Vec<(Listing, VecDeque<Entry>)>,
    recursive: bool,
    whole: bool,
}

impl Walk {
    pub(super) fn new(directory: Place) -> Walk {
        Walk { open: vec![(Listing::new(directory), [].into())], recursive: false, whole: false }
    }

    /// Whether to go into subdirectories.
    pub(super) fn recursive(self, recursive: bool) -> Walk {
        Walk { recursive, ..self }
    }

    /// Whether to load each directory as one page, as sorting needs.
    pub(super) fn whole(self, whole: bool) -> Walk {
        Walk { whole, ..self }
    }

    /// The next entries, up to the first directory to go into. `loaded` sees each page first, and
    /// may reorder it. A directory that cannot be listed is reported and passed over.
    pub(super) async fn next(
        &mut self,
        shell: &Shell,
        mut loaded: impl FnMut(&mut [Entry]),
    ) -> Result<Option<Vec<Entry>>> {
        while let Some((listing, waiting)) = self.open.last_mut() {
            if !waiting.is_empty() {
                let descent = waiting.iter().position(|e| self.recursive && e.status.is_dir());
                let count = descent.map_or(waiting.len(), |index| index + 1);
                let entries: Vec<Entry> = waiting.drain(..count).collect();
                let directory = descent.map(|index| Listing::new(entries[index].place.clone()));
                self.open.extend(directory.map(|listing| (listing, [].into())));
                return Ok(Some(entries));
            } else if listing.is_done() {
                self.open.pop();
            } else {
                let page = match self.whole {
                    true => listing.rest(&shell.client).await,
                    false => listing.next(&shell.client).await,
                };
                let mut page = shell.check(page)?.unwrap_or_default();
                loaded(&mut page);
                *waiting = page.into();
            }
        }
        Ok(None)
    }
}
