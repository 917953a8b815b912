//! The settings of one bucket, from S3A's `fs.s3a.` properties and the `AWS_` variables.
//!
//! As in S3A, `fs.s3a.bucket.NAME.KEY` overrules `fs.s3a.KEY`. Both overrule the variables.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use keelfs_client::{Error, ErrorKind, Result};
use keelfs_proto::fail;
use md5::{Digest, Md5};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{NoProxy, Proxy, Url};

use crate::store::access::Access;

/// The properties that are read, without `fs.s3a.`.
const READ: [&str; 21] = [
    "access.key",
    "acl.default",
    "aws.credentials.provider",
    "connection.ssl.enabled",
    "connection.timeout",
    "create.storage.class",
    "encryption.algorithm",
    "encryption.key",
    "endpoint",
    "endpoint.region",
    "proxy.host",
    "proxy.password",
    "proxy.port",
    "proxy.username",
    "requester.pays.enabled",
    "retry.limit",
    "retry.throttle.limit",
    "secret.key",
    "server-side-encryption-algorithm",
    "server-side-encryption.key",
    "session.token",
];
/// The properties that are refused, since ignoring one would reach another bucket, or the same
/// bucket as somebody else.
const REFUSED: [&str; 3] = ["accesspoint.arn", "custom.signers", "delegation.token.binding"];
/// The starts of the properties that only tune S3A's own client.
const TUNING: [&str; 16] = [
    "attempts.",
    "block.size",
    "buffer.",
    "committer.",
    "connection.",
    "directory.marker.",
    "experimental.",
    "fast.upload",
    "impl",
    "list.version",
    "max.total.tasks",
    "multipart.",
    "path.style.access",
    "readahead.",
    "retry.",
    "threads.",
];
const SILENCE_MAX: Duration = Duration::from_secs(120);
/// How often a request is retried if it cannot connect, and if the server is busy. With the backoff
/// in `client`, these retries last about half a minute and two minutes.
const CONNECT_RETRIES: u32 = 10;
const BUSY_RETRIES: u32 = 20;

/// What a property in `fs.s3a.` means to a copy.
#[derive(PartialEq)]
pub(crate) enum PropertyKind {
    Setting,
    JobSettings,
    Unknown,
}

impl PropertyKind {
    /// Classifies the property whose name is `fs.s3a.` and then `name`.
    pub(crate) fn of(name: &str) -> PropertyKind {
        // A bucket's name can have dots, so the key may start after any of them.
        let keys = match name.strip_prefix("bucket.") {
            Some(rest) => Vec::from_iter(rest.match_indices('.').map(|(at, _)| &rest[at + 1..])),
            None => vec![name],
        };
        if keys.iter().any(|key| READ.contains(key) || REFUSED.contains(key)) {
            PropertyKind::Setting
        } else if keys.iter().any(|key| TUNING.iter().any(|start| key.starts_with(start))) {
            PropertyKind::JobSettings
        } else {
            PropertyKind::Unknown
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Lookup<'a> {
    pub(super) bucket: &'a str,
    pub(super) access: &'a Access,
}

impl<'a> Lookup<'a> {
    pub(super) fn property(self, key: &str) -> Option<&'a str> {
        let own = self.access.get("s3a", &format!("bucket.{}.{key}", self.bucket));
        own.or_else(|| self.access.get("s3a", key)).filter(|value| !value.is_empty())
    }

    /// The value of an `AWS_` variable. `name` is in lower case, and without that prefix.
    pub(super) fn variable(self, name: &str) -> Option<&'a str> {
        self.access.get("aws", name)
    }

    pub(super) fn is_on(self, variable: &str) -> bool {
        self.variable(variable).is_some_and(is_true)
    }

    fn parsed<T>(self, key: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let malformed = || invalid(format!("fs.s3a.{key} is malformed"));
        self.property(key).map(|text| parse(text).ok_or_else(malformed)).transpose()
    }

    /// The endpoint's URL without a slash at its end, or `None` for Amazon's own.
    fn endpoint(self) -> Result<Option<String>> {
        let variables = ["endpoint_url_s3", "endpoint_url", "endpoint"];
        let given = variables.iter().find_map(|name| self.variable(name));
        let Some(endpoint) = self.property("endpoint").or(given) else { return Ok(None) };
        if endpoint.contains('@') {
            fail!(InvalidInput, "the endpoint must hold no user or password");
        }
        let has_tls = self.property("connection.ssl.enabled").map(is_true);
        let url = match (endpoint.contains("://"), has_tls.unwrap_or(!self.is_on("allow_http"))) {
            (true, _) => endpoint.into(),
            (false, true) => format!("https://{endpoint}"),
            (false, false) => format!("http://{endpoint}"),
        };
        match Url::parse(&url) {
            Ok(url) if ["http", "https"].contains(&url.scheme()) => {
                let is_global = url.as_str() == "https://s3.amazonaws.com/";
                Ok((!is_global).then(|| url.as_str().trim_end_matches('/').into()))
            }
            _ => fail!(InvalidInput, "the endpoint {endpoint:?} is no HTTP address"),
        }
    }

    fn proxy(self) -> Result<Option<Proxy>> {
        let port = self.property("proxy.port").unwrap_or("80");
        let named = self.property("proxy.host").map(|host| format!("http://{host}:{port}"));
        let Some(url) = named.or(self.variable("proxy_url").map(Into::into)) else {
            return Ok(None);
        };
        let proxy = Proxy::all(url).map_err(|_| invalid("the proxy's address is malformed"))?;
        let proxy = proxy.no_proxy(self.variable("proxy_excludes").and_then(NoProxy::from_string));
        Ok(Some(match self.property("proxy.username").zip(self.property("proxy.password")) {
            Some((user, password)) => proxy.basic_auth(user, password),
            None => proxy,
        }))
    }

    /// Adds the headers of server-side encryption.
    fn encrypt(self, config: &mut Config) -> Result<()> {
        const HEADER: &str = "x-amz-server-side-encryption";
        let algorithm = (self.property("encryption.algorithm"))
            .or(self.property("server-side-encryption-algorithm"))
            .or(self.variable("server_side_encryption"));
        let key = self.property("encryption.key").or(self.property("server-side-encryption.key"));
        let name = match algorithm.map(str::to_ascii_lowercase).as_deref() {
            None => return Ok(()),
            Some("aes256") => return set(&mut config.on_create, HEADER, "AES256"),
            Some("sse-kms" | "aws:kms") => "aws:kms",
            Some("dsse-kms" | "aws:kms:dsse") => "aws:kms:dsse",
            Some("sse-c") => {
                let key = key.or(self.variable("sse_customer_key_base64")).unwrap_or_default();
                let Some(bytes) = BASE64_STANDARD.decode(key).ok().filter(|key| key.len() == 32)
                else {
                    fail!(InvalidInput, "SSE-C needs 32 bytes in Base64 in fs.s3a.encryption.key");
                };
                let md5 = BASE64_STANDARD.encode(Md5::digest(bytes));
                for (name, value) in [("algorithm", "AES256"), ("key", key), ("key-md5", &md5)] {
                    set(&mut config.customer_key, &format!("{HEADER}-customer-{name}"), value)?;
                }
                return Ok(());
            }
            Some(other) => fail!(Unsupported, "the encryption {other:?} is not supported"),
        };
        if let Some(key) = key.or(self.variable("sse_kms_key_id")) {
            set(&mut config.on_create, &format!("{HEADER}-aws-kms-key-id"), key)?;
        }
        set(&mut config.on_create, HEADER, name)
    }
}

pub(super) struct Config {
    pub(super) bucket: String,
    /// The endpoint, or `None` for Amazon's own in the bucket's region.
    pub(super) endpoint: Option<String>,
    pub(super) region: String,
    pub(super) proxy: Option<Proxy>,
    pub(super) requester_pays: bool,
    /// How long a request may go on while no byte moves.
    pub(super) silence_max: Duration,
    pub(super) connect_retries: u32,
    pub(super) busy_retries: u32,
    /// The headers of each request that starts an object.
    pub(super) on_create: HeaderMap,
    /// The SSE-C headers of each request that reads or writes an object.
    pub(super) customer_key: HeaderMap,
}

impl Config {
    pub(super) fn of(lookup: Lookup<'_>) -> Result<Config> {
        if let Some(key) = REFUSED.iter().find(|key| lookup.property(key).is_some()) {
            fail!(Unsupported, "the property fs.s3a.{key} is not supported");
        }
        let region = lookup.variable("region").or(lookup.variable("default_region"));
        let region = lookup.property("endpoint.region").or(region).unwrap_or("us-east-1");
        if !is_region(region) {
            fail!(InvalidInput, "{region:?} is not the name of a region");
        }
        let count = |key| lookup.parsed(key, |text| text.parse().ok());
        let payer = lookup.property("requester.pays.enabled").or(lookup.variable("request_payer"));
        let mut config = Config {
            bucket: lookup.bucket.into(),
            endpoint: lookup.endpoint()?,
            region: region.into(),
            proxy: lookup.proxy()?,
            requester_pays: payer.is_some_and(|payer| is_true(payer) || payer == "requester"),
            silence_max: (lookup.parsed("connection.timeout", duration)?)
                .filter(|time| !time.is_zero())
                .unwrap_or(SILENCE_MAX),
            connect_retries: count("retry.limit")?.unwrap_or(CONNECT_RETRIES),
            busy_retries: count("retry.throttle.limit")?.unwrap_or(BUSY_RETRIES),
            on_create: HeaderMap::new(),
            customer_key: HeaderMap::new(),
        };
        lookup.encrypt(&mut config)?;
        if let Some(class) = lookup.property("create.storage.class") {
            set(&mut config.on_create, "x-amz-storage-class", &class.to_ascii_uppercase())?;
        }
        if let Some(acl) = lookup.property("acl.default") {
            set(&mut config.on_create, "x-amz-acl", &with_dashes(acl))?;
        }
        Ok(config)
    }
}

/// Whether `name` is safe as a region, which goes into host names and signatures.
pub(super) fn is_region(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

/// Sets a header. The error does not show the value, which may be a secret.
pub(super) fn set(headers: &mut HeaderMap, name: &str, value: &str) -> Result<()> {
    match (HeaderName::try_from(name), HeaderValue::try_from(value)) {
        (Ok(name), Ok(value)) if value.to_str().is_ok() => _ = headers.insert(name, value),
        _ => fail!(InvalidInput, "the value of {name} is not printable ASCII"),
    }
    Ok(())
}

fn is_true(text: &str) -> bool {
    ["true", "1", "yes", "on"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Parses a duration as Hadoop writes it: a number of milliseconds, or a number and a unit.
fn duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit_ms = match unit {
        "" | "ms" => 1,
        "s" => 1000,
        "m" => 60_000,
        "h" => 3_600_000,
        _ => return None,
    };
    Some(Duration::from_millis(u64::from(number.parse::<u32>().ok()?) * unit_ms))
}

/// S3A's `BucketOwnerFullControl` is S3's `bucket-owner-full-control`.
fn with_dashes(name: &str) -> String {
    let spell = |c: char| c.is_uppercase().then_some('-').into_iter().chain(c.to_lowercase());
    String::from_iter(name.chars().flat_map(spell)).trim_start_matches('-').into()
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
