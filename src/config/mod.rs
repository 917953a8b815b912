//! The files that configure a cluster: reading them, checking them and writing them.
//!
//! Every error names its file and its key. The defaults belong to the node crates, and
//! `docs/reference/configuration.md` lists them for users.

mod credentials;
mod datanode;
mod file;
mod host_process;
mod listen;
mod namenode;
mod private;
mod settings;
mod tls;
mod units;

pub(crate) use credentials::{admin_client_file, check_account_name, read_secret};
pub(crate) use datanode::DataNodeFile;
pub(crate) use file::{folder_of, read, render, repeated};
pub(crate) use host_process::ProcessConfig;
pub(crate) use listen::{check_address, listen};
pub(crate) use namenode::{NameNodeFile, check_group_size};
pub(crate) use private::{create_private_dir, write_new_private, write_private};
pub(crate) use settings::Settings;
pub(crate) use tls::{CA_FILE, CERTIFICATE_FILE, KEY_FILE, TlsFiles};
pub(crate) use units::Size;

/// The name that `local start` and `init` give the file with the cluster's secret.
pub(crate) const SECRET_FILE: &str = "secret";
/// The name that `local start` and `init` give the administrator's client configuration.
pub(crate) const CLIENT_FILE: &str = "client.toml";
