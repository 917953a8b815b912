//! Telling a user that the sandbox is why their task could not find or open something.
//!
//! Inside the sandbox a hidden directory is empty, and a program outside the task's `PATH` is not
//! found. So a task may report that a file "does not exist", although the user can see it on the
//! node. The runner is outside the sandbox. When an attempt has failed, the runner looks up the
//! paths in such messages and adds an explanation.
//!
//! The explanation must not reveal whether a private file exists. So the lookup stops at the first
//! directory that other users cannot enter, and the answer is the same whatever lies beyond.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use keelfs_sandbox::processes::SHARED_MEMORY_DIR;

use super::policy::NodeSandbox;

/// How programs say `ENOENT`, in lower case.
const MISSING: [&str; 8] = [
    "no such file",
    "not found",
    "not exist",
    "nonexistent",
    "does not have",
    "cannot open",
    "can't open",
    "cannot find",
];
const DENIED: &str = "permission denied";
/// How the cluster's own permission errors start. Their paths are not local paths.
const DENIED_BY_CLUSTER: &str = "permission denied: user";
const QUOTES: [char; 5] = ['"', '\'', '`', '‘', '’'];
/// The kernel's limit on the symbolic links in one path.
const LINKS_MAX: usize = 40;

/// Where a path leads, as far as any user of the machine could tell.
enum Resolved {
    /// It exists, or lies behind a private or hidden directory.
    Possibly(PathBuf),
    /// Only its last name is missing.
    Creatable(PathBuf),
    Nowhere,
}

impl NodeSandbox {
    /// Explains the first path or program that `error_output`, the task's error output, complains
    /// of and that the sandbox keeps from the task. `own` are the task's directories. This blocks
    /// on the node's disks.
    pub(crate) fn explain(
        &self,
        error_output: &str,
        trusted: bool,
        own: &[PathBuf],
    ) -> Option<String> {
        let has_shared_memory = trusted || self.support.mounts || self.support.user_namespace;
        let wants_shared_memory =
            error_output.contains("SemLock") || error_output.contains(SHARED_MEMORY_DIR);
        if !has_shared_memory && wants_shared_memory && error_output.to_lowercase().contains(DENIED)
        {
            return Some(format!(
                "the sandbox has no {SHARED_MEMORY_DIR} on this node, which may neither mount nor make a \
                 user namespace; an operator can allow either, or add it to task_writable"
            ));
        }
        let canonical = |path: &Path| path.canonicalize().ok();
        let hidden = Vec::from_iter(self.sandbox.hidden.iter().filter_map(|path| canonical(path)));
        let open = Vec::from_iter(self.readable().chain(self.writable()).filter_map(canonical));
        let is_in = |tops: &[PathBuf], path: &Path| tops.iter().any(|top| path.starts_with(top));
        let explain_path = |typed: &Path, is_denial: bool| {
            // These paths lead to other files in the task than in the runner, which therefore
            // cannot examine them.
            let is_tasks = ["/proc", "/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr"];
            let is_tasks = is_tasks.iter().any(|top| typed.starts_with(top))
                || (has_shared_memory && typed.starts_with(SHARED_MEMORY_DIR));
            let path = match resolve(typed, &hidden) {
                _ if is_tasks || is_in(own, typed) => return None,
                Resolved::Possibly(path) => path,
                Resolved::Creatable(path) if is_denial => path,
                _ => return None,
            };
            if is_in(&hidden, &path) {
                return Some(format!(
                    "the sandbox hides {typed:?}, among the node's own files, from every task"
                ));
            }
            (!trusted && !is_in(&open, &path)).then(|| {
                format!(
                    "the sandbox keeps {typed:?} from this task, even if the node has it; ship it with \
                     --file, use $TMPDIR for new files, or ask an operator for task_readable or task_writable"
                )
            })
        };
        let search_path = std::env::var_os("PATH").filter(|_| !trusted).unwrap_or_default();
        let explain_program = |name: &str| {
            let dirs = std::env::split_paths(&search_path).filter(|dir| dir.is_absolute());
            let found = Vec::from_iter(dirs.filter(|dir| dir.join(name).is_file()));
            let is_usable =
                |dir: &PathBuf| canonical(&dir.join(name)).is_some_and(|path| is_in(&open, &path));
            let dir = found.first().filter(|_| !found.iter().any(is_usable))?;
            Some(format!(
                "the node has {name:?} in {dir:?}, but the sandbox keeps it from this task; ship it, or \
                 ask an operator for task_readable"
            ))
        };
        complaints(error_output).find_map(|(word, is_denial)| match word.starts_with('/') {
            true => explain_path(Path::new(word), is_denial),
            false if word.contains('/') => None,
            false => explain_program(word),
        })
    }
}

/// The words that may be paths or programs, from each line that says that something is missing or
/// denied. Each comes with whether its line is a denial.
fn complaints(error_output: &str) -> impl Iterator<Item = (&str, bool)> {
    let error_line = |line| {
        let lowercase = str::to_lowercase(line);
        let is_denial = lowercase.contains(DENIED);
        let complains = is_denial || MISSING.iter().any(|phrase| lowercase.contains(phrase));
        (complains && !lowercase.contains(DENIED_BY_CLUSTER)).then_some((line, is_denial))
    };
    error_output.lines().filter_map(error_line).flat_map(|(line, is_denial)| {
        // A path with spaces is found only if quotes or colons delimit it. Programs' names are
        // always delimited in that way.
        let phrases = line.split(|c| c == ':' || QUOTES.contains(&c)).map(str::trim);
        let words = line
            .split(|c: char| c.is_whitespace() || "():,;[]=".contains(c) || QUOTES.contains(&c));
        let found = phrases.chain(words.filter(|word| word.starts_with('/')));
        found.filter(|word| word.len() > 1).map(move |word| (word, is_denial))
    })
}

fn resolve(path: &Path, hidden: &[PathBuf]) -> Resolved {
    let names = |path: &Path| Vec::from_iter(path.iter().map(OsString::from));
    let (mut at, mut rest, mut links) = (PathBuf::from("/"), VecDeque::from(names(path)), 0);
    while let Some(name) = rest.pop_front() {
        let is_private = at.metadata().is_ok_and(|found| found.is_dir() && found.mode() & 1 == 0);
        if is_private || hidden.contains(&at) {
            at.push(name);
            at.extend(rest);
            return Resolved::Possibly(at);
        } else if name == ".." {
            at.pop();
            continue;
        }
        let next = at.join(name);
        match next.read_link() {
            Ok(_) if links == LINKS_MAX => return Resolved::Nowhere,
            Ok(target) => {
                links += 1;
                rest = names(&target).into_iter().chain(rest).collect();
            }
            Err(_) if next.exists() => at = next,
            Err(_) if rest.is_empty() => return Resolved::Creatable(next),
            Err(_) => return Resolved::Nowhere,
        }
    }
    Resolved::Possibly(at)
}
