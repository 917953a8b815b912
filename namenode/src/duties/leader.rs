//! What only the leader does: repairs, changes of the group, and ending what has lasted too long.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures::future::join_all;
use keelfs_net::token::expiry;
use keelfs_proto::Result;
use keelfs_proto::level::LEVEL_MAX;
use keelfs_proto::limits::RETRY_TIME_MAX;
use keelfs_proto::wire::Failure;
use tokio::time::sleep;
use tracing::{debug, info};

use super::clocks::{EditAges, Renewals, Uptime};
use crate::Node;
use crate::raft::await_term;
use crate::server::time_of_day;
use crate::stored::{Assignment, Format, TokenIds, edit};

/// Looking for idle clients and spent tokens reads their whole tables.
const CLIENT_SEARCH_INTERVAL: Duration = Duration::from_secs(60);
/// Hadoop's clients expect a retry to be known for this long.
const UNSETTLED_RETRY_TIME: Duration = Duration::from_secs(600);
/// A leader that stops loses this much of the cluster's uptime at most.
const UPTIME_NOTE_INTERVAL_MS: u64 = 5 * 60 * 1000;
/// The pause between two rounds while there is more to do, in which others get the locks.
const BREATH: Duration = Duration::from_millis(1);

pub(super) async fn lead_when_elected(node: Arc<Node>) -> Result<()> {
    node.join().await?;
    loop {
        if let Some(term) = await_term(&node.raft, |term| term.is_some()).await
            && take_office(&node, term).await.is_ok()
        {
            info!(term, "leading");
            node.leading.send_replace(Some(term));
            tokio::select! {
                _ = await_term(&node.raft, |now| now != Some(term)) => {}
                () = repair(&node, term) => {}
                () = keep_house(&node) => {}
                () = tend_group(&node) => {}
            }
            node.leading.send_replace(None);
            info!(term, "no longer leading");
        }
        sleep(Duration::from_millis(10)).await;
    }
}

async fn take_office(node: &Node, term: u64) -> Result<(), Failure> {
    node.barrier().await?;
    if !node.machine.read().state.is_formatted() {
        let (namespace, founders) = (rand::random::<[u8; 16]>().to_vec().into(), node.founders());
        node.propose(edit::Body::Format(Format { namespace, level: LEVEL_MAX, founders })).await?;
    }
    node.propose(edit::Body::SkipBlocks(true)).await?;
    node.machine.with_cluster(|_, cluster| cluster.take_office());
    *node.renewals.lock() = Renewals::default();
    let uptime = node.machine.read().state.meta.uptime;
    *node.uptime.lock() = Uptime::from_now(uptime);
    node.rewrites.lock().discard();
    node.ready_term.store(term, Ordering::Relaxed);
    Ok(())
}

async fn repair(node: &Node, term: u64) {
    loop {
        let now = Instant::now();
        let has_more = node.machine.with_cluster(|state, cluster| {
            cluster.is_current(now) && cluster.plan_repairs(state, term, now, &mut rand::rng())
        });
        sleep(if has_more { BREATH } else { node.tick() }).await;
    }
}

async fn tend_group(node: &Node) {
    loop {
        if let Err(error) = node.tend_group().await {
            debug!(%error, "a change of the group is not finished");
        }
        sleep(node.tick()).await;
    }
}

async fn keep_house(node: &Node) {
    let config = &node.config;
    let mut ages = EditAges::default();
    let (mut last_round, mut last_search) = (Instant::now(), Instant::now());
    loop {
        let (has_majority, now) = (node.barrier().await.is_ok(), Instant::now());
        // If we stood still or were cut off, writers had no way to renew.
        let pause = now - std::mem::replace(&mut last_round, now);
        if !has_majority || pause > node.tick() + config.session_timeout / 4 {
            *node.renewals.lock() = Renewals::default();
        }
        if !has_majority {
            sleep(node.tick()).await;
            continue;
        }
        let mut edits = node.machine.with_cluster(|state, cluster| {
            let seals = cluster.is_current(now).then(|| cluster.plan_recoveries(state, now));
            let back = cluster.overdue_maintenance(time_of_day()).map(|(id, until)| {
                edit::Body::Assign(Assignment {
                    node: id.0,
                    if_until: Some(until),
                    ..Assignment::default()
                })
            });
            Vec::from_iter(seals.into_iter().flatten().map(edit::Body::Recovered).chain(back))
        });
        let state = node.machine.read().state.clone();
        for session in node.renewals.lock().overdue(&state, config.session_timeout, now) {
            info!(%session, "a session has expired");
            edits.push(edit::Body::ExpireSession(session.0));
        }
        let others = edits.len();
        ages.note(state.meta.edits, now, config.superseded_grace.max(2 * RETRY_TIME_MAX));
        edits.extend(state.has_rows_to_reap().then_some(edit::Body::Reap(true)));
        let uptime = node.uptime();
        if state.is_at_level(2) && uptime >= state.meta.uptime + UPTIME_NOTE_INTERVAL_MS {
            edits.push(edit::Body::NoteUptime(uptime));
        }
        edits
            .extend(state.has_expired_backups(uptime).then_some(edit::Body::ExpireBackups(uptime)));
        let superseded = ages
            .last_older_than(config.superseded_grace, now)
            .filter(|edit| state.has_superseded(*edit));
        edits.extend(superseded.map(edit::Body::DropSuperseded));
        if now >= last_search + CLIENT_SEARCH_INTERVAL {
            let idle = |age, only_unsettled| {
                state.idle_clients(ages.last_older_than(age, now)?, only_unsettled)
            };
            match idle(2 * RETRY_TIME_MAX, false).or_else(|| idle(UNSETTLED_RETRY_TIME, true)) {
                Some(idle) => edits.push(edit::Body::ForgetClients(idle)),
                None => {
                    let ids = state.spent_tokens(expiry(Duration::ZERO));
                    edits.extend(
                        (!ids.is_empty()).then_some(edit::Body::ForgetTokens(TokenIds { ids })),
                    );
                    last_search = now;
                }
            }
        }
        drop(state);
        let has_more = edits.len() > others;
        // Whatever fails is found to be due again.
        let results = join_all(edits.into_iter().map(|edit| node.propose(edit))).await;
        let hurry = has_more && results.iter().all(Result::is_ok);
        sleep(if hurry { BREATH } else { node.tick() }).await;
    }
}
