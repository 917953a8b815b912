//! The settings and secrets that reach other systems. They travel as the job's credentials, which
//! are never stored.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use keelfs_client::{Config, Error, Result};

use crate::address::System;

/// How the names of secrets end.
const SECRET_NAMES: [&str; 6] = ["key", "key_id", "key_base64", "token", "password", "proxy_url"];
/// A shorter secret is not looked for in messages, which it would garble.
const SECRET_BYTES_MIN: usize = 4;

/// Settings by key. Each key is a section such as `s3a`, a slash and a name.
#[derive(Clone, Default)]
pub(crate) struct Access(pub(crate) BTreeMap<String, Bytes>);

impl Access {
    pub(crate) fn cluster(&self, system: &System) -> Result<Config> {
        let get = |name| self.get(&system.to_string(), name).unwrap_or_default();
        let timeout = Duration::from_millis(get("timeout").parse().unwrap_or_default());
        let config =
            Config::new(get("namenodes").split_whitespace(), get("token")).with_timeout(timeout);
        if get("ca").is_empty() { Ok(config) } else { config.with_ca(get("ca")) }
    }

    pub(crate) fn get(&self, section: &str, name: &str) -> Option<&str> {
        self.0.get(&format!("{section}/{name}")).and_then(|value| str::from_utf8(value).ok())
    }

    pub(crate) fn section(&self, section: &str) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(move |(key, value)| {
            Some((key.strip_prefix(section)?.strip_prefix('/')?, str::from_utf8(value).ok()?))
        })
    }

    /// The error's message with every known secret hidden. A server's error can quote the request,
    /// with its keys.
    pub(crate) fn redact(&self, error: &Error) -> String {
        let is_secret = |key: &str| SECRET_NAMES.iter().any(|ending| key.ends_with(ending));
        let secrets =
            self.0.iter().filter(|(key, value)| is_secret(key) && value.len() >= SECRET_BYTES_MIN);
        let secrets = secrets.filter_map(|(_, value)| str::from_utf8(value).ok());
        secrets.fold(error.to_string(), |text, secret| text.replace(secret, "[hidden]"))
    }

    pub(super) fn set(&mut self, section: &str, name: &str, value: &str) {
        self.0.insert(format!("{section}/{name}"), Bytes::copy_from_slice(value.trim().as_bytes()));
    }
}
