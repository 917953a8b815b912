//! The typed client of a NameNode, and the channel beneath it that carries its messages.

use futures::future::BoxFuture;
use keelfs_proto::wire::{self, change, outcome, query};
use keelfs_proto::{Error, Result, fail};

use super::convert::FromWire;
use crate::types::Changed;

/// Carries calls to the leading NameNode, over the network or through an in-process handle.
///
/// Only here and in [`CallInterceptor`] does the core show wire messages. An implementation passes
/// them on, and has no need to make or read any.
pub trait NameNodeChannel {
    /// What a refusal, or a failure of the channel, becomes.
    type Error: From<Error>;

    /// Sends a query, and returns its answer.
    fn query(
        &self,
        body: query::Body,
        cost: QueryCost,
    ) -> impl Future<Output = Result<outcome::Body, Self::Error>> + Send;

    /// Sends a control call, and returns its answer.
    fn control(
        &self,
        control: query::Control,
        cost: QueryCost,
    ) -> impl Future<Output = Result<outcome::Body, Self::Error>> + Send;

    /// Sends a change, and returns its answer. With `describe`, the answer must say what the change
    /// touched.
    fn change(
        &self,
        body: change::Body,
        describe: bool,
    ) -> impl Future<Output = Result<outcome::Body, Self::Error>> + Send;
}

/// Takes a client's queries and changes before they are sent, as a mount's directory leases do. It
/// answers each by itself, or passes it on to the client's `LeaderRpc`.
pub trait CallInterceptor: Send + Sync {
    /// In place of [`NameNodeChannel::query`].
    fn query(&self, body: query::Body, cost: QueryCost) -> BoxFuture<'_, Result<outcome::Body>>;

    /// In place of [`NameNodeChannel::change`].
    fn change(&self, body: change::Body, describe: bool) -> BoxFuture<'_, Result<outcome::Body>>;
}

/// How long a NameNode that is at work may take over a query or a control call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueryCost {
    /// The call reads a bounded number of rows, and gets the client's timeout.
    Bounded,
    /// The call goes through a whole tree or the whole state, and gets an hour.
    TreeWalk,
}

/// The calls of a NameNode, with typed arguments and results.
///
/// Each change is atomic, and durable when it returns. Most are generic over a [`ChangeReply`]: a
/// caller asks for `()`, or for [`Changed`] if it caches statuses.
pub struct NameNodeClient<C>(C);

impl<C: NameNodeChannel> NameNodeClient<C> {
    /// A client whose calls go over `channel`.
    pub fn new(channel: C) -> Self {
        NameNodeClient(channel)
    }

    /// The channel, for building another on top of it.
    pub fn channel(&self) -> &C {
        &self.0
    }

    pub(crate) async fn query<A: Answer>(&self, body: query::Body) -> Result<A, C::Error> {
        Ok(A::take(self.0.query(body, QueryCost::Bounded).await?)?)
    }

    pub(crate) async fn walk<A: Answer>(&self, body: query::Body) -> Result<A, C::Error> {
        Ok(A::take(self.0.query(body, QueryCost::TreeWalk).await?)?)
    }

    pub(crate) async fn control<A: Answer>(&self, control: query::Control) -> Result<A, C::Error> {
        Ok(A::take(self.0.control(control, QueryCost::Bounded).await?)?)
    }

    pub(crate) async fn long_control<A: Answer>(
        &self,
        control: query::Control,
    ) -> Result<A, C::Error> {
        Ok(A::take(self.0.control(control, QueryCost::TreeWalk).await?)?)
    }

    pub(super) async fn change<A: Answer>(&self, body: change::Body) -> Result<A, C::Error> {
        Ok(A::take(self.0.change(body, false).await?)?)
    }

    pub(super) async fn change_for<R: ChangeReply>(
        &self,
        body: change::Body,
    ) -> Result<R, C::Error> {
        Ok(R::decode(self.0.change(body, R::DESCRIBES).await?)?)
    }
}

/// What a caller wants to learn from a change: nothing, as `()`, or what it touched, as
/// [`Changed`].
pub trait ChangeReply: Sized {
    /// Whether the NameNode is asked to describe what the change touched.
    const DESCRIBES: bool;

    /// Fails if the NameNode's answer is of another kind.
    fn decode(body: outcome::Body) -> Result<Self>;
}

impl ChangeReply for () {
    const DESCRIBES: bool = false;

    fn decode(_: outcome::Body) -> Result<()> {
        Ok(())
    }
}

impl ChangeReply for Changed {
    const DESCRIBES: bool = true;

    fn decode(body: outcome::Body) -> Result<Changed> {
        wire::Changed::take(body).map(Changed::from_wire)
    }
}

/// A message that a call can be answered with.
pub(crate) trait Answer: Sized {
    /// Fails if the answer is of another kind.
    fn take(body: outcome::Body) -> Result<Self>;
}

/// For callers that need only know that the call succeeded.
impl Answer for () {
    fn take(_: outcome::Body) -> Result<()> {
        Ok(())
    }
}

macro_rules! answers {
    ($($variant:ident($message:ident)),*) => {$(
        impl Answer for wire::$message {
            fn take(body: outcome::Body) -> Result<Self> {
                match body {
                    outcome::Body::$variant(message) => Ok(message),
                    _ => fail!(Unsupported, "the NameNode's answer is of an unexpected kind"),
                }
            }
        }
    )*};
}

answers! {
    Status(Status), Listing(Listing), Layout(Layout), Summary(Summary), Xattrs(Xattrs),
    Session(Session), Allocation(Allocation), Defaults(Defaults), Space(Space),
    Report(ClusterReport), Health(Health), Member(MemberStatus), Changed(Changed), Lock(LockState),
    Rewrite(Rewrite), Balance(Balance), Stream(StreamState), Quota(Quota), Quotas(QuotaList),
    Tokens(TokenList), Issued(Issued), Keys(KeyRing), Backups(Backups), Clocks(Clocks),
    Replication(Replication), MovedDirectories(MovedDirectories), OpenFiles(OpenFiles),
    Usage(UsageListing), Snapshot(Snapshot), Snapshots(SnapshotList),
    SnapshotRoots(SnapshotRootList), SnapshotDiff(SnapshotDiff)
}
