//! A writer's session, which holds its leases, open files and uncommitted blocks.
//!
//! It is renewed while anything refers to it, and closed when nothing does.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keelfs_proto::limits::CHANGE_ITEMS_MAX;
use keelfs_proto::wire::{self, Changed, CloseFile, Commit, Empty, OpenMode, change, query};
use keelfs_proto::{ErrorKind, Result};
use parking_lot::Mutex;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::client::Cluster;
use crate::rpc::Answer;
use crate::write::Packer;

/// Holds that end within this time of each other share an edit.
const UNHOLD_DELAY: Duration = Duration::from_millis(20);

/// What the cluster keeps for one writer.
pub struct Session {
    pub(crate) id: u64,
    pub(crate) cluster: Arc<Cluster>,
    /// The open pack for each replication.
    pub(crate) packers: Mutex<HashMap<u32, Packer>>,
    /// The tasks that write blocks of their own.
    pub(crate) lanes: TaskTracker,
    closes: Mutex<Vec<CloseFile>>,
    standing: Arc<Standing>,
    closed: AtomicBool,
    _renewal: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Standing {
    /// New files must use another session.
    retired: AtomicBool,
    /// The cluster has said that it has ended.
    expired: AtomicBool,
}

/// A pin or a keep that a session has taken. It is given up soon after this is dropped.
pub struct Held {
    session: Arc<Session>,
    unhold: CloseFile,
}

impl Session {
    pub(crate) async fn open(cluster: Arc<Cluster>) -> Result<Session> {
        let wire::Session { id } = cluster.rpc.change(change::Body::OpenSession(Empty {})).await?;
        let standing = Arc::<Standing>::default();
        let renewal = tokio::spawn(renew(cluster.clone(), id, standing.clone()));
        Ok(Session {
            id,
            cluster,
            packers: Mutex::default(),
            lanes: TaskTracker::new(),
            closes: Mutex::default(),
            standing,
            closed: AtomicBool::new(false),
            _renewal: AbortOnDropHandle::new(renewal),
        })
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.standing.retired.load(Ordering::Relaxed)
    }

    /// Its number in calls.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Whether it is known to have ended, and with it all that it held.
    pub fn has_expired(&self) -> bool {
        self.standing.expired.load(Ordering::Relaxed)
    }

    /// Takes charge of a hold that a change has just taken.
    pub fn held(self: &Arc<Self>, inode: u64, open_mode: OpenMode) -> Held {
        Held { session: self.clone(), unhold: CloseFile { inode, open_mode: open_mode.into() } }
    }

    /// Makes a change that takes or gives up something that the session holds.
    pub async fn change<A: Answer>(&self, body: change::Body) -> Result<A> {
        self.send(body, false).await
    }

    /// Like [`Session::change`], and returns what it touched.
    pub async fn describe(&self, body: change::Body) -> Result<Changed> {
        self.send(body, true).await
    }

    async fn send<A: Answer>(&self, body: change::Body, describe: bool) -> Result<A> {
        // If the answer never comes, or the caller stops waiting, we cannot know what the session
        // holds. Retiring it frees all of it once the files that still use it are closed.
        struct RetireUnlessAnswered<'a>(Option<&'a AtomicBool>);
        impl Drop for RetireUnlessAnswered<'_> {
            fn drop(&mut self) {
                self.0.inspect(|retired| retired.store(true, Ordering::Relaxed));
            }
        }
        let mut guard = RetireUnlessAnswered(Some(&self.standing.retired));
        let result = self.cluster.rpc.send(body, describe).await;
        let kind = result.as_ref().err().map(keelfs_proto::Error::kind);
        use ErrorKind::{OutcomeUnknown, SessionExpired, Unavailable};
        if !matches!(kind, Some(OutcomeUnknown | SessionExpired | Unavailable)) {
            guard.0 = None;
        }
        self.confirm_expiry(kind).await;
        result
    }

    /// Asks a question that names the session.
    pub async fn query<A: Answer>(&self, body: query::Body) -> Result<A> {
        let result = self.cluster.rpc.query(body).await;
        let kind = result.as_ref().err().map(keelfs_proto::Error::kind);
        self.confirm_expiry(kind).await;
        result
    }

    /// A refusal may also be of one block or file that the session has lost.
    async fn confirm_expiry(&self, refusal: Option<ErrorKind>) {
        if refusal == Some(ErrorKind::SessionExpired) && !self.has_expired() {
            // What it finds is noted in `standing`.
            let _ = Box::pin(renew_once(&self.cluster, self.id, &self.standing)).await;
        }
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
        self.standing.retired.store(true, Ordering::Relaxed);
        let packers: Vec<Packer> = self.packers.lock().drain().map(|(_, packer)| packer).collect();
        for packer in packers {
            packer.finish().await;
        }
        self.lanes.close();
        // A lane that is still in use is recovered, like any block whose writer has gone.
        let _ = tokio::time::timeout(self.cluster.nodes.io_timeout, self.lanes.wait()).await;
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

impl Held {
    /// The session that has the hold.
    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut closes = self.session.closes.lock();
        closes.push(self.unhold);
        if closes.len() == 1 {
            let session = self.session.clone();
            self.session.cluster.runtime.spawn(async move {
                tokio::time::sleep(UNHOLD_DELAY).await;
                let closes = std::mem::take(&mut *session.closes.lock());
                for closes in closes.chunks(CHANGE_ITEMS_MAX).map(Vec::from) {
                    let commit = Commit { session: session.id, closes, ..Commit::default() };
                    session.release_later(change::Body::Commit(commit));
                }
            });
        }
    }
}

async fn renew(cluster: Arc<Cluster>, id: u64, standing: Arc<Standing>) {
    let interval = Duration::from_millis(cluster.defaults.session_timeout_ms) / 4;
    while !standing.expired.load(Ordering::Relaxed) {
        tokio::time::sleep(interval).await;
        if let Err(error) = renew_once(&cluster, id, &standing).await {
            tracing::warn!(session = id, %error, "cannot renew the session");
        }
    }
}

async fn renew_once(cluster: &Cluster, id: u64, standing: &Standing) -> Result<()> {
    let renewed = cluster.rpc.query::<()>(query::Body::RenewSession(id)).await;
    if renewed.as_ref().is_err_and(|error| error.kind() == ErrorKind::SessionExpired) {
        standing.retired.store(true, Ordering::Relaxed);
        standing.expired.store(true, Ordering::Relaxed);
    }
    renewed
}
