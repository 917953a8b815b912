//! Resource limits: ordinary users' tasks that take all they can, and jobs on a cluster that is
//! full.

use std::time::{Duration, Instant};

use super::Jobs;
use super::sandbox::as_user;
use crate::support::cluster::Cluster;
use crate::support::mount::require_mounts;
use crate::support::small_disk::SmallDisk;
use crate::support::{refuse, succeed, wait_for};

const ONE_TRY: &str = "run -D mapreduce.map.maxattempts=1 --input /in --output out";
/// How old a heartbeat's figures may be when it arrives.
const HEARTBEAT_AGE: Duration = Duration::from_millis(500);

#[test]
fn a_task_is_stopped_at_its_share_of_the_disk_however_it_takes_it() {
    require_mounts!();
    let cluster = Cluster::unstarted(1, 1).with("reserved_space", "16MiB");
    let disk = SmallDisk::mount(&cluster.datanodes[0].home, 64);
    let jobs = Jobs::on(cluster);
    jobs.put("/in", "a\n");
    for hog in [
        "head -c 50000000 /dev/zero >big",
        "exec 3>unlinked; rm unlinked; head -c 50000000 /dev/zero >&3",
        "seq 5000 | xargs touch",
        "mkdir hidden; exec 3>hidden/big; chmod 0 hidden; cat /dev/zero >&3",
    ] {
        let line = format!("{ONE_TRY} --mapper '{hog}; sleep 30'");
        let error = refuse(&mut as_user(&jobs, "bob", &line));
        assert!(error.contains("scratch space"), "{hog}: {error}");
        wait_for("the space to come back", || (disk.free_bytes() > 60 << 20).then_some(()));
        // The leader learns of free space from heartbeats, and one may still show the disk as the
        // greedy task left it.
        let freed = Instant::now();
        wait_for("the leader to know it", || {
            let report =
                jobs.client.block_on(async |_| jobs.cluster.admin().report().await).ok()?;
            let is_fresh = report.datanodes[0].silent_for + HEARTBEAT_AGE < freed.elapsed();
            (is_fresh && report.write_obstacle.is_none()).then_some(())
        });
    }
    succeed(&mut as_user(
        &jobs,
        "bob",
        &format!("{ONE_TRY} --mapper 'head -c 20000000 /dev/zero >f; sleep 1'"),
    ));
}

#[test]
fn a_task_is_stopped_at_its_limit_of_processes() {
    let jobs = Jobs::on(Cluster::unstarted(1, 1).with("task_processes", 64));
    jobs.put("/in", "a\n");
    let line = format!("{ONE_TRY} --mapper 'for _ in $(seq 100); do sleep 600 & done; wait'");
    let error = refuse(&mut as_user(&jobs, "bob", &line));
    assert!(error.contains("its limit is 64 (task_processes)"), "{error}");
    jobs.await_tidy();
}

#[test]
fn a_job_can_be_listed_and_killed_on_a_full_cluster_also_after_a_restart() {
    require_mounts!();
    let cluster = Cluster::unstarted(1, 1);
    let disk = SmallDisk::mount(&cluster.datanodes[0].home, 32);
    let jobs = Jobs::on(cluster);
    jobs.put("/in", "a\n");
    let node = &jobs.cluster.datanodes[0];
    let ids = ["/first", "/second"].map(|output| {
        jobs.detach(&format!("run --input /in --output {output} --mapper 'touch began; sleep 600'"))
    });
    wait_for("both tasks", || (node.files("/began").len() == 2).then_some(()));
    disk.fill(512 << 10);
    wait_for("a full cluster", || {
        jobs.client.block_on(async |_| jobs.cluster.admin().report().await).ok()?.write_obstacle
    });
    for (id, tasks_left) in ids.iter().zip([1, 0]) {
        assert!(succeed(&mut jobs.command("list")).contains(id));
        succeed(&mut jobs.command(&format!("kill {id}")));
        wait_for("its task to end", || (node.files("/began").len() == tasks_left).then_some(()));
        jobs.cluster.namenodes[0].kill();
        jobs.restart();
        jobs.await_status(id, "it to stay killed", |status| status["state"] == "killed");
    }
    disk.empty();
    wait_for("the history", || {
        (jobs.client.list("/.keelfs/jobs/history").ok()?.len() == 2).then_some(())
    });
    jobs.await_tidy();
}
