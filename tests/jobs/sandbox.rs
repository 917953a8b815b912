//! What a task can reach on its machine.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use keelfs_client::Attributes;

use super::Jobs;
use crate::support::cluster::Cluster;
use crate::support::{refuse, succeed, wait_for};

/// An account that nobody has.
const ACCOUNT: u32 = 4242;

pub(super) fn as_user(jobs: &Jobs, user: &str, line: &str) -> Command {
    let home = format!("/user/{user}");
    jobs.client.create_dir_all(&home, 0o755).unwrap();
    jobs.client.set_attributes(&home, &Attributes::new().owner(user)).unwrap();
    let mut command = jobs.command(line);
    command.env("KEELFS_CONFIG", jobs.config_of(user));
    command
}

/// Has an ordinary user's task and an administrator's try to get at the node, and at another job.
fn try_the_walls(jobs: &Jobs) {
    jobs.put("/in", "line\n");
    fs::write(jobs.local("bobs"), "bob's shipped file").unwrap();
    let victim = "streaming -D mapreduce.job.maps=1 -files $T/bobs -input /in -output out -mapper \"sh -c 'echo x >notes; sleep 600'\" --detach";
    let victim = succeed(&mut as_user(jobs, "bob", victim));
    let node = &jobs.cluster.datanodes[0];
    let notes = wait_for("the other job", || node.files("/notes").pop());
    let (attempt, replica) = (notes.parent().unwrap().parent().unwrap(), &node.files(".data")[0]);
    let cached =
        fs::read_dir(node.home.join("data/jobs/cache")).unwrap().next().unwrap().unwrap().path();
    let (secret, outside, pid) =
        (jobs.local("keys/secret"), jobs.local("outside/file"), node.pid());
    let [notes, attempt, replica, cached, secret, outside] =
        [&*notes, attempt, replica, &cached, &secret, &outside].map(|path| path.display());
    let script = format!(
        r#"try() {{ name=$1; shift; if "$@" >/dev/null 2>&1; then echo "$name"; fi; }}
        try secret cat {secret}
        try secret-by-dots cat ../../../../../keys/secret
        try secret-by-proc cat /proc/{pid}/root{secret}
        try secret-by-link sh -c 'ln -s {secret} soft && cat soft'
        try secret-by-hard-link sh -c 'ln {secret} hard && cat hard'
        try secret-by-unmounting sh -c 'umount -l $(dirname {secret}); cat {secret}'
        try node-environment cat /proc/{pid}/environ
        try node-descriptors readlink /proc/{pid}/fd/2
        try node-file grep secret_file {attempt}/../../../node.toml
        try replica cat {replica}
        try others-file cat {notes}
        try others-token cat {attempt}/client.toml
        try others-shipped-file cat {cached}
        try others-file-by-proc sh -c 'cat /proc/[0-9]*/cwd/notes | grep x'
        try own-files sh -c 'mkdir d && echo x >d/f && chmod +x d/f && mv d/f "$TMPDIR" && cat "$KEELFS_CONFIG" probe'
        try own-log sh -c 'echo x >/dev/stderr'
        try system-files cat /etc/passwd
        try outside sh -c 'echo x >{outside}'
        "#
    );
    let harm = format!(
        "try replica-write sh -c ': >{replica}'; try replica-removal rm {replica}; try signal kill -0 {pid}
        try replica-mode chmod 0 {replica}; try replica-times touch -d 2001-01-01 {replica}
        try secret-mode chmod 644 {secret}; try node-priority renice -n 5 -p {pid}"
    );
    fs::write(jobs.local("probe"), format!("{script}\n[ $# = 0 ] || {{ {harm}; }}\n")).unwrap();
    let line = |mapper, output| {
        format!(
            "streaming -D mapreduce.job.maps=1 -files $T/probe -input /in -output {output} -mapper '{mapper}' -reducer NONE"
        )
    };
    succeed(&mut as_user(jobs, "mallory", &line("sh probe harm", "out")));
    assert_eq!(jobs.lines("/user/mallory/out"), ["own-files\t", "own-log\t", "system-files\t"]);
    jobs.run(&line("sh probe", "/out"));
    // Root keeps its capabilities, and on some kernels one of them overrules Landlock there.
    let mut reached = jobs.lines("/out");
    reached.retain(|name| name != "node-environment\t");
    assert_eq!(reached, ["outside\t", "own-files\t", "own-log\t", "system-files\t"]);

    // A program that claims a link to the secret as its map's output, for the node to serve.
    let line = format!("-D mapreduce.map.maxattempts=1 -D lie=<<{secret}>> chain /in stolen");
    let mut liar = super::rust::example_with(jobs, "mallory.toml", "test_program", &line);
    let refusal = refuse(&mut liar);
    assert!(refusal.contains("its output is not a plain file"), "{refusal}");
    succeed(&mut jobs.command(&format!("kill {}", victim.trim())));
    jobs.await_tidy();
}

fn cluster() -> Cluster {
    let cluster = Cluster::unstarted(1, 1).with("replication", 1);
    fs::create_dir(cluster.home.path().join("outside")).unwrap();
    cluster
}

#[test]
fn a_task_reaches_neither_the_node_nor_another_job() {
    try_the_walls(&Jobs::on(cluster()));
}

/// Unless the tests run as root, the one above is this one.
#[test]
fn nor_does_it_on_a_node_that_is_not_root() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: changing the node's user takes root");
    }
    let (cluster, program) = (cluster(), File::open(env!("CARGO_BIN_EXE_keelfs")).unwrap());
    succeed(Command::new("chown").args(["-R", &ACCOUNT.to_string()]).arg(cluster.home.path()));
    let node = &cluster.datanodes[0];
    // That user may not be able to enter the checkout.
    let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    command
        .args(["datanode", "--config", "node.toml"])
        .current_dir(&node.home)
        .uid(ACCOUNT)
        .gid(ACCOUNT);
    command.stderr(File::create(node.home.join("log")).unwrap());
    node.start_with(command);
    try_the_walls(&Jobs::on(cluster));
}

#[test]
fn without_landlock_only_administrators_may_submit() {
    let cluster = cluster();
    let mut command = cluster.datanodes[0].command();
    // SAFETY: `deny` makes only system calls, so it may run between `fork` and `exec`.
    unsafe { command.pre_exec(|| crate::support::deny(libc::SYS_landlock_create_ruleset)) };
    cluster.datanodes[0].start_with(command);
    let jobs = Jobs::on(cluster);
    jobs.put("/in", "a\n");
    jobs.run("wordcount /in /out");
    let refusal = refuse(&mut as_user(&jobs, "ada", "wordcount /in out"));
    assert!(refusal.contains("only administrators may submit"), "{refusal}");
    jobs.cluster.datanodes[0].await_log("Landlock");
}

#[test]
fn an_operator_can_open_more_paths_and_a_quota_does_not_stop_shipping() {
    let shared = tempfile::tempdir().unwrap();
    succeed(Command::new("chmod").arg("777").arg(shared.path()));
    let path = shared.path().to_str().unwrap();
    let jobs = Jobs::on(cluster().with("task_writable", vec![path]));
    jobs.put("/in", "a\n");
    jobs.client.create_dir("/shared", 0o777).unwrap();
    succeed(&mut jobs.keelfs("admin quota set /shared --names 100"));
    fs::write(jobs.local("script"), format!("cat >>{path}/made")).unwrap();
    succeed(&mut as_user(
        &jobs,
        "ada",
        "streaming -files $T/script -input /in -output /shared/out -mapper 'sh script'",
    ));
    assert_eq!(fs::read_to_string(shared.path().join("made")).unwrap(), "a\n");
}

/// Every address that is dialled here is that of a listener of this test.
#[test]
fn an_ordinary_users_task_dials_only_the_cluster_and_what_the_operator_has_added() {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [other, added] = [0, 1].map(|at| listeners[at].local_addr().unwrap());
    let jobs = Jobs::on(cluster().with("task_network", vec![added.to_string()]));
    jobs.put("/in", "a\n");
    let (namenode, datanode) =
        (jobs.cluster.namenodes[0].port.number(), jobs.cluster.datanodes[0].port.number());
    let (other, added) = (other.port(), added.port());
    let script = format!(
        r#"try() {{ if bash -c "exec 3<>/dev/$2/127.0.0.1/$3"; then echo $1; fi; }}
        try added tcp {added}; try datanode tcp {datanode}; try namenode tcp {namenode}
        try other tcp {other}; try udp udp {other}"#
    );
    fs::write(jobs.local("probe"), script).unwrap();
    let line =
        |output| format!("run --file $T/probe --input /in --output {output} --mapper 'sh probe'");
    let status = succeed(as_user(&jobs, "ada", &line("out")).arg("--json"));
    assert_eq!(jobs.lines("/user/ada/out"), ["added", "datanode", "namenode"]);
    let id = &serde_json::from_str::<serde_json::Value>(&status).unwrap()["id"];
    let log = succeed(&mut jobs.command(&format!("logs {id}")));
    assert!(
        log.contains(&format!(
            "task_network does not allow this task to connect to 127.0.0.1:{other}"
        )),
        "{log}"
    );
    jobs.run(&line("/out"));
    assert_eq!(jobs.lines("/out"), ["added", "datanode", "namenode", "other", "udp"]);
}
