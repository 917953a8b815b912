//! The board, driven by hand and by a clock that jumps.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use keelfs_proto::wire::Claims;

use super::board::Board;
use super::job::Job;
use crate::Properties;
use crate::tuning::Tuning;
use crate::wire::{
    AttemptId, Beat, Count, Ended, Orders, Place, RunningAttempt, Spec, Split, State,
};

const SECOND: Duration = Duration::from_secs(1);

/// Runners are named for their hosts, and `a1` and `a2` share a rack. Each has one slot of a kind.
struct World {
    board: Board,
    now: Instant,
    sequence: u64,
    running: BTreeMap<&'static str, Vec<AttemptId>>,
}

fn place(host: &str) -> Place {
    Place { host: host.into(), rack: host[..1].into() }
}

fn names(ids: impl IntoIterator<Item = AttemptId>) -> String {
    let name =
        |id: AttemptId| format!("{}{}.{}", if id.reduce { 'r' } else { 'm' }, id.task, id.number);
    ids.into_iter().map(name).collect::<Vec<_>>().join(" ")
}

impl World {
    /// `maps` has the host of each one's input.
    fn new(runners: &[&'static str], maps: &[&str], reduces: u32) -> World {
        let now = Instant::now();
        let board = Board::new(30 * SECOND, now);
        let mut world = World { board, now, sequence: 0, running: BTreeMap::new() };
        runners.iter().for_each(|runner| drop(world.beat(runner, vec![])));
        let splits = maps.iter().map(|host| Split { places: vec![place(host)], pieces: vec![] });
        let mut properties = Properties::default();
        properties.set("mapreduce.job.reduce.slowstart.completedmaps", 0.5);
        let (spec, tuning) =
            (Spec { reduces, ..Spec::default() }, Tuning::of(&properties).unwrap());
        world.board.add(
            Job::new("job".into(), Claims::default(), spec, splits.collect(), tuning),
            now,
            0,
        );
        world
    }

    fn beat(&mut self, runner: &'static str, ended: Vec<Ended>) -> Orders {
        self.sequence += 1;
        let running = self.running.entry(runner).or_default();
        running.retain(|id| !ended.iter().any(|ended| ended.id.as_ref() == Some(id)));
        let free = |reduce| u32::from(!running.iter().any(|id| id.reduce == reduce));
        let shown = |id: &AttemptId| RunningAttempt { id: Some(id.clone()), ..Default::default() };
        let beat = Beat {
            address: runner.into(),
            sequence: self.sequence,
            free_map_slots: free(false),
            free_reduce_slots: free(true),
            running: running.iter().map(shown).collect(),
            ended,
            ..Beat::default()
        };
        self.board.take_beat(&beat, place(runner), self.now);
        let orders = self.board.orders(&beat, self.now).unwrap();
        running.retain(|id| !orders.kills.contains(id));
        running.extend(orders.launches.iter().filter_map(|launch| launch.id.clone()));
        orders
    }

    /// The attempts that a heartbeat gets.
    fn ask(&mut self, runner: &'static str) -> String {
        names(self.beat(runner, vec![]).launches.into_iter().filter_map(|launch| launch.id))
    }

    /// Ends the runner's attempt of a kind, which counts 1, and returns the next that it gets.
    fn end(&mut self, runner: &'static str, reduce: bool, error: &str, fingerprint: u64) -> String {
        let id = self.running[runner].iter().find(|id| id.reduce == reduce).cloned();
        let counts = vec![Count { value: 1, ..Count::default() }];
        let ended = Ended { id, error: error.into(), fatal: error == "fatal", counts, fingerprint };
        names(self.beat(runner, vec![ended]).launches.into_iter().filter_map(|launch| launch.id))
    }

    fn job(&mut self) -> &mut Job {
        self.board.job("job").unwrap()
    }
}

#[test]
fn a_map_waits_for_its_node_then_its_rack_and_then_goes_anywhere() {
    let mut world = World::new(&["a1", "a2", "b1"], &["c9", "a1", "a1", "a1"], 0);
    assert_eq!(world.ask("b1"), "m0.0", "no runner has this one's input");
    assert_eq!([world.end("b1", false, "", 0), world.ask("a2"), world.ask("a1")], ["", "", "m1.0"]);
    world.now += 2 * SECOND;
    assert_eq!([world.ask("b1"), world.ask("a2")], ["", "m2.0"]);
    world.now += 2 * SECOND;
    assert_eq!(world.ask("b1"), "m3.0");
}

#[test]
fn reduces_start_after_their_share_of_maps() {
    let mut world = World::new(&["a1"], &["a1"; 4], 1);
    assert_eq!([world.ask("a1"), world.end("a1", false, "", 0)], ["m0.0", "m1.0"]);
    assert_eq!(world.end("a1", false, "", 0), "m2.0 r0.0");
}

#[test]
fn a_failed_task_is_tried_elsewhere_up_to_its_limit_and_a_fatal_one_not_at_all() {
    let mut world = World::new(&["a1", "b1"], &["a1"], 0);
    assert_eq!([world.ask("a1"), world.end("a1", false, "no good", 0)], ["m0.0", ""]);
    world.now += 20 * SECOND;
    assert_eq!([world.ask("a1"), world.ask("b1")], ["", "m0.1"]);
    for next in ["m0.2", "m0.3", ""] {
        assert_eq!(world.end("b1", false, "no good", 0), next);
    }
    let (state, error) = world.job().verdict.clone().unwrap();
    assert!(
        state == State::Failed && error.contains("4 times") && error.ends_with("on b1: no good")
    );

    let mut world = World::new(&["a1", "b1"], &["a1", "b1"], 0);
    assert_eq!(
        [world.ask("a1"), world.ask("b1"), world.end("a1", false, "fatal", 0)],
        ["m0.0", "m1.0", ""]
    );
    assert_eq!(names(world.beat("b1", vec![]).kills), "m1.0");
}

#[test]
fn a_launch_whose_reply_was_lost_is_made_again_and_is_no_failure() {
    let mut world = World::new(&["a1"], &["a1"], 0);
    assert_eq!(world.ask("a1"), "m0.0");
    world.running.clear();
    assert_eq!((world.ask("a1"), world.job().phase(false).failed_attempts), ("m0.1".into(), 0));
}

#[test]
fn of_two_attempts_that_succeed_only_one_commits_whichever_reports_first() {
    for order in [["a1", "b1"], ["b1", "a1"]] {
        let mut world = World::new(&["a1", "b1"], &["a1"], 0);
        assert_eq!(world.ask("a1"), "m0.0");
        world.now += 31 * SECOND;
        world.ask("b1");
        assert!(world.board.expire(world.now));
        assert_eq!(world.ask("b1"), "m0.1");
        order.into_iter().for_each(|runner| drop(world.end(runner, false, "", 0)));
        assert_eq!(names(world.job().winners()), "m0.1");
        assert_eq!(world.job().totals.to_wire()[0].value, 1);
    }
}

#[test]
fn a_lost_output_is_made_again_and_reduces_restart_only_if_it_differs() {
    for (fingerprint, launched) in [(7, ""), (8, "r0.1")] {
        let mut world = World::new(&["a1"], &["a1"], 2);
        assert_eq!([world.ask("a1"), world.end("a1", false, "", 7)], ["m0.0", "r0.0"]);
        assert_eq!(world.end("a1", true, "", 0), "r1.0");
        let lost = world.job().outputs_from(0, 9).0.remove(0).attempt.unwrap();
        (0..2).for_each(|_| world.job().lose_output(&lost, "gone"));
        assert_eq!(world.ask("a1"), "m0.1");
        world.end("a1", false, "", fingerprint);
        assert_eq!(world.ask("a1"), launched);
        let outputs =
            world.job().outputs_from(0, 9).0.into_iter().filter_map(|place| place.attempt);
        assert_eq!((names(outputs), world.job().phase(false).failed_attempts), ("m0.1".into(), 1));
    }
}

#[test]
fn a_map_whose_lost_output_was_not_needed_still_counts() {
    let mut world = World::new(&["a1"], &["a1"], 1);
    assert_eq!([world.ask("a1"), world.end("a1", false, "", 0)], ["m0.0", "r0.0"]);
    world.job().lose_runner("a1");
    world.end("a1", true, "", 0);
    assert_eq!(names(world.job().winners()), "m0.0 r0.0");
    assert_eq!((world.job().totals.to_wire()[0].value, world.job().phase(false).succeeded), (2, 1));
}

#[test]
fn a_job_with_no_runner_fails_in_time() {
    let mut world = World::new(&[], &["a1"], 0);
    assert!(
        !world.board.expire(world.now + 29 * SECOND) && world.board.expire(world.now + 31 * SECOND)
    );
    assert_eq!(world.job().verdict.as_ref().unwrap().0, State::Failed);
}
