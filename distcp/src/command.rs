//! A copy from its request to its summary.

use keelfs_client::{Error, Result};
use keelfs_driver::driver::Driver;
use keelfs_job_protocol::status::JobStatus;
use keelfs_proto::fail;

use crate::report::{Event, Report, Totals};
use crate::request::Request;
use crate::run::Run;
use crate::store::Stores;
use crate::store::access::Access;
use crate::target_path::{Landing, Source};
use crate::wire::Settings;
use crate::work_dirs::WorkDirs;
use crate::{overlap, source_listing};

pub struct Summary {
    pub totals: Totals,
    /// There is none if no file was found.
    pub job: Option<JobStatus>,
    /// Why the copy stopped, or what it left undone.
    pub error: Option<String>,
}

/// `tell` hears of each file. An error means that the copy has not begun.
pub fn run(driver: &Driver, request: &Request, tell: &mut dyn FnMut(&Event)) -> Result<Summary> {
    let (mut access, mut stores) = (Access::default(), Stores(Vec::new()));
    let (properties, mut settings) = request.check(&mut access)?;
    let client = driver.client()?;
    settings.umask = Some(client.umask());
    let prepared = client.block_on(async |here| {
        let survey = source_listing::take(request, here, &mut stores, &mut access).await?;
        let site = WorkDirs::choose(request, &survey, &stores, here).await?;
        site.describe(&survey, &stores, &mut settings);
        let has_quotas = |source: &Source| stores.system(source.origin.system).has_quotas();
        if request.quotas && !(stores.system(0).is_keel() && survey.sources.iter().all(has_quotas))
        {
            fail!(Unsupported, "--quotas: they go only from HDFS or KeelFS, and only to KeelFS");
        }
        // Files that are named one by one say nothing of what else their new directory should hold.
        let mirrors = request.force_delete || survey.directories(&stores).next().is_some();
        let deletes = request.delete && site.landing != Landing::File && mirrors;
        overlap::check(&stores, &survey, site.landing, deletes, !request.dry_run).await?;
        Result::<_>::Ok((survey, site, deletes))
    });
    let (survey, site, deletes) =
        prepared.map_err(|error| Error::new(error.kind(), access.redact(&error)))?;

    let report = Report::new(&stores, &access, tell);
    let copy = Run {
        driver,
        request,
        settings: &settings,
        stores: &stores,
        access: &access,
        site: &site,
        report: &report,
        properties: &properties,
        survey: &survey,
        deletes,
    };
    let mut job = None;
    let outcome = copy.all(&mut job).and_then(|()| judge(request, &settings, report.totals()));
    let error = outcome.err().map(|error| access.redact(&error));
    client.block_on(async |_| stores.close().await);
    Ok(Summary { totals: report.totals(), job, error })
}

/// Fails if a copy that has reached its end is still less than was asked for.
fn judge(request: &Request, settings: &Settings, totals: Totals) -> Result<()> {
    if totals.lacking > 0 && settings.preserve.is_some_and(|preserve| preserve.is_explicit) {
        fail!(
            Other,
            "some copies lack an ACL or an extended attribute that the letters of -p ask for"
        );
    }
    if request.strict && totals.open + totals.warned > 0 {
        fail!(Other, "--strict: a source is open for writing, or there is a warning");
    }
    Ok(())
}
