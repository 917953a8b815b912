//! Measuring and killing a task's process together with all its descendants.
//!
//! A task's first process is a subreaper, so even a daemon that the task starts stays its
//! descendant.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::{Pid, Signal, getpgid, kill_process};

/// Where the C library keeps POSIX semaphores and shared memory.
pub const SHARED_MEMORY_DIR: &str = "/dev/shm";

/// `root` and its descendants, parents before children. Processes that end meanwhile may be missed.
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

/// What a process and its descendants take.
#[derive(Default)]
pub struct Footprint {
    /// Resident memory that is not backed by a disk, with the files in its own `/dev/shm`.
    pub memory_bytes: u64,
    pub threads: u64,
}

/// Measures `root` and its descendants. The memory is exact if it is over `memory_limit`, and may
/// otherwise be too high.
///
/// The kernel's quick figures count a page once for each process that maps it. A Python program
/// with 300 MiB of data and a pool of eight forked workers would seem to have 2.7 GiB. The exact
/// figures take a walk of the page tables, so they are read only when the quick figures would end
/// the task.
pub fn footprint(root: Pid, memory_limit: u64) -> Footprint {
    let pids = tree(root);
    let files = MemoryFiles::of(root, &pids);
    let mut total = Footprint { memory_bytes: files.bytes, threads: 0 };
    for status in pids.iter().copied().filter_map(status) {
        total.memory_bytes += resident_bytes(&status);
        total.threads += field(&status, "Threads:").unwrap_or(0);
    }
    if total.memory_bytes > memory_limit {
        // A process can forbid others to read its maps.
        let share =
            |pid| files.proportional_bytes(pid).or_else(|| Some(resident_bytes(&status(pid)?)));
        total.memory_bytes = files.bytes + pids.iter().copied().filter_map(share).sum::<u64>();
    }
    total
}

fn resident_bytes(status: &str) -> u64 {
    ["RssAnon:", "RssShmem:"].into_iter().filter_map(|name| field(status, name)).sum::<u64>() << 10
}

/// A task's files that are held in memory. They take it whether or not a process maps them.
#[derive(Default)]
struct MemoryFiles {
    bytes: u64,
    /// The device of the task's `/dev/shm`, if it has its own.
    device: Option<u64>,
    /// The device and inode of each open file from `memfd_create`.
    memfds: HashSet<(u64, u64)>,
}

impl MemoryFiles {
    fn of(root: Pid, pids: &[Pid]) -> MemoryFiles {
        let (mut files, device) =
            (MemoryFiles::default(), |dir: &str| Some(fs::metadata(dir).ok()?.dev()));
        let dir = format!("/proc/{}/root{SHARED_MEMORY_DIR}", root.as_raw_pid());
        files.device = device(&dir).filter(|own| Some(*own) != device(SHARED_MEMORY_DIR));
        if let Some(space) = files.device.and_then(|_| rustix::fs::statvfs(&dir).ok()) {
            files.bytes = space.f_blocks.saturating_sub(space.f_bfree) * space.f_frsize;
        }
        for file in open_files(pids, |path| path.as_os_str().as_bytes().starts_with(b"/memfd:")) {
            if files.memfds.insert((file.dev(), file.ino())) {
                files.bytes += file.blocks() * 512;
            }
        }
        files
    }

    /// A process's share of its pages, without those of these files. See `proc_pid_smaps(5)`.
    fn proportional_bytes(&self, pid: Pid) -> Option<u64> {
        let totals = read(pid, "smaps_rollup")?;
        let (anonymous, shared) = (field(&totals, "Pss_Anon:")?, field(&totals, "Pss_Shmem:")?);
        let (mut counted, mut is_counted) = (0, false);
        let maps = if shared == 0 { String::new() } else { read(pid, "smaps")? };
        for line in maps.lines() {
            if let Some(file) = mapped_file(line) {
                is_counted = self.device == Some(file.0) || self.memfds.contains(&file);
            } else if is_counted {
                counted += field(line, "Pss:").unwrap_or(0);
            }
        }
        Some((anonymous + shared.saturating_sub(counted)) << 10)
    }
}

/// The device and inode in the first line of a mapping, as in `7f00-7f10 rw-s 0000 00:1a 5
/// /dev/shm/x`.
fn mapped_file(line: &str) -> Option<(u64, u64)> {
    let mut words = line.split_whitespace().skip(3);
    let (major, minor) = words.next()?.split_once(':')?;
    let [major, minor] = [major, minor].map(|number| u32::from_str_radix(number, 16).ok());
    Some((rustix::fs::makedev(major?, minor?), words.next()?.parse().ok()?))
}

/// The files that were deleted from `dir`, but still take space because `root` or a descendant has
/// them open.
pub fn unlinked_files(root: Pid, dir: &Path) -> Vec<Metadata> {
    let mut files = open_files(&tree(root), |path| path.starts_with(dir));
    files.retain(|file| file.nlink() == 0);
    files
}

/// The file of each descriptor whose path is wanted.
fn open_files(pids: &[Pid], is_wanted: impl Fn(&Path) -> bool) -> Vec<Metadata> {
    let descriptors = |pid: &Pid| fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())).ok();
    let links = pids.iter().filter_map(descriptors).flatten().flatten().map(|entry| entry.path());
    let wanted = links.filter(|link| link.read_link().is_ok_and(|path| is_wanted(&path)));
    wanted.filter_map(|link| link.metadata().ok()).collect()
}

/// The process that a thread belongs to.
pub(crate) fn of_thread(thread: Pid) -> Option<Pid> {
    Pid::from_raw(field(&status(thread)?, "Tgid:")? as i32)
}

/// Whether `pid` descends from `root`, or `None` if there is no such process or thread.
pub(crate) fn is_descendant(pid: Pid, root: Pid) -> Option<bool> {
    let parent = |status: String| Pid::from_raw(field(&status, "PPid:")? as i32);
    let mut ancestors = std::iter::successors(parent(status(pid)?), |pid| parent(status(*pid)?));
    Some(ancestors.any(|ancestor| ancestor == root))
}

/// Whether `root` or one of its descendants is in the process group.
pub(crate) fn has_group(root: Pid, group: Pid) -> bool {
    tree(root).into_iter().any(|pid| getpgid(Some(pid)) == Ok(group))
}

fn status(pid: Pid) -> Option<String> {
    read(pid, "status")
}

fn read(pid: Pid, file: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{}/{file}", pid.as_raw_pid())).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn field(status: &str, name: &str) -> Option<u64> {
    let value = status.lines().find_map(|line| line.strip_prefix(name))?;
    value.trim_end_matches("kB").trim().parse().ok()
}

/// Kills everything beneath `root`, which must not have been waited for.
pub fn kill_descendants(root: Pid) {
    /// Enough for any tree that is not forking as fast as it is killed.
    const ROUNDS_MAX: usize = 100;
    let mut killed = HashSet::from([root]);
    for _ in 0..ROUNDS_MAX {
        let fresh: Vec<_> = tree(root).into_iter().filter(|pid| killed.insert(*pid)).collect();
        if fresh.is_empty() {
            return;
        }
        // Ignore errors, since a process may have ended by itself.
        fresh.into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
    }
}

/// Makes the kernel's out-of-memory killer choose this process and its children before the node.
pub fn raise_oom_score() {
    // /proc may be read-only.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
}
