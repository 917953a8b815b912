//! `keelfs job flow`: runs the jobs of a TOML file, each after those that it depends on.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use keelfs_compute::{Driver, Job, StepState, Workflow};
use serde::Deserialize;
use serde_json::json;

use super::describe::{Description, RunMode};
use crate::config;
use crate::output::{printable, printable_lines, say};

#[derive(clap::Args)]
#[command(after_help = r#"Example of a file:
  [jobs.count]
  command = "wordcount /books /counts"

  [jobs.top]
  command = "run --input /counts --output /top --reducers 1 --mapper cat --reducer 'sort -k2,2nr | head'"
  after = ["count"]"#)]
pub(crate) struct Args {
    /// The TOML file; local paths in it are relative to its folder
    file: PathBuf,
    /// Run the tasks on this machine, without the scheduler
    #[arg(long)]
    local: bool,
    /// Also run the jobs whose outputs are up to date
    #[arg(long)]
    rerun: bool,
    /// Print each job's outcome as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FlowFile {
    jobs: BTreeMap<String, FlowJob>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FlowJob {
    /// What would follow `keelfs job`, with the shell's quotes.
    command: String,
    #[serde(default)]
    after: Vec<String>,
}

#[derive(Parser)]
#[command(name = "keelfs job", no_binary_name = true)]
struct CommandLine {
    #[command(subcommand)]
    description: Description,
}

pub(super) fn run(args: &Args, driver: Driver) -> Result<ExitCode> {
    let workflow = load(args).with_context(|| printable(&args.file))?;
    std::env::set_current_dir(config::folder_of(&args.file)?)?;
    let mut ends = serde_json::Map::new();
    let outcome = workflow.run(&driver.local(args.local), |name, state| {
        let (detail, status, error) = match state {
            StepState::Succeeded(status) => {
                (format!(" in {:.2?}", status.elapsed), Some(status), None)
            }
            StepState::Failed(error) => (format!(": {error}"), None, Some(error.to_string())),
            StepState::Skipped => (", since its output is up to date".into(), None, None),
            _ => Default::default(),
        };
        eprintln!("{}: {state}{}", printable(name), printable_lines(&detail));
        let status = status.map(|status| super::json::status(status));
        ends.insert(
            name.into(),
            json!({ "state": state.to_string(), "error": error, "job": status }),
        );
    });
    if ends.is_empty() {
        outcome.clone().with_context(|| printable(&args.file))?;
    } else if args.json {
        say!("{:#}", serde_json::Value::from(ends))?;
    }
    Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn load(args: &Args) -> Result<Workflow> {
    let FlowFile { jobs } = config::read(&args.file)?;
    ensure!(!jobs.is_empty(), "jobs: there are none");
    // A flow that is read from a pipe has no canonical path, and keeps the name that was given.
    let path = args.file.canonicalize().unwrap_or_else(|_| args.file.clone());
    let workflow = Workflow::new().name(&path.to_string_lossy()).rerun(args.rerun);
    jobs.iter().try_fold(workflow, |workflow, (name, step)| {
        let job = job(name, &step.command)
            .with_context(|| format!("jobs.{}.command", printable(name)))?;
        Ok(workflow.step(name, job, &step.after.iter().map(String::as_str).collect::<Vec<_>>()))
    })
}

fn job(name: &str, command: &str) -> Result<Job> {
    let words = shlex::split(command).context("a quote is not closed")?;
    let words = words.strip_prefix(&["keelfs", "job"].map(String::from)).unwrap_or(&words);
    ensure!(!words.is_empty(), "it is empty");
    let line = CommandLine::try_parse_from(words).map_err(|error| anyhow!("{}", error.render()))?;
    let (job, mode) = line.description.into_job()?;
    ensure!(
        mode == RunMode::default(),
        "--local, --detach, --json and --quiet are not for one job of a flow"
    );
    Ok(job.name(name))
}
