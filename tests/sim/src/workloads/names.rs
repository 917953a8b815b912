//! Clients that race over a few names, whose history must be linearizable. A change that fails with
//! anything but `OutcomeUnknown` must not have happened.
//!
//! The cost of the check grows quickly with the calls whose outcome is unknown. So the clients move
//! on to a new directory after a few of those, and each directory is checked by itself.

use keelfs_client::{Client, ErrorKind};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::attempt::{attempt, attempt_allowing};
use super::run::{NameCalls, Run};
use crate::name_history::{Answer, Call, Event, is_linearizable, perform};
use crate::{dice, trace};

const CALLS_PER_DIRECTORY: usize = 100;
const UNKNOWN_PER_DIRECTORY: usize = 6;

/// The directory for the next call.
fn current(run: &Run) -> usize {
    let directories = &mut *run.names.borrow_mut();
    let has_room = |calls: &NameCalls| {
        let unknown = calls.iter().flatten().filter(|event| event.answer == Answer::Unknown);
        calls.len() < CALLS_PER_DIRECTORY && unknown.count() < UNKNOWN_PER_DIRECTORY
    };
    if !directories.last().is_some_and(has_room) {
        directories.push(Vec::new());
    }
    directories.len() - 1
}

/// Lists each directory once more, and checks its whole history.
pub(crate) async fn check(run: &Run, client: &Client) {
    let directories = run.names.borrow().len();
    for directory in 0..directories {
        while !run.names.borrow()[directory].is_empty()
            && !record(run, client, directory, Call::List).await
        {}
        let events = Vec::from_iter(run.names.borrow()[directory].iter().flatten().copied());
        assert!(
            events.is_empty() || is_linearizable(&events),
            "the history of /names/{directory} is not linearizable"
        );
        trace::count("linearizable calls", events.len() as u64);
    }
}

/// Makes a call and records it. Returns whether it was answered.
async fn record(run: &Run, client: &Client, directory: usize, call: Call) -> bool {
    let (path, began) = (format!("/names/{directory}"), run.next_number() as usize);
    let is_change = !matches!(call, Call::Read(_) | Call::List);
    // This is what stays on record if the client is killed.
    let unknown =
        is_change.then_some(Event { call, answer: Answer::Unknown, began, ended: usize::MAX });
    let index = run.names.borrow()[directory].len();
    run.names.borrow_mut()[directory].push(unknown);

    let refusals = [ErrorKind::AlreadyExists, ErrorKind::NotFound];
    let subject = format!("{path} {call:?}");
    let result =
        attempt_allowing(&refusals, "call on a name", &subject, perform(client, &path, call)).await;
    let answer = match result.map_err(|error| error.kind()) {
        Ok(answer) => Some(answer),
        Err(ErrorKind::AlreadyExists) => Some(Answer::Exists),
        Err(ErrorKind::NotFound) => Some(Answer::Absent),
        Err(ErrorKind::OutcomeUnknown) => return false,
        Err(_) => None,
    };
    answer.inspect(|answer| trace::note("answer", format_args!("{subject}: {answer:?}")));
    let ended = run.next_number() as usize;
    run.names.borrow_mut()[directory][index] =
        answer.map(|answer| Event { call, answer, began, ended });
    answer.is_some()
}

pub(super) async fn work(run: &Run, client: &Client) {
    let (mut random, mut made) = (SmallRng::seed_from_u64(dice::number()), None);
    while run.goes_on().await {
        let directory = current(run);
        if made == Some(directory) {
            let call = Call::draw(&mut random, run.next_number() as usize);
            record(run, client, directory, call).await;
        } else {
            let path = format!("/names/{directory}");
            made = attempt("mkdir", &path, client.create_dir_all(&path, 0o777))
                .await
                .ok()
                .map(|()| directory);
        }
    }
}

/// Lists the names through a client of its own. A change that fails sends a client off to find the
/// new leader, so only one that changes nothing stays with a leader that has been deposed.
pub(super) async fn watch(run: &Run, host: &'static str) {
    let Some(client) = run.connect("root", host).await else { return };
    while run.goes_on().await {
        let is_made = |calls: &NameCalls| !calls.is_empty();
        let directory = run.names.borrow().iter().rposition(is_made);
        if let Some(directory) = directory {
            record(run, &client, directory, Call::List).await;
        }
    }
}
