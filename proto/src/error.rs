//! The one error type, the same on both sides of the wire.

use std::fmt::Display;
use std::io;

use crate::wire::{Code, Failure};

/// The result of a KeelFS operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed: a [kind](Error::kind) to act on and a message to show.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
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
    /// Anything else, such as a failing disk.
    Other => Other,
}

impl Error {
    /// Makes an error.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Error { kind, message: message.into() }
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts what was being done in front of the message.
    #[must_use]
    pub fn context(self, what: impl Display) -> Self {
        Error { kind: self.kind, message: format!("{what}: {}", self.message) }
    }
}

// Hidden, since `keelfs-client` shows this type to programs and the wire is not theirs.
#[doc(hidden)]
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Failure { code: error.kind.code().into(), message: error.message }
    }
}

#[doc(hidden)]
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Error { kind: ErrorKind::from_code(failure.code()), message: failure.message }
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
