//! Running the process of one attempt: its directories, its shipped files and its command line.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use keelfs_client::{Client, Config};
use keelfs_client_core::config::client_file;
use keelfs_job_protocol::error::{Fatal, Result};
use keelfs_job_protocol::ids::{TASK_FLAG, as_path, path_bytes};
use keelfs_job_protocol::tuning::JobSettings;
use keelfs_job_protocol::wire::{
    Assignment, AttemptId, AttemptResult, Confinement, Launch, MapOutput, Report, Selection, Spec,
};
use keelfs_net::threads::blocking;
use keelfs_sandbox::confine;
use parking_lot::Mutex;
use prost::Message;
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::sync::OnceCell;

use crate::cache::CacheEntry;
use crate::executor::Executor;
use crate::live_attempt::LiveAttempt;
use crate::log::Log;
use crate::remove_tree::remove_tree;
use crate::supervise;

/// The only variables that a task inherits from the node's environment.
const INHERITED: [&str; 6] = ["PATH", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", "JAVA_HOME"];
/// This variable is set in the trials that look for the record behind a failure.
const TRIAL_VARIABLE: &str = "KEELFS_TRIAL";

/// One attempt of a task. It may run the task's process several times, as in skip mode.
pub(crate) struct Attempt<'a> {
    executor: &'a Arc<Executor>,
    pub(crate) launch: &'a Launch,
    pub(crate) live: &'a LiveAttempt,
    pub(crate) id: AttemptId,
    /// The maps' outputs, in a job without a scheduler. It is `None` on a node.
    map_outputs: Option<Vec<MapOutput>>,
    /// The attempt's directory on each volume. The first holds the working directory.
    dirs: Vec<PathBuf>,
    client: OnceCell<Client>,
}

/// Why the task's process is started.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// To do the task's work, or to run a trial of skip mode.
    Attempt,
    /// To look for the record behind a failure. What the process writes to standard error goes to
    /// `log`, and is no part of the attempt's log.
    Search { log: &'a Mutex<Log>, deadline: Instant },
}

/// How one process of the task ended.
pub(crate) struct ProcessOutcome {
    pub(crate) ended: AttemptResult,
    pub(crate) output: Option<MapOutput>,
    /// The process's last report, or an empty one if it made none.
    pub(crate) report: Report,
    pub(crate) has_passed_limit: bool,
    /// An addition to the error, if the sandbox may be why the process failed.
    pub(crate) sandbox_note: String,
}

impl<'a> Attempt<'a> {
    pub(crate) fn new(
        executor: &'a Arc<Executor>,
        launch: &'a Launch,
        map_outputs: Option<Vec<MapOutput>>,
        live: &'a LiveAttempt,
    ) -> Attempt<'a> {
        let id = launch.id.clone().unwrap_or_default();
        let dirs = executor.dirs.iter().map(|dir| dir.join(id.to_string())).collect();
        Attempt { executor, launch, live, id, map_outputs, dirs, client: OnceCell::new() }
    }

    pub(crate) fn tuning(&self) -> keelfs_client::Result<JobSettings> {
        JobSettings::of_spec(self.launch.spec.as_ref().unwrap_or(&Spec::default()))
    }

    /// Runs the task's process in fresh directories.
    pub(crate) async fn run_again(
        &self,
        selection: Selection,
        purpose: Purpose<'_>,
    ) -> ProcessOutcome {
        // If a directory cannot be removed, making it again fails the run.
        self.remove_dirs().await;
        self.live.report.lock().take();
        self.run_once(Some(selection), purpose).await
    }

    /// Removes the attempt's directories. The next start of the node removes whatever this cannot.
    pub(crate) async fn remove_dirs(&self) {
        let dirs = self.dirs.clone();
        blocking(move || dirs.iter().for_each(|dir| _ = remove_tree(dir))).await;
    }

    pub(crate) async fn run_once(
        &self,
        selection: Option<Selection>,
        purpose: Purpose<'_>,
    ) -> ProcessOutcome {
        // The future is boxed because it is large, and each caller would hold copies of it on the
        // stack in a debug build.
        let outcome = Box::pin(self.run(selection, purpose)).await;
        let has_passed_limit =
            outcome.as_ref().is_err_and(|error| error.is::<supervise::OverLimit>());
        let (ended, output) = outcome.unwrap_or_else(|error| {
            let fatal = Fatal::is_cause_of(&error);
            (AttemptResult { error: error.to_string(), fatal, ..AttemptResult::default() }, None)
        });
        // The process runs the user's code, so its word on where it failed is not taken. The
        // diagnosis fills these in.
        let ended = AttemptResult { place: String::new(), suspect: None, ..ended };
        let report = self.live.report.lock().clone().unwrap_or_default();
        let mut sandbox_note = String::new();
        if !ended.error.is_empty() && matches!(purpose, Purpose::Attempt) {
            let (executor, trusted, dirs) =
                (self.executor.clone(), self.launch.admin, self.dirs.clone());
            let log = self.live.log.lock().last_lines();
            let error_and_log = format!("{}\n{}", ended.error, String::from_utf8_lossy(&log));
            sandbox_note =
                blocking(move || executor.explain_failure(&error_and_log, trusted, &dirs)).await;
        }
        ProcessOutcome { ended, output, report, has_passed_limit, sandbox_note }
    }

    async fn run(
        &self,
        selection: Option<Selection>,
        purpose: Purpose<'_>,
    ) -> Result<(AttemptResult, Option<MapOutput>)> {
        let (spec, tuning) = (self.launch.spec.clone().unwrap_or_default(), self.tuning()?);
        let is_trial = selection.as_ref().is_some_and(|selection| selection.only.is_some());
        let held = self
            .live
            .stop
            .run_until_cancelled(Box::pin(self.fetch(&spec)))
            .await
            .ok_or("it was stopped")??;
        let mut assignment = Assignment {
            launch: Some(self.launch.clone()),
            scratch: self.dirs.iter().map(path_bytes).collect(),
            local: self.map_outputs.is_some(),
            map_outputs: self.map_outputs.clone().unwrap_or_default(),
            selection,
        };
        let (program, files) = held.split_at(usize::from(spec.program.is_some()));
        let links = spec
            .shipped
            .iter()
            .zip(files)
            .map(|(to, from)| (from.path().to_owned(), to.name.clone()));
        let (links, program) = (links.collect(), program.first().map(|entry| entry.path()));
        // The client configuration lets the task, and any `keelfs` that it runs, act as the
        // submitter.
        let client = client_file(&self.executor.cluster, &self.launch.token, self.host());
        let confinement = self.executor.confiner.as_ref().map(|confiner| {
            let shipped = Vec::from_iter(held.iter().map(|entry| entry.path()));
            let program = program.map(path_bytes).unwrap_or_default();
            let shared_memory_bytes = tuning.memory[usize::from(self.id.reduce)];
            let plan = confiner.plan(self.launch.admin, &self.dirs, &shipped);
            Confinement { program, shared_memory_bytes, ..plan }
        });
        blocking(move || lay_out(&mut assignment, links, &client, confinement)).await?;

        let Report { ended, mut output, .. } = self.supervise(program, &tuning, purpose).await?;
        output.take_if(|_| is_trial);
        if let Some(output) = &mut output {
            let (made, dir) = (as_path(&output.path), as_path(&output.path).parent());
            let dir = self.dirs.iter().find(|own| Some(own.as_path()) == dir);
            let kept = dir.ok_or("its output is not in its directory")?.with_extension("out");
            tokio::fs::rename(made, &kept).await?;
            // If the task left a link as its output, the node would serve one of its own files to
            // the reduces.
            if !tokio::fs::symlink_metadata(&kept).await?.is_file() {
                blocking(move || remove_tree(&kept)).await?;
                return Err("its output is not a plain file".into());
            }
            output.path = path_bytes(kept);
        }
        Ok((ended.unwrap_or_default(), output))
    }

    /// Runs the task's process, and answers its broker meanwhile if it has one.
    async fn supervise(
        &self,
        program: Option<&Path>,
        tuning: &JobSettings,
        purpose: Purpose<'_>,
    ) -> Result<Report> {
        let (confiner, mut command, live) =
            (self.executor.confiner.as_ref(), self.command(program), self.live);
        let (log, echo, deadline) = match purpose {
            Purpose::Attempt => (&live.log, live.echoes, None),
            Purpose::Search { log, deadline } => (log, false, Some(deadline)),
        };
        command.envs(deadline.map(|_| (TRIAL_VARIABLE, "1")));
        let limits = supervise::Limits {
            memory: tuning.memory[usize::from(self.id.reduce)],
            threads: confiner.map_or(u64::MAX, |confiner| confiner.task_threads()),
            silence: tuning.timeout,
            deadline,
        };
        let Some(confiner) = confiner.filter(|_| !self.launch.admin) else {
            return supervise::run(command, None, limits, live, log, echo).await;
        };
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let answering = confiner.serve_broker(UnixStream::from_std(ours)?, self.launch);
        tokio::select! {
            report = supervise::run(command, Some(theirs.into()), limits, live, log, echo) => report,
            never = async { answering.await; std::future::pending().await } => never,
        }
    }

    /// Gets the job's program, if it has one, and then its other shipped files into the cache.
    async fn fetch(&self, spec: &Spec) -> Result<Vec<Arc<CacheEntry>>> {
        let mut held = Vec::new();
        for shipped in spec.program.iter().chain(&spec.shipped) {
            held.push(self.executor.cache.get(&self.launch.user, shipped, self.client()).await?);
        }
        Ok(held)
    }

    fn host(&self) -> Option<&str> {
        self.launch.place.as_ref().map(|place| place.host.as_str())
    }

    pub(crate) fn config(&self) -> Config {
        let config = self.executor.cluster.clone().with_token(&self.launch.token);
        self.host().into_iter().fold(config, Config::with_host)
    }

    async fn client(&self) -> keelfs_client::Result<&Client> {
        self.client.get_or_try_init(|| Client::connect(self.config())).await
    }

    fn command(&self, program: Option<&Path>) -> Command {
        // The node's own executable is run by this name even if an upgrade has replaced its file.
        let (own, home) = (Path::new("/proc/self/exe"), &self.dirs[0]);
        let mut command = Command::new(program.filter(|_| self.executor.is_local()).unwrap_or(own));
        command.arg0(format!("keelfs-{}", self.id));
        command
            .arg(if self.executor.is_local() { TASK_FLAG } else { confine::FLAG })
            .arg(home.join("assignment"));
        if let Some(confiner) = &self.executor.confiner {
            let inherited =
                INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
            command.env_clear().envs(inherited).env("HOME", home.join("work"));
            let path = std::env::var_os("PATH").filter(|_| !self.launch.admin);
            command.envs(path.map(|path| ("PATH", confiner.search_path(path))));
            let options = confiner.resolver_options().filter(|_| !self.launch.admin);
            command.envs(options.map(|options| ("RES_OPTIONS", options)));
        }
        command.current_dir(home.join("work")).env("TMPDIR", home.join("tmp"));
        command.env("KEELFS_CONFIG", home.join("client.toml"));
        command
    }
}

/// Makes the attempt's directories, and writes the files that its process starts from. `links` are
/// files in the cache, each with the name that it gets in the working directory.
fn lay_out(
    assignment: &mut Assignment,
    links: Vec<(PathBuf, Bytes)>,
    client_file: &str,
    confinement: Option<Confinement>,
) -> Result<()> {
    let home = as_path(&assignment.scratch[0]).to_owned();
    // Leave out each volume on which the attempt's directory cannot be made. Only the first volume
    // is required.
    assignment.scratch.retain(|dir| as_path(dir) == home || fs::create_dir(as_path(dir)).is_ok());
    for dir in [home.clone(), home.join("work"), home.join("tmp")] {
        fs::create_dir(&dir).map_err(|error| format!("create {dir:?}: {error}"))?;
    }
    for (cached, name) in links {
        let link = home.join("work").join(as_path(&name).file_name().ok_or("a file has no name")?);
        // A file gets a hard link. Through a symbolic link, Python would look for a script's
        // modules in the cache.
        match cached.is_dir() {
            true => std::os::unix::fs::symlink(cached, link)?,
            false => fs::hard_link(cached, link)?,
        }
    }
    if let Some(confinement) = confinement {
        fs::write(home.join(confine::FILE), confinement.encode_to_vec())?;
    }
    fs::write(home.join("client.toml"), client_file)?;
    Ok(fs::write(home.join("assignment"), assignment.encode_to_vec())?)
}
