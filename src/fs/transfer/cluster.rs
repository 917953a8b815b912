//! The cluster as one end of a transfer.

use std::path::Path;

use keelfs_client::{Attributes, Client, CreateOptions, ErrorKind, FileKind, Status};

use super::store::{Kept, Kind, Meta, PORTABLE_BITS, Page, Store};
use super::stream::Input;
use crate::fs::expand::optional;
use crate::fs::failure::{At, Failure, NOT_DIRECTORY, Result};
use crate::fs::place::{Entry, Place};
use crate::fs::walk::Listing;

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
        mut input: Input,
        overwrite: bool,
        kept: Option<Kept>,
    ) -> Result<()> {
        let mut options = self.options.clone().overwrite(overwrite).atomic(true);
        if let Some(kept) = &kept {
            options = options.mode(kept.mode & PORTABLE_BITS);
        }
        if input.is_in_memory() {
            let data = input.next().await?.unwrap_or_default();
            self.client.write(&place.path, data, &options).await.at(place)?;
        } else {
            let mut writer = self.client.create(&place.path, &options).await.at(place)?;
            input.send(&mut writer, place).await?;
            writer.close().await.at(place)?;
        }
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

    async fn make_directory(&self, place: &Place, kept: Option<Kept>) -> Result<()> {
        let mode = kept.map_or(0o755, |kept| kept.mode & PORTABLE_BITS | 0o700);
        match self.client.create_dir(&place.path, mode).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let found = self.client.symlink_stat(&place.path).await.at(place)?;
                if found.is_dir() { Ok(()) } else { Err(Failure::at(place, NOT_DIRECTORY)) }
            }
            made => made.at(place),
        }
    }

    async fn finish_directory(&self, place: &Place, kept: Option<Kept>) -> Result<()> {
        self.keep(place, kept).await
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
