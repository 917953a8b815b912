//! `keelfs job`: running jobs, and looking at them.

mod describe;
mod flow;
mod formats;
pub(crate) mod json;
mod logs;
mod replay;
mod scheduler;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use describe::Description;
use keelfs_client::Config;
use keelfs_compute::{Driver, JobState, JobStatus, Priority, Program};
use keelfs_driver::queries;
use keelfs_executor::execute::LAST_LINES;
use keelfs_runner::CheckedUnpacker;

use crate::output::{printable_lines, say, table};

#[derive(Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    Submit(Box<Description>),
    /// Run the jobs of a TOML file, each after those that it depends on
    Flow(flow::Args),
    /// List the jobs that run, and the last 1,000 to have ended
    List(Format),
    /// Show a job's progress, counters and running attempts
    Status(Which),
    /// Print what a job's tasks have written to standard error
    Logs {
        #[command(flatten)]
        job: Which,
        /// Only attempts whose ids hold this, such as m_000007 or _r_
        attempt: Option<String>,
    },
    /// Run one task of a job again on this machine, on its own input, and publish nothing
    Replay(replay::Args),
    /// Wait for a job, and exit with 0 only if it succeeds
    Wait {
        #[command(flatten)]
        job: Which,
        /// Print no progress and no summary
        #[arg(long)]
        quiet: bool,
    },
    /// End a job, and remove what it has written
    Kill(Which),
    /// Change a running job's priority
    Priority {
        #[command(flatten)]
        job: Which,
        /// very_low, low, normal, high or very_high
        priority: Priority,
    },
    /// List a job's attempts that have ended, with their hosts and errors
    Attempts(Which),
    /// Show the queues, their weights and what runs in them
    Queues(Format),
    /// Show the nodes that run tasks, with their load and health
    Runners(Format),
}

#[derive(Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub(crate) struct Which {
    /// The job's id
    id: String,
    #[command(flatten)]
    format: Format,
}

/// Blocks, and so must not run on a runtime's thread.
pub(crate) fn run(command: Command, config: Option<PathBuf>) -> Result<ExitCode> {
    let driver = || -> Result<Driver> {
        let config = config.map_or_else(Config::from_environment, Config::load)?;
        Ok(Program::new().driver(config).unpacking_with(&CheckedUnpacker))
    };
    match command {
        Command::Submit(description) => {
            let (job, mode) = description.into_job()?;
            let driver = driver()?.local(mode.local).quiet(mode.quiet || mode.json);
            let status = if mode.detach { driver.submit(&job) } else { driver.run_to_end(&job) };
            // Until this session ends, the block of the shipped files may stay open and hold up a
            // drain. If the call fails, the session times out.
            let _ = driver.client().and_then(|client| client.close());
            let status = status?;
            if mode.detach && !mode.json {
                say!("{}", status.id)?;
            }
            return conclude(&status, mode.json, mode.local);
        }
        Command::Flow(args) => return flow::run(&args, driver()?),
        Command::Replay(args) => return replay::run(args, &driver()?),
        Command::Wait { job: Which { id, format }, quiet } => {
            return conclude(&driver()?.quiet(quiet || format.json).wait(&id)?, format.json, false);
        }
        Command::Status(Which { id, format }) => show(&driver()?.status(&id)?, &format)?,
        Command::Kill(Which { id, format }) => show(&driver()?.kill(&id)?, &format)?,
        Command::Priority { job, priority } => {
            show(&driver()?.set_priority(&job.id, priority)?, &job.format)?;
        }
        Command::Attempts(job) => {
            scheduler::attempts(&queries::past_attempts(&driver()?, &job.id)?, &job.format)?
        }
        Command::Queues(format) => scheduler::queues(&queries::overview(&driver()?)?, &format)?,
        Command::Runners(format) => scheduler::runners(&queries::overview(&driver()?)?, &format)?,
        Command::List(format) => list(&driver()?.list()?, &format)?,
        Command::Logs { job, attempt } => {
            logs::show(&driver()?, &job, &attempt.unwrap_or_default())?
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The exit status is the job's.
fn conclude(status: &JobStatus, json: bool, local: bool) -> Result<ExitCode> {
    if json {
        say!("{:#}", json::status(status))?;
    }
    if status.counter("Join", "matched left lines") == 0
        && status.counter("Join", "unmatched left lines") > 0
    {
        eprintln!(
            "keelfs: no left line has a partner; are the keys alike, and is --separator right?"
        );
    }
    let Some(error) = &status.error else { return Ok(ExitCode::SUCCESS) };
    eprintln!("keelfs: {} {}: {}", status.id, status.state, printable_lines(error));
    if error.contains(LAST_LINES) && !local {
        eprintln!("For more: keelfs job logs {}", status.id);
    }
    if error.contains("attempt_") && !local {
        eprintln!("To run the task here: keelfs job replay {}", status.id);
    }
    Ok(ExitCode::FAILURE)
}

fn show(status: &JobStatus, format: &Format) -> io::Result<()> {
    match &status.error {
        _ if format.json => say!("{:#}", json::status(status)),
        Some(error) => say!("{status}\n{}", printable_lines(error)),
        None => say!("{status}"),
    }
}

fn list(jobs: &[JobStatus], format: &Format) -> io::Result<()> {
    if format.json {
        return say!("{:#}", jobs.iter().map(json::status).collect::<serde_json::Value>());
    }
    let row = |job: &JobStatus| {
        let tasks = |phase: keelfs_compute::Phase| format!("{}/{}", phase.succeeded, phase.total);
        let seconds = job.elapsed.as_secs_f64();
        let time = if job.state == JobState::Running {
            format!("{seconds:.0}s")
        } else {
            format!("{seconds:.1}s")
        };
        let (id, name, user) = (job.id.clone(), job.name.clone(), job.user.clone());
        let (queue, priority) = (job.queue.clone(), job.priority.to_string());
        [
            id,
            name,
            user,
            queue,
            priority,
            job.state.to_string(),
            tasks(job.maps),
            tasks(job.reduces),
            time,
        ]
    };
    say!(
        "{}",
        table(
            ["JOB", "NAME", "USER", "QUEUE", "PRIORITY", "STATE", "MAPS", "REDUCES", "TIME"],
            jobs.iter().map(row)
        )
    )
}
