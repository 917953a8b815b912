//! The client's operations on names and attributes. Each is atomic, and durable when it returns.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use keelfs_client_core::error_context::{doing, in_context_between};
use keelfs_client_core::{
    CreationMode, DeleteMode, Rename, RenameMode, Space, Status, Summary, Target, XattrChange,
};
use keelfs_proto::acl::{Acl, AclEdit};
use keelfs_proto::{ErrorKind, Operand, Result, fail};

use crate::client::Client;
use crate::types::{Attributes, DirEntry, DirPage, os_string};

impl Client {
    /// The attributes of what `path` leads to, following symbolic links.
    pub async fn stat(&self, path: impl AsRef<Path>) -> Result<Status> {
        let path = path.as_ref();
        doing("stat", path, async {
            Ok(self.namenode().stat(Target::followed(path)?).await?.into())
        })
        .await
    }

    /// Like [`Client::stat`], but describes a symbolic link itself.
    pub async fn symlink_stat(&self, path: impl AsRef<Path>) -> Result<Status> {
        let path = path.as_ref();
        doing("stat", path, async { Ok(self.namenode().stat(Target::named(path)?).await?.into()) })
            .await
    }

    /// Whether `path` leads to anything.
    pub async fn exists(&self, path: impl AsRef<Path>) -> Result<bool> {
        match self.stat(path).await {
            Ok(_) => Ok(true),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(false),
                _ => Err(error),
            },
        }
    }

    /// Every entry of a directory, in byte order of the names. If the directory changes meanwhile,
    /// a name that exists for the whole call still appears exactly once.
    pub async fn list(&self, path: impl AsRef<Path>) -> Result<Vec<DirEntry>> {
        let path = path.as_ref();
        doing("list", path, async {
            self.namenode().list_all(Target::followed(path)?, DirEntry::of).await
        })
        .await
    }

    /// The entries of a directory that follow the name `after`. Pass `""` for the first page.
    pub async fn list_page(
        &self,
        path: impl AsRef<Path>,
        after: impl AsRef<OsStr>,
    ) -> Result<DirPage> {
        let (path, after) = (path.as_ref(), bytes(after.as_ref()));
        doing("list", path, async {
            let page = self.namenode().list(Target::followed(path)?, after, None).await?;
            Ok(DirPage {
                entries: page.entries.into_iter().map(DirEntry::of).collect(),
                more: page.more,
            })
        })
        .await
    }

    /// Counts the files, directories and bytes beneath `path`.
    pub async fn summary(&self, path: impl AsRef<Path>) -> Result<Summary> {
        let path = path.as_ref();
        doing("summarize", path, async { self.namenode().summary(Target::named(path)?).await })
            .await
    }

    /// The total, used and available space of the DataNodes that are not dead.
    pub async fn space(&self) -> Result<Space> {
        self.namenode().space().await
    }

    /// Makes a directory with exactly the given permission bits, whatever the umask. Fails if
    /// `path` exists, or if its parent does not.
    pub async fn create_dir(&self, path: impl AsRef<Path>, mode: u32) -> Result<()> {
        self.make_dir(path.as_ref(), CreationMode::exact(mode), false).await
    }

    /// Makes a directory and any missing parents. A directory that exists already is left as it is.
    pub async fn create_dir_all(&self, path: impl AsRef<Path>, mode: u32) -> Result<()> {
        self.make_dir(path.as_ref(), CreationMode::exact(mode), true).await
    }

    /// Like [`Client::create_dir`], but as `mkdir(2)` does it: the umask's bits are cleared from
    /// `mode`. If the parent has a default ACL, that ACL limits the mode instead of the umask.
    pub async fn mkdir(&self, path: impl AsRef<Path>, mode: u32) -> Result<()> {
        self.make_dir(path.as_ref(), CreationMode::under_umask(mode, self.umask()), false).await
    }

    /// Like [`Client::create_dir_all`], with the mode of [`Client::mkdir`].
    pub async fn mkdir_all(&self, path: impl AsRef<Path>, mode: u32) -> Result<()> {
        self.make_dir(path.as_ref(), CreationMode::under_umask(mode, self.umask()), true).await
    }

    /// Renames as POSIX does: a file replaces a file, and a directory an empty directory.
    pub async fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        self.rename_as(from.as_ref(), to.as_ref(), RenameMode::Replace).await
    }

    /// Renames, or fails with [`ErrorKind::AlreadyExists`] if `to` exists.
    pub async fn rename_no_replace(
        &self,
        from: impl AsRef<Path>,
        to: impl AsRef<Path>,
    ) -> Result<()> {
        self.rename_as(from.as_ref(), to.as_ref(), RenameMode::NoReplace).await
    }

    /// Removes one name of a file, or a symbolic link.
    pub async fn remove_file(&self, path: impl AsRef<Path>) -> Result<()> {
        self.delete(path.as_ref(), DeleteMode::File).await
    }

    /// Removes an empty directory.
    pub async fn remove_dir(&self, path: impl AsRef<Path>) -> Result<()> {
        self.delete(path.as_ref(), DeleteMode::EmptyDirectory).await
    }

    /// Removes a file, or a directory with all that is in it, in one step.
    pub async fn remove_all(&self, path: impl AsRef<Path>) -> Result<()> {
        self.delete(path.as_ref(), DeleteMode::Tree).await
    }

    /// Makes `link` a symbolic link to `points_to`, which need not exist.
    pub async fn symlink(&self, points_to: impl AsRef<Path>, link: impl AsRef<Path>) -> Result<()> {
        let (points_to, link) = (bytes(points_to.as_ref().as_os_str()), link.as_ref());
        doing("make link", link, async {
            self.namenode().symlink(Target::named(link)?, points_to, None).await
        })
        .await
    }

    /// Makes `link` a hard link to the file `existing`. Both names must be under the same quota.
    pub async fn hard_link(
        &self,
        existing: impl AsRef<Path>,
        link: impl AsRef<Path>,
    ) -> Result<()> {
        let (existing, link) = (existing.as_ref(), link.as_ref());
        let linked = async {
            let (existing, link) = source_and_destination(existing, link)?;
            self.namenode().link(existing, link).await
        };
        linked.await.map_err(|error| {
            in_context_between(error, &format!("link {existing:?} as"), &[existing], link)
        })
    }

    /// Changes the mode, ACL, owner, group or times.
    pub async fn set_attributes(
        &self,
        path: impl AsRef<Path>,
        attributes: &Attributes,
    ) -> Result<()> {
        let path = path.as_ref();
        doing("set attributes of", path, async {
            let target = Target { follow: !attributes.no_follow, ..Target::named(path)? };
            self.namenode().set_attributes(target, attributes.changes()?).await
        })
        .await
    }

    /// The ACL of what `path` leads to. For a file without an ACL, this returns the three entries
    /// that stand for its mode: owner, group and others.
    pub async fn acl(&self, path: impl AsRef<Path>) -> Result<Acl> {
        let Status { acl, mode, .. } = self.stat(path).await?;
        Ok(acl.unwrap_or_else(|| Acl::from_mode(mode)))
    }

    /// Changes the ACL of what `path` leads to. Only the owner may.
    pub async fn edit_acl(&self, path: impl AsRef<Path>, edit: AclEdit) -> Result<()> {
        self.set_attributes(path, &Attributes::new().acl(edit)).await
    }

    /// Fails with [`ErrorKind::PermissionDenied`] unless the caller has all of `rights` to what
    /// `path` leads to: 4 to read, 2 to write, and 1 to run or enter.
    pub async fn check_access(&self, path: impl AsRef<Path>, rights: u32) -> Result<()> {
        let path = path.as_ref();
        doing("access", path, async {
            if rights > 7 {
                fail!(InvalidInput, "rights are 0 to 7, not {rights}");
            }
            self.namenode().check_access(Target::followed(path)?, rights).await.map(drop)
        })
        .await
    }

    /// The value of an extended attribute, or [`ErrorKind::NoSuchAttribute`].
    pub async fn xattr(&self, path: impl AsRef<Path>, name: impl AsRef<OsStr>) -> Result<Bytes> {
        if name.as_ref().is_empty() {
            fail!(InvalidInput, "the name of an extended attribute cannot be empty");
        }
        let (path, name) = (path.as_ref(), bytes(name.as_ref()));
        doing("read extended attributes of", path, async {
            self.namenode().xattr(Target::followed(path)?, name).await
        })
        .await
    }

    /// The names of the extended attributes that the caller may see, in byte order.
    pub async fn list_xattrs(&self, path: impl AsRef<Path>) -> Result<Vec<OsString>> {
        let path = path.as_ref();
        doing("read extended attributes of", path, async {
            let names = self.namenode().xattr_names(Target::followed(path)?).await?;
            Ok(names.iter().map(|name| os_string(name)).collect())
        })
        .await
    }

    /// Sets an extended attribute. Its name starts with `user.`, or for administrators also with
    /// `trusted.` or `security.`.
    pub async fn set_xattr(
        &self,
        path: impl AsRef<Path>,
        name: impl AsRef<OsStr>,
        value: impl Into<Bytes>,
    ) -> Result<()> {
        self.put_xattr(path.as_ref(), name.as_ref(), Some(value.into())).await
    }

    /// Removes an extended attribute, or fails with [`ErrorKind::NoSuchAttribute`].
    pub async fn remove_xattr(
        &self,
        path: impl AsRef<Path>,
        name: impl AsRef<OsStr>,
    ) -> Result<()> {
        self.put_xattr(path.as_ref(), name.as_ref(), None).await
    }

    /// Sets a file's length. Bytes past the old end read as zeros and take no space.
    pub async fn truncate(&self, path: impl AsRef<Path>, length: u64) -> Result<()> {
        let path = path.as_ref();
        doing("truncate", path, async {
            self.namenode().truncate(Target::followed(path)?, length).await
        })
        .await
    }

    /// Appends the `sources` to the file at `path` and removes them, without copying a byte.
    /// All the files must have the same replication.
    pub async fn concat(&self, path: impl AsRef<Path>, sources: &[impl AsRef<Path>]) -> Result<()> {
        let path = path.as_ref();
        let sources = Vec::from_iter(sources.iter().map(AsRef::as_ref));
        let joined = async {
            let file = Target::followed(path).map_err(Operand::Destination.at_fault())?;
            let targets = sources.iter().enumerate().map(|(position, source)| {
                Target::named(source).map_err(Operand::nth_source(position).at_fault())
            });
            let targets = targets.collect::<Result<_>>()?;
            self.namenode().concat(file, targets).await
        };
        joined.await.map_err(|error| in_context_between(error, "concatenate onto", &sources, path))
    }

    async fn make_dir(&self, path: &Path, mode: CreationMode, parents: bool) -> Result<()> {
        doing("make directory", path, async {
            let name = Target { follow: parents, ..Target::named(path)? };
            self.namenode().mkdir(name, mode, parents, None).await
        })
        .await
    }

    async fn rename_as(&self, from: &Path, to: &Path, mode: RenameMode) -> Result<()> {
        let renamed = async {
            let (from, to) = source_and_destination(from, to)?;
            self.namenode().rename(Rename::new(from, to, mode)).await
        };
        let in_context =
            |error| in_context_between(error, &format!("rename {from:?} to"), &[from], to);
        renamed.await.map_err(in_context)
    }

    async fn delete(&self, path: &Path, mode: DeleteMode) -> Result<()> {
        doing("remove", path, async {
            self.namenode().delete(Target::named(path)?, mode, None).await
        })
        .await
    }

    async fn put_xattr(&self, path: &Path, name: &OsStr, value: Option<Bytes>) -> Result<()> {
        let change = XattrChange { name: bytes(name), value, exists: None };
        doing("change an extended attribute of", path, async {
            self.namenode().change_xattr(Target::followed(path)?, change).await
        })
        .await
    }
}

fn source_and_destination(source: &Path, destination: &Path) -> Result<(Target, Target)> {
    Ok((
        Target::named(source).map_err(Operand::SOURCE.at_fault())?,
        Target::named(destination).map_err(Operand::Destination.at_fault())?,
    ))
}

fn bytes(text: &OsStr) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}
