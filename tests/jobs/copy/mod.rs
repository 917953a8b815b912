//! `keelfs distcp`.

mod acls;
mod append;
mod diff;
mod faults;
mod flags;
mod hdfs;
mod history;
mod mirror;
mod owners;
mod s3;

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use keelfs_client::Bytes;
use serde_json::Value;

use super::Jobs;

/// A report, which is checked against itself and the exit status.
struct Report(Value);

impl Report {
    #[track_caller]
    fn of(output: std::process::Output) -> Report {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let report = Report(
            serde_json::from_slice(&output.stdout)
                .unwrap_or_else(|_| panic!("no report: {stderr}")),
        );
        let totals = &report.0["totals"];
        for unit in ["files", "bytes"] {
            let amount = |name: &str| totals[name][unit].as_u64().unwrap();
            assert_eq!(
                amount("found"),
                ["copied", "skipped", "failed", "unconfirmed"].map(amount).iter().sum::<u64>()
            );
        }
        let failures = totals["failed"]["files"].as_u64().unwrap()
            + totals["other_failures"].as_u64().unwrap();
        let counts = [
            totals["copied"]["files"].clone(),
            totals["skipped"]["files"].clone(),
            failures.into(),
            totals["deleted"].clone(),
        ];
        assert_eq!(
            ["copied", "skipped", "failed", "deleted"]
                .map(|action| Value::from(report.targets(action).len())),
            counts
        );
        assert_eq!(
            output.status.code(),
            Some(i32::from(failures > 0 || !report.0["error"].is_null())),
            "{stderr}"
        );
        report
    }

    #[track_caller]
    fn require_success(self, line: &str) -> Report {
        assert!(
            self.0["error"].is_null() && self.targets("failed").is_empty(),
            "{line}: {:#}",
            self.0
        );
        self
    }

    #[track_caller]
    fn error(&self) -> &str {
        self.0["error"].as_str().unwrap_or_else(|| panic!("no error: {:#}", self.0))
    }

    fn entries(&self, action: &str) -> impl Iterator<Item = &Value> {
        self.0["entries"].as_array().unwrap().iter().filter(move |entry| entry["action"] == action)
    }

    fn targets(&self, action: &str) -> Vec<String> {
        super::sorted(self.entries(action).map(|entry| entry["target"].as_str().unwrap()))
    }

    fn error_of(&self, target: &str) -> &str {
        self.entries("failed").find(|entry| entry["target"] == target).unwrap()["error"]
            .as_str()
            .unwrap()
    }

    /// The targets that have a warning with these words.
    fn warned(&self, words: &str) -> Vec<String> {
        let entries = self.0["entries"].as_array().unwrap().iter();
        let warned = entries.filter(|entry| entry["warnings"].to_string().contains(words));
        super::sorted(warned.map(|entry| entry["target"].as_str().unwrap()))
    }

    fn bytes_read(&self) -> u64 {
        self.0["job"]["counters"]["DistCp"]["bytes read"].as_u64().unwrap_or(0)
    }

    fn bytes_written(&self) -> u64 {
        self.0["job"]["counters"]["DistCp"]["bytes written"].as_u64().unwrap_or(0)
    }
}

impl Jobs {
    fn distcp(&self, line: &str) -> Command {
        self.keelfs(&format!("distcp {line}"))
    }

    /// Runs a copy, whatever comes of it.
    #[track_caller]
    fn attempt(&self, line: &str) -> Report {
        Report::of(self.distcp(&format!("--json {line}")).output().unwrap())
    }

    #[track_caller]
    fn copy(&self, line: &str) -> Report {
        self.attempt(line).require_success(line)
    }

    /// Files that hold their own paths.
    fn plant(&self, paths: &str) {
        paths.split(' ').for_each(|path| self.put(path, path));
    }

    /// The files beneath `top`, hidden ones too, by their paths from there.
    fn tree(&self, top: &str) -> BTreeMap<String, Bytes> {
        let mut files = BTreeMap::new();
        for entry in self.client.list(top).unwrap() {
            let name = entry.name.into_string().unwrap();
            assert!(!name.starts_with(".distcp"), "{top}/{name} is left");
            if entry.status.is_dir() {
                files.extend(
                    self.tree(&format!("{top}/{name}"))
                        .into_iter()
                        .map(|(path, bytes)| (format!("{name}/{path}"), bytes)),
                );
            } else if entry.status.is_file() {
                files.insert(name.clone(), self.client.read(format!("{top}/{name}")).unwrap());
            }
        }
        files
    }

    fn listing(&self, top: &str) -> String {
        Vec::from_iter(self.tree(top).into_keys()).join(" ")
    }

    fn put_local(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.local(name).parent().unwrap()).unwrap();
        fs::write(self.local(name), contents).unwrap();
    }
}
