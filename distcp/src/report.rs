//! What has become of each file, and the totals.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use keelfs_client::Error;
use keelfs_job_protocol::ids::as_path;

use crate::store::Stores;
use crate::store::access::Access;
use crate::wire::{Action, Item, Origin, Outcome, Warning};

/// What has become of one path.
#[derive(Default)]
pub struct Event {
    pub action: Action,
    pub source: Option<OsString>,
    pub target: OsString,
    /// The length, for a file or a link that was found in a source.
    pub bytes: Option<u64>,
    pub error: Option<String>,
    /// A writer had the source open, so the copy may lack its end.
    pub is_open: bool,
    pub warnings: Vec<String>,
    /// Where a deleted entry is in the trash.
    pub trash: Option<OsString>,
}

/// A number of files and links, and their bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Amount {
    pub files: u64,
    pub bytes: u64,
}

impl Amount {
    fn add(&mut self, item: &Item) {
        self.files += 1;
        self.bytes += item.entry().length;
    }
}

/// The counts of a whole copy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub found: Amount,
    pub copied: Amount,
    pub skipped: Amount,
    pub failed: Amount,
    pub directories: u64,
    pub deleted: u64,
    pub renamed: u64,
    /// Failures of directories and of deletions.
    pub other_failures: u64,
    /// How many of the copied or skipped files were open for writing.
    pub open: u64,
    /// Files, directories and filters with a warning.
    pub warned: u64,
    /// How many of the paths with a warning lack an ACL or an extended attribute that was to be
    /// kept.
    pub lacking: u64,
}

impl Totals {
    /// The files of which nothing is known, because the job did not reach its end.
    pub fn unconfirmed(&self) -> Amount {
        let rest = |of: fn(&Amount) -> u64| {
            of(&self.found) - of(&self.copied) - of(&self.skipped) - of(&self.failed)
        };
        Amount { files: rest(|amount| amount.files), bytes: rest(|amount| amount.bytes) }
    }

    pub fn failures(&self) -> u64 {
        self.failed.files + self.other_failures
    }
}

/// Counts each event, and hands it to the caller.
pub(crate) struct Report<'a> {
    stores: &'a Stores,
    access: &'a Access,
    tell: RefCell<&'a mut dyn FnMut(&Event)>,
    totals: Cell<Totals>,
    /// The targets that have failed since [`Report::watch_failures`].
    failed: RefCell<Option<Vec<PathBuf>>>,
    /// The first directory that a dry run would have made.
    lacking_directory: OnceCell<PathBuf>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(
        stores: &'a Stores,
        access: &'a Access,
        tell: &'a mut dyn FnMut(&Event),
    ) -> Report<'a> {
        Report {
            stores,
            access,
            tell: tell.into(),
            totals: Cell::default(),
            failed: None.into(),
            lacking_directory: OnceCell::new(),
        }
    }

    pub(crate) fn totals(&self) -> Totals {
        self.totals.get()
    }

    pub(crate) fn watch_failures(&self) {
        self.failed.replace(Some(Vec::new()));
    }

    pub(crate) fn has_failure_within(&self, top: &Path) -> bool {
        self.failed.borrow().iter().flatten().any(|path| path.starts_with(top))
    }

    pub(crate) fn found(&self, item: &Item) {
        self.count(|totals| totals.found.add(item));
    }

    pub(crate) fn found_directory(&self) {
        self.count(|totals| totals.directories += 1);
    }

    pub(crate) fn would_make_directory(&self, path: &Path) {
        self.lacking_directory.get_or_init(|| path.into());
    }

    pub(crate) fn lacking_directory(&self) -> Option<&PathBuf> {
        self.lacking_directory.get()
    }

    pub(crate) fn outcome(&self, outcome: Outcome) {
        let (action, item) = (outcome.action(), outcome.item.unwrap_or_default());
        self.count(|totals| match action {
            Action::Copied => totals.copied.add(&item),
            Action::Skipped => totals.skipped.add(&item),
            _ => totals.failed.add(&item),
        });
        self.count(|totals| totals.open += u64::from(outcome.is_open));
        if action == Action::Failed {
            self.note_failure(as_path(&item.to));
        }
        let warnings = self.count_warnings(outcome.warnings);
        let error = (action == Action::Failed).then_some(outcome.error);
        let (source, bytes) = (Some(self.stores.address(item.origin())), Some(item.entry().length));
        self.tell.borrow_mut()(&Event {
            action,
            source,
            target: self.target(as_path(&item.to)),
            bytes,
            error,
            is_open: outcome.is_open,
            warnings,
            trash: None,
        });
    }

    /// Reports a file that fails before any task gets it.
    pub(crate) fn refused(&self, item: Item, error: &Error) {
        self.found(&item);
        self.outcome(Outcome {
            item: Some(item),
            error: self.access.redact(error),
            ..Outcome::default()
        });
    }

    pub(crate) fn deleted(&self, path: &Path, trash: Option<&Path>) {
        self.count(|totals| totals.deleted += 1);
        self.tell.borrow_mut()(&Event {
            action: Action::Deleted,
            target: self.target(path),
            trash: trash.map(|path| self.target(path)),
            ..Event::default()
        });
    }

    /// Reports a rename within the target.
    pub(crate) fn renamed(&self, old: &Path, new: &Path) {
        self.count(|totals| totals.renamed += 1);
        self.tell.borrow_mut()(&Event {
            action: Action::Renamed,
            source: Some(self.target(old)),
            target: self.target(new),
            ..Event::default()
        });
    }

    pub(crate) fn warn_of_directory(&self, from: &Origin, to: &Path, warnings: Vec<Warning>) {
        self.warn(Some(self.stores.address(from)), self.target(to), warnings);
    }

    pub(crate) fn warn(&self, source: Option<OsString>, target: OsString, warnings: Vec<Warning>) {
        if !warnings.is_empty() {
            let warnings = self.count_warnings(warnings);
            let event =
                Event { action: Action::Warned, source, target, warnings, ..Event::default() };
            self.tell.borrow_mut()(&event);
        }
    }

    pub(crate) fn other_failure(&self, from: Option<&Origin>, to: &Path, error: &Error) {
        self.count(|totals| totals.other_failures += 1);
        self.note_failure(to);
        let (source, error) =
            (from.map(|from| self.stores.address(from)), Some(self.access.redact(error)));
        self.tell.borrow_mut()(&Event {
            action: Action::Failed,
            source,
            target: self.target(to),
            error,
            ..Event::default()
        });
    }

    fn note_failure(&self, to: &Path) {
        self.failed.borrow_mut().iter_mut().for_each(|failed| failed.push(to.into()));
    }

    fn count_warnings(&self, warnings: Vec<Warning>) -> Vec<String> {
        self.count(|totals| {
            totals.warned += u64::from(!warnings.is_empty());
            totals.lacking += u64::from(warnings.iter().any(|warning| warning.is_loss));
        });
        warnings.into_iter().map(|warning| warning.text).collect()
    }

    fn target(&self, path: &Path) -> OsString {
        self.stores.system(0).address(path)
    }

    fn count(&self, change: impl FnOnce(&mut Totals)) {
        let mut totals = self.totals.get();
        change(&mut totals);
        self.totals.set(totals);
    }
}
