//! Glob expansion: from an argument to the entries that it names.
//!
//! What exists as typed is never read as a pattern, be it the whole path or its first directories.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use keelfs_client::{Client, ErrorKind};
use keelfs_proto::glob::{self, Pattern};

use super::failure::{At, Failure, NOT_DIRECTORY, Result, optional};
use super::pathname::{Entry, Pathname};
use super::reporter::Reporter;
use super::uri;
use super::walk::Walk;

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
pub(super) async fn expand(scope: &Scope<'_>, argument: &OsStr) -> Result<Vec<Entry>> {
    let (typed, (authority, argument)) = (scope.pathname(argument), uri::split(argument));
    let directories_only = typed.wants_directory();
    let is_pattern = glob::has_magic(argument.as_bytes());
    let found = match scope.client.symlink_stat(&typed.path).await {
        // A list in braces may well be longer than a name can be.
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
            let mut entries = Vec::new();
            for alternative in
                glob::alternatives(pattern.as_os_str().as_bytes()).map_err(Failure::new)?
            {
                entries.extend(search(scope, base, &alternative, directories_only).await?);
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

/// Matches a pattern without braces, one level at a time.
async fn search(
    scope: &Scope<'_>,
    base: &Path,
    pattern: &[u8],
    directories_only: bool,
) -> Result<Vec<Entry>> {
    let is_absolute = base == Path::new(".") && pattern.starts_with(b"/");
    let start = scope.pathname(if is_absolute { Path::new("/") } else { base });
    // The home directory need not exist.
    let exists = is_absolute || scope.client.exists(&start.path).await.at(&start)?;
    let mut directories = Vec::from_iter(exists.then_some(start));
    let names = pattern.split(|byte| *byte == b'/').filter(|name| !name.is_empty());
    let mut names = names.map(Pattern::new).peekable();
    let mut entries = Vec::new();
    while let Some(name) = names.next() {
        let is_last = names.peek().is_none();
        for directory in std::mem::take(&mut directories) {
            for entry in children(scope, directory, &name).await? {
                if is_last && !directories_only {
                    entries.push(entry);
                } else if let Some(entry) =
                    scope.reporter.check(as_directory(scope, entry).await)?.flatten()
                {
                    match is_last {
                        true => entries.push(entry),
                        false => directories.push(entry.pathname),
                    }
                }
            }
        }
    }
    Ok(entries)
}

async fn children(scope: &Scope<'_>, directory: Pathname, pattern: &Pattern) -> Result<Vec<Entry>> {
    if let Some(name) = pattern.literal() {
        let pathname = directory.join(OsStr::from_bytes(&name));
        let status = optional(scope.client.symlink_stat(&pathname.path).await).at(&pathname);
        return Ok(Vec::from_iter(
            scope.reporter.check(status)?.flatten().map(|status| Entry { pathname, status }),
        ));
    }
    let matches =
        |entry: &Entry| entry.pathname.name().is_some_and(|n| pattern.matches(n.as_bytes()));
    let (mut walk, mut found) = (Walk::new(scope.client, scope.reporter, directory), Vec::new());
    while let Some(entries) = walk.next().await? {
        found.extend(entries.into_iter().filter(matches));
    }
    Ok(found)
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
