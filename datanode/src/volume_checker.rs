//! Noticing that a volume is slow, has hung, has failed or has gone missing, even if nobody uses
//! it.
//!
//! A call to a hung disk never returns, so the work is split in two. Each volume has a thread that
//! [probes](probe) its disk, and may hang with it. One task [watches](watch_latency) the timings of
//! all volumes' calls, and never touches a disk. Heartbeats report only what these two have
//! recorded.

use std::sync::Arc;
use std::time::Duration;

use keelfs_os::clock;
use keelfs_os::thread::sleep;
use keelfs_proto::Result;
use tracing::{error, info, warn};

use crate::config::Config;
use crate::node::DataNode;
use crate::volume::{Responsiveness, Volume, VolumePresence};

/// How often the probe writes and syncs a file. The kernel answers the probe's other calls from its
/// caches, so only a sync shows that the disk works.
const HEARTBEATS_PER_PROBE: u64 = 10;
const LATENCY_CHECK_INTERVAL_MAX: Duration = Duration::from_millis(250);
/// A volume counts as slow as soon as one call has waited this long. New replicas then avoid its
/// disk during the much longer wait that shows whether the disk has hung.
const SLOW_WAIT: Duration = Duration::from_secs(1);

/// Checks at each heartbeat interval that the volume is present and measures its space. It never
/// returns.
pub(crate) fn probe(node: &DataNode, volume: &Arc<Volume>) {
    let name = volume.dir.display();
    let (mut seen, mut was_lost) = (clock::now(), false);
    for round in 1u64.. {
        sleep(node.config.heartbeat);
        let presence = if volume.is_present() {
            seen = clock::now();
            VolumePresence::Present
        } else if clock::since(seen) < node.config.dead_after {
            VolumePresence::Missing
        } else {
            VolumePresence::Lost
        };
        match presence {
            _ if volume.set_presence(presence) == presence => {}
            VolumePresence::Present => info!(volume = %name, "a volume is back"),
            VolumePresence::Missing => warn!(volume = %name, "a volume is missing"),
            VolumePresence::Lost => {
                error!(volume = %name, "a volume is still missing, so its replicas are made again")
            }
        }
        volume.refresh_space();
        // A slow volume gets no new replicas, so only the probes can show that it has recovered.
        if (round % HEARTBEATS_PER_PROBE == 0 || volume.responsiveness() == Responsiveness::Slow)
            && !volume.is_out_of_use()
            && let Err(error) = volume.write_probe(round)
        {
            volume.note_failure(&error);
        }
        if volume.is_lost() != was_lost {
            was_lost = !was_lost;
            node.store.finish_all(volume);
        }
    }
}

/// Sets each volume's responsiveness from the timings of its calls. It never returns.
pub(crate) async fn watch_latency(node: Arc<DataNode>) -> Result<()> {
    let interval = node.config.heartbeat.min(LATENCY_CHECK_INTERVAL_MAX);
    let volumes = node.store.volumes.all();
    let mut were_lost = vec![false; volumes.len()];
    let mut running_since = clock::now();
    loop {
        let before = clock::now();
        tokio::time::sleep(interval).await;
        let now = clock::now();
        // If the whole process stood still, as under SIGSTOP, that time is not the disks' fault.
        if now - before > interval + SLOW_WAIT {
            running_since = now;
        }
        for (volume, was_lost) in volumes.iter().zip(&mut were_lost) {
            let wait = volume.monitor.longest_wait(now).min(now - running_since);
            let responsiveness = responsiveness_of(wait, volume.monitor.is_slow(now), &node.config);
            let name = volume.dir.display();
            match responsiveness {
                _ if volume.set_responsiveness(responsiveness) == responsiveness => {}
                Responsiveness::Normal => {
                    info!(volume = %name, "a volume is at its normal speed again")
                }
                Responsiveness::Slow => warn!(volume = %name, "a volume is slow"),
                Responsiveness::Hung => error!(volume = %name, "a volume has hung"),
                Responsiveness::Lost => {
                    error!(volume = %name, "a volume still hangs, so its replicas are made again")
                }
            }
            if volume.is_lost() != *was_lost {
                *was_lost = !*was_lost;
                node.store.request_full_reports();
            }
        }
    }
}

/// `wait` is how long the oldest call in progress has taken.
fn responsiveness_of(wait: Duration, is_slow_on_average: bool, config: &Config) -> Responsiveness {
    if wait >= config.io_timeout + config.dead_after {
        Responsiveness::Lost
    } else if wait >= config.io_timeout {
        Responsiveness::Hung
    } else if wait >= SLOW_WAIT || is_slow_on_average {
        Responsiveness::Slow
    } else {
        Responsiveness::Normal
    }
}
