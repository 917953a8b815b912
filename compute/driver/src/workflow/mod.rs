//! Jobs that depend on jobs.

mod dependencies;
mod resume;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::mpsc;

use keelfs_client::{Error, ErrorKind, Result};
use keelfs_compute_core::job::Job;
use keelfs_job_protocol::status::JobStatus;
use keelfs_proto::fail;
use resume::{Found, Recipe};

use crate::driver::{Driver, succeeded};

const AT_ONCE: usize = 8;

/// Jobs that each start when those before them have succeeded. Up to 8 run at once.
///
/// When a workflow is run again, a job is skipped if its output is still what it would make: the
/// program, the properties, the shipped files and the inputs are the same, and no job that it comes
/// after has run again. Otherwise it replaces the output of its earlier run. An output that anything
/// else has made or changed fails the job, unless that may [overwrite](Job::overwrite) it.
#[derive(Clone, Debug, Default)]
pub struct Workflow {
    name: Option<String>,
    rerun: bool,
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
struct Step {
    name: String,
    job: Job,
    after: Vec<String>,
}

/// Where one job of a workflow stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum StepState {
    /// A job that it comes after has not succeeded yet.
    Waiting,
    /// It starts as soon as there is room.
    Ready,
    /// It has been started, which begins with the check whether it can be skipped.
    Running,
    /// Its output is in place.
    Succeeded(Box<JobStatus>),
    /// It has failed, or will not run because a job that it comes after has.
    Failed(Error),
    /// An earlier run has made its output, and nothing that the output depends on has changed.
    Skipped,
}

impl Workflow {
    /// A workflow with no jobs.
    pub fn new() -> Workflow {
        Workflow::default()
    }

    /// Sets a name that tells this workflow from others with the same names for their jobs, so that
    /// none replaces another's outputs. The default is the path of the executable.
    #[must_use]
    pub fn name(self, name: &str) -> Workflow {
        Workflow { name: Some(name.into()), ..self }
    }

    /// Skips no job. It is for jobs that read something besides their inputs and shipped files.
    #[must_use]
    pub fn rerun(self, rerun: bool) -> Workflow {
        Workflow { rerun, ..self }
    }

    /// Adds a job that starts after the named ones, which may be added later, and after any job whose
    /// output it reads.
    #[must_use]
    pub fn step(mut self, name: &str, job: Job, after: &[&str]) -> Workflow {
        let after = after.iter().map(|name| name.to_string()).collect();
        self.steps.push(Step { name: name.into(), job, after });
        self
    }

    /// Runs the jobs, and tells `observe` of each state that each enters. A failure stops only the
    /// jobs that depend on it, and is returned when the others have ended. A cycle, an unknown
    /// name, a bad property, a missing local file or an output within its job's input is an error
    /// before anything starts.
    pub fn run(&self, driver: &Driver, observe: impl FnMut(&str, &StepState)) -> Result<()> {
        let steps = self.in_order()?;
        for step in &steps {
            let checked =
                driver.check(&step.job).and_then(|_| dependencies::check_layout(driver, &step.job));
            checked.map_err(|error| error.context(&step.name))?;
        }
        self.with_implied_order(driver)?.run_checked(driver, observe)
    }

    fn run_checked(
        &self,
        driver: &Driver,
        mut observe: impl FnMut(&str, &StepState),
    ) -> Result<()> {
        let (steps, mut states) = (self.in_order()?, BTreeMap::new());
        let mut enter = |states: &mut BTreeMap<String, StepState>, name: &str, state| {
            observe(name, &state);
            states.insert(name.to_owned(), state);
        };
        steps.iter().for_each(|step| enter(&mut states, &step.name, StepState::Waiting));
        let ((report, ended), mut running) = (mpsc::channel(), 0);
        std::thread::scope(|scope| {
            loop {
                for &step in &steps {
                    if let Some(state) = step.awaken(&states) {
                        enter(&mut states, &step.name, state);
                    }
                    if matches!(states[&step.name], StepState::Ready) && running < AT_ONCE {
                        running += 1;
                        enter(&mut states, &step.name, StepState::Running);
                        let report = report.clone();
                        scope.spawn(move || report.send((step, self.run_step(step, driver))));
                    }
                }
                if running == 0 {
                    break;
                }
                let (step, state) = ended.recv().expect("we hold a sender");
                running -= 1;
                enter(&mut states, &step.name, state);
            }
        });
        let failure = |step: &&Step| match &states[&step.name] {
            StepState::Failed(error) => Some(error.clone().context(&step.name)),
            _ => None,
        };
        steps.iter().find_map(failure).map_or(Ok(()), Err)
    }

    fn run_step(&self, step: &Step, driver: &Driver) -> StepState {
        // A definition is the user's code, and the workflow must hear of this step whatever it does.
        let run = std::panic::AssertUnwindSafe(|| self.run_unless_current(step, driver));
        let panicked = |_| Err(Error::new(ErrorKind::Other, "its definition panicked"));
        std::panic::catch_unwind(run).unwrap_or_else(panicked).unwrap_or_else(StepState::Failed)
    }

    fn run_unless_current(&self, step: &Step, driver: &Driver) -> Result<StepState> {
        let executable = || std::env::current_exe().map(|path| path.display().to_string());
        let name = self.name.clone().map_or_else(executable, Ok)?;
        let upstream = self.steps.iter().filter(|other| step.after.contains(&other.name));
        let upstream = Vec::from_iter(upstream.map(|other| &other.job));
        let recipe = Recipe::of(driver, [&name, &step.name], &step.job, &upstream)?;
        let (job, output) = (recipe.noted_by(&step.job), driver.output_of(&step.job)?);
        let job = match recipe.compare(driver, &output)? {
            Found::Current if !self.rerun => return Ok(StepState::Skipped),
            Found::Current | Found::Stale => job.overwrite(true),
            Found::Foreign(cause) if !driver.check(&job)?.1.overwrite => fail!(
                AlreadyExists,
                "the output {output:?} exists already, and {cause}; remove it, or give the job --overwrite"
            ),
            Found::Foreign(_) | Found::Nothing => job,
        };
        Ok(StepState::Succeeded(succeeded(driver.run_showing(&job, false)?)?.into()))
    }

    /// Each step after those that it depends on.
    fn in_order(&self) -> Result<Vec<&Step>> {
        let mut names = BTreeSet::new();
        if let Some(twin) = self.steps.iter().find(|step| !names.insert(&step.name)) {
            fail!(InvalidInput, "two jobs are named {:?}", twin.name);
        }
        for step in &self.steps {
            if let Some(unknown) = step.after.iter().find(|name| !names.contains(name)) {
                fail!(InvalidInput, "{:?} comes after {unknown:?}, which is no job", step.name);
            }
        }
        let (mut ordered, mut left): (Vec<&Step>, Vec<&Step>) =
            (vec![], self.steps.iter().collect());
        while !left.is_empty() {
            let is_free = |step: &mut &Step| !step.after.iter().any(|name| names.contains(name));
            let free: Vec<_> = left.extract_if(.., is_free).collect();
            if free.is_empty() {
                fail!(
                    InvalidInput,
                    "jobs wait for each other in a cycle, which holds up {names:?}"
                );
            }
            free.iter().for_each(|step| _ = names.remove(&step.name));
            ordered.extend(free);
        }
        Ok(ordered)
    }
}

impl Step {
    /// The state that a waiting step moves on to, if any.
    fn awaken(&self, states: &BTreeMap<String, StepState>) -> Option<StepState> {
        let mut before = self.after.iter().map(|name| (name, &states[name]));
        if !matches!(states[&self.name], StepState::Waiting) {
            None
        } else if let Some((name, _)) =
            before.clone().find(|(_, state)| matches!(state, StepState::Failed(_)))
        {
            Some(StepState::Failed(Error::new(
                ErrorKind::Other,
                format!("not run, since {name} failed"),
            )))
        } else {
            before
                .all(|(_, state)| matches!(state, StepState::Succeeded(_) | StepState::Skipped))
                .then_some(StepState::Ready)
        }
    }
}

impl fmt::Display for StepState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            StepState::Waiting => "waiting",
            StepState::Ready => "ready",
            StepState::Running => "running",
            StepState::Succeeded(_) => "succeeded",
            StepState::Failed(_) => "failed",
            StepState::Skipped => "skipped",
        })
    }
}
