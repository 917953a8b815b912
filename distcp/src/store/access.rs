//! What it takes to reach other systems. It travels as the job's credentials, which are never stored.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use keelfs_client::{Config, Error, Result};
use keelfs_proto::fail;

use super::s3::{Meaning, profile_keys};
use crate::address::System;
use crate::hadoop_site::{HadoopSite, read_site_files};
use crate::local_file::user_name;

const S3A: &str = "fs.s3a.";
/// How the names of secrets end.
const SECRET_NAMES: [&str; 6] = ["key", "key_id", "key_base64", "token", "password", "proxy_url"];
/// A shorter secret is not looked for in messages, which it would garble.
const SECRET_BYTES_MIN: usize = 4;

/// Each key is a section, a slash and a name.
#[derive(Clone, Default)]
pub(crate) struct Access(pub(crate) BTreeMap<String, Bytes>);

impl Access {
    /// Takes a `-D` that is meant for another system, or returns false.
    pub(crate) fn take_property(&mut self, key: &str, value: &str) -> Result<bool> {
        let Some(name) = key.strip_prefix(S3A) else {
            let is_for_hdfs =
                ["dfs.", "ipc.", "hadoop."].iter().any(|start| key.starts_with(start));
            if is_for_hdfs {
                self.set("hdfs", key, value);
            }
            return Ok(is_for_hdfs);
        };
        match Meaning::of(name) {
            Meaning::Setting => self.set("s3a", name, value),
            Meaning::Tuning => {}
            Meaning::Unknown => fail!(Unsupported, "the property {key} is not supported"),
        }
        Ok(true)
    }

    /// Adds what `system` needs from this process's environment. Properties overrule that.
    pub(crate) fn prepare(&mut self, system: &System, clusters: &[(String, Config)]) -> Result<()> {
        match system {
            System::Here | System::Local => {}
            System::Keel(name) => {
                let Some((_, config)) = clusters.iter().rfind(|(known, _)| known == name) else {
                    fail!(
                        InvalidInput,
                        "{system}: name its client.toml with --cluster {name}=FILE"
                    );
                };
                self.set(&system.to_string(), "namenodes", &config.namenodes().join(" "));
                self.set(&system.to_string(), "token", config.token());
                if let Some(authorities) =
                    keelfs_client_core::config::transport(config).authorities()
                {
                    self.set(&system.to_string(), "ca", &authorities);
                }
                self.set(&system.to_string(), "timeout", &config.timeout().as_millis().to_string());
            }
            System::Hdfs(_) => self.prepare_hadoop()?,
            System::S3(_) => self.prepare_s3()?,
        }
        Ok(())
    }

    fn prepare_s3(&mut self) -> Result<()> {
        for (key, value) in HadoopSite::from_environment()?.properties() {
            let name = key.strip_prefix(S3A).filter(|name| Meaning::of(name) == Meaning::Setting);
            if let Some(name) = name.filter(|name| self.get("s3a", name).is_none()) {
                self.set("s3a", name, &value);
            }
        }
        for (key, value) in std::env::vars_os() {
            let name = key.to_str().and_then(|key| key.strip_prefix("AWS_"));
            if let Some((name, value)) = name.zip(value.to_str().filter(|value| !value.is_empty()))
            {
                self.set("aws", &name.to_ascii_lowercase(), value);
            }
        }
        let usual = || Some(std::env::home_dir()?.join(".aws/credentials"));
        let file = self.get("aws", "shared_credentials_file").map(Into::into).or_else(usual);
        // Without the file, the provider that would read it has no credentials.
        let text = file.and_then(|file| std::fs::read_to_string(file).ok()).unwrap_or_default();
        for (name, value) in profile_keys(&text, self.get("aws", "profile").unwrap_or("default")) {
            self.set("aws-profile", name, value);
        }
        Ok(())
    }

    fn prepare_hadoop(&mut self) -> Result<()> {
        let own = || user_name(rustix::process::getuid().as_raw());
        let Some(user) = std::env::var("HADOOP_USER_NAME").ok().or_else(own) else {
            fail!(Other, "your login name cannot be looked up; set HADOOP_USER_NAME");
        };
        self.set("hadoop", "user", &user);
        for (name, text) in read_site_files()? {
            self.0.insert(format!("hadoop/{name}"), text);
        }
        Ok(())
    }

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

    /// A server's error can quote the request, with its keys.
    pub(crate) fn redact(&self, error: &Error) -> String {
        let is_secret = |key: &str| SECRET_NAMES.iter().any(|ending| key.ends_with(ending));
        let secrets =
            self.0.iter().filter(|(key, value)| is_secret(key) && value.len() >= SECRET_BYTES_MIN);
        let secrets = secrets.filter_map(|(_, value)| str::from_utf8(value).ok());
        secrets.fold(error.to_string(), |text, secret| text.replace(secret, "[hidden]"))
    }

    fn set(&mut self, section: &str, name: &str, value: &str) {
        self.0.insert(format!("{section}/{name}"), Bytes::copy_from_slice(value.trim().as_bytes()));
    }
}
