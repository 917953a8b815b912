//! Listing the files that a job's inputs name, and finding the nodes that hold their bytes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{Client, Error, ErrorKind, FileKind, Result, Status};
use keelfs_formats::input::InputFormat;
use keelfs_job_protocol::ids::{as_path, home, path_bytes};
use keelfs_job_protocol::wire::{NodeLocation, PlannedFile};
use keelfs_proto::fail;

use crate::input_glob::{AT_ONCE, PathStatus, expand, is_input, stat};
use crate::splits::LocatedFile;

const FILES_MAX: usize = 1_000_000;
/// A directory with one of these entries is a table whose log says which files count. Its other
/// files hold rows that were deleted, replaced or never committed, so reading them all would give a
/// wrong answer.
const TABLE_LOGS: [(&str, &str); 3] = [
    ("_delta_log", "a Delta Lake table"),
    (".hoodie", "a Hudi table"),
    ("_spark_metadata", "the output of Spark's structured streaming"),
];

/// The files of one input, in order of path.
#[derive(Default)]
pub(crate) struct Listing {
    pub(crate) files: Vec<ListedFile>,
    /// What was left out, and why.
    pub(crate) skipped: Vec<(PathBuf, String)>,
}

pub struct ListedFile {
    pub planned: PlannedFile,
    block_size: u64,
}

/// The absolute path that a user means. As in Hadoop, it may be written `hdfs:///path`.
pub fn resolve(user: &str, typed: &Path) -> Result<PathBuf> {
    let path = match typed.as_os_str().as_bytes() {
        [] => fail!(InvalidInput, "a path is empty"),
        bytes => bytes.strip_prefix(b"hdfs://").map_or(typed, as_path),
    };
    let scheme = typed.to_str().and_then(|text| text.split_once("://"));
    if scheme.is_some_and(|(scheme, _)| !scheme.contains('/')) && !path.is_absolute() {
        fail!(Unsupported, "{typed:?} names another file system or host; give just its path");
    }
    Ok(home(user).join(path).components().collect())
}

pub(crate) async fn list_all(
    client: &Client,
    patterns: &[PathBuf],
    recursive: bool,
) -> Result<Vec<Listing>> {
    let lists = stream::iter(patterns).map(|pattern| list(client, pattern, recursive));
    lists.buffered(AT_ONCE).try_collect().await
}

/// Looks up the nodes that hold the bytes of each input's files.
pub async fn locate(
    client: &Client,
    inputs: &[Vec<ListedFile>],
    format: &dyn InputFormat,
) -> Result<Vec<LocatedFile>> {
    let locate = async |(input, ListedFile { planned, block_size }): (u32, &ListedFile)| {
        let path = as_path(&planned.path);
        let place =
            |node: keelfs_client::DataNode| NodeLocation { host: node.host, rack: node.location };
        let parts =
            client.block_locations(path, 0..planned.length).await?.into_iter().map(|part| {
                (
                    part.offset..part.offset + part.length,
                    part.nodes.into_iter().map(place).collect(),
                )
            });
        let (file, block_size, splittable) = (planned.clone(), *block_size, format.splits(path));
        Ok(LocatedFile { file, input, block_size, splittable, parts: parts.collect() })
    };
    let files =
        (0..).zip(inputs).flat_map(|(input, files)| files.iter().map(move |one| (input, one)));
    stream::iter(files).map(locate).buffered(AT_ONCE).try_collect().await
}

/// Lists the files that one input names. A path that exists as it was typed is not taken for a
/// glob.
async fn list(client: &Client, typed: &Path, recursive: bool) -> Result<Listing> {
    let path = resolve(client.user(), typed)?;
    let mut walk =
        InputWalk { client, files: BTreeMap::new(), skipped: Vec::new(), met: HashMap::new() };
    let named = match stat(client, &path).await? {
        Some(status) => {
            if status.is_dir() {
                refuse_partition_of_table(client, &path).await?;
            }
            vec![(path.clone(), status)]
        }
        None => expand(client, &path, &mut walk.skipped).await?,
    };
    if named.is_empty() && walk.skipped.is_empty() {
        fail!(NotFound, "the input {path:?} does not exist");
    } else if named.is_empty() {
        fail!(NotFound, "the input {path:?} matches only names that start with `_` or `.`");
    }
    let tops: HashSet<_> = named.iter().map(|(top, _)| top.clone()).collect();
    // Links are followed last, so that a file that is reached both directly and through a link is
    // read under its own name.
    let (mut level, mut links) = (named, Vec::new());
    while !(level.is_empty() && links.is_empty()) {
        if level.is_empty() {
            level = walk.follow(std::mem::take(&mut links)).await?;
        }
        let mut dirs = Vec::new();
        for (entry, status) in std::mem::take(&mut level) {
            match status.kind {
                FileKind::Symlink => links.push(entry),
                FileKind::Directory if !recursive && !tops.contains(&entry) => {
                    fail!(IsADirectory, "{entry:?} is a directory, and the input is not recursive")
                }
                FileKind::Directory if walk.is_new(&entry, &status) => dirs.push(entry),
                FileKind::Directory => {}
                FileKind::File => walk.add_file(entry, status),
                _ => walk.skipped.push((entry, "it is no regular file".into())),
            }
        }
        if walk.files.len() > FILES_MAX {
            fail!(LimitExceeded, "{path:?} has over {FILES_MAX} files");
        }
        level = walk.children(dirs).await?;
    }
    let files = stream::iter(walk.files).map(|found| input_file(client, found));
    Ok(Listing { files: files.buffered(AT_ONCE).try_collect().await?, skipped: walk.skipped })
}

/// A directory such as `/sales/year=2024` has no log of its own, but is a part of the table above
/// it.
async fn refuse_partition_of_table(client: &Client, dir: &Path) -> Result<()> {
    let is_partition =
        |dir: &&Path| dir.file_name().is_some_and(|name| name.as_bytes().contains(&b'='));
    for top in dir.ancestors().take_while(is_partition).filter_map(Path::parent) {
        for (log, table) in TABLE_LOGS {
            if stat(client, &top.join(log)).await?.is_some() {
                return Err(needs_log(top, table));
            }
        }
    }
    Ok(())
}

fn needs_log(dir: &Path, table: &str) -> Error {
    let advice = "export it, or name its files with a glob";
    Error::new(
        ErrorKind::Unsupported,
        format!("{dir:?} is {table}, and only its log says which files count; {advice}"),
    )
}

async fn input_file(client: &Client, (path, status): PathStatus) -> Result<ListedFile> {
    let Status { inode, mut length, overwrites, being_written, block_size, .. } = status;
    if being_written {
        // The NameNode's length lacks what the writer has flushed since it last committed.
        length = client.open(&path).await?.length();
    }
    let planned = PlannedFile { path: path_bytes(path), inode, length, overwrites, being_written };
    Ok(ListedFile { planned, block_size })
}

struct InputWalk<'a> {
    client: &'a Client,
    files: BTreeMap<PathBuf, Status>,
    skipped: Vec<(PathBuf, String)>,
    /// The first path under which each inode was met. It keeps links from doubling records, and
    /// from leading round a loop.
    met: HashMap<u64, PathBuf>,
}

impl InputWalk<'_> {
    /// Notes an entry, unless the input has it already under another name.
    fn is_new(&mut self, path: &Path, status: &Status) -> bool {
        let first = self.met.entry(status.inode).or_insert_with(|| path.into());
        if first != path {
            self.skipped.push((path.into(), format!("it is the same as {first:?}")));
        }
        first == path
    }

    fn add_file(&mut self, path: PathBuf, status: Status) {
        // Each hard link is a file of its own, as after `cp -l`.
        if status.links > 1 || self.is_new(&path, &status) {
            self.met.entry(status.inode).or_insert_with(|| path.clone());
            self.files.insert(path, status);
        }
    }

    /// Returns the status of each link's target, with the path of the link.
    async fn follow(&mut self, links: Vec<PathBuf>) -> Result<Vec<PathStatus>> {
        let client = self.client;
        let follow = async |link: PathBuf| match stat(client, &link).await? {
            Some(status) => Result::<_>::Ok((link, status)),
            None => {
                fail!(NotFound, "the input {link:?} is a link to something that does not exist")
            }
        };
        let mut found: Vec<PathStatus> =
            stream::iter(links).map(follow).buffered(AT_ONCE).try_collect().await?;
        found.retain(|(link, status)| self.is_new(link, status));
        Ok(found)
    }

    /// The entries of `dirs` that are input.
    async fn children(&mut self, dirs: Vec<PathBuf>) -> Result<Vec<PathStatus>> {
        let client = self.client;
        let list = async |dir: PathBuf| client.list(&dir).await.map(|entries| (dir, entries));
        let (mut lists, mut found) = (stream::iter(dirs).map(list).buffered(AT_ONCE), Vec::new());
        while let Some((dir, entries)) = lists.try_next().await? {
            for entry in entries {
                let is_log = |(log, _): &&(&str, &str)| log.as_bytes() == entry.name.as_bytes();
                if let Some((_, table)) = TABLE_LOGS.iter().find(is_log) {
                    return Err(needs_log(&dir, table));
                }
                let path = dir.join(&entry.name);
                if is_input(&path, &mut self.skipped) {
                    found.push((path, entry.status));
                }
            }
        }
        Ok(found)
    }
}
