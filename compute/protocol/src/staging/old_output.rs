//! What a job may replace, and what the replacement takes over from it.
//!
//! `--overwrite` with a mistyped path must not take a tree of other data. So a job replaces only
//! what a job could have made: a directory that has `_SUCCESS`, or nothing but part files.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{Attributes, Client, Error, ErrorKind, Quota, Result, Status};
use keelfs_proto::paths::HOMES;

use super::layout::{HIDDEN_PREFIX, MARKER};
use super::rights::Rights;
use super::tree::walk;
use crate::error::unless_gone;
use crate::ids::home;

const CALLS_AT_ONCE: usize = 128;
/// Read, write and execute, which are all needed to empty a directory.
const ALL_RIGHTS: u32 = 7;

/// An output that may be replaced.
pub(super) struct OldOutput {
    owner: String,
    top: Rights,
    /// The rights that all the directories have in common.
    dirs: Rights,
    /// The rights that all the files but `_SUCCESS` have in common.
    files: Option<Rights>,
    marker: Option<Rights>,
    /// The names and the space that the output takes, as a quota counts them.
    names: u64,
    space: u64,
}

impl OldOutput {
    /// Examines what is at `output`, or returns `None` if nothing is there. Fails if a job that
    /// reads `inputs` may not replace it.
    pub(super) async fn inspect(
        client: &Client,
        output: &Path,
        inputs: &[&Path],
    ) -> Result<Option<OldOutput>> {
        let Some(top) = unless_gone(client.symlink_stat(output).await)? else { return Ok(None) };
        let inspected = OldOutput::inspect_existing(client, output, top, inputs).await;
        let context = |error: Error| error.context(format_args!("cannot overwrite {output:?}"));
        inspected.map(Some).map_err(context)
    }

    async fn inspect_existing(
        client: &Client,
        output: &Path,
        top: Status,
        inputs: &[&Path],
    ) -> Result<OldOutput> {
        let is_marked = check_top(client, output, &top).await?;
        let holds_input =
            |input: &Path| refusal(format!("it holds {input:?}, which the job reads"));
        if let Some(input) = inputs.iter().find(|input| input.starts_with(output)) {
            return Err(holds_input(input));
        }
        let read = inodes_of(client, inputs).await?;
        let (owner, rights) = (top.owner.clone(), Rights::of(&top));
        let (top, dirs) = (rights.clone(), rights);
        let mut old = OldOutput { owner, top, dirs, files: None, marker: None, names: 1, space: 0 };
        let mut subdirs = Vec::new();
        walk(client, output, |path, status| {
            if let Some(input) = read.get(&status.inode) {
                return Err(holds_input(input));
            }
            check_entry(path, status.is_dir(), is_marked)?;
            subdirs.extend(status.is_dir().then(|| output.join(path)));
            old.count(path, status);
            Ok(())
        })
        .await?;
        let check = |dir: PathBuf| client.check_access(dir, ALL_RIGHTS);
        stream::iter(subdirs).map(check).buffered(CALLS_AT_ONCE).try_collect::<()>().await?;
        Ok(old)
    }

    fn count(&mut self, path: &Path, status: &Status) {
        let rights = Rights::of(status);
        self.names += 1;
        self.space =
            self.space.saturating_add(status.length.saturating_mul(status.replication.into()));
        if status.is_dir() {
            self.dirs = rights.common(self.dirs.clone());
        } else if status.is_file() && path == Path::new(MARKER) {
            self.marker = Some(rights);
        } else if status.is_file() {
            self.files = Some(self.files.take().into_iter().fold(rights, Rights::common));
        }
    }

    /// Fails, as `rm` would, if the submitter's trash has no room for the old output at present.
    pub(super) async fn check_trash(&self, client: &Client, output: &Path) -> Result<()> {
        if client.trash_lifetime().is_none() || self.names == 1 {
            return Ok(());
        }
        let no_room = |kind, cause: String| {
            let advice = "make room, or delete the old output with `rm -r -skipTrash`";
            let text = format!("the trash cannot take the old output ({cause}); {advice}");
            Error::new(kind, format!("cannot overwrite {output:?}: {text}"))
        };
        let made = client.create_dir_all(client.trash_dir(), 0o700).await;
        made.map_err(|error| no_room(error.kind(), error.to_string()))?;
        for dir in [client.trash_dir(), home(client.user())] {
            let quota = match client.quota(&dir).await {
                _ if output.starts_with(&dir) => continue,
                // A user may read any quota that limits their writes, so a quota that the submitter
                // cannot read does not apply.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => continue,
                quota => quota?,
            };
            let Quota { names, names_max, space, space_max, .. } = quota;
            for (kind, used, more, most) in [
                (ErrorKind::NameQuotaExceeded, names, self.names, names_max),
                (ErrorKind::SpaceQuotaExceeded, space, self.space, space_max),
            ] {
                if more > 0 && most.is_some_and(|most| used.saturating_add(more) > most) {
                    return Err(no_room(kind, format!("it would pass the quota of {dir:?}")));
                }
            }
        }
        Ok(())
    }

    /// Gives the tree `new` the rights of the old one, as a file keeps its own when it is written
    /// again. An administrator's job also keeps the owner.
    pub(super) async fn pass_rights_on(&self, client: &Client, new: &Path) -> Result<()> {
        let submitter = client.core().defaults().clone();
        let may_choose =
            |group: &str| submitter.admin || submitter.groups.iter().any(|own| own == group);
        let change = |rights: Option<&Rights>, status: &Status| {
            let change = rights.and_then(|rights| rights.change_for(status, may_choose));
            match submitter.admin && status.owner != self.owner {
                true => Some(change.unwrap_or_default().owner(&self.owner)),
                false => change,
            }
        };
        let files =
            self.files.clone().or_else(|| self.marker.clone()).or_else(|| self.top.for_new_file());
        let mut changes = Vec::new();
        walk(client, new, |path, status| {
            let rights = if status.is_dir() { Some(&self.dirs) } else { files.as_ref() };
            let change = change(rights, status).filter(|_| status.symlink.is_none());
            changes.extend(change.map(|change| (new.join(path), change)));
            Ok(())
        })
        .await?;
        let top = change(Some(&self.top), &client.stat(new).await?);
        changes.extend(top.map(|change| (new.into(), change)));
        let apply = |(path, change): (PathBuf, Attributes)| async move {
            client.set_attributes(path, &change).await
        };
        stream::iter(changes).map(apply).buffered(CALLS_AT_ONCE).try_collect().await
    }
}

/// The checks that need no walk. Returns whether the directory has the marker of a job's output.
async fn check_top(client: &Client, output: &Path, top: &Status) -> Result<bool> {
    if let Some(target) = &top.symlink {
        return Err(refusal(format!(
            "it is a symbolic link to {target:?}; name the directory itself"
        )));
    } else if !top.is_dir() {
        return Err(refusal("it is a file, and a job's output is a directory".into()));
    }
    let (root, homes) = (client.stat("/").await?, unless_gone(client.stat(HOMES).await)?);
    let parent = client.stat(output.parent().unwrap_or(output)).await?;
    let holds_homes = homes.is_some_and(|homes| [top.inode, parent.inode].contains(&homes.inode));
    if top.inode == root.inode || holds_homes {
        return Err(refusal("it is a home directory, or holds them".into()));
    }
    client.check_access(output, ALL_RIGHTS).await?;
    let Quota { names_max, space_max, .. } = client.quota(output).await?;
    if names_max.or(space_max).is_some() {
        return Err(refusal(
            "it has a quota, which would go with it; name a directory in it".into(),
        ));
    }
    let marker = unless_gone(client.symlink_stat(output.join(MARKER)).await)?;
    Ok(marker.is_some_and(|marker| marker.is_file()))
}

/// Fails if the entry at `path`, from the top, shows that the tree is not one job's output.
fn check_entry(path: &Path, is_dir: bool, is_marked: bool) -> Result<()> {
    let name = path.file_name().unwrap_or_default().as_bytes();
    // Hadoop's local file system keeps a file's checksum beside it, as in `.part-00000.crc`.
    let is_part = !is_dir && name.strip_prefix(b".").unwrap_or(name).starts_with(b"part-");
    let cause = if !is_marked && !is_part {
        format!("it has {path:?} and no {MARKER}, so it is not a job's output")
    } else if name == MARKER.as_bytes() && path != Path::new(MARKER) {
        format!("it holds another job's output, {:?}", path.parent().unwrap_or(path))
    } else if name.starts_with(HIDDEN_PREFIX.as_bytes()) {
        "another job is making an output in it".into()
    } else {
        return Ok(());
    };
    Err(refusal(format!("{cause}; remove it yourself if you mean to")))
}

/// The inputs by inode, which finds an input that is reached through a symbolic link into the
/// output. A file with several hard links is left out, since it may survive under the name that the
/// job reads.
async fn inodes_of(client: &Client, inputs: &[&Path]) -> Result<HashMap<u64, PathBuf>> {
    let stat = |path: PathBuf| async move {
        let status = client.stat(&path).await?;
        Result::<_>::Ok((status.links == 1).then_some((status.inode, path)))
    };
    let paths = Vec::from_iter(inputs.iter().map(PathBuf::from));
    let found: Vec<_> = stream::iter(paths).map(stat).buffered(CALLS_AT_ONCE).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

fn refusal(cause: String) -> Error {
    Error::new(ErrorKind::InvalidInput, cause)
}
