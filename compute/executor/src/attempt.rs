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
use keelfs_job_protocol::tuning::Tuning;
use keelfs_job_protocol::wire::{
    Assignment, AttemptId, Confinement, Ended, Launch, MapOutput, Report, Selection, Spec,
};
use keelfs_net::threads::blocking;
use keelfs_sandbox::confine;
use parking_lot::Mutex;
use prost::Message;
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::sync::OnceCell;

use crate::cache::Entry;
use crate::executor::Executor;
use crate::live_attempt::LiveAttempt;
use crate::log::Log;
use crate::remove_tree::remove_tree;
use crate::supervise;

/// All that a task gets of the node's environment.
const INHERITED: [&str; 6] = ["PATH", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", "JAVA_HOME"];
/// It is set in the trials that look for the record behind a failure.
const TRIAL_VARIABLE: &str = "KEELFS_TRIAL";

pub(crate) struct Attempt<'a> {
    site: &'a Arc<Executor>,
    pub(crate) launch: &'a Launch,
    pub(crate) live: &'a LiveAttempt,
    pub(crate) id: AttemptId,
    /// For a job without a scheduler.
    map_outputs: Option<Vec<MapOutput>>,
    /// One on each volume.
    dirs: Vec<PathBuf>,
    client: OnceCell<Client>,
}

/// Why the task's process is started.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    Work,
    /// To explain a failure. What it writes to standard error is no part of the attempt's log.
    Search {
        log: &'a Mutex<Log>,
        deadline: Instant,
    },
}

/// How one process of the task ended.
pub(crate) struct TaskRun {
    pub(crate) ended: Ended,
    pub(crate) output: Option<MapOutput>,
    /// Its last, or an empty one.
    pub(crate) report: Report,
    pub(crate) has_passed_limit: bool,
    /// Lines for its error, if the sandbox may be why it failed.
    pub(crate) sandbox_note: String,
}

impl<'a> Attempt<'a> {
    pub(crate) fn new(
        site: &'a Arc<Executor>,
        launch: &'a Launch,
        map_outputs: Option<Vec<MapOutput>>,
        live: &'a LiveAttempt,
    ) -> Attempt<'a> {
        let id = launch.id.clone().unwrap_or_default();
        let dirs = site.dirs.iter().map(|dir| dir.join(id.to_string())).collect();
        Attempt { site, launch, live, id, map_outputs, dirs, client: OnceCell::new() }
    }

    pub(crate) fn tuning(&self) -> keelfs_client::Result<Tuning> {
        Tuning::of_spec(self.launch.spec.as_ref().unwrap_or(&Spec::default()))
    }

    /// Runs the task's process in fresh directories.
    pub(crate) async fn run_again(&self, selection: Selection, purpose: Purpose<'_>) -> TaskRun {
        // What stays fails the run.
        self.remove_dirs().await;
        self.live.report.lock().take();
        self.run_once(Some(selection), purpose).await
    }

    /// The next start of the node removes whatever this cannot.
    pub(crate) async fn remove_dirs(&self) {
        let dirs = self.dirs.clone();
        blocking(move || dirs.iter().for_each(|dir| _ = remove_tree(dir))).await;
    }

    pub(crate) async fn run_once(
        &self,
        selection: Option<Selection>,
        purpose: Purpose<'_>,
    ) -> TaskRun {
        // It is large, and each caller above would hold copies of it on the stack in a debug build.
        let outcome = Box::pin(self.run(selection, purpose)).await;
        let has_passed_limit =
            outcome.as_ref().is_err_and(|error| error.is::<supervise::OverLimit>());
        let (ended, output) = outcome.unwrap_or_else(|error| {
            let fatal = Fatal::is_behind(&error);
            (Ended { error: error.to_string(), fatal, ..Ended::default() }, None)
        });
        // These are the runner's to say.
        let ended = Ended { place: String::new(), suspect: None, ..ended };
        let report = self.live.report.lock().clone().unwrap_or_default();
        let mut sandbox_note = String::new();
        if !ended.error.is_empty() && matches!(purpose, Purpose::Work) {
            let (site, trusted, dirs) = (self.site.clone(), self.launch.admin, self.dirs.clone());
            let log = self.live.log.lock().glimpse();
            let told = format!("{}\n{}", ended.error, String::from_utf8_lossy(&log));
            sandbox_note = blocking(move || site.explain_failure(&told, trusted, &dirs)).await;
        }
        TaskRun { ended, output, report, has_passed_limit, sandbox_note }
    }

    async fn run(
        &self,
        selection: Option<Selection>,
        purpose: Purpose<'_>,
    ) -> Result<(Ended, Option<MapOutput>)> {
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
        // It lets the task, and any `keelfs` that it runs, act as the submitter.
        let client = client_file(&self.site.cluster, &self.launch.token, self.host());
        let confinement = self.site.walls.as_ref().map(|walls| {
            let shipped = Vec::from_iter(held.iter().map(|entry| entry.path()));
            let program = program.map(path_bytes).unwrap_or_default();
            let shared_memory_bytes = tuning.memory[usize::from(self.id.reduce)];
            let plan = walls.plan(self.launch.admin, &self.dirs, &shipped);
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
            // A link would have the node serve one of its own files.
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
        tuning: &Tuning,
        purpose: Purpose<'_>,
    ) -> Result<Report> {
        let (walls, mut command, live) =
            (self.site.walls.as_ref(), self.command(program), self.live);
        let (log, echo, deadline) = match purpose {
            Purpose::Work => (&live.log, live.echoes, None),
            Purpose::Search { log, deadline } => (log, false, Some(deadline)),
        };
        command.envs(deadline.map(|_| (TRIAL_VARIABLE, "1")));
        let limits = supervise::Limits {
            memory: tuning.memory[usize::from(self.id.reduce)],
            threads: walls.map_or(u64::MAX, |walls| walls.task_threads()),
            silence: tuning.timeout,
            deadline,
        };
        let Some(walls) = walls.filter(|_| !self.launch.admin) else {
            return supervise::run(command, None, limits, live, log, echo).await;
        };
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let answering = walls.serve_broker(UnixStream::from_std(ours)?, self.launch);
        tokio::select! {
            report = supervise::run(command, Some(theirs.into()), limits, live, log, echo) => report,
            never = async { answering.await; std::future::pending().await } => never,
        }
    }

    /// The program, if there is one, and then the other shipped files.
    async fn fetch(&self, spec: &Spec) -> Result<Vec<Arc<Entry>>> {
        let mut held = Vec::new();
        for shipped in spec.program.iter().chain(&spec.shipped) {
            held.push(self.site.cache.get(&self.launch.user, shipped, self.client()).await?);
        }
        Ok(held)
    }

    fn host(&self) -> Option<&str> {
        self.launch.place.as_ref().map(|place| place.host.as_str())
    }

    pub(crate) fn config(&self) -> Config {
        let config = self.site.cluster.clone().with_token(&self.launch.token);
        self.host().into_iter().fold(config, Config::with_host)
    }

    async fn client(&self) -> keelfs_client::Result<&Client> {
        self.client.get_or_try_init(|| Client::connect(self.config())).await
    }

    fn command(&self, program: Option<&Path>) -> Command {
        // The node's own executable is run by this name even if an upgrade has replaced its file.
        let (own, home) = (Path::new("/proc/self/exe"), &self.dirs[0]);
        let mut command = Command::new(program.filter(|_| self.site.is_local()).unwrap_or(own));
        command.arg0(format!("keelfs-{}", self.id));
        command
            .arg(if self.site.is_local() { TASK_FLAG } else { confine::FLAG })
            .arg(home.join("assignment"));
        if let Some(walls) = &self.site.walls {
            let inherited =
                INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
            command.env_clear().envs(inherited).env("HOME", home.join("work"));
            let path = std::env::var_os("PATH").filter(|_| !self.launch.admin);
            command.envs(path.map(|path| ("PATH", walls.search_path(path))));
            let options = walls.resolver_options().filter(|_| !self.launch.admin);
            command.envs(options.map(|options| ("RES_OPTIONS", options)));
        }
        command.current_dir(home.join("work")).env("TMPDIR", home.join("tmp"));
        command.env("KEELFS_CONFIG", home.join("client.toml"));
        command
    }
}

/// Makes the attempt's directories. `links` are cached files with their names in the working one.
fn lay_out(
    assignment: &mut Assignment,
    links: Vec<(PathBuf, Bytes)>,
    client_file: &str,
    confinement: Option<Confinement>,
) -> Result<()> {
    let home = as_path(&assignment.scratch[0]).to_owned();
    // The task does without a further volume that has failed.
    assignment.scratch.retain(|dir| as_path(dir) == home || fs::create_dir(as_path(dir)).is_ok());
    for dir in [home.clone(), home.join("work"), home.join("tmp")] {
        fs::create_dir(&dir).map_err(|error| format!("create {dir:?}: {error}"))?;
    }
    for (cached, name) in links {
        let link = home.join("work").join(as_path(&name).file_name().ok_or("a file has no name")?);
        // Through a symbolic link, Python would look for a script's modules in the cache.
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
