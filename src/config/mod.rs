//! The files that configure a cluster: reading them, checking them and writing them.
//!
//! Every error names its file and its key. The defaults belong to the node crates, and
//! `docs/reference/configuration.md` lists them for users.

mod credentials;
mod datanode;
mod listen;
mod namenode;
mod private;
mod settings;
mod surroundings;
mod tls;
mod units;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
pub(crate) use credentials::{admin_client_file, check_account_name, read_secret};
pub(crate) use datanode::DataNodeFile;
use keelfs_proto::settings::explain_toml;
pub(crate) use listen::{check_address, listen};
pub(crate) use namenode::{NameNodeFile, check_group_size};
pub(crate) use private::{create_private_dir, write_new_private, write_private};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(crate) use settings::Settings;
pub(crate) use surroundings::Surroundings;
pub(crate) use tls::{CA_FILE, CERTIFICATE_FILE, KEY_FILE, TlsFiles};
pub(crate) use units::Size;

/// The name that `local start` and `init` give the file with the cluster's secret.
pub(crate) const SECRET_FILE: &str = "secret";
/// The name that they give the administrator's client configuration.
pub(crate) const CLIENT_FILE: &str = "client.toml";

/// Reads a TOML file. The caller puts the file's name in front of any error.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse(&fs::read_to_string(path)?)
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    let table = text.parse().map_err(|error: toml::de::Error| {
        anyhow!(explain_toml(text, error.span().map_or(0, |span| span.start), error.message()))
    })?;
    from_table(table)
}

/// Unlike the parser's own errors, those of a table give the whole path of the key.
fn from_table<T: DeserializeOwned>(table: toml::Table) -> Result<T> {
    table.try_into().map_err(|error: toml::de::Error| {
        match error.to_string().trim_end().rsplit_once("\nin ") {
            Some((message, key)) => anyhow!("{}: {message}", key.trim_matches('`')),
            None => anyhow!("{}", error.message()),
        }
    })
}

/// The text of a TOML file that opens with a comment.
pub(crate) fn render(comment: &str, contents: &impl Serialize) -> Result<String> {
    Ok(format!("# {comment}\n{}", toml::to_string(contents)?))
}

/// What the relative paths in a file start from.
pub(crate) fn folder_of(file: &Path) -> Result<PathBuf> {
    let mut folder = std::path::absolute(file)?;
    folder.pop();
    Ok(folder)
}

/// The path that `key` gives, made absolute.
fn resolve(key: &str, folder: &Path, path: &Path) -> Result<PathBuf> {
    ensure!(!path.as_os_str().is_empty(), "{key}: the path is empty");
    ensure!(!path.starts_with("~"), "{key}: `~` means nothing here; write the whole path");
    Ok(folder.join(path).components().collect())
}

/// The first item that comes a second time.
pub(crate) fn repeated<T: Ord + Copy>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut seen = std::collections::BTreeSet::new();
    items.into_iter().find(|item| !seen.insert(*item))
}
