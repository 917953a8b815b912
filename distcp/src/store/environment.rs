//! Gathers, in the driver, what the tasks need to reach other systems: `-D` properties, Hadoop's
//! site files, `AWS_` variables and the configurations of other clusters.

use keelfs_client::{Config, Result};
use keelfs_proto::fail;

use super::access::Access;
use super::s3::{PropertyKind, profile_keys};
use crate::address::System;
use crate::hadoop_site::{HadoopSite, read_site_files};
use crate::local_file::user_name;

const S3A: &str = "fs.s3a.";

impl Access {
    /// Takes a `-D` property that is meant for HDFS or S3. Returns false for any other.
    pub(crate) fn take_property(&mut self, key: &str, value: &str) -> Result<bool> {
        let Some(name) = key.strip_prefix(S3A) else {
            let is_for_hdfs =
                ["dfs.", "ipc.", "hadoop."].iter().any(|start| key.starts_with(start));
            if is_for_hdfs {
                self.set("hdfs", key, value);
            }
            return Ok(is_for_hdfs);
        };
        match PropertyKind::of(name) {
            PropertyKind::Setting => self.set("s3a", name, value),
            PropertyKind::JobSettings => {}
            PropertyKind::Unknown => fail!(Unsupported, "the property {key} is not supported"),
        }
        Ok(true)
    }

    /// Adds what `system` needs from this process's environment. Properties from `-D` take
    /// precedence.
    pub(crate) fn prepare(&mut self, system: &System, clusters: &[(String, Config)]) -> Result<()> {
        match system {
            System::Here | System::Local => {}
            System::KeelFs(name) => {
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
            let name = key
                .strip_prefix(S3A)
                .filter(|name| PropertyKind::of(name) == PropertyKind::Setting);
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
}
