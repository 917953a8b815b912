//! Copies to and from a bucket.

mod access;
mod backup;
mod diff;
mod faults;
mod keys;
mod server;

use std::process::Command;

use server::Server;

use super::Report;
use crate::jobs::Jobs;

const MIB: usize = 1 << 20;

/// A cluster, and the bucket `bucket`.
struct Cloud {
    jobs: Jobs,
    s3: Server,
}

impl Cloud {
    fn start() -> Cloud {
        Cloud { jobs: Jobs::start(1), s3: Server::start() }
    }

    /// With no settings of S3 but the one that keeps it from a real metadata service.
    fn bare(&self, line: &str) -> Command {
        let mut command = self.jobs.distcp(line);
        let is_foreign = |name: &str| {
            ["AWS_", "HADOOP_"].iter().any(|start| name.starts_with(start))
                || name.to_lowercase().ends_with("_proxy")
        };
        for (name, _) in std::env::vars().filter(|(name, _)| is_foreign(name)) {
            command.env_remove(name);
        }
        command.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &self.s3.url);
        command
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.bare(line);
        command.env("AWS_ENDPOINT_URL", &self.s3.url);
        command.envs([
            ("AWS_ACCESS_KEY_ID", "VARIABLE"),
            ("AWS_SECRET_ACCESS_KEY", "variable-secret"),
        ]);
        command
    }

    #[track_caller]
    fn attempt(&self, line: &str) -> Report {
        Report::of(self.command(&format!("--json {line}")).output().unwrap())
    }

    #[track_caller]
    fn copy(&self, line: &str) -> Report {
        self.attempt(line).require_success(line)
    }
}
