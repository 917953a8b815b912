//! Jobs, through the real executable and real task processes.

mod bad_records;
mod built_in;
mod commands;
mod copy;
mod failing;
mod flows;
mod formats;
mod input;
mod logs;
mod outages;
mod overwrite;
mod pipelines;
mod recovery;
mod replay;
mod resource_limits;
mod rust;
mod sandbox;
mod sharing;
mod snapshots;
mod streaming;
mod tables;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use keelfs_client::CreateOptions;
use keelfs_client::blocking::Client;
use serde_json::Value;

use crate::support::cluster::Cluster;
use crate::support::node::Node;
use crate::support::{keelfs, refuse, succeed, wait_for};

/// A cluster for job tests, which runs command lines that are split into words as a shell would.
struct Jobs {
    client: Client,
    cluster: Cluster,
}

impl Jobs {
    fn start(datanodes: usize) -> Jobs {
        Jobs::on(Cluster::unstarted(1, datanodes))
    }

    fn on(cluster: Cluster) -> Jobs {
        tokio::runtime::Runtime::new().unwrap().block_on(cluster.start_all());
        let (namenodes, token) = (cluster.addresses(), cluster.token("root", true));
        fs::write(
            cluster.home.path().join("client.toml"),
            format!("namenodes = {namenodes:?}\ntoken = {token:?}"),
        )
        .unwrap();
        Jobs { client: Client::connect(cluster.config()).unwrap(), cluster }
    }

    /// A local path. Commands run in its folder, and `$T` in their lines stands for that.
    fn local(&self, name: &str) -> PathBuf {
        self.cluster.home.path().join(name)
    }

    /// The `client.toml` of a user who is no administrator.
    fn config_of(&self, user: &str) -> String {
        let (namenodes, token) = (self.cluster.addresses(), self.cluster.token(user, false));
        let file = self.local(&format!("{user}.toml"));
        fs::write(&file, format!("namenodes = {namenodes:?}\ntoken = {token:?}")).unwrap();
        file.display().to_string()
    }

    fn leader(&self) -> &Node {
        self.client.block_on(async |_| self.cluster.leader().await)
    }

    /// Starts the nodes that are down.
    fn restart(&self) {
        self.client.block_on(async |_| self.cluster.start_all().await);
    }

    fn command(&self, line: &str) -> Command {
        self.keelfs(&format!("job {line}"))
    }

    fn keelfs(&self, line: &str) -> Command {
        let (mut command, home) =
            (keelfs(self.cluster.home.path()), self.local("").display().to_string());
        command.env("KEELFS_CONFIG", self.local("client.toml"));
        command.args(shlex::split(&line.replace("$T/", &home)).unwrap());
        command
    }

    /// Runs a job command that must succeed, and returns the JSON that it prints.
    #[track_caller]
    fn run(&self, line: &str) -> Value {
        serde_json::from_str(&succeed(self.command(line).arg("--json"))).unwrap()
    }

    /// The standard error of a command that must fail.
    #[track_caller]
    fn fails(&self, line: &str) -> String {
        refuse(&mut self.command(line))
    }

    /// Starts a job, and returns its id.
    #[track_caller]
    fn detach(&self, line: &str) -> String {
        succeed(self.command(line).arg("--detach")).trim().into()
    }

    #[track_caller]
    fn await_status(&self, id: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || Some(self.run(&format!("status {id}"))).filter(&holds))
    }

    fn put(&self, path: &str, contents: impl AsRef<[u8]>) {
        let options = CreateOptions::new().parents(true).overwrite(true);
        self.client.write(path, contents.as_ref().to_vec(), &options).unwrap();
    }

    fn snapshot(&self, dir: &str, name: &str) {
        self.client.create_snapshot(dir, Some(name)).unwrap();
    }

    fn names(&self, dir: &str) -> Vec<String> {
        self.client
            .list(dir)
            .unwrap()
            .into_iter()
            .map(|entry| entry.name.into_string().unwrap())
            .collect()
    }

    fn parts(&self, dir: &str) -> Vec<String> {
        let names = self.names(dir);
        assert_eq!(names[0], "_SUCCESS");
        let read = |name: &String| self.client.read(Path::new(dir).join(name)).unwrap();
        names[1..].iter().map(|name| String::from_utf8(read(name).into()).unwrap()).collect()
    }

    /// The lines of all part files, sorted.
    fn lines(&self, dir: &str) -> Vec<String> {
        sorted(self.parts(dir).concat().split_terminator('\n'))
    }

    /// Waits until the nodes have deleted every attempt's files, and `/` has no hidden directory
    /// left.
    fn await_tidy(&self) {
        let left = |node: &std::sync::Arc<Node>| {
            fs::read_dir(node.home.join("data/jobs"))
                .unwrap()
                .any(|entry| entry.unwrap().file_name() != "cache")
        };
        wait_for("the scratch files to go", || {
            (!self.cluster.datanodes.iter().any(left)).then_some(())
        });
        assert!(!self.names("/").iter().any(|name| name.starts_with(".keelfs-")));
    }
}

fn sorted(lines: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    let mut lines: Vec<String> = lines.into_iter().map(Into::into).collect();
    lines.sort();
    lines
}

/// Real text: the reference pages of the manual, by name.
fn manual() -> Vec<(String, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/reference");
    let pages = fs::read_dir(folder).unwrap().flatten();
    let mut pages: Vec<_> =
        pages.filter(|page| page.path().extension().is_some_and(|kind| kind == "md")).collect();
    pages.sort_by_key(fs::DirEntry::file_name);
    pages
        .into_iter()
        .map(|page| {
            (page.file_name().into_string().unwrap(), fs::read_to_string(page.path()).unwrap())
        })
        .collect()
}

/// A shell command that waits until the test has made the local file `name`.
fn gate(name: &str) -> String {
    format!("until [ -e $T/{name} ]; do sleep 0.02; done")
}

fn counter(status: &Value, name: &str) -> u64 {
    status["counters"]["KeelFS"][name].as_u64().unwrap()
}
