//! Failures: the text of an error line, advice on what to do next, and whether the command goes on.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};

use keelfs_client::{Error, ErrorKind, Status};
use keelfs_proto::paths::HOMES;

use super::pathname::Pathname;
use crate::output::printable;

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

// Scripts match on these reasons, so they are the ones that `hdfs dfs` prints. Advice goes after
// a reason, and never replaces it.
pub(super) const NOT_FOUND: &str = "No such file or directory";
pub(super) const EXISTS: &str = "File exists";
pub(super) const IS_DIRECTORY: &str = "Is a directory";
pub(super) const NOT_DIRECTORY: &str = "Is not a directory";
pub(super) const NOT_EMPTY: &str = "Directory is not empty";

/// An error line, which reads ``[`PATH': ]REASON[; ADVICE]``.
#[derive(Debug)]
pub(super) struct Failure {
    /// The path that failed, as the user would recognize it.
    path: Option<PathBuf>,
    reason: String,
    advice: Option<String>,
    pub(super) severity: Severity,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Severity {
    /// One path failed, and the others may yet succeed.
    Item,
    /// Every other path would wait as long to fail in the same way.
    Fatal,
    /// Nobody reads the output any more.
    ClosedPipe,
    /// The command line is wrong.
    Usage,
}

impl Failure {
    pub(super) fn new(reason: impl Display) -> Failure {
        let reason = printable(reason.to_string());
        Failure { path: None, reason, advice: None, severity: Severity::Item }
    }

    pub(super) fn usage(reason: impl Display) -> Failure {
        Failure::new(reason).with(Severity::Usage)
    }

    pub(super) fn at(pathname: &Pathname, reason: impl Display) -> Failure {
        let failure = Failure { path: Some(pathname.shown.clone()), ..Failure::new(reason) };
        if pathname.shown.as_os_str() == "." && pathname.path.starts_with(HOMES) {
            let home = pathname.path.display();
            return failure.advise(NOT_FOUND, format_args!("`keelfs fs mkdir -p .` makes {home}"));
        }
        failure
    }

    pub(super) fn with(self, severity: Severity) -> Failure {
        Failure { severity, ..self }
    }

    /// Adds what to do next, if the failure has this `reason` and no advice yet.
    pub(super) fn advise(self, reason: &str, advice: impl Display) -> Failure {
        if self.is(reason) && self.advice.is_none() { self.with_advice(advice) } else { self }
    }

    /// Sets what to do next, whatever the reason is, in place of any earlier advice.
    pub(super) fn with_advice(self, advice: impl Display) -> Failure {
        Failure { advice: Some(printable(advice.to_string())), ..self }
    }

    pub(super) fn is(&self, reason: &str) -> bool {
        self.reason == reason
    }

    /// The path that does not exist, as it was shown, if that is the reason for the failure.
    pub(super) fn missing_path(&self) -> Option<&Path> {
        self.path.as_deref().filter(|_| self.is(NOT_FOUND))
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(f, "`{}': ", printable(path))?;
        }
        f.write_str(&self.reason)?;
        self.advice.iter().try_for_each(|advice| write!(f, "; {advice}"))
    }
}

/// Turns the absence of a path from an error into `None`.
pub(super) fn optional(
    found: keelfs_client::Result<Status>,
) -> keelfs_client::Result<Option<Status>> {
    match found {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        found => found.map(Some),
    }
}

/// Names the path that an error is about.
pub(super) trait At<T> {
    fn at(self, pathname: &Pathname) -> Result<T>;
}

impl<T> At<T> for keelfs_client::Result<T> {
    fn at(self, pathname: &Pathname) -> Result<T> {
        use ErrorKind::*;
        self.map_err(|error| {
            let severity = match error.kind() {
                Unavailable | OutcomeUnknown | NoSpace | Unauthenticated | ReadOnly => {
                    Severity::Fatal
                }
                _ => Severity::Item,
            };
            Failure::at(pathname, reason(&error)).with(severity)
        })
    }
}

impl<T> At<T> for io::Result<T> {
    fn at(self, pathname: &Pathname) -> Result<T> {
        use io::ErrorKind::*;
        self.map_err(|error| {
            let severity = match error.kind() {
                BrokenPipe => Severity::ClosedPipe,
                StorageFull | QuotaExceeded => Severity::Fatal,
                _ => Severity::Item,
            };
            let text = error.to_string();
            let reason = text.split_once(" (os error").map_or(&*text, |(reason, _)| reason);
            Failure::at(pathname, reason).with(severity)
        })
    }
}

/// Like [`At::at`], for a read of a file's bytes. A block that cannot be reached says nothing about
/// other files, so the command goes on.
pub(super) fn reading<T>(outcome: keelfs_client::Result<T>, pathname: &Pathname) -> Result<T> {
    outcome.at(pathname).map_err(|failure| failure.with(Severity::Item))
}

/// The reason for `error`, in the words of `hdfs dfs` where that has any.
fn reason(error: &Error) -> &str {
    match error.kind() {
        ErrorKind::NotFound => NOT_FOUND,
        ErrorKind::AlreadyExists => EXISTS,
        ErrorKind::IsADirectory => IS_DIRECTORY,
        ErrorKind::NotADirectory => NOT_DIRECTORY,
        ErrorKind::DirectoryNotEmpty => NOT_EMPTY,
        _ => error.reason(),
    }
}

#[cfg(test)]
mod tests {
    use keelfs_client_core::error_context::in_context;

    use super::*;

    fn line(kind: ErrorKind, message: &str) -> (String, Severity) {
        let error = in_context(Error::new(kind, message), "append to", Path::new(r#"/": a"#));
        let failure = Err::<(), _>(error).at(&Pathname::local("a\n")).unwrap_err();
        (failure.to_string(), failure.severity)
    }

    #[test]
    fn a_line_names_its_path_once() {
        let (text, severity) = line(ErrorKind::Busy, "it has a writer");
        assert_eq!((&*text, severity), (r"`a\n': it has a writer", Severity::Item));
        assert_eq!(line(ErrorKind::NotFound, "gone").0, r"`a\n': No such file or directory");
    }

    #[test]
    fn advice_follows_only_its_own_reason() {
        let exists = Failure::at(&Pathname::local("a"), EXISTS);
        let advised = exists.advise(NOT_FOUND, "add -p").advise(EXISTS, "add -f");
        assert_eq!(advised.advise(EXISTS, "later").to_string(), "`a': File exists; add -f");
    }

    #[test]
    fn a_full_or_silent_cluster_ends_the_command() {
        assert_eq!(line(ErrorKind::NoSpace, "full").1, Severity::Fatal);
        assert_eq!(line(ErrorKind::Unavailable, "gave up").1, Severity::Fatal);
    }
}
