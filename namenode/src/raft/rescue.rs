//! Starting again from the other members, when the files of this one are damaged.

use std::io;
use std::path::Path;
use std::time::Duration;

use keelfs_disk::Disk;
use keelfs_net::threads::blocking;
use keelfs_os::clock;
use keelfs_proto::{Result, fail};
use tracing::{error, warn};

use super::directory::{IMAGES, LOG};
use super::join_state::JoinState;
use super::joining;
use crate::config::Config;

/// How many election timeouts to wait for the other members to have a leader. This is enough for an
/// election if all were started together.
const ELECTIONS_AWAITED: u32 = 12;

/// Moves the damaged log and images aside, so that this node starts empty. That is safe only while
/// the other members have a leader and a majority, because they then hold every committed edit.
/// Fails if they do not reach that state in time.
pub(super) async fn set_aside(disk: &Disk, config: &Config, damage: io::Error) -> Result<()> {
    error!(%damage, "this NameNode's files are damaged");
    let deadline = clock::now() + ELECTIONS_AWAITED * config.election_timeout;
    while !joining::is_led_without_us(config).await {
        if clock::now() > deadline {
            fail!(
                Corrupt,
                "{damage}; start this NameNode again when a majority of the group, not counting \
                 itself, is running, and it will copy their log"
            );
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let (disk, dir) = (disk.clone(), config.dir.clone());
    blocking(move || move_files(&disk, &dir)).await?;
    warn!(
        "the damaged files are kept in {LOG}.damaged and {IMAGES}.damaged; copying from the leader"
    );
    Ok(())
}

fn move_files(disk: &Disk, dir: &Path) -> io::Result<()> {
    // Write the marker first, so that after a crash the node does not vote with half of its files.
    JoinState::mark(disk, dir)?;
    for part in [LOG, IMAGES].map(|part| dir.join(part)).iter().filter(|part| disk.exists(part)) {
        disk.rename_dir(part, &part.with_extension("damaged"))?;
    }
    disk.sync_dir(dir)
}
