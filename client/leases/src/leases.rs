//! All of a client's leases: which calls go to which, and when a new one is asked for.

use std::sync::{Arc, Weak};

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use keelfs_client_core::{CallInterceptor, CoreClient, Defaults, LeaderRpc, QueryCost};
use keelfs_meta::schema::Caller;
use keelfs_meta::{DONE, Grant, reach};
use keelfs_os::clock;
use keelfs_proto::limits::QUEUED_CLOSES_MAX;
use keelfs_proto::wire::{Commit, Mkdir, Target, change, outcome, query};
use keelfs_proto::{InodeId, Result};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::lease::{Lease, Replies, Reply};
use crate::queue::Loss;

/// The most leases that a client asks for at one time.
const LEASES_MAX: usize = 8;

/// A client's directory leases. Dropping this abandons them, as a crash would.
pub struct Leases {
    client: CoreClient,
    replies: Replies,
    on_loss: Arc<dyn Fn(Loss) + Send + Sync>,
    /// Whom the client's token names, and the number of the connection on which that was asked.
    caller: Mutex<Option<(Caller, u64)>>,
    /// The oldest first, each with its task. Some may have ended.
    held: Mutex<Vec<(Arc<Lease>, AbortOnDropHandle<()>)>>,
}

impl Leases {
    /// Takes over the calls of `client` and its clones. `on_loss` is called before any call can
    /// find that changes are missing.
    pub fn start(
        client: CoreClient,
        replies: Replies,
        on_loss: impl Fn(Loss) + Send + Sync + 'static,
    ) -> Arc<Leases> {
        let on_loss = Arc::new(on_loss);
        let (caller, held) = Default::default();
        let leases = Arc::new(Leases { client, replies, on_loss, caller, held });
        leases.rpc().intercept(Arc::downgrade(&leases) as Weak<dyn CallInterceptor>);
        leases
    }

    /// Whether `directory` is leased, so that neither it nor any directory above it has been moved
    /// since it was made.
    pub fn holds(&self, directory: InodeId) -> bool {
        self.held.lock().iter().any(|(lease, _)| lease.is_in_force_at(directory))
    }

    /// Returns once the queued changes of `inode`, and all that came before them, are durable.
    pub async fn sync(&self, inode: InodeId) -> Result<()> {
        match self.find(|lease| lease.owns(inode)).first() {
            Some(lease) => lease.sync().await,
            None => Ok(()),
        }
    }

    /// Returns once every queued change is durable or lost.
    pub async fn sync_all(&self) {
        join_all(self.find(|_| true).iter().map(|lease| lease.sync())).await;
    }

    fn rpc(&self) -> &LeaderRpc {
        self.client.namenode().channel()
    }

    fn find(&self, is_wanted: impl Fn(&Lease) -> bool) -> Vec<Arc<Lease>> {
        let mut held = self.held.lock();
        held.retain(|(lease, _)| !lease.has_ended());
        held.iter().map(|(lease, _)| lease).filter(|lease| is_wanted(lease)).cloned().collect()
    }

    /// The leases in which any of a call's paths starts. The paths are worked out only if need be.
    fn starts_of(&self, reach: impl FnOnce() -> Vec<reach::Reach>) -> Vec<Arc<Lease>> {
        if self.held.lock().is_empty() {
            return Vec::new();
        }
        let reach = reach();
        self.find(|lease| reach.iter().any(|(target, _)| lease.is_start_of(target)))
    }

    async fn answer(&self, body: query::Body, cost: QueryCost) -> Result<outcome::Body> {
        if let Some(lease) = self.starts_of(|| reach::of_query(&body)).pop() {
            if let query::Body::Locate(locate) = body {
                return lease.locate(self.rpc(), locate).await;
            } else if let Some(answer) = lease.query(&body).await {
                return answer;
            }
            lease.give_back().await;
        }
        self.rpc().send_query(body, cost).await
    }

    async fn make(&self, mut body: change::Body, describe: bool) -> Result<outcome::Body> {
        let mut leases = self.starts_of(|| reach::of_change(&body));
        match &mut body {
            change::Body::CloseSession(id) => leases = self.find(|lease| lease.session.0 == *id),
            change::Body::Commit(commit) if !commit.closes.is_empty() => {
                self.queue_closes(commit).await;
                if *commit == (Commit { session: commit.session, ..Commit::default() }) && !describe
                {
                    return Ok(DONE);
                }
            }
            // The leader fills these in for an ordinary call, and the shadow needs them too.
            change::Body::Create(create) if !leases.is_empty() => {
                let defaults = self.client.defaults();
                if create.replication == 0 {
                    create.replication = defaults.replication;
                }
                if create.block_size == 0 {
                    create.block_size = defaults.block_size;
                }
            }
            _ => {}
        }
        let attribution = self.rpc().attribution_of(&body);
        if let [lease] = &leases[..]
            && let Some(answer) =
                lease.change((&body, describe), &attribution, self.reply_to(&body)).await
        {
            return answer;
        }
        join_all(leases.iter().map(|lease| lease.give_back())).await;
        match body {
            change::Body::Mkdir(mkdir) if describe && self.should_lease(&mkdir) => {
                Box::pin(self.mkdir_leased(mkdir)).await
            }
            body => self.rpc().send_change(body, describe, attribution).await,
        }
    }

    fn reply_to(&self, change: &change::Body) -> Reply {
        match (change, self.replies) {
            (change::Body::Commit(_), _) | (_, Replies::OnceDurable) => Reply::OnceDurable,
            (_, Replies::Early) => Reply::Early,
        }
    }

    /// Takes the closes of leased files out of `commit`, since they must not overtake the changes
    /// that opened those files.
    async fn queue_closes(&self, commit: &mut Commit) {
        for lease in self.find(|_| true) {
            let own = commit.closes.extract_if(.., |close| lease.owns(InodeId(close.inode)));
            for own in Vec::from_iter(own).chunks(QUEUED_CLOSES_MAX) {
                let closes =
                    Commit { session: commit.session, closes: own.into(), ..Commit::default() };
                let change = change::Body::Commit(closes);
                let queued = lease.change((&change, false), &None, Reply::Unheeded).await;
                if !matches!(queued, Some(Ok(_))) {
                    lease.give_back().await;
                    commit.closes.extend_from_slice(own);
                }
            }
        }
    }

    /// A lease costs an edit to give back. So a program that makes many directories and leaves them
    /// empty gets no more leases until the first ones have timed out.
    fn should_lease(&self, mkdir: &Mkdir) -> bool {
        let is_name = |name: &Target| name.base != 0 && !name.follow && !name.path.contains(&b'/');
        if self.client.defaults().level < 2
            || mkdir.parents
            || !mkdir.target.as_ref().is_some_and(is_name)
        {
            return false;
        }
        let held = self.find(|_| true);
        held.len() < LEASES_MAX
            || held
                .iter()
                .find(|lease| lease.was_used())
                .inspect(|it| it.begin_giving_back())
                .is_some()
    }

    /// The shadow must judge changes by the same groups as the NameNodes will.
    async fn caller(&self) -> Result<(Caller, u64)> {
        let connection = self.rpc().connections();
        if let Some(known) = self.caller.lock().clone().filter(|(_, at)| *at == connection) {
            return Ok(known);
        }
        let Defaults { user, groups, admin, .. } = self.client.namenode().defaults().await?;
        let caller = Caller { user, groups, admin, unproven: false };
        Ok(self.caller.lock().insert((caller, connection)).clone())
    }

    async fn mkdir_leased(&self, mut mkdir: Mkdir) -> Result<outcome::Body> {
        let (caller, connection) = self.caller().await?;
        let (session, place) =
            (self.client.session().await?, mkdir.target.clone().unwrap_or_default());
        mkdir.lease_in = session.id().0;
        let (body, asked) = (change::Body::Mkdir(mkdir), clock::now());
        let attribution = self.rpc().attribution_of(&body);
        let answer = self.rpc().send_change(body, true, attribution).await?;
        let outcome::Body::Changed(changed) = &answer else { return Ok(answer) };
        let mut statuses = changed.inodes.iter().flat_map(|touched| &touched.status);
        let made = statuses.find(|status| status.inode != place.base);
        if let Some((numbers, status)) = changed.lease.zip(made.cloned()) {
            let level = self.client.defaults().level;
            let grant = Grant { caller, session: session.id(), level, place, status, numbers };
            let lease = Arc::new(Lease::new(grant, asked, connection, self.replies));
            if connection != self.rpc().connections() {
                lease.begin_giving_back();
            }
            let (own, client, on_loss) = (lease.clone(), self.client.clone(), self.on_loss.clone());
            let task = tokio::spawn(async move {
                own.run(client.namenode().channel(), session, &|loss| on_loss(loss)).await
            });
            self.held.lock().push((lease, AbortOnDropHandle::new(task)));
        }
        Ok(answer)
    }
}

impl CallInterceptor for Leases {
    fn query(&self, body: query::Body, cost: QueryCost) -> BoxFuture<'_, Result<outcome::Body>> {
        self.answer(body, cost).boxed()
    }

    fn change(&self, body: change::Body, describe: bool) -> BoxFuture<'_, Result<outcome::Body>> {
        self.make(body, describe).boxed()
    }
}
