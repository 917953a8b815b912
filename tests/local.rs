//! `keelfs local`: starting, listing and stopping a cluster, and placing its nodes in racks.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use keelfs_client::CreateOptions;
use keelfs_client::blocking::Client;
use rustix::process::{Signal, Uid, geteuid, kill_process};
use serde_json::{Value, json};

use crate::support::hadoop::{NAMENODE, call, dial, greeting, hear_out, http, message, status_of};
use crate::support::local::LocalCluster;
use crate::support::{keelfs, refuse, succeed, wait_for};

fn column(nodes: &[Value], field: &str) -> Value {
    nodes.iter().map(|node| node[field].clone()).collect()
}

/// Writes a file, and returns the sorted names of the nodes that hold it.
fn write(cluster: &LocalCluster, path: &str) -> Vec<String> {
    let client = Client::connect(cluster.config()).unwrap();
    client.write(path, "hello", &CreateOptions::new()).unwrap();
    let nodes = client.block_locations(path, 0..5).unwrap().remove(0).nodes;
    client.close().unwrap();
    let mut names: Vec<_> = nodes.into_iter().map(|node| node.name).collect();
    names.sort();
    names
}

fn is_running(pid: &Value) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| !words.is_empty())
}

#[test]
fn a_cluster_takes_writes_at_once_and_keeps_them_through_a_stop() {
    let cluster = LocalCluster::start(&[]);
    assert_eq!(write(&cluster, "/first"), ["dn1", "dn2", "dn3"]);

    let status = succeed(cluster.local("status").arg("--json"));
    let status: Value = serde_json::from_str(&status).unwrap();
    let address = status["nodes"][0]["address"].as_str().unwrap();
    assert_eq!(status["hdfs_uri"], format!("hdfs://{address}"));
    assert_eq!(status["webhdfs_url"], format!("http://{address}"));
    assert_eq!(status["console_url"], format!("http://{address}/"));
    let nodes = cluster.nodes();
    assert_eq!(column(&nodes, "name"), json!(["nn1", "dn1", "dn2", "dn3"]));
    assert_eq!(column(&nodes, "role"), json!(["namenode", "datanode", "datanode", "datanode"]));
    assert_eq!(column(&nodes, "rack"), json!([null, "/rack1", "/rack2", "/rack1"]));
    assert_eq!(column(&nodes, "leader"), json!([true, false, false, false]));
    assert_eq!(nodes[1]["dir"], json!(cluster.dir().join("dn1")));
    assert!(nodes.iter().all(|node| is_running(&node["pid"])));
    for name in ["secret", "client.toml"] {
        let mode = fs::metadata(cluster.dir().join(name)).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{name}");
    }

    // A frozen node stops too, and none has to be killed.
    kill_process(cluster.pid("dn1").unwrap(), Signal::STOP).unwrap();
    let stop = cluster.local("stop").output().unwrap();
    assert!(stop.status.success() && stop.stderr.is_empty(), "{stop:?}");
    assert!(!nodes.iter().any(|node| is_running(&node["pid"])));
    assert_eq!(column(&cluster.nodes(), "pid"), json!([null, null, null, null]));
    assert_eq!(succeed(&mut cluster.local("stop")), "Stopped 0 nodes.\n");

    succeed(&mut cluster.local("start"));
    assert_eq!(column(&cluster.nodes(), "address"), column(&nodes, "address"));
    assert_eq!(Client::connect(cluster.config()).unwrap().read("/first").unwrap(), "hello");
}

#[test]
fn start_revives_only_the_nodes_that_are_down() {
    let cluster = LocalCluster::start(&["--namenodes", "3"]);
    let before = cluster.nodes();
    let leaders: Vec<_> = before.iter().filter(|node| node["leader"] == true).collect();
    assert_eq!(leaders.len(), 1);
    for victim in ["dn2", leaders[0]["name"].as_str().unwrap()] {
        let before = cluster.nodes();
        cluster.kill(victim);
        succeed(&mut cluster.local("start"));
        assert_eq!(write(&cluster, &format!("/after-{victim}")), ["dn1", "dn2", "dn3"]);
        for (old, new) in before.iter().zip(cluster.nodes()) {
            assert!(is_running(&new["pid"]), "{new}");
            assert_eq!(old["pid"] != new["pid"], new["name"] == victim, "{old} became {new}");
        }
    }
}

#[test]
fn a_change_is_applied_or_refused_but_never_ignored() {
    let cluster = LocalCluster::start(&["--datanodes", "1", "--set", "block_size=1MiB"]);
    let resize = ["--set", "block_size=2MiB"];
    assert!(refuse(cluster.local("start").args(resize)).contains("keelfs local stop"));
    assert!(refuse(cluster.local("start").args(["--namenodes", "3"])).contains("--namenodes"));
    succeed(cluster.local("start").args(["--datanodes", "2"]));
    assert!(cluster.pid("dn2").is_some());
    write(&cluster, "/old");

    succeed(&mut cluster.local("stop"));
    succeed(cluster.local("start").args(resize));
    write(&cluster, "/new");
    let client = Client::connect(cluster.config()).unwrap();
    let [old, new] = ["/old", "/new"].map(|path| client.stat(path).unwrap());
    assert_eq!((old.block_size, new.block_size, new.replication), (1 << 20, 2 << 20, 3));
}

#[test]
fn a_cluster_whose_replication_an_earlier_release_lowered_returns_to_three_as_it_grows() {
    let cluster = LocalCluster::start(&["--datanodes", "1", "--set", "replication=1"]);
    write(&cluster, "/old");
    succeed(&mut cluster.local("stop"));
    // Without this key, the plan looks like one in which an earlier release lowered the replication
    // by itself.
    let plan = cluster.dir().join("local.toml");
    let text = fs::read_to_string(&plan).unwrap();
    fs::write(&plan, text.replace("chose_replication = true\n", "")).unwrap();
    succeed(cluster.local("start").args(["--datanodes", "3"]));
    write(&cluster, "/new");
    let client = Client::connect(cluster.config()).unwrap();
    assert_eq!(["/old", "/new"].map(|path| client.stat(path).unwrap().replication), [3, 3]);
    wait_for("three replicas", || cluster.run(&["admin", "fsck"]).status.success().then_some(()));
}

#[test]
fn a_node_that_cannot_start_is_named_with_its_reason() {
    let cluster = LocalCluster::start(&["--datanodes", "1"]);
    let address = cluster.nodes()[1]["address"].as_str().unwrap().to_owned();
    succeed(&mut cluster.local("stop"));

    let squatter = TcpListener::bind(&address).unwrap();
    let message = refuse(&mut cluster.local("start"));
    assert!(message.contains("dn1") && message.contains(&address), "{message}");
    drop(squatter);

    let file = cluster.dir().join("dn1/node.toml");
    fs::write(&file, format!("colour = 1\n{}", fs::read_to_string(&file).unwrap())).unwrap();
    let message = refuse(&mut cluster.local("start"));
    assert!(message.contains("dn1 ended") && message.contains("`colour`"), "{message}");
    assert_eq!(column(&cluster.nodes(), "pid"), json!([null, null]));
}

#[test]
fn a_refused_start_touches_nothing() {
    let cluster = LocalCluster::unstarted();
    for (flags, named) in [
        (["--set", "block_size=128MB"], "128MiB"),
        (["--set", "colour=red"], "colour"),
        (["--set", "topology_table=absent"], "topology_table"),
        (["--namenodes", "2"], "1, 3 or 5"),
        (["--datanodes", "0"], "--datanodes"),
    ] {
        let message = refuse(cluster.local("start").args(flags));
        assert!(message.contains(named) && !cluster.dir().exists(), "{message}");
    }
    assert!(refuse(&mut cluster.local("status")).contains("no local cluster"));

    fs::create_dir(cluster.dir()).unwrap();
    fs::write(cluster.dir().join("client.toml"), "mine").unwrap();
    assert!(refuse(&mut cluster.local("start")).contains("client.toml"));
    assert_eq!(fs::read_dir(cluster.dir()).unwrap().count(), 1);
}

#[test]
fn two_starts_at_once_make_one_cluster_that_clients_find_unaided() {
    let cluster = LocalCluster::unstarted();
    let home = cluster.scratch();
    assert!(refuse(keelfs(home).args(["admin", "report"])).contains("keelfs local start"));
    // The link lets the fixture stop the cluster in the default folder.
    std::os::unix::fs::symlink(home.join(".keelfs/local"), cluster.dir()).unwrap();
    let start = || succeed(keelfs(home).args(["local", "start", "--datanodes", "1"]));
    let (first, second) = std::thread::scope(|scope| {
        let first = scope.spawn(start);
        let second = start();
        (first.join().unwrap(), second)
    });
    assert_eq!(first, second);
    assert!(succeed(keelfs(home).args(["admin", "report"])).contains("1 of 1 DataNode live"));
}

/// Runs `work` on a thread whose sockets belong to another user of this machine.
fn as_other_user<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let run = || {
        rustix::thread::set_thread_uid(Uid::from_raw(3_000_001)).unwrap();
        work()
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

#[test]
fn only_its_owner_is_a_local_clusters_administrator() {
    if !geteuid().is_root() {
        assert!(std::env::var_os("CI").is_none(), "this test needs root");
        return eprintln!("NOT RUN: it takes root to act as another user");
    }
    let cluster = LocalCluster::start(&["--datanodes", "1"]);
    let address = cluster.nodes()[0]["address"].as_str().unwrap().to_owned();
    let log_in = || {
        let web = http(&address, "PUT /webhdfs/v1/made?op=MKDIRS&user.name=root");
        let mut socket = dial(&address, &greeting("root"));
        (status_of(&web), call(&mut socket, (NAMENODE, 0), "getFileInfo", &message(1, &[b"/"])))
    };
    let (status, answer) = as_other_user(log_in);
    assert_eq!(status, 401);
    assert!(answer.unwrap_err().contains("only from the user who runs it"));
    assert_eq!(cluster.run(&["fs", "test", "-e", "/made"]).status.code(), Some(1));
    let (status, answer) = log_in();
    assert!(status == 200 && answer.is_ok(), "{status} {answer:?}");

    // A token works whichever local user presents it.
    let token = cluster.config().token().to_owned();
    let request = format!("GET /webhdfs/v1/?op=LISTSTATUS&delegation={token}");
    assert_eq!(status_of(&as_other_user(|| http(&address, &request))), 200);

    // Another user's server that has the port while the cluster is stopped is not sent the token.
    succeed(&mut cluster.local("stop"));
    let listener = as_other_user(|| TcpListener::bind(&address).unwrap());
    let refusal = refuse(cluster.command().args(["fs", "ls", "/"]));
    assert!(refusal.contains("uid 3000001 listens there"), "{refusal}");
    assert_eq!(hear_out(listener.accept().unwrap().0), "");
}

fn racks_by(key: &str, text: &str) -> Value {
    let cluster = LocalCluster::unstarted();
    let file = Path::new("my racks");
    fs::write(cluster.scratch().join(file), text).unwrap();
    fs::set_permissions(cluster.scratch().join(file), fs::Permissions::from_mode(0o755)).unwrap();
    succeed(cluster.local("start").arg("--set").arg(format!("{key}={}", file.display())));
    column(&cluster.nodes()[1..], "rack")
}

#[test]
fn a_table_gives_the_racks() {
    let racks = racks_by("topology_table", "# host rack\r\ndn1 /east/a\r\n\r\ndn2\t/west/b\r\n");
    assert_eq!(racks, json!(["/east/a", "/west/b", "/default-rack"]));
}

#[test]
fn a_script_gives_the_racks() {
    let script = "#!/bin/sh\nfor host; do echo \"/dc/rack-of-$host\"; done\n";
    let racks = racks_by("topology_script", script);
    assert_eq!(racks, json!(["/dc/rack-of-dn1", "/dc/rack-of-dn2", "/dc/rack-of-dn3"]));
}

#[test]
fn status_and_stop_follow_keelfs_config_and_touch_no_other_cluster() {
    let cluster = LocalCluster::start(&["--datanodes", "1"]);
    // The cluster is also the default one, so a fallback to that would be noticed.
    fs::create_dir(cluster.scratch().join(".keelfs")).unwrap();
    let default = cluster.scratch().join(".keelfs/local");
    std::os::unix::fs::symlink(cluster.dir(), &default).unwrap();
    let elsewhere = cluster.scratch().join("client.toml");
    fs::copy(cluster.dir().join("client.toml"), &elsewhere).unwrap();
    for verb in ["status", "stop"] {
        let said = refuse(cluster.command().env("KEELFS_CONFIG", &elsewhere).args(["local", verb]));
        assert!(said.contains("KEELFS_CONFIG") && said.contains("--dir"), "{said}");
    }
    succeed(cluster.local("status").env("KEELFS_CONFIG", &elsewhere));
    fs::remove_file(default).unwrap();

    assert_eq!(cluster.ok(&["local", "status"]), succeed(&mut cluster.local("status")));
    let stopped = cluster.ok(&["local", "stop"]);
    assert!(stopped.starts_with("Stopped 2 nodes.") && stopped.contains("--dir"), "{stopped}");
    assert_eq!(column(&cluster.nodes(), "pid"), json!([null, null]));
}
