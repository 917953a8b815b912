//! Readers, whose results are checked against the model of each file.

use keelfs_client::{Client, ErrorKind, Result};

use super::attempt::attempt_allowing;
use super::run::Run;
use crate::model::{Change, File, SharedFile, Version};

/// Reads a file, and fails the run if what it returns is not allowed.
pub(crate) async fn read(client: &Client, file: &SharedFile) -> Result<()> {
    let (path, mut allowed, first_later) = {
        let File { path, versions, acknowledged, .. } = &*file.borrow();
        (path.clone(), versions[*acknowledged..].to_vec(), versions.len())
    };
    let result = attempt_allowing(&[ErrorKind::NotFound], "read", &path, client.read(&path)).await;
    allowed.extend_from_slice(&file.borrow().versions[first_later..]);
    let may_have_gone = allowed[1..].iter().any(|version| version.change == Change::Name);
    let found = match result {
        Ok(bytes) => Some(bytes),
        // A file that is replaced or removed may also go in the middle of a read.
        Err(error) if error.kind() == ErrorKind::NotFound && may_have_gone => return Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let is_right = allowed.iter().any(|version| version.allows(found.as_deref()))
        || found.as_ref().is_some_and(|found| is_blend(found, &allowed));
    assert!(is_right, "{path} reads wrongly: {}", describe(found.as_deref(), &allowed));
    Ok(())
}

/// Reads the bytes that were acknowledged as durable, which must outlast the loss of any one
/// DataNode even if later ones do not.
pub(crate) async fn read_synced_part(client: &Client, file: &SharedFile) -> Result<()> {
    let (path, synced) = {
        let file = file.borrow();
        if file.durable == 0 || file.replication_min < 2 || !file.keeps_its_bytes() {
            return Ok(());
        }
        let bytes = file.versions[file.acknowledged].bytes.clone().unwrap_or_default();
        (file.path.clone(), bytes.slice(..file.durable))
    };
    let read = async { client.open(&path).await?.read_at(0, synced.len() as u64).await };
    let found = attempt_allowing(&[], "read the synced part", &path, read).await?;
    assert!(found == synced, "the synced part of {path} reads wrongly");
    Ok(())
}

/// Whether each byte is that of one of `versions`. A reader that does not ask otherwise may get
/// such a blend while the file is overwritten.
fn is_blend(found: &[u8], versions: &[Version]) -> bool {
    let present = || versions.iter().filter(|version| version.bytes.is_some());
    let has = |version: &Version, at: usize| {
        version.bytes.as_ref().and_then(|bytes| bytes.get(at).copied())
    };
    present().any(|version| found.len() >= version.length_min)
        && found
            .iter()
            .enumerate()
            .all(|(at, byte)| present().any(|version| has(version, at) == Some(*byte)))
}

fn describe(found: Option<&[u8]>, allowed: &[Version]) -> String {
    let version = |Version { bytes, length_min, .. }: &Version| match bytes {
        None => "absent".into(),
        Some(bytes) => {
            let same =
                bytes.iter().zip(found.unwrap_or_default()).take_while(|(a, b)| a == b).count();
            format!("{length_min} to {} bytes, of which the first {same} match", bytes.len())
        }
    };
    let found =
        found.map_or("it is absent".into(), |found| format!("it has {} bytes", found.len()));
    format!("{found}; it may be {}", Vec::from_iter(allowed.iter().map(version)).join(", or "))
}

/// Reads files that any client may be changing.
pub(super) async fn read_at_random(run: &Run, client: &Client) {
    while run.goes_on().await {
        if let Some(file) = run.files.choose() {
            drop(read(client, &file).await);
        }
    }
}
