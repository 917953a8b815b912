//! What `-p` keeps of a source's attributes, and giving those to its copy.
//!
//! An ACL or an extended attribute that the target cannot hold does not stop the copy. Nor does an
//! owner or a group that cannot be given to a local file, or to the copy of an object. The copy
//! then has a warning, and rights that give nobody more than its source did.

use std::path::Path;

use keelfs_client::{Error, ErrorKind, Result};
use keelfs_proto::fail;

use crate::address::System;
use crate::rights::{OWNER_BITS, Rights};
use crate::store::Stores;
use crate::wire::{Entry, FileAttributes, Kind, Origin, Preserve, Settings, Warning};

/// The letters of `-p`. A bare `-p` keeps them all. Hadoop's leaves out `a` and `x`, and so loses
/// the protection of ACLs.
const LETTERS: &str = "rbugpctax";
pub(crate) const ACL_NOT_ASKED_FOR: &str = "the letters of -p lack a";
pub(crate) const STICKY: u32 = 0o1000;

impl Preserve {
    /// Parses the letters that follow `-p`.
    pub(crate) fn parse(letters: &str) -> Result<Preserve> {
        let is_explicit = !letters.is_empty();
        let letters = if is_explicit { letters.to_lowercase() } else { LETTERS.into() };
        match letters.chars().find(|letter| !LETTERS.contains(*letter)) {
            Some('e') => fail!(Unsupported, "-pe: KeelFS has no erasure coding"),
            Some(other) => fail!(InvalidInput, "-p: {other:?} is none of the letters {LETTERS}"),
            None => {}
        }
        // There is only one type of checksum, so `c` has nothing to do.
        let [replication, block_size, owner, group, mode, times, acl, xattrs] =
            ['r', 'b', 'u', 'g', 'p', 't', 'a', 'x'].map(|letter| letters.contains(letter));
        Ok(Preserve {
            replication,
            block_size,
            owner,
            group,
            mode: mode || acl,
            times,
            acl,
            xattrs,
            is_explicit,
        })
    }

    /// The letters that keep these attributes.
    pub(crate) fn letters(self) -> String {
        let Preserve { replication, block_size, owner, group, mode, times, acl, xattrs, .. } = self;
        let kept = [replication, block_size, owner, group, mode, times, acl, xattrs];
        "rbugptax"
            .chars()
            .zip(kept)
            .filter_map(|(letter, is_kept)| is_kept.then_some(letter))
            .collect()
    }

    /// The warning for an ACL that is not even sent to the target, because it could not be read or
    /// was not asked for.
    pub(crate) fn acl_warning(self, source: &Entry) -> Option<Warning> {
        let rights = source.rights()?;
        match &source.acl_fault {
            Some(fault) if self.acl => Some(Warning::loss(rights.loss(fault))),
            None if self.acl || rights.acl().is_none() => None,
            _ => Some(Warning::new(rights.loss(ACL_NOT_ASKED_FOR))),
        }
    }
}

impl Settings {
    /// The attributes of `source` that this job keeps.
    pub(crate) fn preserved(&self, source: &Entry) -> FileAttributes {
        self.preserve.unwrap_or_default().select(source)
    }
}

impl Preserve {
    /// The attributes of `source` that a copy keeps, in a job or in process. A mode that is kept
    /// without its ACL is narrowed, and a link has no mode to keep.
    pub(crate) fn select(self, source: &Entry) -> FileAttributes {
        let (all, wanted) = (source.attributes(), self);
        let rights = all.rights().filter(|_| wanted.mode && source.kind() != Kind::Symlink);
        let attributes = FileAttributes {
            modified: all.modified.filter(|_| wanted.times),
            accessed: all.accessed.filter(|_| wanted.times),
            owner: all.owner.filter(|_| wanted.owner),
            group: all.group.filter(|_| wanted.group),
            replication: all.replication.filter(|_| wanted.replication),
            block_size: all.block_size.filter(|_| wanted.block_size),
            ..FileAttributes::default()
        };
        match rights {
            Some(rights) if wanted.acl => attributes.with_rights(&rights),
            Some(rights) => attributes.with_rights(&Rights::plain(rights.narrowed())),
            None => attributes,
        }
    }
}

impl FileAttributes {
    /// The attributes that differ from those of `present`, and that can be changed on an existing
    /// file.
    pub(crate) fn lacking_in(self, present: &FileAttributes) -> FileAttributes {
        fn other<T: PartialEq>(wanted: Option<T>, present: &Option<T>) -> Option<T> {
            wanted.filter(|wanted| present.as_ref().is_some_and(|present| present != wanted))
        }
        let (owner, group) = (other(self.owner, &present.owner), other(self.group, &present.group));
        // The access time is not worth a change of its own: reading the source moves it.
        let modified = other(self.modified, &present.modified);
        let has_other_acl = self.mode.and(present.mode).is_some() && self.acl != present.acl;
        // A new owner clears the set-id bits, and an ACL is set with its mode.
        let needs_mode = owner.is_some() || group.is_some() || has_other_acl;
        FileAttributes {
            accessed: self.accessed.filter(|_| modified.is_some()),
            mode: if needs_mode { self.mode } else { other(self.mode, &present.mode) },
            acl: has_other_acl.then(|| self.acl.unwrap_or_default()),
            replication: other(self.replication, &present.replication),
            block_size: None,
            modified,
            owner,
            group,
        }
    }
}

impl Stores {
    /// Gives a copy the attributes that are to be preserved, and returns a warning for each that it
    /// lacks. `present` describes the copy, and is `None` for a new file in the scratch directory.
    pub(crate) async fn preserve(
        &self,
        settings: &Settings,
        from: &Origin,
        copy: &Path,
        present: Option<&Entry>,
    ) -> Result<Vec<Warning>> {
        if let Some(bucket) = self.target().bucket() {
            return self.preserve_in_bucket(bucket, settings, (from, copy), present).await;
        }
        let wanted = self.attributes_to_keep(settings, from)?;
        let kept = settings.preserve.unwrap_or_default();
        // Extended attributes come first, since the mode may take away the right to set them.
        let of_xattrs = match kept.xattrs {
            true => self.copy_xattrs_as_owner(settings, from, copy, present).await,
            false => Ok(Vec::new()),
        };
        // A copy between clusters that cannot keep its owners fails, since it is likely to be a
        // migration.
        let may_drop_owners = *self.system(0) == System::Local || from.entry().object.is_some();
        // The rights are set even if the extended attributes have failed, since the source may have
        // been closed to someone.
        let warnings =
            match self.preserve_attributes(wanted.clone(), kept, from, copy, present).await {
                Err(error) if may_drop_owners && is_refusal(&error) => {
                    let (wanted, mut warnings) = self.without_foreign_owners(wanted, copy).await?;
                    if warnings.is_empty() {
                        return Err(error);
                    }
                    let present = self.target().stat(copy, false).await?;
                    warnings.extend(
                        self.preserve_attributes(wanted, kept, from, copy, present.as_ref())
                            .await?,
                    );
                    warnings
                }
                warning => Vec::from_iter(warning?),
            };
        Ok([warnings, of_xattrs?].concat())
    }

    pub(crate) fn attributes_to_keep(
        &self,
        settings: &Settings,
        from: &Origin,
    ) -> Result<FileAttributes> {
        let (wanted, kept) =
            (settings.preserved(from.entry()), settings.preserve.unwrap_or_default());
        let is_unnamed =
            (kept.owner && wanted.owner.is_none()) || (kept.group && wanted.group.is_none());
        if is_unnamed && *self.system(from.system) == System::Local {
            fail!(Other, "the name of the source's owner or group could not be looked up");
        }
        Ok(wanted)
    }

    /// Leaves out the owner or the group if `copy` cannot be given it: the machine has no such
    /// account, or only an administrator may give a file away. The rights are narrowed to match.
    async fn without_foreign_owners(
        &self,
        mut wanted: FileAttributes,
        copy: &Path,
    ) -> Result<(FileAttributes, Vec<Warning>)> {
        let refusal = async |attributes: FileAttributes| match self
            .target()
            .set_attributes(copy, &attributes)
            .await
        {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Ok(Some("it is not permitted"))
            }
            Err(error) if is_refusal(&error) => Ok(Some("this machine has no such account")),
            outcome => outcome.map(|()| None),
        };
        let (mut rights, mut warnings) = (wanted.rights(), Vec::new());
        if let Some(owner) = wanted.owner.clone()
            && let Some(cause) =
                refusal(FileAttributes { owner: Some(owner.clone()), ..<_>::default() }).await?
        {
            (wanted.owner, rights) = (None, rights.map(|rights| rights.under_another_owner()));
            warnings.push(Warning::new(format!("the owner {owner:?} was not kept: {cause}")));
        }
        if let Some(group) = wanted.group.clone()
            && let Some(cause) =
                refusal(FileAttributes { group: Some(group.clone()), ..<_>::default() }).await?
        {
            (wanted.group, rights) = (None, rights.map(|rights| rights.under_another_group()));
            warnings.push(Warning::new(format!("the group {group:?} was not kept: {cause}")));
        }
        Ok((rights.iter().fold(wanted, FileAttributes::with_rights), warnings))
    }

    /// Sets all but the extended attributes. Returns a warning if the copy lacks its source's ACL.
    async fn preserve_attributes(
        &self,
        wanted: FileAttributes,
        kept: Preserve,
        from: &Origin,
        copy: &Path,
        present: Option<&Entry>,
    ) -> Result<Option<Warning>> {
        let source = from.entry();
        let Some(rights) = wanted.rights() else {
            return self.apply(wanted, copy, present).await.map(|()| None);
        };
        let becomes_local = *self.system(0) == System::Local && from.system != 0;
        let applied = match rights.require_same_on_linux() {
            Err(error) if becomes_local && wanted.acl.is_some() => {
                Err(Error::new(ErrorKind::Unsupported, error.to_string()))
            }
            _ => self.apply(wanted.clone(), copy, present).await,
        };
        Ok(match applied {
            Err(error) if wanted.acl.is_some() && cannot_hold(&error) => {
                let narrowed = wanted.with_rights(&Rights::plain(rights.narrowed()));
                let present = self.target().stat(copy, false).await?;
                self.apply(narrowed, copy, present.as_ref()).await?;
                Some(Warning::loss(rights.loss(error)))
            }
            Err(error) => return Err(error),
            Ok(()) => kept.acl_warning(source),
        })
    }

    /// Before anything is copied into an existing directory, takes away the rights that its source
    /// does not give. The source may have been closed since the last run, to protect a new file.
    /// The directory gains no rights yet, since the source may have been opened only after the
    /// removal of a file that the copy still has. The owner keeps all rights until the end of the
    /// run.
    pub(crate) async fn protect(
        &self,
        settings: &Settings,
        from: &Origin,
        copy: &Path,
        present: &Entry,
    ) {
        let wanted = settings.preserved(from.entry());
        let lacking = wanted.clone().lacking_in(&present.attributes());
        if let (Some(_), Some(new), Some(old)) = (lacking.mode, wanted.rights(), present.rights()) {
            let both = new.narrowed() & old.narrowed();
            let common = match lacking.group.is_some() || present.acl_fault.is_some() {
                true => Rights::private(both | OWNER_BITS),
                // A sticky bit only takes rights away, so keep it if either mode has it.
                false => Rights::plain(both | (new.mode() | old.mode()) & STICKY | OWNER_BITS),
            };
            let early = FileAttributes {
                owner: wanted.owner,
                group: wanted.group,
                ..FileAttributes::default()
            };
            // The end of the run tries again, and reports what comes of it.
            let _ = self.apply(early.with_rights(&common), copy, Some(present)).await;
        } else if let Some(mode) = wanted.mode.filter(|mode| mode & OWNER_BITS != OWNER_BITS) {
            let open = FileAttributes { mode: Some(mode | OWNER_BITS), ..<_>::default() };
            // If this is refused, the files that it was meant to let in tell of that.
            let _ = self.target().set_attributes(copy, &open).await;
        }
    }

    async fn apply(
        &self,
        wanted: FileAttributes,
        copy: &Path,
        present: Option<&Entry>,
    ) -> Result<()> {
        let (target, rights) = (self.target(), wanted.rights());
        let attributes = match present {
            // The copy has an ACL that could not be read, and that must be replaced.
            Some(present) if present.acl_fault.is_some() => wanted
                .lacking_in(&FileAttributes { acl: Some(<_>::default()), ..present.attributes() }),
            Some(present) => wanted.lacking_in(&present.attributes()),
            None => FileAttributes { replication: None, block_size: None, ..wanted },
        };
        // Only KeelFS changes the group and the mode in one step. Elsewhere the mode is first
        // narrowed to what both modes allow, so that the old mode never applies to the new group,
        // nor the new mode to the old group.
        if let Some((old, new)) = present.and_then(Entry::rights).zip(rights)
            && attributes.group.is_some()
            && target.keelfs_client().is_none()
            && let mode = old.mode() & (new.narrowed() | !0o077)
            && mode != old.mode()
        {
            target
                .set_attributes(
                    copy,
                    &FileAttributes { mode: Some(mode), ..FileAttributes::default() },
                )
                .await?;
        }
        if attributes == FileAttributes::default() {
            Ok(())
        } else {
            target.set_attributes(copy, &attributes).await
        }
    }
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::PermissionDenied)
}

pub(crate) fn cannot_hold(error: &Error) -> bool {
    use ErrorKind::{LimitExceeded, NameTooLong, Unsupported};
    matches!(error.kind(), LimitExceeded | NameTooLong | Unsupported)
}
