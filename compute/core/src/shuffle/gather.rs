//! The reduce side: fetching a partition from every map as they finish, and merging meanwhile.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use keelfs_client::blocking::Client;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::ids::input_fingerprint_term;
use keelfs_job_protocol::link::SchedulerLink;
use keelfs_job_protocol::wire::{LostOutput, MapOutputLocation, OutputsWanted};
use parking_lot::Mutex;

use super::fetch::{FetchError, Fetcher, MemoryBudget, Reservation};
use super::run::BLOCK_BYTES;
use super::{SortedRun, Spiller};
use crate::task::Task;

/// A fetch is tried several times, since the first try may use an idle connection that the other
/// end has closed.
const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(100);

/// What the fetching threads share with the thread that polls the scheduler. Nothing waits for
/// these threads, since the process ends with the task.
struct FetchState {
    client: Client,
    link: SchedulerLink,
    /// For each map, whether the task has taken its segment.
    has: Vec<AtomicBool>,
    /// The outputs that the scheduler has named and no thread has started to fetch.
    wanted: Mutex<mpsc::Receiver<MapOutputLocation>>,
    /// For each map whose output could not be fetched, the address that was tried.
    lost: Mutex<HashMap<usize, String>>,
}

enum FetchEvent {
    Fetched(MapOutputLocation, SortedRun, Option<Reservation>),
    /// The scheduler still answers, so waiting is no fault of this task.
    Waiting,
}

/// Fetches the task's partition from every map. Returns runs that one merge can read together, and
/// the combined fingerprint of the outputs that they came from.
pub(crate) fn gather(task: &Task, spiller: &mut Spiller<'_>) -> Result<(Vec<SortedRun>, u64)> {
    let (maps, budget) = (task.spec().maps as usize, MemoryBudget::new(task.tuning.shuffle_bytes));
    let (state, events) = start_threads(task, &budget, spiller);
    let (mut in_memory, mut reservations, mut on_disk) = (Vec::new(), Vec::new(), Vec::new());
    let (mut count, mut fingerprint) = (0, 0u64);
    while count < maps {
        task.note_activity();
        let FetchEvent::Fetched(place, run, reservation) = events.recv()?? else { continue };
        let map = place.attempt.map_or(0, |attempt| attempt.task);
        // A map that was run again has two outputs, and only the first to arrive counts.
        if state.has[map as usize].swap(true, Ordering::Relaxed) {
            continue;
        }
        count += 1;
        fingerprint = fingerprint.wrapping_add(input_fingerprint_term(map, place.fingerprint));
        task.set_progress(count as f32 / maps as f32 / 2.0);
        match reservation {
            _ if run.bytes() == 0 => {}
            None => on_disk.push(run),
            // The segment has a huge record, and its reservation does not cover the buffer that the
            // last merge would need for that.
            Some(_) if run.largest_block > 2 * BLOCK_BYTES as u64 => {
                on_disk.push(spiller.merge(&[run])?)
            }
            Some(reservation) => {
                in_memory.push(run);
                reservations.push(reservation);
            }
        }
        let held: u64 = reservations.iter().map(|reservation| reservation.bytes).sum();
        if count < maps && held > budget.bytes / 3 * 2 {
            on_disk.push(spiller.merge(&std::mem::take(&mut in_memory))?);
            reservations.clear();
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
    budget: &Arc<MemoryBudget>,
    spiller: &Spiller<'_>,
) -> (Arc<FetchState>, mpsc::Receiver<Result<FetchEvent>>) {
    let ((want, wanted), (sender, events)) = (mpsc::channel(), mpsc::channel());
    let state = Arc::new(FetchState {
        client: task.client().clone(),
        link: SchedulerLink::new(task.config.clone()),
        has: (0..task.spec().maps).map(|_| AtomicBool::new(false)).collect(),
        wanted: Mutex::new(wanted),
        lost: Mutex::default(),
    });
    for _ in 0..task.tuning.fetchers.min(state.has.len()) {
        let mut fetcher = Fetcher {
            transport: keelfs_client_core::config::transport(&task.config).clone(),
            partition: task.index(),
            job_key: task.launch.job_key.clone(),
            budget: budget.clone(),
            scratch: spiller.scratch.clone(),
            fetched: task.own_counter("shuffled bytes"),
            connection: None,
        };
        let (state, sender) = (state.clone(), sender.clone());
        thread::spawn(move || {
            while let Some(place) = state.next_wanted() {
                let event = state.fetch(&mut fetcher, place).transpose();
                if event.is_some_and(|event| sender.send(event).is_err()) {
                    return;
                }
            }
        });
    }
    let (watcher, mut from) =
        (state.clone(), OutputsWanted { job: task.attempt.job.clone(), ..Default::default() });
    thread::spawn(move || {
        while sender.send(watcher.ask(&mut from, &want).map(|()| FetchEvent::Waiting)).is_ok() {}
    });
    (state, events)
}

impl FetchState {
    fn next_wanted(&self) -> Option<MapOutputLocation> {
        self.wanted.lock().recv().ok()
    }

    /// Asks the scheduler for the outputs after `from`, and queues them for the fetching threads.
    fn ask(&self, from: &mut OutputsWanted, want: &mpsc::Sender<MapOutputLocation>) -> Result<()> {
        let list = self.client.block_on(async |_| self.link.map_outputs(from.clone()).await)?;
        (from.from, from.incarnation) = (list.next, list.incarnation);
        Ok(list.outputs.into_iter().try_for_each(|place| want.send(place))?)
    }

    /// Fetches one output, unless the task has that map's segment already. An output that cannot be
    /// fetched is reported to the scheduler, which later names another. If the same map's output is
    /// then out of reach on a second node, this node is the likelier cause, and the attempt fails.
    fn fetch(&self, fetcher: &mut Fetcher, place: MapOutputLocation) -> Result<Option<FetchEvent>> {
        let map = place.attempt.as_ref().map_or(0, |attempt| attempt.task as usize);
        for tries in 1.. {
            if self.has[map].load(Ordering::Relaxed) {
                break;
            }
            match fetcher.fetch(&place) {
                Ok((run, reservation)) => {
                    return Ok(Some(FetchEvent::Fetched(place, run, reservation)));
                }
                Err(FetchError::Local(error)) => {
                    return Err(format!("store map output: {error}").into());
                }
                Err(FetchError::Remote(_)) if tries < TRIES => thread::sleep(PAUSE * (tries - 1)),
                Err(FetchError::Remote(error)) => {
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
