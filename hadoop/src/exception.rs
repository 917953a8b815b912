//! Failures as Java exceptions.
//!
//! Hadoop's clients act on the exact class: they fail over on `StandbyException`, try again on
//! `RetriableException`, and rethrow most others for programs to catch by name. Each native
//! [`ErrorKind`] has a default class here. An operation for which HDFS throws another class changes
//! it with [`Exception::reclassify`].

use keelfs_proto::wire::{Code, Failure};
use keelfs_proto::{Error, ErrorKind, Operand};

pub(crate) type Result<T, E = Exception> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Exception {
    pub(crate) class: Class,
    pub(crate) message: String,
    /// The kind of the native error behind the exception, if there was one.
    pub(crate) kind: Option<ErrorKind>,
    /// Which path of a rename or a concat is at fault. An answer from the retry cache or from an
    /// older NameNode does not say.
    pub(crate) operand: Option<Operand>,
}

/// The Java classes that KeelFS throws, each named without its `Exception`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Io,
    FileNotFound,
    FileAlreadyExists,
    ParentNotDirectory,
    PathIsNotDirectory,
    PathIsNotEmptyDirectory,
    InvalidPath,
    PathComponentTooLong,
    AccessControl,
    Security,
    InvalidToken,
    NsQuotaExceeded,
    DsQuotaExceeded,
    HadoopIllegalArgument,
    IllegalArgument,
    UnsupportedOperation,
    XattrNotFound,
    Acl,
    AlreadyBeingCreated,
    RecoveryInProgress,
    LeaseExpired,
    SafeMode,
    Snapshot,
    SnapshotAccessControl,
    ReplicaNotFound,
    Standby,
    HealthCheckFailed,
    Retriable,
    RpcNoSuchMethod,
    RpcNoSuchProtocol,
    RpcServer,
    VersionMismatch,
}

impl Class {
    /// The class's full name in Java.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Class::Io => "java.io.IOException",
            Class::FileNotFound => "java.io.FileNotFoundException",
            Class::FileAlreadyExists => "org.apache.hadoop.fs.FileAlreadyExistsException",
            Class::ParentNotDirectory => "org.apache.hadoop.fs.ParentNotDirectoryException",
            Class::PathIsNotDirectory => "org.apache.hadoop.fs.PathIsNotDirectoryException",
            Class::PathIsNotEmptyDirectory => {
                "org.apache.hadoop.fs.PathIsNotEmptyDirectoryException"
            }
            Class::InvalidPath => "org.apache.hadoop.fs.InvalidPathException",
            Class::PathComponentTooLong => {
                "org.apache.hadoop.hdfs.protocol.FSLimitException$PathComponentTooLongException"
            }
            Class::AccessControl => "org.apache.hadoop.security.AccessControlException",
            Class::Security => "java.lang.SecurityException",
            Class::InvalidToken => "org.apache.hadoop.security.token.SecretManager$InvalidToken",
            Class::NsQuotaExceeded => "org.apache.hadoop.hdfs.protocol.NSQuotaExceededException",
            Class::DsQuotaExceeded => "org.apache.hadoop.hdfs.protocol.DSQuotaExceededException",
            Class::HadoopIllegalArgument => "org.apache.hadoop.HadoopIllegalArgumentException",
            Class::IllegalArgument => "java.lang.IllegalArgumentException",
            Class::UnsupportedOperation => "java.lang.UnsupportedOperationException",
            Class::XattrNotFound => "org.apache.hadoop.hdfs.protocol.XAttrNotFoundException",
            Class::Acl => "org.apache.hadoop.hdfs.protocol.AclException",
            Class::AlreadyBeingCreated => {
                "org.apache.hadoop.hdfs.protocol.AlreadyBeingCreatedException"
            }
            Class::RecoveryInProgress => {
                "org.apache.hadoop.hdfs.protocol.RecoveryInProgressException"
            }
            Class::LeaseExpired => "org.apache.hadoop.hdfs.server.namenode.LeaseExpiredException",
            Class::SafeMode => "org.apache.hadoop.hdfs.server.namenode.SafeModeException",
            Class::Snapshot => "org.apache.hadoop.hdfs.protocol.SnapshotException",
            Class::SnapshotAccessControl => {
                "org.apache.hadoop.hdfs.protocol.SnapshotAccessControlException"
            }
            Class::ReplicaNotFound => {
                "org.apache.hadoop.hdfs.server.datanode.ReplicaNotFoundException"
            }
            Class::Standby => "org.apache.hadoop.ipc.StandbyException",
            Class::HealthCheckFailed => "org.apache.hadoop.ha.HealthCheckFailedException",
            Class::Retriable => "org.apache.hadoop.ipc.RetriableException",
            Class::RpcNoSuchMethod => "org.apache.hadoop.ipc.RpcNoSuchMethodException",
            Class::RpcNoSuchProtocol => "org.apache.hadoop.ipc.RpcNoSuchProtocolException",
            Class::RpcServer => "org.apache.hadoop.ipc.RpcServerException",
            Class::VersionMismatch => "org.apache.hadoop.ipc.RPC$VersionMismatch",
        }
    }

    pub(crate) fn with_message(self, message: impl Into<String>) -> Exception {
        Exception { class: self, message: message.into(), kind: None, operand: None }
    }
}

/// Returns early with an [`Exception`] of the given class and a formatted message.
macro_rules! throw {
    ($class:ident, $($message:tt)+) => {
        return Err($crate::exception::Class::$class.with_message(format!($($message)+)))
    };
}
pub(crate) use throw;

impl Exception {
    /// Whether the exception comes from a native error of this kind.
    pub(crate) fn is(&self, kind: ErrorKind) -> bool {
        self.kind == Some(kind)
    }

    /// Whether the path leads nowhere, because a name is missing or is beneath a file.
    pub(crate) fn is_absence(&self) -> bool {
        self.is(ErrorKind::NotFound) || self.is(ErrorKind::NotADirectory)
    }

    /// Changes the class to `class` if the exception comes from a native error of this kind.
    pub(crate) fn reclassify(self, kind: ErrorKind, class: Class) -> Exception {
        if self.is(kind) { Exception { class, ..self } } else { self }
    }

    /// Puts `path` into the message of a native error. The first cases use HDFS's words, which some
    /// clients search for.
    pub(crate) fn with_path(self, path: &str) -> Exception {
        let path = sanitize(path);
        let message = match self.kind {
            None => return self,
            Some(ErrorKind::NotFound) => format!("File does not exist: {path}"),
            Some(ErrorKind::IsADirectory) => format!("Path is not a file: {path}"),
            Some(ErrorKind::AlreadyExists) => format!("{path} already exists"),
            Some(ErrorKind::NotADirectory) => {
                format!("{path}: a name on the way is not a directory")
            }
            Some(_) => format!("{}: {path}", self.message),
        };
        Exception { message, ..self }
    }
}

/// Shortens a client's text and escapes it, so that it fits in one line of a message or a log.
pub(crate) fn sanitize(text: &str) -> String {
    keelfs_proto::text::printable(String::from_iter(text.chars().take(1000)))
}

impl From<Error> for Exception {
    fn from(error: Error) -> Exception {
        let class = match error.kind() {
            ErrorKind::NotFound | ErrorKind::IsADirectory => Class::FileNotFound,
            ErrorKind::AlreadyExists => Class::FileAlreadyExists,
            ErrorKind::DirectoryNotEmpty => Class::PathIsNotEmptyDirectory,
            ErrorKind::NotADirectory | ErrorKind::PermissionDenied => Class::AccessControl,
            ErrorKind::Unauthenticated => Class::InvalidToken,
            ErrorKind::NameQuotaExceeded => Class::NsQuotaExceeded,
            ErrorKind::SpaceQuotaExceeded => Class::DsQuotaExceeded,
            ErrorKind::NoSuchAttribute => Class::XattrNotFound,
            ErrorKind::Busy => Class::AlreadyBeingCreated,
            ErrorKind::SessionExpired => Class::LeaseExpired,
            ErrorKind::ReadOnly => Class::SafeMode,
            ErrorKind::ReadOnlySnapshot => Class::SnapshotAccessControl,
            ErrorKind::HasSnapshots => Class::Snapshot,
            ErrorKind::Unavailable => Class::Retriable,
            ErrorKind::Unsupported => Class::UnsupportedOperation,
            _ => Class::Io,
        };
        Exception {
            class,
            message: error.to_string(),
            kind: Some(error.kind()),
            operand: error.operand(),
        }
    }
}

impl From<Failure> for Exception {
    fn from(failure: Failure) -> Exception {
        match failure.code() {
            Code::NotLeader => Class::Standby.with_message(failure.message),
            _ => Error::from(failure).into(),
        }
    }
}

impl From<prost::DecodeError> for Exception {
    fn from(error: prost::DecodeError) -> Exception {
        Class::RpcServer.with_message(format!("the request is malformed: {error}"))
    }
}

/// `None` if a name on the path is missing. A path beneath a file stays an error.
pub(crate) fn missing_as_none<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is(ErrorKind::NotFound) => Ok(None),
        result => result.map(Some),
    }
}

/// `None` if a name on the path is missing, or if the path is beneath a file.
pub(crate) fn absent_as_none<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_absence() => Ok(None),
        result => result.map(Some),
    }
}
