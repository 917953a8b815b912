//! `keelfs job`: submitting jobs, and inspecting or controlling them.

mod args;
mod describe;
mod flow;
mod formats;
pub(crate) mod json;
mod listings;
mod logs;
mod replay;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use args::{JobArgs, JsonFlag};
use clap::Subcommand;
use describe::Description;
use keelfs_client::Config;
use keelfs_compute::{Driver, JobStatus, Priority, Program};
use keelfs_driver::queries;
use keelfs_executor::execute::LAST_LINES;

use crate::output::{printable_lines, say, shell_word};

#[derive(Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    Submit(Box<Description>),
    /// Run the jobs of a TOML file, each after those that it depends on
    Flow(flow::Args),
    /// List the running jobs, and the last 1,000 that have ended
    List(JsonFlag),
    /// Show a job's progress, counters and running attempts
    Status(JobArgs),
    /// Print what a job's tasks have written to standard error
    Logs {
        #[command(flatten)]
        job: JobArgs,
        /// Only attempts whose ids contain this, such as m_000007 or _r_
        attempt: Option<String>,
    },
    /// Run one task of a job again on this machine, on its own input, and publish nothing
    Replay(replay::Args),
    /// Wait for a job, and exit with 0 only if it succeeds
    Wait {
        #[command(flatten)]
        job: JobArgs,
        /// Print no progress and no summary
        #[arg(long)]
        quiet: bool,
    },
    /// End a job, and remove what it has written
    Kill(JobArgs),
    /// Change a running job's priority
    Priority {
        #[command(flatten)]
        job: JobArgs,
        /// very_low, low, normal, high or very_high
        priority: Priority,
    },
    /// List a job's attempts that have ended, with their hosts and errors
    Attempts(JobArgs),
    /// Show the queues, their weights and what runs in them
    Queues(JsonFlag),
    /// Show the nodes that run tasks, with their load and health
    Runners(JsonFlag),
}

/// Runs a command. This blocks, so it must not be called on one of the runtime's worker threads.
pub(crate) fn run(command: Command, config: impl FnOnce() -> Result<Config>) -> Result<ExitCode> {
    let driver = || -> Result<Driver> { Ok(Program::new().driver(config()?)) };
    match command {
        Command::Submit(description) => {
            let unshipped = description.unshipped_files();
            let (job, mode) = description.into_job()?;
            let driver = driver()?.local(mode.local).quiet(mode.quiet || mode.json);
            let status = if mode.detach { driver.submit(&job) } else { driver.run_to_end(&job) };
            // Close the session, since the block that holds the job's shipped files may stay open
            // until then and hold up a DataNode's drain. If closing fails, the session times out.
            let _ = driver.client().and_then(|client| client.close());
            let status = status?;
            if mode.detach && !mode.json {
                say!("{}", status.id)?;
            }
            let code = report_outcome(&status, mode.json, mode.local)?;
            let is_blamed = |name: &&String| {
                status.error.as_ref().is_some_and(|error| error.contains(name.as_str()))
            };
            for name in unshipped.iter().filter(is_blamed) {
                let name = shell_word(Path::new(name));
                eprintln!("A task sees only the local files that the job ships: add --file {name}");
            }
            return Ok(code);
        }
        Command::Flow(args) => return flow::run(&args, driver()?),
        Command::Replay(args) => return replay::run(args, &driver()?),
        Command::Wait { job: JobArgs { id, format }, quiet } => {
            return report_outcome(
                &driver()?.quiet(quiet || format.json).wait(&id)?,
                format.json,
                false,
            );
        }
        Command::Status(JobArgs { id, format }) => {
            listings::status(&driver()?.status(&id)?, &format)?
        }
        Command::Kill(JobArgs { id, format }) => listings::status(&driver()?.kill(&id)?, &format)?,
        Command::Priority { job, priority } => {
            listings::status(&driver()?.set_priority(&job.id, priority)?, &job.format)?;
        }
        Command::Attempts(job) => {
            listings::attempts(&queries::past_attempts(&driver()?, &job.id)?, &job.format)?
        }
        Command::Queues(format) => listings::queues(&queries::overview(&driver()?)?, &format)?,
        Command::Runners(format) => listings::runners(&queries::overview(&driver()?)?, &format)?,
        Command::List(format) => listings::jobs(&driver()?.list()?, &format)?,
        Command::Logs { job, attempt } => {
            logs::show(&driver()?, &job, &attempt.unwrap_or_default())?
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints how a job ended, with hints for a failure, and returns the matching exit status.
fn report_outcome(status: &JobStatus, json: bool, local: bool) -> Result<ExitCode> {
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
