//! Holding calls back until the directory leases in their way have ended, and telling the holders.

use std::time::Duration;

use keelfs_meta::schema::edit;
use keelfs_os::clock;
use keelfs_proto::limits::RECALL_TIME_MAX;
use keelfs_proto::wire::{Failure, Outcome, outcome, query};
use keelfs_proto::{InodeId, Result, SessionId, fail};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::connection::{Batch, Connection};
use crate::node::NameNode;
use crate::raft::EncodedEdit;

/// A holder's wait for a recall is answered after this long, which confirms its lease.
const POLL_WAIT: Duration = Duration::from_secs(1);

impl NameNode {
    /// Recalls the leases of `directories`, and returns once they have all ended. The leader's
    /// housekeeping breaks those whose holders are silent. A client's call takes one of its
    /// connection's `turns` meanwhile.
    pub(super) async fn recall(
        &self,
        directories: &[InodeId],
        turns: Option<&Semaphore>,
    ) -> Result<(), Failure> {
        let Ok(_turn) = turns.map(Semaphore::try_acquire).transpose() else {
            fail!(Unavailable, "too many of this client's calls are waiting for directory leases");
        };
        let started = clock::now();
        loop {
            self.group.require_leading()?;
            let is_leased =
                |id: &&InodeId| self.group.machine.read().state.directory_leases().contains(**id);
            let left = Vec::from_iter(directories.iter().filter(is_leased));
            let Some(first) = left.first() else { return Ok(()) };
            if clock::since(started) > 2 * RECALL_TIME_MAX {
                fail!(Unavailable, "another client has leased directory {first}, and is silent");
            }
            left.iter().for_each(|directory| self.recalls.recall(**directory, clock::now()));
            let news = self.recalls.news_of(**first);
            let ended = news.notified();
            if is_leased(first) {
                let _ = timeout(self.tick(), ended).await;
            }
        }
    }

    /// Like `propose`, for an edit that directory leases may hold back. It takes one of `turns` for
    /// as long as they do.
    pub(super) async fn propose_past_leases(
        &self,
        edit: edit::Body,
        turns: Option<&Semaphore>,
    ) -> Result<Outcome, Failure> {
        let (edit, mut no_grants) = (EncodedEdit::from(edit), None);
        loop {
            match self.group.propose_encoded(&edit).await? {
                Outcome { body: Some(outcome::Body::Leased(leases)) } => {
                    no_grants.get_or_insert_with(|| self.recalls.stop_grants());
                    let directories = Vec::from_iter(leases.inodes.into_iter().map(InodeId));
                    Box::pin(self.recall(&directories, turns)).await?;
                }
                outcome => return Ok(outcome),
            }
        }
    }
}

impl Connection {
    /// Returns once no lease is in the way of `query`. A lease that is granted afterwards holds
    /// only changes that began after the query did, which the answer may leave out.
    pub(super) async fn clear_way_for(
        &self,
        batch: &Batch,
        query: &query::Body,
    ) -> Result<(), Failure> {
        let (node, mut no_grants) = (&self.node, None);
        loop {
            let asker = (&self.caller, &batch.client[..]);
            let leases = node.group.machine.read().state.leases_against_query(asker, query);
            if leases.is_empty() {
                return Ok(());
            }
            no_grants.get_or_insert_with(|| node.recalls.stop_grants());
            Box::pin(node.recall(&leases, Some(&self.held_back))).await?;
        }
    }

    /// Waits briefly for the caller's lease of `directory` to be recalled, and returns whether it
    /// has been, or has ended.
    pub(super) async fn await_recall(&self, directory: InodeId) -> Result<bool> {
        let node = &self.node;
        let is_over = || {
            let state = &node.group.machine.read().state;
            let Some(lease) = state.directory_leases().get(directory) else { return Ok(true) };
            let session = state.sessions().require_own(&self.caller.user, SessionId(lease.session));
            session.map(|_| node.recalls.is_recalled(directory))
        };
        if is_over()? {
            return Ok(true);
        }
        let news = node.recalls.news_of(directory);
        let recalled = news.notified();
        if !is_over()? {
            let _ = timeout(POLL_WAIT, recalled).await;
        }
        is_over()
    }
}
