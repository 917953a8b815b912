//! `keelfs init`, and nodes that run in the foreground from the files that it writes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use keelfs_client::blocking::Client;
use keelfs_client::{Config, CreateOptions};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::support::{Port, keelfs, refuse, succeed, wait_for};

/// What `keelfs init` wrote for a NameNode and two DataNodes on loopback.
struct Site {
    home: TempDir,
    ports: [Port; 3],
}

/// A node's process, which is killed on drop.
struct Running(Child);

impl Site {
    fn new() -> Site {
        let ports = std::array::from_fn(|_| Port::claim());
        let site = Site { home: tempfile::tempdir().unwrap(), ports };
        succeed(&mut site.init());
        site
    }

    fn init(&self) -> Command {
        let [nn, one, two] = self.ports.each_ref().map(Port::address);
        let mut command = keelfs(self.home.path());
        command.args(["init", "--dir", "out", "--namenodes", &nn, "--datanodes"]);
        command.arg(format!("{one}=/dc/one,{two}=/dc/two"));
        command
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join("out").join(name)
    }

    /// The role and the file of a node; the NameNode is 0.
    fn file(&self, node: usize) -> (&str, PathBuf) {
        let role = if node == 0 { "namenode" } else { "datanode" };
        let port = self.ports[node].number();
        (role, self.path(&format!("127.0.0.1/{role}-{port}.toml")))
    }

    fn node(&self, node: usize) -> Command {
        let (role, file) = self.file(node);
        let mut command = keelfs(self.home.path());
        command.args([role, "--config"]).arg(file).env("KEELFS_LOG", "error");
        command
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Errors are ignored, since the process may have exited already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn the_files_of_init_start_a_cluster_whose_nodes_stop_cleanly_on_a_signal() {
    let site = Site::new();
    let mut nodes = [0, 1, 2].map(|node| Running(site.node(node).spawn().unwrap()));
    wait_for("both DataNodes", || {
        let mut report = keelfs(site.home.path());
        let report = report.args(["--config", "out/client.toml", "admin", "report"]).output();
        String::from_utf8(report.unwrap().stdout).unwrap().contains("2 of 2").then_some(())
    });
    let client = Client::connect(Config::load(site.path("client.toml")).unwrap()).unwrap();
    client.write("/file", "hello", &CreateOptions::new()).unwrap();
    let holders = client.block_locations("/file", 0..5).unwrap().remove(0).nodes;
    let mut racks: Vec<_> = holders.into_iter().map(|node| node.location).collect();
    racks.sort();
    assert_eq!(racks, ["/dc/one", "/dc/two"]);
    assert!(site.file(1).1.with_extension("").is_dir(), "the data lies beside the node's file");
    assert!(refuse(&mut site.node(0)).contains("cannot bind"));

    // The client is still connected, and must not hold up a node.
    for (node, signal) in nodes.iter_mut().zip([Signal::TERM, Signal::TERM, Signal::INT]) {
        kill_process(Pid::from_child(&node.0), signal).unwrap();
        assert_eq!(wait_for("a node to stop", || node.0.try_wait().unwrap()).code(), Some(0));
    }
}

#[test]
fn init_adds_datanodes_and_overwrites_nothing() {
    let site = Site::new();
    let kept = [site.path("secret"), site.path("client.toml"), site.file(0).1];
    let contents = || kept.each_ref().map(|path| fs::read_to_string(path).unwrap());
    let before = contents();
    let printed = succeed(site.init().args(["--datanodes", "localhost"]));
    assert!(printed.contains("for host in localhost; do"), "{printed}");
    assert!(site.path("localhost/datanode.toml").exists());
    assert!(refuse(site.init().args(["--set", "block_size=1MiB"])).contains("something else"));
    assert!(refuse(site.init().args(["--namenodes", "localhost,127.0.0.2"])).contains("--dir"));
    assert_eq!(contents(), before);
}

#[test]
fn a_node_refuses_a_bad_file_and_names_the_key() {
    let site = Site::new();
    for node in [0, 1] {
        let (role, file) = site.file(node);
        let clean = fs::read_to_string(&file).unwrap();
        for (from, to, named) in [
            ("\"node.key\"", "\"node.pem\"", "no private key"),
            ("\"node.key\"", "\"../ca.key\"", "its key does not fit"),
            ("\"node.pem\"", "\"absent.pem\"", "tls.certificate"),
            ("\"ca.pem\"", "\"secret\"", "tls.ca"),
            ("listen = ", "lisen = ", "`lisen`"),
            ("[settings]", "[settings]\nblock_size = \"128m\"", "settings.block_size"),
            ("[settings]", "[settings]\nheartbeat = \"5s\"\ndead_after = \"6s\"", "dead_after"),
        ] {
            fs::write(&file, clean.replace(from, to)).unwrap();
            let message = refuse(&mut site.node(node));
            assert!(message.contains(named) && message.contains(".toml"), "{message}");
        }
        let mut plain: toml::Table =
            clean.replace("listen = \"127.0.0.1", "listen = \"0.0.0.0").parse().unwrap();
        plain.remove("tls");
        fs::write(&file, plain.to_string()).unwrap();
        assert!(refuse(&mut site.node(node)).contains("allow_plaintext = true"));
        assert!(refuse(keelfs(site.home.path()).arg(role)).contains("--config"));
    }
    fs::set_permissions(site.path("127.0.0.1/secret"), fs::Permissions::from_mode(0o640)).unwrap();
    assert!(refuse(&mut site.node(2)).contains("chmod 600"));
}
