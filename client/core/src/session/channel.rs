//! The calls that are made for a session, and what their outcomes say about its state.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use keelfs_proto::wire::{change, outcome, query};
use keelfs_proto::{Error, ErrorKind, Result, SessionId};

use crate::context::ClusterContext;
use crate::rpc::{NameNodeChannel, QueryCost};

/// The states of a session, in the order in which it passes through them.
#[derive(Clone, Copy)]
pub(super) enum SessionState {
    Active,
    Retired,
    Expired,
}

/// The channel to the leader for one session's calls. It retires the session when it can no longer
/// be known what the session holds.
#[derive(Clone)]
pub struct SessionChannel {
    cluster: Arc<ClusterContext>,
    id: SessionId,
    state: Arc<AtomicU8>,
}

/// A guard that retires a session when it is dropped, unless the call was answered and the guard
/// emptied first. As a guard, it also covers a caller that stops waiting.
struct RetireUnlessAnswered<'a>(Option<&'a SessionChannel>);

impl SessionChannel {
    pub(super) fn new(cluster: Arc<ClusterContext>, id: SessionId) -> SessionChannel {
        SessionChannel { cluster, id, state: Arc::new(AtomicU8::new(SessionState::Active as u8)) }
    }

    pub(super) fn has_reached(&self, state: SessionState) -> bool {
        self.state.load(Ordering::Relaxed) >= state as u8
    }

    pub(super) fn advance_to(&self, state: SessionState) {
        self.state.fetch_max(state as u8, Ordering::Relaxed);
    }

    /// Renews the session until it has expired.
    pub(super) async fn keep_renewing(self) {
        let interval = self.cluster.defaults.session_timeout / 4;
        while !self.has_reached(SessionState::Expired) {
            tokio::time::sleep(interval).await;
            if let Err(error) = self.renew().await {
                tracing::warn!(session = self.id.0, %error, "cannot renew the session");
            }
        }
    }

    async fn renew(&self) -> Result<()> {
        let renewed = self.cluster.namenode.renew_session(self.id).await;
        if renewed.as_ref().is_err_and(|error| error.kind() == ErrorKind::SessionExpired) {
            self.advance_to(SessionState::Expired);
        }
        renewed
    }

    /// Finds out whether a refusal concerned the whole session, or only one block or file.
    async fn confirm_expiry(&self, refusal: Option<ErrorKind>) {
        if refusal == Some(ErrorKind::SessionExpired) && !self.has_reached(SessionState::Expired) {
            // The renewal notes what it finds in the state.
            let _ = Box::pin(self.renew()).await;
        }
    }
}

impl NameNodeChannel for SessionChannel {
    type Error = Error;

    async fn query(&self, body: query::Body, cost: QueryCost) -> Result<outcome::Body> {
        let result = self.cluster.namenode.channel().query(body, cost).await;
        self.confirm_expiry(result.as_ref().err().map(Error::kind)).await;
        result
    }

    async fn control(&self, control: query::Control, cost: QueryCost) -> Result<outcome::Body> {
        let result = self.cluster.namenode.channel().control(control, cost).await;
        self.confirm_expiry(result.as_ref().err().map(Error::kind)).await;
        result
    }

    async fn change(&self, body: change::Body, describe: bool) -> Result<outcome::Body> {
        use ErrorKind::{OutcomeUnknown, SessionExpired, Unavailable};
        let mut guard = RetireUnlessAnswered(Some(self));
        let result = self.cluster.namenode.channel().change(body, describe).await;
        let refusal = result.as_ref().err().map(Error::kind);
        if !matches!(refusal, Some(OutcomeUnknown | SessionExpired | Unavailable)) {
            guard.0 = None;
        }
        self.confirm_expiry(refusal).await;
        result
    }
}

impl Drop for RetireUnlessAnswered<'_> {
    fn drop(&mut self) {
        self.0.inspect(|session| session.advance_to(SessionState::Retired));
    }
}
