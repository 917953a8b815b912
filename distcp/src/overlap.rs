//! Refuses a copy that would write or delete where it reads, however the two paths are spelled.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures::{StreamExt, stream};
use keelfs_client::{ErrorKind, Result};
use keelfs_proto::fail;

use crate::address::System;
use crate::limits::CALLS_AT_ONCE;
use crate::source_listing::SourceListing;
use crate::store::{Store, Stores, mounts_below};
use crate::target_path::{Placement, Source};
use crate::temp_names::temp_name;
use crate::wire::Entry;

/// How many of the directories at and above the sources are searched for a probe.
const PROBED_DIRS_MAX: usize = 1000;

/// Two paths of one directory: `there` on a source's system, and `here` on the target's.
struct Alias {
    system: u32,
    there: PathBuf,
    here: PathBuf,
}

/// Fails if a source overlaps what the copy writes or deletes. Only if `may_write` is set does this
/// probe for a tree that shows under two systems.
pub(crate) async fn check(
    stores: &Stores,
    source_listing: &SourceListing,
    placement: Placement,
    deletes: bool,
    may_write: bool,
) -> Result<()> {
    if deletes
        && *stores.system(0) == System::Local
        && let Some(mount) = mounts_below(&source_listing.target)?.first()
    {
        fail!(
            InvalidInput,
            "-delete: {mount:?} is a mount within the target, and may overlap a source"
        );
    }
    let mut places = HashSet::from_iter(
        source_listing.sources.iter().map(|source| placement.place(source, &source_listing.target)),
    );
    places.extend(deletes.then(|| source_listing.target.clone()));
    let refuse = |aliases: &[Alias]| {
        let seen = |source: &Source, alias: &Alias| {
            let below = source.real.strip_prefix(&alias.there).ok();
            let below = below.or(alias.there.starts_with(&source.real).then_some(Path::new("")))?;
            (alias.system == source.origin.system).then(|| alias.here.join(below))
        };
        let sources = source_listing.sources.iter().flat_map(|source| {
            aliases.iter().filter_map(move |alias| Some((seen(source, alias)?, source)))
        });
        match find(&sources.collect(), &places) {
            None => Ok(()),
            Some((source, place)) => fail!(
                InvalidInput,
                "the source {:?} and the target {:?} overlap",
                stores.address(&source.origin),
                stores.system(0).address(place)
            ),
        }
    };

    let cluster = |system| {
        stores
            .store(system)
            .keelfs_client()
            .map(|client| client.core().defaults().namespace.clone())
    };
    let is_same =
        |system: &u32| *system == 0 || (cluster(0).is_some() && cluster(0) == cluster(*system));
    let same = (0..stores.0.len() as u32).filter(is_same);
    refuse(&Vec::from_iter(same.map(|system| Alias {
        system,
        there: "/".into(),
        here: "/".into(),
    })))?;
    if may_write { refuse(&probe(stores, source_listing).await?) } else { Ok(()) }
}

fn find<'a, S: Copy>(
    sources: &HashMap<PathBuf, S>,
    places: &'a HashSet<PathBuf>,
) -> Option<(S, &'a Path)> {
    let around = |(path, source): (&PathBuf, &S)| {
        Some((*source, &**path.ancestors().find_map(|above| places.get(above))?))
    };
    let within = |place: &'a PathBuf| {
        Some((*place.ancestors().find_map(|above| sources.get(above))?, &**place))
    };
    sources.iter().find_map(around).or_else(|| places.iter().find_map(within))
}

/// A mount, or a second name for a server, shows one tree as two systems. To find that out, this
/// makes a directory near the target for a moment, and looks for it from the sources.
async fn probe(stores: &Stores, source_listing: &SourceListing) -> Result<Vec<Alias>> {
    let (own, target) = (stores.system(0), stores.target());
    let may_alias = |source: &&Source| {
        let other = stores.system(source.origin.system);
        !(own.is_bucket() || other.is_bucket() || (own.is_keelfs() && other.is_keelfs()))
    };
    let (mut dirs, mounts) = (BTreeSet::new(), mounts_below("/".as_ref())?);
    for source in source_listing.sources.iter().filter(may_alias) {
        let above = source.real.ancestors().skip(usize::from(!source.origin.entry().is_dir()));
        let is_local = *stores.system(source.origin.system) == System::Local;
        let below = mounts
            .iter()
            .filter(|mount| is_local && mount.starts_with(&source.real))
            .map(|mount| &**mount);
        dirs.extend(
            above
                .chain(below)
                .take(PROBED_DIRS_MAX - dirs.len())
                .map(|dir| (source.origin.system, dir)),
        );
    }
    if dirs.is_empty() {
        return Ok(Vec::new());
    }
    let (near, name) =
        (stores.nearest_dir(&source_listing.target).await?, temp_name(rand::random()));
    let (probe, xattr) = (near.join(&name), OsString::from(format!("user{name}")));
    // If a full quota refuses the probe directory, an extended attribute on its parent serves as
    // the mark.
    let is_xattr = match target.make_dir(&probe, 0o700).await {
        Err(error) if error.kind() == ErrorKind::NameQuotaExceeded => {
            target.set_xattr(near, &xattr, Some(Bytes::new())).await.map(|()| true)?
        }
        made => made.map(|()| false)?,
    };
    let marked = target.stat(near, true).await?.unwrap_or_default();
    let guesses = dirs.iter().flat_map(|dir| near.ancestors().map(move |here| (*dir, here)));
    let test = async |((system, there), here): ((u32, &Path), &Path)| {
        let guess = there.join(probe.strip_prefix(here).ok()?);
        // A place that cannot be examined counts as not showing the probe.
        if is_xattr {
            shows_mark(stores.store(system), guess.parent()?, &marked, &xattr)
                .await
                .then_some(())?;
        } else {
            stores.store(system).stat(&guess, false).await.ok()??;
        }
        Some(Alias { system, there: there.into(), here: here.into() })
    };
    let found: Vec<_> =
        stream::iter(guesses).map(test).buffer_unordered(CALLS_AT_ONCE).collect().await;
    match is_xattr {
        true => target.set_xattr(near, &xattr, None).await?,
        false => target.remove_all(&probe).await?,
    }
    Ok(found.into_iter().flatten().collect())
}

/// Whether `dir` is the KeelFS directory `marked`, which has just been given the attribute `name`.
/// A mount may have cached that the directory has no attributes, so its inode number and access
/// time are compared too.
async fn shows_mark(store: &dyn Store, dir: &Path, marked: &Entry, name: &OsStr) -> bool {
    let identity = |entry: &Entry| {
        (entry.version.split('.').next().map(String::from), entry.attributes().accessed)
    };
    let xattrs = store.xattrs(dir).await.unwrap_or_default();
    xattrs.iter().flatten().any(|(found, _)| found == name)
        || matches!(store.stat(dir, true).await, Ok(Some(seen)) if identity(&seen) == identity(marked))
}
