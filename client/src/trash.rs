//! Moving things to the caller's trash, and emptying it. The core's `trash` module has the layout.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use keelfs_client_core::error_context::doing;
use keelfs_client_core::trash::{self, CURRENT};
use keelfs_client_core::{Rename, RenameMode, Target};
use keelfs_os::clock;
use keelfs_proto::paths::{TRASH_DIR, home};
use keelfs_proto::{Error, ErrorKind, Operand, Result, fail};

use crate::client::Client;

const HINT: &str = "; `rm -skipTrash` deletes it for good";
/// The most attempts to move something to the trash. A further attempt is needed only after a race
/// with another remover, or with the trash emptier.
const TRIES_MAX: usize = 100;

impl Client {
    /// The least time for which the trash keeps things, or `None` if the cluster has no trash.
    pub fn trash_lifetime(&self) -> Option<Duration> {
        self.core().defaults().trash_lifetime
    }

    /// The path of the caller's trash directory.
    pub fn trash_dir(&self) -> PathBuf {
        home(self.user()).join(TRASH_DIR)
    }

    /// Moves a file or a tree to the caller's trash, and returns its new path. The caller needs the
    /// same permissions as for removing it. Until it expires, a rename brings it back.
    pub async fn move_to_trash(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        self.move_to_trash_as(path.as_ref(), path.as_ref()).await
    }

    /// Like [`Client::move_to_trash`], but files `path` in the trash as if it had come from
    /// `old_path`. Use this for something that was just renamed aside, so that its owner finds it
    /// under the original name.
    pub async fn move_to_trash_as(&self, path: &Path, old_path: &Path) -> Result<PathBuf> {
        let trash = self.trash_dir();
        doing("move to the trash", path, async {
            let (from, plain) = (Target::named(path)?, without_dots(old_path));
            if trash.starts_with(Path::new("/").join(&plain)) {
                fail!(InvalidInput, "it holds the trash, and so cannot go there{HINT}");
            }
            let mut to = trash.join(CURRENT).join(&plain);
            for _ in 0..TRIES_MAX {
                let made = self.create_dir_all(to.parent().unwrap_or(&to), 0o700).await;
                if made.as_ref().is_err_and(|error| is_obstacle(error.kind())) {
                    to = self.around_obstacle(&to, &trash).await?;
                    continue;
                }
                made.map_err(no_room)?;
                let rename = Rename::new(from.clone(), Target::named(&to)?, RenameMode::NoReplace);
                match self.namenode().rename(Rename { to_trash: true, ..rename }).await {
                    Ok(()) => return Ok(to),
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => to = stamped(&to),
                    // The emptier has taken away the directory that was just made.
                    Err(error) if self.lacks_destination(&error, path).await => {}
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::NameQuotaExceeded | ErrorKind::SpaceQuotaExceeded
                        ) =>
                    {
                        return Err(no_room(error));
                    }
                    Err(error) => return Err(error),
                }
            }
            fail!(Busy, "the trash keeps changing")
        })
        .await
    }

    /// Whether a rename of `source` failed because the destination's directory is missing.
    async fn lacks_destination(&self, error: &Error, source: &Path) -> bool {
        error.kind() == ErrorKind::NotFound
            && match error.operand() {
                Some(operand) => operand == Operand::Destination,
                None => self.symlink_stat(source).await.is_ok(),
            }
    }

    /// Returns `to` with a timestamp added to the first of its ancestors that is not a directory,
    /// as when a file of that name was moved to the trash earlier.
    async fn around_obstacle(&self, to: &Path, trash: &Path) -> Result<PathBuf> {
        for above in Vec::from_iter(to.ancestors().skip(1)).into_iter().rev() {
            if self.symlink_stat(above).await.is_ok_and(|status| !status.is_dir())
                && above.starts_with(trash)
            {
                if above == trash || above == trash.join(CURRENT) {
                    fail!(NotADirectory, "{above:?} is not a directory");
                }
                return Ok(stamped(above).join(to.strip_prefix(above).expect("it is an ancestor")));
            }
        }
        Ok(to.into())
    }

    /// Empties the trash directory `trash` of what has expired. Trashed items gather for `period`,
    /// are then set aside together in a directory, and are deleted `lifetime` later. Symbolic links
    /// are not followed. Returns how many such directories were deleted.
    pub async fn expire_trash(
        &self,
        trash: impl AsRef<Path>,
        period: Duration,
        lifetime: Duration,
    ) -> Result<usize> {
        trash::expire(self.core(), trash.as_ref(), period, lifetime, |_| true).await
    }
}

/// Says that an error concerns the trash, and not the path that was to be removed.
fn no_room(error: Error) -> Error {
    Error::new(error.kind(), format!("the trash cannot take it ({error}){HINT}"))
}

fn is_obstacle(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::NotADirectory | ErrorKind::AlreadyExists)
}

/// The path from the root, so that `..` cannot lead out of the trash.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => _ = plain.pop(),
            _ => {}
        }
    }
    plain
}

/// Appends the time to the last name, as Hadoop does when the trash has that name already.
fn stamped(path: &Path) -> PathBuf {
    let stamp = clock::since_epoch().as_millis().to_string();
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let kept = &name[..name.len().min(keelfs_proto::limits::NAME_BYTES_MAX - stamp.len())];
    let name: OsString = crate::types::os_string(&[kept, stamp.as_bytes()].concat());
    path.with_file_name(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_out_of_the_trash() {
        assert_eq!(without_dots(Path::new("/../a/./b/../../../c//d")), Path::new("c/d"));
    }
}
