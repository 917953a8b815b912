//! Tests of the state machine, with hand-written heartbeats and a clock that jumps.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use keelfs_job_protocol::properties::Properties;
use keelfs_job_protocol::tuning::JobSettings;
use keelfs_job_protocol::wire::{
    AttemptId, AttemptResult, Count, JobRecord, Load, NodeLocation, RunnerHeartbeat, RunnerOrders,
    RunnerResources, RunningAttempt, Spec, Split, State,
};

use crate::config::{PolicyName, Queue, SchedulerConfig};
use crate::job::Job;
use crate::state::SchedulerState;

const SECOND: Duration = Duration::from_secs(1);
const GIB: u64 = 1 << 30;

/// Runners are named for their hosts, and `a1` and `a2` share a rack.
struct TestCluster {
    state: SchedulerState,
    now: Instant,
    /// Each runner's next heartbeat. By default a runner has one map slot and one reduce slot.
    runners: BTreeMap<&'static str, RunnerHeartbeat>,
    records: Vec<JobRecord>,
}

fn place(host: &str) -> NodeLocation {
    NodeLocation { host: host.into(), rack: host[..1].into() }
}

fn names(ids: impl IntoIterator<Item = AttemptId>) -> String {
    let name = |id: AttemptId| {
        format!("{}{}{}.{}", id.job, if id.reduce { 'r' } else { 'm' }, id.task, id.number)
    };
    ids.into_iter().map(name).collect::<Vec<_>>().join(" ")
}

fn launched(orders: RunnerOrders) -> String {
    names(orders.launches.into_iter().filter_map(|launch| launch.id))
}

pub(crate) fn job_of(record: &JobRecord, now: Instant) -> Job {
    let properties = Properties(record.spec.clone().unwrap_or_default().properties);
    Job::new(record.clone(), JobSettings::of(&properties).unwrap(), (now, record.submitted_ms))
}

/// `settings` are assignments with spaces between them.
pub(crate) fn record(id: &str, splits: Vec<Split>, reduces: u32, settings: &str) -> JobRecord {
    let mut properties = Properties::default();
    settings
        .split_whitespace()
        .flat_map(|word| word.split_once('='))
        .for_each(|(key, value)| properties.set(key, value));
    let spec = Some(Spec { reduces, properties: properties.0, ..Spec::default() });
    JobRecord { id: id.into(), spec, splits, ..JobRecord::default() }
}

impl TestCluster {
    /// A cluster with one job, whose id is empty. `maps` has the host of each map's input.
    fn new(runners: &[&'static str], maps: &[&str], reduces: u32) -> TestCluster {
        TestCluster::idle(runners, SchedulerConfig::default()).with("", maps, reduces, "")
    }

    fn idle(runners: &[&'static str], config: SchedulerConfig) -> TestCluster {
        let machine = Some(RunnerResources {
            cpus: 1,
            memory: 2 * GIB,
            confines: true,
            ..RunnerResources::default()
        });
        let heartbeat = |name: &str| RunnerHeartbeat {
            address: name.into(),
            machine: machine.clone(),
            ..RunnerHeartbeat::default()
        };
        let runners = runners.iter().map(|name| (*name, heartbeat(name))).collect();
        let mut cluster = TestCluster {
            state: SchedulerState::new(config, 1),
            now: Instant::now(),
            runners,
            records: Vec::new(),
        };
        cluster.pass(0);
        cluster
    }

    fn with(mut self, id: &str, maps: &[&str], reduces: u32, settings: &str) -> TestCluster {
        let splits =
            maps.iter().map(|host| Split { places: vec![place(host)], pieces: vec![] }).collect();
        let settings = format!("mapred.reduce.slowstart.completed.maps=0.5 {settings}");
        let record = JobRecord {
            submitted_ms: self.records.len() as u64,
            ..record(id, splits, reduces, &settings)
        };
        self.state.add(job_of(&record, self.now));
        self.records.push(record);
        self
    }

    fn runner(&mut self, name: &str) -> &mut RunnerHeartbeat {
        self.runners.get_mut(name).unwrap()
    }

    fn machine(&mut self, name: &str) -> &mut RunnerResources {
        self.runner(name).machine.as_mut().unwrap()
    }

    /// Reports what a runner has, without asking for orders.
    fn report(&mut self, runner: &'static str, ended: Vec<AttemptResult>) -> RunnerHeartbeat {
        let heartbeat = self.runner(runner);
        heartbeat.sequence += 1;
        heartbeat.running.retain(|reported| !ended.iter().any(|ended| ended.id == reported.id));
        let mut load = Load::default();
        heartbeat
            .running
            .iter()
            .flat_map(|reported| &reported.id)
            .for_each(|id| load.add(id.reduce, GIB));
        let heartbeat = RunnerHeartbeat { ended, load: Some(load), ..heartbeat.clone() };
        self.state.handle_heartbeat(&heartbeat, place(runner), self.now);
        heartbeat
    }

    fn heartbeat(&mut self, runner: &'static str, ended: Vec<AttemptResult>) -> RunnerOrders {
        let heartbeat = self.report(runner, ended);
        let (orders, own) = (
            self.state.orders(&heartbeat, self.now).unwrap(),
            self.runners.get_mut(runner).unwrap(),
        );
        own.scheduler = self.state.identity();
        own.running.retain(|reported| {
            !reported
                .id
                .as_ref()
                .is_some_and(|id| orders.kills.contains(id) || orders.job_kills.contains(&id.job))
        });
        for id in orders.launches.iter().map(|launch| launch.id.clone()) {
            own.jobs
                .extend(id.as_ref().map(|id| id.job.clone()).filter(|job| !own.jobs.contains(job)));
            own.running.push(RunningAttempt { id, activity: Some(0), ..Default::default() });
        }
        orders
    }

    /// Lets time pass, in which every runner sends a heartbeat.
    fn pass(&mut self, seconds: u32) {
        self.now += seconds * SECOND;
        Vec::from_iter(self.runners.keys().copied())
            .into_iter()
            .for_each(|name| drop(self.report(name, vec![])));
        self.state.tick(self.now);
    }

    /// The attempts that a heartbeat gets.
    fn ask(&mut self, runner: &'static str) -> String {
        launched(self.heartbeat(runner, vec![]))
    }

    fn ending(&mut self, runner: &'static str, reduce: bool, error: &str) -> AttemptResult {
        let id = self
            .runner(runner)
            .running
            .iter()
            .flat_map(|reported| &reported.id)
            .find(|id| id.reduce == reduce)
            .cloned();
        let counts = vec![Count { value: 1, ..Count::default() }];
        AttemptResult {
            id,
            error: error.into(),
            fatal: error == "fatal",
            counts,
            ..AttemptResult::default()
        }
    }

    /// Ends the runner's attempt of a kind, which counts 1, and returns the next that it gets.
    fn end(&mut self, runner: &'static str, reduce: bool, error: &str, fingerprint: u64) -> String {
        let ended = AttemptResult { fingerprint, ..self.ending(runner, reduce, error) };
        launched(self.heartbeat(runner, vec![ended]))
    }

    fn job(&mut self) -> &mut Job {
        self.state.job("").unwrap()
    }

    fn error(&mut self) -> String {
        self.job().verdict().cloned().unwrap().1
    }

    /// Runs a job of 12 maps to its end, and returns the hosts that it used. Attempts fail on
    /// `bad`.
    fn run_job(&mut self, bad: &[&str]) -> String {
        self.state.add(job_of(
            &record("", vec![Split::default(); 12], 0, "mapred.map.max.attempts=9"),
            self.now,
        ));
        let (all, mut used) = (Vec::from_iter(self.runners.keys().copied()), Vec::new());
        while self.job().verdict().is_none() {
            for runner in &all {
                self.ask(runner);
                if !self.runner(runner).running.is_empty() {
                    let ended = self.ending(
                        runner,
                        false,
                        if bad.contains(runner) { "no good" } else { "" },
                    );
                    self.report(runner, vec![ended]);
                    used.push(*runner);
                }
            }
        }
        self.state.remove("", self.now);
        used.sort();
        used.join(" ")
    }

    fn graylist(&self) -> Vec<String> {
        self.state
            .overview()
            .runners
            .into_iter()
            .filter(|runner| runner.graylisted)
            .map(|runner| runner.address)
            .collect()
    }
}

#[test]
fn a_map_waits_for_its_node_then_its_rack_and_then_goes_anywhere() {
    let mut cluster = TestCluster::new(&["a1", "a2", "b1"], &["c9", "a1", "a1", "a1"], 0);
    assert_eq!(cluster.ask("b1"), "m0.0", "no runner has this one's input");
    assert_eq!(
        [cluster.end("b1", false, "", 0), cluster.ask("a2"), cluster.ask("a1")],
        ["", "", "m1.0"]
    );
    cluster.now += 2 * SECOND;
    assert_eq!([cluster.ask("b1"), cluster.ask("a2")], ["", "m2.0"]);
    cluster.now += 2 * SECOND;
    assert_eq!(cluster.ask("b1"), "m3.0");
}

#[test]
fn reduces_start_after_their_share_of_maps() {
    let mut cluster = TestCluster::new(&["a1"], &["a1"; 4], 1);
    assert_eq!([cluster.ask("a1"), cluster.end("a1", false, "", 0)], ["m0.0", "m1.0"]);
    assert_eq!(cluster.end("a1", false, "", 0), "m2.0 r0.0");
}

#[test]
fn slots_follow_processors_and_memory() {
    let mut cluster = TestCluster::new(&["a1"], &["a1"; 9], 0);
    *cluster.machine("a1") =
        RunnerResources { cpus: 4, memory: 3 * GIB, confines: true, ..RunnerResources::default() };
    assert_eq!(cluster.ask("a1"), "m0.0 m1.0 m2.0");
    cluster.machine("a1").memory = 64 * GIB;
    assert_eq!(cluster.ask("a1"), "m3.0");

    let mut cluster = TestCluster::idle(&["a1"], SchedulerConfig::default()).with(
        "",
        &["a1"],
        0,
        "mapreduce.map.memory.mb=4096",
    );
    cluster.pass(31);
    assert!(cluster.error().contains("task_memory"));
}

#[test]
fn fifo_goes_by_priority_and_age_and_fair_by_the_queues_weights() {
    for (policy, expected) in [(PolicyName::Fifo, "CCCCAAAA"), (PolicyName::Fair, "CBBBCBBB")] {
        let mut config = SchedulerConfig { policy, ..SchedulerConfig::default() };
        config.queues.insert("big".into(), Queue::new(Some(3), None, None));
        let mut cluster = TestCluster::idle(&["a1"], config)
            .with("A", &["a1"; 9], 0, "")
            .with("B", &["a1"; 9], 0, "mapreduce.job.queuename=big")
            .with("C", &["a1"; 4], 0, "mapreduce.job.priority=HIGH");
        *cluster.machine("a1") = RunnerResources {
            cpus: 8,
            memory: 64 * GIB,
            confines: true,
            ..RunnerResources::default()
        };
        assert_eq!(
            String::from_iter(cluster.ask("a1").split(' ').map(|name| &name[..1])),
            expected
        );
    }
}

#[test]
fn a_failed_task_is_tried_elsewhere_up_to_its_limit_and_a_fatal_one_not_at_all() {
    let mut cluster = TestCluster::new(&["a1", "b1"], &["a1"], 0);
    assert_eq!([cluster.ask("a1"), cluster.end("a1", false, "no good", 0)], ["m0.0", ""]);
    cluster.now += 20 * SECOND;
    assert_eq!([cluster.ask("a1"), cluster.ask("b1")], ["", "m0.1"]);
    for next in ["m0.2", "m0.3", ""] {
        assert_eq!(cluster.end("b1", false, "no good", 0), next);
    }
    assert!(cluster.error().contains("4 times") && cluster.error().ends_with("on b1: no good"));

    let mut cluster = TestCluster::new(&["a1", "b1"], &["a1", "b1"], 0);
    assert_eq!(
        [cluster.ask("a1"), cluster.ask("b1"), cluster.end("a1", false, "fatal", 0)],
        ["m0.0", "m1.0", ""]
    );
    let orders = cluster.heartbeat("b1", vec![]);
    assert!(
        names(orders.kills) == "m1.0" && orders.job_kills.is_empty(),
        "the verdict is not stored yet"
    );
    cluster.job().settle();
    assert_eq!(cluster.heartbeat("b1", vec![]).job_kills, [""]);
}

#[test]
fn a_lost_reply_repeats_nothing() {
    let mut cluster = TestCluster::new(&["a1"], &["a1", "a1"], 0);
    assert_eq!(cluster.ask("a1"), "m0.0");
    cluster.runner("a1").running.clear();
    assert_eq!((cluster.ask("a1"), cluster.job().phase(false).failed_attempts), ("m0.1".into(), 0));

    // A runner repeats a success until the journal has stored it, and the success counts once.
    let ended = cluster.ending("a1", false, "");
    assert!((0..2).all(|_| cluster.heartbeat("a1", vec![ended.clone()]).commits.is_empty()));
    cluster.job().stored_entries = cluster.job().entries.len();
    assert_eq!(names(cluster.heartbeat("a1", vec![ended]).commits), "m0.1");
    assert_eq!(cluster.job().totals.to_wire()[0].value, 1);

    let late = RunnerHeartbeat { sequence: 1, running: vec![], ..cluster.runner("a1").clone() };
    cluster.state.handle_heartbeat(&late, place("a1"), cluster.now);
    assert!(cluster.state.orders(&late, cluster.now).is_none() && cluster.job().running.len() == 1);
}

#[test]
fn a_runner_that_was_given_up_is_reinitialised_and_its_success_does_not_count() {
    let mut cluster = TestCluster::new(&["a1", "b1"], &["a1"], 0);
    assert_eq!(cluster.ask("a1"), "m0.0");
    cluster.now += 31 * SECOND;
    cluster.ask("b1");
    cluster.state.tick(cluster.now);
    assert_eq!(cluster.ask("b1"), "m0.1");
    let ended = cluster.ending("a1", false, "");
    assert!(cluster.heartbeat("a1", vec![ended]).reinitialise);
    cluster.end("b1", false, "", 0);
    assert_eq!(
        (names(cluster.job().winners()), cluster.job().totals.to_wire()[0].value),
        ("m0.1".into(), 1)
    );
}

#[test]
fn an_attempt_that_never_starts_or_stands_still_expires() {
    for (activity, seconds, cause) in [(None, 601, "did not start"), (Some(0), 661, "no progress")]
    {
        let mut cluster = TestCluster::idle(&["a1"], SchedulerConfig::default()).with(
            "",
            &["a1"],
            0,
            "mapred.map.max.attempts=1",
        );
        cluster.ask("a1");
        cluster.runner("a1").running[0].activity = activity;
        cluster.pass(0);
        cluster.pass(seconds - 2);
        assert!(cluster.job().verdict().is_none());
        cluster.pass(2);
        assert!(cluster.error().contains(cause));
    }
}

#[test]
fn a_lost_output_is_made_again_and_reduces_restart_only_if_it_differs() {
    for (fingerprint, launched) in [(7, ""), (8, "r0.1")] {
        let mut cluster = TestCluster::new(&["a1"], &["a1"], 2);
        assert_eq!([cluster.ask("a1"), cluster.end("a1", false, "", 7)], ["m0.0", "r0.0"]);
        assert_eq!(cluster.end("a1", true, "", 0), "r1.0");
        let (lost, now) =
            (cluster.job().outputs_from(0, 9).0.remove(0).attempt.unwrap(), cluster.now);
        (0..2).for_each(|_| cluster.job().lose_output(&lost, "gone", now));
        assert_eq!(cluster.ask("a1"), "m0.1");
        cluster.end("a1", false, "", fingerprint);
        assert_eq!(cluster.ask("a1"), launched);
        let outputs =
            cluster.job().outputs_from(0, 9).0.into_iter().filter_map(|place| place.attempt);
        assert_eq!(
            (names(outputs), cluster.job().phase(false).failed_attempts),
            ("m0.1".into(), 1)
        );
    }
}

#[test]
fn a_map_whose_lost_output_was_not_needed_still_counts() {
    let mut cluster = TestCluster::new(&["a1"], &["a1"], 1);
    assert_eq!([cluster.ask("a1"), cluster.end("a1", false, "", 0)], ["m0.0", "r0.0"]);
    let now = cluster.now;
    cluster.job().lose_outputs_on("a1", None, now);
    cluster.end("a1", true, "", 0);
    assert_eq!(names(cluster.job().winners()), "m0.0 r0.0");
    assert_eq!(
        (cluster.job().totals.to_wire()[0].value, cluster.job().phase(false).succeeded),
        (2, 1)
    );
}

#[test]
fn what_a_dead_runner_has_committed_is_not_made_again() {
    for (reduces, expected) in [(0, ""), (1, "m0.1")] {
        let mut cluster = TestCluster::new(&["a1", "b1"], &["a1", "b1"], reduces);
        cluster.ask("b1");
        cluster.ask("a1");
        cluster.end("a1", false, "", 0);
        cluster.runners.remove("a1");
        cluster.pass(31);
        assert!(cluster.end("b1", false, "", 0).starts_with(expected));
        assert_eq!(cluster.job().verdict().is_some(), reduces == 0);
    }
}

#[test]
fn a_pause_of_the_scheduler_is_not_held_against_the_runners() {
    let mut cluster = TestCluster::new(&["a1"], &["a1"], 0);
    cluster.ask("a1");
    cluster.now += 700 * SECOND;
    cluster.state.resume_after_stall(cluster.now);
    cluster.state.tick(cluster.now);
    assert!(cluster.job().verdict().is_none() && cluster.job().running.len() == 1);
}

#[test]
fn a_job_with_no_runner_fails_in_time() {
    let mut cluster = TestCluster::new(&[], &["a1"], 0);
    cluster.pass(29);
    assert!(cluster.job().verdict().is_none());
    cluster.pass(2);
    assert_eq!(cluster.job().verdict().unwrap().0, State::Failed);
}

/// `a1` has been at a map for 40 s. `b1` has done one in 10 s, and `c1` in 40 s; two more took 10
/// s.
fn straggling(settings: &str, progress: f32) -> TestCluster {
    let mut cluster =
        TestCluster::idle(&["a1", "b1", "c1", "d1", "e1"], SchedulerConfig::default());
    cluster = cluster.with("", &["a1", "b1", "c1", "d1", "e1"], 0, settings);
    ["a1", "b1", "c1", "d1", "e1"].into_iter().for_each(|runner| drop(cluster.ask(runner)));
    cluster.now += 10 * SECOND;
    ["b1", "d1", "e1"].into_iter().for_each(|runner| drop(cluster.end(runner, false, "", 0)));
    cluster.now += 30 * SECOND;
    cluster.end("c1", false, "", 0);
    cluster.runner("a1").running[0].progress = progress;
    cluster.pass(0);
    cluster
}

#[test]
fn a_speculative_attempt_runs_only_on_a_fast_node_and_where_it_can_win() {
    let mut cluster = straggling("", 0.2);
    assert_eq!([cluster.ask("c1"), cluster.ask("b1"), cluster.ask("d1")], ["", "m0.1", ""]);
    cluster.end("b1", false, "", 0);
    assert_eq!(
        (cluster.job().phase(false).backups, cluster.job().totals.to_wire()[0].value),
        (1, 5)
    );
    assert!(names(cluster.job().winners()).starts_with("m0.1"));

    assert_eq!(straggling("", 0.8).ask("b1"), "", "it will end before a new attempt could");
    assert_eq!(straggling("mapreduce.map.speculative=false", 0.2).ask("b1"), "");
    let skipping = "mapreduce.map.skip.maxrecords=1 mapreduce.task.skip.start.attempts=0";
    assert_eq!(straggling(skipping, 0.2).ask("b1"), "");
}

#[test]
fn speculative_attempts_are_capped_and_the_last_to_end_comes_first() {
    let hosts = ["a1", "a2", "b1", "b2"];
    let mut cluster = TestCluster::new(&hosts, &hosts, 0);
    hosts.into_iter().for_each(|runner| drop(cluster.ask(runner)));
    cluster.now += 10 * SECOND;
    ["b1", "b2"].into_iter().for_each(|runner| drop(cluster.end(runner, false, "", 0)));
    (cluster.runner("a1").running[0].progress, cluster.runner("a2").running[0].progress) =
        (0.2, 0.1);
    cluster.pass(10);
    assert_eq!([cluster.ask("b1"), cluster.ask("b2")], ["m1.1", ""]);
    assert_eq!(cluster.end("b1", false, "", 0), "m0.1");
    assert_eq!(names(cluster.heartbeat("a2", vec![]).kills), "m1.0");
}

#[test]
fn a_speculative_attempt_whose_output_was_lost_counts_once_after_failover() {
    let mut cluster = TestCluster::new(&["a1", "b1"], &["a1", "b1"], 1);
    ["a1", "b1"].into_iter().for_each(|runner| drop(cluster.ask(runner)));
    cluster.now += 10 * SECOND;
    cluster.end("b1", false, "", 0);
    cluster.pass(20);
    assert!(cluster.ask("b1").starts_with("m0.1"));
    cluster.end("b1", false, "", 0);
    let (speculative, now) = (cluster.job().winners().remove(0), cluster.now);
    cluster.job().lose_output(&speculative, "gone", now);

    let mut resumed = job_of(&cluster.records[0], now);
    resumed.resume(vec![cluster.job().page()], now);
    for maps in [cluster.job().phase(false), resumed.phase(false)] {
        assert_eq!((maps.backups, maps.failed_attempts), (1, 1));
    }
}

#[test]
fn a_bad_node_is_blacklisted_by_each_job_and_then_graylisted_for_a_while() {
    let mut cluster = TestCluster::idle(&["a1", "b1", "c1"], SchedulerConfig::default());
    for _ in 0..3 {
        assert!(cluster.graylist().is_empty());
        assert_eq!(cluster.run_job(&["a1"]).matches("a1").count(), 3);
        cluster.pass(3000);
    }
    assert_eq!(cluster.graylist(), ["a1"]);
    assert!(!cluster.run_job(&[]).contains("a1"));
    cluster.pass(2000);
    assert!(cluster.graylist().is_empty() && cluster.run_job(&[]).contains("a1"));
}

#[test]
fn a_bad_job_gets_no_node_listed() {
    let all = ["a1", "b1", "c1"];
    let mut cluster = TestCluster::idle(&all, SchedulerConfig::default());
    (0..5).for_each(|_| drop(cluster.run_job(&all)));
    assert!(cluster.graylist().is_empty());
}

#[test]
fn an_unhealthy_node_gets_nothing_until_it_recovers() {
    let mut cluster = TestCluster::new(&["a1"], &["a1"], 0);
    cluster.machine("a1").trouble = "ERROR".into();
    assert_eq!(cluster.ask("a1"), "");
    cluster.machine("a1").trouble.clear();
    assert_eq!(cluster.ask("a1"), "m0.0");
}

#[test]
fn heartbeats_slow_down_in_a_large_cluster() {
    let mut cluster = TestCluster::idle(&["a1"], SchedulerConfig::default());
    assert_eq!(cluster.state.hold_time(SECOND), SECOND);
    for number in 1..2000 {
        cluster.state.handle_heartbeat(
            &RunnerHeartbeat { address: number.to_string(), ..RunnerHeartbeat::default() },
            place("a"),
            cluster.now,
        );
    }
    assert_eq!(cluster.state.hold_time(SECOND), 4 * SECOND);
}

#[test]
fn a_new_leader_keeps_what_is_on_record_and_what_the_runners_still_have() {
    let mut cluster = TestCluster::new(&["a1"], &["a1"; 4], 0);
    cluster.ask("a1");
    cluster.end("a1", false, "", 0);
    let page = cluster.job().page();
    let unrecorded = cluster.ending("a1", false, "");
    assert_eq!(launched(cluster.heartbeat("a1", vec![unrecorded.clone()])), "m2.0");

    cluster.state = SchedulerState::new(SchedulerConfig::default(), 2);
    let mut job = job_of(&cluster.records[0], cluster.now);
    job.resume(vec![page], cluster.now);
    cluster.state.add(job);
    let orders = cluster.heartbeat("a1", vec![unrecorded]);
    assert!(!orders.reinitialise && orders.kills.is_empty());
    cluster.pass(2);
    assert_eq!([cluster.end("a1", false, "", 0), cluster.end("a1", false, "", 0)], ["m3.1000", ""]);
    assert_eq!(names(cluster.job().winners()), "m0.0 m1.0 m2.0 m3.1000");
    assert_eq!(cluster.job().totals.to_wire()[0].value, 4);
}

#[test]
fn revocations_are_looked_at_again_only_for_a_new_list_or_a_new_job() {
    let is_killed = |cluster: &TestCluster, id| cluster.state.get(id).unwrap().verdict().is_some();
    let mut cluster = TestCluster::new(&["a1"], &["a1"], 0);
    cluster.state.kill_revoked(1, |_| false, cluster.now);
    cluster.state.kill_revoked(1, |_| true, cluster.now);
    assert!(!is_killed(&cluster, ""));
    cluster.state.kill_revoked(2, |_| true, cluster.now);
    assert!(is_killed(&cluster, ""));

    let mut cluster = cluster.with("late", &["a1"], 0, "");
    cluster.state.kill_revoked(2, |_| true, cluster.now);
    assert!(is_killed(&cluster, "late"));
}
