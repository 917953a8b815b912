//! The state machine with thousands of simulated runners. `--nocapture` shows the figures.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use keelfs_job_protocol::wire::{
    AttemptId, AttemptResult, Load, Locality, NodeLocation, Outcome, RunnerHeartbeat,
    RunnerResources, RunningAttempt, Split, State,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::config::{Queue, SchedulerConfig};
use crate::state::SchedulerState;
use crate::step_count::STEPS;
use crate::tests::{job_of, record};

const RUNNERS_PER_RACK: usize = 40;
const SLOTS: u32 = 2;
const TASKS_PER_RUNNER: usize = 50;
const WEIGHTS: [u32; 3] = [1, 2, 5];
const JOBS_PER_QUEUE: usize = 2;
/// One runner in so many takes five times as long.
const SLOW_EVERY: usize = 100;

#[derive(Debug)]
struct Figures {
    /// The shares of the winning maps that ran on their input's node, and in its rack.
    node_local: f64,
    rack_local: f64,
    /// Each queue's share of the busy slots, while all had tasks waiting.
    shares: [f64; 3],
    /// The share of all slots that were busy, over the same time.
    busy: f64,
    steps_per_heartbeat: f64,
    backups: u32,
}

fn place(runner: usize) -> NodeLocation {
    NodeLocation { host: runner.to_string(), rack: (runner / RUNNERS_PER_RACK).to_string() }
}

/// One replica anywhere, and two in one other rack.
fn split(runners: usize, random: &mut StdRng) -> Split {
    let (first, racks) = (random.random_range(0..runners), runners / RUNNERS_PER_RACK);
    let rack = (first / RUNNERS_PER_RACK + random.random_range(1..racks)) % racks;
    let others = rand::seq::index::sample(random, RUNNERS_PER_RACK, 2)
        .into_iter()
        .map(|at| rack * RUNNERS_PER_RACK + at);
    Split { places: others.chain([first]).map(place).collect(), pieces: Vec::new() }
}

fn simulate(runners: usize, seed: u64) -> Figures {
    let (mut random, start, mut config) =
        (StdRng::seed_from_u64(seed), Instant::now(), SchedulerConfig::default());
    config
        .queues
        .extend(WEIGHTS.map(|weight| (weight.to_string(), Queue::new(Some(weight), None, None))));
    let mut state = SchedulerState::new(config, 1);
    let machine = Some(RunnerResources {
        cpus: SLOTS,
        memory: 64 << 30,
        confines: true,
        ..RunnerResources::default()
    });
    let idle = |runner: usize| RunnerHeartbeat {
        address: runner.to_string(),
        machine: machine.clone(),
        ..RunnerHeartbeat::default()
    };
    (0..runners).for_each(|runner| {
        state.handle_heartbeat(
            &RunnerHeartbeat { sequence: 1, ..idle(runner) },
            place(runner),
            start,
        )
    });
    let (mut left, jobs) = (runners * TASKS_PER_RUNNER, WEIGHTS.len() * JOBS_PER_QUEUE);
    for number in 0..jobs {
        let splits =
            Vec::from_iter((0..left / (jobs - number)).map(|_| split(runners, &mut random)));
        left -= splits.len();
        let queue = format!("mapreduce.job.queuename={}", WEIGHTS[number % WEIGHTS.len()]);
        state.add(job_of(&record(&number.to_string(), splits, 0, &queue), start));
    }

    // Each runner's attempts with their starts and ends, and each runner's next heartbeat, in ms.
    let mut attempts: Vec<Vec<(AttemptId, u64, u64)>> = vec![Vec::new(); runners];
    let mut due = BinaryHeap::from_iter(
        (0..runners).map(|runner| Reverse((random.random_range(0..1000), runner))),
    );
    let (mut heartbeats, mut steps, mut next_tick, mut used, mut samples) = (1, 0, 0, [0u32; 3], 0);
    while state.jobs().any(|job| job.verdict().is_none()) {
        let Reverse((ms, runner)) = due.pop().unwrap();
        let now = start + Duration::from_millis(ms);
        if ms >= next_tick {
            next_tick = ms + 1000;
            state.tick(now);
            let of = |queue: usize| state.jobs().skip(queue).step_by(WEIGHTS.len());
            if ms > 2000
                && (0..WEIGHTS.len())
                    .all(|queue| of(queue).any(|job| job.waiting_maps.len() > runners))
            {
                (0..WEIGHTS.len()).for_each(|queue| {
                    used[queue] += of(queue).map(|job| job.counts[0].running).sum::<u32>()
                });
                samples += 1;
            }
        }
        heartbeats += 1;
        let (own, mut load) = (&mut attempts[runner], Load::default());
        let ended = own
            .extract_if(.., |(_, _, end)| *end <= ms)
            .map(|(id, ..)| AttemptResult { id: Some(id), ..AttemptResult::default() })
            .collect();
        let reported = |(id, from, to): &(AttemptId, u64, u64)| {
            load.add(false, 1 << 30);
            let progress = (ms - from) as f32 / (to - from) as f32;
            RunningAttempt {
                id: Some(id.clone()),
                progress,
                activity: Some(ms),
                ..RunningAttempt::default()
            }
        };
        let running = own.iter().map(reported).collect();
        let heartbeat = RunnerHeartbeat {
            sequence: heartbeats,
            ended,
            running,
            load: Some(load),
            ..idle(runner)
        };
        let before = STEPS.get();
        state.handle_heartbeat(&heartbeat, place(runner), now);
        let orders = state.orders(&heartbeat, now).unwrap();
        steps += STEPS.get() - before;

        own.retain(|(id, ..)| !orders.kills.contains(id));
        for id in orders.launches.into_iter().flat_map(|launch| launch.id) {
            let slowness = if runner % SLOW_EVERY == 0 { 5 } else { 1 };
            own.push((id, ms, ms + slowness * random.random_range(4000..6000)));
        }
        let held = ms + state.hold_time(Duration::from_secs(1)).as_millis() as u64;
        due.push(Reverse((own.iter().map(|(.., end)| *end).fold(held, u64::min), runner)));
    }

    assert!(state.jobs().all(|job| matches!(job.verdict(), Some((State::Succeeded, _)))));
    let past = state.jobs().flat_map(|job| job.past_attempts().attempts);
    let won = Vec::from_iter(
        past.filter(|past| past.outcome() == Outcome::Succeeded).map(|past| past.locality()),
    );
    assert_eq!(won.len(), runners * TASKS_PER_RUNNER);
    let share =
        |locality| won.iter().filter(|one| **one == locality).count() as f64 / won.len() as f64;
    let total = f64::from(used.iter().sum::<u32>());
    Figures {
        node_local: share(Locality::Node),
        rack_local: share(Locality::Rack),
        shares: used.map(|slots| f64::from(slots) / total),
        busy: total / f64::from(samples * SLOTS) / runners as f64,
        steps_per_heartbeat: steps as f64 / heartbeats as f64,
        backups: state.jobs().map(|job| job.counts[0].speculative_attempts).sum(),
    }
}

#[test]
fn two_thousand_runners_get_local_work_in_fair_shares_at_a_constant_cost() {
    let (small, large) = (simulate(200, 1), simulate(2000, 2));
    println!("200 runners, 10,000 tasks: {small:.3?}\n2,000 runners, 100,000 tasks: {large:.3?}");
    for figures in [&small, &large] {
        assert!(figures.node_local > 0.95 && figures.node_local + figures.rack_local > 0.99);
        let fair = WEIGHTS.map(|weight| f64::from(weight) / f64::from(WEIGHTS.iter().sum::<u32>()));
        assert!(figures.shares.iter().zip(fair).all(|(share, fair)| (share - fair).abs() < 0.02));
        assert!(figures.busy > 0.95 && (1..500).contains(&figures.backups));
    }
    // A heartbeat in the large cluster covers four times as long, and so has more news.
    assert!(
        large.steps_per_heartbeat < 2.0 * small.steps_per_heartbeat
            && large.steps_per_heartbeat < 50.0
    );
}
