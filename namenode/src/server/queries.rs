//! Calls that change nothing. Each waits for the barrier, and so sees every acknowledged change.

use std::collections::BTreeSet;
use std::io;
use std::time::Instant;

use keelfs_net::threads::cancellable;
use keelfs_proto::cancel::check_cancelled;
use keelfs_proto::level::LEVEL_MAX;
use keelfs_proto::limits::BLOCK_BYTES_MAX;
use keelfs_proto::wire::outcome::Body;
use keelfs_proto::wire::{
    Clocks, ClusterReport, Defaults, Extent, Failure, Grant, Layout, Locate, Located, Member,
    MemberStatus, MovedDirectories, QuotaList, Replication, Session, TokenList, query,
};
use keelfs_proto::{BlockId, Error, InodeId, Result};
use openraft::async_runtime::WatchReceiver;

use super::calls::{Batch, Conversation};
use super::{fsck, time_of_day};
use crate::duties::NAMED_TIMEOUTS;
use crate::raft::Urgency;
use crate::state::DONE;
use crate::stored::{Block, edit};
use crate::{Node, blocking};

/// Discards an image that is written only for its digest, until the caller leaves.
struct CancellableSink;

impl io::Write for CancellableSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        check_cancelled().map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Conversation {
    pub(super) async fn query(&self, batch: &Batch, query: query::Body) -> Result<Body, Failure> {
        use query::Body::{
            Check, Checkpoint, ClaimRewrite, Command, FindSession, Keys, ListOpenFiles, ListQuotas,
            ListTokens, Member, Report, WatchDirectories,
        };
        let is_for_any_member = matches!(query, Member(_) | Checkpoint(_) | Keys(_));
        if is_for_any_member
            || matches!(
                query,
                Report(_)
                    | Check(_)
                    | ClaimRewrite(_)
                    | Command(_)
                    | ListQuotas(_)
                    | ListTokens(_)
                    | ListOpenFiles(_)
            )
        {
            self.claims.require_admin()?;
        }
        if !is_for_any_member {
            self.node.require_leading()?;
        }
        if !is_for_any_member && !matches!(query, FindSession(_) | WatchDirectories(_)) {
            batch.barrier.clone().await?;
        }
        match query {
            ClaimRewrite(worker) => {
                let (worker, place) = ((worker, batch.client.clone()), self.whereabouts().await);
                Ok(Body::Rewrite(self.node.claim_rewrite(worker, place)))
            }
            Command(command) => Box::pin(self.node.obey(command.body)).await,
            FindSession(name) => {
                Box::pin(self.find_session(&name)).await.map(|id| Body::Session(Session { id }))
            }
            WatchDirectories(_) => {
                let inodes = Box::pin(self.node.watchers.watch(&batch.client)).await;
                Ok(Body::MovedDirectories(MovedDirectories { inodes }))
            }
            query => Ok(self.look_up(query).await?),
        }
    }

    async fn find_session(&self, name: &[u8]) -> Result<u64, Failure> {
        let (node, now) = (&self.node, Instant::now());
        let found = {
            let state = &node.machine.read().state;
            state.named_session(&state.who(&self.caller), name)
        };
        let Some(session) = found else { return Ok(0) };
        {
            let mut renewals = node.renewals.lock();
            if renewals.silence(session, now) < node.config.session_timeout * NAMED_TIMEOUTS {
                renewals.renew(session, now);
                return Ok(session.0);
            }
        }
        // Its end may be on the way to the log already, so no new file can be given to it.
        node.propose(edit::Body::ExpireSession(session.0)).await.map(|_| 0)
    }

    async fn look_up(&self, query: query::Body) -> Result<Body> {
        let (node, caller) = (&self.node, &self.caller);
        let read =
            |look: &dyn Fn(&crate::state::State) -> Result<Body>| look(&node.machine.read().state);
        match query {
            query::Body::Stat(target) => {
                read(&|state| state.stat(&state.who(caller), target.clone()).map(Body::Status))
            }
            query::Body::List(op) => {
                read(&|state| state.list(&state.who(caller), &op).map(Body::Listing))
            }
            query::Body::GetXattrs(op) => {
                read(&|state| state.get_xattrs(&state.who(caller), &op).map(Body::Xattrs))
            }
            query::Body::Access(op) => {
                read(&|state| state.access(&state.who(caller), &op).map(Body::Status))
            }
            query::Body::TestLock(op) => {
                read(&|state| state.test_lock(&state.who(caller), &op).map(Body::Lock))
            }
            query::Body::Quota(target) => {
                let at_once = {
                    let state = &node.machine.read().state;
                    state.quota_without_walk(&state.who(caller), target.clone())?
                };
                if let Some(quota) = at_once {
                    return Ok(Body::Quota(quota));
                }
                let caller = caller.clone();
                node.on_snapshot(move |state| state.quota(&state.who(&caller), target))
                    .await
                    .map(Body::Quota)
            }
            query::Body::ListUsage(op) => {
                let caller = caller.clone();
                node.on_snapshot(move |state| state.list_usage(&state.who(&caller), &op))
                    .await
                    .map(Body::Usage)
            }
            query::Body::ListQuotas(after) => {
                let quotas = node.on_snapshot(move |state| state.list_quotas(InodeId(after))).await;
                Ok(Body::Quotas(QuotaList { quotas }))
            }
            query::Body::ListOpenFiles(op) => {
                let caller = caller.clone();
                node.on_snapshot(move |state| state.open_files(&state.who(&caller), &op))
                    .await
                    .map(Body::OpenFiles)
            }
            query::Body::ListTokens(after) => {
                let keys = node.config.secret.ring().ids;
                read(&|state| {
                    let mut tokens = state.tokens_after(after);
                    for token in &mut tokens {
                        token.retired = token.claims.iter().all(|own| !keys.contains(&own.key));
                    }
                    Ok(Body::Tokens(TokenList { tokens }))
                })
            }
            query::Body::Keys(order) => {
                let secret = node.config.secret.clone();
                blocking(move || secret.obey(&order)).await.map(Body::Keys)
            }
            query::Body::ClaimRewrite(_)
            | query::Body::Command(_)
            | query::Body::FindSession(_)
            | query::Body::WatchDirectories(_) => {
                unreachable!("the caller answers those")
            }
            query::Body::Suggest(op) => self.suggest(&op).await.map(Body::Allocation),
            query::Body::Stream(op) => node.machine.with_cluster(|state, cluster| {
                let mut stream = state.stream_state(&state.who(caller), &op)?;
                for node in stream.open.iter_mut().flat_map(|open| &mut open.pipeline) {
                    *node = cluster.describe(node.id);
                }
                Ok(Body::Stream(stream))
            }),
            query::Body::Clocks(_) => {
                Ok(Body::Clocks(Clocks { time: time_of_day(), uptime_ms: node.uptime() }))
            }
            query::Body::Replication(_) => Ok(Body::Replication(Replication {
                settled: node.rewrites.lock().replication_is_settled(),
            })),
            query::Body::RenewSession(id) => read(&|state| {
                let session = state.own_session(&state.who(caller), id)?;
                node.renewals.lock().renew(session, Instant::now());
                Ok(DONE)
            }),
            query::Body::Locate(op) => self.locate(&op).await.map(Body::Layout),
            query::Body::Summarize(target) => {
                let caller = caller.clone();
                node.on_snapshot(move |state| state.summarize(&state.who(&caller), target))
                    .await
                    .map(Body::Summary)
            }
            query::Body::Check(target) => {
                let (caller, machine) = (caller.clone(), node.machine.clone());
                node.on_snapshot(move |state| fsck::check(&machine, state, &caller, target))
                    .await
                    .map(Body::Health)
            }
            query::Body::Defaults(_) => Ok(Body::Defaults(Defaults {
                block_size: node.config.block_size,
                replication: node.config.replication,
                replication_min: node.survivors_min(),
                replica_target: node
                    .machine
                    .with_cluster(|_, cluster| cluster.replica_target(node.config.replication)),
                io_timeout_ms: node.config.io_timeout.as_millis() as u64,
                hedge_after_ms: node.config.hedge_after.as_millis() as u64,
                session_timeout_ms: node.config.session_timeout.as_millis() as u64,
                user: caller.user.clone(),
                admin: caller.admin,
                groups: caller.groups.clone(),
                namespace: node.machine.read().state.meta.namespace.clone(),
                trash_lifetime_ms: node.config.trash_lifetime.as_millis() as u64,
                level: node.machine.level(),
            })),
            query::Body::Space(_) => Ok(Body::Space(
                node.machine.with_cluster(|_, cluster| cluster.space(Instant::now())),
            )),
            query::Body::Report(_) => Ok(Body::Report(node.report(Box::pin(node.members()).await))),
            query::Body::Member(ask) => {
                Box::pin(self.member_status(ask.digest)).await.map(Body::Member)
            }
            query::Body::Checkpoint(_) => {
                Box::pin(node.checkpoint()).await?;
                Box::pin(self.member_status(false)).await.map(Body::Member)
            }
        }
    }

    async fn locate(&self, op: &Locate) -> Result<Layout> {
        let (reader, now) = (self.whereabouts().await, Instant::now());
        let mut sealed = Vec::new();
        let mut layout = self.node.machine.with_cluster(|state, cluster| {
            let page = state.extent_page(&state.who(&self.caller), op)?;
            let mut named = BTreeSet::new();
            let mut locate = |extent: Extent| {
                let block = BlockId(extent.block);
                let [nodes, doubtful] = cluster.locate(state, block, reader, now)?;
                named.extend(nodes.iter().chain(&doubtful).copied());
                let Block { replication, open, .. } = state.block(block);
                sealed.push(!open);
                Ok::<_, Error>(Located {
                    extent: Some(extent),
                    nodes,
                    doubtful,
                    replication,
                    ..Located::default()
                })
            };
            let extents = page.extents.into_iter().map(&mut locate).collect::<Result<_>>()?;
            let tail = page.tail.map(locate).transpose()?;
            let nodes = named.into_iter().map(|id| cluster.describe(id)).collect();
            Ok::<_, Error>(Layout {
                status: Some(page.status),
                extents,
                end: page.end,
                tail,
                nodes,
            })
        })?;
        for (located, sealed) in layout.extents.iter_mut().chain(&mut layout.tail).zip(sealed) {
            let Extent { block, block_offset: start, length, .. } =
                located.extent.unwrap_or_default();
            // Only the tail has no length, and the rest of its block is this file's alone.
            let end = if length == 0 { BLOCK_BYTES_MAX } else { start + length };
            let grant = Grant { block, start, end, sealed, ..Grant::default() };
            located.grant = self.node.config.secret.sign_grant_for(&self.claims, grant);
        }
        Ok(layout)
    }

    async fn member_status(&self, digest: bool) -> Result<MemberStatus> {
        let applied = self.node.machine.read().clone();
        let applied_index = applied.last.map_or(0, |last| last.index);
        let digest = match digest {
            true => cancellable(move || applied.write(CancellableSink)).await?.as_bytes().to_vec(),
            false => Vec::new(),
        };
        let term = self.node.raft.metrics().borrow_watched().current_term;
        let (id, leader) = (self.node.config.id, self.node.leading_term().is_some());
        Ok(MemberStatus {
            id,
            leader,
            term,
            applied_index,
            digest: digest.into(),
            level_max: LEVEL_MAX,
        })
    }
}

impl Node {
    pub(super) fn report(&self, members: Vec<Member>) -> ClusterReport {
        let (config, now) = (&self.config, Instant::now());
        let upgrade = Some(self.upgrade_status(&members));
        let raising_replication = self.rewrites.lock().lacks_copies();
        let log_trouble = self.log_monitor.stall().or(self.check_log_space(Urgency::Growth).err());
        self.machine.with_cluster(|state, cluster| {
            let counts = cluster.block_counts(state, now);
            let refusal = cluster.write_obstacle(state, config.replication, now);
            ClusterReport {
                upgrade,
                raising_replication,
                nodes: cluster.node_reports(state, now),
                members,
                missing_blocks: counts.missing,
                block_counts: Some(counts),
                corrupt_blocks: cluster.corrupt_blocks(),
                repairs: Some(cluster.repairs(state)),
                read_only: cluster
                    .check_writable(state)
                    .err()
                    .map_or(String::new(), |why| why.to_string()),
                space: Some(cluster.space(now)),
                inodes: state.inodes.len(),
                blocks: state.blocks.len(),
                write_obstacle: refusal.or(log_trouble).map(Into::into),
            }
        })
    }
}
