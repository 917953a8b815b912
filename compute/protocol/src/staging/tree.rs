//! Reading an output's tree and its attributes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use keelfs_client::{Bytes, Client, ErrorKind, Result, Status};

/// Calls `visit` for everything beneath `top`, with paths relative to `top`. The order depends only
/// on the names. Symbolic links are not followed, and only one page of a listing is held at a time.
pub(super) async fn walk(
    client: &Client,
    top: &Path,
    mut visit: impl FnMut(&Path, &Status) -> Result<()>,
) -> Result<()> {
    let mut pending = vec![PathBuf::new()];
    while let Some(dir) = pending.pop() {
        let mut after = Some(OsString::new());
        while let Some(name) = after {
            let page = client.list_page(top.join(&dir), name).await?;
            for entry in &page.entries {
                let path = dir.join(&entry.name);
                visit(&path, &entry.status)?;
                pending.extend(entry.status.is_dir().then_some(path));
            }
            after = page.entries.last().filter(|_| page.more).map(|last| last.name.clone());
        }
    }
    Ok(())
}

/// The value of an extended attribute, or `None` if it is not set.
pub(super) async fn xattr(client: &Client, path: &Path, name: &str) -> Result<Option<Bytes>> {
    match client.xattr(path, name).await {
        Err(error) if error.kind() == ErrorKind::NoSuchAttribute => Ok(None),
        value => value.map(Some),
    }
}
