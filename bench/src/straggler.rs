//! A job beside a DataNode that is frozen most of the time, with and without speculative attempts.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use keelfs_client::CreateOptions;
use rustix::process::{Pid, Signal, kill_process};

use crate::cluster::Cluster;

const MAPS: usize = 24;
const ROUNDS: usize = 5;
/// The slow node runs for a twentieth of the time, which keeps it from being declared dead.
const AWAKE: Duration = Duration::from_millis(150);
const FROZEN: Duration = Duration::from_millis(2850);
/// Two seconds of work in short sleeps. One long sleep would go on elapsing while the task is
/// frozen.
const MAPPER: &str = "while read line; do sleep 0.02; echo $line; done";

pub(crate) fn run(scratch: &Path) -> Result<()> {
    let cluster = Cluster::start(scratch, &["--datanodes", "4", "--set", "task_slots=2"])?;
    let client = keelfs_client::blocking::Client::connect(cluster.config()?)?;
    let text = String::from_iter((0..100).map(|number| format!("{number}\n")));
    for number in 0..MAPS {
        client.write(format!("/in/{number}"), text.clone(), &CreateOptions::new().parents(true))?;
    }
    let victim =
        cluster.processes()?.into_iter().find(|(name, _)| name == "dn1").context("no DataNode")?.1;
    let job = |speculates: bool| {
        let (started, mut command) = (Instant::now(), cluster.command());
        command.args([
            "job",
            "run",
            "--input=/in",
            "--output=/out",
            "-Dkeelfs.input.combine=false",
            "--mapper",
            MAPPER,
        ]);
        cluster.output(command.arg(format!("-Dmapreduce.map.speculative={speculates}")))?;
        anyhow::Ok(started.elapsed())
    };
    let cases = [
        ("healthy", false, true),
        ("one node frozen", true, true),
        ("the same without backups", true, false),
    ];
    let mut times: [Vec<Duration>; 3] = Default::default();
    for (at, (_, freezes, speculates)) in (0..ROUNDS).flat_map(|_| cases.into_iter().enumerate()) {
        times[at].push(if freezes {
            beside_freezes(victim, || job(speculates))?
        } else {
            job(speculates)?
        });
        ensure!(
            cluster.keelfs("fs cat /out/part-*")? == text.repeat(MAPS).as_bytes(),
            "the output is wrong"
        );
        client.remove_all("/out")?;
        std::thread::sleep(FROZEN);
    }
    times.iter_mut().for_each(|times| times.sort());
    let ratio = |at: usize| times[at][ROUNDS / 2].div_duration_f64(times[0][ROUNDS / 2]);
    for (at, (name, ..)) in cases.iter().enumerate() {
        let [least, median, most] = [0, ROUNDS / 2, ROUNDS - 1].map(|rank| times[at][rank]);
        println!(
            "{name:25} {median:.1?} ({least:.1?} to {most:.1?}), {:.2} times the healthy time",
            ratio(at)
        );
    }
    ensure!(ratio(1) <= 2.0, "backups did not keep the job within twice its time");
    Ok(())
}

fn beside_freezes<T>(node: Pid, work: impl FnOnce() -> T) -> T {
    let (done, is_done) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while is_done.recv_timeout(AWAKE) == Err(RecvTimeoutError::Timeout) {
                let stopped = freeze(node);
                let _ = is_done.recv_timeout(FROZEN);
                stopped.into_iter().for_each(|pid| _ = kill_process(pid, Signal::CONT));
            }
        });
        let result = work();
        drop(done);
        result
    })
}

/// Sends SIGSTOP to a process and all its descendants, and returns their ids. Errors are ignored,
/// since some of them exit meanwhile.
fn freeze(top: Pid) -> Vec<Pid> {
    let _ = kill_process(top, Signal::STOP);
    let threads = std::fs::read_dir(format!("/proc/{top}/task")).into_iter().flatten().flatten();
    let children = String::from_iter(
        threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("children"))),
    );
    let children = children.split_whitespace().filter_map(|word| Pid::from_raw(word.parse().ok()?));
    children.flat_map(freeze).chain([top]).collect()
}
