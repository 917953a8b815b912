//! What the executor asks of a node's sandbox. The runner implements it, and a local run has none.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use futures::future::BoxFuture;
use keelfs_job_protocol::wire::{Confinement, Launch};
use tokio::net::UnixStream;

/// Decides what the tasks on one node may reach. An administrator's task is `trusted`.
pub trait Confiner: Send + Sync {
    /// The restrictions that a task's process applies to itself. `own` are the attempt's
    /// directories, and `shipped` are its files in the cache.
    fn plan(&self, trusted: bool, own: &[PathBuf], shipped: &[&Path]) -> Confinement;

    /// The processes and threads that one task may have.
    fn task_threads(&self) -> u64;

    /// The `PATH` for an ordinary user's task, given the node's. It keeps only the directories
    /// whose programs the sandbox lets the task start.
    fn search_path(&self, path: OsString) -> OsString;

    /// An ordinary user's `RES_OPTIONS`, if the resolver's defaults would not work in the sandbox.
    fn resolver_options(&self) -> Option<&'static str>;

    /// Answers the questions of an ordinary user's broker about the addresses that its task dials.
    fn serve_broker<'a>(&'a self, broker: UnixStream, launch: &'a Launch) -> BoxFuture<'a, ()>;

    /// Says why the sandbox has made a task fail, if it has. `error_and_log` is the task's error
    /// with the end of its log, and `own` are the attempt's directories. This reads the node's
    /// disks.
    fn explain_failure(
        &self,
        error_and_log: &str,
        trusted: bool,
        own: &[PathBuf],
    ) -> Option<String>;
}
