//! The mode and group of a copy, where `-p` does not keep the source's.
//!
//! As with `cp`, a copy has its source's permission bits less the caller's umask, and the group that
//! a new file in its directory gets. So it is never more open than its source, nor than a file that
//! it replaces. A directory also has all rights for its owner, who must be able to fill it now and
//! to update it in a later run.

use std::path::Path;

use keelfs_client::internal::USUAL_UMASK;
use keelfs_client::{ErrorKind, Result};

use super::address::System;
use super::store::Stores;
use super::wire::{Entry, Kind, Settings, Traits};

const OWNER_BITS: u32 = 0o700;
const SET_GROUP_ID: u32 = 0o2000;

impl Settings {
    pub(super) fn mask(&self) -> u32 {
        self.umask.unwrap_or(USUAL_UMASK)
    }

    /// The mode of a new copy. An object of S3 has none, and is limited by the umask alone.
    pub(super) fn mode_of_copy(&self, source: &Entry) -> u32 {
        let mode = match (source.traits().mode, source.is_dir()) {
            (Some(mode), true) => mode & 0o1777,
            (Some(mode), false) => mode & 0o777,
            (None, true) => 0o777,
            (None, false) => 0o666,
        };
        mode & !self.mask()
    }
}

impl Stores {
    /// The group that a new name in the target's directory `dir` gets from it, if any.
    pub(super) async fn group_in(&self, dir: &Path) -> Result<Option<String>> {
        let traits = self.target().stat(dir, true).await?.unwrap_or_default().traits();
        let passes_on = *self.system(0) != System::Local || is_set_group_id(&traits);
        Ok(traits.group.filter(|_| passes_on))
    }

    /// Gives the hidden file `copy` its final mode, and `group` if that is given. It was made in
    /// another directory than the one that it is bound for, and with rights that its writer needed.
    pub(super) async fn settle(
        &self,
        settings: &Settings,
        (source, replaced): (&Entry, Option<&Entry>),
        copy: &Path,
        group: Option<String>,
    ) -> Result<()> {
        let replaced = replaced.filter(|replaced| replaced.kind() == Kind::File);
        let limit = replaced.and_then(|replaced| replaced.traits().mode).unwrap_or(0o777);
        let mut mode = settings.mode_of_copy(source) & (limit | OWNER_BITS);
        if group.is_some() {
            match self.target().set_traits(copy, &Traits { group, ..Traits::default() }).await {
                // Only a member may choose a group. The one that stays gets no more than others do.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    mode &= !0o070 | (mode & 0o007) << 3
                }
                changed => changed?,
            }
        }
        let is_kept = settings.preserved(source).mode.is_some();
        if is_kept || source.kind() != Kind::File || settings.layout(source).mode == Some(mode) {
            return Ok(());
        }
        self.target().set_traits(copy, &Traits { mode: Some(mode), ..Traits::default() }).await
    }

    /// For a tree that is built in `temp` and then moved to `target`: if it will lie in a
    /// set-group-id directory, has all that is made in `temp` inherit as it would there.
    pub(super) async fn inherit_group(&self, temp: &Path, target: &Path) -> Result<()> {
        for above in target.ancestors().skip(1) {
            let Some(found) = self.target().stat(above, true).await? else { continue };
            if is_set_group_id(&found.traits()) {
                let (mode, group) = (Some(OWNER_BITS | SET_GROUP_ID), found.traits().group);
                self.target()
                    .set_traits(temp, &Traits { mode, group, ..Traits::default() })
                    .await?;
            }
            break;
        }
        Ok(())
    }
}

fn is_set_group_id(traits: &Traits) -> bool {
    traits.mode.is_some_and(|mode| mode & SET_GROUP_ID != 0)
}
