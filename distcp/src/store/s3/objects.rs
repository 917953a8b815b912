//! The calls about single objects and pages of keys, and the entries that come of them.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::fmt::rfc2822::DateTimeParser;
use keelfs_client::{ErrorKind, Result};
use keelfs_job_protocol::error::unless_gone;
use keelfs_proto::fail;
use keelfs_proto::limits::PATH_BYTES_MAX;
use percent_encoding::utf8_percent_encode;
use reqwest::Method;
use reqwest::header::HeaderMap;

use super::client::{Client, IN_PATH, Request, fits_url, header};
use super::config::set;
use super::listing::Page;
use super::metadata;
use super::{download, xml};
use crate::store::interface::Metadata;
use crate::wire::{Entry, Kind, Object};

const USER_METADATA: &str = "x-amz-meta-";
const DIRECTORY_TYPES: [&str; 2] = ["application/x-directory", "httpd/unix-directory"];
/// The largest object that S3 can copy in one request.
const COPY_BYTES_MAX: u64 = 5 << 30;
/// The headers that an object would lose when it is copied onto itself, unless they are repeated.
const CARRIED_HEADERS: [&str; 9] = [
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
    "x-amz-server-side-encryption",
    "x-amz-server-side-encryption-aws-kms-key-id",
    "x-amz-storage-class",
];

/// How many objects of one page have a request under way at once.
pub(super) const ASKED_AT_ONCE: usize = 16;

/// The store of one bucket.
pub(crate) struct Bucket {
    pub(super) client: Arc<Client>,
}

impl Bucket {
    /// Lists one page of keys. With `is_shallow`, all keys beneath a further slash count as one
    /// prefix.
    pub(super) async fn page(
        &self,
        prefix: &str,
        is_shallow: bool,
        token: Option<&str>,
        keys_max: u32,
    ) -> Result<Page> {
        let mut request = Request::new(Method::GET, "")
            .query("list-type", 2)
            .query("encoding-type", "url")
            .query("max-keys", keys_max)
            .query("prefix", prefix);
        if is_shallow {
            request = request.query("delimiter", "/");
        }
        if let Some(token) = token {
            request = request.query("continuation-token", token);
        }
        let page = xml::page(&self.client.call(&request).await?.body)?;
        let mut keys = page.objects.iter().map(|object| &object.key).chain(&page.prefixes);
        if keys.any(|key| !key.starts_with(prefix)) {
            fail!(Other, "the server lists keys that do not start with {prefix:?}");
        }
        Ok(page)
    }

    fn head_request(&self, key: &str) -> Request {
        Request::new(Method::HEAD, key).headers(&self.client.config.customer_key)
    }

    /// The object `key`, with its metadata. That may make it a link, or the marker of a directory.
    pub(super) async fn head(&self, key: &str) -> Result<Option<Entry>> {
        let Some(answer) = unless_gone(self.client.call(&self.head_request(key)).await)? else {
            return Ok(None);
        };
        let get = |name| header(&answer.headers, name);
        let Some(length) = get("content-length").and_then(|length| length.parse().ok()) else {
            fail!(Other, "the server does not tell the length of {key:?}");
        };
        let metadata = Metadata::from_iter(answer.headers.iter().filter_map(|(name, value)| {
            Some((name.as_str().strip_prefix(USER_METADATA)?.into(), value.to_str().ok()?.into()))
        }));
        let is_marker = key.ends_with('/')
            || get("content-type")
                .is_some_and(|kind| DIRECTORY_TYPES.iter().any(|start| kind.starts_with(start)));
        let (kind, mut attributes) = metadata::decode(&metadata, is_marker && length == 0)?;
        let uploaded = get("last-modified")
            .and_then(|text| DateTimeParser::new().parse_timestamp(text).ok())
            .and_then(|time| time.as_nanosecond().try_into().ok());
        attributes.modified = attributes.modified.or(uploaded);
        let link = metadata::link(&metadata).filter(|link| link.len() as u64 == length);
        let has_opaque_etag = get("x-amz-server-side-encryption-customer-algorithm").is_some()
            || get("x-amz-server-side-encryption").is_some_and(|kind| kind != "AES256");
        let mut entry = Entry {
            length,
            version: get("etag").unwrap_or_default().trim_matches('"').into(),
            attributes: Some(attributes),
            object: Some(Object { metadata, has_opaque_etag, ..Object::default() }),
            ..Entry::default()
        };
        if kind == Kind::Directory && length == 0 {
            entry.set_kind(kind);
            entry.object.get_or_insert_default().marker = Some(key.into());
        } else if kind == Kind::Symlink && (1..=PATH_BYTES_MAX as u64).contains(&length) {
            let body = download::start(self.client.clone(), key, &entry, 0..length);
            entry.symlink = match link {
                Some(link) => link,
                None => body.map_ok(Vec::from).try_concat().await?.into(),
            };
            (entry.kind, entry.length) = (kind.into(), 0);
        }
        Ok(Some(entry))
    }

    /// The length of the first part of an object that was uploaded in parts, if the server tells.
    pub(super) async fn first_part_bytes(&self, key: &str) -> Option<u64> {
        let answer = self.client.call(&self.head_request(key).query("partNumber", 1)).await.ok()?;
        header(&answer.headers, "content-length")?.parse().ok()
    }

    pub(super) fn headers_of_new(&self, metadata: &Metadata) -> Result<HeaderMap> {
        let mut headers = self.client.config.on_create.clone();
        for (name, value) in metadata {
            set(&mut headers, &format!("{USER_METADATA}{name}"), value)?;
        }
        Ok(headers)
    }

    /// Copies an object onto itself, which is the only way to change its metadata. No bytes travel.
    pub(super) async fn replace_metadata(
        &self,
        key: &str,
        present: &Entry,
        metadata: &Metadata,
    ) -> Result<()> {
        if present.length > COPY_BYTES_MAX {
            fail!(Unsupported, "the object is too large for one request to copy it");
        }
        let (config, old) = (&self.client.config, self.client.call(&self.head_request(key)).await?);
        let mut request = Request::new(Method::PUT, key).headers(&config.customer_key);
        for name in CARRIED_HEADERS {
            if let Some(value) = old.headers.get(name) {
                request.headers.insert(name, value.clone());
            }
        }
        for (name, value) in &config.customer_key {
            let name = name.as_str().replace("x-amz-", "x-amz-copy-source-");
            set(&mut request.headers, &name, value.to_str().unwrap_or_default())?;
        }
        let source = format!("/{}/{}", config.bucket, utf8_percent_encode(key, IN_PATH));
        set(&mut request.headers, "x-amz-copy-source", &source)?;
        set(
            &mut request.headers,
            "x-amz-copy-source-if-match",
            &format!("\"{}\"", present.version),
        )?;
        set(&mut request.headers, "x-amz-metadata-directive", "REPLACE")?;
        set(&mut request.headers, "content-length", "0")?;
        let request = request.headers(&self.headers_of_new(metadata)?);
        xml::require_outcome(&self.client.call(&request).await?.body)
    }

    /// Deletes at most a page of keys. It is no error if some are gone already.
    pub(super) async fn delete(&self, keys: &[&str]) -> Result<()> {
        // XML cannot hold most control characters, and a URL cannot hold a `..`.
        let fits_xml = |key: &str| !key.contains(char::is_control);
        let (mut in_bulk, mut singly): (Vec<&str>, Vec<&str>) =
            keys.iter().partition(|key| !fits_url(key) || (keys.len() > 1 && fits_xml(key)));
        if !in_bulk.is_empty() {
            let request = Request::new(Method::POST, "").query("delete", "");
            match self.client.call(&request.body(xml::delete(&in_bulk).into())).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => singly.append(&mut in_bulk),
                answer => xml::require_outcome(&answer?.body)?,
            }
        }
        let delete = async |key: &str| {
            unless_gone(self.client.call(&Request::new(Method::DELETE, key)).await).map(drop)
        };
        stream::iter(singly).map(Ok).try_for_each_concurrent(ASKED_AT_ONCE, &delete).await
    }
}
