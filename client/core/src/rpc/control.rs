//! The typed control calls, which change something on the leader that is not a file. Those that
//! only an operator makes are in `admin`.

use bytes::Bytes;
use keelfs_proto::wire::query::Control;
use keelfs_proto::wire::{self, Empty};
use keelfs_proto::{InodeId, Result, SessionId};

use super::channel::{NameNodeChannel, NameNodeClient};
use super::convert::{self, FromWire};
use crate::types::Rewrite;

impl<C: NameNodeChannel> NameNodeClient<C> {
    /// Keeps a session alive. Fails with `SessionExpired` if it has ended.
    pub async fn renew_session(&self, session: SessionId) -> Result<(), C::Error> {
        self.control(Control::RenewSession(session.0)).await
    }

    /// The caller's session of this name, if it is open. Asking renews it. The answer is not
    /// linearizable.
    pub async fn find_session(&self, name: Bytes) -> Result<Option<SessionId>, C::Error> {
        Ok(convert::session_id(self.control::<wire::Session>(Control::FindSession(name)).await?.id))
    }

    /// Waits for other clients to rename or remove directories, and returns those. After a quiet
    /// second it returns none. The call also tells the leader that the caller has dropped the names
    /// of the last answer.
    pub async fn watch_directories(&self) -> Result<Vec<InodeId>, C::Error> {
        let moved: wire::MovedDirectories =
            self.control(Control::WatchDirectories(Empty {})).await?;
        Ok(moved.inodes.into_iter().map(InodeId).collect())
    }

    /// Says that the compactor of this name has done its last rewrite, and returns its next if the
    /// leader has one. For administrators.
    pub async fn claim_rewrite(&self, compactor: String) -> Result<Option<Rewrite>, C::Error> {
        let rewrite: wire::Rewrite = self.control(Control::ClaimRewrite(compactor)).await?;
        Ok((!rewrite.pieces.is_empty()).then(|| Rewrite::from_wire(rewrite)))
    }
}
