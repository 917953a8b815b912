//! What every command works with: the client, the output, the error lines, and ways to visit the
//! entries that arguments name.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use futures::{StreamExt, stream};
use keelfs_client::{Client, Config};
use keelfs_proto::paths;

use super::expand::{Scope, Trash, expand};
use super::failure::{At, Failure, NOT_DIRECTORY, NOT_FOUND, Result};
use super::pathname::{Entry, Pathname};
use super::printer::{Printer, Row};
use super::reporter::Reporter;
use super::walk::Walk;

/// Changes that are in flight together are committed to the edit log in one batch.
const ENTRIES_AT_ONCE: usize = 64;

pub(super) struct Shell {
    pub(super) client: Client,
    pub(super) config: Config,
    pub(super) printer: Printer,
    pub(super) reporter: Reporter,
    /// Where relative paths start.
    pub(super) home: PathBuf,
}

/// What a command does to one entry. The action returns the row to print for that entry, if any.
pub(super) trait Action: AsyncFn(Entry) -> Result<Option<Row>> {}
impl<F: AsyncFn(Entry) -> Result<Option<Row>>> Action for F {}

impl Shell {
    pub(super) async fn connect(
        config: Config,
        printer: Printer,
        reporter: Reporter,
    ) -> Result<Shell> {
        let client = Client::connect(config.clone()).await.map_err(Failure::new)?;
        let home = paths::home(client.user());
        Ok(Shell { client, config, printer, reporter, home })
    }

    /// Where an argument points if it is taken as typed, and not as a glob.
    pub(super) fn pathname(&self, argument: impl AsRef<Path>) -> Pathname {
        Pathname::remote(&self.home, argument)
    }

    /// Short for [`Reporter::check`].
    pub(super) fn check<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        self.reporter.check(outcome)
    }

    pub(super) fn walk(&self, directory: Pathname) -> Walk<'_> {
        Walk::new(&self.client, &self.reporter, directory)
    }

    /// The entries that an argument names, which may be none.
    pub(super) async fn expand(&self, argument: &OsStr) -> Result<Vec<Entry>> {
        expand(&self.scope(), argument, Trash::LikeAnyName).await
    }

    /// Like [`Shell::expand`], for commands that remove or move: no wildcard matches a trash.
    pub(super) async fn expand_sparing_trash(&self, argument: &OsStr) -> Result<Vec<Entry>> {
        expand(&self.scope(), argument, Trash::OnlyByName).await
    }

    fn scope(&self) -> Scope<'_> {
        Scope { client: &self.client, reporter: &self.reporter, home: &self.home }
    }

    /// Like [`Shell::expand`], for commands that say nothing of missing paths. To these, `file/`
    /// names nothing and is not an error.
    pub(super) async fn expand_quietly(&self, argument: &OsStr) -> Result<Vec<Entry>> {
        match self.expand(argument).await {
            Err(failure) if failure.is(NOT_DIRECTORY) => Ok(Vec::new()),
            entries => entries,
        }
    }

    /// The entries that an argument names. If there are none, a failure has been reported.
    pub(super) async fn entries(&self, argument: &OsStr) -> Result<Vec<Entry>> {
        self.report_if_none(argument, self.expand(argument).await)
    }

    /// Like [`Shell::entries`], for commands that remove or move: no wildcard matches a trash.
    pub(super) async fn entries_sparing_trash(&self, argument: &OsStr) -> Result<Vec<Entry>> {
        self.report_if_none(argument, self.expand_sparing_trash(argument).await)
    }

    fn report_if_none(&self, argument: &OsStr, found: Result<Vec<Entry>>) -> Result<Vec<Entry>> {
        let entries = found.and_then(|entries| match entries.is_empty() {
            true => Err(Failure::at(&self.pathname(argument), NOT_FOUND)),
            false => Ok(entries),
        });
        Ok(self.check(entries)?.unwrap_or_default())
    }

    pub(super) async fn all_entries(&self, arguments: &[OsString]) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for argument in arguments {
            entries.extend(self.entries(argument).await?);
        }
        Ok(entries)
    }

    /// The entry with the attributes of what it leads to, if it is a symbolic link.
    pub(super) async fn follow(&self, mut entry: Entry) -> Result<Entry> {
        if entry.status.symlink.is_some() {
            entry.status = self.client.stat(&entry.pathname.path).await.at(&entry.pathname)?;
        }
        Ok(entry)
    }

    /// Works on many entries at once, and prints their rows and failures in order.
    pub(super) async fn apply(&self, entries: Vec<Entry>, action: &impl Action) -> Result<()> {
        let mut outcomes =
            stream::iter(entries).map(|entry| action(entry)).buffered(ENTRIES_AT_ONCE);
        while let Some(outcome) = outcomes.next().await {
            if let Some(row) = self.check(outcome)?.flatten() {
                self.printer.print(row).await?;
            }
        }
        Ok(())
    }

    /// Works on what the arguments name. Each argument is finished before the next is expanded,
    /// since in `rmdir a/b a` the second depends on the first.
    pub(super) async fn for_each(&self, arguments: &[OsString], action: impl Action) -> Result<()> {
        for argument in arguments {
            self.apply(self.entries(argument).await?, &action).await?;
        }
        Ok(())
    }

    /// Works on what the arguments lead to, and with `trees` on all that is beneath. A link that
    /// the user names is followed, but a link inside a tree is not.
    pub(super) async fn for_each_followed(
        &self,
        arguments: &[OsString],
        trees: bool,
        action: impl Action,
    ) -> Result<()> {
        match trees {
            true => self.for_each_in_trees(arguments, action).await,
            false => {
                self.for_each(arguments, async |entry| action(self.follow(entry).await?).await)
                    .await
            }
        }
    }

    /// Works on the trees that the arguments lead to.
    pub(super) async fn for_each_in_trees(
        &self,
        arguments: &[OsString],
        action: impl Action,
    ) -> Result<()> {
        for argument in arguments {
            let mut files = Vec::new();
            for entry in self.entries(argument).await? {
                match self.check(self.follow(entry).await)? {
                    Some(top) if top.status.is_dir() => {
                        self.apply(std::mem::take(&mut files), &action).await?;
                        self.apply_to_tree(top, &action).await?;
                    }
                    file => files.extend(file),
                }
            }
            self.apply(files, &action).await?;
        }
        Ok(())
    }

    /// Works on `top`, and then on all that is beneath it. A directory is listed only after the
    /// work on it, which may be what makes it readable.
    pub(super) async fn apply_to_tree(&self, top: Entry, action: &impl Action) -> Result<()> {
        let mut walk = top.status.is_dir().then(|| self.walk(top.pathname.clone()).recursive(true));
        self.apply(vec![top], action).await?;
        while let Some(walk) = &mut walk
            && let Some(entries) = walk.next().await?
        {
            self.apply(entries, action).await?;
        }
        Ok(())
    }
}
