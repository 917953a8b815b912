//! From the cluster's errors to the kernel's.

use fuser::Errno;
use keelfs_proto::{Error, ErrorKind};

/// For a call about a name. The cause of an `EIO` would be lost, and so is logged.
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
        ErrorKind::ReadOnly => Errno::EROFS,
        _ => {
            tracing::warn!(%error, "a call fails with EIO");
            Errno::EIO
        }
    }
}

/// For a call about an inode. `ESTALE` makes the kernel look its path up again, if it has one.
pub(crate) fn of_inode(error: Error) -> Errno {
    swap(Errno::ENOENT, Errno::ESTALE)(of_name(error))
}

/// For a call in which POSIX has its own number for a kind of failure.
pub(crate) fn swap(usual: Errno, instead: Errno) -> impl Fn(Errno) -> Errno {
    move |errno| if errno == usual { instead } else { errno }
}
