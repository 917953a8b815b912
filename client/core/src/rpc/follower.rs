//! Sending queries to a follower, so that the leader is left with the changes.
//!
//! A follower's answers are as fresh as the leader's, but reaching one takes another connection,
//! and it learns of a change a little later. So a client turns to a follower only after a long row
//! of queries, and goes back to the leader at its next change. Whatever a follower does not answer
//! soon is asked of the leader.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keelfs_os::{clock, random};
use keelfs_proto::Result;
use keelfs_proto::knobs::Knob;
use keelfs_proto::wire::{Call, Code, Query, call, outcome, query};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::call_ids::CallIds;
use super::call_stream::CallStream;
use crate::config::Config;

const STREAK_MIN: usize = 100;
/// The longest that a frozen follower delays a query.
const PATIENCE: Duration = Duration::from_millis(250);
/// How long followers are left alone after one has failed.
const PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct FollowerRoute(Mutex<RouteState>);

#[derive(Default)]
struct RouteState {
    /// The queries since the last change.
    streak: usize,
    leader: String,
    stream: Option<Arc<CallStream>>,
    /// When a connection was last tried, or a follower last failed.
    tried: Option<Instant>,
}

impl FollowerRoute {
    pub(super) fn note_change(&self) {
        self.0.lock().streak = 0;
    }

    /// Notes which NameNode the client takes for the leader. It may be the one that was a follower.
    pub(super) fn note_leader(&self, address: &str) {
        *self.0.lock() = RouteState { leader: address.into(), ..RouteState::default() };
    }

    /// A follower's answer to a query that suits one, or `None` if the leader is to be asked.
    pub(super) async fn ask(
        &self,
        query: &query::Body,
        config: &Config,
        call_ids: &Arc<CallIds>,
    ) -> Option<Result<outcome::Body>> {
        let stream = self.stream(config, call_ids).await?;
        let (unsettled, query) =
            (call_ids.begin(), Query { allows_follower: true, ..query.clone().into() });
        let call =
            Call { id: unsettled.id, body: Some(call::Body::Query(query)), attribution: None };
        match timeout(PATIENCE, stream.call(call)).await {
            Ok(Ok(outcome::Body::Failure(failure))) => match failure.code() {
                Code::NotLeader | Code::Unauthenticated | Code::Unavailable => {}
                _ => return Some(Err(failure.into())),
            },
            Ok(Ok(answer)) => return Some(Ok(answer)),
            Ok(Err(_)) | Err(_) => {}
        }
        let mut state = self.0.lock();
        (state.stream, state.tried) = (None, Some(clock::now()));
        None
    }

    async fn stream(&self, config: &Config, call_ids: &Arc<CallIds>) -> Option<Arc<CallStream>> {
        let address = {
            let state = &mut *self.0.lock();
            state.streak += 1;
            if state.streak <= Knob::QueryStreak.or(STREAK_MIN) {
                return None;
            } else if let Some(stream) = state.stream.as_ref().filter(|stream| stream.is_open()) {
                return Some(stream.clone());
            } else if state.tried.is_some_and(|tried| clock::since(tried) < PAUSE) {
                return None;
            }
            state.tried = Some(clock::now());
            let mut others = config.addresses();
            others.retain(|address| *address != state.leader);
            (!others.is_empty()).then(|| others.swap_remove(random::within(0..others.len())))?
        };
        let open = Box::pin(CallStream::open(&address, config, call_ids.clone()));
        let stream = Arc::new(timeout(PATIENCE, open).await.ok()?.ok()?);
        tracing::debug!(address, "sending queries to a follower");
        Some(self.0.lock().stream.insert(stream).clone())
    }
}
