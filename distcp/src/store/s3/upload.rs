//! Writing an object: in one request if it is small, and otherwise in parts, a few at a time.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use keelfs_client::{Error, ErrorKind, Result};
use reqwest::Method;
use reqwest::header::HeaderMap;
use tokio::task::JoinSet;
use tonic::async_trait;

use super::client::{Client, Request, header};
use super::xml;
use crate::store::interface::Upload;

const PART_BYTES_MIN: u64 = 8 << 20;
/// The most parts in an upload, which stays below S3's limit of 10,000.
const PARTS_MAX: u64 = 9000;
const PARTS_AT_ONCE: usize = 3;

/// The size of the parts in which an object of `length` bytes is uploaded.
pub(crate) fn part_bytes(length: u64) -> u64 {
    PART_BYTES_MIN.max(length.div_ceil(PARTS_MAX))
}

pub(super) struct ObjectUpload {
    client: Arc<Client>,
    key: String,
    /// The headers of the request that starts the object.
    headers: HeaderMap,
    part_bytes: usize,
    unsent: BytesMut,
    /// The id of the multipart upload, once one has been started.
    id: Option<String>,
    /// The parts in flight. Each task returns the index and the ETag of its part.
    sending: JoinSet<Result<(usize, String)>>,
    etags: Vec<String>,
}

impl ObjectUpload {
    pub(super) fn new(client: Arc<Client>, key: &str, headers: HeaderMap, length: u64) -> Self {
        let (unsent, id, sending, etags) = Default::default();
        let part_bytes = part_bytes(length) as usize;
        ObjectUpload { client, key: key.into(), headers, part_bytes, unsent, id, sending, etags }
    }

    fn request(&self, method: Method) -> Request {
        Request::new(method, &self.key).headers(&self.client.config.customer_key)
    }

    async fn send_part(&mut self, bytes: Bytes) -> Result<()> {
        let id = match &self.id {
            Some(id) => id.clone(),
            None => {
                let start = self.request(Method::POST).query("uploads", "").headers(&self.headers);
                let answer = self.client.call(&start.body(Bytes::new())).await?;
                self.id.insert(xml::upload_id(&answer.body)?).clone()
            }
        };
        self.await_parts(PARTS_AT_ONCE - 1).await?;
        let (client, index) = (self.client.clone(), self.etags.len());
        let request =
            self.request(Method::PUT).query("partNumber", index + 1).query("uploadId", id);
        self.etags.push(String::new());
        self.sending.spawn(async move {
            let answer = client.call(&request.body(bytes)).await?;
            Ok((index, header(&answer.headers, "etag").unwrap_or_default().into()))
        });
        Ok(())
    }

    async fn await_parts(&mut self, left: usize) -> Result<()> {
        while self.sending.len() > left
            && let Some(done) = self.sending.join_next().await
        {
            let lost = |error| Error::new(ErrorKind::Other, format!("upload a part: {error}"));
            let (index, etag) = done.map_err(lost)??;
            self.etags[index] = etag;
        }
        Ok(())
    }

    async fn complete(&mut self) -> Result<()> {
        let last = self.unsent.split().freeze();
        let Some(id) = self.id.clone() else {
            let put = self.request(Method::PUT).headers(&self.headers).body(last);
            return self.client.call(&put).await.map(drop);
        };
        self.send_part(last).await?;
        self.await_parts(0).await?;
        let parts = xml::complete_upload(&self.etags);
        let request = self.request(Method::POST).query("uploadId", id).body(parts.into());
        xml::require_outcome(&self.client.call(&request).await?.body)
    }
}

#[async_trait(?Send)]
impl Upload for ObjectUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.unsent.extend_from_slice(&bytes);
        // A full part waits for one more byte, so that the last part is never empty.
        while self.unsent.len() > self.part_bytes {
            let part = self.unsent.split_to(self.part_bytes).freeze();
            self.send_part(part).await?;
        }
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        let outcome = self.complete().await;
        if outcome.is_err() {
            self.abandon().await;
        }
        outcome
    }

    async fn abandon(mut self: Box<Self>) {
        self.sending.shutdown().await;
        if let Some(id) = &self.id {
            // The error that led here is the one to report.
            let abort = Request::new(Method::DELETE, &self.key).query("uploadId", id);
            let _ = self.client.call(&abort).await;
        }
    }
}
