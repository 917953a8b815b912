//! What went wrong, in the words of an error line, and whether the command can go on.

use std::fmt::{self, Display};
use std::io::{self, Write};

use keelfs_client::{Error, ErrorKind};
use keelfs_proto::paths::HOMES;

use super::place::Place;
use crate::output::printable;

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

// Scripts match on these, so they are the ones that `hdfs dfs` prints.
pub(super) const NOT_FOUND: &str = "No such file or directory";
pub(super) const EXISTS: &str = "File exists";
pub(super) const IS_DIRECTORY: &str = "Is a directory";
pub(super) const NOT_DIRECTORY: &str = "Is not a directory";
const NOT_EMPTY: &str = "Directory is not empty";

#[derive(Debug)]
pub(super) struct Failure {
    text: String,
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
    pub(super) fn new(text: impl Display) -> Failure {
        Failure { text: printable(text.to_string()), severity: Severity::Item }
    }

    pub(super) fn usage(text: impl Display) -> Failure {
        Failure::new(text).with(Severity::Usage)
    }

    pub(super) fn at(place: &Place, reason: impl Display) -> Failure {
        let is_home = place.shown.as_os_str() == "." && place.path.starts_with(HOMES);
        if is_home && reason.to_string() == NOT_FOUND {
            let home = printable(&place.path);
            return Failure::new(format!("`.': {NOT_FOUND}; `keelfs fs mkdir -p .` makes {home}"));
        }
        Failure::new(format_args!("`{}': {reason}", printable(&place.shown)))
    }

    pub(super) fn with(self, severity: Severity) -> Failure {
        Failure { severity, ..self }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Writes an error line.
pub(super) fn complain(command: &str, text: impl Display) {
    // With standard error gone, the exit code is all that is left to tell.
    let _ = io::stderr().write_all(format!("{command}: {text}\n").as_bytes());
}

/// Names the path that an error is about.
pub(super) trait At<T> {
    fn at(self, place: &Place) -> Result<T>;
}

impl<T> At<T> for keelfs_client::Result<T> {
    fn at(self, place: &Place) -> Result<T> {
        use ErrorKind::*;
        self.map_err(|error| {
            let severity = match error.kind() {
                Unavailable | OutcomeUnknown | NoSpace | Unauthenticated | ReadOnly => {
                    Severity::Fatal
                }
                _ => Severity::Item,
            };
            Failure::at(place, reason(&error)).with(severity)
        })
    }
}

impl<T> At<T> for io::Result<T> {
    fn at(self, place: &Place) -> Result<T> {
        use io::ErrorKind::*;
        self.map_err(|error| {
            let severity = match error.kind() {
                BrokenPipe => Severity::ClosedPipe,
                StorageFull | QuotaExceeded => Severity::Fatal,
                _ => Severity::Item,
            };
            let text = error.to_string();
            let reason = text.split_once(" (os error").map_or(&*text, |(reason, _)| reason);
            Failure::at(place, reason).with(severity)
        })
    }
}

/// For a read of a file's bytes: a block that is out of reach says nothing about other files.
pub(super) fn reading<T>(outcome: keelfs_client::Result<T>, place: &Place) -> Result<T> {
    outcome.at(place).map_err(|failure| failure.with(Severity::Item))
}

/// The message of `error` without the operation and the quoted path in front of it.
fn reason(error: &Error) -> String {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::NotFound => NOT_FOUND,
        ErrorKind::AlreadyExists => EXISTS,
        ErrorKind::IsADirectory => IS_DIRECTORY,
        ErrorKind::NotADirectory => NOT_DIRECTORY,
        ErrorKind::DirectoryNotEmpty => NOT_EMPTY,
        _ => {
            let mut ends = message.match_indices("\": ").map(|(end, _)| end);
            let end = ends.find(|end| !message[..*end].ends_with('\\'));
            end.map_or(&*message, |end| &message[end + 3..])
        }
    }
    .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(kind: ErrorKind, message: &str) -> (String, Severity) {
        let failure = Err::<(), _>(Error::new(kind, message)).at(&Place::local("a\n")).unwrap_err();
        (failure.to_string(), failure.severity)
    }

    #[test]
    fn a_line_names_its_path_once() {
        let (text, severity) = line(ErrorKind::Busy, r#"append to "/\": a": it has a writer"#);
        assert_eq!((&*text, severity), (r"`a\n': it has a writer", Severity::Item));
        assert_eq!(line(ErrorKind::NotFound, "gone").0, r"`a\n': No such file or directory");
    }

    #[test]
    fn a_full_or_silent_cluster_ends_the_command() {
        assert_eq!(line(ErrorKind::NoSpace, "full").1, Severity::Fatal);
        assert_eq!(line(ErrorKind::Unavailable, "gave up").1, Severity::Fatal);
    }
}
