//! Queries: calls that change nothing.

use keelfs_meta::State;
use keelfs_os::clock;
use keelfs_proto::calls::suits_follower;
use keelfs_proto::wire::outcome::Body;
use keelfs_proto::wire::{
    Clocks, Defaults, Failure, QuotaList, Replication, SnapshotRootList, TokenList, query,
};
use keelfs_proto::{InodeId, NodeId, Result};

use super::connection::{Batch, Connection};
use super::fsck;
use super::rights::{self, AnsweredBy};
use crate::clocks::time_of_day;

impl Connection {
    pub(super) async fn query(
        &self,
        batch: &Batch,
        query: query::Body,
        allows_follower: bool,
    ) -> Result<Body, Failure> {
        let (node, caller, mut rules) = (&self.node, &self.caller, rights::of_query(&query));
        if allows_follower && suits_follower(&query) {
            rules.member = AnsweredBy::AnyMemberAfterBarrier;
        }
        self.enforce(rules, batch).await?;
        self.clear_way_for(batch, &query).await?;
        let read = |look: &dyn Fn(&State) -> Result<Body>| look(&node.group.machine.read().state);
        let answer = match query {
            query::Body::Stat(target) => {
                let state = &node.group.machine.read().state;
                state.stat(&state.credentials(caller), target).map(Body::Status)
            }
            query::Body::List(op) => {
                let applied = node.group.machine.read();
                let who = applied.state.credentials(caller);
                if applied.state.leads_into_snapshot(&who, &op.target) {
                    let state = applied.state.clone();
                    drop(applied);
                    state.list(&who, &op).map(Body::Listing)
                } else {
                    applied.state.list(&who, &op).map(Body::Listing)
                }
            }
            query::Body::ListSnapshots(op) if !op.with_space => {
                let state = node.group.machine.read().state.clone();
                state.list_snapshots(&state.credentials(caller), &op).map(Body::Snapshots)
            }
            query::Body::ListSnapshots(op) => {
                let caller = caller.clone();
                node.on_copy(move |state| state.list_snapshots(&state.credentials(&caller), &op))
                    .await
                    .map(Body::Snapshots)
            }
            query::Body::ListSnapshotRoots(after) => {
                let caller = caller.clone();
                let list = move |state: &State| {
                    state.list_snapshot_roots(&state.credentials(&caller), InodeId(after))
                };
                Ok(Body::SnapshotRoots(SnapshotRootList { roots: node.on_copy(list).await }))
            }
            query::Body::DiffSnapshots(op) => {
                let caller = caller.clone();
                node.on_copy(move |state| state.diff_snapshots(&state.credentials(&caller), &op))
                    .await
                    .map(Body::SnapshotDiff)
            }
            query::Body::GetXattrs(op) => {
                read(&|state| state.get_xattrs(&state.credentials(caller), &op).map(Body::Xattrs))
            }
            query::Body::Access(op) => {
                read(&|state| state.access(&state.credentials(caller), &op).map(Body::Status))
            }
            query::Body::TestLock(op) => {
                read(&|state| state.test_lock(&state.credentials(caller), &op).map(Body::Lock))
            }
            query::Body::Quota(target) => {
                let at_once = {
                    let state = &node.group.machine.read().state;
                    state.quota_without_walk(&state.credentials(caller), target.clone())?
                };
                if let Some(quota) = at_once {
                    return Ok(Body::Quota(quota));
                }
                let caller = caller.clone();
                node.on_copy(move |state| state.quota(&state.credentials(&caller), target))
                    .await
                    .map(Body::Quota)
            }
            query::Body::ListUsage(op) if op.quotas_only => {
                // Finding the path of each quota's directory can search thousands of names, so the
                // lock is let go first. `on_copy` would queue behind tree walks.
                let state = node.group.machine.read().state.clone();
                state.quota_headroom(&state.credentials(caller), &op.target).map(Body::Usage)
            }
            query::Body::ListUsage(op) => {
                let caller = caller.clone();
                node.on_copy(move |state| state.list_usage(&state.credentials(&caller), &op))
                    .await
                    .map(Body::Usage)
            }
            query::Body::ListQuotas(after) => {
                let quotas = node.on_copy(move |state| state.list_quotas(InodeId(after))).await;
                Ok(Body::Quotas(QuotaList { quotas }))
            }
            query::Body::ListOpenFiles(op) => {
                let caller = caller.clone();
                node.on_copy(move |state| state.list_open_files(&state.credentials(&caller), &op))
                    .await
                    .map(Body::OpenFiles)
            }
            query::Body::ListTokens(after) => {
                let keys = node.config.secret.ring().ids;
                read(&|state| {
                    let mut tokens = state.tokens().tokens_after(after);
                    for token in &mut tokens {
                        token.retired = token.claims.iter().all(|own| !keys.contains(&own.key));
                    }
                    Ok(Body::Tokens(TokenList { tokens }))
                })
            }
            query::Body::Suggest(op) => Box::pin(self.suggest(&op)).await.map(Body::Allocation),
            query::Body::Stream(op) => node.with_replicas(|state, manager| {
                let mut stream = state.stream_state(&state.credentials(caller), &op)?;
                for node in stream.open.iter_mut().flat_map(|open| &mut open.pipeline) {
                    *node = manager.describe(NodeId(node.id));
                }
                Ok(Body::Stream(stream))
            }),
            query::Body::Clocks(_) => {
                Ok(Body::Clocks(Clocks { time: time_of_day(), uptime_ms: node.uptime() }))
            }
            query::Body::Replication(_) => Ok(Body::Replication(Replication {
                settled: node.rewrites.lock().replication_is_settled(),
            })),
            query::Body::Locate(op) => Box::pin(self.locate(&op)).await.map(Body::Layout),
            query::Body::Summarize(target) => {
                let caller = caller.clone();
                node.on_copy(move |state| state.summarize(&state.credentials(&caller), target))
                    .await
                    .map(Body::Summary)
            }
            query::Body::Check(target) => {
                let (caller, live) = (caller.clone(), node.clone());
                node.on_copy(move |state| fsck::check(&live, state, &caller, target))
                    .await
                    .map(Body::Health)
            }
            query::Body::Defaults(_) => Ok(Body::Defaults(Defaults {
                block_size: node.config.block_size,
                replication: node.config.replication,
                replication_min: node.survivors_min(),
                replica_target: node
                    .with_replicas(|_, manager| manager.replica_target(node.config.replication)),
                io_timeout_ms: node.config.io_timeout.as_millis() as u64,
                hedge_after_ms: node.config.hedge_after.as_millis() as u64,
                session_timeout_ms: node.config.session_timeout.as_millis() as u64,
                user: caller.user.clone(),
                admin: caller.admin,
                groups: caller.groups.clone(),
                namespace: node.group.machine.namespace_id(),
                trash_lifetime_ms: node.config.trash_lifetime.as_millis() as u64,
                level: node.group.machine.level(),
            })),
            query::Body::Space(_) => {
                Ok(Body::Space(node.with_replicas(|_, manager| manager.space(clock::now()))))
            }
            query::Body::Report(_) => {
                Ok(Body::Report(node.report(Box::pin(node.group.members()).await)))
            }
            query::Body::Member(ask) => {
                Box::pin(self.member_status(ask.digest)).await.map(Body::Member)
            }
        };
        Ok(answer?)
    }
}
