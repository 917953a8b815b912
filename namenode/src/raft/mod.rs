//! The edit log, which is the Raft log, and everything that `openraft` needs around it.
//!
//! One NameNode is a group of one, and commits by the same code as three.

mod checkpoints;
mod codec;
mod dump;
mod full_disk;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod group;
mod image;
mod joining;
mod log;
mod machine;
mod network;
mod rescue;
mod restore;
mod service;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
pub use dump::dump;
pub(crate) use full_disk::{Urgency, watch_disk};
pub(crate) use joining::Joining;
use keelfs_disk::Disk;
use keelfs_proto::wire::Outcome;
use keelfs_proto::{Error, ErrorKind, Result};
pub(crate) use log::Reserve;
pub(crate) use machine::Machine;
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, SnapshotPolicy};
pub use restore::restore;
pub(crate) use service::Peers;
use tracing::warn;

use crate::Config;

openraft::declare_raft_types!(pub(crate) Types: D = Command, R = Outcome, NodeId = u64, Node = BasicNode, LeaderId = codec::LeaderId);

pub(crate) type Raft = openraft::Raft<Types, Machine>;

/// An encoded `Edit`.
#[derive(Clone, Debug)]
pub(crate) struct Command(pub(crate) Bytes);

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an edit of {} bytes", self.0.len())
    }
}

const LOG: &str = "log";
const IMAGES: &str = "images";
/// A large image on a slow link takes this long. A dead peer is noticed much sooner, by its pings.
const IMAGE_TIMEOUT: Duration = Duration::from_secs(3600);

/// Opens the log and the newest checkpoint. A member that starts empty must then [join](Joining).
pub(crate) async fn start(
    disk: Disk,
    config: &Config,
) -> Result<(Raft, Machine, Joining, Arc<Reserve>)> {
    // On the main thread, whose heap grows in larger steps than another's, and so loads faster.
    let open = || tokio::task::block_in_place(|| open(&disk, config));
    let (log, machine, joining) = match open() {
        Err(damage) if damage.kind() == io::ErrorKind::InvalidData && config.members.len() > 1 => {
            rescue::set_aside(&disk, config, damage).await?;
            open()?
        }
        opened => opened?,
    };
    let election = config.election_timeout.as_millis() as u64;
    let settings = openraft::Config {
        cluster_name: "keelfs".into(),
        heartbeat_interval: election / 5,
        election_timeout_min: election,
        election_timeout_max: election * 3 / 2,
        install_snapshot_timeout: IMAGE_TIMEOUT.as_millis() as u64,
        // `duties` decides when to checkpoint and how much log to keep.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        enable_elect: joining.votes(),
        // A member that has lost its directory is filled again, and `joining` makes that safe.
        allow_log_reversion: Some(true),
        enable_pre_vote: Some(true),
        // A leader may have sent entries that it then lost in a power cut, so it needs a new term.
        enable_leader_restore: Some(false),
        // A leader that is heard but hears nobody falls silent, so that the others can elect one.
        quorum_loss_probe_interval: Some(4 * election),
        ..openraft::Config::default()
    };
    let settings = Arc::new(settings.validate().map_err(other)?);
    let network = network::Network { config: config.clone(), machine: machine.clone() };
    let reserve = log.reserve();
    let raft =
        Raft::new(config.id, settings, network, log, machine.clone()).await.map_err(other)?;

    let voters = |state: &openraft::RaftState<Types>| {
        state.membership_state.effective().voter_ids().collect()
    };
    let voters: Vec<u64> = raft.with_raft_state(voters).await.map_err(other)?;
    if !voters.is_empty() && !voters.iter().eq(config.members.keys()) {
        warn!(?voters, "the log overrules [members]; `keelfs admin namenode` changes the group");
    }
    if voters == [config.id] {
        // There is nobody to wait for.
        raft.trigger().elect(false).await.map_err(other)?;
    }
    Ok((raft, machine, joining, reserve))
}

fn open(disk: &Disk, config: &Config) -> io::Result<(log::Log, Machine, Joining)> {
    let joining = Joining::open(disk, &config.dir)?;
    let images = checkpoints::Checkpoints::new(disk, &config.dir.join(IMAGES))?;
    images.refill_reserves();
    let log = log::Log::open(disk, &config.dir.join(LOG), images.is_empty()?)?;
    let machine = Machine::open(disk, images, log.purged(), config)?;
    Ok((log, machine, joining))
}

/// Ends if Raft stops, as it does when a write to the log fails. The node must then exit.
pub(crate) async fn failure(raft: &Raft) -> Error {
    // These metrics change seldom, and their sender goes when Raft does.
    let mut standing = raft.server_metrics();
    while standing.changed().await.is_ok() {}
    let cause = match &raft.metrics().borrow_watched().running_state {
        Err(fatal) => fatal.to_string(),
        Ok(()) => "for an unknown reason".into(),
    };
    Error::new(ErrorKind::Other, format!("the edit log has stopped: {cause}"))
}

/// Waits until the term in which this node leads, if it does, is as `wanted`, and returns it.
/// `Raft::wait` would wake for every edit.
pub(crate) async fn await_term(raft: &Raft, wanted: impl Fn(Option<u64>) -> bool) -> Option<u64> {
    let mut standing = raft.server_metrics();
    loop {
        let term = {
            let now = standing.borrow_watched();
            now.state.is_leader().then_some(now.vote.leader_id.term)
        };
        if wanted(term) {
            return term;
        }
        standing.changed().await.ok()?;
    }
}

fn other(error: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Other, error.to_string())
}

fn damaged(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

fn naming(path: &Path) -> impl FnOnce(io::Error) -> io::Error + use<> {
    let path = path.to_owned();
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn too_new(what: impl fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("{what} is from a newer release of KeelFS"))
}
