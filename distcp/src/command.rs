//! The entry point of a copy as a job: checks the request, runs it and sums it up.

use keelfs_client::{Error, Result};
use keelfs_driver::driver::Driver;
use keelfs_job_protocol::status::JobStatus;
use keelfs_proto::fail;

use crate::mirror::{Snapshot, SnapshotPair};
use crate::report::{Event, Report, Totals};
use crate::request::Request;
use crate::run::CopyRun;
use crate::store::Stores;
use crate::store::access::Access;
use crate::target_path::{Placement, Source};
use crate::work_dirs::WorkDirs;
use crate::{overlap, source_listing};

/// What a copy has done.
pub struct Summary {
    pub totals: Totals,
    /// The status of the last job, or `None` if there was no file to copy.
    pub job: Option<JobStatus>,
    /// The snapshot that was taken of the target.
    pub snapshot: Option<String>,
    /// Why the copy stopped, or what it left undone.
    pub error: Option<String>,
}

/// Copies as `request` says, and calls `tell` for each file. An error means that the copy has not
/// begun; later errors are in the summary.
pub fn run(driver: &Driver, request: &Request, tell: &mut dyn FnMut(&Event)) -> Result<Summary> {
    let (mut access, mut stores) = (Access::default(), Stores(Vec::new()));
    let (properties, mut settings) = request.check(&mut access)?;
    let client = driver.client()?;
    settings.umask = Some(client.umask());
    let prepared = client.block_on(async |here| {
        let mut source_listing =
            source_listing::take(request, here, &mut stores, &mut access).await?;
        if request.append && stores.system(0).is_bucket() {
            fail!(Unsupported, "-append: S3 cannot append to an object");
        }
        let (whole, pair) = match &request.diff {
            Some(names) => (None, Some(SnapshotPair::find(names, &source_listing, &stores).await?)),
            None if request.delete => (Snapshot::named_by(&source_listing, &stores).await?, None),
            None => (None, None),
        };
        if let Some(snapshot) = whole.as_ref().or(pair.as_ref().map(|pair| &pair.to)) {
            source_listing.mirror_snapshot(&snapshot.source, &stores);
        }
        let work_dirs = WorkDirs::choose(request, &source_listing, &stores, here).await?;
        work_dirs.describe(&source_listing, &stores, &mut settings);
        let has_quotas = |source: &Source| stores.system(source.origin.system).has_quotas();
        if request.quotas
            && !(stores.system(0).is_keelfs() && source_listing.sources.iter().all(has_quotas))
        {
            fail!(Unsupported, "--quotas: they go only from HDFS or KeelFS, and only to KeelFS");
        }
        // Files that are named one by one say nothing of what else their new directory should hold.
        let mirrors = request.force_delete || source_listing.directories(&stores).next().is_some();
        let deletes = request.mirrors() && work_dirs.placement != Placement::File && mirrors;
        overlap::check(&stores, &source_listing, work_dirs.placement, deletes, !request.dry_run)
            .await?;
        Result::<_>::Ok((source_listing, work_dirs, deletes, whole, pair))
    });
    let (source_listing, work_dirs, deletes, whole, pair) =
        prepared.map_err(|error| Error::new(error.kind(), access.redact(&error)))?;

    let report = Report::new(&stores, &access, tell);
    let copy = CopyRun {
        driver,
        request,
        settings: &settings,
        stores: &stores,
        access: &access,
        work_dirs: &work_dirs,
        report: &report,
        properties: &properties,
        source_listing: &source_listing,
        deletes,
        scope: None,
        moves: None,
    };
    let mut job = None;
    let outcome = match (whole, pair) {
        (Some(whole), _) => copy.mirror(&whole, &mut job).map(|took| took.then_some(whole.name)),
        (_, Some(pair)) => {
            copy.mirror_changes(&pair, &mut job).map(|took| took.then_some(pair.to.name))
        }
        _ => copy.all(&mut job).map(|()| None),
    };
    let error = outcome.as_ref().err().map(|error| access.redact(error));
    client.block_on(async |_| stores.close().await);
    Ok(Summary { totals: report.totals(), job, snapshot: outcome.unwrap_or_default(), error })
}
