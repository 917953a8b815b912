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

/// A call, and its place in a directory's history.
pub(super) struct NameCall {
    directory: usize,
    index: usize,
    call: Call,
    began: usize,
    /// Its answer and when that came. `None` means that the call had no effect.
    outcome: Option<(Answer, usize)>,
}

impl NameCall {
    /// Puts the outcome on record, and returns whether the call was answered.
    pub(super) fn record(self, run: &Run) -> bool {
        let NameCall { directory, index, call, began, outcome } = self;
        run.names.borrow_mut()[directory][index] =
            outcome.map(|(answer, ended)| Event { call, answer, began, ended });
        outcome.is_some()
    }
}

/// Records a call with an unknown outcome, which is what stays on record if the client is killed.
pub(super) fn begin_call(run: &Run, directory: usize, call: Call) -> NameCall {
    let (began, calls) = (run.next_number() as usize, &mut run.names.borrow_mut()[directory]);
    let is_change = !matches!(call, Call::Read(_) | Call::List);
    calls.push(is_change.then_some(Event {
        call,
        answer: Answer::Unknown,
        began,
        ended: usize::MAX,
    }));
    NameCall { directory, index: calls.len() - 1, call, began, outcome: None }
}

/// Awaits a call's answer. Returns `None` if its outcome stays unknown.
pub(super) async fn make_call(
    run: &Run,
    call: NameCall,
    answer: impl Future<Output = keelfs_client::Result<Answer>>,
) -> Option<NameCall> {
    let refusals = [ErrorKind::AlreadyExists, ErrorKind::NotFound];
    let subject = format!("/names/{} {:?}", call.directory, call.call);
    let result = attempt_allowing(&refusals, "call on a name", &subject, answer).await;
    let answer = match result.map_err(|error| error.kind()) {
        Ok(answer) => Some(answer),
        Err(ErrorKind::AlreadyExists) => Some(Answer::Exists),
        Err(ErrorKind::NotFound) => Some(Answer::Absent),
        Err(ErrorKind::OutcomeUnknown) => return None,
        Err(_) => None,
    };
    answer.inspect(|answer| trace::note("answer", format_args!("{subject}: {answer:?}")));
    Some(NameCall { outcome: answer.map(|answer| (answer, run.next_number() as usize)), ..call })
}

/// Makes a call and records it. Returns whether it was answered.
async fn record(run: &Run, client: &Client, directory: usize, call: Call) -> bool {
    let (begun, path) = (begin_call(run, directory, call), format!("/names/{directory}"));
    make_call(run, begun, perform(client, &path, call)).await.is_some_and(|call| call.record(run))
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
