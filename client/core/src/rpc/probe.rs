//! Asking every NameNode at once whether it leads, so that a frozen one delays nobody.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use keelfs_proto::wire::{Call, Code, Empty, call, outcome, query};
use keelfs_proto::{ErrorKind, Result, fail};
use tokio::time::timeout;

use super::call_ids::CallIds;
use super::call_stream::CallStream;
use crate::config::Config;

/// What came of asking each NameNode once.
#[derive(Debug)]
pub enum LeaderProbe {
    /// The NameNode at this address leads.
    Leader(String),
    /// None has said that it leads.
    NoLeader {
        /// The addresses that answered.
        answering: Vec<String>,
        /// Those that did not.
        silent: Vec<String>,
    },
}

/// Returns as soon as the leader answers, and otherwise within `time_limit`. Any user may ask. It
/// fails if a NameNode refuses the caller and none leads.
pub async fn probe_namenodes(config: &Config, time_limit: Duration) -> Result<LeaderProbe> {
    let call_ids = &Arc::new(CallIds::new());
    let ask = |address: String| async move {
        (timeout(time_limit, leads(&address, config, call_ids)).await, address)
    };
    let mut answers = FuturesUnordered::from_iter(config.addresses().into_iter().map(ask));
    let (mut answering, mut silent, mut refusal) = (Vec::new(), Vec::new(), None);
    while let Some((answer, address)) = answers.next().await {
        match answer {
            Ok(Ok(true)) => return Ok(LeaderProbe::Leader(address)),
            Ok(Ok(false)) => answering.push(address),
            Ok(Err(error)) if error.kind() != ErrorKind::Unavailable => {
                refusal = Some(error.context(format_args!("NameNode {address}")));
            }
            Ok(Err(_)) | Err(_) => silent.push(address),
        }
    }
    silent.sort();
    refusal.map_or(Ok(LeaderProbe::NoLeader { answering, silent }), Err)
}

/// Whether the NameNode at `address` answers a query that only the leader does. It never retries.
async fn leads(address: &str, config: &Config, call_ids: &Arc<CallIds>) -> Result<bool> {
    let stream = CallStream::open(address, config, call_ids.clone()).await?;
    let unsettled = call_ids.begin();
    let body = Some(call::Body::Query(query::Body::Defaults(Empty {}).into()));
    match stream.call(Call { id: unsettled.id, body, attribution: None }).await? {
        outcome::Body::Defaults(_) => Ok(true),
        outcome::Body::Failure(failure) => match failure.code() {
            Code::NotLeader | Code::Unavailable | Code::OutcomeUnknown => Ok(false),
            _ => Err(failure.into()),
        },
        _ => fail!(Unsupported, "the NameNode's answer is of an unexpected kind"),
    }
}
