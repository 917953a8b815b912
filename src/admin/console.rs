//! `keelfs admin console`: a link that logs its user in to the web console.

use std::time::Duration;

use anyhow::{Result, bail};
use keelfs_client::Config;
use keelfs_client_core::config::transport;
use keelfs_client_core::{LeaderProbe, probe_namenodes};
use serde_json::json;

use super::outcome::Outcome;

/// How long a frozen NameNode can delay the link when no other NameNode is the leader.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// Links to the leader, since only its console has every chart. Without a leader, links to any
/// NameNode that answers: an outage is when an operator needs the console most.
pub(super) async fn link(config: &Config) -> Result<Outcome> {
    let address = match probe_namenodes(config, PROBE_TIMEOUT).await? {
        LeaderProbe::Leader(address) => address,
        LeaderProbe::NoLeader { answering, silent } => {
            let Some(survivor) = answering.into_iter().next() else {
                bail!("cannot reach the cluster at {}; is it running?", silent.join(", "));
            };
            eprintln!("keelfs: no NameNode leads; this link is to one that still answers");
            survivor
        }
    };
    let scheme = if transport(config).is_encrypted() { "https" } else { "http" };
    let url = format!("{scheme}://{address}/#token={}", config.token());
    Ok(Outcome::success(url.clone(), json!({ "url": url })))
}
