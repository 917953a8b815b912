//! The part of a node's file that configures the process around the node, and is the same for both
//! roles: the listener, the credentials and the settings of hosted services.

use std::net::TcpListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use keelfs_net::token::Secret;
use keelfs_net::transport::{ConnectionLimit, Port, Transport};

use super::file::resolve;
use super::{Settings, TlsFiles, read_secret};

/// What a node's process needs besides the node crate's own `Config`.
#[derive(Debug)]
pub(crate) struct ProcessConfig {
    pub(crate) listen: String,
    /// The address at which clients and other nodes reach this node.
    pub(crate) address: String,
    pub(crate) settings: Settings,
    pub(crate) secret: Secret,
    pub(crate) secret_file: PathBuf,
    pub(crate) transport: Transport,
    key_file: Option<PathBuf>,
    allow_plaintext: bool,
}

impl ProcessConfig {
    /// Reads the secret and the certificates. Relative paths start at `folder`.
    pub(super) fn load(
        folder: &Path,
        [listen, address]: [String; 2],
        (secret_file, tls, allow_plaintext): (&Path, Option<&TlsFiles>, bool),
        settings: Settings,
    ) -> Result<ProcessConfig> {
        let secret_file = resolve("secret_file", folder, secret_file)?;
        Ok(ProcessConfig {
            secret: read_secret(&secret_file).context("secret_file")?,
            secret_file: secret_file.canonicalize()?,
            transport: tls
                .map(|files| files.load(folder, &address))
                .transpose()?
                .unwrap_or_default()
                .for_folder(secret_file.parent().unwrap_or(folder)),
            key_file: tls.map(|files| folder.join(&files.key).canonicalize()).transpose()?,
            listen,
            address,
            settings,
            allow_plaintext,
        })
    }

    /// Whether the node may listen on an address that other machines can reach.
    pub(crate) fn may_leave_machine(&self) -> bool {
        self.allow_plaintext || self.transport.is_encrypted()
    }

    pub(crate) fn port(&self, listener: TcpListener) -> Port {
        let (transport, connection_limit) =
            (self.transport.clone(), ConnectionLimit::new(self.settings.connections_max()));
        let listener = keelfs_os::tcp::Listener::Real(listener);
        Port { listener, transport, allow_plaintext: self.allow_plaintext, connection_limit }
    }

    /// The paths that the sandbox hides from tasks: the node's file, the secret and the TLS key.
    ///
    /// For the last two the whole folder is hidden, since the files beside a secret are usually
    /// secret too, and a key rotation replaces the file. A top-level folder such as `/etc` stays
    /// visible, and only the file in it is hidden.
    pub(crate) fn private_paths(&self, node_file: &Path) -> Vec<PathBuf> {
        let widen = |file: &PathBuf| {
            file.parent().filter(|folder| folder.iter().count() > 2).unwrap_or(file).into()
        };
        [&self.secret_file]
            .into_iter()
            .chain(&self.key_file)
            .map(widen)
            .chain([node_file.into()])
            .collect()
    }
}
