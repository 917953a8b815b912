//! Translates the cluster's errors to the kernel's error numbers.

use fuser::Errno;
use keelfs_proto::{Error, ErrorKind};

/// The error number for a call on a name. `EIO` tells the program nothing, so its cause is logged.
pub(crate) fn of_name(error: Error) -> Errno {
    match error.kind() {
        ErrorKind::NotFound => Errno::ENOENT,
        ErrorKind::AlreadyExists => Errno::EEXIST,
        ErrorKind::NotADirectory => Errno::ENOTDIR,
        ErrorKind::IsADirectory => Errno::EISDIR,
        ErrorKind::DirectoryNotEmpty => Errno::ENOTEMPTY,
        ErrorKind::NoSuchAttribute => Errno::NO_XATTR,
        ErrorKind::PermissionDenied => Errno::EACCES,
        ErrorKind::InvalidInput => Errno::EINVAL,
        ErrorKind::NameTooLong => Errno::ENAMETOOLONG,
        ErrorKind::TooManySymlinks => Errno::ELOOP,
        ErrorKind::LimitExceeded => Errno::EFBIG,
        ErrorKind::Busy => Errno::EBUSY,
        ErrorKind::NoSpace => Errno::ENOSPC,
        ErrorKind::NameQuotaExceeded | ErrorKind::SpaceQuotaExceeded => Errno::EDQUOT,
        ErrorKind::CrossesQuotas => Errno::EXDEV,
        ErrorKind::ReadOnlySnapshot => Errno::EROFS,
        ErrorKind::HasSnapshots => Errno::ENOTEMPTY,
        ErrorKind::ReadOnly => Errno::EROFS,
        _ => {
            tracing::warn!(%error, "a call fails with EIO");
            Errno::EIO
        }
    }
}

/// The error number for a call on an inode. An inode that is gone gives `ESTALE`, which makes the
/// kernel look the path up again, if the call had one.
pub(crate) fn of_inode(error: Error) -> Errno {
    swap(Errno::ENOENT, Errno::ESTALE)(of_name(error))
}

/// Replaces one error number, for a call in which POSIX has a special number for that failure.
pub(crate) fn swap(from: Errno, to: Errno) -> impl Fn(Errno) -> Errno {
    move |errno| if errno == from { to } else { errno }
}
