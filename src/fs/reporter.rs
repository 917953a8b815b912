//! Writing error lines, and remembering that a command has failed while it goes on with other
//! paths.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::failure::{Failure, Result, Severity};

pub(super) struct Reporter {
    /// The name that starts each error line.
    command: &'static str,
    failed: Cell<bool>,
    /// The paths that were reported as missing, in the form in which they were shown.
    missing: RefCell<HashSet<PathBuf>>,
}

impl Reporter {
    pub(super) fn new(command: &'static str) -> Reporter {
        Reporter { command, failed: Cell::new(false), missing: RefCell::default() }
    }

    /// Prints the failure of one path, so that the command can go on. A failure that must end the
    /// command is returned instead.
    pub(super) fn report(&self, failure: Failure) -> Result<()> {
        if failure.severity != Severity::Item {
            return Err(failure);
        }
        self.missing.borrow_mut().extend(failure.missing_path().map(Path::to_owned));
        self.warn(&failure);
        self.fail();
        Ok(())
    }

    /// The value, or `None` once the failure has been [reported](Reporter::report).
    pub(super) fn check<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        outcome.map(Some).or_else(|failure| self.report(failure).map(|()| None))
    }

    /// Prints a line on standard error, and leaves the exit code as it is.
    pub(super) fn warn(&self, text: impl Display) {
        // If standard error is closed, the exit code is the only way left to tell of a failure.
        let _ = io::stderr().write_all(format!("{}: {text}\n", self.command).as_bytes());
    }

    /// Makes the exit code 1 without printing anything.
    pub(super) fn fail(&self) {
        self.failed.set(true);
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failed.get()
    }

    pub(super) fn was_missing(&self, shown: &Path) -> bool {
        self.missing.borrow().contains(shown)
    }
}
