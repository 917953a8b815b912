//! The one error type, the same on both sides of the wire.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use crate::wire::{Code, Empty, Failure, failure};

/// The result of a KeelFS operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed: a [kind](Error::kind) to act on and a message to show.
///
/// A message reads like `open "/a/b": No such file or directory`. A program that words its own
/// messages gets the parts from [`path`](Error::path) and [`reason`](Error::reason).
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    operand: Option<Operand>,
    /// It is boxed because every `Result` has room for an `Error`.
    operation: Option<Box<FailedOperation>>,
}

/// What is known of the operation that the message starts with.
#[derive(Clone, Debug)]
struct FailedOperation {
    path: Option<PathBuf>,
    /// The length of the reason, which is the end of the message.
    reason_bytes: usize,
}

/// One of the paths of a rename, link, concat or clone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// What is moved, linked or read, with its position among the sources of a concat.
    Source(u16),
    /// The new name, or the file that is written.
    Destination,
}

impl Operand {
    /// The source of a call that has only one.
    pub const SOURCE: Operand = Operand::Source(0);

    /// A source of a concat. No call may have as many sources as a `u16` can count.
    pub fn nth_source(position: usize) -> Operand {
        Operand::Source(position.try_into().unwrap_or(u16::MAX))
    }

    /// For `map_err`: says that a failure is the fault of this operand.
    pub fn at_fault(self) -> impl Fn(Error) -> Error + Copy {
        move |error| Error { operand: Some(self), ..error }
    }
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident => $io:ident,)*) => {
        /// What kind of failure an [`Error`] is, and so what the caller can do next.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $($(#[$doc])* $kind,)*
        }

        impl ErrorKind {
            fn code(self) -> Code {
                match self {
                    $(Self::$kind => Code::$kind,)*
                }
            }

            fn from_code(code: Code) -> Self {
                match code {
                    $(Code::$kind => Self::$kind,)*
                    Code::NotLeader => Self::Unavailable,
                }
            }

            fn io_kind(self) -> io::ErrorKind {
                match self {
                    $(Self::$kind => io::ErrorKind::$io,)*
                }
            }
        }
    };
}

kinds! {
    /// The path, or a directory on the way to it, does not exist.
    NotFound => NotFound,
    /// The name is taken.
    AlreadyExists => AlreadyExists,
    /// A directory was needed.
    NotADirectory => NotADirectory,
    /// Something other than a directory was needed.
    IsADirectory => IsADirectory,
    /// The directory still has entries.
    DirectoryNotEmpty => DirectoryNotEmpty,
    /// The inode has no extended attribute of that name.
    NoSuchAttribute => NotFound,
    /// The caller may not do this.
    PermissionDenied => PermissionDenied,
    /// The token is missing, altered, expired, revoked or from another cluster.
    Unauthenticated => PermissionDenied,
    /// The request or the configuration is wrong, and would be wrong again.
    InvalidInput => InvalidInput,
    /// A name or path is past its limit in length or depth.
    NameTooLong => InvalidFilename,
    /// Symbolic links form a loop or too long a chain.
    TooManySymlinks => InvalidInput,
    /// A size or count is past its limit.
    LimitExceeded => FileTooLarge,
    /// Another writer holds the file's lease. Try again when it has closed the file.
    Busy => ResourceBusy,
    /// The writer was silent for too long and lost its files. Open them again.
    SessionExpired => StaleNetworkFileHandle,
    /// The disks are full.
    NoSpace => StorageFull,
    /// A directory's quota allows no more names.
    NameQuotaExceeded => QuotaExceeded,
    /// A directory's quota allows no more bytes.
    SpaceQuotaExceeded => QuotaExceeded,
    /// A file cannot have names under different quotas. Copy it.
    CrossesQuotas => CrossesDevices,
    /// The cluster or the data could not be reached in time. It is safe to try again.
    Unavailable => TimedOut,
    /// A change was sent and no answer came in time. It may or may not have happened.
    OutcomeUnknown => TimedOut,
    /// Bytes failed their checksum, and no good copy could be reached.
    Corrupt => InvalidData,
    /// The other side is of a release that does not know this request or format.
    Unsupported => Unsupported,
    /// The cluster is in safe mode, and refuses changes until an operator ends that.
    ReadOnly => ReadOnlyFilesystem,
    /// The path is in a snapshot, where nothing can be changed.
    ReadOnlySnapshot => ReadOnlyFilesystem,
    /// The directory, or one beneath it, has snapshots. Delete those first.
    HasSnapshots => DirectoryNotEmpty,
    /// Anything else, such as a failing disk.
    Other => Other,
}

impl Error {
    /// Makes an error.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Error { kind, message: message.into(), operand: None, operation: None }
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The path that the operation failed on, as the caller gave it.
    ///
    /// For a rename, a hard link or a concat, it is the path at fault. It is `None` if no one path
    /// is, as in safe mode, or if the cluster did not say which: an older release does not, and nor
    /// does the answer to a call that had to be sent again.
    pub fn path(&self) -> Option<&Path> {
        self.operation.as_ref()?.path.as_deref()
    }

    /// The message without the operation and the paths in front of it.
    pub fn reason(&self) -> &str {
        match &self.operation {
            Some(operation) => &self.message[self.message.len() - operation.reason_bytes..],
            None => &self.message,
        }
    }

    /// Which path of a call with several is at fault, if that is known; see [`Error::path`].
    #[doc(hidden)]
    pub fn operand(&self) -> Option<Operand> {
        self.operand
    }

    /// Puts `operation` in front of the message, which becomes the [reason](Error::reason).
    #[doc(hidden)]
    #[must_use]
    pub fn in_operation(self, operation: impl Display, path: Option<&Path>) -> Self {
        let (path, reason_bytes) = (path.map(Path::to_owned), self.message.len());
        let failed = Some(Box::new(FailedOperation { path, reason_bytes }));
        Error { operation: failed, ..self.context(operation) }
    }

    /// Puts what was being done in front of the message.
    #[must_use]
    pub fn context(self, what: impl Display) -> Self {
        Error { message: format!("{what}: {}", self.message), ..self }
    }
}

// Hidden, since `keelfs-client` shows this type to programs and the wire is not theirs.
#[doc(hidden)]
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let operand = error.operand.map(|operand| match operand {
            Operand::Source(position) => failure::Operand::Source(position.into()),
            Operand::Destination => failure::Operand::Destination(Empty {}),
        });
        Failure { code: error.kind.code().into(), message: error.message, operand }
    }
}

#[doc(hidden)]
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = ErrorKind::from_code(failure.code());
        let operand = failure.operand.and_then(|operand| match operand {
            failure::Operand::Source(position) => position.try_into().ok().map(Operand::Source),
            failure::Operand::Destination(_) => Some(Operand::Destination),
        });
        Error { operand, ..Error::new(kind, failure.message) }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        io::Error::new(error.kind.io_kind(), error)
    }
}

/// Gives back the [`Error`] that an `io::Error` was made from, or else the nearest kind.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind as Io;
        let error = match error.downcast::<Error>() {
            Ok(ours) => return ours,
            Err(error) => error,
        };
        let kind = match error.kind() {
            Io::NotFound => ErrorKind::NotFound,
            Io::AlreadyExists => ErrorKind::AlreadyExists,
            Io::PermissionDenied => ErrorKind::PermissionDenied,
            Io::StorageFull | Io::QuotaExceeded => ErrorKind::NoSpace,
            Io::InvalidInput => ErrorKind::InvalidInput,
            Io::InvalidData => ErrorKind::Corrupt,
            Io::Unsupported => ErrorKind::Unsupported,
            // A socket with a timeout reports its expiry as `WouldBlock`.
            Io::WouldBlock => return Error::new(ErrorKind::Unavailable, "no answer in time"),
            Io::TimedOut
            | Io::ResourceBusy
            | Io::UnexpectedEof
            | Io::BrokenPipe
            | Io::NotConnected
            | Io::HostUnreachable
            | Io::NetworkUnreachable
            | Io::ConnectionRefused
            | Io::ConnectionReset
            | Io::ConnectionAborted => ErrorKind::Unavailable,
            _ => ErrorKind::Other,
        };
        Error::new(kind, error.to_string())
    }
}

/// Returns early with an [`Error`] of the given kind and a formatted message.
#[macro_export]
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)).into())
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_and_the_reason_survive_more_context_and_a_trip_through_io() {
        let error = Error::new(ErrorKind::Busy, "it has a writer");
        assert_eq!((error.path(), error.reason()), (None, "it has a writer"));
        let error = error.in_operation("open é", Some(Path::new("/é"))).context("job 7");
        let error = Error::from(io::Error::from(error));
        assert_eq!(error.to_string(), "job 7: open é: it has a writer");
        assert_eq!((error.path(), error.reason()), (Some(Path::new("/é")), "it has a writer"));
        assert!(size_of::<Error>() <= 40);
    }
}
