//! Sends requests to one bucket: signs them, notices when one has stalled, and retries.
//!
//! `object_store` supplies the signatures and the credentials. Its own client is not used, since
//! its paths cannot hold the keys that real buckets have, such as `dir/` and `a//b`.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Bytes, BytesMut};
use futures::stream;
use keelfs_client::{Error, ErrorKind, Result};
use keelfs_net::retry::Backoff;
use md5::{Digest, Md5};
use object_store::aws::{AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::HttpRequest;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{CONTENT_LENGTH, HeaderMap};
use reqwest::{Body, Method, Response, StatusCode};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::config::{Config, is_region, set};
use super::xml;
use crate::store::interface::changed;

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
pub(super) const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');
const CALLS_AT_ONCE: usize = 64;
/// The longest reply that is read whole. It has room for a page of 1,000 keys of 1 KiB each, with
/// every byte escaped.
const ANSWER_BYTES_MAX: usize = 16 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(10);
const SILENT_RETRIES: u32 = 2;
/// The size of the pieces in which a request's body is handed to the connection. Each piece that is
/// taken counts as progress.
const PIECE_BYTES: usize = 64 << 10;
/// About how much of a body sockets and proxies can take at once. They then send it on without the
/// client seeing any progress.
const BUFFERED_BYTES_MAX: usize = 8 << 20;
/// For each such amount of a body that may still be in those buffers, a request is allowed one more
/// period of silence. With the default period, a connection may thus be as slow as 9 KB a second.
const DRAINED_BYTES_MIN: usize = 1 << 20;

pub(super) struct Request {
    method: Method,
    /// The object's key, which is empty for a request about the bucket itself.
    key: String,
    query: Vec<(&'static str, String)>,
    pub(super) headers: HeaderMap,
    body: Bytes,
}

impl Request {
    pub(super) fn new(method: Method, key: &str) -> Request {
        let (query, headers, body) = Default::default();
        Request { method, key: key.into(), query, headers, body }
    }

    pub(super) fn query(mut self, name: &'static str, value: impl ToString) -> Request {
        self.query.push((name, value.to_string()));
        self
    }

    pub(super) fn headers(mut self, headers: &HeaderMap) -> Request {
        self.headers.extend(headers.clone());
        self
    }

    /// Sets the body and its MD5, which the server checks and a bucket with Object Lock demands. If
    /// the request is signed, the server checks the SHA-256 too.
    pub(super) fn body(mut self, body: Bytes) -> Request {
        let md5 = BASE64_STANDARD.encode(Md5::digest(&body));
        self.headers.insert("content-md5", md5.try_into().expect("Base64 is printable"));
        self.headers.insert(CONTENT_LENGTH, body.len().into());
        Request { body, ..self }
    }
}

pub(super) struct HttpReply {
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

/// Why one attempt failed, which decides whether there is another.
#[derive(Clone, Copy, PartialEq)]
enum FailureKind {
    Refused,
    Unreachable,
    /// The server is throttling or failing, or the connection broke.
    Busy,
    Silent,
}

pub(super) struct Failure(FailureKind, Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure(FailureKind::Refused, error)
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Failure {
        let failure_kind =
            if error.is_connect() { FailureKind::Unreachable } else { FailureKind::Busy };
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        let server = error.url().map_or("the server", |url| url.authority());
        Failure(failure_kind, Error::new(ErrorKind::Unavailable, format!("S3: {server}: {cause}")))
    }
}

/// The attempts that one request has used.
pub(super) struct Retries {
    all: u32,
    silent: u32,
    backoff: Backoff,
}

impl Default for Retries {
    fn default() -> Retries {
        // Jitter keeps throttled tasks from coming back all at once.
        Retries { all: 0, silent: 0, backoff: Backoff::new(FIRST_PAUSE, PAUSE_MAX).with_jitter() }
    }
}

pub(super) struct Client {
    pub(super) config: Config,
    http: reqwest::Client,
    credentials: Option<AwsCredentialProvider>,
    /// The region that requests are signed for. It changes if the server names another.
    region: Mutex<String>,
    permits: Semaphore,
    /// Each request under way holds a clone.
    under_way: Arc<()>,
}

impl Client {
    pub(super) fn new(
        config: Config,
        credentials: Option<AwsCredentialProvider>,
    ) -> Result<Client> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("keelfs/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            // The kernel would otherwise end a connection whose slow peer keeps its window shut.
            .tcp_user_timeout(None)
            .http1_only()
            .no_gzip();
        let http = config.proxy.clone().into_iter().fold(builder, reqwest::ClientBuilder::proxy);
        Ok(Client {
            http: http.build().map_err(|error| Failure::from(error).1)?,
            credentials,
            region: config.region.clone().into(),
            permits: Semaphore::new(CALLS_AT_ONCE),
            under_way: Arc::new(()),
            config,
        })
    }

    pub(super) fn is_waiting(&self) -> bool {
        Arc::strong_count(&self.under_way) > 1
    }

    /// Sends a request whose reply is small, with retries, and reads the whole reply.
    pub(super) async fn call(&self, request: &Request) -> Result<HttpReply> {
        let _permit = self.permits.acquire().await;
        let mut retries = Retries::default();
        loop {
            let attempt = async {
                let mut response = self.send(request, &retries).await?;
                let (headers, body) = (response.headers().clone(), self.rest(&mut response).await?);
                // S3 answers a slow request with 200 before the outcome is known, so the body may
                // still hold an error.
                match xml::fault(&body).filter(|_| request.method != Method::GET) {
                    Some(fault) => Err(refusal(StatusCode::OK, &fault)),
                    None => Ok(HttpReply { headers, body }),
                }
            };
            match attempt.await {
                Ok(answer) => return Ok(answer),
                Err(failure) => self.back_off(&mut retries, failure).await?,
            }
        }
    }

    /// Waits before the next attempt, or returns the error if there is to be none.
    pub(super) async fn back_off(&self, retries: &mut Retries, failure: Failure) -> Result<()> {
        let (Failure(failure_kind, error), _under_way) = (failure, self.under_way.clone());
        let may_retry = match failure_kind {
            FailureKind::Refused => return Err(error),
            FailureKind::Unreachable => retries.all < self.config.connect_retries,
            FailureKind::Busy => retries.all < self.config.busy_retries,
            FailureKind::Silent => retries.silent < SILENT_RETRIES,
        };
        if !may_retry {
            let message = format!("{error} (tried {} times)", retries.all + 1);
            return Err(Error::new(error.kind(), message));
        }
        sleep(retries.backoff.next_pause()).await;
        retries.all += 1;
        retries.silent += u32::from(failure_kind == FailureKind::Silent);
        Ok(())
    }

    /// One attempt, up to the head of a successful answer.
    pub(super) async fn send(
        &self,
        request: &Request,
        retries: &Retries,
    ) -> Result<Response, Failure> {
        let (region, _under_way) = (self.region.lock().clone(), self.under_way.clone());
        let credential = match &self.credentials {
            Some(provider) => Some(provider.get_credential().await.map_err(|error| {
                Failure(
                    FailureKind::Unreachable,
                    Error::new(ErrorKind::Unavailable, error.to_string()),
                )
            })?),
            None => None,
        };
        let (url, headers) = self.sign(request, &region, credential.as_deref())?;
        let sent = Arc::new(AtomicUsize::new(0));
        let mut http = self.http.request(request.method.clone(), url).headers(headers);
        if !request.body.is_empty() {
            http = http.body(counted(request.body.clone(), sent.clone()));
        }
        let period = self.config.silence_max * (1 << retries.silent);
        let mut response =
            unless_stalled(http.send(), &sent, period).await.ok_or_else(silent)??;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = self.rest(&mut response).await.unwrap_or_default();
        let mut fault = xml::fault(&body).unwrap_or_default();
        // A role's keys are known only here, and a server may quote them.
        for secret in credential.iter().flat_map(|one| one.token.iter().chain([&one.key_id])) {
            fault.message = fault.message.replace(secret, "[hidden]");
        }
        let Failure(failure_kind, error) = refusal(status, &fault);
        let named = header(response.headers(), "x-amz-bucket-region").or(fault.region.as_deref());
        match named.filter(|named| *named != region && is_region(named)) {
            Some(named) if status.is_redirection() || status == StatusCode::BAD_REQUEST => {
                *self.region.lock() = named.into();
                Err(Failure(FailureKind::Busy, error))
            }
            _ => Err(Failure(failure_kind, error)),
        }
    }

    /// The next bytes of an answer.
    pub(super) async fn chunk(&self, response: &mut Response) -> Result<Option<Bytes>, Failure> {
        let _under_way = self.under_way.clone();
        Ok(timeout(self.config.silence_max, response.chunk()).await.map_err(|_| silent())??)
    }

    async fn rest(&self, response: &mut Response) -> Result<Bytes, Failure> {
        let mut body = BytesMut::new();
        while let Some(chunk) = self.chunk(response).await? {
            body.extend_from_slice(&chunk);
            if body.len() > ANSWER_BYTES_MAX {
                return Err(Error::new(ErrorKind::Other, "S3: the answer is too long").into());
            }
        }
        Ok(body.freeze())
    }

    fn sign(
        &self,
        request: &Request,
        region: &str,
        credential: Option<&AwsCredential>,
    ) -> Result<(String, HeaderMap)> {
        let invalid = |cause: &dyn ToString| Error::new(ErrorKind::InvalidInput, cause.to_string());
        if !fits_url(&request.key) {
            return Err(invalid(&"a key with . or .. between its slashes cannot be addressed"));
        }
        let amazon = || format!("https://s3.{region}.amazonaws.com");
        let mut url =
            self.config.endpoint.clone().unwrap_or_else(amazon) + "/" + &self.config.bucket;
        if !request.key.is_empty() {
            url += &format!("/{}", utf8_percent_encode(&request.key, IN_PATH));
        }
        for (at, (name, value)) in request.query.iter().enumerate() {
            let lead = if at == 0 { '?' } else { '&' };
            url += &format!("{lead}{name}={}", utf8_percent_encode(value, IN_QUERY));
        }
        let mut signed = HttpRequest::new(request.body.clone().into());
        *signed.method_mut() = request.method.clone();
        *signed.uri_mut() = url.parse().map_err(|error| invalid(&error))?;
        *signed.headers_mut() = request.headers.clone();
        if self.config.requester_pays {
            set(signed.headers_mut(), "x-amz-request-payer", "requester")?;
        }
        if let Some(credential) = credential {
            let authorizer = AwsAuthorizer::new(credential, "s3", region);
            authorizer.try_authorize(&mut signed, None).map_err(|error| invalid(&error))?;
        }
        Ok((url, signed.into_parts().0.headers))
    }
}

/// In a URL, `a/../b` would become `b`, which is another object.
pub(super) fn fits_url(key: &str) -> bool {
    !key.split('/').any(|part| part == "." || part == "..")
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// A body that adds to `sent` what the connection takes of it.
fn counted(body: Bytes, sent: Arc<AtomicUsize>) -> Body {
    let pieces = (0..body.len()).step_by(PIECE_BYTES).map(move |start| {
        let end = body.len().min(start + PIECE_BYTES);
        sent.store(end, Relaxed);
        Ok::<_, Error>(body.slice(start..end))
    });
    Body::wrap_stream(stream::iter(pieces))
}

/// Waits for as long as `sent` grows. A slow upload is no failure, however long it takes.
async fn unless_stalled<T>(
    work: impl Future<Output = T>,
    sent: &AtomicUsize,
    period: Duration,
) -> Option<T> {
    let (mut work, mut seen, mut silent_periods) = (pin!(work), 0, 0);
    loop {
        if let Ok(done) = timeout(period, &mut work).await {
            return Some(done);
        }
        let now = sent.load(Relaxed);
        silent_periods =
            if std::mem::replace(&mut seen, now) == now { silent_periods + 1 } else { 0 };
        if silent_periods > now.min(BUFFERED_BYTES_MAX) / DRAINED_BYTES_MIN {
            return None;
        }
    }
}

fn silent() -> Failure {
    Failure(FailureKind::Silent, Error::new(ErrorKind::Unavailable, "S3 gave no answer in time"))
}

pub(super) fn cut_short() -> Failure {
    Failure(FailureKind::Busy, Error::new(ErrorKind::Unavailable, "S3 ended its answer early"))
}

fn refusal(status: StatusCode, fault: &xml::Fault) -> Failure {
    const PASSING: [&str; 7] = [
        "BadDigest",
        "IncompleteBody",
        "InternalError",
        "OperationAborted",
        "RequestTimeout",
        "SlowDown",
        "XAmzContentSHA256Mismatch",
    ];
    let kind = match (status.as_u16(), &*fault.code) {
        (_, code) if PASSING.contains(&code) => ErrorKind::Unavailable,
        (501, _) | (_, "InvalidObjectState") => ErrorKind::Unsupported,
        (408 | 429 | 500.., _) => ErrorKind::Unavailable,
        (401 | 403, _) => ErrorKind::PermissionDenied,
        (404, _) => ErrorKind::NotFound,
        (412 | 416, _) => return changed().into(),
        (400, _) => ErrorKind::InvalidInput,
        _ => ErrorKind::Other,
    };
    let failure_kind =
        if kind == ErrorKind::Unavailable { FailureKind::Busy } else { FailureKind::Refused };
    let message = match &*fault.code {
        "" => format!("S3 answered {status}"),
        code => format!("S3 answered {status}: {code}: {}", fault.message),
    };
    Failure(failure_kind, Error::new(kind, message))
}
