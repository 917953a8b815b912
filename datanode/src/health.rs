//! Noticing that a volume is slow, has hung, has failed or has gone missing, even if nobody uses it.
//!
//! A call to a hung disk never returns, so the work is split in two. Each volume has a thread that
//! [probes](probe) its disk, and may hang with it. One task [judges](judge) all the volumes from the
//! timings of their calls, and never touches a disk. Heartbeats report only what these two have noted.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use keelfs_proto::Result;
use tracing::{error, info, warn};

use crate::volume::{Presence, Speed, Volume};
use crate::{Config, Node};

/// The kernel answers other questions from its caches, so now and then something is synced.
const HEARTBEATS_PER_PROBE: u64 = 10;
const JUDGING_INTERVAL_MAX: Duration = Duration::from_millis(250);
/// A volume is slow from the moment that one call has waited this long. So few new replicas go to a
/// disk in the time that it takes to be sure that the disk has hung.
const SLOW_WAIT: Duration = Duration::from_secs(1);

/// Runs for as long as the process does.
pub(crate) fn probe(node: &Node, volume: &Arc<Volume>) {
    let name = volume.dir.display();
    let (mut seen, mut was_lost) = (Instant::now(), false);
    for round in 1u64.. {
        sleep(node.config.heartbeat);
        let presence = if volume.is_present() {
            seen = Instant::now();
            Presence::There
        } else if seen.elapsed() < node.config.dead_after {
            Presence::Missing
        } else {
            Presence::Lost
        };
        match presence {
            _ if volume.set_presence(presence) == presence => {}
            Presence::There => info!(volume = %name, "a volume is back"),
            Presence::Missing => warn!(volume = %name, "a volume is missing"),
            Presence::Lost => {
                error!(volume = %name, "a volume is still missing, so its replicas are made again")
            }
        }
        volume.refresh_space();
        // A slow volume gets no new replicas, so only the probes can show that it has recovered.
        if (round % HEARTBEATS_PER_PROBE == 0 || volume.speed() == Speed::Slow)
            && !volume.is_out()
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

/// Runs until the node stops.
pub(crate) async fn judge(node: Arc<Node>) -> Result<()> {
    let interval = node.config.heartbeat.min(JUDGING_INTERVAL_MAX);
    let volumes = node.store.volumes.all();
    let mut were_lost = vec![false; volumes.len()];
    let mut running_since = Instant::now();
    loop {
        let before = Instant::now();
        tokio::time::sleep(interval).await;
        let now = Instant::now();
        // If the whole process stood still, as under SIGSTOP, that time is not the disks' fault.
        if now - before > interval + SLOW_WAIT {
            running_since = now;
        }
        for (volume, was_lost) in volumes.iter().zip(&mut were_lost) {
            let wait = volume.monitor.longest_wait(now).min(now - running_since);
            let speed = speed_of(wait, volume.monitor.is_slow(now), &node.config);
            let name = volume.dir.display();
            match speed {
                _ if volume.set_speed(speed) == speed => {}
                Speed::Normal => info!(volume = %name, "a volume is at its normal speed again"),
                Speed::Slow => warn!(volume = %name, "a volume is slow"),
                Speed::Hung => error!(volume = %name, "a volume has hung"),
                Speed::Lost => {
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
fn speed_of(wait: Duration, is_slow_on_average: bool, config: &Config) -> Speed {
    if wait >= config.io_timeout + config.dead_after {
        Speed::Lost
    } else if wait >= config.io_timeout {
        Speed::Hung
    } else if wait >= SLOW_WAIT || is_slow_on_average {
        Speed::Slow
    } else {
        Speed::Normal
    }
}
