//! The rights and the group that a job gives a copy if `-p` does not keep the source's, or until it
//! does.
//!
//! As with `cp`, a copy is what a new file in its directory would be if it asked for the source's
//! permission bits: `rights` has the rules. A directory also has all rights for its owner, who must
//! be able to fill it now and to update it in a later run.

use std::path::Path;

use keelfs_client::{ErrorKind, Result};
use keelfs_client_core::config::DEFAULT_UMASK;

use crate::address::System;
use crate::rights::{OWNER_BITS, PERMISSION_BITS, Rights, SET_GROUP_ID, no_more_open};
use crate::store::Stores;
use crate::temp_names::temp_name;
use crate::wire::{Entry, FileAttributes, Kind, Settings};

/// The mode of a directory that has no source, before the umask.
pub(crate) const DEFAULT_DIR_MODE: u32 = 0o777;

impl Entry {
    /// [`Entry::mode_of_copy`], with all rights for the owner of a directory. Unlike the in-process
    /// copy, the job never takes those away again, since a later run must update the directory.
    fn mode_in_job(&self, directory: &Rights, replaced: Option<&Rights>) -> u32 {
        self.mode_of_copy(directory, replaced) | if self.is_dir() { OWNER_BITS } else { 0 }
    }
}

impl Settings {
    pub(crate) fn keeps_modes(&self) -> bool {
        self.preserve.is_some_and(|kept| kept.mode)
    }

    fn mask(&self) -> u32 {
        self.umask.unwrap_or(DEFAULT_UMASK)
    }

    /// The attributes with which a file is created in the scratch directory.
    pub(crate) fn initial_attributes(&self, source: &Entry) -> FileAttributes {
        let kept = self.preserved(source);
        let asked = source.mode_in_job(&Rights::plain(OWNER_BITS), None);
        let mode = if kept.mode.is_some() { 0 } else { asked & !self.mask() };
        FileAttributes {
            mode: Some(mode | 0o600),
            replication: kept.replication.or(self.replication),
            block_size: kept.block_size.or(self.block_size),
            ..FileAttributes::default()
        }
    }
}

/// What a directory of the target passes on to a new name in it.
#[derive(Clone)]
pub(crate) struct Inheritance {
    pub(crate) group: Option<String>,
    pub(crate) rights: Rights,
}

impl Stores {
    pub(crate) async fn inheritance(&self, dir: &Path) -> Result<Inheritance> {
        let attributes = self.target().stat(dir, true).await?.unwrap_or_default().attributes();
        let passes_group = *self.system(0) != System::Local || is_set_group_id(&attributes);
        let rights = attributes.rights().unwrap_or(Rights::plain(DEFAULT_DIR_MODE));
        Ok(Inheritance { group: attributes.group.filter(|_| passes_group), rights })
    }

    /// The mode that the new directory `path` asks for. A directory that is to get its source's
    /// rights is private until then, since it has another group, and may have another ACL.
    pub(crate) async fn dir_mode(
        &self,
        settings: &Settings,
        source: &Entry,
        path: &Path,
    ) -> Result<u32> {
        if settings.preserved(source).mode.is_some() {
            return Ok(OWNER_BITS);
        }
        let has_acl = source.rights().is_some_and(|rights| rights.acl().is_some());
        let above = match path.parent().filter(|_| has_acl) {
            Some(parent) => self.inheritance(parent).await?.rights,
            None => Rights::plain(DEFAULT_DIR_MODE),
        };
        Ok(source.mode_in_job(&above, None))
    }

    /// Gives the hidden file `copy` its final rights, and the inherited group if one is passed. The
    /// file needs this because it was made in another directory than its final one, and with the
    /// rights that its writer needed.
    pub(crate) async fn give_final_rights(
        &self,
        settings: &Settings,
        (source, replaced): (&Entry, Option<&Entry>),
        copy: &Path,
        Inheritance { group, rights: directory }: Inheritance,
    ) -> Result<()> {
        let replaced = replaced.filter(|old| old.kind() == Kind::File).and_then(Entry::rights);
        let asked = source.mode_in_job(&directory, replaced.as_ref());
        let mut rights = Rights::of_copy(asked, settings.mask(), &directory, replaced.as_ref());
        if group.is_some() {
            match self
                .target()
                .set_attributes(copy, &FileAttributes { group, ..FileAttributes::default() })
                .await
            {
                // Only a member may choose a group. The file keeps its present group, which then
                // gets no more rights than others have.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    rights =
                        rights.with_mode(rights.mode() & (!0o070 | (rights.mode() & 0o007) << 3))
                }
                changed => changed?,
            }
        }
        let is_kept = settings.preserved(source).mode.is_some();
        let is_so = settings.initial_attributes(source).rights().as_ref() == Some(&rights);
        if is_kept || is_so || source.kind() != Kind::File {
            return Ok(());
        }
        self.target().set_attributes(copy, &FileAttributes::default().with_rights(&rights)).await
    }

    /// Takes from what a mirror keeps at `copy` the rights that its source has lost.
    pub(crate) async fn narrow(
        &self,
        settings: &Settings,
        source: &Entry,
        copy: &Path,
        present: &Entry,
    ) -> Result<()> {
        let applies = settings.is_mirror
            && !settings.dry_run
            && source.rights().is_some()
            && present.kind() != Kind::Symlink
            && !self.system(0).is_bucket();
        let Some(old) = present.rights().filter(|_| applies) else { return Ok(()) };
        let asked = source.mode_in_job(&Rights::plain(OWNER_BITS), Some(&old));
        // The set-id and sticky bits stay.
        match no_more_open(old.mode(), asked | !PERMISSION_BITS) {
            mode if mode == old.mode() => Ok(()),
            mode => {
                let narrowed = FileAttributes { mode: Some(mode), ..FileAttributes::default() };
                self.target().set_attributes(copy, &narrowed).await
            }
        }
    }

    /// Takes away the ACL that a new, private directory has inherited, so that it passes none on.
    pub(crate) async fn remove_inherited_acl(&self, dir: &Path) -> Result<()> {
        let made = self.target().stat(dir, false).await?.unwrap_or_default();
        match made.rights().filter(|rights| rights.acl().is_some() || made.acl_fault.is_some()) {
            Some(rights) => {
                let plain = Rights::plain(rights.mode() & SET_GROUP_ID | OWNER_BITS);
                self.target().set_attributes(dir, &FileAttributes::replacing_acl(&plain)).await
            }
            None => Ok(()),
        }
    }

    /// Makes the private directory `path` so that it passes on the same group and ACL as `model`.
    /// It is made in `model` and then moved, since no call could give it the group of `model`
    /// unless the user is a member.
    pub(crate) async fn make_dir_like(&self, model: &Path, path: &Path) -> Result<()> {
        let (target, first) = (self.target(), model.join(temp_name(rand::random())));
        target.make_dir(&first, OWNER_BITS).await?;
        let moved = target.rename(&first, path, false).await;
        if moved.is_err() {
            target.remove_all(&first).await?;
        }
        moved
    }

    /// `path` if it is a directory on the target's system, and otherwise its nearest ancestor that
    /// is.
    pub(crate) async fn nearest_dir<'a>(&self, mut path: &'a Path) -> Result<&'a Path> {
        while let Some(parent) = path.parent()
            && !self.target().stat(path, true).await?.is_some_and(|entry| entry.is_dir())
        {
            path = parent;
        }
        Ok(path)
    }
}

fn is_set_group_id(attributes: &FileAttributes) -> bool {
    attributes.mode.is_some_and(|mode| mode & SET_GROUP_ID != 0)
}
