//! A node's `[tls]` table.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use keelfs_net::transport::Transport;
use serde::{Deserialize, Serialize};

use super::file::resolve;
use super::private::read_private;

/// The names that `init` and `local start` give these files.
pub(crate) const CA_FILE: &str = "ca.pem";
pub(crate) const CERTIFICATE_FILE: &str = "node.pem";
pub(crate) const KEY_FILE: &str = "node.key";

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table with ca, certificate and key")]
pub(crate) struct TlsFiles {
    pub(crate) ca: PathBuf,
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

impl TlsFiles {
    /// The three files under their default names in `folder`.
    pub(crate) fn within(folder: &str) -> TlsFiles {
        let [ca, certificate, key] =
            [CA_FILE, CERTIFICATE_FILE, KEY_FILE].map(|name| Path::new(folder).join(name));
        TlsFiles { ca, certificate, key }
    }

    /// Loads the transport of the node that is reached at `address`. Relative paths start at
    /// `folder`.
    pub(crate) fn load(&self, folder: &Path, address: &str) -> Result<Transport> {
        let read = |key: &'static str, path: &Path| -> Result<(String, String)> {
            let path = resolve(key, folder, path)?;
            let named = format!("{key}: {}", path.display());
            let text = if key == "tls.key" {
                read_private(&path)
            } else {
                Ok(fs::read_to_string(&path).context(named.clone())?)
            };
            Ok((text.context(named.clone())?, named))
        };
        let ((ca, ca_name), (chain, name)) =
            (read("tls.ca", &self.ca)?, read("tls.certificate", &self.certificate)?);
        let (key, _) = read("tls.key", &self.key)?;
        Transport::trusting(&ca).context(ca_name)?.serving(&chain, &key, address).context(name)
    }
}
