//! The local tree that the demo stores, with the digest of each file.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use keelfs_codec::file_format::is_plain_text;
use walkdir::WalkDir;

use crate::output::printable;

/// The trees to try if the user names none. Most machines have them, and they seldom change.
const CANDIDATES: [&str; 8] = [
    "/usr/include",
    "/usr/share/doc",
    "/usr/share",
    "/usr/lib",
    "/usr/bin",
    "/usr/local",
    "/bin",
    "/lib",
];
/// A tree that the user did not name must be small enough for the demo to take only seconds.
const DEFAULT_FILES_MAX: usize = 30_000;
const DEFAULT_BYTES_MAX: u64 = 512 << 20;

pub(super) struct Tree {
    pub(super) root: PathBuf,
    pub(super) files: Vec<File>,
}

pub(super) struct File {
    /// The path relative to the tree's root.
    pub(super) path: PathBuf,
    pub(super) length: u64,
    pub(super) digest: blake3::Hash,
    pub(super) is_text: bool,
}

impl Tree {
    /// Reads the `named` tree, or else the largest of `CANDIDATES` that is small enough. `cluster`
    /// is the cluster's folder, which must lie outside the tree.
    pub(super) fn choose(named: Option<PathBuf>, cluster: &Path) -> Result<Tree> {
        let found = || {
            let sized = CANDIDATES
                .iter()
                .filter_map(|root| Some((modest_size(root)?, PathBuf::from(root))));
            sized.max().map(|(_, root)| root)
        };
        let root =
            named.or_else(found).context("found no tree to store; name one: keelfs demo DIR")?;
        let root = root.canonicalize().with_context(|| printable(&root))?;
        ensure!(root.is_dir(), "{} is not a directory", printable(&root));
        ensure!(
            !cluster.canonicalize()?.starts_with(&root),
            "the cluster would be inside the tree; move it with --scratch DIR"
        );
        let mut files = Vec::new();
        for entry in WalkDir::new(&root) {
            let entry = entry?;
            if entry.file_type().is_file() {
                let mut hasher = blake3::Hasher::new();
                let mut start = Vec::new();
                let read = std::fs::File::open(entry.path()).and_then(|mut file| {
                    file.by_ref().take(1024).read_to_end(&mut start)?;
                    hasher.update(&start).update_reader(file).map(drop)
                });
                read.with_context(|| printable(entry.path()))?;
                let path = entry.path().strip_prefix(&root)?.to_owned();
                let is_text = !start.contains(&0) && is_plain_text(&path, &start);
                files.push(File {
                    path,
                    length: hasher.count(),
                    digest: hasher.finalize(),
                    is_text,
                });
            }
        }
        let tree = Tree { root, files };
        ensure!(tree.bytes() > 0, "{} holds no data", printable(&tree.root));
        Ok(tree)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.length).sum()
    }
}

/// The bytes in a tree, if it is small enough and all of it can be read.
fn modest_size(root: &str) -> Option<u64> {
    let mut bytes = 0;
    for (count, entry) in WalkDir::new(root).into_iter().enumerate() {
        let entry =
            entry.ok().filter(|_| count < DEFAULT_FILES_MAX && bytes < DEFAULT_BYTES_MAX)?;
        if entry.file_type().is_file() {
            bytes += std::fs::File::open(entry.path()).ok()?.metadata().ok()?.len();
        }
    }
    Some(bytes)
}
