//! Drafts: how the in-process copy makes a local file appear whole or not at all.
//!
//! A draft is a file under a temporary name in the directory of its final name. Publishing it sets
//! its attributes, syncs it and renames it. A draft that is dropped, after an error or Ctrl-C, is
//! removed, so the file that it would have replaced stays as it was.

use std::fs::{self, File, FileTimes, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keelfs_client_core::Timestamp;
use rustix::io::Errno;
use tempfile::{Builder, TempPath};
use tokio::sync::{RwLock, RwLockReadGuard};

use super::contents::blocking;
use super::new_file::{KeptAttributes, NewFile, Warnings};
use crate::entry::parent_dir;
use crate::local_file::LocalFile;
use crate::rights::{PORTABLE_BITS, Rights};
use crate::wire::{FileAttributes, Warning};

/// The lock through which `drafts_gone` waits for all drafts. Every draft holds it for reading,
/// also while the draft is on the blocking pool.
static DRAFTS: RwLock<()> = RwLock::const_new(());

/// Waits until every draft is published or removed, so that an interrupted command leaves none.
pub async fn drafts_gone() {
    drop(DRAFTS.write().await);
}

/// A local file that is being written under a temporary name.
pub struct Draft {
    path: PathBuf,
    overwrite: bool,
    kept: KeptAttributes,
    file: Arc<File>,
    temporary: TempPath,
    /// This field comes last, so that the guard is dropped after the temporary name is removed.
    _alive: RwLockReadGuard<'static, ()>,
}

impl Draft {
    /// Starts a file that will replace whatever file has the name `path`, with the rights that a
    /// copy gets for `mode`.
    pub async fn replacing(path: &Path, mode: u32, umask: u32) -> io::Result<Draft> {
        let new = NewFile { mode, overwrite: true, kept: KeptAttributes::default() };
        Draft::create(path, new, umask).await
    }

    pub(super) async fn create(path: &Path, new: NewFile, umask: u32) -> io::Result<Draft> {
        let NewFile { mode, overwrite, mut kept } = new;
        let (owned, _alive) = (path.to_owned(), DRAFTS.read().await);
        let create = move || {
            let rights =
                |path: &Path| io::Result::Ok(LocalFile::Named(path).rights(&path.metadata()?)?.0);
            let is_replacing = check_replaceable(&owned, overwrite)?;
            // For a new name, the kernel applies the umask or the default ACL by itself. The rights
            // must be worked out here only to replace a file, or if the draft has to stay writable
            // until its extended attributes are set.
            if kept.rights.is_none() && (is_replacing || !kept.xattrs.is_empty()) {
                let old = is_replacing.then(|| rights(&owned)).transpose()?;
                let directory = rights(parent_dir(&owned))?;
                kept.rights = Some(Rights::of_copy(mode, umask, &directory, old.as_ref()));
            }
            // A private file must not be open to others while it is being written.
            let mode = if kept.rights.is_some() { 0o600 } else { mode };
            let open =
                |path: &Path| File::options().write(true).create_new(true).mode(mode).open(path);
            let (file, temporary) = draft_names().make_in(parent_dir(&owned), open)?.into_parts();
            Ok(Draft { path: owned, overwrite, kept, file: file.into(), temporary, _alive })
        };
        blocking(create).await
    }

    /// The file to write the bytes to.
    pub fn file(&self) -> Arc<File> {
        self.file.clone()
    }

    /// Syncs the file and gives it its name. The caller syncs the directory.
    pub async fn publish(self) -> io::Result<Vec<String>> {
        let publish = move || {
            // The whole draft moves into the closure, so that `_alive` lasts until the rename is
            // over.
            let draft = self;
            let warnings = set_kept_attributes(&draft.file, draft.kept)?;
            draft.file.sync_all()?;
            rename(draft.temporary, &draft.path, draft.overwrite).map(|()| warnings)
        };
        blocking(publish).await
    }
}

/// Makes a symbolic link, which replaces what has the name in one step.
pub(super) async fn link(path: &Path, target: &Path, overwrite: bool) -> io::Result<()> {
    let (owned, target, alive) = (path.to_owned(), target.to_owned(), DRAFTS.read().await);
    let link = move || {
        let _alive = alive;
        check_replaceable(&owned, overwrite)?;
        let link = |path: &Path| std::os::unix::fs::symlink(&target, path);
        rename(draft_names().make_in(parent_dir(&owned), link)?.into_temp_path(), &owned, overwrite)
    };
    blocking(link).await
}

/// Gives an open file or directory its kept attributes. Owners are never set, and so neither are
/// the set-id bits. This differs from the job's `set_attributes` on purpose: a draft lies in a
/// directory that others may write to, so it is changed by descriptor and not by path.
pub(super) fn set_kept_attributes(file: &File, kept: KeptAttributes) -> io::Result<Warnings> {
    let (local, mut warnings) = (LocalFile::Open(file), Warnings::new());
    let cannot_hold = |error: &io::Error| error.kind() == io::ErrorKind::Unsupported;
    for (name, value) in &kept.xattrs {
        match local.set_xattr(name, Some(value)) {
            Err(error) if cannot_hold(&error) => warnings.push(Warning::of_xattr(name, error).text),
            set => set?,
        }
    }
    if let FileAttributes { modified: Some(modified), accessed: Some(accessed), .. } =
        kept.times_and_owners
    {
        let (modified, accessed) = (Timestamp(modified).into(), Timestamp(accessed).into());
        file.set_times(FileTimes::new().set_modified(modified).set_accessed(accessed))?;
    }
    if let Some(rights) = kept.rights {
        let mut rights = rights.with_mode(rights.mode() & PORTABLE_BITS);
        // The ACL is set even if the source has none, since the copy may have inherited one.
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

/// Makes temporary names. They do not include the final name, which may be as long as a name can
/// be.
fn draft_names() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(".keelfs-").suffix(".tmp").rand_bytes(10);
    builder
}

/// Checks, before any byte is moved, that the name is free or may be replaced. Only a file or a
/// link is ever replaced, never a device. Returns whether a file will be replaced.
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
