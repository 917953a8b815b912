//! A local file under a temporary name, which is removed unless the file is published.

use std::fs::{self, File, FileTimes, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use rustix::io::Errno;
use tempfile::{Builder, TempPath};
use tokio::sync::{RwLock, RwLockReadGuard};

use super::store::{Kept, PORTABLE_BITS, no_more_open};
use super::stream::{Output, blocking};
use crate::fs::failure::{At, Result};
use crate::fs::place::Place;

/// Every draft holds this for reading, also while it is on the blocking pool.
static DRAFTS: RwLock<()> = RwLock::const_new(());

/// Waits until every draft is published or removed, so that an interrupted command leaves none.
pub(in crate::fs) async fn drafts_gone() {
    drop(DRAFTS.write().await);
}

pub(in crate::fs) struct Draft {
    place: Place,
    overwrite: bool,
    kept: Option<Kept>,
    file: Arc<File>,
    temporary: TempPath,
    /// Last, so that it is dropped after the name is gone.
    _alive: RwLockReadGuard<'static, ()>,
}

impl Draft {
    /// The kernel takes the umask from `mode`.
    pub(in crate::fs) async fn create(
        place: &Place,
        mode: u32,
        overwrite: bool,
        kept: Option<Kept>,
    ) -> Result<Draft> {
        let (owned, _alive) = (place.clone(), DRAFTS.read().await);
        let create = move || {
            let old_mode = check_replaceable(&owned.path, overwrite)?;
            // A private file must not be open to others while it is being written.
            let mode =
                if kept.is_some() { 0o600 } else { no_more_open(mode, old_mode.unwrap_or(mode)) };
            let open =
                |path: &Path| File::options().write(true).create_new(true).mode(mode).open(path);
            let (file, temporary) = names().make_in(owned.parent().path, open)?.into_parts();
            Ok(Draft { place: owned, overwrite, kept, file: file.into(), temporary, _alive })
        };
        blocking(create).await.at(place)
    }

    pub(in crate::fs) fn output(&self) -> Output {
        Output::new(&self.place, self.file.clone())
    }

    /// Syncs the file and gives it its name. The caller syncs the directory.
    pub(in crate::fs) async fn publish(self) -> Result<()> {
        let place = self.place.clone();
        let publish = move || {
            // All of it moves here, so that `_alive` lasts until the rename is over.
            let draft = self;
            settle(&draft.file, draft.kept)?;
            rename(draft.temporary, &draft.place.path, draft.overwrite)
        };
        blocking(publish).await.at(&place)
    }
}

/// Makes a symbolic link, which replaces what has the name in one step.
pub(super) async fn link(place: &Place, target: &Path, overwrite: bool) -> Result<()> {
    let (owned, target, alive) = (place.clone(), target.to_owned(), DRAFTS.read().await);
    let link = move || {
        let _alive = alive;
        check_replaceable(&owned.path, overwrite)?;
        let link = |path: &Path| std::os::unix::fs::symlink(&target, path);
        rename(names().make_in(owned.parent().path, link)?.into_temp_path(), &owned.path, overwrite)
    };
    blocking(link).await.at(place)
}

/// Gives a file or directory its attributes, and syncs it.
pub(super) fn settle(file: &File, kept: Option<Kept>) -> io::Result<()> {
    if let Some(Kept { mode, modified, accessed, .. }) = kept {
        file.set_times(FileTimes::new().set_modified(modified).set_accessed(accessed))?;
        file.set_permissions(Permissions::from_mode(mode & PORTABLE_BITS))?;
    }
    file.sync_all()
}

/// The name is not made from the final one, which may be as long as a name can be.
fn names() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(".keelfs-").suffix(".tmp").rand_bytes(10);
    builder
}

/// Fails before any byte is moved. Only a file or a link is ever replaced, never a device.
/// Returns the mode of a file that will be.
fn check_replaceable(path: &Path, overwrite: bool) -> io::Result<Option<u32>> {
    match fs::symlink_metadata(path) {
        Ok(old) if old.is_dir() => Err(Errno::ISDIR.into()),
        Ok(old) if overwrite && (old.is_file() || old.is_symlink()) => {
            Ok(old.is_file().then(|| old.permissions().mode()))
        }
        Ok(_) => Err(Errno::EXIST.into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn rename(temporary: TempPath, path: &Path, overwrite: bool) -> io::Result<()> {
    let renamed =
        if overwrite { temporary.persist(path) } else { temporary.persist_noclobber(path) };
    renamed.map_err(|failed| failed.error)
}
