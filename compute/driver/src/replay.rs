//! Running one task of a job again, on this machine and with the caller's own rights.
//!
//! The scheduler supplies the job's plan, and nothing else of the job is touched: the task writes
//! into a directory in the caller's home. Maps' output does not outlast a job, so for a reduce
//! every map runs here first, and only that reduce's partition of each is kept.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{StreamExt, stream};
use keelfs_client::blocking::Client;
use keelfs_client::{Error, ErrorKind, Result};
use keelfs_compute_core::job::Job;
use keelfs_executor::execute::execute;
use keelfs_executor::executor::Executor;
use keelfs_executor::live_attempt::LiveAttempt;
use keelfs_job_protocol::ids::{as_path, path_bytes, shipped_dir, steps_dir};
use keelfs_job_protocol::logic_name::{BuiltIn, COPY_LOGIC};
use keelfs_job_protocol::properties::{Properties, key};
use keelfs_job_protocol::tuning::JobSettings;
use keelfs_job_protocol::wire::{
    AttemptId, AttemptResult, JobRef, Launch, MapOutput, Outcome, PastAttempt, Plan, Spec, Split,
};
use keelfs_net::threads::blocking;
use keelfs_proto::fail;
use tokio_util::sync::CancellationToken;

use crate::driver::Driver;
use crate::{interruption, ship};

/// Which task to run again, and how.
pub struct Replay {
    /// The job's id.
    pub job: String,
    /// Any part of an attempt's id. If it is empty, the last attempt to have failed is chosen.
    pub attempt: String,
    /// A job whose properties and shipped files replace the original job's of the same names.
    pub changes: Job,
    /// Whether the task's output stays in the caller's home.
    pub keep: bool,
    /// Whether another user's code may run with the caller's rights.
    pub trust: bool,
}

/// How a replayed task ended.
pub struct Replayed {
    /// The attempt's id.
    pub attempt: String,
    /// Why the task failed, if it did.
    pub error: Option<String>,
    /// The task's counters, by group and name.
    pub counters: BTreeMap<String, BTreeMap<String, i64>>,
    /// Where the task's output is, if it was kept.
    pub output: Option<PathBuf>,
}

/// What the tasks of one replay share.
struct Replayer {
    executor: Arc<Executor>,
    launch: Launch,
    stop: CancellationToken,
}

/// Runs the task, whose standard error is this process's. `tell` gets a line before each long step.
pub fn replay(driver: &Driver, wanted: &Replay, tell: impl Fn(&str)) -> Result<Replayed> {
    if wanted.job.starts_with("job_local") {
        fail!(NotFound, "a job that ran with --local is not on record; run it again");
    }
    let job = JobRef { id: wanted.job.clone(), wait: false };
    let attempts = driver.call(async |link| link.timeline(job).await)?.attempts;
    let id = choose(&attempts, &wanted.attempt)?;
    let plan = driver.call(async |link| link.task_plan(id.clone()).await)?;
    let (client, config) = (driver.client()?, driver.config.clone()?);
    let dir = steps_dir(client.user()).join(format!("replay-{:016x}", rand::random::<u64>()));
    let mut spec = prepare(client, &plan, wanted, &dir)?;
    match wanted.changes.properties.parse(key::REDUCES)? {
        Some(count) if !id.reduce => spec.reduces = count,
        Some(_) => fail!(InvalidInput, "{} can be changed only to replay a map", key::REDUCES),
        None => {}
    }
    if wanted.keep && !id.reduce && spec.reduces > 0 {
        tell(&format!(
            "this map's output is for reducers; with -D {}=0 it is a file to keep",
            key::REDUCES
        ));
    }
    let skips = JobSettings::of_spec(&spec)?.skip_width[0] > 0;

    let (stop, _running) = interruption::enter()?;
    let scratch = tempfile::Builder::new().prefix("keelfs-").tempdir()?;
    let executor = Executor::local(scratch.path().join("jobs"), config.clone())?;
    let (token, attempts_dir) = (config.token().into(), path_bytes(&dir));
    let launch = Launch { spec: Some(spec), token, attempts_dir, ..Launch::default() };
    let replayer = Replayer { executor: Arc::new(executor), launch, stop };
    // The home and any other missing parent get their usual mode. The task's own directory is
    // private.
    client.create_dir_all(steps_dir(client.user()), 0o755)?;
    client.create_dir(&dir, 0o700)?;
    let ended = client.block_on(async |_| {
        let mut inputs = Vec::new();
        if id.reduce {
            tell(&format!(
                "running the job's maps ({}) to make the input of {id}",
                plan.splits.len()
            ));
            inputs = replayer.make_input(&id, &plan.splits, &attempts, skips).await?;
        }
        tell(&format!("replaying {id}"));
        let split = plan.splits.first().filter(|_| !id.reduce).cloned();
        let launch = Launch { id: Some(id.clone()), split, ..replayer.launch.clone() };
        let live = LiveAttempt::until(replayer.stop.clone(), true);
        Result::<_>::Ok(execute(&replayer.executor, &launch, Some(inputs), &live).await.0)
    });

    let output = Some(dir.join(id.to_string()))
        .filter(|_| wanted.keep && ended.as_ref().is_ok_and(|ended| ended.error.is_empty()));
    if output.is_none() {
        // If this fails, the directory is removed later, with the user's old logs.
        let _ = client.remove_all(&dir);
    }
    let ended = ended?;
    let mut counters = BTreeMap::<_, BTreeMap<_, _>>::new();
    for count in &ended.counts {
        counters.entry(count.group.clone()).or_default().insert(count.name.clone(), count.value);
    }
    let error = Some(ended.error_with_position()).filter(|_| !ended.error.is_empty());
    Ok(Replayed { attempt: id.to_string(), error, counters, output })
}

/// The attempt that `like` names. If it fits several attempts of one task, the last to have failed
/// is chosen, or else the last.
fn choose(attempts: &[PastAttempt], like: &str) -> Result<AttemptId> {
    let part = like.strip_prefix("task_").unwrap_or(like);
    let all = attempts
        .iter()
        .filter_map(|past| Some((past.id.as_ref()?, past.outcome() == Outcome::Failed)));
    let mut found = Vec::from_iter(all.filter(|(id, _)| id.to_string().contains(part)));
    let task = |id: &AttemptId| (id.reduce, id.task);
    if like.is_empty() {
        found.retain(|(_, has_failed)| *has_failed);
    } else if let Some((other, _)) = found.iter().find(|(id, _)| task(id) != task(found[0].0)) {
        fail!(
            InvalidInput,
            "{like:?} fits attempts of several tasks, such as {} and {other}",
            found[0].0
        );
    }
    // A match at the end of the id wins, since `m_000007_1` is also a part of `m_000007_1000`.
    let best = found
        .into_iter()
        .max_by_key(|(id, has_failed)| (id.to_string().ends_with(part), *has_failed));
    match best {
        Some((id, _)) => Ok(id.clone()),
        None if like.is_empty() => fail!(NotFound, "no attempt of the job has failed; name one"),
        None => fail!(NotFound, "the job has no attempt like {like:?}"),
    }
}

/// The job's `Spec` as the replay runs it, with `dir` in the place of its output.
fn prepare(client: &Client, plan: &Plan, wanted: &Replay, dir: &Path) -> Result<Spec> {
    let (mut spec, user) = (plan.spec.clone().unwrap_or_default(), &plan.user);
    let built_in = BuiltIn::named(&spec.logic);
    let has_own_code = spec.program.is_some() || built_in.is_some_and(BuiltIn::runs_commands);
    if spec.logic == COPY_LOGIC || plan.has_credentials {
        fail!(
            Unsupported,
            "a copy's tasks write straight to its target, so they cannot be replayed; run distcp again with -update"
        );
    } else if has_own_code && user != client.user() && !wanted.trust {
        fail!(
            PermissionDenied,
            "the code of user {user:?} would run on this machine with your rights and no sandbox; add --trust to allow that"
        );
    }
    let mut properties = wanted.changes.properties.clone();
    properties.check_supported(built_in == Some(BuiltIn::Streaming))?;
    properties.inherit(&Properties(spec.properties));
    (spec.properties, spec.output) = (properties.0, path_bytes(dir));

    let replacements = ship::ship_all(client, wanted.changes.shipments.iter())?;
    for new in replacements.iter().filter(|new| spec.shipped.iter().all(|old| old.name != new.name))
    {
        let name = as_path(&new.name);
        // The replay goes on without the hint if nobody reads it.
        let _ = writeln!(
            io::stderr(),
            "{name:?} replaces none of the job's files; to do that, write FILE#NAME"
        );
    }
    spec.shipped.retain(|old| !replacements.iter().any(|new| new.name == old.name));
    for shipped in spec.program.iter_mut().chain(&mut spec.shipped) {
        // A shipped file may be in three places. The job's own link to it is tried last, since that
        // is removed when the job ends.
        let sent = path_bytes(shipped_dir(user).join(&shipped.digest));
        let places = [sent, shipped.origin.clone(), shipped.path.clone()];
        let is_there = |path: &[u8]| client.exists(as_path(path)).unwrap_or(false);
        match places.into_iter().find(|path| !path.is_empty() && is_there(path)) {
            Some(path) => shipped.path = path,
            None => fail!(
                NotFound,
                "the shipped file {:?} is no longer in the cluster",
                as_path(&shipped.name)
            ),
        }
    }
    spec.shipped.extend(replacements);
    Ok(spec)
}

impl Replayer {
    /// Runs every map, under the id with which it succeeded, and returns what they give to
    /// `reduce`.
    async fn make_input(
        &self,
        reduce: &AttemptId,
        splits: &[Split],
        attempts: &[PastAttempt],
        skipping: bool,
    ) -> Result<Vec<MapOutput>> {
        let winners = attempts.iter().filter(|past| past.outcome() == Outcome::Succeeded);
        let winners = winners.filter_map(|past| past.id.as_ref().filter(|id| !id.reduce));
        let numbers = BTreeMap::from_iter(winners.map(|id| (id.task, id.number)));
        let stop = self.stop.child_token();
        let run = async |(task, split): (u32, &Split)| {
            let number = numbers.get(&task).copied().unwrap_or(0);
            let id = Some(AttemptId { job: reduce.job.clone(), reduce: false, task, number });
            let launch = Launch { id, split: Some(split.clone()), skipping, ..self.launch.clone() };
            let live = LiveAttempt::until(stop.clone(), false);
            let (ended, output) = execute(&self.executor, &launch, Some(Vec::new()), &live).await;
            let (output, partition) =
                (output.ok_or_else(|| map_failure(&ended))?, reduce.task as usize);
            Result::<_>::Ok(blocking(move || keep_partition(output, partition)).await?)
        };
        let at_once = std::thread::available_parallelism().map_or(1, Into::into);
        let maps = stream::iter((0..).zip(splits)).take_until(stop.cancelled()).map(run);
        let (mut maps, mut outputs, mut failure) =
            (std::pin::pin!(maps.buffer_unordered(at_once)), Vec::new(), None);
        // After a failure the other maps are stopped and waited for, so that no process is left.
        while let Some(outcome) = maps.next().await {
            match outcome {
                Ok(output) => outputs.push(output),
                Err(error) => {
                    stop.cancel();
                    failure.get_or_insert(error);
                }
            }
        }
        failure.map_or(Ok(outputs), Err)
    }
}

fn map_failure(ended: &AttemptResult) -> Error {
    let (id, error) = (ended.id.clone().unwrap_or_default(), ended.error_with_position());
    Error::new(ErrorKind::Other, format!("the reduce's input cannot be made: {id}: {error}"))
}

/// Cuts a map's output down to one partition, so that this machine need not hold the whole shuffle.
fn keep_partition(output: MapOutput, partition: usize) -> io::Result<MapOutput> {
    let Some(&[start, end, ..]) = output.bounds.get(partition..) else {
        return Err(io::Error::other(format!("a map's output has no partition {partition}")));
    };
    let (whole, part) = (as_path(&output.path), as_path(&output.path).with_extension("part"));
    let mut file = File::open(whole)?;
    file.seek(SeekFrom::Start(start))?;
    io::copy(&mut file.take(end.saturating_sub(start)), &mut File::create(&part)?)?;
    fs::remove_file(whole)?;
    let bounds = [vec![0; partition + 1], vec![end.saturating_sub(start)]].concat();
    Ok(MapOutput { path: path_bytes(part), bounds, ..output })
}
