//! The task sandbox: what a task can and cannot reach on its machine.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use keelfs_client::Attributes;

use super::Jobs;
use crate::support::cluster::Cluster;
use crate::support::{refuse, succeed, wait_for};

/// A uid that belongs to no account.
const ACCOUNT: u32 = 4242;

pub(super) fn as_user(jobs: &Jobs, user: &str, line: &str) -> Command {
    let home = format!("/user/{user}");
    jobs.client.create_dir_all(&home, 0o755).unwrap();
    jobs.client.set_attributes(&home, &Attributes::new().owner(user)).unwrap();
    let mut command = jobs.command(line);
    command.env("KEELFS_CONFIG", jobs.config_of(user));
    command
}

/// Runs tasks of an ordinary user and of an administrator that try to reach the node's files and
/// another job's.
fn probe_sandbox(jobs: &Jobs) {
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
    probe_sandbox(&Jobs::on(cluster()));
}

/// The same checks on a node that does not run as root. Unless the tests run as root, the previous
/// test covers this already.
#[test]
fn nor_does_it_on_a_node_that_is_not_root() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: changing the node's user takes root");
    }
    probe_sandbox(&on_ordinary_node(|_| {}));
}

/// A cluster whose DataNode runs as [`ACCOUNT`], without capabilities.
fn on_ordinary_node(adjust: impl FnOnce(&mut Command)) -> Jobs {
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
    adjust(&mut command);
    node.start_with(command);
    Jobs::on(cluster)
}

const ONE_TRY: &str = "run -D mapreduce.map.maxattempts=1 --input /in --output out --overwrite";
const POOL: &str = "
import multiprocessing as mp, sys
from multiprocessing import shared_memory
if __name__ == '__main__':
    for method in ['fork', 'spawn', 'forkserver']:
        with mp.get_context(method).Pool(2) as pool:
            print(method, sum(pool.map(abs, range(-4, 0))))
    with mp.Manager() as manager:
        print('manager', manager.dict(a=1)['a'])
    block = shared_memory.SharedMemory(create=True, size=1 << 20)
    block.unlink()
";
/// Four workers share 100 MiB of their parent's, and 100 MiB in `/dev/shm`.
const SHARERS: &str = "
import multiprocessing as mp, time
from multiprocessing import shared_memory
data, block = b'x' * (100 << 20), shared_memory.SharedMemory(create=True, size=100 << 20)
def touch(_):
    for at in range(0, 100 << 20, 4096): block.buf[at] = 1
    time.sleep(1)
with mp.get_context('fork').Pool(4) as pool: pool.map(touch, range(4), 1)
block.unlink()
";

fn python(jobs: &Jobs, script: &str, flags: &str) -> Command {
    fs::write(jobs.local("job.py"), script).unwrap();
    as_user(jobs, "ada", &format!("{ONE_TRY} --mapper 'python3 job.py' --file job.py {flags}"))
}

fn try_shared_memory(jobs: &Jobs) {
    jobs.put("/in", "a\n");
    succeed(&mut python(jobs, POOL, ""));
    assert_eq!(jobs.lines("/user/ada/out"), ["fork 10", "forkserver 10", "manager 1", "spawn 10"]);

    // The machine and another user's task each have an object while this task looks.
    let machines = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let name = format!("{}-bobs", machines.path().display());
    let holder =
        format!("{ONE_TRY} --mapper 'echo x >{name} && touch holding; sleep 600' --detach");
    let holder = succeed(&mut as_user(jobs, "bob", &holder));
    wait_for("the other task", || jobs.cluster.datanodes[0].files("/holding").pop());
    let look = "import ctypes, os; print(os.listdir('/dev/shm'), ctypes.CDLL(None).shmget(0, 4096, 0o600))";
    succeed(&mut python(jobs, look, ""));
    assert_eq!(jobs.lines("/user/ada/out"), ["[] -1"]);
    assert!(!fs::exists(name).unwrap());
    jobs.run(&format!("kill {holder}"));

    succeed(&mut python(jobs, SHARERS, "--memory 350MiB"));
    for file in ["os.open('/dev/shm/big', os.O_CREAT | os.O_WRONLY)", "os.memfd_create('big')"] {
        let hog = format!(
            "import os, time\nfile = {file}\nfor _ in range(90): os.write(file, b'x' * (1 << 20))\n\
             data = b'x' * (60 << 20)\ntime.sleep(600)"
        );
        let error = refuse(&mut python(jobs, &hog, "--memory 128MiB"));
        assert!(error.contains("its limit is 128 MiB"), "{file}: {error}");
    }
}

#[test]
fn a_task_has_shared_memory_of_its_own_which_counts_once_against_its_limit() {
    try_shared_memory(&Jobs::on(cluster()));
}

#[test]
fn so_it_has_on_a_node_that_is_not_root() {
    let mut probe = Command::new("unshare");
    probe.args(["-Urm", "mount", "-t", "tmpfs", "tmpfs", "/dev/shm"]).uid(ACCOUNT).gid(ACCOUNT);
    if !probe.status().is_ok_and(|status| status.success()) {
        return eprintln!("skipped: it takes root, and user namespaces for ordinary users");
    }
    try_shared_memory(&on_ordinary_node(|_| {}));
}

/// With the capabilities of the unit that `keelfs init` writes.
#[test]
fn so_it_has_on_a_node_that_changes_uids_without_being_root() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: changing the node's user takes root");
    }
    let granted = "+chown,+dac_override,+fowner,+kill,+setgid,+setuid,+sys_admin,+sys_ptrace";
    let (cluster, program) = (cluster(), File::open(env!("CARGO_BIN_EXE_keelfs")).unwrap());
    succeed(Command::new("chown").args(["-R", &ACCOUNT.to_string()]).arg(cluster.home.path()));
    let (node, mut command) = (&cluster.datanodes[0], Command::new("setpriv"));
    command.args([format!("--reuid={ACCOUNT}"), format!("--regid={ACCOUNT}")]);
    command.args(["--clear-groups", "--inh-caps", granted, "--ambient-caps", granted]);
    // That user may not be able to enter the checkout.
    command.args(["/proc/self/fd/0", "datanode", "--config", "node.toml"]).stdin(program);
    command.current_dir(&node.home).stderr(File::create(node.home.join("log")).unwrap());
    node.start_with(command);
    let jobs = Jobs::on(cluster);
    try_shared_memory(&jobs);
    succeed(&mut python(&jobs, "import os; print(os.getuid())", ""));
    assert_ne!(jobs.lines("/user/ada/out"), [ACCOUNT.to_string()]);
}

#[test]
fn where_the_kernel_allows_no_namespace_the_error_says_why_there_is_no_shared_memory() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: changing the node's user takes root");
    }
    let jobs = on_ordinary_node(|node| {
        // SAFETY: `deny` makes only system calls, so it may run between `fork` and `exec`.
        unsafe { node.pre_exec(|| crate::support::deny(libc::SYS_unshare)) };
    });
    jobs.put("/in", "a\n");
    let error = refuse(&mut python(&jobs, POOL, ""));
    assert!(error.contains("the sandbox has no /dev/shm on this node"), "{error}");
}

#[test]
fn an_error_names_the_sandbox_if_that_is_why_a_path_or_a_program_is_missing() {
    let (cluster, public) = (cluster(), tempfile::tempdir().unwrap());
    let tools = public.path().display().to_string();
    fs::write(public.path().join("own-tool"), "#!/bin/sh\ncat").unwrap();
    succeed(Command::new("chmod").args(["-R", "755", &tools]));
    let mut node = cluster.datanodes[0].command();
    node.env("PATH", format!("{tools}:/usr/bin:/bin"));
    cluster.datanodes[0].start_with(node);
    let jobs = Jobs::on(cluster);
    jobs.put("/in", "a\n");
    succeed(Command::new("chmod").arg("700").arg(jobs.local("")));
    fs::write(jobs.local("my table"), "x").unwrap();
    let failure = |mapper: &str| {
        refuse(&mut as_user(&jobs, "ada", &format!("{ONE_TRY} --mapper {mapper:?}")))
    };
    for (mapper, cause) in [
        ("cat '$T/my table'", "my table\" from this task"),
        ("python3 -c 'open(\"$T/my table\")'", "my table\" from this task"),
        // It does not tell whether a private file exists.
        ("cat $T/absent", "absent\" from this task"),
        ("$T/bin/python", "python\" from this task"),
        (&format!("cat {tools}/own-tool"), "own-tool\" from this task"),
        (&format!("echo x >{tools}/new"), "use $TMPDIR"),
        ("own-tool", "the node has \"own-tool\" in"),
        ("true; own-tool", "the node has \"own-tool\" in"),
        ("cat $T/keys/secret", "the sandbox"),
    ] {
        let error = failure(mapper);
        assert!(error.contains("the sandbox") && error.contains(cause), "{mapper}: {error}");
    }
    for mapper in [
        "cat /no/such/file",
        "cat /usr/absent",
        "cat $PWD/absent",
        "no-such-tool",
        &format!("cat {tools}/absent"),
    ] {
        let error = failure(mapper);
        assert!(!error.contains("sandbox"), "{mapper}: {error}");
    }
    let error = jobs.fails(&format!("{ONE_TRY} --mapper 'cat $T/keys/secret'"));
    assert!(error.contains("the sandbox hides"), "{error}");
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
