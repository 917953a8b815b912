//! A task's process and all that it has started.
//!
//! A task is a subreaper, so even a daemon that it starts stays its descendant.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

/// Children come after their parents. Processes that end meanwhile are passed over.
fn tree(root: Pid) -> Vec<Pid> {
    let (mut found, mut next) = (vec![root], 0);
    while let Some(parent) = found.get(next).map(|pid| pid.as_raw_pid()) {
        for thread in fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            found.extend(children.split(' ').filter_map(|pid| Pid::from_raw(pid.parse().ok()?)));
        }
        next += 1;
    }
    found
}

/// Resident memory that is not backed by a file.
pub(crate) fn memory_of_tree(root: Pid) -> u64 {
    let kib = |line: &str| {
        let field = line.strip_prefix("RssAnon:").or(line.strip_prefix("RssShmem:"))?;
        field.trim_end_matches("kB").trim().parse::<u64>().ok()
    };
    let status = |pid: Pid| fs::read(format!("/proc/{}/status", pid.as_raw_pid())).ok();
    let of =
        |status: Vec<u8>| String::from_utf8_lossy(&status).lines().filter_map(kib).sum::<u64>();
    tree(root).into_iter().filter_map(status).map(of).sum::<u64>() << 10
}

/// Kills everything beneath `root`, which must not have been waited for.
pub(crate) fn kill_descendants(root: Pid) {
    /// Enough for any tree that is not forking as fast as it is killed.
    const ROUNDS_MAX: usize = 100;
    let mut killed = std::collections::HashSet::from([root]);
    for _ in 0..ROUNDS_MAX {
        let fresh: Vec<_> = tree(root).into_iter().filter(|pid| killed.insert(*pid)).collect();
        if fresh.is_empty() {
            return;
        }
        // It may have ended by itself.
        fresh.into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
    }
}

/// Has the kernel's killer take this process and its children before the node.
pub(crate) fn offer_to_killer() {
    // /proc may be read-only.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
}
