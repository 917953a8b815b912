//! A bucket of S3, or of a server that speaks its protocol.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{Error, ErrorKind, Result};
use keelfs_proto::fail;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, Checksum};
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::path::Path as ObjectKey;
use object_store::{
    ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart,
};
use tonic::async_trait;

use super::{Chunks, Listing, Store, Upload, as_text, changed};
use crate::distcp::access::{Access, S3_ROLE};
use crate::distcp::wire::{Entry, Kind, Traits};
use crate::error::unless_gone;

const PART_BYTES_MIN: u64 = 8 << 20;
/// Of the 10,000 that an object may have.
const PARTS_MAX: u64 = 9000;
const PARTS_AT_ONCE: usize = 3;
const SILENCE_MAX: Duration = Duration::from_secs(120);

pub(super) struct Bucket {
    store: AmazonS3,
    has_tls: bool,
}

impl Bucket {
    pub(super) fn open(name: &str, access: &Access) -> Result<Bucket> {
        // It fails if there is one already.
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, which S3 does not require"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = AmazonS3Builder::new()
            .with_client_options(
                ClientOptions::new().with_timeout_disabled().with_read_timeout(SILENCE_MAX),
            )
            .with_retry(RetryConfig { max_retries: 5, ..RetryConfig::default() })
            .with_checksum_algorithm(Checksum::SHA256);
        for (key, value) in
            access.section("s3").filter_map(|(key, value)| Some((key.parse().ok()?, value)))
        {
            builder = builder.with_config(key, value);
        }
        let is_true =
            |key| access.get("s3", key).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        // Without this, the crate would ask the machine's metadata service.
        let has_keys = builder.get_config_value(&Key::AccessKeyId).is_some();
        if !has_keys && !is_true("aws_skip_signature") && access.get("s3", S3_ROLE).is_none() {
            fail!(
                Unauthenticated,
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true for a public bucket"
            );
        }
        let mut has_tls = true;
        if let Some(endpoint) =
            [Key::S3Endpoint, Key::Endpoint].iter().find_map(|key| builder.get_config_value(key))
        {
            if endpoint.contains('@') {
                fail!(InvalidInput, "the endpoint must hold no user or password");
            }
            let scheme = if is_true("aws_allow_http") { "http" } else { "https" };
            let endpoint =
                if endpoint.contains("://") { endpoint } else { format!("{scheme}://{endpoint}") };
            has_tls = endpoint.starts_with("https:");
            builder = builder.with_allow_http(!has_tls).with_config(Key::S3Endpoint, endpoint);
        }
        Ok(Bucket { store: builder.with_bucket_name(name).build().map_err(error)?, has_tls })
    }

    async fn page(
        &self,
        dir: &ObjectKey,
        options: PaginatedListOptions,
    ) -> Result<PaginatedListResult> {
        let prefix = (!dir.as_ref().is_empty()).then(|| format!("{dir}/"));
        let options = PaginatedListOptions { delimiter: Some("/".into()), ..options };
        self.store.list_paginated(prefix.as_deref(), options).await.map_err(error)
    }
}

#[async_trait(?Send)]
impl Store for Bucket {
    async fn stat(&self, path: &Path, _: bool) -> Result<Option<Entry>> {
        let (key, is_root) = (key(path)?, path.parent().is_none());
        if !is_root && let Some(object) = unless_gone(self.store.head(&key).await.map_err(error))? {
            return Ok(Some(entry(object)));
        }
        let first = self
            .page(&key, PaginatedListOptions { max_keys: Some(1), ..Default::default() })
            .await?;
        let has_any = !first.result.objects.is_empty() || !first.result.common_prefixes.is_empty();
        Ok((is_root || has_any || first.page_token.is_some()).then(directory))
    }

    fn list<'a>(&'a self, dir: &'a Path) -> Listing<'a> {
        let page = move |token: Option<Option<String>>| async move {
            let Some(page_token) = token else { return Result::<_>::Ok(None) };
            let dir = key(dir)?;
            let page =
                self.page(&dir, PaginatedListOptions { page_token, ..Default::default() }).await?;
            if page.result.common_prefixes.contains(&dir) {
                fail!(Unsupported, "it has objects whose names start with a slash");
            }
            let dirs = page.result.common_prefixes.into_iter().map(|key| (key, directory()));
            let files = page
                .result
                .objects
                .into_iter()
                .map(|object| (object.location.clone(), entry(object)));
            // Many tools mark a directory with an empty object of its name and a slash.
            let entries = dirs.chain(files).filter(move |(key, _)| *key != dir);
            let entries =
                entries.map(|(key, entry)| Ok((key.filename().unwrap_or_default().into(), entry)));
            Ok(Some((stream::iter(entries), page.page_token.map(Some))))
        };
        stream::try_unfold(Some(None), page).try_flatten().boxed_local()
    }

    async fn read(&self, path: &Path, listed: &Entry, range: Range<u64>) -> Result<Chunks> {
        let options = GetOptions {
            if_match: Some(listed.version.clone()).filter(|tag| !tag.is_empty()),
            range: (range != (0..listed.length)).then(|| range.into()),
            ..GetOptions::default()
        };
        let object = self.store.get_opts(&key(path)?, options).await.map_err(error)?;
        Ok(object.into_stream().map_err(error).boxed_local())
    }

    async fn create(&self, path: &Path, _: &Traits, length: u64) -> Result<Box<dyn Upload>> {
        let upload = self.store.put_multipart(&key(path)?).await.map_err(error)?;
        let part_bytes = PART_BYTES_MIN.max(length.div_ceil(PARTS_MAX)) as usize;
        Ok(Box::new(WriteMultipart::new_with_chunk_size(upload, part_bytes)))
    }

    async fn write(&self, path: &Path, _: &Traits, bytes: Bytes) -> Result<()> {
        self.store.put(&key(path)?, bytes.into()).await.map(drop).map_err(error)
    }

    async fn make_dir(&self, _: &Path, _: u32) -> Result<()> {
        Ok(())
    }

    async fn rename(&self, _: &Path, _: &Path, _: bool) -> Result<()> {
        fail!(Unsupported, "S3 cannot rename")
    }

    async fn remove_all(&self, path: &Path) -> Result<()> {
        let key = key(path)?;
        let below = self.store.list(Some(&key)).map_ok(|object| object.location).boxed();
        self.store.delete_stream(below).try_for_each(async |_| Ok(())).await.map_err(error)?;
        unless_gone(self.store.delete(&key).await.map_err(error)).map(drop)
    }

    async fn set_traits(&self, _: &Path, _: &Traits) -> Result<()> {
        Ok(())
    }

    fn checks_reads(&self) -> bool {
        self.has_tls
    }
}

#[async_trait(?Send)]
impl Upload for WriteMultipart {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.wait_for_capacity(PARTS_AT_ONCE).await.map_err(error)?;
        self.put(bytes);
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        WriteMultipart::finish(*self).await.map(drop).map_err(error)
    }

    async fn abandon(self: Box<Self>) {
        // The error that led here is the one to report.
        let _ = self.abort().await;
    }
}

fn key(path: &Path) -> Result<ObjectKey> {
    ObjectKey::parse(as_text(path)?)
        .map_err(|error| Error::new(ErrorKind::InvalidInput, error.to_string()))
}

fn error(error: object_store::Error) -> Error {
    use object_store::Error::{NotFound, PermissionDenied, Precondition, Unauthenticated};
    let kind = match error {
        NotFound { .. } => ErrorKind::NotFound,
        PermissionDenied { .. } | Unauthenticated { .. } => ErrorKind::PermissionDenied,
        Precondition { .. } => return changed(),
        _ => ErrorKind::Other,
    };
    Error::new(kind, error.to_string())
}

fn directory() -> Entry {
    Entry { kind: Kind::Directory.into(), ..Entry::default() }
}

fn entry(object: ObjectMeta) -> Entry {
    Entry {
        length: object.size,
        version: object.e_tag.unwrap_or_default(),
        traits: Some(Traits {
            modified: object.last_modified.timestamp_nanos_opt(),
            ..Traits::default()
        }),
        ..Entry::default()
    }
}
