//! Making a new group of one from a backup, or from the directory of a member that has lost its
//! group.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use keelfs_disk::{Disk, Engine};
use keelfs_net::threads::blocking;
use keelfs_os::random;
use keelfs_proto::{Error, Result, fail};
use openraft::storage::RaftLogStorage;
use openraft::type_config::alias::StoredMembershipOf;
use openraft::{BasicNode, Membership};

use super::checkpoints::Checkpoints;
use super::codec::{self, Vote};
use super::directory::{IMAGES, LOG};
use super::errors::{damaged, naming, other, too_new};
use super::image::Applied;
use super::join_state::JoinState;
use super::log;
use super::types::Types;
use crate::clocks::time_of_day;
use crate::config::Config;
use crate::schema::{self, record};

/// Fills the empty directory of `config` from `source`, which is a backup or a stopped member's
/// directory. Returns the number of inodes restored. The node will start in safe mode.
pub async fn restore(config: &Config, source: &Path) -> Result<u64> {
    let (disk, dir, source) = (Disk::new(Engine::Plain), &config.dir, source.to_owned());
    disk.create_dir_all(dir)?;
    let _lock = disk.lock_dir(dir)?;
    if !disk.list(dir)?.iter().all(|name| name == "lost+found") {
        fail!(AlreadyExists, "{} is not empty; move it aside first", dir.display());
    }
    let own = disk.clone();
    let read =
        move || read(&own, &source).map_err(|error| Error::from(error).context(source.display()));
    let mut applied = blocking(read).await?;

    let address = config.members[&config.id].clone();
    applied.state.start_new_lineage(address.clone(), random::within(1..=u64::MAX));
    // DataNodes obey only the latest term that they know, and the old group may have reached a
    // later term than the backup's. The seconds since 1970 exceed any such term, since no group
    // averages an election a second.
    let last = schema::LogId::from(applied.last.ok_or_else(|| damaged("it is empty".into()))?);
    let term = (last.term + 1).max((time_of_day() / 1_000_000_000) as u64);
    applied.last = Some(schema::LogId { term, index: last.index + 1 }.into());
    let members = BTreeMap::from([(config.id, BasicNode::new(address))]);
    let members = Membership::new(vec![BTreeSet::from([config.id])], members).map_err(other)?;
    applied.membership = StoredMembershipOf::<Types>::new(applied.last, members);

    // Write the image before the log. After a crash in between, the node refuses to start, since it
    // has an image and no log.
    let (images, inodes) =
        (Checkpoints::new(&disk, &dir.join(IMAGES))?, applied.state.inodes().count());
    let last = applied.last.expect("it was just set");
    blocking(move || images.store(&applied)).await?;
    let mut log = log::Log::open(&disk, &dir.join(LOG), true)?;
    log.save_vote(&Vote::new(term, config.id)).await?;
    log.purge(last).await?;
    Ok(inodes)
}

fn read(disk: &Disk, source: &Path) -> io::Result<Applied> {
    let applied = if disk.info(source)?.is_dir {
        replay(disk, source)?
    } else {
        Applied::read(disk.open_read(source)?.into_reader())?
    };
    match applied.state.is_formatted() {
        true => Ok(applied),
        false => Err(damaged("it holds no file system".into())),
    }
}

/// The state after applying the whole log of a stopped member, including entries that were never
/// committed.
fn replay(disk: &Disk, dir: &Path) -> io::Result<Applied> {
    let _lock = disk.lock_dir(dir)?;
    if JoinState::is_marked(disk, dir)? {
        return Err(damaged("it had not caught up with its group".into()));
    }
    let (mut entries, mut purged, mut goes_on) = (BTreeMap::new(), None, false);
    for segment in log::segment_paths(disk, &dir.join(LOG))? {
        goes_on = false;
        for record in log::read_records(&disk.read(&segment)?).map_err(naming(&segment))? {
            match record.body.ok_or_else(|| too_new("a record"))? {
                record::Body::Entry(entry) => {
                    entries.split_off(&entry.index());
                    entries.insert(entry.index(), entry);
                }
                record::Body::TruncateFrom(index) => drop(entries.split_off(&index)),
                record::Body::Purge(purge) => purged = purge.up_to,
                record::Body::End(_) => goes_on = true,
                record::Body::Vote(_) => {}
            }
        }
    }
    if goes_on {
        return Err(damaged("the last segment of its log is missing".into()));
    }
    let mut applied =
        Checkpoints::existing(disk, &dir.join(IMAGES)).load(purged.map(Into::into))?;
    let first = applied.last.map_or(0, |last| last.index + 1);
    for (expected, (index, entry)) in (first..).zip(entries.split_off(&first)) {
        if index != expected {
            return Err(damaged(format!("its log lacks entry {expected}")));
        }
        applied.apply(codec::entry(entry)?, |_| ())?;
        applied.state.take_effects();
    }
    Ok(applied)
}
