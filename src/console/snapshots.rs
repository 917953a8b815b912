//! Snapshots in the file browser: a directory's list of them, where a path lies in one, and diffs.
//!
//! The page polls only [`list`] and [`place_of`], which walk no tree. It asks for [`sizes`] and
//! [`diff`] once for each visit, since they take time in proportion to what has changed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::UNIX_EPOCH;

use keelfs_client::{
    ChangeKind, Client, ErrorKind, Result, Snapshot, SnapshotChange, SnapshotList,
};
use keelfs_client_core::{FileKind, InodeStatus, Modification, Target, check_snapshot_name};
use keelfs_proto::InodeId;
use keelfs_proto::paths::SNAPSHOT_DIR;
use serde_json::{Value, json};

use super::params::{Params, escaped};
use crate::output::{printable, shell_word};

/// How many snapshots a page of `DIR/.snapshot` shows.
pub(super) const PAGE_MAX: usize = 100;
/// How many the page of `DIR` itself shows, above its entries.
pub(super) const NEWEST_MAX: usize = 5;
/// A diff is cut here, and not paged, because each page would repeat the whole comparison.
const CHANGES_MAX: usize = 1000;

/// Where a path lies, as far as snapshots go.
pub(super) enum Place {
    Live,
    /// It is the `.snapshot` of this directory.
    Listing(PathBuf),
    /// It is `part` of the snapshot `name` of `root`.
    Inside {
        root: PathBuf,
        name: String,
        part: PathBuf,
        taken_ms: i64,
    },
    /// A symbolic link or `..` leads into, through or out of a snapshot, so the path does not say
    /// what is shown.
    Indirect {
        is_in_snapshot: bool,
    },
}

/// Finds the place of `path`, which has `status`. The names do not tell, because a user may have an
/// entry of their own called `.snapshot`. The numbers of the inodes on the way do.
pub(super) async fn place_of(client: &Client, path: &Path, status: &InodeStatus) -> Result<Place> {
    let is_in_snapshot = status.inode.is_in_snapshot();
    if !is_in_snapshot && !path.iter().any(|name| name == SNAPSHOT_DIR) {
        return Ok(Place::Live);
    }
    let (mut place, mut so_far, mut above) = (Place::Live, PathBuf::new(), InodeId::ROOT);
    for step in path.components() {
        let (name, directory) = (step.as_os_str(), so_far.clone());
        so_far.push(name);
        let target = Target { follow: matches!(place, Place::Live), ..Target::followed(&so_far)? };
        let found = client.core().namenode().stat(target).await?;
        let is_direct = step != Component::ParentDir && found.kind != FileKind::Symlink;
        place = match place {
            Place::Live if !found.inode.is_in_snapshot() => Place::Live,
            Place::Live if name == SNAPSHOT_DIR && found.inode.live() == above => {
                Place::Listing(directory)
            }
            Place::Listing(root) if is_direct => Place::Inside {
                root,
                name: name.to_string_lossy().into_owned(),
                part: PathBuf::new(),
                taken_ms: found.modified.0 / 1_000_000,
            },
            Place::Inside { root, name: snapshot, part, taken_ms } if is_direct => {
                Place::Inside { root, name: snapshot, part: part.join(name), taken_ms }
            }
            _ => return Ok(Place::Indirect { is_in_snapshot }),
        };
        above = found.inode;
    }
    Ok(place)
}

impl Place {
    pub(super) fn to_json(&self) -> Value {
        match self {
            Place::Live => json!({ "kind": "live" }),
            Place::Listing(root) => json!({ "kind": "listing", "root": escaped(root) }),
            Place::Inside { root, name, part, taken_ms } => {
                let whole = root.join(part);
                let mut operands = vec![root.as_os_str(), name.as_ref()];
                operands.extend(part.file_name().map(|_| whole.as_os_str()));
                json!({
                    "kind": "inside",
                    "root": escaped(root),
                    "name": escaped(name),
                    "part": escaped(part),
                    "taken_ms": taken_ms,
                    "restore": command("restore", &operands),
                })
            }
            Place::Indirect { is_in_snapshot } => {
                json!({ "kind": "indirect", "in_snapshot": is_in_snapshot })
            }
        }
    }
}

/// A directory's schedule, and up to `most` of its snapshots, newest first, after skipping `from`.
pub(super) async fn list(client: &Client, root: &Path, from: usize, most: usize) -> Result<Value> {
    let SnapshotList { root, snapshots, .. } =
        client.core().namenode().list_snapshots(Target::followed(root)?, false).await?;
    let item = |(index, snapshot): (usize, &Snapshot)| {
        let taken = snapshot.created.duration_since(UNIX_EPOCH).unwrap_or_default();
        json!({
            "name": escaped(&snapshot.name),
            "number": snapshot.number,
            "taken_ms": taken.as_millis() as u64,
            "by": snapshot.origin.to_string(),
            "next": snapshots.get(index + 1).map(|next| escaped(&next.name)),
        })
    };
    let items = snapshots.iter().enumerate().rev().skip(from).take(most);
    let schedule = root.schedule.map(|schedule| {
        let every_ms = schedule.every.as_millis() as u64;
        json!({ "every_ms": every_ms, "keep": schedule.keep, "failure": root.schedule_failure })
    });
    Ok(json!({
        "items": items.map(item).collect::<Value>(),
        "from": from,
        "size": most,
        "total": snapshots.len(),
        "schedule": schedule,
    }))
}

/// What each snapshot of a directory alone holds, by its number. The amounts are null unless the
/// user owns the directory or is an administrator.
pub(super) async fn sizes(client: Client, params: Params<'_>) -> Result<Value> {
    let entry = |one: Snapshot| {
        (one.number.to_string(), json!({ "bytes": one.own_bytes, "space": one.own_space }))
    };
    Ok(client.snapshots(params.path()?).await?.snapshots.into_iter().map(entry).collect())
}

/// The directories above a path that have snapshots, the nearest first. The path need not
/// exist, since whoever looks for a deleted file needs them most.
pub(super) async fn roots_above(client: Client, params: Params<'_>) -> Result<Value> {
    let (path, mut roots) = (params.path()?, Vec::new());
    for directory in Vec::from_iter(path.ancestors().skip(1)).into_iter().rev() {
        let status = match client.core().namenode().stat(Target::followed(directory)?).await {
            Ok(status) if !status.inode.is_in_snapshot() => status,
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            // The answer about the path itself tells the user of any refusal.
            _ => break,
        };
        if status.is_snapshot_root {
            let part = path.strip_prefix(directory).expect("it is an ancestor");
            let target = Target::followed(directory)?;
            // A backup's snapshot makes a root of `/`, but only administrators see that snapshot.
            match client.core().namenode().list_snapshots(target, false).await {
                Ok(list) if !list.snapshots.is_empty() => {
                    roots.push(json!({ "root": escaped(directory), "part": escaped(part) }));
                }
                Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(error),
                _ => {}
            }
        }
    }
    Ok(roots.into_iter().rev().collect())
}

/// The first changes from the snapshot `from` to the snapshot `to`, or without `to` to now.
pub(super) async fn diff(client: Client, params: Params<'_>) -> Result<Value> {
    let (root, from, to) = (params.path()?, params.text("from"), params.text("to"));
    let names = [Some(check_snapshot_name(&from)?), Some(&*to).filter(|to| !to.is_empty())];
    let target = Target::followed(&root)?;
    let page = client.core().namenode().diff_snapshots_page(target, names, false, None).await;
    let (changes, next) =
        page.map_err(|error| error.context(format_args!("compare snapshots of {root:?}")))?;
    let names = names.into_iter().flatten().map(OsStr::new);
    Ok(json!({
        "changes": changes.iter().take(CHANGES_MAX).map(change).collect::<Value>(),
        "found": changes.len(),
        "more": next.is_some(),
        "command": command("diff", &Vec::from_iter([root.as_os_str()].into_iter().chain(names))),
    }))
}

fn change(change: &SnapshotChange) -> Value {
    let is_directory = change.file_kind == FileKind::Directory;
    let kind = match change.kind {
        ChangeKind::Created => "created",
        ChangeKind::Deleted => "deleted",
        ChangeKind::Renamed => "renamed",
        ChangeKind::Modified(Modification::Contents) if is_directory => "entries",
        ChangeKind::Modified(Modification::Contents) => "contents",
        ChangeKind::Modified(Modification::Appended) => "appended",
        ChangeKind::Modified(Modification::Attributes) => "attributes",
        ChangeKind::Modified(Modification::Time) => "time",
    };
    let (path, to) = (escaped(&change.path), escaped(&change.to));
    json!({ "kind": kind, "path": path, "to": to, "is_directory": is_directory })
}

/// A `keelfs snapshot` command that the user can paste into a shell.
fn command(verb: &str, operands: &[&OsStr]) -> String {
    let has_dash = operands.iter().any(|operand| operand.as_bytes().starts_with(b"-"));
    let words = Vec::from_iter(operands.iter().map(|operand| exact_word(operand)));
    format!("keelfs snapshot {verb} {}{}", if has_dash { "-- " } else { "" }, words.join(" "))
}

/// Quotes a name for a shell. One that cannot be printed as it is gets the quotes `$'...'`, so that
/// the command still names the same bytes.
fn exact_word(name: &OsStr) -> String {
    match name == printable(name).as_str() {
        true => shell_word(Path::new(name)),
        false => format!("$'{}'", name.as_bytes().escape_ascii()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_any_name_back_from_a_command() {
        let names = [&b"-plain"[..], b"it's $(a) `b`", b"a\\n", b"two\nlines'\"\\", b"caf\xe9"];
        let line = command("diff", &names.map(OsStr::from_bytes));
        let script = format!("keelfs() {{ printf '%s/' \"$@\"; }}; {line}");
        let read = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
        assert_eq!(read.stdout, [&b"snapshot/diff/--/"[..], &names.join(&b'/'), b"/"].concat());
    }
}
