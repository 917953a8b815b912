//! Control calls, which change something outside the namespace, such as a session's timer, a claim
//! on a rewrite or a member's keys. An administrator's orders to the leader are in
//! [`commands`](super::commands).

use keelfs_meta::DONE;
use keelfs_meta::schema::edit;
use keelfs_net::threads::blocking;
use keelfs_os::clock;
use keelfs_proto::wire::query::Control;
use keelfs_proto::wire::{self, Failure, MovedDirectories, Session, outcome};
use keelfs_proto::{InodeId, Result, SessionId};

use super::connection::{Batch, Connection};
use super::rights;
use crate::clocks::NAMED_TIMEOUTS;

impl Connection {
    pub(super) async fn control(
        &self,
        batch: &Batch,
        control: Control,
    ) -> Result<outcome::Body, Failure> {
        self.enforce(rights::of_control(&control), batch).await?;
        match control {
            Control::RenewSession(id) => Ok(self.renew_session(SessionId(id))?),
            Control::FindSession(name) => Box::pin(self.find_session(&name)).await,
            Control::WatchDirectories(_) => Ok(Box::pin(self.watch_directories(batch)).await),
            Control::AwaitRecall(directory) => {
                Ok(outcome::Body::Recalled(Box::pin(self.await_recall(InodeId(directory))).await?))
            }
            Control::ClaimRewrite(worker) => Ok(self.claim_rewrite(batch, worker).await),
            Control::Checkpoint(_) => Ok(Box::pin(self.checkpoint()).await?),
            Control::Keys(order) => Ok(self.change_keys(order).await?),
            Control::Command(command) => Box::pin(self.node.run_command(command.body)).await,
        }
    }

    fn renew_session(&self, session: SessionId) -> Result<outcome::Body> {
        let state = &self.node.group.machine.read().state;
        state.sessions().require_own(&self.caller.user, session)?;
        self.node.renewals.lock().renew(session, clock::now());
        Ok(DONE)
    }

    /// Finds and renews the caller's session of this name. The reply has no id if there is none.
    async fn find_session(&self, name: &[u8]) -> Result<outcome::Body, Failure> {
        let (node, now) = (&self.node, clock::now());
        let none = outcome::Body::Session(Session::default());
        let found = node.group.machine.read().state.sessions().find_named(&self.caller.user, name);
        let Some(session) = found else { return Ok(none) };
        {
            let mut renewals = node.renewals.lock();
            if renewals.silence(session, now) < node.config.session_timeout * NAMED_TIMEOUTS {
                renewals.renew(session, now);
                return Ok(outcome::Body::Session(Session { id: session.0 }));
            }
        }
        // The session is overdue, and the edit that expires it may be on its way to the log
        // already. Expire it now, so that the caller opens no new file in it.
        node.group.propose(edit::Body::ExpireSession(session.0)).await.map(|_| none)
    }

    async fn watch_directories(&self, batch: &Batch) -> outcome::Body {
        let moved = self.node.watchers.watch(&batch.client).await;
        let inodes = moved.into_iter().map(|directory| directory.0).collect();
        outcome::Body::MovedDirectories(MovedDirectories { inodes })
    }

    async fn claim_rewrite(&self, batch: &Batch, worker: String) -> outcome::Body {
        let location = self.client_location().await;
        outcome::Body::Rewrite(self.node.claim_rewrite((worker, batch.client.clone()), location))
    }

    async fn checkpoint(&self) -> Result<outcome::Body> {
        self.node.group.checkpoint().await?;
        self.member_status(false).await.map(outcome::Body::Member)
    }

    async fn change_keys(&self, order: wire::KeyOrder) -> Result<outcome::Body> {
        let secret = self.node.config.secret.clone();
        blocking(move || secret.apply_key_order(&order)).await.map(outcome::Body::Keys)
    }
}
