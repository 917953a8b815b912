//! The cluster as one end of a transfer.

use std::path::Path;

use keelfs_client::{AclEdit, Attributes, Client, CreateOptions, ErrorKind, FileKind, Status};
use keelfs_distcp::{Rights, Xattrs};

use super::kept::{Kept, Warnings, xattr_loss};
use super::store::{Kind, Meta, OWNER_BITS, Page, Store};
use super::stream::Input;
use crate::fs::failure::{At, Failure, NOT_DIRECTORY, Result, optional};
use crate::fs::pathname::{Entry, Pathname};
use crate::fs::walk::Listing;

const OWNER_WRITES: u32 = 0o200;
const SET_GROUP_ID: u32 = 0o2000;

pub(in crate::fs) struct Cluster<'a> {
    pub(in crate::fs) client: &'a Client,
    /// The replication and block size of new files.
    pub(in crate::fs) options: CreateOptions,
}

impl Cluster<'_> {
    /// The rights come in the same step as the owner and group, so that they never apply to ours.
    async fn keep(&self, pathname: &Pathname, kept: Kept) -> Result<Warnings> {
        let (Kept { rights, times, owners, xattrs }, mut warnings) = (kept, Warnings::new());
        // First, since the mode may take away the right to set them.
        for (name, value) in xattrs {
            match self.client.set_xattr(&pathname.path, &name, value).await {
                Err(error) if error.kind() == ErrorKind::LimitExceeded => {
                    warnings.push(xattr_loss(&name, error))
                }
                set => set.at(pathname)?,
            }
        }
        if rights.is_none() && times.is_none() && owners.is_none() {
            return Ok(warnings);
        }
        let mut all = Attributes::new().no_follow(true);
        if let Some((modified, accessed)) = times {
            all = all.modified(modified).accessed(accessed);
        }
        if let Some((owner, group)) = owners.map(|owners| *owners) {
            all = all.owner(owner).group(group);
        }
        if let Some(rights) = rights {
            all = all.mode(rights.narrowed());
            // Also without an ACL of its own, since it may have inherited one.
            let exact = all.clone().acl(AclEdit::Replace(rights.whole_acl()));
            match self.client.set_attributes(&pathname.path, &exact).await {
                // The cluster's upgrade is not finalized, so nothing in it has an ACL.
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    warnings.extend(rights.acl().map(|_| rights.loss(error)))
                }
                set => return set.at(pathname).map(|()| warnings),
            }
        }
        self.client.set_attributes(&pathname.path, &all).await.at(pathname).map(|()| warnings)
    }

    /// The options under which a new file is never more open than it is to be. If they cannot give
    /// it the rights that it is to have in place of `old`, those are added to `kept`.
    async fn first_rights(
        &self,
        pathname: &Pathname,
        mode: u32,
        old: Option<&Status>,
        kept: &mut Kept,
    ) -> Result<CreateOptions> {
        let options = self.options.clone();
        // Setting an extended attribute takes the right to write.
        let lent = if kept.xattrs.is_empty() { 0 } else { OWNER_WRITES };
        let private = mode & OWNER_BITS | lent;
        if let Some(rights) = &kept.rights {
            let first =
                if kept.owners.is_some() { private } else { rights.narrowed() & 0o777 | lent };
            return Ok(options.mode(first).requested_mode(private));
        } else if old.is_none() && mode & !self.client.umask() & lent == lent {
            return Ok(options.requested_mode(mode));
        }
        let directory = Rights::of(&self.client.stat(&pathname.parent().path).await.at(pathname)?);
        let old = old.map(Rights::of);
        let wanted = Rights::of_copy(mode, self.client.umask(), &directory, old.as_ref());
        let at_once = Rights::of_copy(wanted.mode() | lent, 0, &directory, None);
        if at_once == wanted {
            return Ok(options.mode(wanted.mode()));
        }
        kept.rights = Some(wanted);
        Ok(options.mode(private))
    }

    async fn set_mode(&self, pathname: &Pathname, mode: u32) -> Result<()> {
        let attributes = Attributes::new().no_follow(true).mode(mode);
        self.client.set_attributes(&pathname.path, &attributes).await.at(pathname)
    }

    async fn put(
        &self,
        pathname: &Pathname,
        mut input: Input,
        options: CreateOptions,
    ) -> Result<()> {
        if input.is_in_memory() {
            let data = input.next().await?.unwrap_or_default();
            return self.client.write(&pathname.path, data, &options).await.at(pathname);
        }
        let mut writer = self.client.create(&pathname.path, &options).await.at(pathname)?;
        input.send(&mut writer, pathname).await?;
        writer.close().await.at(pathname)
    }
}

impl Store for Cluster<'_> {
    type Cursor = Listing;

    const MKDIR: &'static str = "keelfs fs mkdir -p";

    async fn stat(&self, pathname: &Pathname) -> Result<Option<Meta>> {
        Ok(optional(self.client.stat(&pathname.path).await).at(pathname)?.map(Meta::from))
    }

    fn list(&self, directory: Pathname) -> Listing {
        Listing::new(directory)
    }

    async fn next_page(&self, mut listing: Listing) -> Result<(Page, Option<Listing>)> {
        let entries = listing.next(self.client).await?.into_iter();
        let page =
            entries.map(|Entry { pathname, status }| Ok((pathname, status.into()))).collect();
        Ok((page, (!listing.is_done()).then_some(listing)))
    }

    async fn open(&self, pathname: &Pathname, _: u64) -> Result<Input> {
        Input::cluster(self.client, pathname).await
    }

    async fn xattrs(&self, pathname: &Pathname) -> Result<Xattrs> {
        let mut xattrs = Xattrs::new();
        for name in self.client.list_xattrs(&pathname.path).await.at(pathname)? {
            let value = self.client.xattr(&pathname.path, &name).await.at(pathname)?;
            xattrs.push((name, value));
        }
        Ok(xattrs)
    }

    async fn write(
        &self,
        pathname: &Pathname,
        input: Input,
        mode: u32,
        overwrite: bool,
        mut kept: Kept,
    ) -> Result<Warnings> {
        let old = match overwrite {
            true => optional(self.client.symlink_stat(&pathname.path).await).at(pathname)?,
            false => None,
        };
        let old = old.filter(Status::is_file);
        let options = self.first_rights(pathname, mode, old.as_ref(), &mut kept).await?;
        // Replacing a file takes the right to write it. An earlier copy of a read-only source is
        // read-only too, and must not stop the same command from being run again.
        let read_only_copy = old.filter(|old| {
            (old.mode | mode) & OWNER_WRITES == 0
                && old.owner == self.client.user()
                && old.links == 1
        });
        if let Some(old) = &read_only_copy {
            self.set_mode(pathname, old.mode | OWNER_WRITES).await?;
        }
        let written = self.put(pathname, input, options.overwrite(overwrite).atomic(true)).await;
        if let (Err(_), Some(old)) = (&written, read_only_copy) {
            // The failure of the copy is the one to report.
            let _ = self.set_mode(pathname, old.mode).await;
        }
        written?;
        self.keep(pathname, kept).await
    }

    async fn make_link(
        &self,
        pathname: &Pathname,
        target: &Path,
        overwrite: bool,
        kept: Kept,
    ) -> Result<()> {
        match self.client.symlink(target, &pathname.path).await {
            Err(error) if overwrite && error.kind() == ErrorKind::AlreadyExists => {
                self.client.remove_file(&pathname.path).await.at(pathname)?;
                self.client.symlink(target, &pathname.path).await.at(pathname)?;
            }
            made => made.at(pathname)?,
        }
        self.keep(pathname, kept).await.map(drop)
    }

    async fn make_directory(&self, pathname: &Pathname, mode: u32) -> Result<bool> {
        let made = match self.client.umask() {
            umask if umask & OWNER_BITS == 0 => {
                self.client.mkdir(&pathname.path, mode | OWNER_BITS).await
            }
            umask => self.client.create_dir(&pathname.path, mode & !umask | OWNER_BITS).await,
        };
        match made {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let found = self.client.symlink_stat(&pathname.path).await.at(pathname)?;
                if found.is_dir() { Ok(false) } else { Err(Failure::at(pathname, NOT_DIRECTORY)) }
            }
            made => made.map(|()| true).at(pathname),
        }
    }

    async fn finish_directory(
        &self,
        pathname: &Pathname,
        lent: u32,
        mut kept: Kept,
    ) -> Result<Warnings> {
        let mode =
            async || Result::Ok(self.client.symlink_stat(&pathname.path).await.at(pathname)?.mode);
        let lent = if kept.rights.is_some() { 0 } else { lent };
        // A local directory's group is not kept, so the one from a set-group-id parent goes on.
        if let (Some(rights), None) = (&mut kept.rights, &kept.owners) {
            *rights = rights.with_mode(rights.mode() | mode().await? & SET_GROUP_ID);
        }
        let warnings = self.keep(pathname, kept).await?;
        if lent != 0 {
            self.set_mode(pathname, mode().await? & !lent).await?;
        }
        Ok(warnings)
    }
}

impl From<Status> for Meta {
    fn from(status: Status) -> Meta {
        let plain = match status.kind {
            FileKind::Directory => Kind::Directory,
            FileKind::File => Kind::File,
            _ => Kind::Special,
        };
        let rights = Rights::of(&status);
        let Status { inode, modified, accessed, owner, group, length, symlink, .. } = status;
        let (kind, owners) = (symlink.map_or(plain, Kind::Link), Some(Box::new((owner, group))));
        Meta { kind, length, inode, rights, acl_fault: None, modified, accessed, owners }
    }
}
