//! What a NameNode does unasked: checkpoints on every member, and the leader's housekeeping.

mod clocks;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use clocks::EditAges;
pub(crate) use clocks::Renewals;
use futures::future::join_all;
use keelfs_proto::Result;
use keelfs_proto::limits::RETRY_TIME_MAX;
use openraft::ServerState;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{error, info};

use crate::Node;
use crate::cluster::Policy;
use crate::state::LEVEL_MAX;
use crate::stored::{Format, edit};

const TICK_MAX: Duration = Duration::from_millis(200);
/// Looking for idle clients reads the whole table.
const CLIENT_SEARCH_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) fn spawn(node: &Arc<Node>, tasks: &mut JoinSet<Result<()>>) {
    tasks.spawn(watch(node.clone()));
    tasks.spawn(checkpoint_when_due(node.clone()));
    tasks.spawn(lead_when_elected(node.clone()));
}

impl Node {
    /// Writes an image, and drops the log up to the one before it.
    pub(crate) async fn checkpoint(&self) -> Result<()> {
        let kept = self.machine.checkpoint().await?;
        let newest = kept.newest.and_then(|meta| meta.last_log_id);
        // These fail only when Raft has stopped, which ends the node.
        while self.raft.trigger().snapshot().await.is_ok() {
            let told = self.raft.wait(Some(TICK_MAX));
            if told.metrics(|metrics| metrics.snapshot >= newest, "checkpoint").await.is_ok() {
                break;
            }
        }
        if let Some(previous) = kept.previous {
            let _ = self.raft.trigger().purge_log(previous.index).await;
        }
        Ok(())
    }

    fn tick(&self) -> Duration {
        self.config.heartbeat.min(TICK_MAX)
    }
}

/// Keeps track of the DataNodes, once the log has been replayed.
async fn watch(node: Arc<Node>) -> Result<()> {
    let wait = node.raft.wait(None);
    if let Ok(metrics) = wait.metrics(|metrics| metrics.cluster_committed.is_some(), "leader").await
    {
        // It fails only when Raft has stopped, which ends the node.
        let _ = wait
            .applied_index_at_least(metrics.cluster_committed.map(|id| id.index), "replay")
            .await;
    }
    node.machine.with_cluster(|_, cluster| cluster.begin_listening(Instant::now()));
    node.caught_up.store(true, Ordering::Relaxed);
    let mut last = Instant::now();
    loop {
        sleep(node.tick()).await;
        let now = Instant::now();
        let pause = now - std::mem::replace(&mut last, now);
        node.machine.with_cluster(|_, cluster| {
            if pause > node.tick() + Policy::of(&node.config).stale_after / 2 {
                cluster.excuse(pause, now);
            }
            cluster.watch(now);
        });
    }
}

async fn checkpoint_when_due(node: Arc<Node>) -> Result<()> {
    loop {
        sleep(node.tick()).await;
        if node.machine.is_checkpoint_due(node.config.checkpoint_after)
            && let Err(error) = node.checkpoint().await
        {
            error!(%error, "cannot write a checkpoint; the log is kept, and grows");
        }
    }
}

async fn lead_when_elected(node: Arc<Node>) -> Result<()> {
    node.join().await?;
    loop {
        let wait = node.raft.wait(None);
        if let Ok(metrics) = wait.state(ServerState::Leader, "election").await
            && take_office(&node, metrics.current_term).await.is_ok()
        {
            info!(term = metrics.current_term, "leading");
            node.leading.send_replace(Some(metrics.current_term));
            lead(&node, metrics.current_term).await;
            node.leading.send_replace(None);
            info!(term = metrics.current_term, "no longer leading");
        }
        sleep(Duration::from_millis(10)).await;
    }
}

async fn take_office(node: &Node, term: u64) -> Result<(), keelfs_proto::wire::Failure> {
    node.barrier().await?;
    if !node.machine.read().state.is_formatted() {
        let namespace = rand::random::<[u8; 16]>().to_vec().into();
        node.propose(edit::Body::Format(Format { namespace, level: LEVEL_MAX })).await?;
    }
    node.propose(edit::Body::SkipBlocks(true)).await?;
    node.machine.with_cluster(|_, cluster| cluster.take_office());
    *node.renewals.lock() = Renewals::default();
    node.rewrites.lock().discard();
    node.ready_term.store(term, Ordering::Relaxed);
    Ok(())
}

async fn lead(node: &Node, term: u64) {
    let config = &node.config;
    let mut ages = EditAges::default();
    let (mut last_round, mut last_search) = (Instant::now(), Instant::now());
    while node.leading_term() == Some(term) {
        let now = Instant::now();
        // If we stood still or were cut off, writers had no way to renew.
        if now - std::mem::replace(&mut last_round, now) > node.tick() + config.session_timeout / 4
        {
            *node.renewals.lock() = Renewals::default();
        }
        let (mut edits, mut busy) = node.machine.with_cluster(|state, cluster| {
            let seals = cluster.plan_recoveries(state, now).into_iter().map(edit::Body::Recovered);
            (Vec::from_iter(seals), cluster.plan_repairs(state, term, now, &mut rand::rng()))
        });
        let state = node.machine.read().state.clone();
        for session in node.renewals.lock().overdue(&state, config.session_timeout, now) {
            info!(%session, "a session has expired");
            edits.push(edit::Body::ExpireSession(session.0));
        }
        let others = edits.len();
        ages.note(state.meta.edits, now, config.superseded_grace.max(2 * RETRY_TIME_MAX));
        edits.extend(state.has_doomed().then_some(edit::Body::Reap(true)));
        let superseded = ages
            .last_older_than(config.superseded_grace, now)
            .filter(|edit| state.has_superseded(*edit));
        edits.extend(superseded.map(edit::Body::DropSuperseded));
        if now >= last_search + CLIENT_SEARCH_INTERVAL {
            match ages
                .last_older_than(2 * RETRY_TIME_MAX, now)
                .and_then(|edit| state.idle_clients(edit))
            {
                Some(idle) => edits.push(edit::Body::ForgetClients(idle)),
                None => last_search = now,
            }
        }
        drop(state);
        busy |= edits.len() > others;
        // Whatever fails is found to be due again.
        let results = join_all(edits.into_iter().map(|edit| node.propose(edit))).await;
        let hurry = busy && results.iter().all(Result::is_ok);
        sleep(if hurry { Duration::from_millis(1) } else { node.tick() }).await;
    }
}
