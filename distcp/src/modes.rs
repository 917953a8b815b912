//! The rights and group of a copy, where `-p` does not keep the source's, and until it does.
//!
//! As with `cp`, a copy is what a new file in its directory would be if it asked for the source's
//! permission bits: `rights` has the rules. A directory also has all rights for its owner, who must
//! be able to fill it now and to update it in a later run.

use std::path::Path;

use keelfs_client::{ErrorKind, Result};
use keelfs_client_core::config::DEFAULT_UMASK;

use crate::address::System;
use crate::rights::{OWNER_BITS, Rights};
use crate::store::Stores;
use crate::temp_names::temp_name;
use crate::wire::{Entry, Kind, Settings, Traits};

/// Of a directory that has no source, before the umask.
pub(crate) const USUAL_DIR_MODE: u32 = 0o777;
const SET_GROUP_ID: u32 = 0o2000;

impl Entry {
    /// What its copy asks for, before the umask. An object of S3 may have no mode to limit that.
    fn mode_of_copy(&self, directory: &Rights, replaced: Option<&Rights>) -> u32 {
        match (self.rights().map(|rights| rights.asked_in(directory, replaced)), self.is_dir()) {
            (Some(mode), true) => mode & 0o1777 | OWNER_BITS,
            (Some(mode), false) => mode & 0o777,
            (None, true) => USUAL_DIR_MODE,
            (None, false) => 0o666,
        }
    }
}

impl Settings {
    fn mask(&self) -> u32 {
        self.umask.unwrap_or(DEFAULT_UMASK)
    }

    /// What a new file starts with, in the hidden directory.
    pub(crate) fn layout(&self, source: &Entry) -> Traits {
        let kept = self.preserved(source);
        let asked = source.mode_of_copy(&Rights::plain(OWNER_BITS), None);
        let mode = if kept.mode.is_some() { 0 } else { asked & !self.mask() };
        Traits {
            mode: Some(mode | 0o600),
            replication: kept.replication.or(self.replication),
            block_size: kept.block_size.or(self.block_size),
            ..Traits::default()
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
        let traits = self.target().stat(dir, true).await?.unwrap_or_default().traits();
        let passes_group = *self.system(0) != System::Local || is_set_group_id(&traits);
        let rights = traits.rights().unwrap_or(Rights::plain(USUAL_DIR_MODE));
        Ok(Inheritance { group: traits.group.filter(|_| passes_group), rights })
    }

    /// What the new directory `path` asks for. One that is to get its source's rights is private until
    /// then, since it has another group, and may have another ACL.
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
            None => Rights::plain(USUAL_DIR_MODE),
        };
        Ok(source.mode_of_copy(&above, None))
    }

    /// Gives the hidden file `copy` its final rights, and the group that is to be inherited if that is
    /// given. It was made in another directory than the one that it is bound for, and with rights
    /// that its writer needed.
    pub(crate) async fn settle(
        &self,
        settings: &Settings,
        (source, replaced): (&Entry, Option<&Entry>),
        copy: &Path,
        Inheritance { group, rights: directory }: Inheritance,
    ) -> Result<()> {
        let replaced = replaced.filter(|old| old.kind() == Kind::File).and_then(Entry::rights);
        let asked = source.mode_of_copy(&directory, replaced.as_ref());
        let mut rights = Rights::of_copy(asked, settings.mask(), &directory, replaced.as_ref());
        if group.is_some() {
            match self.target().set_traits(copy, &Traits { group, ..Traits::default() }).await {
                // Only a member may choose a group. The one that stays gets no more than others do.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    rights =
                        rights.with_mode(rights.mode() & (!0o070 | (rights.mode() & 0o007) << 3))
                }
                changed => changed?,
            }
        }
        let is_kept = settings.preserved(source).mode.is_some();
        let is_so = settings.layout(source).rights().as_ref() == Some(&rights);
        if is_kept || is_so || source.kind() != Kind::File {
            return Ok(());
        }
        self.target().set_traits(copy, &Traits::default().with_rights(&rights)).await
    }

    /// Takes away the ACL that a new, private directory has inherited, so that it passes none on.
    pub(crate) async fn disinherit(&self, dir: &Path) -> Result<()> {
        let made = self.target().stat(dir, false).await?.unwrap_or_default();
        match made.rights().filter(|rights| rights.acl().is_some() || made.acl_fault.is_some()) {
            Some(rights) => {
                let plain = Rights::plain(rights.mode() & SET_GROUP_ID | OWNER_BITS);
                self.target().set_traits(dir, &Traits::replacing_acl(&plain)).await
            }
            None => Ok(()),
        }
    }

    /// Makes the private directory `path` so that it passes on what `model` does: it is made in `model`,
    /// and then moved. No call could give it the group of `model` unless the user is a member.
    pub(crate) async fn make_dir_like(&self, model: &Path, path: &Path) -> Result<()> {
        let (target, first) = (self.target(), model.join(temp_name(rand::random())));
        target.make_dir(&first, OWNER_BITS).await?;
        let moved = target.rename(&first, path, false).await;
        if moved.is_err() {
            target.remove_all(&first).await?;
        }
        moved
    }

    /// The directory of the target's system that is `path`, or else nearest above it.
    pub(crate) async fn nearest_dir<'a>(&self, mut path: &'a Path) -> Result<&'a Path> {
        while let Some(parent) = path.parent()
            && !self.target().stat(path, true).await?.is_some_and(|entry| entry.is_dir())
        {
            path = parent;
        }
        Ok(path)
    }
}

fn is_set_group_id(traits: &Traits) -> bool {
    traits.mode.is_some_and(|mode| mode & SET_GROUP_ID != 0)
}
