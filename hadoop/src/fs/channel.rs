//! The way from a Hadoop request to the leading NameNode, beneath the core's typed calls.

use keelfs_client_core::{CoreClient, NameNodeChannel, QueryCost};
use keelfs_namenode::RequestContext;
use keelfs_proto::wire::{change, outcome, query};

use crate::exception::{Exception, Result};

/// Carries the native calls of one request.
pub(super) enum RequestChannel {
    /// The in-process handle of a NameNode that leads. `call` is the number under which the retry
    /// cache knows the request, if the Hadoop client's retries can be recognised.
    InProcess { context: RequestContext, call: Option<u64> },
    /// A client that acts for the request's user, and finds the leader from any node.
    Remote(CoreClient),
}

impl NameNodeChannel for RequestChannel {
    type Error = Exception;

    async fn query(&self, body: query::Body, _: QueryCost) -> Result<outcome::Body> {
        Ok(match self {
            Self::InProcess { context, .. } => context.query(body).await?,
            // Even a tree walk gets only the client's timeout, since a Hadoop client is waiting.
            Self::Remote(client) => {
                client.namenode().channel().query(body, QueryCost::Bounded).await?
            }
        })
    }

    async fn control(&self, control: query::Control, _: QueryCost) -> Result<outcome::Body> {
        Ok(match self {
            Self::InProcess { context, .. } => context.control(control).await?,
            Self::Remote(client) => {
                client.namenode().channel().control(control, QueryCost::Bounded).await?
            }
        })
    }

    async fn change(&self, body: change::Body, describe: bool) -> Result<outcome::Body> {
        Ok(match self {
            Self::InProcess { context, call } => {
                assert!(!describe, "Hadoop's calls cache no status, and so ask for no description");
                context.change(call.filter(|_| needs_retry_cache(&body)), body).await?
            }
            Self::Remote(client) => client.namenode().channel().change(body, describe).await?,
        })
    }
}

/// Whether a retry of the request must get this change's first answer. A request makes at most one
/// such change, since it has only one number in the retry cache.
///
/// The steps of a writer are exempt. A request may make several of them, and its retry finds out
/// from the file's state which have happened.
fn needs_retry_cache(change: &change::Body) -> bool {
    use change::Body::{Abandon, Allocate, Commit, OpenNamedSession, Reroute};
    !matches!(change, OpenNamedSession(_) | Allocate(_) | Reroute(_) | Commit(_) | Abandon(_))
}
