//! Glob expansion: from an argument to the entries that it names.
//!
//! What exists as typed is never read as a pattern, be it the whole path or its first directories.
//!
//! A wildcard also matches a leading dot, as in Hadoop, so `*` in a home directory matches
//! `.Trash`. `rm -r '*'` would then delete the trash for good, with the files that the same command
//! has just moved there. Commands that remove or move therefore ask for [`Trash::OnlyByName`].

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use keelfs_client::{Client, ErrorKind};
use keelfs_client_core::glob::{self, Glob, GlobTree, Pattern};
use keelfs_proto::paths::TRASH_DIR;

use super::failure::{At, Failure, NOT_DIRECTORY, Result, optional};
use super::pathname::{Entry, Pathname};
use super::reporter::Reporter;
use super::uri;
use super::walk::Walk;

/// The reason for the failure of a glob whose every match was left out as part of a trash.
pub(super) const ONLY_TRASH: &str = "Matches only the trash";

/// Whether a wildcard may stand for the name `.Trash`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trash {
    LikeAnyName,
    /// A `.Trash` that a wildcard matched is left out, with all that is in it. The rule goes by the
    /// name alone, since `..` and symbolic links give a home directory many paths.
    OnlyByName,
}

/// Where arguments are looked up, and who is told of a directory that cannot be searched.
pub(super) struct Scope<'a> {
    pub(super) client: &'a Client,
    pub(super) reporter: &'a Reporter,
    pub(super) home: &'a Path,
}

impl Scope<'_> {
    fn pathname(&self, typed: impl AsRef<Path>) -> Pathname {
        Pathname::remote(self.home, typed)
    }
}

/// The entries in order of path, or none. A directory that cannot be searched is reported.
pub(super) async fn expand(
    scope: &Scope<'_>,
    argument: &OsStr,
    trash: Trash,
) -> Result<Vec<Entry>> {
    let (typed, (authority, argument)) = (scope.pathname(argument), uri::split(argument));
    let directories_only = typed.wants_directory();
    let is_pattern = glob::has_magic(argument.as_bytes());
    let found = match scope.client.symlink_stat(&typed.path).await {
        // A pattern with a list in braces may be too long for a name, and still be a valid glob.
        Err(error) if is_pattern && error.kind() == ErrorKind::NameTooLong => None,
        outcome => optional(outcome).at(&typed)?,
    };
    match found {
        Some(status) if directories_only => {
            let directory = as_directory(scope, Entry { pathname: typed.clone(), status }).await?;
            Ok(vec![directory.ok_or_else(|| Failure::at(&typed, NOT_DIRECTORY))?])
        }
        Some(status) => Ok(vec![Entry { pathname: typed, status }]),
        None if is_pattern => {
            let (base, pattern) = split(scope, argument.as_ref()).await?;
            let glob = Glob::new(pattern).map_err(Failure::new)?;
            let tree = ShellTree { scope, base, matched_trashes: RefCell::default() };
            let mut entries = Vec::new();
            for found in glob.expand(&tree).await? {
                let found = if directories_only { tree.enter(found).await? } else { Some(found) };
                entries.extend(found.and_then(Candidate::into_entry));
            }
            let trashes = tree.matched_trashes.take();
            if trash == Trash::OnlyByName && !trashes.is_empty() && !entries.is_empty() {
                entries.retain(|entry| {
                    !entry.pathname.path.ancestors().any(|above| trashes.contains(above))
                });
                if entries.is_empty() {
                    let advice = "a wildcard leaves it alone, so write .Trash if you mean it";
                    return Err(Failure::at(&typed, ONLY_TRASH).with_advice(advice));
                }
            }
            entries.sort_unstable_by(|a, b| a.pathname.path.cmp(&b.pathname.path));
            entries.dedup_by(|a, b| a.pathname.path == b.pathname.path);
            for Entry { pathname, .. } in &mut entries {
                pathname.shown =
                    [authority, pathname.shown.as_os_str()].join(OsStr::new("")).into();
            }
            Ok(entries)
        }
        None => Ok(Vec::new()),
    }
}

/// Splits off the longest start that looks like a pattern and yet exists, if there is one.
async fn split<'a>(scope: &Scope<'_>, argument: &'a Path) -> Result<(&'a Path, &'a Path)> {
    let starts = argument.ancestors().skip(1);
    for start in starts.take_while(|start| glob::has_magic(start.as_os_str().as_bytes())) {
        let pathname = scope.pathname(start);
        let found = match scope.client.stat(&pathname.path).await {
            Err(error) if error.kind() == ErrorKind::NameTooLong => None,
            found => optional(found).at(&pathname)?,
        };
        if found.is_some_and(|status| status.is_dir()) {
            return Ok((start, argument.strip_prefix(start).expect("it is an ancestor")));
        }
    }
    Ok((Path::new("."), argument))
}

/// The cluster as the shell searches it. A path that cannot be read is reported and passed over.
struct ShellTree<'a> {
    scope: &'a Scope<'a>,
    /// Where the pattern starts, or `.` if it is the whole argument.
    base: &'a Path,
    /// The paths whose last name is `.Trash` and was matched by a wildcard.
    matched_trashes: RefCell<HashSet<PathBuf>>,
}

/// A path that matches the pattern so far.
#[allow(clippy::large_enum_variant, reason = "all but one are matches")]
enum Candidate {
    /// Where the search starts. It is not a match itself.
    Start(Pathname),
    Matched(Entry),
}

impl Candidate {
    fn pathname(&self) -> &Pathname {
        match self {
            Candidate::Start(pathname) | Candidate::Matched(Entry { pathname, .. }) => pathname,
        }
    }

    fn into_entry(self) -> Option<Entry> {
        match self {
            Candidate::Start(_) => None,
            Candidate::Matched(entry) => Some(entry),
        }
    }
}

impl GlobTree for ShellTree<'_> {
    type Entry = Candidate;
    type Error = Failure;

    /// One call at a time, so that error lines come in order of path.
    const CALLS_AT_ONCE: usize = 1;

    async fn start(&self, is_absolute: bool) -> Result<Option<Candidate>> {
        let from_root = is_absolute && self.base == Path::new(".");
        let start = self.scope.pathname(if from_root { Path::new("/") } else { self.base });
        // A relative pattern starts at the home directory, which may not exist.
        let exists = from_root || self.scope.client.exists(&start.path).await.at(&start)?;
        Ok(exists.then_some(Candidate::Start(start)))
    }

    async fn stat(&self, directory: &Candidate, name: &OsStr) -> Result<Option<Candidate>> {
        let pathname = directory.pathname().join(name);
        let status = optional(self.scope.client.symlink_stat(&pathname.path).await).at(&pathname);
        let status = self.scope.reporter.check(status)?.flatten();
        Ok(status.map(|status| Candidate::Matched(Entry { pathname, status })))
    }

    async fn list(&self, directory: &Candidate, pattern: &Pattern) -> Result<Vec<Candidate>> {
        let matches = |entry: &Entry| {
            entry.pathname.name().is_some_and(|name| pattern.matches(name.as_bytes()))
        };
        let Scope { client, reporter, .. } = self.scope;
        let mut walk = Walk::new(client, reporter, directory.pathname().clone());
        let mut found = Vec::new();
        while let Some(entries) = walk.next().await? {
            found.extend(entries.into_iter().filter(matches).map(Candidate::Matched));
        }
        let paths = found.iter().map(|candidate| &candidate.pathname().path);
        self.matched_trashes.borrow_mut().extend(paths.filter(|p| p.ends_with(TRASH_DIR)).cloned());
        Ok(found)
    }

    async fn enter(&self, candidate: Candidate) -> Result<Option<Candidate>> {
        let Candidate::Matched(entry) = candidate else { return Ok(Some(candidate)) };
        let directory = self.scope.reporter.check(as_directory(self.scope, entry).await)?;
        Ok(directory.flatten().map(Candidate::Matched))
    }
}

/// The directory that an entry is or leads to.
async fn as_directory(scope: &Scope<'_>, mut entry: Entry) -> Result<Option<Entry>> {
    if entry.status.symlink.is_some() {
        // With the dot, even a call that does not follow links ends up in the directory.
        entry.pathname.path.push(".");
        let status = optional(scope.client.stat(&entry.pathname.path).await).at(&entry.pathname)?;
        return Ok(status.map(|status| Entry { status, ..entry }));
    }
    Ok(entry.status.is_dir().then_some(entry))
}
