//! The entry point of a program with jobs. The same executable is started by the user to submit
//! jobs, and by the nodes to run their tasks.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::OnceLock;

use keelfs_client::Config;
use keelfs_compute_core::attempt;
use keelfs_compute_core::generic_options::{take_generic, value_of};
use keelfs_compute_core::job::Job;
use keelfs_compute_core::logic::Logic;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::ids::TASK_FLAG;
use keelfs_job_protocol::properties::Properties;
use keelfs_sandbox::confine;

use super::Driver;
use super::definitions::Definitions;

/// The kinds of job that an executable defines. The same executable submits jobs and runs their
/// tasks, so it must be able to run on the cluster's machines.
#[derive(Default)]
pub struct Program {
    definitions: Definitions,
}

impl Program {
    /// A program that has only the built-in jobs.
    pub fn new() -> Program {
        Program::default()
    }

    /// Defines the logic of the jobs that are made with [`Job::new(name)`](Job::new). `logic` is
    /// called at submission, and again in each task.
    #[must_use]
    pub fn define(
        mut self,
        name: &str,
        logic: impl Fn(&Properties) -> Result<Logic> + Send + Sync + 'static,
    ) -> Program {
        self.definitions.insert(name, Box::new(logic));
        self
    }

    /// The whole of a `main` function. In a task's process it runs the task. Otherwise it calls
    /// `drive` with the arguments that are left after the generic options, and prints any error.
    ///
    /// | Option | Meaning |
    /// | --- | --- |
    /// | `-D KEY=VALUE` | A property of every job |
    /// | `-files A,B`, `-archives A,B` | Shipped with every job; see [`Job::file`] |
    /// | `--config FILE` | The `client.toml`; else as [`Config::from_environment`] |
    /// | `--local` | See [`Driver::local`] |
    /// | `--` | No option follows |
    pub fn main(self, drive: impl FnOnce(&Driver, &[OsString]) -> Result<()>) -> ExitCode {
        self.run_task_if_asked();
        let mut words = std::env::args_os();
        let name = words.next().unwrap_or_default();
        let run = || {
            let (mut defaults, mut config, mut local, mut rest) =
                (Job::new(""), None, false, vec![]);
            while let Some(word) = words.next() {
                match word.to_str() {
                    Some("--") => rest.extend(words.by_ref()),
                    Some("--local") => local = true,
                    Some("--config") => config = Some(value_of(&word, &mut words)?),
                    _ if take_generic(&mut defaults, &word, &mut words)? => {}
                    _ => rest.push(word),
                }
            }
            let config = config.map_or_else(Config::from_environment, Config::load);
            drive(&Driver { defaults, local, ..self.driver_for(config) }, &rest)
        };
        run().map_or_else(
            |error| {
                // The exit status tells of the failure even if nobody reads standard error.
                let _ = writeln!(io::stderr(), "{}: {error}", name.display());
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        )
    }

    /// If the process was started as a task, this runs the task and does not return. A program that
    /// reads its own command line, in place of using [`Program::main`], must call this first.
    pub fn run_task_if_asked(&self) {
        if let [flag, assignment] = &std::env::args_os().skip(1).collect::<Vec<_>>()[..]
            && (flag == TASK_FLAG || flag == confine::FLAG)
        {
            let assignment = assignment.as_ref();
            let confined = if flag == TASK_FLAG { Ok(()) } else { confine::enter(assignment) };
            let Err(error) = confined.and_then(|()| {
                attempt::main(assignment, &|name, p| self.definitions.logic(name, p))
            });
            eprintln!("cannot run as a task: {error}");
            std::process::exit(1);
        }
    }

    /// Makes a driver with no generic options, for a program that reads its own command line.
    pub fn driver(self, config: Config) -> Driver {
        self.driver_for(Ok(config))
    }

    fn driver_for(self, config: keelfs_client::Result<Config>) -> Driver {
        let (connection, defaults) = (OnceLock::new(), Job::new(""));
        Driver {
            definitions: self.definitions,
            config,
            connection,
            defaults,
            local: false,
            quiet: false,
        }
    }
}
