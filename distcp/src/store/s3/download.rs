//! Reads one version of an object. After a broken connection, the read resumes where it ended.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use keelfs_client::{Error, ErrorKind, Result};
use reqwest::{Method, Response, StatusCode};

use super::client::{Client, Failure, Request, Retries, cut_short, header};
use super::config::set;
use crate::store::interface::{Chunks, changed};
use crate::wire::Entry;

struct Download {
    client: Arc<Client>,
    key: String,
    etag: String,
    length: u64,
    /// What has not arrived yet.
    range: Range<u64>,
    response: Option<Response>,
}

pub(super) fn start(client: Arc<Client>, key: &str, listed: &Entry, range: Range<u64>) -> Chunks {
    let (key, etag, length) = (key.into(), listed.version.clone(), listed.length);
    let next = |mut download: Download| async move {
        let mut retries = Retries::default();
        while !download.range.is_empty() {
            match download.next(&retries).await {
                Ok(chunk) => return Ok(Some((chunk, download))),
                Err(failure) => download.client.back_off(&mut retries, failure).await?,
            }
        }
        Ok(None)
    };
    let download = Download { client, key, etag, length, range, response: None };
    stream::try_unfold(download, next).boxed_local()
}

impl Download {
    async fn next(&mut self, retries: &Retries) -> Result<Bytes, Failure> {
        let mut response = match self.response.take() {
            Some(response) => response,
            None => self.open(retries).await?,
        };
        let chunk = self.client.chunk(&mut response).await?.ok_or_else(cut_short)?;
        self.range.start += chunk.len() as u64;
        self.response = Some(response);
        Ok(chunk)
    }

    async fn open(&self, retries: &Retries) -> Result<Response, Failure> {
        let (client, Range { start, end }) = (&self.client, self.range.clone());
        let mut request = Request::new(Method::GET, &self.key).headers(&client.config.customer_key);
        let is_part = self.range != (0..self.length);
        if is_part {
            set(&mut request.headers, "range", &format!("bytes={start}-{}", end - 1))?;
        }
        if !self.etag.is_empty() {
            set(&mut request.headers, "if-match", &format!("\"{}\"", self.etag))?;
        }
        let response = client.send(&request, retries).await?;
        // Not every server obeys `Range` and `If-Match`, so the reply is checked against both.
        if is_part && response.status() != StatusCode::PARTIAL_CONTENT {
            let cause = "the server does not give parts of an object; add -blocksperchunk 0";
            return Err(Error::new(ErrorKind::Other, cause).into());
        }
        let etag = header(response.headers(), "etag").map(|etag| etag.trim_matches('"'));
        if etag.is_some_and(|etag| etag != self.etag)
            || response.content_length().is_some_and(|length| length != end - start)
        {
            return Err(changed().into());
        }
        Ok(response)
    }
}
