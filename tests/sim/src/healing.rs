//! The last phase, without faults. The cluster must heal, with only the help that the manual asks
//! of an operator. Everything must then read back. Last, either a backup is restored, or everything
//! is removed and must leave the disks.

use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{LocalBoxFuture, join_all};
use keelfs_client::{Admin, Client, CreateOptions, Duty, MemberState, NodeState};
use tokio::time::sleep;

use crate::checks::{namenodes, replicas};
use crate::cluster::Role;
use crate::model::{Backup, SharedFile};
use crate::workloads::{Run, attempt, names, reads, snapshots};
use crate::{dice, trace};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The tags of the tables that only snapshots fill.
const SNAPSHOT_TAGS: RangeInclusive<u32> = 40..=53;

/// The operator's last work.
pub(crate) fn finish(run: &Rc<Run>) -> LocalBoxFuture<'_, ()> {
    Box::pin(async move {
        let cluster = &run.cluster;
        let config = cluster.client_config("root", "operator");
        let admin = Admin::new(config.clone()).expect("the configuration is valid");
        until(run, "the nodes to be in service", async || bring_nodes_back(run, &admin).await)
            .await;
        until(run, "every call of the clients to return", async || {
            let busy = cluster.of_role(Role::Client).find(|client| client.has_program());
            busy.map_or(Ok(()), |client| Err(format!("the calls of {} to return", client.name())))
        })
        .await;
        let connect = async || Client::connect(config.clone()).await.map_err(text);
        let client = until(run, "a connection", connect).await;
        until(run, "a write", async || write(&client).await).await;
        until(run, "every file to have its copies", async || {
            bring_nodes_back(run, &admin).await?;
            check_files(run, &admin).await
        })
        .await;
        trace::count("seconds to heal", (trace::now() - cluster.settings.duration).as_secs());

        until(run, "the excess replicas to go", async || {
            replicas::excess(&cluster.newest_state(), cluster).map_or(Ok(()), Err)
        })
        .await;
        read_all(run, &client, run.files.all()).await;
        read_snapshots(run, &client).await;
        names::check(run, &client).await;
        until(run, "the NameNodes to agree", async || check_agreement(run, &admin).await).await;
        match run.backup.take().filter(|_| !dice::one_in(4)) {
            Some(backup) => restore(run, backup).await,
            None => remove_everything(run, &client, &admin).await,
        }
    })
}

/// Repeats `check`, whose error says what it waits for, within the time for one step.
async fn until<T>(run: &Run, awaited: &str, check: impl AsyncFn() -> Result<T, String>) -> T {
    run.begin_step(awaited);
    loop {
        match check().await {
            Ok(value) => return value,
            Err(cause) => run.set_awaited(format!("{awaited}: {cause}")),
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn text(error: keelfs_client::Error) -> String {
    error.to_string()
}

/// Ends drains and maintenance, and restarts DataNodes that have given a volume up.
async fn bring_nodes_back(run: &Run, admin: &Admin) -> Result<(), String> {
    let (report, mut serving) = (admin.report().await.map_err(text)?, 0);
    for node in report.datanodes.iter().filter(|node| node.state == NodeState::Live) {
        if node.duty != Duty::InService {
            admin.recommission(node).await.map_err(text)?;
        } else if node.failed_volumes > 0 {
            let name = node.node.name.clone();
            trace::note("a DataNode with a failed volume is restarted", &name);
            run.cluster.after_tick(move |cluster| cluster.end(cluster.named(&name)));
            sleep(4 * run.cluster.settings.heartbeat).await;
        } else {
            serving += 1;
        }
    }
    match report.namenodes.iter().find(|member| member.state != MemberState::Voting) {
        Some(member) => Err(format!("NameNode {} is {:?}", member.id, member.state)),
        None if serving != run.cluster.settings.datanodes => {
            Err(format!("{serving} DataNodes serve"))
        }
        None => Ok(()),
    }
}

async fn write(client: &Client) -> Result<(), String> {
    let write = client.write("/healed", "yes", &CreateOptions::new().overwrite(true)).await;
    write.and(client.close().await).map_err(text)
}

/// Fails while a file is open, or has too few intact copies.
async fn check_files(run: &Run, admin: &Admin) -> Result<(), String> {
    let (health, cluster) = (admin.fsck("/").await.map_err(text)?, &*run.cluster);
    assert!(health.broken_invariants.is_empty(), "fsck finds {:?}", health.broken_invariants);
    if let Some(cause) = health.unknown_blocks {
        return Err(cause);
    } else if health.open_files > 0 {
        return Err(format!("{} files are open", health.open_files));
    }
    let (mut files, state) = (run.files.all(), cluster.newest_state());
    for snapshot in run.snapshots.borrow().iter() {
        files.extend(snapshot.files.iter().map(|one| Rc::new(one.file.clone())));
    }
    let is_excused = |path: &Path| match files.iter().find(|file| *path == *file.borrow().path) {
        Some(file) => replicas::may_be_lost(cluster, &file.borrow()),
        // The model has only some files of some snapshots.
        None => path.iter().any(|name| name == ".snapshot") && replicas::robbed(cluster) != 0,
    };
    // A file may ask for more replicas than there are DataNodes, so the copies are counted below.
    let mut missing = health.troubles.iter().filter(|trouble| trouble.missing_blocks > 0);
    if let Some(trouble) = missing.find(|trouble| !is_excused(&trouble.path)) {
        return Err(format!("{} has missing blocks", trouble.path.display()));
    }
    let files =
        files.iter().map(|file| file.borrow()).filter(|file| !replicas::may_be_lost(cluster, file));
    files.filter_map(|file| replicas::shortfall(&state, cluster, &file)).next().map_or(Ok(()), Err)
}

async fn read_all(run: &Run, client: &Client, files: Vec<SharedFile>) {
    run.begin_step("every file to be read");
    for files in files.chunks(16) {
        join_all(files.iter().map(async |file| {
            while let Err(error) = read(run, client, file).await {
                run.set_awaited(format!("a file to be readable: {error}"));
                sleep(POLL_INTERVAL).await;
            }
        }))
        .await;
    }
}

async fn read_snapshots(run: &Run, client: &Client) {
    let all = run.snapshots.borrow().clone();
    for (snapshot, file) in all.iter().flat_map(|one| one.files.iter().map(move |file| (one, file)))
    {
        until(run, "a file of a snapshot to be read", async || {
            let result = snapshots::read(run, client, snapshot, file).await.map_err(text);
            result.or_else(|error| {
                replicas::may_be_lost(&run.cluster, &file.file.borrow()).then_some(()).ok_or(error)
            })
        })
        .await;
    }
}

/// Reads the whole file, or else as much of it as faults had no right to destroy.
async fn read(run: &Run, client: &Client, file: &SharedFile) -> keelfs_client::Result<()> {
    let result = reads::read(client, file).await;
    if result.is_err() && replicas::may_be_lost(&run.cluster, &file.borrow()) {
        return reads::read_synced_part(client, file).await;
    }
    result
}

async fn check_agreement(run: &Run, admin: &Admin) -> Result<(), String> {
    let members = admin.report().await.map_err(text)?.namenodes;
    let machines = run.cluster.of_role(Role::NameNode);
    let machines =
        machines.filter(|machine| members.iter().any(|member| member.id == machine.number as u64));
    let states = machines
        .map(|machine| machine.applied().map(|(index, state)| (index, namenodes::digest(&state))));
    let states = Vec::from_iter(states);
    let agree = states.iter().all(|state| state.is_some() && *state == states[0]);
    agree.then_some(()).ok_or("their states differ".into())
}

/// Follows the manual's steps for a cluster whose NameNodes are all lost. Every file must read back
/// as it was, whatever has become of it since.
async fn restore(run: &Rc<Run>, Backup { image, files }: Backup) {
    let cluster = run.cluster.clone();
    run.files.forget();
    run.cluster.after_tick(move |_| {
        for machine in cluster.of_role(Role::NameNode) {
            machine.set_program(None);
            cluster.wipe(machine);
        }
        let first = cluster.named("nn1");
        first.set_program(Some(cluster.namenode(first, Some(image))));
    });
    sleep(POLL_INTERVAL).await;
    let config = run.cluster.client_config("root", "operator");
    let admin = Admin::new(config.clone()).expect("the configuration is valid");
    until(run, "the restored cluster to leave safe mode", async || {
        let report = admin.report().await.map_err(text)?;
        let live = report.datanodes.iter().filter(|node| node.state == NodeState::Live).count();
        (live == run.cluster.settings.datanodes)
            .then_some(())
            .ok_or(format!("{live} DataNodes are live"))?;
        admin.discard_unknown_blocks().await.map_err(text)
    })
    .await;
    until(run, "the nodes to be in service", async || bring_nodes_back(run, &admin).await).await;
    let client =
        until(run, "a connection", async || Client::connect(config.clone()).await.map_err(text))
            .await;
    until(run, "a write", async || write(&client).await).await;
    trace::count("files restored from a backup", files.len() as u64);
    read_all(run, &client, files).await;
}

async fn remove_everything(run: &Run, client: &Client, admin: &Admin) {
    run.files.forget();
    until(run, "everything to be removed", async || {
        admin.release_backups().await.map_err(text)?;
        for (root, _) in client.snapshot_roots().await.map_err(text)? {
            client.schedule_snapshots(&root, None).await.map_err(text)?;
            for snapshot in client.snapshots(&root).await.map_err(text)?.snapshots {
                client.delete_snapshot(&root, &snapshot.name).await.map_err(text)?;
            }
        }
        for entry in client.list("/").await.map_err(text)? {
            let path = Path::new("/").join(entry.name);
            attempt("remove tree", path.display(), client.remove_all(&path)).await.map_err(text)?;
        }
        Ok(())
    })
    .await;
    until(run, "the rows of snapshots to go", async || {
        let state = run.cluster.newest_state();
        let left = state
            .sections()
            .into_iter()
            .find(|(tag, rows)| SNAPSHOT_TAGS.contains(tag) && rows.len() > 0);
        left.map_or(Ok(()), |(tag, _)| Err(format!("table {tag} has some")))
    })
    .await;
    // Files that could not be removed from a bad disk stay until the next start.
    run.cluster.after_tick(|cluster| {
        let nodes = cluster.of_role(Role::DataNode).filter(|node| node.has_had_bad_disk.get());
        nodes.for_each(|node| cluster.end(node));
    });
    until(run, "the disks to be empty", async || {
        let stored = |node| Some((node, *replicas::stored_blocks(node).first()?));
        match run.cluster.of_role(Role::DataNode).find_map(stored) {
            Some((node, block)) => Err(format!("{} has a file of block {block}", node.name())),
            None => Ok(()),
        }
    })
    .await;
}
