//! The cluster as one end of a transfer.

use std::path::Path;

use keelfs_client::{Attributes, Client, CreateOptions, ErrorKind, FileKind, Status};

use super::store::{Kept, Kind, Meta, OWNER_BITS, PORTABLE_BITS, Page, Store, no_more_open};
use super::stream::Input;
use crate::fs::expand::optional;
use crate::fs::failure::{At, Failure, NOT_DIRECTORY, Result};
use crate::fs::place::{Entry, Place};
use crate::fs::walk::Listing;

const OWNER_WRITES: u32 = 0o200;
const SET_GROUP_ID: u32 = 0o2000;

pub(in crate::fs) struct Cluster<'a> {
    pub(in crate::fs) client: &'a Client,
    /// The replication and block size of new files.
    pub(in crate::fs) options: CreateOptions,
}

impl Cluster<'_> {
    /// The set-id bits come in the same step as the owner, so that they never apply to us.
    async fn keep(&self, place: &Place, kept: Option<Kept>) -> Result<()> {
        let Some(Kept { mode, modified, accessed, owners }) = kept else { return Ok(()) };
        let mut attributes =
            Attributes::new().no_follow(true).mode(mode).modified(modified).accessed(accessed);
        if let Some((owner, group)) = owners.map(|owners| *owners) {
            attributes = attributes.owner(owner).group(group);
        }
        self.client.set_attributes(&place.path, &attributes).await.at(place)
    }

    async fn set_mode(&self, place: &Place, mode: u32) -> Result<()> {
        let attributes = Attributes::new().no_follow(true).mode(mode);
        self.client.set_attributes(&place.path, &attributes).await.at(place)
    }

    async fn put(&self, place: &Place, mut input: Input, options: CreateOptions) -> Result<()> {
        if input.is_in_memory() {
            let data = input.next().await?.unwrap_or_default();
            return self.client.write(&place.path, data, &options).await.at(place);
        }
        let mut writer = self.client.create(&place.path, &options).await.at(place)?;
        input.send(&mut writer, place).await?;
        writer.close().await.at(place)
    }
}

impl Store for Cluster<'_> {
    type Cursor = Listing;

    async fn stat(&self, place: &Place) -> Result<Option<Meta>> {
        Ok(optional(self.client.stat(&place.path).await).at(place)?.map(Meta::from))
    }

    fn list(&self, directory: Place) -> Listing {
        Listing::new(directory)
    }

    async fn next_page(&self, mut listing: Listing) -> Result<(Page, Option<Listing>)> {
        let entries = listing.next(self.client).await?.into_iter();
        let page = entries.map(|Entry { place, status }| Ok((place, status.into()))).collect();
        Ok((page, (!listing.is_done()).then_some(listing)))
    }

    async fn open(&self, place: &Place, _: u64) -> Result<Input> {
        Input::cluster(self.client, place).await
    }

    async fn write(
        &self,
        place: &Place,
        input: Input,
        mode: u32,
        overwrite: bool,
        kept: Option<Kept>,
    ) -> Result<()> {
        let old = match overwrite {
            true => optional(self.client.symlink_stat(&place.path).await).at(place)?,
            false => None,
        };
        let old = old.filter(Status::is_file);
        let mode = match (&kept, &old) {
            (Some(kept), _) => kept.mode & PORTABLE_BITS,
            (None, Some(old)) => no_more_open(mode, old.mode) & !self.client.umask(),
            (None, None) => mode & !self.client.umask(),
        };
        // Replacing a file takes the right to write it. An earlier copy of a read-only source is
        // read-only too, and must not stop the same command from being run again.
        let read_only_copy = old.filter(|old| {
            (old.mode | mode) & OWNER_WRITES == 0
                && old.owner == self.client.user()
                && old.links == 1
        });
        if let Some(old) = &read_only_copy {
            self.set_mode(place, old.mode | OWNER_WRITES).await?;
        }
        let options = self.options.clone().overwrite(overwrite).atomic(true).mode(mode);
        let written = self.put(place, input, options).await;
        if let (Err(_), Some(old)) = (&written, read_only_copy) {
            // The failure of the copy is the one to report.
            let _ = self.set_mode(place, old.mode).await;
        }
        written?;
        self.keep(place, kept).await
    }

    async fn make_link(
        &self,
        place: &Place,
        target: &Path,
        overwrite: bool,
        kept: Option<Kept>,
    ) -> Result<()> {
        match self.client.symlink(target, &place.path).await {
            Err(error) if overwrite && error.kind() == ErrorKind::AlreadyExists => {
                self.client.remove_file(&place.path).await.at(place)?;
                self.client.symlink(target, &place.path).await.at(place)?;
            }
            made => made.at(place)?,
        }
        self.keep(place, kept).await
    }

    async fn make_directory(&self, place: &Place, mode: u32) -> Result<bool> {
        match self.client.create_dir(&place.path, mode & !self.client.umask() | OWNER_BITS).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let found = self.client.symlink_stat(&place.path).await.at(place)?;
                if found.is_dir() { Ok(false) } else { Err(Failure::at(place, NOT_DIRECTORY)) }
            }
            made => made.map(|()| true).at(place),
        }
    }

    async fn finish_directory(&self, place: &Place, lent: u32, kept: Option<Kept>) -> Result<()> {
        let mode = async || Result::Ok(self.client.symlink_stat(&place.path).await.at(place)?.mode);
        match kept {
            None if lent == 0 => Ok(()),
            None => self.set_mode(place, mode().await? & !lent).await,
            // A local directory's group is not kept, so the one from a set-group-id parent goes on.
            Some(kept) if kept.owners.is_none() => {
                let mode = kept.mode | mode().await? & SET_GROUP_ID;
                self.keep(place, Some(Kept { mode, ..kept })).await
            }
            kept => self.keep(place, kept).await,
        }
    }
}

impl From<Status> for Meta {
    fn from(status: Status) -> Meta {
        let plain = match status.kind {
            FileKind::Directory => Kind::Directory,
            FileKind::File => Kind::File,
            _ => Kind::Special,
        };
        let Status { mode, modified, accessed, owner, group, length, symlink, .. } = status;
        let attributes = Kept { mode, modified, accessed, owners: Some(Box::new((owner, group))) };
        Meta { kind: symlink.map_or(plain, Kind::Link), length, attributes }
    }
}
