//! A local file under a temporary name, which is removed unless the file is published.

use std::fs::{self, File, FileTimes, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use keelfs_distcp::{LocalFile, Rights};
use rustix::io::Errno;
use tempfile::{Builder, TempPath};
use tokio::sync::{RwLock, RwLockReadGuard};

use super::kept::{Kept, Warnings, xattr_loss};
use super::local::Local;
use super::store::PORTABLE_BITS;
use super::stream::{Output, blocking};
use crate::fs::failure::{At, Result};
use crate::fs::pathname::Pathname;

/// Every draft holds this for reading, also while it is on the blocking pool.
static DRAFTS: RwLock<()> = RwLock::const_new(());

/// Waits until every draft is published or removed, so that an interrupted command leaves none.
pub(in crate::fs) async fn drafts_gone() {
    drop(DRAFTS.write().await);
}

pub(in crate::fs) struct Draft {
    pathname: Pathname,
    overwrite: bool,
    kept: Kept,
    file: Arc<File>,
    temporary: TempPath,
    /// Last, so that it is dropped after the name is gone.
    _alive: RwLockReadGuard<'static, ()>,
}

impl Draft {
    /// Unless rights are `kept`, it will have those of [`Rights::of_copy`] for `mode`.
    pub(in crate::fs) async fn create(
        local: Local,
        pathname: &Pathname,
        mode: u32,
        overwrite: bool,
        mut kept: Kept,
    ) -> Result<Draft> {
        let (owned, _alive) = (pathname.clone(), DRAFTS.read().await);
        let create = move || {
            let rights =
                |path: &Path| io::Result::Ok(LocalFile::Named(path).rights(&path.metadata()?)?.0);
            let is_replacing = check_replaceable(&owned.path, overwrite)?;
            // Otherwise the kernel gets them right. Extended attributes need the right to write.
            if kept.rights.is_none() && (is_replacing || !kept.xattrs.is_empty()) {
                let old = is_replacing.then(|| rights(&owned.path)).transpose()?;
                let directory = rights(&owned.parent().path)?;
                kept.rights = Some(Rights::of_copy(mode, local.umask, &directory, old.as_ref()));
            }
            // A private file must not be open to others while it is being written.
            let mode = if kept.rights.is_some() { 0o600 } else { mode };
            let open =
                |path: &Path| File::options().write(true).create_new(true).mode(mode).open(path);
            let (file, temporary) = names().make_in(owned.parent().path, open)?.into_parts();
            Ok(Draft { pathname: owned, overwrite, kept, file: file.into(), temporary, _alive })
        };
        blocking(create).await.at(pathname)
    }

    pub(in crate::fs) fn output(&self) -> Output {
        Output::new(&self.pathname, self.file.clone())
    }

    /// Syncs the file and gives it its name. The caller syncs the directory.
    pub(in crate::fs) async fn publish(self) -> Result<Warnings> {
        let pathname = self.pathname.clone();
        let publish = move || {
            // All of it moves here, so that `_alive` lasts until the rename is over.
            let draft = self;
            let warnings = settle(&draft.file, draft.kept)?;
            draft.file.sync_all()?;
            rename(draft.temporary, &draft.pathname.path, draft.overwrite).map(|()| warnings)
        };
        blocking(publish).await.at(&pathname)
    }
}

/// Makes a symbolic link, which replaces what has the name in one step.
pub(super) async fn link(pathname: &Pathname, target: &Path, overwrite: bool) -> Result<()> {
    let (owned, target, alive) = (pathname.clone(), target.to_owned(), DRAFTS.read().await);
    let link = move || {
        let _alive = alive;
        check_replaceable(&owned.path, overwrite)?;
        let link = |path: &Path| std::os::unix::fs::symlink(&target, path);
        rename(names().make_in(owned.parent().path, link)?.into_temp_path(), &owned.path, overwrite)
    };
    blocking(link).await.at(pathname)
}

/// Gives a file or directory its attributes.
pub(super) fn settle(file: &File, kept: Kept) -> io::Result<Warnings> {
    let (local, mut warnings) = (LocalFile::Open(file), Warnings::new());
    let cannot_hold = |error: &io::Error| error.kind() == io::ErrorKind::Unsupported;
    for (name, value) in &kept.xattrs {
        match local.set_xattr(name, Some(value)) {
            Err(error) if cannot_hold(&error) => warnings.push(xattr_loss(name, error)),
            set => set?,
        }
    }
    if let Some((modified, accessed)) = kept.times {
        file.set_times(FileTimes::new().set_modified(modified).set_accessed(accessed))?;
    }
    if let Some(rights) = kept.rights {
        let mut rights = rights.with_mode(rights.mode() & PORTABLE_BITS);
        // Also without an ACL of its own, since it may have inherited one.
        let is_directory = file.metadata()?.is_dir();
        match rights.require_same_on_linux().and_then(|()| local.set_acl(&rights, is_directory)) {
            Err(error) if cannot_hold(&error) => {
                warnings.push(rights.loss(error));
                rights = Rights::plain(rights.narrowed());
                local.set_acl(&rights, is_directory)?;
            }
            set => set?,
        }
        file.set_permissions(Permissions::from_mode(rights.mode()))?;
    }
    Ok(warnings)
}

/// The name is not made from the final one, which may be as long as a name can be.
fn names() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(".keelfs-").suffix(".tmp").rand_bytes(10);
    builder
}

/// Fails before any byte is moved. Only a file or a link is ever replaced, never a device.
/// Returns whether a file will be.
fn check_replaceable(path: &Path, overwrite: bool) -> io::Result<bool> {
    match fs::symlink_metadata(path) {
        Ok(old) if old.is_dir() => Err(Errno::ISDIR.into()),
        Ok(old) if overwrite && (old.is_file() || old.is_symlink()) => Ok(old.is_file()),
        Ok(_) => Err(Errno::EXIST.into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

fn rename(temporary: TempPath, path: &Path, overwrite: bool) -> io::Result<()> {
    let renamed =
        if overwrite { temporary.persist(path) } else { temporary.persist_noclobber(path) };
    renamed.map_err(|failed| failed.error)
}
