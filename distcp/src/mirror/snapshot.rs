//! Finds the snapshots that a copy names.

use std::path::PathBuf;

use keelfs_client::Result;
use keelfs_job_protocol::ids::path_bytes;
use keelfs_proto::fail;
use keelfs_proto::paths::snapshot_path;

use crate::snapshots::split_at_snapshot;
use crate::source_listing::SourceListing;
use crate::store::Stores;
use crate::target_path::Source;
use crate::wire::Origin;

/// A snapshot of a source.
pub(crate) struct Snapshot {
    pub(crate) name: String,
    pub(crate) source: Source,
}

/// The operands of `-diff`.
pub(crate) struct SnapshotPair {
    /// The directory that has the snapshots.
    pub(crate) dir: PathBuf,
    pub(crate) from: Snapshot,
    pub(crate) to: Snapshot,
}

impl Snapshot {
    /// The snapshot that is the only source of a copy, if there is such a thing.
    pub(crate) async fn named_by(listing: &SourceListing, stores: &Stores) -> Result<Option<Self>> {
        let [source] = &listing.sources[..] else { return Ok(None) };
        let place = split_at_snapshot(&source.real).filter(|(.., rest)| *rest == "");
        let Some((dir, Some(name))) = place.map(|(dir, name, _)| (dir, name.to_str())) else {
            return Ok(None);
        };
        let found = stores.store(source.origin.system).snapshot(dir, name).await?;
        Ok(found.map(|_| Snapshot { name: name.into(), source: source.clone() }))
    }

    /// Tells this snapshot from all others, by its directory and the time at which it was taken.
    pub(crate) fn id(&self) -> String {
        self.source.origin.entry().fingerprint()
    }
}

impl SnapshotPair {
    pub(crate) async fn find(
        [from, to]: &[String; 2],
        listing: &SourceListing,
        stores: &Stores,
    ) -> Result<SnapshotPair> {
        let [Source { origin, name: _, real }] = &listing.sources[..] else {
            fail!(InvalidInput, "-diff takes one source, but the pattern matches several");
        };
        let (store, address) = (stores.store(origin.system), stores.address(origin));
        if !store.has_snapshots() {
            fail!(Unsupported, "-diff: the source must be in KeelFS or HDFS, which have snapshots");
        } else if !origin.entry().is_dir() || stores.live_path(origin).is_some() {
            fail!(InvalidInput, "-diff: the source must be the directory that has the snapshots");
        }
        let find = async |name: &String| {
            let Some(entry) = store.snapshot(real, name).await? else {
                fail!(NotFound, "-diff: the source {address:?} has no snapshot {name:?}");
            };
            let path = path_bytes(snapshot_path(origin.path(), name));
            let origin = Origin { system: origin.system, path, entry: Some(entry) };
            let source = Source { origin, name: None, real: snapshot_path(real, name) };
            Result::<_>::Ok(Snapshot { name: name.clone(), source })
        };
        let (from, to) = (find(from).await?, find(to).await?);
        // The modification time of a snapshot's top directory is the time at which it was taken.
        let [start, end] = [&from, &to].map(|one| one.source.origin.entry().modified());
        if start >= end && from.name != to.name {
            let (from, to) = (from.name, to.name);
            fail!(
                InvalidInput,
                "-diff: the snapshot {from:?} is not older than {to:?}; name the older first"
            );
        }
        Ok(SnapshotPair { dir: real.clone(), from, to })
    }
}
