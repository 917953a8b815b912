//! Copies trees in this process, many files at a time. The shell's `put`, `get`, `cp` and
//! `moveFromLocal` are this copy.
//!
//! Nothing is planned ahead. The copy keeps a stack of steps, and runs several at once: copy a file
//! or a link, make a directory, or list a page of a directory. A page's entries go on the stack
//! above the step that lists the next page, so memory holds about one page for each level.
//!
//! - A file takes its name only once it is whole, so a failure or Ctrl-C leaves the old file.
//! - A copy is at no time more open than it is meant to be in the end. A directory whose rights are
//!   kept is made private, and gets those rights after everything in it has been copied.
//! - Within a tree, a symbolic link is copied as a link, and a pipe, socket or device is a failure.
//! - A move removes a source only after its copy is durable, and only if it has not changed. A
//!   directory that still holds something is not removed.

mod endpoint;
mod options;

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::sync::Arc;

pub use endpoint::Endpoint;
use futures::StreamExt;
use futures::stream::{self, FuturesUnordered};
use keelfs_job_protocol::ids::as_path;
pub use options::CopyOptions;
use tokio::sync::Semaphore;

use crate::entry::parent_dir;
use crate::limits::{LARGE_AT_ONCE, SMALL_BYTES};
use crate::rights::OWNER_BITS;
use crate::store::contents::{CopyFault, CopyProgress, PutError};
use crate::store::interface::Listing;
use crate::store::new_file::{DirOutcome, KeptAttributes, NewFile, Warnings};
use crate::wire::{Entry, FileAttributes, Kind};

/// How many entries one step takes from a listing.
const PAGE_ENTRIES: usize = 1000;

/// A path as the caller keeps it, so that a failure can name it as the user typed it.
pub trait CopyPath: Clone {
    /// The path to act on.
    fn path(&self) -> &Path;
    /// The path of an entry in this directory.
    fn child(&self, name: &OsStr) -> Self;
    /// Whether the path ends in a name. Of a source such as `data/.`, a move takes only the
    /// contents.
    fn has_name(&self) -> bool;
}

/// Something to copy, and the name that its copy gets.
pub struct CopyPair<P> {
    /// The source.
    pub from: P,
    /// The name of the copy.
    pub to: P,
    /// What the source was when it was listed.
    pub entry: Entry,
}

/// One copy between two endpoints, which may be the same.
pub struct TreeCopy<'a> {
    source: &'a Endpoint,
    target: &'a Endpoint,
    options: CopyOptions,
    progress: Arc<dyn CopyProgress>,
    stream_permits: Semaphore,
}

/// A failure is the path that failed, and why.
type PathResult<T, P> = Result<T, (P, CopyFault)>;

/// A source directory that is being listed, and its copy.
struct OpenDirectory<'a, P> {
    listing: Listing<'a>,
    from: P,
    to: P,
}

enum CopyStep<'a, P> {
    Copy(Box<CopyPair<P>>),
    ListPage(OpenDirectory<'a, P>),
}

enum StepResult<'a, P> {
    Copied(P, Warnings),
    /// A directory was made. The number holds the mode bits that it has only until it is filled.
    MadeDirectory(Box<CopyPair<P>>, u32),
    Listed {
        page: Vec<PathResult<CopyPair<P>, P>>,
        rest: Option<OpenDirectory<'a, P>>,
    },
}

impl<'a> TreeCopy<'a> {
    /// Prepares a copy from `source` to `target`.
    pub fn new(
        source: &'a Endpoint,
        target: &'a Endpoint,
        options: CopyOptions,
        progress: Arc<dyn CopyProgress>,
    ) -> TreeCopy<'a> {
        TreeCopy {
            source,
            target,
            options,
            progress,
            stream_permits: Semaphore::new(LARGE_AT_ONCE),
        }
    }

    /// Copies each pair and all that is beneath it. `on_failure` hears of each path that fails, and
    /// ends the copy by returning an error. `on_warning` hears of attributes that were not kept.
    pub async fn run<P: CopyPath, E>(
        &self,
        pairs: Vec<CopyPair<P>>,
        on_failure: impl Fn(&P, CopyFault) -> Result<(), E>,
        on_warning: impl Fn(&P, &str),
    ) -> Result<(), E> {
        let report = |(path, fault): (P, CopyFault)| on_failure(&path, fault);
        let warn = |path: &P, warnings: Warnings| {
            warnings.iter().for_each(|warning| on_warning(path, warning));
        };
        let at_once = self.options.files_at_once;
        let mut waiting = Vec::from_iter(pairs.into_iter().rev().map(|pair| self.plan(pair)));
        let (mut running, mut directories) = (FuturesUnordered::new(), Vec::new());
        loop {
            while running.len() < at_once
                && let Some(step) = waiting.pop()
            {
                running.push(self.run_step(step));
            }
            match running.next().await {
                None => break,
                Some(Err(failure)) => report(failure)?,
                Some(Ok(StepResult::Copied(to, warnings))) => warn(&to, warnings),
                Some(Ok(StepResult::MadeDirectory(pair, temporary_bits))) => {
                    let listing = self.source.store.list(pair.from.path());
                    let (from, to) = (pair.from.clone(), pair.to.clone());
                    waiting.push(CopyStep::ListPage(OpenDirectory { listing, from, to }));
                    directories.push((pair, temporary_bits));
                }
                Some(Ok(StepResult::Listed { page, rest })) => {
                    waiting.extend(rest.map(CopyStep::ListPage));
                    for listed in page.into_iter().rev() {
                        match listed {
                            Ok(pair) => waiting.push(self.plan(pair)),
                            Err(failure) => report(failure)?,
                        }
                    }
                }
            }
        }
        // Directories are finished last, since filling one changes its time. The deepest come
        // first, since a directory's final mode may keep this process out of it.
        let depth = |(pair, _): &(Box<CopyPair<P>>, u32)| pair.to.path().components().count();
        directories.sort_by_cached_key(depth);
        for level in directories.chunk_by(|a, b| depth(a) == depth(b)).rev() {
            let finishing = level.iter().map(|(pair, bits)| self.finish_directory(pair, *bits));
            let mut outcomes = stream::iter(finishing).buffered(at_once);
            while let Some(outcome) = outcomes.next().await {
                outcome.map(|(to, warnings)| warn(to, warnings)).or_else(report)?;
            }
        }
        Ok(())
    }

    fn plan<P>(&self, pair: CopyPair<P>) -> CopyStep<'a, P> {
        if pair.entry.kind() == Kind::File {
            self.progress.expect(pair.entry.length);
        }
        CopyStep::Copy(pair.into())
    }

    async fn run_step<P: CopyPath>(
        &self,
        step: CopyStep<'a, P>,
    ) -> PathResult<StepResult<'a, P>, P> {
        match step {
            CopyStep::ListPage(directory) => Ok(self.list_page(directory).await),
            CopyStep::Copy(pair) if pair.entry.is_dir() => {
                let temporary_bits = self.make_directory(&pair).await?;
                Ok(StepResult::MadeDirectory(pair, temporary_bits))
            }
            CopyStep::Copy(pair) => {
                let warnings = self.copy_file_or_link(&pair).await?;
                Ok(StepResult::Copied(pair.to, warnings))
            }
        }
    }

    async fn list_page<P: CopyPath>(&self, mut dir: OpenDirectory<'a, P>) -> StepResult<'a, P> {
        let mut page = Vec::new();
        while page.len() < PAGE_ENTRIES {
            let (name, mut entry) = match dir.listing.next().await {
                Some(Ok(listed)) => listed,
                Some(Err(error)) => {
                    page.push(Err((dir.from, self.source.fault(error))));
                    return StepResult::Listed { page, rest: None };
                }
                None => return StepResult::Listed { page, rest: None },
            };
            let from = dir.from.child(&name);
            page.push(match entry.fault.take() {
                Some(fault) => Err((from, CopyFault::Local(io::Error::other(fault)))),
                None if entry.kind() == Kind::Special => Err((from, CopyFault::SpecialFile)),
                None => Ok(CopyPair { from, to: dir.to.child(&name), entry }),
            });
        }
        StepResult::Listed { page, rest: Some(dir) }
    }

    /// Returns the mode bits that the directory has only so that it can be filled.
    async fn make_directory<P: CopyPath>(&self, pair: &CopyPair<P>) -> PathResult<u32, P> {
        let (to, target, mode) = (&pair.to, &self.target.store, self.mode_of_copy(pair).await?);
        // A directory whose rights are kept starts out private, since until the end it may have
        // another group and another ACL than its source.
        let initial_mode = if self.options.preserve.mode { OWNER_BITS } else { mode };
        match target.put_dir(to.path(), initial_mode).await.map_err(blame(self.target, to))? {
            DirOutcome::Created => Ok(OWNER_BITS & !mode),
            DirOutcome::NotADirectory => Err((to.clone(), CopyFault::NotADirectory)),
            DirOutcome::Existed => {
                // The directory may be more open than its source, and must be closed before the
                // source's files arrive in it.
                let (kept, _) = self.options.kept(&pair.entry);
                if let Some(rights) = kept.rights {
                    let early = KeptAttributes {
                        rights: Some(rights.with_mode(rights.mode() | OWNER_BITS)),
                        times_and_owners: FileAttributes {
                            modified: None,
                            accessed: None,
                            ..kept.times_and_owners
                        },
                        ..KeptAttributes::default()
                    };
                    // The end of the copy tries again, and reports any failure.
                    let _ = target.finish_dir(to.path(), 0, early).await;
                }
                Ok(0)
            }
        }
    }

    async fn copy_file_or_link<P: CopyPath>(&self, pair: &CopyPair<P>) -> PathResult<Warnings, P> {
        let (CopyPair { from, to, entry }, target) = (pair, &self.target.store);
        let mode = self.mode_of_copy(pair).await?;
        let (kept, mut warnings) = self.kept(pair).await?;
        let new = NewFile { mode, overwrite: self.options.overwrite, kept };
        if entry.kind() == Kind::Symlink {
            let made = target.put_link(to.path(), as_path(&entry.symlink), new).await;
            made.map_err(blame(self.target, to))?;
        } else {
            let is_small = entry.kind() == Kind::File && entry.length < SMALL_BYTES;
            let _permit = if is_small { None } else { Some(self.stream_permits.acquire().await) };
            let opened = self.source.store.open(from.path(), entry.length).await;
            let contents =
                opened.map_err(|fault| (from.clone(), fault))?.counted(self.progress.clone());
            match target.put_file(to.path(), contents, new).await {
                Ok(more) => warnings.extend(more),
                Err(PutError::Source(fault)) => return Err((from.clone(), fault)),
                Err(PutError::Target(error)) => return Err(blame(self.target, to)(error)),
            }
            self.progress.file_done();
        }
        self.remove_source(pair).await.map(|()| warnings)
    }

    async fn finish_directory<'p, P: CopyPath>(
        &self,
        pair: &'p CopyPair<P>,
        temporary_bits: u32,
    ) -> PathResult<(&'p P, Warnings), P> {
        let (kept, mut warnings) = self.kept(pair).await?;
        let finished = self.target.store.finish_dir(pair.to.path(), temporary_bits, kept).await;
        warnings.extend(finished.map_err(blame(self.target, &pair.to))?);
        self.remove_source(pair).await.map(|()| (&pair.to, warnings))
    }

    /// In a move, removes a source whose copy is durable.
    async fn remove_source<P: CopyPath>(&self, pair: &CopyPair<P>) -> PathResult<(), P> {
        if !(self.options.removes_sources && pair.from.has_name()) {
            return Ok(());
        }
        let removed = self.source.store.remove_if_unchanged(pair.from.path(), &pair.entry).await;
        removed.map_err(blame(self.source, &pair.from))
    }

    /// The mode that a copy asks for. Only for a source with an ACL does this look at the target:
    /// an ACL that the copy inherits, or takes from the file that it replaces, may make a wider
    /// mode safe.
    async fn mode_of_copy<P: CopyPath>(&self, pair: &CopyPair<P>) -> PathResult<u32, P> {
        let CopyPair { to, entry, .. } = pair;
        if self.options.preserve.mode || entry.rights().is_none_or(|rights| rights.acl().is_none())
        {
            return Ok(entry.plain_mode_of_copy());
        }
        let rights_at = async |path: &Path| match self.target.stat(path).await {
            Ok(found) => Ok(found.and_then(|found| found.rights())),
            Err(fault) => Err((to.clone(), fault)),
        };
        let Some(directory) = rights_at(parent_dir(to.path())).await? else {
            return Ok(entry.plain_mode_of_copy());
        };
        // The name may be a link to the file that is found here. The copy then replaces the link,
        // and inherits like a new file. So the mode must be safe in both cases.
        let old = rights_at(to.path()).await?;
        Ok(entry.mode_of_copy(&directory, None) & entry.mode_of_copy(&directory, old.as_ref()))
    }

    async fn kept<P: CopyPath>(
        &self,
        pair: &CopyPair<P>,
    ) -> PathResult<(KeptAttributes, Warnings), P> {
        let (mut kept, warning) = self.options.kept(&pair.entry);
        let times = [kept.times_and_owners.modified, kept.times_and_owners.accessed];
        kept.has_clamped_time = self.source.is_local()
            && times.into_iter().flatten().any(|time| time.unsigned_abs() == i64::MAX as u64);
        if self.options.preserve.xattrs && matches!(pair.entry.kind(), Kind::File | Kind::Directory)
        {
            let xattrs = self.source.store.xattrs(pair.from.path()).await;
            kept.xattrs = xattrs.map_err(blame(self.source, &pair.from))?.unwrap_or_default();
        }
        Ok((kept, Vec::from_iter(warning)))
    }
}

/// Turns an error of `endpoint` into the failure of `path`.
fn blame<P: Clone>(
    endpoint: &Endpoint,
    path: &P,
) -> impl FnOnce(keelfs_client::Error) -> (P, CopyFault) {
    move |error| (path.clone(), endpoint.fault(error))
}
