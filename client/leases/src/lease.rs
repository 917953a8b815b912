//! One lease: the calls that are answered under it, and the task that keeps the cluster in step.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use keelfs_client_core::{LeaderRpc, NameNodeChannel, QueryCost, Session};
use keelfs_meta::{Grant, Made, Shadow};
use keelfs_os::clock;
use keelfs_proto::wire::{
    Attribution, Change, Locate, QueuedChange, Target, change, outcome, query,
};
use keelfs_proto::{Error, ErrorKind, InodeId, Result, SessionId, fail};
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock};
use tokio::time::timeout_at;

use crate::queue::{Loss, Queue, Queued, Step};

/// If the time of day gains this much on the monotonic clock, the machine is taken to have slept.
const SLEEP_MIN: Duration = Duration::from_secs(1);

pub(crate) struct Lease {
    directory: InodeId,
    pub(crate) session: SessionId,
    /// The leader's time of day when it granted the lease, and when its reply came. Changes are
    /// timed from these, so that this machine's clock plays no part.
    granted: (i64, Instant),
    /// This machine's time of day at that moment.
    granted_on_day: SystemTime,
    /// The connection for whose token the shadow was made. The lease is given back on another.
    connection: u64,
    replies: Replies,
    /// Shared while the leader is asked where a file's bytes are, and taken to make a change. So
    /// the leader's answer agrees with the shadow.
    turn: RwLock<()>,
    state: Mutex<LeaseState>,
    /// Wakes the task.
    work: Notify,
    /// Notified when changes have become durable, and when the lease has ended.
    progress: Notify,
}

struct LeaseState {
    /// `None` once the lease has ended.
    shadow: Option<Shadow>,
    queue: Queue,
    /// The number of the last change that no answer may show before it is durable. Without it, one
    /// program could find a file gone whose removal by another is then lost.
    unconfirmed: u64,
    /// Why changes were lost, and whether those that were awaited may simply be made again.
    failure: Option<(Error, bool)>,
}

/// When a client's changes under a lease return. A write's commit always waits until it is durable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Replies {
    /// As without a lease, which then only spares the client its lookups.
    OnceDurable,
    /// At once. The change is lost if the lease is broken before a [sync](crate::Leases::sync).
    Early,
}

/// When one change returns.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reply {
    OnceDurable,
    Early,
    /// Early, for a change whose loss nobody need hear of.
    Unheeded,
}

impl Lease {
    pub(crate) fn new(grant: Grant, asked: Instant, connection: u64, replies: Replies) -> Lease {
        let now = clock::now();
        Lease {
            directory: InodeId(grant.status.inode),
            session: grant.session,
            granted: (grant.status.changed, now),
            granted_on_day: clock::time_of_day(),
            connection,
            replies,
            turn: RwLock::default(),
            state: Mutex::new(LeaseState {
                shadow: Some(Shadow::new(grant)),
                queue: Queue::new(asked, now),
                unconfirmed: 0,
                failure: None,
            }),
            work: Notify::new(),
            progress: Notify::new(),
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.state.lock().shadow.is_none()
    }

    pub(crate) fn was_used(&self) -> bool {
        self.state.lock().queue.last() > 0
    }

    /// Whether this is the lease of `directory`, and is still in force.
    pub(crate) fn is_in_force_at(&self, directory: InodeId) -> bool {
        directory == self.directory && self.is_usable(&mut self.state.lock().queue, clock::now())
    }

    /// The monotonic clock stands still while the machine sleeps, and the lease may be broken then.
    fn is_usable(&self, queue: &mut Queue, now: Instant) -> bool {
        let age = clock::time_of_day().duration_since(self.granted_on_day).unwrap_or_default();
        if age > now - self.granted.1 + SLEEP_MIN {
            queue.give_back();
        }
        queue.is_usable(now)
    }

    pub(crate) fn owns(&self, inode: InodeId) -> bool {
        self.state.lock().shadow.as_ref().is_some_and(|shadow| shadow.owns(inode))
    }

    pub(crate) fn is_start_of(&self, target: &Target) -> bool {
        self.state.lock().shadow.as_ref().is_some_and(|shadow| shadow.is_start_of(target))
    }

    /// The answer to a query, or `None` if the lease must be given back for it.
    pub(crate) async fn query(&self, query: &query::Body) -> Option<Result<outcome::Body>> {
        let (answer, unconfirmed) = {
            let LeaseState { shadow, queue, unconfirmed, .. } = &mut *self.state.lock();
            let shadow = shadow.as_ref().filter(|_| self.is_usable(queue, clock::now()))?;
            (shadow.query(query)?, *unconfirmed)
        };
        self.until_durable(unconfirmed).await.ok().map(|()| answer)
    }

    /// Asks the leader where a file's bytes are, which the shadow does not know.
    pub(crate) async fn locate(&self, rpc: &LeaderRpc, locate: Locate) -> Result<outcome::Body> {
        let _turn = self.turn.read().await;
        self.sync().await?;
        let mut answer = rpc.send_query(query::Body::Locate(locate), QueryCost::Bounded).await?;
        // The leader's position counts other clients' edits too, so its status would seem newer
        // than those that the shadow gives later.
        if let (outcome::Body::Layout(layout), Some(shadow)) =
            (&mut answer, &self.state.lock().shadow)
        {
            layout.status.iter_mut().for_each(|status| status.as_of = shadow.position());
        }
        Ok(answer)
    }

    /// The outcome of a change, or `None` if the lease must be given back for it.
    pub(crate) async fn change(
        &self,
        (change, describe): (&change::Body, bool),
        attribution: &Option<Attribution>,
        reply: Reply,
    ) -> Option<Result<outcome::Body>> {
        let (answer, number) = loop {
            let progress = self.progress.notified();
            {
                let _turn = self.turn.write().await;
                let (LeaseState { shadow, queue, unconfirmed, .. }, now) =
                    (&mut *self.state.lock(), clock::now());
                let shadow = shadow.as_mut().filter(|_| self.is_usable(queue, now))?;
                if shadow.lacks_number_for(change) {
                    queue.ask_for_numbers();
                } else if !queue.is_full() {
                    let time = self.granted.0 + (now - self.granted.1).as_nanos() as i64;
                    let Made { answer, touched } = match shadow.change(change, describe, time)? {
                        Ok(made) => made,
                        Err(refusal) => break (Err(refusal), *unconfirmed),
                    };
                    let change = Some(Change { body: Some(change.clone()), ..Change::default() });
                    let queued = Queued {
                        change: QueuedChange { time, change },
                        attribution: attribution.clone().unwrap_or_default(),
                        touched,
                        is_acknowledged: reply == Reply::Early,
                        at: now,
                    };
                    if queue.push(queued) && reply != Reply::OnceDurable {
                        self.work.notify_one();
                    }
                    if (self.replies, reply) == (Replies::OnceDurable, Reply::OnceDurable) {
                        *unconfirmed = queue.last();
                    }
                    break (Ok(answer), queue.last());
                }
            }
            self.work.notify_one();
            progress.await;
        };
        match reply {
            _ if answer.is_err() => self.until_durable(number).await.ok().map(|()| answer),
            Reply::Early | Reply::Unheeded => Some(answer),
            Reply::OnceDurable => match self.until_durable(number).await {
                Ok(()) => Some(answer),
                Err((error, may_repeat)) => (!may_repeat).then_some(Err(error)),
            },
        }
    }

    /// Returns once every change so far is durable.
    pub(crate) async fn sync(&self) -> Result<()> {
        let last = self.state.lock().queue.last();
        match self.until_durable(last).await {
            Err((error, false)) => Err(error),
            // Only changes that their callers are still waiting for have failed.
            Ok(()) | Err((_, true)) => Ok(()),
        }
    }

    async fn until_durable(&self, number: u64) -> Result<(), (Error, bool)> {
        loop {
            let progress = self.progress.notified();
            {
                let LeaseState { queue, failure, .. } = &mut *self.state.lock();
                if queue.is_durable(number) {
                    return Ok(());
                }
                failure.clone().map_or(Ok(()), Err)?;
                queue.hurry(number);
            }
            self.work.notify_one();
            progress.await;
        }
    }

    pub(crate) fn begin_giving_back(&self) {
        self.state.lock().queue.give_back();
        self.work.notify_one();
    }

    /// Returns once the lease has ended, with its queue sent or lost.
    pub(crate) async fn give_back(&self) {
        self.begin_giving_back();
        loop {
            let progress = self.progress.notified();
            if self.has_ended() {
                return;
            }
            progress.await;
        }
    }

    /// The lease's task. It runs until the lease has ended, and keeps `session` alive meanwhile.
    pub(crate) async fn run(
        &self,
        rpc: &LeaderRpc,
        session: Arc<Session>,
        on_loss: &impl Fn(Loss),
    ) {
        let sent = tokio::select! {
            biased;
            sent = self.send_queue(rpc) => sent,
            never = self.await_recall(rpc) => match never {},
        };
        let mut failure = None;
        if let Err(error) = sent {
            let error = error.context(format_args!("the lease of directory {}", self.directory));
            let (unsent, inodes) = {
                let LeaseState { shadow, queue, .. } = &mut *self.state.lock();
                (queue.abandon(), shadow.iter().flat_map(Shadow::inode_numbers).collect())
            };
            // The lease or its session had ended, so none of the changes was made.
            let may_repeat = error.kind() == ErrorKind::SessionExpired
                && unsent.as_ref().is_none_or(Vec::is_empty);
            failure = Some((error.clone(), may_repeat));
            if let Some(acknowledged) = unsent {
                // The lost changes may have opened or closed files.
                session.retire();
                on_loss(Loss { inodes, acknowledged, cause: error });
            }
        }
        let mut state = self.state.lock();
        (state.shadow, state.failure) = (None, failure);
        self.progress.notify_waiters();
    }

    /// Sends the changes as they fall due, one call at a time, until the lease is given back.
    async fn send_queue(&self, rpc: &LeaderRpc) -> Result<()> {
        loop {
            let step = self.state.lock().queue.next_step(self.directory, clock::now());
            let (call, attribution) = match step {
                Step::Send(call, attribution) => (call, attribution),
                Step::WaitUntil(due) => {
                    let _ = timeout_at(due.into(), self.work.notified()).await;
                    continue;
                }
            };
            let (gives_back, count) = (call.gives_back, call.changes.len());
            let answer = rpc.send_change(change::Body::Queued(call), false, Some(attribution));
            let outcome::Body::Queued(outcome) = answer.await? else {
                fail!(Unsupported, "the NameNode's answer is of an unexpected kind");
            };
            let LeaseState { shadow, queue, .. } = &mut *self.state.lock();
            queue.note_durable(count.min(outcome.made as usize));
            if let Some(refusal) = outcome.refusal {
                return Err(refusal.into());
            } else if gives_back {
                return Ok(());
            }
            match (outcome.reserved, shadow) {
                (Some(numbers), Some(shadow)) if numbers.first < numbers.end => {
                    shadow.add_numbers(numbers);
                    queue.note_numbers();
                }
                (Some(_), _) => queue.give_back(),
                (None, _) => {}
            }
            self.progress.notify_waiters();
        }
    }

    /// Keeps a question open at the leader, each answer to which confirms the lease or recalls it.
    async fn await_recall(&self, rpc: &LeaderRpc) -> std::convert::Infallible {
        loop {
            let (asked, question) = (clock::now(), query::Control::AwaitRecall(self.directory.0));
            match rpc.control(question, QueryCost::Bounded).await {
                Ok(outcome::Body::Recalled(false)) if rpc.connections() == self.connection => {
                    self.state.lock().queue.confirm(asked)
                }
                _ => break,
            }
        }
        tracing::debug!(directory = self.directory.0, "a directory's lease is recalled");
        self.begin_giving_back();
        std::future::pending().await
    }
}
