//! A NameNode's configuration file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use keelfs_namenode::Config;
use keelfs_proto::limits::MEMBERS_MAX;
use serde::{Deserialize, Serialize};

use super::file::{repeated, resolve};
use super::{ProcessConfig, Settings, TlsFiles, check_address};

#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NameNodeFile {
    pub(crate) id: u64,
    pub(crate) listen: String,
    pub(crate) dir: PathBuf,
    pub(crate) secret_file: PathBuf,
    #[serde(default)]
    pub(crate) allow_plaintext: bool,
    pub(crate) tls: Option<TlsFiles>,
    /// Each member's address by its id. The id is a string because every TOML key is one.
    pub(crate) members: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) settings: Settings,
}

impl NameNodeFile {
    /// The `[members]` table of a new group, with ids from 1.
    pub(crate) fn number(addresses: &[String]) -> BTreeMap<String, String> {
        (1u64..).map(|id| id.to_string()).zip(addresses.iter().cloned()).collect()
    }

    /// Checks the file, which lies in `folder`, and reads the secret.
    pub(crate) fn into_config(mut self, folder: &Path) -> Result<(Config, ProcessConfig)> {
        let members = self.members().context("members")?;
        ensure!(members.contains_key(&self.id), "id: {} is not a key of [members]", self.id);
        self.settings.make_paths_absolute(folder)?;
        self.settings.check()?;
        self.settings.check_topology_files()?;
        let dir = resolve("dir", folder, &self.dir)?;
        let security = (&*self.secret_file, self.tls.as_ref(), self.allow_plaintext);
        let process_config = ProcessConfig::load(
            folder,
            [self.listen, members[&self.id].clone()],
            security,
            self.settings,
        )?;
        let mut config = Config::new(self.id, members, dir, process_config.secret.clone());
        config.transport = process_config.transport.clone();
        process_config.settings.apply_to_namenode(&mut config);
        Ok((config, process_config))
    }

    fn members(&self) -> Result<BTreeMap<u64, String>> {
        ensure!(self.members.len() <= MEMBERS_MAX, "a group has at most {MEMBERS_MAX} NameNodes");
        if let Some(address) = repeated(self.members.values()) {
            bail!("{address:?} is listed twice");
        }
        let mut members = BTreeMap::new();
        for (key, address) in &self.members {
            let Ok(id @ 1..) = key.parse::<u64>() else {
                bail!("{key:?} is not an id; write lines such as 1 = \"host:port\"");
            };
            check_address(address)?;
            ensure!(members.insert(id, address.clone()).is_none(), "id {id} is listed twice");
        }
        Ok(members)
    }
}

/// Allows only odd sizes for a new group: four NameNodes survive no more failures than three.
pub(crate) fn check_group_size(namenodes: usize) -> Result<()> {
    ensure!(matches!(namenodes, 1 | 3 | 5), "a cluster has 1, 3 or 5 NameNodes, not {namenodes}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use keelfs_net::token::Secret;

    use super::*;
    use crate::config::file::parse;
    use crate::config::write_private;

    const CLEAN: &str = r#"id = 1
listen = "127.0.0.1:1"
dir = "meta"
secret_file = "secret"
[members]
1 = "a:1"
[settings]
block_size = "1MiB"
"#;

    fn load(text: &str) -> Result<(Config, tempfile::TempDir)> {
        let folder = tempfile::tempdir()?;
        write_private(&folder.path().join("secret"), Secret::generate().to_text())?;
        Ok((parse::<NameNodeFile>(text)?.into_config(folder.path())?.0, folder))
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same_and_its_paths_start_beside_it() {
        let (config, folder) = load(&format!("\u{feff}{CLEAN}").replace('\n', "\r\n")).unwrap();
        assert_eq!(config.dir, folder.path().join("meta"));
        assert_eq!((config.members[&1].as_str(), config.block_size), ("a:1", 1 << 20));
    }

    #[test]
    fn an_error_names_its_key() {
        let eight: String = (1..=8).map(|id| format!("{id} = 'a:{id}'\n")).collect();
        for (from, to, named) in [
            ("id = 1", "id = 2", "id: 2"),
            ("id = 1", "id = \"1\"", "id: "),
            ("id = 1", "", "`id`"),
            ("id = 1", "id = 1\nreplication = 2", "`replication`"),
            ("\"meta\"", "\"~/meta\"", "dir: "),
            ("\"secret\"", "\"lost\"", "secret_file: "),
            ("1 = \"a:1\"", "one = \"a:1\"", "members: \"one\""),
            ("1 = \"a:1\"", "1 = \"a\"", "members: \"a\""),
            ("1 = \"a:1\"", &eight, "at most 7"),
            ("1 = \"a:1\"", "1 = \"a:1\"\n2 = \"b:1\"\n3 = \"a:1\"", "twice"),
            ("\"1MiB\"", "1MiB", "line 8 (block_size)"),
            ("\"1MiB\"", "\"1MB\"", "settings.block_size: "),
            ("block_size", "topology_table", "topology_table: "),
            ("block_size", "topology_script", "topology_script: "),
        ] {
            let message = format!("{:#}", load(&CLEAN.replace(from, to)).unwrap_err());
            assert!(message.contains(named), "{to}: {message}");
        }
    }
}
