//! Clients that race over a few names. They move on to a new directory now and then, and each
//! directory's history is checked by itself.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use keelfs_client::{Client, ErrorKind};
use rand::Rng;

use super::Run;
use crate::support::name_history::{Answer, Call, Event, is_linearizable, perform};

const CALLS_PER_DIRECTORY: usize = 100;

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
            let began = self.tick();
            let call = Call::draw(&mut random, began);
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
