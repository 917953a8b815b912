//! Starting a command of a trial so that it leaves no trace.
//!
//! A trial gives a command a part of its input, to find the record that it fails on. Suppose that a
//! mapper loads its rows into a database unless they are there already. That is safe to retry, but
//! a trial would load three rows, and the retry would then skip the rest. So a trial's commands can
//! make no connection, not even to the cluster, and can write only in the task's own directories.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use keelfs_job_protocol::error::Result;
use landlock::{
    ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules,
};

use crate::broker::forbid_connections;

/// What a trial's commands may write to, besides the task's directories.
const SHARED: [&str; 3] = ["/dev/null", "/dev/zero", "/dev/shm"];

/// Starts `command` with no network, and with no right to write outside the `scratch` directories.
pub fn spawn_isolated(command: &mut Command, scratch: &[PathBuf]) -> io::Result<Child> {
    // Spawn from a temporary thread. The restrictions bind a thread and what it starts, and the
    // rest of the task still needs to reach the cluster.
    let scratch = scratch.iter().map(PathBuf::as_path);
    let writable: Vec<_> = scratch.chain(SHARED.map(Path::new)).collect();
    let isolated =
        || restrict_thread(&writable).map_err(io::Error::other).and_then(|()| command.spawn());
    std::thread::scope(|scope| scope.spawn(isolated).join().expect("it does not panic"))
}

fn restrict_thread(writable: &[&Path]) -> Result<()> {
    let writes = AccessFs::from_write(ABI::V3);
    let ruleset = Ruleset::default().handle_access(writes)?.create()?;
    let status = ruleset.add_rules(path_beneath_rules(writable, writes))?.restrict_self()?;
    if status.ruleset == RulesetStatus::NotEnforced {
        return Err("this kernel cannot isolate a trial".into());
    }
    Ok(forbid_connections()?)
}
