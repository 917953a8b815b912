//! Resolves the operands into systems, paths and what lies there. This step changes nothing.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{Client, Error, ErrorKind, Result};
use keelfs_client_core::glob::{self, Glob, GlobTree, Pattern};
use keelfs_job_protocol::ids::{as_path, home, path_bytes};
use keelfs_proto::fail;

use crate::address::System;
use crate::entry::at;
use crate::limits::CALLS_AT_ONCE;
use crate::lists::{self, FILTER_BYTES_MAX, Filters, LIST_BYTES_MAX};
use crate::request::Request;
use crate::store::access::Access;
use crate::store::{Store, Stores};
use crate::target_path::Source;
use crate::wire::{Entry, Kind, Origin};

const SOURCES_MAX: usize = 1_000_000;
const LINKS_MAX: u32 = 40;

/// The operands of a copy, resolved.
#[derive(Clone)]
pub(crate) struct SourceListing {
    pub(crate) sources: Vec<Source>,
    /// The addresses of the sources or of their list, as they were given. They identify the copy
    /// across runs, even if a pattern comes to match other paths.
    pub(crate) asked: BTreeSet<OsString>,
    /// The target's path, with links resolved.
    pub(crate) target: PathBuf,
    /// What is at the target, if anything.
    pub(crate) present: Option<Entry>,
    pub(crate) tmp: Option<PathBuf>,
    pub(crate) filters: Filters,
}

pub(crate) async fn take(
    request: &Request,
    here: &Client,
    stores: &mut Stores,
    access: &mut Access,
) -> Result<SourceListing> {
    let mut filters = request.filters.as_deref().map(read_filters).transpose()?.unwrap_or_default();
    let mut locate = async |typed: &OsStr, stores: &mut Stores| {
        let (system, path) = System::locate(typed, &home(here.user()))?;
        if !stores.0.iter().any(|(open, _)| *open == system) {
            access.prepare(&system, &request.clusters)?;
        }
        Result::<_>::Ok((stores.open(&system, here, access).await?, path))
    };
    let (_, target) = locate(&request.target, stores).await?;
    let tmp = match &request.tmp {
        None => None,
        Some(typed) => match locate(typed, stores).await? {
            (0, path) => Some(path),
            _ => fail!(InvalidInput, "-tmp must be on the target's system"),
        },
    };
    let (mut typed, mut asked) = (request.sources.clone(), BTreeSet::new());
    if let Some(list) = &request.source_list {
        let (system, path) = locate(list, stores).await?;
        asked.insert(stores.system(system).address(&path));
        typed = read_list(stores, system, &path)
            .await
            .map_err(|error| error.context(format_args!("the list {list:?}")))?;
    }
    check_count(typed.len())?;
    let mut named = Vec::new();
    for typed in &typed {
        let (system, path) = locate(typed, stores).await?;
        named.push((system, path, ends_in_slash(typed)));
    }
    if asked.is_empty() {
        asked.extend(named.iter().map(|(system, path, _)| stores.system(*system).address(path)));
    }

    let resolver = PathResolver { stores, dirs: RefCell::default() };
    let mut found = stream::iter(&named)
        .map(|(system, path, has_slash)| resolver.expand(*system, path, *has_slash))
        .buffered(CALLS_AT_ONCE);
    let (mut sources, mut seen) = (Vec::new(), HashSet::new());
    while let Some(more) = found.try_next().await? {
        sources
            .extend(more.into_iter().filter(|one| {
                seen.insert((one.origin.system, one.real.clone(), one.name.clone()))
            }));
        check_count(sources.len())?;
    }
    for Source { origin, .. } in sources.iter().filter(|it| stores.live_path(&it.origin).is_some())
    {
        filters.note_snapshot(stores.system(origin.system), origin.path());
    }
    if sources
        .iter()
        .all(|one| filters.exclude(stores.system(one.origin.system), one.origin.path()))
    {
        fail!(
            InvalidInput,
            "every source is left out, by the filters or as a hidden directory of jobs"
        );
    }
    let (target, mut present) = resolver.resolve(0, &target).await?;
    let wants_directory =
        ends_in_slash(&request.target) || sources.iter().any(|one| one.origin.entry().is_dir());
    if wants_directory && present.as_ref().is_some_and(|present| !present.is_dir()) {
        present = resolver.directory_in_bucket(0, &target, true).await?.or(present);
    }
    let tmp = if let Some(tmp) = tmp { Some(resolver.resolve(0, &tmp).await?.0) } else { None };
    Ok(SourceListing { sources, asked, target, present, tmp, filters })
}

impl SourceListing {
    /// Makes a snapshot the only source of a mirror. The copy goes by the snapshot's directory, so
    /// that it ends an earlier run for another snapshot, which would go on writing older files.
    pub(crate) fn mirror_snapshot(&mut self, snapshot: &Source, stores: &Stores) {
        let (system, path) = (stores.system(snapshot.origin.system), snapshot.origin.path());
        self.filters.note_snapshot(system, path);
        if let Some(dir) = stores.live_path(&snapshot.origin) {
            self.asked = [system.address(&dir)].into();
        }
        self.sources = vec![snapshot.clone()];
    }

    /// The source directories that the filters do not leave out.
    pub(crate) fn directories<'a>(
        &'a self,
        stores: &'a Stores,
    ) -> impl Iterator<Item = &'a Origin> {
        self.sources.iter().map(|source| &source.origin).filter(|from| {
            from.entry().is_dir() && !self.filters.exclude(stores.system(from.system), from.path())
        })
    }
}

fn ends_in_slash(typed: &OsStr) -> bool {
    typed.as_bytes().ends_with(b"/")
}

fn check_count(sources: usize) -> Result<()> {
    if sources > SOURCES_MAX {
        fail!(LimitExceeded, "a copy has at most {SOURCES_MAX} sources; name their directories");
    }
    Ok(())
}

fn read_filters(path: &Path) -> Result<Filters> {
    let read = || {
        let mut text = Vec::new();
        std::fs::File::open(path)?.take(FILTER_BYTES_MAX + 1).read_to_end(&mut text)?;
        if text.len() as u64 > FILTER_BYTES_MAX {
            fail!(LimitExceeded, "it has over {FILTER_BYTES_MAX} bytes");
        }
        Filters::parse(&text)
    };
    read().map_err(|error| error.context(format_args!("the filters {path:?}")))
}

async fn read_list(stores: &Stores, system: u32, path: &Path) -> Result<Vec<OsString>> {
    let store = stores.store(system);
    let entry = match store.stat(path, true).await? {
        None => fail!(NotFound, "it does not exist{}", hint(stores.system(system))),
        Some(entry) if entry.kind() != Kind::File => {
            fail!(InvalidInput, "it is not a regular file")
        }
        Some(entry) if entry.length > LIST_BYTES_MAX => {
            fail!(LimitExceeded, "it has over {LIST_BYTES_MAX} bytes")
        }
        Some(entry) => entry,
    };
    lists::sources(
        &store.read(path, &entry, 0..entry.length).await?.map_ok(Vec::from).try_concat().await?,
    )
}

fn hint(system: &System) -> &'static str {
    if *system == System::Here { " in the cluster; a local path starts with file:///" } else { "" }
}

struct PathResolver<'a> {
    stores: &'a Stores,
    /// A cache of the paths that have been found to be directories.
    dirs: RefCell<HashMap<(u32, PathBuf), Entry>>,
}

impl PathResolver<'_> {
    /// The sources that one operand names. An operand that exists as it was typed is not taken as a
    /// pattern.
    async fn expand(&self, system: u32, typed: &Path, has_slash: bool) -> Result<Vec<Source>> {
        let is_pattern = glob::has_magic(typed.as_os_str().as_bytes());
        let mut sources = match self.source(system, typed.into(), has_slash).await {
            Err(error) if is_pattern && error.kind() == ErrorKind::NameTooLong => Vec::new(),
            found => Vec::from_iter(found?),
        };
        if sources.is_empty() && is_pattern {
            let tree = StoreTree(self.stores.store(system));
            let paths = stream::iter(Glob::new(typed)?.expand(&tree).await?);
            let found = paths
                .map(|path| self.matched_source(system, path, has_slash))
                .buffered(CALLS_AT_ONCE);
            sources = found.try_filter_map(async |source| Ok(source)).try_collect().await?;
        }
        if sources.is_empty() {
            let system = self.stores.system(system);
            let has_space =
                typed.as_os_str().as_bytes().last().is_some_and(u8::is_ascii_whitespace);
            let hint = if has_space { "; it ends in white space" } else { hint(system) };
            fail!(NotFound, "the source {:?} does not exist{hint}", system.address(typed));
        }
        Ok(sources)
    }

    /// The source at a path that a pattern has matched. In a bucket, the pattern would mean both an
    /// object and a directory of the same name, which is refused.
    async fn matched_source(
        &self,
        system: u32,
        path: PathBuf,
        has_slash: bool,
    ) -> Result<Option<Source>> {
        let source = self.source(system, path, has_slash).await?;
        if let Some(file) = source.as_ref().filter(|source| !source.origin.entry().is_dir())
            && self.directory_in_bucket(system, &file.real, false).await?.is_some()
        {
            let address = self.stores.address(&file.origin);
            fail!(InvalidInput, "{address:?} is both an object and a directory; name one by one");
        }
        Ok(source)
    }

    /// The directory at `path`, if the system is a bucket. There, `t` can be an object and also the
    /// start of `t/a`. With `has_slash`, an empty object that stands alone counts as an empty
    /// directory.
    async fn directory_in_bucket(
        &self,
        system: u32,
        path: &Path,
        has_slash: bool,
    ) -> Result<Option<Entry>> {
        if !self.stores.system(system).is_bucket() {
            return Ok(None);
        }
        Ok(match self.stores.store(system).stat_directory(path).await? {
            Some(empty) if has_slash && empty.kind() == Kind::File && empty.length == 0 => {
                Some(Entry { kind: Kind::Directory.into(), ..Entry::default() })
            }
            found => found.filter(Entry::is_dir),
        })
    }

    async fn source(&self, system: u32, typed: PathBuf, has_slash: bool) -> Result<Option<Source>> {
        let (real, mut entry) = self.resolve(system, &typed).await?;
        let is_bucket = self.stores.system(system).is_bucket();
        if is_bucket && entry.as_ref().is_none_or(|entry| has_slash && !entry.is_dir()) {
            entry = self.directory_in_bucket(system, &real, has_slash).await?;
        }
        let Some(entry) = entry else { return Ok(None) };
        // Filters and reports use the path as it was typed, where that can be used.
        let is_plain =
            entry.is_dir() && !typed.components().any(|part| part == Component::ParentDir);
        let path = path_bytes(if is_plain { &typed } else { &real });
        let name = typed.file_name().or(real.file_name()).map(Into::into);
        Ok(Some(Source { origin: Origin { system, path, entry: Some(entry) }, name, real }))
    }

    /// Takes the links and `..` out of a path, which need not exist.
    async fn resolve(&self, system: u32, path: &Path) -> Result<(PathBuf, Option<Entry>)> {
        let names = |path: &Path| {
            Vec::from_iter(path.components().rev().map(|part| part.as_os_str().to_owned()))
        };
        let (mut real, mut left, mut links) = (PathBuf::new(), names(path), 0);
        loop {
            match left.pop() {
                Some(name) if name == ".." => _ = real.pop(),
                Some(name) if name != "." => real.push(name),
                _ => {}
            }
            if !left.is_empty() && !self.stores.system(system).is_posix() {
                continue;
            }
            match self.look(system, &real).await? {
                Some(link) if link.kind() == Kind::Symlink => {
                    links += 1;
                    if links > LINKS_MAX {
                        return Err(at(path)(Error::new(
                            ErrorKind::InvalidInput,
                            "it has too many links",
                        )));
                    }
                    left.extend(names(as_path(&link.symlink)));
                    real.pop();
                }
                entry if left.is_empty() => return Ok((real, entry)),
                _ => {}
            }
        }
    }

    async fn look(&self, system: u32, path: &Path) -> Result<Option<Entry>> {
        let key = (system, path.to_owned());
        if let Some(dir) = self.dirs.borrow().get(&key) {
            return Ok(Some(dir.clone()));
        }
        let entry = self.stores.store(system).stat(path, false).await?;
        self.dirs.borrow_mut().extend(entry.clone().filter(Entry::is_dir).map(|dir| (key, dir)));
        Ok(entry)
    }
}

/// A store as the glob expansion sees it. Literal names are not looked up, so some of the matching
/// paths may not exist.
struct StoreTree<'a>(&'a dyn Store);

impl GlobTree for StoreTree<'_> {
    type Entry = PathBuf;
    type Error = Error;

    const CALLS_AT_ONCE: usize = CALLS_AT_ONCE;

    async fn start(&self, _: bool) -> Result<Option<PathBuf>> {
        Ok(Some("/".into()))
    }

    async fn stat(&self, dir: &PathBuf, name: &OsStr) -> Result<Option<PathBuf>> {
        Ok(Some(dir.join(name)))
    }

    async fn list(&self, dir: &PathBuf, pattern: &Pattern) -> Result<Vec<PathBuf>> {
        let found = match self.0.bucket() {
            Some(_) => self.0.stat_directory(dir).await?,
            None => self.0.stat(dir, true).await?,
        };
        if !found.is_some_and(|entry| entry.is_dir()) {
            return Ok(Vec::new());
        }
        let fitting = async |(name, entry): (OsString, Entry)| {
            Ok((entry.odd_path().is_none() && pattern.matches(name.as_bytes()))
                .then(|| dir.join(name)))
        };
        self.0.list(dir).try_filter_map(fitting).try_collect().await
    }

    async fn enter(&self, path: PathBuf) -> Result<Option<PathBuf>> {
        Ok(Some(path))
    }

    fn check_count(&self, count: usize) -> Result<()> {
        check_count(count)
    }
}
