//! A worker that takes snapshots of the files that others are changing, reads them, and deletes
//! them. A file in a snapshot must be a version that it had while the snapshot was taken, and must
//! then never change.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use keelfs_client::{Client, ErrorKind, Result, SnapshotSchedule};

use super::attempt::{attempt, attempt_allowing};
use super::run::Run;
use crate::checks::replicas::check_durable;
use crate::dice::{choose, one_in, pick, within};
use crate::model::{Change, Snapshot, SnapshotFile, Version};

/// With more snapshots, a worker deletes one instead of taking another.
const SNAPSHOTS_MAX: usize = 4;
/// How many of a snapshot's files are checked.
const FILES_CHECKED: usize = 8;
const SCHEDULE: SnapshotSchedule = SnapshotSchedule { every: Duration::from_secs(2), keep: 2 };
/// The directory may not be there yet, and the upgrade may not be finalized.
const TOO_EARLY: [ErrorKind; 2] = [ErrorKind::NotFound, ErrorKind::Unsupported];

pub(super) async fn work(run: &Run, client: &Client) {
    while run.goes_on().await {
        let (chosen, count) =
            (choose(run.snapshots.borrow().clone()), run.snapshots.borrow().len());
        match (within(0..8), chosen) {
            (0 | 1, Some(snapshot)) if count >= SNAPSHOTS_MAX || one_in(4) => {
                snapshot.may_be_deleted.set(true);
                run.snapshots.borrow_mut().retain(|other| !Rc::ptr_eq(other, &snapshot));
                let delete = client.delete_snapshot(snapshot.root, &snapshot.name);
                drop(attempt("delete snapshot", &snapshot.name, delete).await);
            }
            (2, _) if one_in(8) => {
                let schedule = client.schedule_snapshots("/files", one_in(2).then_some(SCHEDULE));
                drop(attempt_allowing(&TOO_EARLY, "schedule", "/files", schedule).await);
            }
            (0 | 1, _) | (_, None) => drop(take(run, client).await),
            (_, Some(snapshot)) => {
                if let Some(file) = choose(&snapshot.files) {
                    drop(read(run, client, &snapshot, file).await);
                }
            }
        }
    }
}

async fn take(run: &Run, client: &Client) -> Result<()> {
    let (root, name) = (pick(["/", "/files"]), format!("n{}", run.next_number()));
    let chosen = (0..FILES_CHECKED).filter_map(|_| run.files.choose());
    let chosen = chosen.filter(|file| file.borrow().path.starts_with(root));
    let before = Vec::from_iter(chosen.map(|file| (file.clone(), file.borrow().clone())));
    let create = client.create_snapshot(root, Some(&name));
    attempt_allowing(&TOO_EARLY, "take snapshot", format_args!("{name} of {root}"), create).await?;
    let top = root.trim_end_matches('/');
    let files = before.into_iter().map(|(after, before)| {
        let mut file = after.borrow().since(&before);
        file.path = format!("{top}/.snapshot/{name}{}", &file.path[top.len()..]);
        SnapshotFile { file: RefCell::new(file), status: RefCell::default() }
    });
    let snapshot =
        Snapshot { root, files: files.collect(), name, may_be_deleted: Cell::new(false) };
    run.snapshots.borrow_mut().push(Rc::new(snapshot));
    Ok(())
}

/// Reads a file of a snapshot, and fails the run if its bytes or attributes are not allowed.
pub(crate) async fn read(
    run: &Run,
    client: &Client,
    snapshot: &Snapshot,
    SnapshotFile { file, status }: &SnapshotFile,
) -> Result<()> {
    let path = &file.borrow().path.clone();
    if !snapshot.may_be_deleted.get() {
        check_durable(&run.cluster, &file.borrow());
    }
    let read = async { Ok((client.stat(path).await?, client.read(path).await?)) };
    let found = match attempt_allowing(&[ErrorKind::NotFound], "read snapshot", path, read).await {
        Err(error) if error.kind() == ErrorKind::NotFound && snapshot.may_be_deleted.get() => {
            return Ok(());
        }
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        found => Some(found?),
    };
    let ((found_status, bytes), versions) = (found.unzip(), &mut file.borrow_mut().versions);
    assert!(
        versions.iter().any(|version| version.allows(bytes.as_deref())),
        "{path} reads wrongly, with {:?} bytes",
        bytes.map(|bytes| bytes.len())
    );
    *versions = vec![Version::exactly(Change::Name, bytes)];
    if let Some(earlier) = status.replace(found_status.clone()) {
        assert_eq!(found_status, Some(earlier), "the attributes of {path} have changed");
    }
    Ok(())
}
