//! What all attempts on one machine share: their directories, the cache of shipped files, and the
//! sandbox.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use keelfs_client::Config;

use crate::cache::Cache;
use crate::confiner::Confiner;
use crate::remove_tree::remove_tree;
use crate::scratch_limit::ScratchLimit;

const CACHE_DIR: &str = "cache";

/// The directories, the cache and the sandbox with which one machine runs attempts.
pub struct Executor {
    /// A directory on each volume. The first has both the cache and the attempts' working
    /// directories, since hard links cannot cross volumes.
    pub dirs: Vec<PathBuf>,
    pub(crate) cluster: Config,
    pub cache: Cache,
    /// The sandbox's policy. Without one, tasks are the user's own processes, with the user's
    /// environment and standard error.
    pub(crate) confiner: Option<Arc<dyn Confiner>>,
}

impl Executor {
    /// Empties each of `dirs`, and uses those that work. Nothing in them is synced, so nothing that
    /// an earlier run left can be trusted.
    pub fn new(
        dirs: Vec<PathBuf>,
        cluster: Config,
        cache_bytes: u64,
        scratch: Option<ScratchLimit>,
        confiner: Option<Arc<dyn Confiner>>,
    ) -> io::Result<Executor> {
        let (mut usable, mut failure) = (Vec::new(), io::Error::other("there is no directory"));
        for dir in dirs {
            match remove_tree(&dir)
                .and_then(|()| DirBuilder::new().mode(0o700).create(&dir))
                .and_then(|()| dir.canonicalize())
            {
                Ok(dir) => usable.push(dir),
                Err(error) => failure = io::Error::other(format!("{}: {error}", dir.display())),
            }
        }
        let cache =
            Cache::new(usable.first().ok_or(failure)?.join(CACHE_DIR), cache_bytes, scratch)?;
        Ok(Executor { dirs: usable, cluster, cache, confiner })
    }

    /// For tasks that run as the user's own processes in `dir`, with no sandbox and no limit on
    /// their disk space.
    pub fn local(dir: PathBuf, cluster: Config) -> io::Result<Executor> {
        Executor::new(vec![dir], cluster, u64::MAX, None, None)
    }

    /// What to add to an attempt's error if the sandbox has caused it. `error_and_log` is the error
    /// with the end of the log, and `own` are the attempt's directories.
    pub(crate) fn explain_failure(
        &self,
        error_and_log: &str,
        trusted: bool,
        own: &[PathBuf],
    ) -> String {
        // A shipped directory is a link into the cache.
        let own = [own, &[self.dirs[0].join(CACHE_DIR)]].concat();
        let cause = self
            .confiner
            .as_ref()
            .and_then(|confiner| confiner.explain_failure(error_and_log, trusted, &own));
        cause.map(|cause| format!(" ({cause})")).unwrap_or_default()
    }

    pub(crate) fn is_local(&self) -> bool {
        self.confiner.is_none()
    }
}
