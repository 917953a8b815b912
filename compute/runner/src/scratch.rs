//! Keeping jobs from filling a volume.
//!
//! *Scratch space* is all that jobs have in a volume's `jobs/`: the attempts' files, the maps'
//! output and the cache of shipped files. It may take a share of the room that replicas have left.
//! File system quotas would need root and set-up, so the runner watches instead. It reads the free
//! space many times a second, which is cheap, and walks the files only if they could be over the
//! limit.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_executor::executor::Executor;
use keelfs_executor::live_attempt::LiveAttempt;
use keelfs_executor::scratch_limit::{FILE_BYTES_MIN, ScratchLimit, free_bytes};
use keelfs_job_protocol::wire::AttemptId;
use keelfs_net::threads::blocking;
use keelfs_sandbox::processes;
use tokio::sync::watch;

/// A job with less scratch space than this is never stopped for exceeding the limit.
const NEGLIGIBLE_BYTES: u64 = 1 << 20;
/// A task can write a few GiB a second into the page cache, so the last GiB is watched closely.
const CLOSE_BYTES: u64 = 1 << 30;
const CLOSE_INTERVAL: Duration = Duration::from_millis(10);
const INTERVAL: Duration = Duration::from_millis(100);
/// The time between walks while the free space shows no need for one. The free space can mislead,
/// as when replicas are deleted as fast as a task writes.
const WALK_INTERVAL: Duration = Duration::from_secs(5);

/// The attempts that have a slot.
pub(crate) type Attempts = BTreeMap<AttemptId, Arc<LiveAttempt>>;

/// What a walk has found on one volume.
#[derive(Default)]
struct ScratchUsage {
    /// The bytes under each name in `jobs/`.
    entries: HashMap<String, u64>,
    /// The part of `entries` that comes from counting each small file as [`FILE_BYTES_MIN`].
    surcharge: u64,
    free: u64,
}

impl ScratchUsage {
    fn measure(dir: &Path, attempts: &Attempts) -> io::Result<ScratchUsage> {
        let (mut entries, mut seen, mut surcharge) = (HashMap::new(), HashSet::new(), 0);
        let mut size = |found: Metadata| {
            if found.nlink() != 1 && !seen.insert(found.ino()) {
                return 0;
            }
            let taken = found.blocks() * 512;
            surcharge += FILE_BYTES_MIN.saturating_sub(taken);
            taken.max(FILE_BYTES_MIN)
        };
        let mut names = Vec::from_iter(fs::read_dir(dir)?.flatten().map(|entry| entry.file_name()));
        // A shipped file counts for the cache, and not for the attempts that have links to it.
        names.sort_by_key(|name| name != "cache");
        for name in names {
            let files = walkdir::WalkDir::new(dir.join(&name)).follow_root_links(false);
            let files = files.into_iter().flatten().filter_map(|file| file.metadata().ok());
            entries.insert(name.to_string_lossy().into_owned(), files.map(&mut size).sum());
        }
        for (id, live) in attempts {
            let Some(root) = *live.process.lock() else { continue };
            let unlinked = processes::unlinked_files(root, dir).into_iter().map(&mut size);
            *entries.entry(id.to_string()).or_default() += unlinked.sum::<u64>();
        }
        Ok(ScratchUsage { entries, surcharge, free: free_bytes(dir)? })
    }

    fn used(&self) -> u64 {
        self.entries.values().sum()
    }

    fn allowed(&self, limit: ScratchLimit) -> u64 {
        limit.bytes(self.used() - self.surcharge, self.free)
    }

    fn of_attempt(&self, id: &AttemptId) -> u64 {
        self.entries.get(&id.to_string()).copied().unwrap_or(0)
    }

    /// The bytes of the attempt's whole job, including the output of its finished maps.
    fn of_job(&self, id: &AttemptId) -> u64 {
        let prefix = format!("attempt_{}_", id.job.trim_start_matches("job_"));
        self.entries
            .iter()
            .filter(|(name, _)| name.starts_with(&prefix))
            .map(|(_, size)| size)
            .sum()
    }

    /// The attempt to stop if jobs are over the limit: the largest attempt of the largest job. The
    /// space of attempts that are `leaving` counts as freed already.
    fn culprit<'a>(
        &self,
        limit: ScratchLimit,
        staying: &[&'a AttemptId],
        leaving: &[&AttemptId],
    ) -> Option<&'a AttemptId> {
        let freed: u64 = leaving.iter().map(|id| self.of_attempt(id)).sum();
        if self.used() - freed <= self.allowed(limit) {
            return None;
        }
        let suspects = staying.iter().map(|id| (self.of_job(id), self.of_attempt(id), *id));
        suspects.max().filter(|(of_job, ..)| *of_job > NEGLIGIBLE_BYTES).map(|(.., id)| id)
    }
}

/// Stops attempts that take too much of the volume whose `jobs/` is `dir`. It never returns.
pub(crate) async fn watch_volume(
    executor: &Arc<Executor>,
    dir: PathBuf,
    limit: ScratchLimit,
    mut attempts: watch::Receiver<Attempts>,
) {
    let (mut usage, mut next_walk, mut had_room) = (ScratchUsage::default(), Instant::now(), false);
    while attempts.wait_for(|running| !running.is_empty()).await.is_ok() {
        let (own, mut pause) = (dir.clone(), INTERVAL);
        // The health check reports a volume that fails.
        if let Ok(free) = blocking(move || free_bytes(&own)).await {
            // At worst, all that has been taken since the last walk is scratch space.
            let at_worst = usage.used() + usage.free.saturating_sub(free);
            let spare = limit.bytes(at_worst - usage.surcharge, free).saturating_sub(at_worst);
            pause = if spare < CLOSE_BYTES { CLOSE_INTERVAL } else { INTERVAL };
            let has_run_out = had_room && free < limit.last_bytes();
            had_room |= free >= limit.last_bytes();
            if spare == 0 || has_run_out || Instant::now() >= next_walk {
                let (began, running) = (Instant::now(), attempts.borrow().clone());
                let (executor, own) = (executor.clone(), dir.clone());
                let enforced =
                    blocking(move || enforce(&executor, own, limit, &running, has_run_out));
                if let Ok((found, has_culprit)) = enforced.await {
                    // What a task wrote during the walk may be missing from it, and must still
                    // count.
                    usage = ScratchUsage { free: free.max(found.free), ..found };
                    // Attempts that start on a volume which others have filled are left to run.
                    had_room &= has_culprit || !has_run_out;
                }
                next_walk = Instant::now() + WALK_INTERVAL.max(20 * began.elapsed());
                pause = pause.max(began.elapsed());
            }
        }
        tokio::time::sleep(pause).await;
    }
}

/// Measures the volume, and stops attempts if it is too full. Also returns whether some attempt is
/// about to free space.
fn enforce(
    executor: &Executor,
    dir: PathBuf,
    limit: ScratchLimit,
    attempts: &Attempts,
    has_run_out: bool,
) -> io::Result<(ScratchUsage, bool)> {
    let mut usage = ScratchUsage::measure(&dir, attempts)?;
    let is_over = usage.used() > usage.allowed(limit);
    if is_over && dir == executor.dirs[0] && executor.cache.evict_unused() {
        usage = ScratchUsage::measure(&dir, attempts)?;
    }
    let (leaving, staying): (Vec<_>, Vec<_>) =
        attempts.keys().partition(|id| attempts[*id].is_ending());
    let (culprit, volume) = (usage.culprit(limit, &staying, &leaving), dir.display());
    if let Some(id) = culprit {
        let [own, all, most] =
            [usage.of_job(id), usage.used(), usage.allowed(limit)].map(|bytes| bytes >> 20);
        attempts[id].evict(format!(
            "its job used {own} MiB of scratch space in {volume}, where all jobs had {all} MiB and \
             may have {most} MiB (task_scratch_percent)"
        ));
    }
    let frees_space = culprit.is_some() || !leaving.is_empty();
    if has_run_out && !frees_space && usage.free < limit.last_bytes() {
        for id in staying {
            attempts[id].evict(format!("the disk of its scratch space in {volume} is full"));
        }
    }
    Ok((usage, frees_space))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const LIMIT: ScratchLimit = ScratchLimit { reserved_bytes: 100 * MIB, percent: 75 };

    #[test]
    fn jobs_get_a_share_of_the_room_and_never_over_half_of_the_reserve() {
        for (used, free, most) in [(0, 500, 300), (300, 200, 300), (0, 100, 50), (10, 10, 10)] {
            assert_eq!(LIMIT.bytes(used * MIB, free * MIB), most * MIB, "{used} and {free}");
        }
    }

    #[test]
    fn the_job_with_the_most_loses_its_largest_attempt() {
        let id = |job: &str, task| AttemptId { job: job.into(), task, ..AttemptId::default() };
        let [small, large, other] = [id("job_1_0001", 0), id("job_1_0001", 1), id("job_1_0002", 0)];
        let output = format!("{}.out", id("job_1_0001", 2));
        let sizes =
            [(&small, 10), (&large, 50), (&other, 100)].map(|(id, mib)| (id.to_string(), mib));
        let entries = sizes.into_iter().chain([(output, 150)]).map(|(name, mib)| (name, mib * MIB));
        let mut usage = ScratchUsage { entries: entries.collect(), surcharge: 0, free: 190 * MIB };
        assert_eq!(usage.culprit(LIMIT, &[&small, &large, &other], &[]), Some(&large));
        assert_eq!(usage.culprit(LIMIT, &[&small, &other], &[&large]), None);
        usage.free += 100 * MIB;
        assert_eq!(usage.culprit(LIMIT, &[&small, &large, &other], &[]), None);
    }
}
