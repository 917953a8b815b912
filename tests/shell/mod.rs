//! `keelfs fs`, through the real executable.

mod acls;
mod advice;
mod faults;
mod modes;
mod namespace;
mod scripts;
mod transfer;
mod trash;
mod unix_habits;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use keelfs_client::blocking::Client;
use serde_json::Value;

use crate::support::local::LocalCluster;
use crate::support::succeed;

/// A cluster, and command lines whose words are split at spaces.
struct Shell(LocalCluster);

impl Shell {
    fn start(datanodes: &str) -> Shell {
        Shell(LocalCluster::start(&["--datanodes", datanodes]))
    }

    fn client(&self) -> Client {
        Client::connect(self.0.config()).unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.0.command();
        command.env("TZ", "UTC").arg("fs").args(line.split(' '));
        command
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        succeed(&mut self.command(line))
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// The standard output and error of a line that must exit with `code`.
    #[track_caller]
    fn exits(&self, code: i32, line: &str) -> [String; 2] {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        let text = [stdout, stderr].map(|out| String::from_utf8_lossy(&out).into_owned());
        assert_eq!(status.code(), Some(code), "{line}: {text:?}");
        text
    }

    /// The error lines of a command that must exit with 1.
    #[track_caller]
    fn fails(&self, line: &str) -> String {
        self.exits(1, line)[1].trim_end().to_owned()
    }

    fn local(&self, path: impl AsRef<std::path::Path>) -> PathBuf {
        self.0.scratch().join(path)
    }

    fn write(&self, path: impl AsRef<std::path::Path>, contents: impl AsRef<[u8]>) {
        let path = self.local(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
}

fn pattern(length: usize) -> Vec<u8> {
    crate::support::pattern(0, length).into()
}
