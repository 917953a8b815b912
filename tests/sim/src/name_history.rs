//! Calls on a few names in one directory, and the check that a history of them is linearizable. The
//! soak test and the simulation share this file.
//!
//! The names are symbolic links, since one call makes a link with a value and one call reads it.

use keelfs_client::{Client, Status};
use rand::Rng;
use todc_utils::{Action, History, Specification, WGLChecker};

const NAMES: usize = 3;

/// The value under each name.
pub(crate) type Directory = [Option<usize>; NAMES];

#[derive(Clone, Copy, Debug)]
pub(crate) enum Call {
    Create(usize, usize),
    Remove(usize),
    Rename { from: usize, to: usize, replace: bool },
    Read(usize),
    List,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Answer {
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
#[derive(Clone, Copy, Debug)]
pub(crate) struct Event {
    pub(crate) call: Call,
    pub(crate) answer: Answer,
    pub(crate) began: usize,
    pub(crate) ended: usize,
}

impl Call {
    /// A random call. If it makes a name, that gets `value`.
    pub(crate) fn draw(random: &mut impl Rng, value: usize) -> Call {
        let name = random.random_range(0..NAMES);
        match random.random_range(0..8) {
            0..2 => Call::Create(name, value),
            2 => Call::Remove(name),
            3..5 => {
                let to = (name + random.random_range(1..NAMES)) % NAMES;
                Call::Rename { from: name, to, replace: random.random() }
            }
            5..7 => Call::Read(name),
            _ => Call::List,
        }
    }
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

pub(crate) async fn perform(
    client: &Client,
    directory: &str,
    call: Call,
) -> keelfs_client::Result<Answer> {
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

pub(crate) fn is_linearizable(events: &[Event]) -> bool {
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
