//! A bucket of S3, or of a server that speaks its protocol, seen as a tree.
//!
//! `config` and `credentials` have the settings, and `client` sends the requests that `objects`,
//! `upload` and `download` make. `listing` turns keys into entries, and `metadata` attributes into
//! headers.

mod client;
mod config;
mod credentials;
mod download;
mod listing;
pub(crate) mod metadata;
mod objects;
mod upload;
mod xml;

use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use client::Client;
pub(crate) use config::PropertyKind;
use config::{Config, Lookup};
pub(crate) use credentials::profile_keys;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use keelfs_client::{Error, ErrorKind, Result};
use keelfs_proto::fail;
pub(crate) use listing::FOLDER_SUFFIX;
use listing::{Child, Children, Listed, Page};
use objects::ASKED_AT_ONCE;
pub(crate) use objects::Bucket;
use tonic::async_trait;
use upload::ObjectUpload;
pub(crate) use upload::part_bytes;

use super::access::Access;
use super::interface::{Chunks, Listing, Metadata, ObjectStore, Store, Upload, as_text};
use crate::wire::{Entry, FileAttributes, Kind, Object};

/// How often a prefix is listed and emptied before its removal gives up.
const PASSES_MAX: usize = 100;
const PAGE_KEYS: u32 = 1000;
impl Bucket {
    pub(super) async fn open(bucket: &str, access: &Access) -> Result<Bucket> {
        // This fails only if a provider is installed already, which is as good.
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, which S3 does not require"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let lookup = Lookup { bucket, access };
        let config = Config::of(lookup)?;
        Ok(Bucket { client: Arc::new(Client::new(config, credentials::choose(lookup).await?)?) })
    }

    fn pages(&self, prefix: String, is_shallow: bool) -> impl Stream<Item = Result<Page>> {
        stream::try_unfold(Some(None), move |token: Option<Option<String>>| {
            let prefix = prefix.clone();
            async move {
                let Some(token) = token else { return Ok(None) };
                let page = self.page(&prefix, is_shallow, token.as_deref(), PAGE_KEYS).await?;
                let next = page.next.clone().map(Some);
                Ok(Some((page, next)))
            }
        })
    }

    /// The directory `key`, if any key starts with its prefix. `marker` is the empty object `key`.
    async fn look_below(&self, key: &str, marker: Option<String>) -> Result<Option<Entry>> {
        let first = self.page(&prefix(key), true, None, 1).await?;
        let has_any =
            !first.objects.is_empty() || !first.prefixes.is_empty() || first.next.is_some();
        if !has_any && !key.is_empty() {
            return Ok(None);
        }
        self.directory(key, marker).await.map(Some)
    }

    /// A directory that is known to exist, with the attributes of its marker.
    async fn directory(&self, key: &str, beside: Option<String>) -> Result<Entry> {
        let mut entry = Entry { kind: Kind::Directory.into(), ..Entry::default() };
        let own = if key.is_empty() { None } else { self.marker(&prefix(key)).await? };
        let has_metadata = |found: &Entry| found.object.iter().any(|it| !it.metadata.is_empty());
        let other = match (&own, &beside) {
            (Some(own), _) if has_metadata(own) => None,
            (_, Some(beside)) => self.marker(beside).await?,
            (Some(_), None) => self.marker(&format!("{key}{FOLDER_SUFFIX}")).await?,
            (None, None) => None,
        };
        if let Some(found) = other.or(own) {
            entry = Entry { attributes: found.attributes, object: found.object, ..entry };
        }
        entry.object.get_or_insert_default().marker = beside;
        Ok(entry)
    }

    async fn marker(&self, key: &str) -> Result<Option<Entry>> {
        match self.head(key).await {
            // A policy or another encryption key can make a marker unreadable while the directory's
            // files are readable. Go on as if there were no marker.
            Err(error) if is_forbidden(error.kind()) => Ok(None),
            found => Ok(found?.filter(|entry| entry.length == 0)),
        }
    }

    async fn entries(&self, child: Child, dir: &str) -> Result<Vec<(OsString, Entry)>> {
        let name = |key: &str| OsString::from(&key[dir.len()..]);
        let listed = |object: &Listed| Entry {
            length: object.length,
            object: Some(Object { is_only_listed: true, ..Object::default() }),
            ..Entry::default()
        };
        let odd = |object: Listed| {
            let name = object.key[dir.len()..].replace('/', "%2F").replace('.', "%2E");
            let entry = Entry {
                fault: Some("no file can have its name; -filters can leave the key out".into()),
                length: object.length,
                object: Some(Object { odd_key: Some(object.key), ..Object::default() }),
                ..Entry::default()
            };
            (if name.is_empty() { "%2F".into() } else { name.into() }, entry)
        };
        Ok(match child {
            // Only its metadata tells an empty file from a directory's marker. If the metadata
            // cannot be read, the file's task asks again, and reports the failure.
            Child::File(object) if object.length == 0 => {
                let found = self.head(&object.key).await.unwrap_or(Some(listed(&object)));
                Vec::from_iter(found.map(|entry| (name(&object.key), entry)))
            }
            Child::File(object) => vec![(name(&object.key), listed(&object))],
            Child::Shadowed(object) => {
                let fault = Some("the bucket also has a directory of this name".into());
                vec![(name(&object.key), Entry { fault, ..listed(&object) })]
            }
            Child::Directory { key, marker } => {
                vec![(name(&key), self.directory(&key, marker).await?)]
            }
            Child::Odd(object) => vec![odd(object)],
            Child::OddPrefix(prefix) => {
                let objects = self.pages(prefix, false).map_ok(|page| page.objects);
                let is_data = |object: &Listed| object.length > 0 || !object.key.ends_with('/');
                objects.try_concat().await?.into_iter().filter(is_data).map(odd).collect()
            }
        })
    }
}

#[async_trait(?Send)]
impl ObjectStore for Bucket {
    fn is_waiting(&self) -> bool {
        self.client.is_waiting()
    }

    fn upload(&self, path: &Path, metadata: &Metadata, length: u64) -> Result<Box<dyn Upload>> {
        let headers = self.headers_of_new(metadata)?;
        Ok(Box::new(ObjectUpload::new(self.client.clone(), key(path)?, headers, length)))
    }

    async fn mark_directory(&self, path: &Path, metadata: &Metadata) -> Result<()> {
        let key = key(path)?;
        // SeaweedFS takes `DIR/` for a directory of its own, and drops the metadata.
        for marker in [prefix(key), format!("{key}{FOLDER_SUFFIX}")] {
            let (client, headers) = (self.client.clone(), self.headers_of_new(metadata)?);
            Box::new(ObjectUpload::new(client, &marker, headers, 0)).finish().await?;
            let kept = self.head(&marker).await?.and_then(|entry| entry.object);
            if kept.is_some_and(|object| object.metadata == *metadata) {
                return Ok(());
            }
        }
        fail!(Unsupported, "the server does not keep the metadata of an object")
    }

    async fn set_metadata(&self, path: &Path, present: &Entry, metadata: &Metadata) -> Result<()> {
        self.replace_metadata(key(path)?, present, metadata).await
    }

    async fn part_bytes_of(&self, path: &Path) -> Option<u64> {
        self.first_part_bytes(key(path).ok()?).await
    }
}

#[async_trait(?Send)]
impl Store for Bucket {
    async fn stat(&self, path: &Path, _: bool) -> Result<Option<Entry>> {
        let key = key(path)?;
        match if key.is_empty() { Ok(None) } else { self.head(key).await } {
            Ok(Some(empty)) if empty.length == 0 && empty.kind() != Kind::Symlink => {
                match self.look_below(key, Some(key.into())).await {
                    Err(error) if !is_forbidden(error.kind()) => Err(error),
                    below => Ok(below.unwrap_or_default().or(Some(empty))),
                }
            }
            Ok(None) => self.look_below(key, None).await,
            // A policy for `dir/*` does not cover the key `dir`.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.look_below(key, None).await?.ok_or(error).map(Some)
            }
            found => found,
        }
    }

    async fn stat_directory(&self, path: &Path) -> Result<Option<Entry>> {
        let key = key(path)?;
        if let Some(directory) = self.look_below(key, None).await? {
            return Ok(Some(directory));
        }
        let folder = format!("{key}{FOLDER_SUFFIX}");
        match self.head(key).await {
            Ok(None) | Err(_) if self.marker(&folder).await?.is_some() => {
                self.directory(key, Some(folder)).await.map(Some)
            }
            Err(error) if is_forbidden(error.kind()) => Ok(None),
            found => found,
        }
    }

    fn list(&self, dir: &Path) -> Listing<'_> {
        let dir = match key(dir) {
            Ok(key) => prefix(key),
            Err(error) => return stream::iter([Err(error)]).boxed_local(),
        };
        let mut children = Children::of(&dir);
        let pages = self.pages(dir.clone(), true);
        let entries = move |child| {
            let dir = dir.clone();
            async move { Ok(stream::iter(self.entries(child, &dir).await?).map(Ok::<_, Error>)) }
        };
        let children =
            pages.map_ok(move |page| stream::iter(children.add(page)).map(Ok::<_, Error>));
        children
            .try_flatten()
            .map_ok(entries)
            .try_buffered(ASKED_AT_ONCE)
            .try_flatten()
            .boxed_local()
    }

    async fn read(&self, path: &Path, listed: &Entry, range: Range<u64>) -> Result<Chunks> {
        Ok(download::start(self.client.clone(), key(path)?, listed, range))
    }

    async fn create(
        &self,
        path: &Path,
        _: &FileAttributes,
        length: u64,
    ) -> Result<Box<dyn Upload>> {
        self.upload(path, &Metadata::new(), length)
    }

    async fn make_dir(&self, _: &Path, _: u32) -> Result<()> {
        Ok(())
    }

    async fn rename(&self, _: &Path, _: &Path, _: bool) -> Result<()> {
        fail!(Unsupported, "S3 cannot rename")
    }

    /// Removes only the keys that start with the path and a slash. An object with the same name as
    /// the directory is another entry.
    async fn remove_all(&self, path: &Path) -> Result<()> {
        // A server with real directories lists a directory only once it is empty. Such a server
        // needs one pass for each level, so this repeats until nothing is listed or a pass changes
        // nothing.
        let mut last_first_page = Vec::new();
        for _ in 0..PASSES_MAX {
            let mut pages = pin!(self.pages(prefix(key(path)?), false));
            let mut first_page = Vec::new();
            while let Some(Page { objects, .. }) = pages.try_next().await? {
                self.delete(&Vec::from_iter(objects.iter().rev().map(|object| &*object.key)))
                    .await?;
                if first_page.is_empty() {
                    first_page = objects;
                }
            }
            match first_page.first() {
                None => return Ok(()),
                Some(stuck) if first_page == last_first_page => {
                    fail!(Other, "the server still lists {:?} after deleting it", stuck.key)
                }
                Some(_) => last_first_page = first_page,
            }
        }
        fail!(Busy, "new objects keep appearing in it")
    }

    async fn remove(&self, path: &Path, listed: &Entry) -> Result<()> {
        let (key, object) = (key(path)?, listed.object.clone().unwrap_or_default());
        if !listed.is_dir() {
            return self.delete(&[object.odd_key.as_deref().unwrap_or(key)]).await;
        }
        self.remove_all(path).await?;
        // The directory's other markers may have been on another page of the listing.
        let folder = format!("{key}{FOLDER_SUFFIX}");
        let first = self.page(&folder, false, None, 1).await.unwrap_or_default().objects;
        let folder = first.into_iter().find(|first| first.key == folder && first.length == 0);
        let markers = object.marker.iter().chain(folder.as_ref().map(|folder| &folder.key));
        for marker in markers {
            self.delete(&[marker]).await?;
        }
        Ok(())
    }

    async fn set_attributes(&self, _: &Path, _: &FileAttributes) -> Result<()> {
        fail!(Unsupported, "an object gets its attributes with its bytes")
    }

    fn checks_reads(&self) -> bool {
        self.client.config.endpoint.as_ref().is_none_or(|url| url.starts_with("https:"))
    }

    fn bucket(&self) -> Option<&dyn ObjectStore> {
        Some(self)
    }
}

fn key(path: &Path) -> Result<&str> {
    as_text(path).map(|text| text.strip_prefix('/').unwrap_or(text))
}

/// What the keys in the directory `key` start with.
fn prefix(key: &str) -> String {
    if key.is_empty() { String::new() } else { format!("{key}/") }
}

fn is_forbidden(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::PermissionDenied | ErrorKind::InvalidInput)
}
