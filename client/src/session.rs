//! A writer's session, which holds its leases, open files and uncommitted blocks.
//!
//! It is renewed while anything refers to it, and closed when nothing does.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keelfs_proto::wire::{self, Empty, change, query};
use keelfs_proto::{ErrorKind, Result};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::client::Cluster;
use crate::rpc::Answer;
use crate::write::Packer;

pub(crate) struct Session {
    pub(crate) id: u64,
    pub(crate) cluster: Arc<Cluster>,
    /// The open pack for each replication.
    pub(crate) packers: Mutex<HashMap<u32, Packer>>,
    /// New files must use another session.
    retired: Arc<AtomicBool>,
    closed: AtomicBool,
    _renewal: AbortOnDropHandle<()>,
}

impl Session {
    pub(crate) async fn open(cluster: Arc<Cluster>) -> Result<Session> {
        let wire::Session { id } = cluster.rpc.change(change::Body::OpenSession(Empty {})).await?;
        let retired = Arc::new(AtomicBool::new(false));
        let renewal = tokio::spawn(renew(cluster.clone(), id, retired.clone()));
        Ok(Session {
            id,
            cluster,
            packers: Mutex::default(),
            retired,
            closed: AtomicBool::new(false),
            _renewal: AbortOnDropHandle::new(renewal),
        })
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.retired.load(Ordering::Relaxed)
    }

    /// Makes a change that takes or gives up something that the session holds.
    pub(crate) async fn change<A: Answer>(&self, body: change::Body) -> Result<A> {
        // If the answer never comes, or the caller stops waiting, we cannot know what the session
        // holds. Retiring it frees all of it once the files that still use it are closed.
        struct RetireUnlessAnswered<'a>(Option<&'a AtomicBool>);
        impl Drop for RetireUnlessAnswered<'_> {
            fn drop(&mut self) {
                self.0.inspect(|retired| retired.store(true, Ordering::Relaxed));
            }
        }
        let mut guard = RetireUnlessAnswered(Some(&self.retired));
        let result = self.cluster.rpc.change(body).await;
        let kind = result.as_ref().err().map(keelfs_proto::Error::kind);
        use ErrorKind::{OutcomeUnknown, SessionExpired, Unavailable};
        if !matches!(kind, Some(OutcomeUnknown | SessionExpired | Unavailable)) {
            guard.0 = None;
        }
        result
    }

    /// Makes a change that only gives something up, where nobody waits for the result.
    pub(crate) fn release_later(self: &Arc<Self>, body: change::Body) {
        let session = self.clone();
        self.cluster.runtime.spawn(async move {
            if let Err(error) = session.change::<()>(body).await {
                tracing::debug!(%error, "left for the end of the session");
            }
        });
    }

    /// Seals the open packs and ends the session. Files that are still open fail from now on.
    pub(crate) async fn close(&self) -> Result<()> {
        self.retired.store(true, Ordering::Relaxed);
        let packers: Vec<Packer> = self.packers.lock().drain().map(|(_, packer)| packer).collect();
        for packer in packers {
            packer.finish().await;
        }
        self.closed.store(true, Ordering::Relaxed);
        self.cluster.rpc.change(change::Body::CloseSession(self.id)).await
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !*self.closed.get_mut() {
            let (cluster, id) = (self.cluster.clone(), self.id);
            // If this fails, the session expires, to the same effect.
            let close =
                async move { cluster.rpc.change::<()>(change::Body::CloseSession(id)).await };
            self.cluster.runtime.spawn(close);
        }
    }
}

async fn renew(cluster: Arc<Cluster>, id: u64, retired: Arc<AtomicBool>) {
    let interval = Duration::from_millis(cluster.defaults.session_timeout_ms) / 4;
    loop {
        tokio::time::sleep(interval).await;
        match cluster.rpc.query::<()>(query::Body::RenewSession(id)).await {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::SessionExpired => break,
            Err(error) => tracing::warn!(session = id, %error, "cannot renew the session"),
        }
    }
    retired.store(true, Ordering::Relaxed);
}
