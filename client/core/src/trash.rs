//! The trash, laid out as Hadoop's clients expect it.
//!
//! What is removed moves to `/user/NAME/.Trash/Current`, under its old path. From time to time that
//! directory is renamed for the time of day, which makes it a *checkpoint*. A checkpoint is deleted
//! when its time is long enough ago. A user's `expunge` and the leader's trash emptier both do this
//! through [`expire`].

use std::path::Path;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use keelfs_os::clock;
use keelfs_proto::{ErrorKind, InodeId, Result};

use crate::client::CoreClient;
use crate::error_context::doing;
use crate::types::{DeleteMode, FileKind, InodeStatus, ListedEntry, Rename, RenameMode, Target};

/// The directory of a trash into which things are moved.
pub const CURRENT: &str = "Current";
/// Hadoop's names for checkpoints. Ours are in UTC.
const CHECKPOINT_FORMAT: &str = "%y%m%d%H%M%S";

/// Deletes the checkpoints of `trash` that are `lifetime` old and that `may_delete` allows. If
/// [`CURRENT`] has gathered for `period`, it becomes a checkpoint. Symbolic links are not followed.
/// Returns how many directories were deleted.
pub async fn expire(
    client: &CoreClient,
    trash: &Path,
    period: Duration,
    lifetime: Duration,
    may_delete: impl Fn(InodeId) -> bool,
) -> Result<usize> {
    use ErrorKind::{AlreadyExists, HasSnapshots, NotFound, PermissionDenied};
    let namenode = client.namenode();
    doing("empty", trash, async {
        let top = match stat(client, trash).await {
            Ok(status) if status.kind == FileKind::Directory => status.inode,
            Err(error) if error.kind() != NotFound => return Err(error),
            _ => return Ok(0),
        };
        // By inode, so that the trash's owner cannot put another directory in its place meanwhile.
        let inside = |name: &str| Target::beneath(top, Bytes::from(name.to_owned()));
        // Use both this machine's clock and the leader's, so that one wrong clock can only keep
        // things in the trash for longer.
        let clocks = [clock::time_of_day(), namenode.clocks().await?.time];
        let (now, latest) = (clocks[0].min(clocks[1]), clocks[0].max(clocks[1]));
        let (mut deleted, mut refusal) = (0, None);
        for ListedEntry { name, status } in
            namenode.list_all(Target::inode(top), |entry| entry).await?
        {
            let (Ok(name), FileKind::Directory) = (str::from_utf8(&name), status.kind) else {
                continue;
            };
            let closed = if name == CURRENT { Some(now) } else { checkpoint_time(name) };
            let is_old = closed.is_some_and(|closed| closed + lifetime <= now);
            let outcome: Result<()> = if is_old && may_delete(status.inode) {
                deleted += 1;
                namenode.delete(inside(name), DeleteMode::Tree, None).await
            } else if name == CURRENT && SystemTime::from(status.accessed) + period <= latest {
                // Rounded up, so that nothing goes early.
                let to = inside(&checkpoint_name(latest + Duration::from_secs(1)));
                namenode.rename(Rename::new(inside(name), to, RenameMode::NoReplace)).await
            } else {
                continue;
            };
            match outcome {
                // Another client that empties this trash has just done the same.
                Err(error) if matches!(error.kind(), NotFound | AlreadyExists) => {}
                Err(error) if matches!(error.kind(), PermissionDenied | HasSnapshots) => {
                    refusal = Some(error.context(name))
                }
                outcome => outcome?,
            }
        }
        refusal.map_or(Ok(deleted), Err)
    })
    .await
}

/// The status of a trash itself. A symbolic link in its place is not followed.
pub async fn stat(client: &CoreClient, trash: &Path) -> Result<InodeStatus> {
    doing("stat", trash, async { client.namenode().stat(Target::named(trash)?).await }).await
}

fn checkpoint_name(time: SystemTime) -> String {
    Timestamp::try_from(time).unwrap_or_default().strftime(CHECKPOINT_FORMAT).to_string()
}

/// The time in a checkpoint's name, or `None` for any other name. Hadoop puts `-1` after a name
/// that is taken.
pub fn checkpoint_time(name: &str) -> Option<SystemTime> {
    let stamp = name.split('-').next().filter(|stamp| stamp.len() == 12)?;
    let time = DateTime::strptime("%Y%m%d%H%M%S", format!("20{stamp}")).ok()?;
    Some(TimeZone::UTC.to_timestamp(time).ok()?.into())
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn only_hadoops_names_are_times() {
        let time = UNIX_EPOCH + Duration::from_secs(3_300_000_000);
        assert_eq!(checkpoint_name(time), "740728104000");
        assert_eq!(
            [checkpoint_time("740728104000"), checkpoint_time("740728104000-2")],
            [Some(time); 2]
        );
        assert_eq!(["keep", "7407281040", "741328104000", ""].map(checkpoint_time), [None; 4]);
    }
}
