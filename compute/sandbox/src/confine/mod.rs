//! A task's process shutting itself in, before any of the job's code runs.
//!
//! Landlock limits the files that it can open and the processes that it can touch. It can only allow,
//! so what is to be hidden is covered with empty file systems where the node may mount, and is
//! otherwise left out by allowing everything beside it. An ordinary user's task also gets a
//! [`broker`], for the network and for what else Landlock does not cover, and `shared_memory` of its
//! own.

mod shared_memory;

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, fchown, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bytes::Bytes;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::ids::{TASK_FLAG, as_path, path_bytes};
use keelfs_job_protocol::wire::Confinement;
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope, path_beneath_rules,
};
use prost::Message;
use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};
use rustix::process::{
    DumpableBehavior, Gid, Resource, Rlimit, Uid, geteuid, getrlimit, set_dumpable_behavior,
    setrlimit, umask,
};
use rustix::thread::{
    CapabilitySet, CapabilitySets, UnshareFlags, capabilities, set_capabilities, set_thread_groups,
    set_thread_res_gid, set_thread_res_uid,
};

use crate::broker;
use crate::paths::existing;

/// In place of [`TASK_FLAG`]. The [`Confinement`] lies beside the assignment, under [`FILE`].
pub const FLAG: &str = "--keelfs-confined-task";
pub const FILE: &str = "confinement";
/// The first that can stop a task from truncating a replica.
const ABI_LEAST: ABI = ABI::V3;
/// What it adds is used where the kernel has it.
const ABI_WANTED: ABI = ABI::V9;
/// What a node that is not root needs to run tasks under another uid: to hand their folders over, hide
/// its own, change the uid, and then measure, kill and clean up after them. `keelfs init` grants these.
const CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::SYS_ADMIN)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SYS_PTRACE)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER);

/// What the kernel lets this process do.
#[derive(Clone, Copy, Debug)]
pub struct Powers {
    pub landlock: bool,
    pub root: bool,
    /// It can mount, and can run tasks under another uid.
    pub mounts: bool,
    /// It cannot mount, but a task can in a user namespace of its own.
    pub user_namespace: bool,
    pub broker_obstacle: Option<&'static str>,
}

impl Powers {
    pub fn probe() -> Powers {
        let root = geteuid().is_root();
        let is_capable = capabilities(None).is_ok_and(|own| own.effective.contains(CAPABILITIES));
        // The namespace ends with the thread.
        let mounts = (root || is_capable)
            && std::thread::spawn(leave_mounts).join().is_ok_and(|left| left.is_ok());
        Powers {
            landlock: demand_landlock().is_ok(),
            root,
            mounts,
            user_namespace: !mounts && !root && shared_memory::works_in_user_namespace(),
            broker_obstacle: broker::obstacle(),
        }
    }
}

fn demand_landlock() -> Result<()> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset.handle_access(AccessFs::from_all(ABI_LEAST))?.create()?;
    Ok(())
}

/// It does from Linux 6.12.
fn landlock_scopes_signals() -> bool {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset.scope(Scope::Signal).is_ok()
}

/// Returns only if the job's code is this executable's. The process must have one thread.
pub fn enter(assignment: &Path) -> Result<()> {
    let mut plan = Confinement::decode(Bytes::from(fs::read(assignment.with_file_name(FILE))?))?;
    crate::processes::offer_to_killer();
    let [mut own, shipped, mut hidden] =
        [&plan.own, &plan.shipped, &plan.hidden].map(|paths| existing(paths));
    if let Some(account) = plan.account {
        give(&own, account, plan.group)
            .map_err(|error| format!("hand over the directories: {error}"))?;
    }
    if plan.mounts {
        let shown = [&own[..], &shipped].concat();
        if plan.account.is_some() {
            hidden.extend(shown.iter().filter_map(|path| first_barrier(path)));
        }
        cover(&std::mem::take(&mut hidden), &shown).map_err(|error| format!("mount: {error}"))?;
    }
    if !plan.trusted {
        demand_landlock()?;
    }
    let shared_memory = shared_memory::place(&plan);
    let is_limited = shared_memory.is_some() && !plan.mounts;
    if let Some(dir) = shared_memory {
        if is_limited {
            // A user namespace keeps its maker's limit for the threads of the uid as a whole. What is
            // set inside counts only those inside.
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
        // A file that it makes beside a hidden one can be written, though not read back.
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
    if let Some(account) = plan.account {
        become_user(account, plan.group)
            .map_err(|error| format!("become user {account}: {error}"))?;
    }
    if !geteuid().is_root() {
        // Changing from one ordinary uid to another keeps them. This also empties the ambient set.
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
    // It also keeps set-user-id programs from gaining anything.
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
            // Another task, caught between fork and exec, holds a program that was just written.
            error if error.kind() == io::ErrorKind::ExecutableFileBusy && tries < 10 => tries += 1,
            error => return Err(format!("start: {error}").into()),
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

/// The runner counts a task's threads a few times a second. This stops a fork bomb in between, while
/// the node can still start threads. The kernel counts all that have the uid, which may be the node's.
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
    // A rule for a link would be one for what it leads to.
    let entries = fs::read_dir(top).into_iter().flatten().flatten();
    let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    entries.flat_map(|entry| all_but(entry.path(), hidden)).collect()
}

/// The highest directory above `path` that other users cannot enter.
fn first_barrier(path: &Path) -> Option<PathBuf> {
    let is_closed = |dir: &&Path| dir.metadata().is_ok_and(|found| found.mode() & 1 == 0);
    path.ancestors().skip(1).filter(is_closed).last().map(Into::into)
}

fn leave_mounts() -> io::Result<()> {
    // SAFETY: only unsharing the table of descriptors is unsound, and these flags do not.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::FS) }?;
    // The machine's mounts and unmounts still reach us, and ours do not reach it.
    Ok(mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// Puts nothing in the place of each of `hidden`, and then each of `shown` back where it was.
fn cover(hidden: &[PathBuf], shown: &[PathBuf]) -> io::Result<()> {
    let here = std::env::current_dir()?;
    leave_mounts()?;
    let open = |path: &PathBuf| {
        Ok((rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, path.is_dir()))
    };
    let held: Vec<(OwnedFd, bool)> = shown.iter().map(open).collect::<io::Result<_>>()?;
    for path in hidden {
        match path.metadata() {
            // It lay in one that is covered by now.
            Err(_) => {}
            Ok(found) if found.is_dir() => {
                mount("tmpfs", path, "tmpfs", MountFlags::NODEV, c"mode=755,size=4k")?
            }
            Ok(_) => mount_bind("/dev/null", path)?,
        }
    }
    let mask = umask(Mode::WGRP | Mode::WOTH);
    for (path, (source, is_dir)) in shown.iter().zip(held) {
        fs::create_dir_all(if is_dir { path } else { path.parent().unwrap_or(path) })?;
        if !path.exists() {
            File::create(path)?;
        }
        mount_bind(format!("/proc/self/fd/{}", source.as_raw_fd()), path)?;
    }
    umask(mask);
    // The old one would still lead up into what is covered.
    std::env::set_current_dir(here)
}

/// Shipped files lie deeper, and stay the node's.
fn give(own: &[PathBuf], user: u32, group: u32) -> io::Result<()> {
    for entry in own.iter().flat_map(|dir| walkdir::WalkDir::new(dir).max_depth(1)) {
        lchown(entry?.path(), Some(user), Some(group))?;
    }
    // So that /dev/stderr can be opened.
    fchown(io::stderr(), Some(user), Some(group))
}

fn become_user(user: u32, group: u32) -> io::Result<()> {
    let (user, group) = (Uid::from_raw(user), Gid::from_raw(group));
    set_thread_groups(&[])?;
    set_thread_res_gid(group, group, group)?;
    set_thread_res_uid(user, user, user)?;
    // Otherwise its own entries in /proc would stay root's.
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
