//! `keelfs job replay`: running one task of a job again on this machine, to debug it.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use keelfs_compute::{Driver, Job};
use keelfs_compute_core::generic_options::assignment;
use keelfs_driver::replay::{Replay, Replayed, replay};
use keelfs_proto::text::printable;
use serde_json::json;

use super::args::JobArgs;
use crate::output::{printable_lines, say};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobArgs,
    /// Any part of an attempt's id, such as m_000007; by default the last attempt to have failed
    attempt: Option<String>,
    /// A file to use in place of the job's shipped file of that name, such as a fixed script
    #[arg(long, value_name = "PATH[#NAME]")]
    file: Vec<PathBuf>,
    /// A property to use in place of the job's; may be repeated
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    define: Vec<String>,
    /// Keep the files that the task writes, in your home in the cluster
    #[arg(long)]
    keep: bool,
    /// Let another user's code run here, with your rights and no sandbox
    #[arg(long)]
    trust: bool,
}

/// Replays the task, and returns a failing exit status if the task fails.
pub(super) fn run(args: Args, driver: &Driver) -> Result<ExitCode> {
    let Args { job: JobArgs { id, format }, attempt, file, define, keep, trust } = args;
    let mut changes = file.iter().fold(Job::new(""), Job::file);
    for pair in define {
        let (key, value) = assignment(pair.as_ref()).map_err(|error| anyhow!("-D: {error}"))?;
        changes = changes.set(key, value);
    }
    let wanted = Replay { job: id, attempt: attempt.unwrap_or_default(), changes, keep, trust };
    let tell = |step: &str| {
        if !format.json {
            eprintln!("{step}");
        }
    };
    let replayed = replay(driver, &wanted, tell);
    // If closing fails, the session times out.
    let _ = driver.client().and_then(|client| client.close());
    let Replayed { attempt, error, counters, output } = replayed?;
    if format.json {
        let state = if error.is_none() { "succeeded" } else { "failed" };
        let output = output.as_ref().map(|dir| dir.to_string_lossy());
        say!(
            "{:#}",
            json!({ "attempt": attempt, "state": state, "error": error, "counters": counters, "output": output })
        )?;
    }
    if let Some(error) = error {
        eprintln!("keelfs: {attempt} failed: {}", printable_lines(&error));
        return Ok(ExitCode::FAILURE);
    }
    tell(&match output {
        Some(dir) => format!("{attempt} succeeded; its files are in {}", printable(dir)),
        None => format!("{attempt} succeeded; its output was discarded"),
    });
    for (group, counters) in &counters {
        tell(&format!("  {}", printable(group)));
        counters
            .iter()
            .for_each(|(name, value)| tell(&format!("    {:28} {value:>15}", printable(name))));
    }
    Ok(ExitCode::SUCCESS)
}
