//! What `/proc` tells of the process behind a request: its groups, and whether it was killed.
//!
//! A process that is killed cannot exit until its request is answered. The kernel does send an
//! interrupt for a signal, but does not say which signal, and programs do not expect a handled
//! signal to fail a call on a disk. So a request that takes long polls the state of its process
//! instead.

use std::time::Duration;

use fuser::Errno;

use crate::Result;

/// How often a slow request checks its process.
const INTERVAL: Duration = Duration::from_millis(100);
/// `PF_EXITING`, a flag of a task in the kernel's `sched.h`.
const EXITING: u64 = 0x4;

/// Runs `work`. If the process `pid` is killed first, fails with `EINTR` and leaves `work` to
/// finish.
pub(super) async fn detach_if_killed<T: Send + 'static>(
    pid: u32,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let mut work = Box::pin(work);
    match unless_killed(pid, &mut work).await {
        Ok(result) => result,
        Err(errno) => {
            tokio::spawn(work);
            Err(errno)
        }
    }
}

/// Runs `work`, and drops it if the process `pid` is killed first.
pub(super) async fn unless_killed<T>(pid: u32, work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        biased;
        result = work => Ok(result),
        () = killed(pid) => Err(Errno::EINTR),
    }
}

/// Whether the process `pid` is in a group. One that cannot be seen, as in another pid namespace,
/// is in none.
pub(super) fn is_in_group(pid: u32, group: u32) -> bool {
    let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    // The last of the four ids is the one that file systems check.
    let own = field("Gid:").split_whitespace().last();
    field("Groups:").split_whitespace().chain(own).any(|id| id.parse() == Ok(group))
}

async fn killed(pid: u32) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        // The read fails if the request came from the kernel itself, or from a process in another
        // pid namespace. Such a caller never counts as killed.
        let stat = tokio::fs::read(format!("/proc/{pid}/stat")).await.unwrap_or_default();
        if is_killed(&String::from_utf8_lossy(&stat)) == Some(true) {
            return;
        }
    }
}

/// Whether a line of `/proc/PID/stat` shows a killed process. Linux turns every fatal signal into a
/// pending SIGKILL. A process that exits of its own accord does not count, since closing its files
/// is what makes them durable.
fn is_killed(stat: &str) -> Option<bool> {
    // proc(5) numbers the fields from 1. The second is the name in brackets, which may have spaces.
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_ascii_whitespace().collect();
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    let (flags, pending, exit_status) = (field(9)?, field(31)?, field(52)?);
    Some(match flags & EXITING {
        0 => pending & 1 << (libc::SIGKILL - 1) != 0,
        _ => libc::WIFSIGNALED(exit_status as i32),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fatal_signal_counts() {
        let stat = |flags, pending, exit_status| {
            let mut fields = [0u64; 53];
            (fields[9], fields[31], fields[52]) = (flags, pending, exit_status);
            is_killed(&format!(
                "7 (a) 1 b) {}",
                fields.map(|field| field.to_string())[3..].join(" ")
            ))
        };
        assert_eq!(stat(0, 1 << 8, 0), Some(true));
        assert_eq!(stat(0, 1 << 13, 0), Some(false), "a handled SIGALRM");
        assert_eq!(stat(EXITING, 0, 15), Some(true));
        assert_eq!(stat(EXITING, 1 << 8, 3 << 8), Some(false), "a thread of a process that exits");
        assert_eq!(is_killed(&std::fs::read_to_string("/proc/self/stat").unwrap()), Some(false));
    }
}
