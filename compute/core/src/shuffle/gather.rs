//! The reduce side: fetching a partition from every map as they finish, and merging meanwhile.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use keelfs_client::blocking::Client;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::ids::input_share;
use keelfs_job_protocol::link::Link;
use keelfs_job_protocol::wire::{LostOutput, OutputPlace, OutputsWanted};
use parking_lot::Mutex;

use super::fetch::{Budget, Failure, Fetcher, Share};
use super::run::BLOCK_BYTES;
use super::{Run, Spiller};
use crate::task::Task;

/// The first try may meet an idle connection that has been closed.
const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(100);

/// What the threads share. They are not waited for: the process ends with the task.
struct Shared {
    client: Client,
    link: Link,
    /// For each map.
    has: Vec<AtomicBool>,
    wanted: Mutex<mpsc::Receiver<OutputPlace>>,
    /// By map, where an output was that could not be had.
    lost: Mutex<HashMap<usize, String>>,
}

enum News {
    Fetched(OutputPlace, Run, Option<Share>),
    /// The scheduler still answers, so waiting is no fault of this task.
    Waiting,
}

/// Returns runs that hold the task's whole partition, of which few enough for one merge are files,
/// and the fingerprint of the outputs that they came from.
pub(crate) fn gather(task: &Task, spiller: &mut Spiller<'_>) -> Result<(Vec<Run>, u64)> {
    let (maps, budget) = (task.spec().maps as usize, Budget::new(task.tuning.shuffle_bytes));
    let (shared, news) = start_threads(task, &budget, spiller);
    let (mut in_memory, mut shares, mut on_disk) = (Vec::new(), Vec::new(), Vec::new());
    let (mut count, mut fingerprint) = (0, 0u64);
    while count < maps {
        task.note_activity();
        let News::Fetched(place, run, share) = news.recv()?? else { continue };
        let map = place.attempt.map_or(0, |attempt| attempt.task);
        // A map that was run again has two outputs.
        if shared.has[map as usize].swap(true, Ordering::Relaxed) {
            continue;
        }
        count += 1;
        fingerprint = fingerprint.wrapping_add(input_share(map, place.fingerprint));
        task.set_progress(count as f32 / maps as f32 / 2.0);
        match share {
            _ if run.bytes() == 0 => {}
            None => on_disk.push(run),
            // Its share does not cover the buffer that a merge would need for it.
            Some(_) if run.largest_block > 2 * BLOCK_BYTES as u64 => {
                on_disk.push(spiller.merge(&[run])?)
            }
            Some(share) => {
                in_memory.push(run);
                shares.push(share);
            }
        }
        let held: u64 = shares.iter().map(|share| share.bytes).sum();
        if count < maps && held > budget.bytes / 3 * 2 {
            on_disk.push(spiller.merge(&std::mem::take(&mut in_memory))?);
            shares.clear();
        }
        if on_disk.len() == 2 * spiller.factor - 1 {
            spiller.merge_down(&mut on_disk, spiller.factor)?;
        }
    }
    spiller.merge_down(&mut on_disk, spiller.factor)?;
    Ok((on_disk.into_iter().chain(in_memory).collect(), fingerprint))
}

fn start_threads(
    task: &Task,
    budget: &Arc<Budget>,
    spiller: &Spiller<'_>,
) -> (Arc<Shared>, mpsc::Receiver<Result<News>>) {
    let ((want, wanted), (tell, news)) = (mpsc::channel(), mpsc::channel());
    let shared = Arc::new(Shared {
        client: task.client().clone(),
        link: Link::new(task.config.clone()),
        has: (0..task.spec().maps).map(|_| AtomicBool::new(false)).collect(),
        wanted: Mutex::new(wanted),
        lost: Mutex::default(),
    });
    for _ in 0..task.tuning.fetchers.min(shared.has.len()) {
        let mut fetcher = Fetcher {
            transport: keelfs_client_core::config::transport(&task.config).clone(),
            partition: task.index(),
            job_key: task.launch.job_key.clone(),
            budget: budget.clone(),
            scratch: spiller.scratch.clone(),
            fetched: task.own_counter("shuffled bytes"),
            connection: None,
        };
        let (shared, tell) = (shared.clone(), tell.clone());
        thread::spawn(move || {
            while let Some(place) = shared.next_wanted() {
                let news = shared.fetch(&mut fetcher, place).transpose();
                if news.is_some_and(|news| tell.send(news).is_err()) {
                    return;
                }
            }
        });
    }
    let (watcher, mut from) =
        (shared.clone(), OutputsWanted { job: task.attempt.job.clone(), ..Default::default() });
    thread::spawn(move || {
        while tell.send(watcher.ask(&mut from, &want).map(|()| News::Waiting)).is_ok() {}
    });
    (shared, news)
}

impl Shared {
    fn next_wanted(&self) -> Option<OutputPlace> {
        self.wanted.lock().recv().ok()
    }

    fn ask(&self, from: &mut OutputsWanted, want: &mpsc::Sender<OutputPlace>) -> Result<()> {
        let list = self.client.block_on(async |_| self.link.map_outputs(from.clone()).await)?;
        (from.from, from.incarnation) = (list.next, list.incarnation);
        Ok(list.outputs.into_iter().try_for_each(|place| want.send(place))?)
    }

    /// An output that cannot be had is reported. The scheduler then names another in time.
    fn fetch(&self, fetcher: &mut Fetcher, place: OutputPlace) -> Result<Option<News>> {
        let map = place.attempt.as_ref().map_or(0, |attempt| attempt.task as usize);
        for tries in 1.. {
            if self.has[map].load(Ordering::Relaxed) {
                break;
            }
            match fetcher.fetch(&place) {
                Ok((run, share)) => return Ok(Some(News::Fetched(place, run, share))),
                Err(Failure::Ours(error)) => {
                    return Err(format!("store map output: {error}").into());
                }
                Err(Failure::Theirs(_)) if tries < TRIES => thread::sleep(PAUSE * (tries - 1)),
                Err(Failure::Theirs(error)) => {
                    let cause =
                        format!("its output cannot be fetched from {}: {error}", place.address);
                    let earlier = self.lost.lock().insert(map, place.address.clone());
                    if earlier.is_some_and(|earlier| earlier != place.address) {
                        return Err(format!(
                            "two nodes are out of this one's reach; of map {map}, {cause}"
                        )
                        .into());
                    }
                    let lost = LostOutput { attempt: place.attempt, cause };
                    self.client.block_on(async |_| self.link.report_lost(lost).await)?;
                    break;
                }
            }
        }
        Ok(None)
    }
}
