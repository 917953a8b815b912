//! Reading and writing TOML files, and resolving the paths in them, with errors that name the key.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use keelfs_proto::settings::explain_toml;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Reads a TOML file. The caller puts the file's name in front of any error.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse(&fs::read_to_string(path)?)
}

pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    let table = text.parse().map_err(|error: toml::de::Error| {
        anyhow!(explain_toml(text, error.span().map_or(0, |span| span.start), error.message()))
    })?;
    from_table(table)
}

/// Deserializes a parsed table. Going through a table gives errors the key's whole path, such as
/// `settings.block_size`, which deserializing straight from text does not.
pub(super) fn from_table<T: DeserializeOwned>(table: toml::Table) -> Result<T> {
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

/// The absolute folder of `file`, against which the relative paths in that file are resolved.
pub(crate) fn folder_of(file: &Path) -> Result<PathBuf> {
    let mut folder = std::path::absolute(file)?;
    folder.pop();
    Ok(folder)
}

/// Resolves `path`, the value of `key`, against `folder`.
pub(super) fn resolve(key: &str, folder: &Path, path: &Path) -> Result<PathBuf> {
    ensure!(!path.as_os_str().is_empty(), "{key}: the path is empty");
    ensure!(!path.starts_with("~"), "{key}: `~` means nothing here; write the whole path");
    Ok(folder.join(path).components().collect())
}

/// Returns the first duplicate among `items`.
pub(crate) fn repeated<T: Ord + Copy>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut seen = std::collections::BTreeSet::new();
    items.into_iter().find(|item| !seen.insert(*item))
}
