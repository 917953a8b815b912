//! Workflows: jobs that depend on each other, run in order and skipped when they are up to date.

mod dependencies;
mod resume;
mod step;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;

use keelfs_client::{Error, ErrorKind, Result};
use keelfs_compute_core::job::Job;
use keelfs_proto::fail;
use resume::{OutputState, Recipe};
pub use step::StepState;
use step::WorkflowStep;

use crate::driver::{Driver, succeeded};

const AT_ONCE: usize = 8;

/// Jobs that each start when those before them have succeeded. Up to 8 run at once.
///
/// When a workflow is run again, a job is skipped if its output is still what it would make: the
/// program, the properties, the shipped files and the inputs are the same, and no job that it comes
/// after has run again. Otherwise the job runs, and replaces the output of its earlier run. If
/// anything else has made or changed that output, the job fails, unless it is allowed to
/// [overwrite](Job::overwrite) its output.
#[derive(Clone, Debug, Default)]
pub struct Workflow {
    name: Option<String>,
    rerun: bool,
    steps: Vec<WorkflowStep>,
}

impl Workflow {
    /// A workflow with no jobs.
    pub fn new() -> Workflow {
        Workflow::default()
    }

    /// Sets the workflow's name. Two workflows whose steps have the same names are told apart by
    /// it, so that neither replaces the other's outputs. The default is the path of the executable.
    #[must_use]
    pub fn name(self, name: &str) -> Workflow {
        Workflow { name: Some(name.into()), ..self }
    }

    /// Runs every job, even one whose output seems up to date. This is for jobs that read something
    /// besides their inputs and shipped files.
    #[must_use]
    pub fn rerun(self, rerun: bool) -> Workflow {
        Workflow { rerun, ..self }
    }

    /// Adds a job that starts after the named ones, which may be added later, and after any job
    /// whose output it reads.
    #[must_use]
    pub fn step(mut self, name: &str, job: Job, after: &[&str]) -> Workflow {
        let after = after.iter().map(|name| name.to_string()).collect();
        self.steps.push(WorkflowStep { name: name.into(), job, after });
        self
    }

    /// Runs the jobs, and calls `observe` whenever a job enters a new state. A failure stops only
    /// the jobs that depend on the failed job, and is returned when the others have ended. A cycle,
    /// an unknown name, a bad property, a missing local file or an output within its job's input is
    /// an error before anything starts.
    pub fn run(&self, driver: &Driver, observe: impl FnMut(&str, &StepState)) -> Result<()> {
        let steps = self.in_order()?;
        for step in &steps {
            let checked =
                driver.check(&step.job).and_then(|_| dependencies::check_layout(driver, &step.job));
            checked.map_err(|error| error.context(&step.name))?;
        }
        let steps = dependencies::with_implied_order(&self.steps, driver)?;
        Workflow { name: self.name.clone(), rerun: self.rerun, steps }.run_checked(driver, observe)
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
                    if let Some(state) = step.next_state(&states) {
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
        let failure = |step: &&WorkflowStep| match &states[&step.name] {
            StepState::Failed(error) => Some(error.clone().context(&step.name)),
            _ => None,
        };
        steps.iter().find_map(failure).map_or(Ok(()), Err)
    }

    fn run_step(&self, step: &WorkflowStep, driver: &Driver) -> StepState {
        // A job's definition is the user's code. If it panicked here unreported, the workflow would
        // wait for this step for ever.
        let run = std::panic::AssertUnwindSafe(|| self.run_unless_current(step, driver));
        let panicked = |_| Err(Error::new(ErrorKind::Other, "its definition panicked"));
        std::panic::catch_unwind(run).unwrap_or_else(panicked).unwrap_or_else(StepState::Failed)
    }

    fn run_unless_current(&self, step: &WorkflowStep, driver: &Driver) -> Result<StepState> {
        let executable = || std::env::current_exe().map(|path| path.display().to_string());
        let name = self.name.clone().map_or_else(executable, Ok)?;
        let upstream = self.steps.iter().filter(|other| step.after.contains(&other.name));
        let upstream = Vec::from_iter(upstream.map(|other| &other.job));
        let recipe = Recipe::of(driver, [&name, &step.name], &step.job, &upstream)?;
        let (job, output) = (recipe.attach_to(&step.job), driver.output_of(&step.job)?);
        let job = match recipe.compare(driver, &output)? {
            OutputState::Current if !self.rerun => return Ok(StepState::Skipped),
            OutputState::Current | OutputState::Stale => job.overwrite(true),
            OutputState::Foreign(cause) if !driver.check(&job)?.1.overwrite => fail!(
                AlreadyExists,
                "the output {output:?} exists already, and {cause}; remove it, or give the job --overwrite"
            ),
            OutputState::Foreign(_) | OutputState::Absent => job,
        };
        Ok(StepState::Succeeded(succeeded(driver.run_showing(&job, false)?)?.into()))
    }

    /// The steps, each after those that it depends on. It fails on a cycle, and on a repeated or
    /// unknown name.
    fn in_order(&self) -> Result<Vec<&WorkflowStep>> {
        let mut names = BTreeSet::new();
        if let Some(twin) = self.steps.iter().find(|step| !names.insert(&step.name)) {
            fail!(InvalidInput, "two jobs are named {:?}", twin.name);
        }
        for step in &self.steps {
            if let Some(unknown) = step.after.iter().find(|name| !names.contains(name)) {
                fail!(InvalidInput, "{:?} comes after {unknown:?}, which is no job", step.name);
            }
        }
        let (mut ordered, mut left): (Vec<&WorkflowStep>, Vec<&WorkflowStep>) =
            (vec![], self.steps.iter().collect());
        while !left.is_empty() {
            let is_free =
                |step: &mut &WorkflowStep| !step.after.iter().any(|name| names.contains(name));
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
