//! How a task's process confines itself, before any of the job's code runs.
//!
//! Landlock limits the files that the process can open. Its rules can only allow, so there are two
//! ways to hide a path. A node that may mount covers the path with an empty file system. Any other
//! node allows everything beside the path: to hide `/a/keys`, it allows each other entry of `/` and
//! of `/a`.
//!
//! The order in [`enter`] matters. Mounts come first, while the process has its capabilities. The
//! uid changes and the capabilities go before the [`broker`] is forked, so that the broker has no
//! more rights than the task. Landlock is applied after the fork, which keeps the broker out of the
//! task's reach. The seccomp filter comes last.

mod mounts;
mod shared_memory;
mod support;

use std::os::unix::fs::{fchown, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use bytes::Bytes;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::ids::{TASK_FLAG, as_path, path_bytes};
use keelfs_job_protocol::wire::Confinement;
use landlock::{
    ABI, Access, AccessFs, BitFlags, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
    path_beneath_rules,
};
use mounts::{cover, highest_private_ancestor};
use prost::Message;
use rustix::process::{
    DumpableBehavior, Gid, Resource, Rlimit, Uid, geteuid, getrlimit, set_dumpable_behavior,
    setrlimit,
};
use rustix::thread::{
    CapabilitySet, CapabilitySets, set_capabilities, set_thread_groups, set_thread_res_gid,
    set_thread_res_uid,
};
pub use support::KernelSupport;
use support::{landlock_scopes_signals, require_landlock};

use crate::broker;
use crate::paths::existing;

/// Replaces [`TASK_FLAG`] on the command line of a task that must confine itself.
pub const FLAG: &str = "--keelfs-confined-task";
/// The name of the file with the [`Confinement`], which lies beside the assignment.
pub const FILE: &str = "confinement";
/// The version of Landlock whose restrictions are used as far as the kernel has them.
const ABI_WANTED: ABI = ABI::V9;

/// Confines this process, and then executes the job's program. Returns `Ok` only if the job's code
/// is in this executable. The process must have one thread.
pub fn enter(assignment: &Path) -> Result<()> {
    let mut plan = Confinement::decode(Bytes::from(fs::read(assignment.with_file_name(FILE))?))?;
    crate::processes::raise_oom_score();
    let [mut own, shipped, mut hidden] =
        [&plan.own, &plan.shipped, &plan.hidden].map(|paths| existing(paths));
    if let Some(uid) = plan.uid {
        chown_task_dirs(&own, uid, plan.group)
            .map_err(|error| format!("hand over the directories: {error}"))?;
    }
    if plan.mounts {
        let exposed = [&own[..], &shipped].concat();
        if plan.uid.is_some() {
            hidden.extend(exposed.iter().filter_map(|path| highest_private_ancestor(path)));
        }
        cover(&std::mem::take(&mut hidden), &exposed).map_err(|error| format!("mount: {error}"))?;
    }
    if !plan.trusted {
        require_landlock()?;
    }
    let shared_memory = shared_memory::place(&plan);
    let is_limited = shared_memory.is_some() && !plan.mounts;
    if let Some(dir) = shared_memory {
        if is_limited {
            // Set the limit before entering the user namespace. The limit at that moment applies to
            // all threads of the uid, while a limit set later counts only the threads in the
            // namespace.
            limit_threads(plan.threads_headroom)?;
        }
        shared_memory::mount_own(&dir, &plan).map_err(|error| format!("mount {dir:?}: {error}"))?;
        plan.own.push(path_bytes(&dir));
        own.push(dir);
    }

    let (all, read) = (AccessFs::from_all(ABI_WANTED), AccessFs::from_read(ABI_WANTED));
    let beside = |tops: &[Bytes]| {
        Vec::from_iter(existing(tops).into_iter().flat_map(|top| all_but(top, &hidden)))
    };
    let mut rules: Vec<(Vec<PathBuf>, BitFlags<AccessFs>)> = vec![(own, all), (shipped, read)];
    rules.extend(match plan.trusted {
        // A file that the task creates beside a hidden path has no rule of its own. The second rule
        // lets the task write that file, though not read it back.
        true => [
            (beside(&["/".into()]), all),
            (vec!["/".into()], all & !(AccessFs::ReadFile | AccessFs::Execute)),
        ],
        false => [(beside(&plan.readable), read), (beside(&plan.writable), all)],
    });
    let ruleset = Ruleset::default().handle_access(all)?.scope(Scope::from_all(ABI_WANTED))?;
    let mut ruleset = ruleset.create()?;
    for (paths, access) in rules {
        ruleset = ruleset.add_rules(path_beneath_rules(paths, access))?;
    }
    if let Some(uid) = plan.uid {
        become_user(uid, plan.group).map_err(|error| format!("become user {uid}: {error}"))?;
    }
    if !geteuid().is_root() {
        // Drop the capabilities, which a change between two ordinary uids keeps. This also empties
        // the ambient set.
        let none = CapabilitySet::empty();
        set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?;
    }
    let handover = (!plan.trusted).then(|| broker::fork(&plan)).transpose()?;
    if !is_limited {
        limit_threads(plan.threads_headroom)?;
    }
    // This also sets `no_new_privs`, so set-user-id programs gain nothing.
    ruleset.restrict_self()?;
    if let Some(handover) = handover {
        let installed = handover.install_filter(&plan, landlock_scopes_signals());
        installed.map_err(|error| format!("install the seccomp filter: {error}"))?;
    }

    if plan.program.is_empty() {
        return Ok(());
    }
    let mut program = Command::new(as_path(&plan.program));
    let name = std::env::args_os().next().unwrap_or_default();
    program.arg0(name).arg(TASK_FLAG).arg(assignment);
    let mut tries = 0;
    loop {
        match program.exec() {
            // The program was just written, and another task between its fork and its exec still
            // has the descriptor that wrote it.
            error if error.kind() == io::ErrorKind::ExecutableFileBusy && tries < 10 => tries += 1,
            error => return Err(format!("start: {error}").into()),
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

/// Sets `RLIMIT_NPROC`. The runner counts a task's threads only a few times a second, and this
/// limit stops a fork bomb in between, while the node can still start threads. The kernel counts
/// all threads of the uid, which may be the node's, so the limit is `headroom` above the machine's
/// total.
fn limit_threads(headroom: u64) -> io::Result<()> {
    let inherited = getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX);
    let most = Some((u64::from(rustix::system::sysinfo().procs) + headroom).min(inherited / 4 * 3));
    Ok(setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })?)
}

/// The fewest trees that make up `top` without what is `hidden`.
fn all_but(top: PathBuf, hidden: &[PathBuf]) -> Vec<PathBuf> {
    if hidden.iter().any(|path| top.starts_with(path)) {
        return Vec::new();
    } else if !hidden.iter().any(|path| path.starts_with(&top)) {
        return vec![top];
    }
    // Skip symbolic links: a rule for a link would allow its target, which may be hidden.
    let entries = fs::read_dir(top).into_iter().flatten().flatten();
    let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    entries.flat_map(|entry| all_but(entry.path(), hidden)).collect()
}

/// Gives the task's directories and their direct entries to the task's user. Shipped files lie
/// deeper, and stay the node's.
fn chown_task_dirs(own: &[PathBuf], user: u32, group: u32) -> io::Result<()> {
    for entry in own.iter().flat_map(|dir| walkdir::WalkDir::new(dir).max_depth(1)) {
        lchown(entry?.path(), Some(user), Some(group))?;
    }
    // The task must own its standard error to open `/dev/stderr`.
    fchown(io::stderr(), Some(user), Some(group))
}

fn become_user(user: u32, group: u32) -> io::Result<()> {
    let (user, group) = (Uid::from_raw(user), Gid::from_raw(group));
    set_thread_groups(&[])?;
    set_thread_res_gid(group, group, group)?;
    set_thread_res_uid(user, user, user)?;
    // A change of uid makes the process undumpable, which would leave its entries in `/proc` to
    // root.
    Ok(set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_lies_beside_a_hidden_path_is_allowed_unless_it_is_a_link() {
        let home = tempfile::tempdir().unwrap();
        let at = |path: &str| home.path().join(path);
        ["a/keys/inner", "a/b/c", "d"].iter().for_each(|dir| fs::create_dir_all(at(dir)).unwrap());
        std::os::unix::fs::symlink(at("a/keys"), at("link")).unwrap();
        let mut allowed = all_but(home.path().into(), &[at("a/keys")]);
        allowed.sort();
        assert_eq!(allowed, [at("a/b"), at("d")]);
        assert!(all_but(at("a/keys/inner"), &[at("a/keys")]).is_empty());
    }
}
