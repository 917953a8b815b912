//! The channel to the leading NameNode over the network: finding the leader, and retrying so that a
//! change happens once.
//!
//! # The problem
//!
//! A client sends "rename `a` to `b`". The leader commits the edit and dies before it replies. The
//! client cannot tell this from a request that never arrived. If it simply sent the rename to the
//! next leader, it would be told that `a` does not exist, and would report a failure for a change
//! that it has made.
//!
//! # The client's side of the retry cache
//!
//! The NameNodes keep the reply to each change in a *retry cache*, which is part of their
//! replicated state. Its key is the client's 16 random bytes and the call's id, both from
//! [`CallIds`]. A retry is the same message under the same id, so the next leader either finds the
//! reply and sends it again, or makes the change for the first time.
//!
//! Each batch of calls also says below which id all calls are *settled*: answered, or given up by
//! their callers. Say that calls 7, 8 and 9 were sent, and only 8 still waits. The next batch says
//! "settled below 8", and the cache may drop the reply to 7. The reply to 9 stays until 8 is done.
//!
//! # What a failed attempt means
//!
//! | The attempt ended with | Could the change have happened? | Next |
//! | --- | --- | --- |
//! | no connection, or `NotLeader` | no | try the next NameNode |
//! | `Unavailable` from the leader | no | pause, and ask the same NameNode |
//! | `OutcomeUnknown`, or a broken stream | yes: the call is *in doubt* | try the next NameNode |
//! | no reply in time | yes | give up, since the deadline has passed |
//! | `Unauthenticated` | no | connect again once, if a later token may be had |
//! | any other refusal | no | return the refusal |
//!
//! # Invariants
//!
//! - A change that runs out of time fails with `OutcomeUnknown` if any attempt left it in doubt,
//!   and otherwise with `Unavailable`, which therefore means that it did not happen.
//! - A refusal from the state machine is final even for a change in doubt, because the retry cache
//!   was asked first. A refusal for the token, for safe mode or for a full disk comes before the
//!   log, where an earlier attempt may still be on its way. A change in doubt then fails with
//!   `OutcomeUnknown`.
//! - A change in doubt is never sent again after [`RETRY_TIME_MAX`] by the wall clock. The retry
//!   cache keeps replies for twice as long, and a later retry could be taken for a new change.
//! - Queries and control calls are retried in the same way, without the cache.
//!
//! # Why not make every change idempotent?
//!
//! A second exclusive create or rename cannot tell its own first success from another client's,
//! and a second append adds its bytes twice. One cache gives every change the same guarantee.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use keelfs_net::retry::Retry;
use keelfs_os::clock;
use keelfs_proto::calls::suits_follower;
use keelfs_proto::limits::{CALL_BYTES_MAX, RETRY_TIME_MAX};
use keelfs_proto::wire::{self, Call, Code, call, change, outcome, query};
use keelfs_proto::{Error, ErrorKind, Result, fail};
use prost::Message;
use tokio::time::{Instant, timeout_at};

use super::call_ids::CallIds;
use super::call_stream::{self, CallStream};
use super::channel::{CallInterceptor, NameNodeChannel, QueryCost};
use super::convert;
use super::follower::FollowerRoute;
use super::route::{LeaderRoute, RouteAttempt};
use crate::backoff::BACKOFF;
use crate::config::Config;

/// How long a query that walks a whole tree may take.
const TREE_WALK_TIMEOUT: Duration = Duration::from_secs(3600);
/// A client that every NameNode has refused from the start stops trying after this long: the
/// address is probably wrong, or the cluster is not running.
const FIRST_CONTACT: Duration = Duration::from_secs(3);
/// The least time that an attempt gets for its answer, even if that passes the deadline. Otherwise,
/// a last attempt that is cut short would turn a series of plain refusals into `OutcomeUnknown`.
const LAST_ANSWER: Duration = Duration::from_secs(2);

/// The [`NameNodeChannel`] over the network. It retries each call until the configured timeout.
pub struct LeaderRpc {
    config: Config,
    call_ids: Arc<CallIds>,
    route: tokio::sync::Mutex<LeaderRoute<Arc<CallStream>>>,
    follower: FollowerRoute,
    interceptor: OnceLock<Weak<dyn CallInterceptor>>,
    /// How many connections the NameNodes have accepted.
    connections: AtomicU64,
    /// The one NameNode to call, leader or not.
    only: Option<String>,
}

impl NameNodeChannel for LeaderRpc {
    type Error = Error;

    async fn query(&self, body: query::Body, cost: QueryCost) -> Result<outcome::Body> {
        match self.interceptor() {
            Some(interceptor) => interceptor.query(body, cost).await,
            None => self.send_query(body, cost).await,
        }
    }

    fn control(
        &self,
        control: query::Control,
        cost: QueryCost,
    ) -> impl Future<Output = Result<outcome::Body>> + Send {
        self.call(call::Body::Query(control.into()), None, self.reply_timeout(cost))
    }

    async fn change(&self, body: change::Body, describe: bool) -> Result<outcome::Body> {
        if let Some(interceptor) = self.interceptor() {
            return interceptor.change(body, describe).await;
        }
        let attribution = self.attribution_of(&body);
        self.send_change(body, describe, attribution).await
    }
}

/// What a [`CallInterceptor`] needs.
impl LeaderRpc {
    /// Has queries and changes go to `interceptor`, for as long as that lives. A client can be
    /// given only one.
    pub fn intercept(&self, interceptor: Weak<dyn CallInterceptor>) {
        assert!(self.interceptor.set(interceptor).is_ok(), "the client has an interceptor already");
    }

    /// Sends a query past the interceptor.
    pub async fn send_query(&self, body: query::Body, cost: QueryCost) -> Result<outcome::Body> {
        if suits_follower(&body)
            && self.only.is_none()
            && let Some(answer) = self.follower.ask(&body, &self.config, &self.call_ids).await
        {
            return answer;
        }
        self.call(call::Body::Query(body.into()), None, self.reply_timeout(cost)).await
    }

    /// Sends a change past the interceptor.
    pub fn send_change(
        &self,
        body: change::Body,
        describe: bool,
        attribution: Option<wire::Attribution>,
    ) -> impl Future<Output = Result<outcome::Body>> + Send {
        self.follower.note_change();
        let level = keelfs_proto::level::of_change(&body);
        let body = call::Body::Change(wire::Change { body: Some(body), level, describe });
        self.call(body, attribution, self.config.timeout)
    }

    /// How many times the client has connected. Each time it may show another token, which may give
    /// its user other groups.
    pub fn connections(&self) -> u64 {
        self.connections.load(Ordering::Relaxed)
    }

    /// What the audit log is to be told of a change that the calling task makes.
    pub fn attribution_of(&self, change: &change::Body) -> Option<wire::Attribution> {
        convert::attribution(change, &**self.config.attribute.as_ref()?)
    }
}

impl LeaderRpc {
    pub(crate) fn new(config: Config) -> LeaderRpc {
        let (route, follower, interceptor, connections, only) = Default::default();
        let call_ids = Arc::new(CallIds::new());
        LeaderRpc { config, call_ids, route, follower, interceptor, connections, only }
    }

    fn interceptor(&self) -> Option<Arc<dyn CallInterceptor>> {
        self.interceptor.get()?.upgrade()
    }

    /// Calls only the NameNode at `address`, leader or not.
    pub(crate) fn to(&self, address: &str) -> LeaderRpc {
        LeaderRpc {
            only: Some(address.into()),
            ..LeaderRpc::new(Config { namenodes: vec![address.into()], ..self.config.clone() })
        }
    }

    fn reply_timeout(&self, cost: QueryCost) -> Duration {
        match cost {
            QueryCost::Bounded => self.config.timeout,
            QueryCost::TreeWalk => TREE_WALK_TIMEOUT,
        }
    }

    fn addresses(&self) -> Vec<String> {
        self.only.clone().map_or_else(|| self.config.addresses(), |only| vec![only])
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// The address at which the leader answered just now.
    pub(crate) async fn leader(&self) -> Result<String> {
        self.query(query::Body::Defaults(wire::Empty {}), QueryCost::Bounded).await?;
        Ok(self.stream().await?.1.address.clone())
    }

    /// Retries for the configured timeout, and waits up to `reply_timeout` for a NameNode at work.
    async fn call(
        &self,
        body: call::Body,
        attribution: Option<wire::Attribution>,
        reply_timeout: Duration,
    ) -> Result<outcome::Body> {
        let unsettled = self.call_ids.begin();
        let is_change = matches!(body, call::Body::Change(_));
        let call = Call { id: unsettled.id, body: Some(body), attribution };
        if call.encoded_len() > CALL_BYTES_MAX {
            fail!(LimitExceeded, "the request is larger than the limit of {CALL_BYTES_MAX} bytes");
        }
        let (started, first_sent) = (Instant::now(), clock::time_of_day());
        let mut retry = Retry::new(BACKOFF, self.config.timeout);
        let deadline = Instant::from(retry.deadline());
        let mut in_doubt = false;
        let mut cause = Error::new(ErrorKind::Unavailable, "no answer in time");
        let (mut met_silence, mut leaderless) = (false, None);
        // Each NameNode is tried before a pause, unless the leader itself has said to wait.
        let mut tried = 0;
        let mut may_renew = self.config.source.is_some();
        loop {
            let asked = Instant::now();
            let Ok(stream) = timeout_at(deadline, self.stream()).await else { break };
            // The monotonic clock stands still while the machine sleeps. After a long sleep the
            // NameNodes have forgotten their reply, and would make the change a second time.
            let age = || clock::time_of_day().duration_since(first_sent);
            if is_change && in_doubt && age().is_ok_and(|age| age > RETRY_TIME_MAX) {
                cause = Error::new(ErrorKind::Unavailable, "this machine has slept meanwhile");
                leaderless = None;
                break;
            }
            let due =
                (started + reply_timeout).max(Instant::now() + LAST_ANSWER.min(reply_timeout));
            match stream {
                Err(error) if error.kind() != ErrorKind::Unavailable => {
                    return Err(early_refusal(error, in_doubt && is_change));
                }
                Err(error) => {
                    // Only a refusal comes at once. A NameNode that is slow may yet answer.
                    met_silence |= asked.elapsed() >= call_stream::SILENCE;
                    cause = error;
                }
                Ok((attempt, stream)) => match timeout_at(due, stream.call(call.clone())).await {
                    Ok(Ok(outcome::Body::Failure(failure))) => {
                        match failure.code() {
                            Code::Unavailable => tried = usize::MAX,
                            Code::NotLeader => self.give_up(attempt).await,
                            Code::OutcomeUnknown => {
                                in_doubt = true;
                                self.give_up(attempt).await;
                            }
                            Code::Unauthenticated if std::mem::take(&mut may_renew) => {
                                self.give_up(attempt).await;
                                continue;
                            }
                            Code::Unauthenticated | Code::ReadOnly | Code::NoSpace => {
                                let error = failure.into();
                                return Err(early_refusal(error, in_doubt && is_change));
                            }
                            _ => return Err(failure.into()),
                        }
                        let is_follower = failure.code() == Code::NotLeader;
                        cause = failure.into();
                        leaderless = is_follower.then(|| cause.clone());
                    }
                    Ok(Ok(answer)) => return Ok(answer),
                    Ok(Err(broken)) => {
                        in_doubt = true;
                        cause = broken;
                        self.give_up(attempt).await;
                    }
                    Err(_) => in_doubt = true,
                },
            }
            let hopeless = !met_silence && self.connections() == 0 && self.tried_all(started).await;
            tried = Some(tried.saturating_add(1))
                .filter(|tried| *tried < self.addresses().len())
                .unwrap_or(0);
            if hopeless || Instant::now() >= deadline || (tried == 0 && !retry.pause().await) {
                break;
            }
        }
        if self.connections() == 0 {
            let tried = self.config.namenodes.join(", ");
            fail!(Unavailable, "cannot reach the cluster at {tried}; is it running? ({cause})");
        }
        // A follower's refusal says more than the last refused connection.
        let cause = leaderless.unwrap_or(cause);
        let waited = started.elapsed().as_secs_f32();
        if in_doubt && is_change {
            fail!(OutcomeUnknown, "no result in {waited:.0}s; it may yet happen ({cause})");
        }
        fail!(Unavailable, "gave up after {waited:.0}s ({cause})")
    }

    /// The stream in use, or else a new one to the next NameNode.
    async fn stream(&self) -> Result<(RouteAttempt, Arc<CallStream>)> {
        let mut route = self.route.lock().await;
        if let Some(current) = route.current(|stream| stream.is_open()) {
            return Ok(current);
        }
        let addresses = self.addresses();
        let address = route.next_address(&addresses);
        // Boxed, like other rare steps, since every call would otherwise carry its kilobytes.
        let stream = Box::pin(CallStream::open(address, &self.config, self.call_ids.clone())).await;
        let stream = stream.map_err(|error| error.context(format_args!("NameNode {address}")))?;
        self.connections.fetch_add(1, Ordering::Relaxed);
        self.follower.note_leader(address);
        Ok(route.connected(Arc::new(stream)))
    }

    async fn give_up(&self, attempt: RouteAttempt) {
        self.route.lock().await.give_up(attempt);
    }

    async fn tried_all(&self, started: Instant) -> bool {
        started.elapsed() > FIRST_CONTACT
            && self.route.lock().await.attempts() >= self.config.namenodes.len()
    }
}

/// The error for a call that a NameNode has refused before it reached the log.
fn early_refusal(refusal: Error, may_have_happened: bool) -> Error {
    if !may_have_happened {
        return refusal;
    }
    let message = format!("the change may have happened, and its retry was refused ({refusal})");
    Error::new(ErrorKind::OutcomeUnknown, message)
}
