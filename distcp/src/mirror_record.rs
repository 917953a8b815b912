//! The record in a mirror of which snapshot it holds.
//!
//! It is one line, in an extended attribute of the target's top directory. A bucket, or a disk
//! without such attributes, has it in a hidden file there. Since it lies in the target, it holds
//! whichever user or cluster copies next, and however the addresses are spelled.
//!
//! ```text
//! VERSION STATE FROM TO KEPT FILTERS NAME
//! ```

use std::ffi::OsStr;
use std::path::Path;

use bytes::Bytes;
use futures::TryStreamExt;
use keelfs_client::{ErrorKind, Result};
use keelfs_proto::fail;

use crate::address::System;
use crate::store::Stores;
use crate::temp_names::{RECORD_FILE, temp_name};
use crate::wire::FileAttributes;

pub(crate) const RECORD_XATTR: &str = "user.keelfs.mirror";
const VERSION: &str = "1";
const RECORD_BYTES_MAX: u64 = 4096;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Record {
    pub(crate) state: State,
    /// The fingerprints of the snapshot that the last copy started from, and of the one that it led
    /// to. Those stay the same when a snapshot is renamed, and differ if its name is used again.
    pub(crate) from: String,
    pub(crate) to: String,
    /// The letters of `-p` that the whole mirror has.
    pub(crate) kept: String,
    /// A hash of the filters.
    pub(crate) filters: String,
    /// The name that `to` had.
    pub(crate) name: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    /// The target is somewhere between the two snapshots.
    Unfinished,
    /// The target is a mirror, and can have no snapshot of its own.
    Finished,
    /// The target is a mirror, and is to have a snapshot of its own that shows any later change.
    Guarded,
}

const STATES: [(State, &str); 3] =
    [(State::Unfinished, "unfinished"), (State::Finished, "finished"), (State::Guarded, "guarded")];

impl Record {
    /// The record of the target `top`. One that is damaged or withdrawn counts as none.
    pub(crate) async fn read(stores: &Stores, top: &Path) -> Result<Option<Record>> {
        let (target, file) = (stores.target(), top.join(RECORD_FILE));
        let xattrs = target.xattrs(top).await?;
        // A local disk may list attributes and yet take none.
        let may_have_file = xattrs.is_none() || *stores.system(0) == System::Local;
        if let Some((_, line)) = xattrs.iter().flatten().find(|(name, _)| name == RECORD_XATTR) {
            return Record::parse(line);
        }
        let found = if may_have_file { target.stat(&file, false).await? } else { None };
        let Some(entry) = found.filter(|it| (1..RECORD_BYTES_MAX).contains(&it.length)) else {
            return Ok(None);
        };
        let chunks = target.read(&file, &entry, 0..entry.length).await?;
        Record::parse(&chunks.map_ok(Vec::from).try_concat().await?)
    }

    pub(crate) async fn write(&self, stores: &Stores, top: &Path) -> Result<()> {
        let Record { state, from, to, kept, filters, name } = self;
        let (_, state) = STATES.iter().find(|(one, _)| one == state).expect("each has a word");
        store(stores, top, format!("{VERSION} {state} {from} {to} {kept} {filters} {name}")).await
    }

    /// Withdraws the record before another kind of copy changes the target. A target that has a
    /// snapshot to show such changes keeps its record, which stays true if nothing is copied.
    pub(crate) async fn withdraw(stores: &Stores, top: &Path) -> Result<()> {
        let withdraw = async {
            match Record::read(stores, top).await? {
                Some(record) if record.state != State::Guarded => {
                    store(stores, top, format!("{VERSION} withdrawn")).await
                }
                _ => Ok(()),
            }
        };
        match withdraw.await {
            // The right to add files to a directory does not include any right to its record.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::InvalidInput
                ) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn parse(line: &[u8]) -> Result<Option<Record>> {
        let line = String::from_utf8_lossy(line);
        Ok(match Vec::from_iter(line.splitn(7, ' '))[..] {
            [VERSION, word, from, to, kept, filters, name] => {
                let [from, to, kept, filters, name] =
                    [from, to, kept, filters, name].map(Into::into);
                let state = STATES.iter().find(|(_, one)| *one == word).map(|(state, _)| *state);
                state.map(|state| Record { state, from, to, kept, filters, name })
            }
            [version, ..] if version != VERSION && version.parse::<u32>().is_ok() => fail!(
                Unsupported,
                "the target's record of its snapshot has the format {version}, which needs a newer \
                 keelfs"
            ),
            _ => None,
        })
    }
}

async fn store(stores: &Stores, top: &Path, line: String) -> Result<()> {
    let (target, line, file) = (stores.target(), Bytes::from(line), top.join(RECORD_FILE));
    let store = async {
        match target.set_xattr(top, OsStr::new(RECORD_XATTR), Some(line.clone())).await {
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            outcome => return outcome,
        }
        if target.bucket().is_some() {
            return target.write(&file, &FileAttributes::default(), line).await;
        }
        let draft = top.join(temp_name(rand::random()));
        target.write(&draft, &FileAttributes::default(), line).await?;
        target.rename(&draft, &file, true).await
    };
    store.await.map_err(|error| error.context("record which snapshot the target holds"))
}
