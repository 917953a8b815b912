//! Noticing that a volume has failed or gone missing, even if nobody is using it.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Instant;

use keelfs_proto::Result;
use tracing::{error, info, warn};

use crate::Node;
use crate::volume::{Presence, Volume};

/// The kernel answers other questions from its caches, so now and then something is synced.
const HEARTBEATS_PER_PROBE: u64 = 10;

/// Runs for as long as the process does.
pub(crate) fn watch(node: &Node, volume: &Arc<Volume>) {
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
        if round % HEARTBEATS_PER_PROBE == 0
            && !volume.is_out()
            && let Err(error) = write_probe(volume, round)
        {
            volume.note_failure(&error);
        }
        if volume.is_lost() != was_lost {
            was_lost = !was_lost;
            node.store.report_anew(volume);
        }
    }
}

fn write_probe(volume: &Volume, round: u64) -> Result<()> {
    let path = volume.dir.join("probe");
    let file = if path.exists() { volume.disk.open(&path)? } else { volume.disk.create(&path)? };
    file.write_all_at(&round.to_be_bytes(), 0)?;
    Ok(file.sync()?)
}
