//! Starting a member: opening its files, and the settings of `openraft`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use keelfs_disk::Disk;
use keelfs_os::clock;
use keelfs_os::sync::Mutex;
use keelfs_os::thread::block_in_place;
use keelfs_proto::Result;
use openraft::SnapshotPolicy;
use tracing::warn;

use super::checkpoints::Checkpoints;
use super::directory::{IMAGES, LOG};
use super::errors::other;
use super::group::Group;
use super::join_state::JoinState;
use super::log_monitor::LogMonitor;
use super::machine::{Raft, StateMachine, StateObserver};
use super::network::{IMAGE_TIMEOUT, Network};
use super::proposer::Proposer;
use super::types::Types;
use super::{log, rescue};
use crate::config::Config;

/// Opens the log and the newest checkpoint. A member that starts empty must then
/// [join](Group::join).
pub(crate) async fn start(
    disk: Disk,
    config: &Config,
    observer: Arc<dyn StateObserver>,
) -> Result<Group> {
    // Load on the main thread. Its heap grows in larger steps than other threads', which is faster.
    let open = || block_in_place(|| open(&disk, config, observer.clone()));
    let (log, machine, joining) = match open().await {
        Err(damage) if damage.kind() == io::ErrorKind::InvalidData && config.members.len() > 1 => {
            rescue::set_aside(&disk, config, damage).await?;
            open().await?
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
        // A background task decides when to checkpoint and how much log to keep.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        enable_elect: joining.votes(),
        // Let a follower's log go backwards, so that a member that has lost its directory is filled
        // again. The `joining` module makes that safe.
        allow_log_reversion: Some(true),
        enable_pre_vote: Some(true),
        // A restarted leader must win a new term, since it may have sent entries that it then lost
        // in a power cut.
        enable_leader_restore: Some(false),
        // A leader that can send but gets no replies stops its heartbeats, so that the other
        // members can elect a new leader.
        quorum_loss_probe_interval: Some(4 * election),
        ..openraft::Config::default()
    };
    let settings = Arc::new(settings.validate().map_err(other)?);
    let network = Network { config: config.clone(), machine: machine.clone() };
    let log_reserve = log.reserve();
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
        // A group of one need not wait for the election timeout.
        raft.trigger().elect(false).await.map_err(other)?;
    }
    Ok(Group {
        config: config.clone(),
        proposer: Proposer::start(raft.clone(), machine.clone()),
        raft,
        machine,
        joining,
        log_monitor: LogMonitor::default(),
        log_reserve,
        leader_heard: Mutex::new(clock::now()),
        ready_term: AtomicU64::new(0),
        read_index_rounds: Default::default(),
        membership_change: Default::default(),
    })
}

pub(super) fn open(
    disk: &Disk,
    config: &Config,
    observer: Arc<dyn StateObserver>,
) -> io::Result<(log::Log, StateMachine, JoinState)> {
    let joining = JoinState::open(disk, &config.dir)?;
    let images = Checkpoints::new(disk, &config.dir.join(IMAGES))?;
    images.refill_reserves();
    let log = log::Log::open(disk, &config.dir.join(LOG), images.is_empty()?)?;
    let machine = StateMachine::open(images, log.purged(), observer)?;
    Ok((log, machine, joining))
}
