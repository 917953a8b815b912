//! Reading an output's tree and its attributes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use keelfs_client::{Bytes, Client, ErrorKind, Result, Status};

/// Visits all that is beneath `top`, with paths from there, in an order that depends only on the
/// names. It holds one page of a listing at a time, and follows no link.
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

pub(super) async fn xattr(client: &Client, path: &Path, name: &str) -> Result<Option<Bytes>> {
    match client.xattr(path, name).await {
        Err(error) if error.kind() == ErrorKind::NoSuchAttribute => Ok(None),
        value => value.map(Some),
    }
}
