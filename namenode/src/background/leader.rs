//! What only the leader does: repairs, changes of the group, and ending what has lasted too long.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use keelfs_meta::schema::{AdminStateChange, Format, ScheduledSnapshot, TokenIds, edit};
use keelfs_net::token::expiry;
use keelfs_os::{clock, random};
use keelfs_proto::knobs::Knob;
use keelfs_proto::level::LEVEL_MAX;
use keelfs_proto::limits::RETRY_TIME_MAX;
use keelfs_proto::wire::Failure;
use keelfs_proto::{InodeId, Result};
use tokio::time::sleep;
use tracing::{debug, info};

use crate::clocks::{EditAges, Renewals, Uptime, time_of_day};
use crate::node::NameNode;

/// How often the leader looks for idle clients in the retry cache, and for tokens whose records can
/// go. Each search reads a whole table.
const CLIENT_SEARCH_INTERVAL: Duration = Duration::from_secs(60);
/// How long the retry cache keeps the replies of an idle client that never sends `settled_below`.
/// Hadoop's clients are of that kind, and expect a retry to be recognised for this long.
const UNSETTLED_RETRY_TIME: Duration = Duration::from_secs(600);
/// How often the leader writes the cluster's uptime to the log, and so the most uptime that is lost
/// when a leader stops.
const UPTIME_NOTE_INTERVAL_MS: u64 = 5 * 60 * 1000;
/// How many schedules of snapshots one round runs. Clients' edits get a turn between two rounds.
const SCHEDULES_AT_ONCE: usize = 8;
/// The most of one round that counts against the holder of a recalled lease. In a longer round the
/// leader or its log has stalled, and the holder's changes may have been waiting on that.
const ROUND_COUNTED_MAX: Duration = Duration::from_millis(400);
/// The pause between two rounds while there is more to do, in which others get the locks.
const BUSY_PAUSE: Duration = Duration::from_millis(1);

pub(super) async fn lead_when_elected(node: Arc<NameNode>) -> Result<()> {
    node.group.join().await?;
    loop {
        if let Some(term) = node.group.await_term(|term| term.is_some()).await
            && start_term(&node, term).await.is_ok()
        {
            info!(term, "leading");
            node.leading.send_replace(Some(term));
            tokio::select! {
                _ = node.group.await_term( |now| now != Some(term)) => {}
                () = repair(&node, term) => {}
                () = propose_due_edits(&node) => {}
                () = advance_membership_change(&node) => {}
            }
            node.leading.send_replace(None);
            info!(term, "no longer leading");
        }
        sleep(Duration::from_millis(10)).await;
    }
}

async fn start_term(node: &NameNode, term: u64) -> Result<(), Failure> {
    node.group.barrier().await?;
    if !node.group.machine.read().state.is_formatted() {
        let (namespace, founders) =
            (random::any::<[u8; 16]>().to_vec().into(), node.group.founders());
        let level = Knob::FoundingLevel.or(LEVEL_MAX as usize) as u32;
        node.group.propose(edit::Body::Format(Format { namespace, level, founders })).await?;
    }
    node.group.propose(edit::Body::SkipBlocks(true)).await?;
    node.with_replicas(|_, manager| manager.reset_for_new_term());
    *node.renewals.lock() = Renewals::default();
    node.recalls.restart(clock::now());
    let uptime = node.group.machine.read().state.uptime();
    *node.uptime.lock() = Uptime::from_now(uptime);
    node.rewrites.lock().discard();
    node.group.ready_term.store(term, Ordering::Relaxed);
    Ok(())
}

async fn repair(node: &NameNode, term: u64) {
    loop {
        let now = clock::now();
        let has_more = node.with_replicas(|state, manager| {
            manager.is_current(now)
                && manager.plan_repairs(state, term, now, &mut random::generator())
        });
        sleep(if has_more { BUSY_PAUSE } else { node.tick() }).await;
    }
}

async fn advance_membership_change(node: &NameNode) {
    loop {
        if let Err(error) = node.group.advance_membership_change().await {
            debug!(%error, "a change of the group is not finished");
        }
        sleep(node.tick()).await;
    }
}

async fn propose_due_edits(node: &NameNode) {
    let config = &node.config;
    let mut ages = EditAges::default();
    let (mut last_round, mut last_search) = (clock::now(), clock::now());
    loop {
        let (has_majority, now) = (node.group.barrier().await.is_ok(), clock::now());
        // If this leader was paused or cut off from the majority, writers could not renew their
        // sessions or give back their directory leases, so all those timers start again.
        let pause = now - std::mem::replace(&mut last_round, now);
        if !has_majority || pause > node.tick() + config.session_timeout / 4 {
            *node.renewals.lock() = Renewals::default();
            node.recalls.restart(now);
        }
        node.recalls.excuse(pause.saturating_sub(ROUND_COUNTED_MAX), now);
        if !has_majority {
            sleep(node.tick()).await;
            continue;
        }
        // Seal the blocks whose lease recovery has finished, and end maintenance periods that are
        // over.
        let mut edits = node.with_replicas(|state, manager| {
            let seals = manager.is_current(now).then(|| manager.plan_recoveries(state, now));
            let back = manager.overdue_maintenance(time_of_day()).map(|(id, until)| {
                edit::Body::SetAdminState(AdminStateChange {
                    node: id.0,
                    if_until: Some(until),
                    ..AdminStateChange::default()
                })
            });
            Vec::from_iter(seals.into_iter().flatten().map(edit::Body::Recovered).chain(back))
        });
        let is_writable =
            node.with_replicas(|state, manager| manager.check_writable(state).is_ok());
        let state = node.group.machine.read().state.clone();
        // Expire the sessions that were not renewed in time.
        for session in node.renewals.lock().overdue(&state, config.session_timeout, now) {
            info!(%session, "a session has expired");
            edits.push(edit::Body::ExpireSession(session.0));
        }
        for directory in node.recalls.overdue(&state, now) {
            info!(%directory, "breaking a directory's lease, since its holder is silent");
            edits.push(edit::Body::BreakLease(directory.0));
        }
        // The remaining edits are housekeeping: reaping deleted rows, noting the uptime, running
        // schedules, expiring backups and dropping superseded blocks. If any is due, the next round
        // follows at once, in case there is more.
        let others = edits.len();
        ages.note(state.edits(), now, config.superseded_grace.max(2 * RETRY_TIME_MAX));
        edits.extend(state.has_rows_to_reap().then_some(edit::Body::Reap(true)));
        let uptime = node.uptime();
        if state.is_at_level(2) && uptime >= state.uptime() + UPTIME_NOTE_INTERVAL_MS {
            edits.push(edit::Body::NoteUptime(uptime));
        }
        if is_writable && state.is_ready_for_snapshots() {
            let due = state.schedules().due(uptime, time_of_day()).take(SCHEDULES_AT_ONCE);
            let take = |root: InodeId| ScheduledSnapshot { root: root.0, uptime };
            edits.extend(due.map(take).map(edit::Body::TakeScheduledSnapshot));
        }
        edits
            .extend(state.has_expired_backups(uptime).then_some(edit::Body::ExpireBackups(uptime)));
        let superseded = ages
            .last_older_than(config.superseded_grace, now)
            .filter(|edit| state.blocks().has_superseded(*edit));
        edits.extend(superseded.map(edit::Body::DropSuperseded));
        // Forget idle clients, and once none is left, spent tokens. Only then does the interval
        // start again.
        if now >= last_search + CLIENT_SEARCH_INTERVAL {
            let idle = |age, only_unsettled| {
                state.retry_cache().idle_clients(ages.last_older_than(age, now)?, only_unsettled)
            };
            match idle(2 * RETRY_TIME_MAX, false).or_else(|| idle(UNSETTLED_RETRY_TIME, true)) {
                Some(idle) => edits.push(edit::Body::ForgetClients(idle)),
                None => {
                    let ids = state.tokens().spent_tokens(expiry(Duration::ZERO), state.uptime());
                    edits.extend(
                        (!ids.is_empty()).then_some(edit::Body::ForgetTokens(TokenIds { ids })),
                    );
                    last_search = now;
                }
            }
        }
        drop(state);
        let has_more = edits.len() > others;
        // A proposal that fails needs no handling, since the next round plans it again.
        let results = join_all(edits.into_iter().map(|edit| node.group.propose(edit))).await;
        let hurry = has_more && results.iter().all(Result::is_ok);
        sleep(if hurry { BUSY_PAUSE } else { node.tick() }).await;
    }
}
