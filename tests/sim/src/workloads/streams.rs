//! Writers that flush and sync logs, and other clients that take those logs from them.
//!
//! Lease recovery must keep every synced byte. It must keep every flushed byte too, unless DataNodes
//! were disturbed. And once it has ended, the old writer must get nothing more acknowledged.

use keelfs_client::{Client, CreateOptions, ErrorKind, Result};
use tokio::time::sleep;

use super::attempt::{attempt, attempt_allowing};
use super::files;
use super::run::Run;
use crate::checks::replicas::check_durable;
use crate::cluster::{Cluster, Role};
use crate::dice::{self, one_in, within};
use crate::model::{Change, File, Progress, SharedFile, Version};

/// How many DataNodes' processes have ended, or `None` if a DataNode is not trusted. While this
/// stays the same, the cluster has no excuse to lose a byte that was only flushed.
fn disturbances(cluster: &Cluster) -> Option<u64> {
    cluster.of_role(Role::DataNode).map(|node| node.is_trusted().then(|| node.deaths.get())).sum()
}

pub(super) async fn work(run: &Run, client: &Client) {
    let write = async {
        while run.goes_on().await {
            drop(write_log(run, client).await);
        }
    };
    let take_over = async {
        while run.goes_on().await {
            sleep(dice::millis(200, 3000)).await;
            let is_open = |file: &SharedFile| {
                let file = file.borrow();
                let is_unrecovered =
                    file.stream.as_ref().is_some_and(|stream| stream.recovered.is_none());
                is_unrecovered && file.is_settled() && file.settled().is_none()
            };
            if let Some(file) = dice::choose(run.files.all().into_iter().filter(is_open)) {
                drop(recover(run, client, &file).await);
            }
        }
    };
    tokio::join!(write, take_over);
}

async fn write_log(run: &Run, client: &Client) -> Result<()> {
    let (settings, path) = (&run.cluster.settings, format!("/logs/{}", run.next_number()));
    let planned =
        dice::bytes(dice::skewed(settings.block_size / 4, settings.block_size * 3) as usize);
    let replication = files::replication(settings);
    let file = run.files.add(path.clone(), replication);
    file.borrow_mut().versions.push(Version {
        bytes: Some(planned.clone()),
        length_min: 0,
        change: Change::Name,
    });
    file.borrow_mut().stream =
        Some(Progress { flushed: 0, recovered: None, disturbances: disturbances(&run.cluster) });
    let options = CreateOptions::new().parents(true).replication(replication);
    let mut writer = attempt("create", &path, client.create(&path, &options)).await?;
    file.borrow_mut().acknowledged = 1;

    let mut written = 0;
    while written < planned.len() {
        let end = planned.len().min(written + within(1..=planned.len() / 8));
        attempt("buffer", &path, writer.write_bytes(planned.slice(written..end))).await?;
        written = end;
        let subject = format!("{path} at {written}");
        match within(0..4) {
            0 => continue,
            1 => {
                attempt("sync", subject, writer.sync()).await?;
                note_durable(run, &file, written);
            }
            _ => attempt("flush", subject, writer.flush()).await?,
        }
        file.borrow_mut().stream.as_mut().expect("it is a stream").flushed = written;
        check_recovered(run, &file.borrow());
        if one_in(30) {
            // The writer gives up, as a program does that fails.
            return Ok(());
        }
        sleep(dice::millis(1, settings.pace)).await;
    }
    attempt("close", &path, writer.close()).await?;
    note_durable(run, &file, written);
    check_recovered(run, &file.borrow());
    Ok(())
}

fn note_durable(run: &Run, file: &SharedFile, length: usize) {
    let file = &mut *file.borrow_mut();
    (file.durable, file.versions[1].length_min) = (length, length.max(file.versions[1].length_min));
    check_durable(&run.cluster, file);
}

async fn recover(run: &Run, client: &Client, file: &SharedFile) -> Result<()> {
    let path = file.borrow().path.clone();
    let status =
        attempt_allowing(&[ErrorKind::Busy], "recover", &path, client.recover(&path)).await?;
    let (file, length) = (&mut *file.borrow_mut(), status.length as usize);
    let earlier = file.stream.as_mut().expect("it is a stream").recovered.replace(length);
    assert!(
        earlier.is_none_or(|earlier| earlier == length),
        "{path} was closed at {earlier:?} bytes, and now has {length}"
    );
    let Version { bytes, length_min, .. } = &mut file.versions[1];
    bytes.iter_mut().for_each(|bytes| bytes.truncate(length));
    *length_min = length;
    check_recovered(run, file);
    Ok(())
}

/// Checks that lease recovery has kept what the writer was told, before or since.
fn check_recovered(run: &Run, File { path, durable, stream, .. }: &File) {
    let Some(Progress { flushed, recovered: Some(length), disturbances: before }) = stream else {
        return;
    };
    assert!(length >= durable, "{path} was recovered at {length} bytes, but {durable} were synced");
    if before.is_some() && *before == disturbances(&run.cluster) {
        assert!(
            length >= flushed,
            "{path} was recovered at {length} bytes, but {flushed} were flushed"
        );
    }
}
