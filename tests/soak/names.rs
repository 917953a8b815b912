//! Clients that race over a few names, and the check that their history is linearizable.
//!
//! The names are symbolic links, since one call makes a link with a value and one call reads it. The
//! workers move on to a new directory now and then, and each directory is checked by itself.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use keelfs_client::{Client, ErrorKind, Status};
use rand::Rng;
use todc_utils::{Action, History, Specification, WGLChecker};

use super::Run;

const NAMES: usize = 3;
const CALLS_PER_DIRECTORY: usize = 100;

/// The value under each name.
type Directory = [Option<usize>; NAMES];

#[derive(Clone, Copy, Debug)]
enum Call {
    Create(usize, usize),
    Remove(usize),
    Rename { from: usize, to: usize, replace: bool },
    Read(usize),
    List,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    Done,
    Exists,
    Absent,
    Value(usize),
    Listing(Directory),
    /// The call's outcome is unknown. It may take effect at any later time, or never, which is the
    /// same as taking effect after all other calls.
    Unknown,
}

/// A call, with the ticks of one counter at which it began and ended.
#[derive(Clone, Copy)]
struct Event {
    call: Call,
    answer: Answer,
    began: usize,
    ended: usize,
}

struct Model;

impl Specification for Model {
    type State = Directory;
    type Operation = (Call, Answer);

    fn init() -> Directory {
        [None; NAMES]
    }

    fn apply((call, answer): &(Call, Answer), before: &Directory) -> (bool, Directory) {
        let mut after = *before;
        let right = match *call {
            Call::Create(name, _) if before[name].is_some() => Answer::Exists,
            Call::Create(name, value) => {
                after[name] = Some(value);
                Answer::Done
            }
            Call::Remove(name) => after[name].take().map_or(Answer::Absent, |_| Answer::Done),
            Call::Rename { from, .. } if before[from].is_none() => Answer::Absent,
            Call::Rename { to, replace: false, .. } if before[to].is_some() => Answer::Exists,
            Call::Rename { from, to, .. } => {
                after[to] = after[from].take();
                Answer::Done
            }
            Call::Read(name) => before[name].map_or(Answer::Absent, Answer::Value),
            Call::List => Answer::Listing(*before),
        };
        (*answer == right || *answer == Answer::Unknown, after)
    }
}

#[derive(Default)]
pub(super) struct Names {
    ticks: Mutex<usize>,
    events: Mutex<BTreeMap<usize, Vec<Event>>>,
}

impl Names {
    pub(super) async fn work(&self, run: &Run, client: &Client, worker: u64) {
        let (mut random, mut made) = (run.random(worker), None);
        while run.goes_on() {
            tokio::time::sleep(Duration::from_millis(random.random_range(0..40))).await;
            let directory = self.tick() / (3 * CALLS_PER_DIRECTORY);
            let path = format!("/names/{directory}");
            if made != Some(directory)
                && run.step("mkdir", client.create_dir_all(&path, 0o755)).await.is_err()
            {
                continue;
            }
            made = Some(directory);
            let (name, began) = (random.random_range(0..NAMES), self.tick());
            let call = match random.random_range(0..8) {
                0..2 => Call::Create(name, began),
                2 => Call::Remove(name),
                3..5 => Call::Rename {
                    from: name,
                    to: (name + random.random_range(1..NAMES)) % NAMES,
                    replace: random.random(),
                },
                5..7 => Call::Read(name),
                _ => Call::List,
            };
            let answer = match run
                .step("a call on a name", perform(client, &path, call))
                .await
                .map_err(|error| (error.kind(), error))
            {
                Ok(answer) => answer,
                Err((ErrorKind::AlreadyExists, _)) => Answer::Exists,
                Err((ErrorKind::NotFound, _)) => Answer::Absent,
                Err((ErrorKind::OutcomeUnknown, _)) => Answer::Unknown,
                Err((ErrorKind::Unavailable, error)) => {
                    run.note("failed call", error);
                    continue;
                }
                Err((_, error)) => panic!("{error}"),
            };
            let ended = if answer == Answer::Unknown { usize::MAX } else { self.tick() };
            run.note("name", format_args!("{path} {began}..{ended} {call:?} {answer:?}"));
            self.events.lock().unwrap().entry(directory).or_default().push(Event {
                call,
                answer,
                began,
                ended,
            });
        }
    }

    /// Checks that the history is linearizable, and returns the number of calls in it.
    pub(super) fn check(&self) -> usize {
        let events = self.events.lock().unwrap();
        for (directory, events) in events.iter() {
            assert!(
                is_linearizable(events),
                "the history of /names/{directory} is not linearizable"
            );
        }
        events.values().map(Vec::len).sum()
    }

    fn tick(&self) -> usize {
        let mut ticks = self.ticks.lock().unwrap();
        *ticks += 1;
        *ticks
    }
}

async fn perform(client: &Client, directory: &str, call: Call) -> keelfs_client::Result<Answer> {
    let path = |name: usize| format!("{directory}/{name}");
    let value = |status: Status| status.symlink.unwrap().to_str().unwrap().parse().unwrap();
    match call {
        Call::Create(name, value) => client.symlink(value.to_string(), path(name)).await?,
        Call::Remove(name) => client.remove_file(path(name)).await?,
        Call::Rename { from, to, replace: true } => client.rename(path(from), path(to)).await?,
        Call::Rename { from, to, replace: false } => {
            client.rename_no_replace(path(from), path(to)).await?
        }
        Call::Read(name) => {
            return Ok(Answer::Value(value(client.symlink_stat(path(name)).await?)));
        }
        Call::List => {
            let mut listing = [None; NAMES];
            for entry in client.list(directory).await? {
                listing[entry.name.to_str().unwrap().parse::<usize>().unwrap()] =
                    Some(value(entry.status));
            }
            return Ok(Answer::Listing(listing));
        }
    }
    Ok(Answer::Done)
}

fn is_linearizable(events: &[Event]) -> bool {
    let mut actions = Vec::new();
    for (process, &Event { call, answer, began, ended }) in events.iter().enumerate() {
        actions.push((began, (process, Action::Call((call, answer)))));
        actions.push((ended, (process, Action::Response((call, answer)))));
    }
    actions.sort_by_key(|(tick, _)| *tick);
    WGLChecker::<Model>::is_linearizable(History::from_actions(
        actions.into_iter().map(|(_, action)| action).collect(),
    ))
}

#[test]
fn the_checker_refuses_a_stale_read_a_lost_change_and_one_made_twice() {
    let check = |events: &[(Call, Answer, usize, usize)]| {
        is_linearizable(&Vec::from_iter(events.iter().map(|&(call, answer, began, ended)| Event {
            call,
            answer,
            began,
            ended,
        })))
    };
    let create = (Call::Create(0, 7), Answer::Done, 1, 4);
    assert!(check(&[create, (Call::Read(0), Answer::Absent, 2, 5)]));
    assert!(!check(&[create, (Call::Read(0), Answer::Absent, 5, 6)]));
    assert!(!check(&[
        (Call::Create(0, 7), Answer::Exists, 1, 2),
        (Call::Read(0), Answer::Value(7), 3, 4)
    ]));
    let unknown = (Call::Remove(0), Answer::Unknown, 5, usize::MAX);
    let read = |answer, at| (Call::Read(0), answer, at, at + 1);
    assert!(check(&[create, unknown, read(Answer::Value(7), 6), read(Answer::Absent, 8)]));
    assert!(!check(&[create, unknown, read(Answer::Absent, 6), read(Answer::Value(7), 8)]));
}
