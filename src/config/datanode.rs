//! A DataNode's configuration file.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use keelfs_datanode::Config;
use keelfs_proto::limits::NAME_BYTES_MAX;
use serde::{Deserialize, Serialize};

use super::file::{repeated, resolve};
use super::{ProcessConfig, Settings, TlsFiles, check_address};

#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DataNodeFile {
    pub(crate) listen: String,
    pub(crate) advertise: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) host: Option<String>,
    pub(crate) location: Option<String>,
    pub(crate) namenodes: Vec<String>,
    pub(crate) volumes: Vec<PathBuf>,
    pub(crate) secret_file: PathBuf,
    #[serde(default)]
    pub(crate) allow_plaintext: bool,
    pub(crate) tls: Option<TlsFiles>,
    #[serde(default)]
    pub(crate) settings: Settings,
}

impl DataNodeFile {
    /// Checks the file, which lies in `folder`, and reads the secret. `bound` is the address to
    /// which `listen` was actually bound.
    pub(crate) fn into_config(
        mut self,
        folder: &Path,
        bound: SocketAddr,
    ) -> Result<(Config, ProcessConfig)> {
        self.settings.make_paths_absolute(folder)?;
        self.settings.check()?;
        check_namenodes(&self.namenodes).context("namenodes")?;
        let volumes = self.volumes.iter().map(|volume| resolve("volumes", folder, volume));
        let volumes = volumes.collect::<Result<Vec<_>>>()?;
        Self::check_volumes(&volumes).context("volumes")?;
        ensure!(
            self.advertise.is_some() || !bound.ip().is_unspecified(),
            "advertise: a node that listens on {bound} needs the \"host:port\" that others dial"
        );
        let advertise = self.advertise.unwrap_or_else(|| bound.to_string());
        check_address(&advertise).context("advertise")?;
        let security = (&*self.secret_file, self.tls.as_ref(), self.allow_plaintext);
        let process_config =
            ProcessConfig::load(folder, [self.listen, advertise.clone()], security, self.settings)?;

        let mut config =
            Config::new(advertise, self.namenodes, volumes, process_config.secret.clone());
        config.transport = process_config.transport.clone();
        config.name = check_one_word("name", self.name)?.unwrap_or(config.name);
        config.host = check_one_word("host", self.host)?.unwrap_or(config.host);
        config.location = self.location.map(|text| text.parse()).transpose().context("location")?;
        process_config.settings.apply_to_datanode(&mut config);
        Ok((config, process_config))
    }

    /// Refuses volumes of which one contains another, since each would take the other's files for
    /// its own.
    pub(crate) fn check_volumes(volumes: &[PathBuf]) -> Result<()> {
        ensure!(!volumes.is_empty(), "the list is empty");
        for (index, one) in volumes.iter().enumerate() {
            let overlaps = |other: &&PathBuf| one.starts_with(other) || other.starts_with(one);
            if let Some(other) = volumes[..index].iter().find(overlaps) {
                bail!("{} and {} overlap", other.display(), one.display());
            }
        }
        Ok(())
    }
}

fn check_namenodes(addresses: &[String]) -> Result<()> {
    ensure!(!addresses.is_empty(), "the list is empty");
    if let Some(address) = repeated(addresses) {
        bail!("{address:?} is listed twice");
    }
    addresses.iter().try_for_each(|address| check_address(address))
}

/// Checks that a name is one word, since names appear in columns of output, in topology tables and
/// as arguments of the topology script.
fn check_one_word(key: &str, text: Option<String>) -> Result<Option<String>> {
    if let Some(text) = &text {
        let odd = text.contains(|c: char| c.is_whitespace() || c.is_control());
        ensure!(
            !odd && (1..=NAME_BYTES_MAX).contains(&text.len()),
            "{key}: {text:?} is not one word of 1 to {NAME_BYTES_MAX} bytes"
        );
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use keelfs_net::token::Secret;

    use super::*;
    use crate::config::file::parse;
    use crate::config::write_private;

    const CLEAN: &str = r#"listen = "127.0.0.1:7"
namenodes = ["a:1"]
volumes = ["/one", "/two"]
secret_file = "secret"
#more
"#;

    fn load(text: &str) -> Result<Config> {
        let folder = tempfile::tempdir()?;
        write_private(&folder.path().join("secret"), Secret::generate().to_text())?;
        let file: DataNodeFile = parse(text)?;
        let bound = file.listen.parse()?;
        Ok(file.into_config(folder.path(), bound)?.0)
    }

    #[test]
    fn a_node_is_known_by_the_address_that_it_binds_unless_told_otherwise() {
        let plain = load(CLEAN).unwrap();
        assert_eq!([plain.advertise, plain.name], ["127.0.0.1:7", "127.0.0.1:7"]);
        assert_eq!(plain.location, None);
        let more = "advertise = \"b:2\"\nname = \"n\"\nhost = \"h\"\nlocation = \"dc/r\"";
        let told = load(&CLEAN.replace("#more", more)).unwrap();
        assert_eq!([told.advertise, told.name, told.host], ["b:2", "n", "h"]);
        assert_eq!(told.location.unwrap().to_string(), "/dc/r");
    }

    #[test]
    fn an_error_names_its_key() {
        for (from, to, named) in [
            ("127.0.0.1", "0.0.0.0", "advertise: "),
            ("[\"a:1\"]", "[]", "namenodes: "),
            ("[\"a:1\"]", "\"a:1\"", "namenodes: "),
            ("a:1", "a:1,b:1", "namenodes: "),
            ("\"/one\", \"/two\"", "", "volumes: "),
            ("/two", "/one/", "volumes: "),
            ("/two", "/one/inner", "volumes: "),
            ("#more", "advertise = \"b\"", "advertise: "),
            ("#more", "name = \"two words\"", "name: "),
            ("#more", "location = \"/rack 1\"", "location: "),
            ("#more", "rack = \"/rack1\"", "`rack`"),
            ("#more", "[settings]\nreplication = 33", "replication: "),
        ] {
            let message = format!("{:#}", load(&CLEAN.replace(from, to)).unwrap_err());
            assert!(message.contains(named), "{to}: {message}");
        }
    }
}
