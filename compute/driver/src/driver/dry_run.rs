//! Finding out what a job would read and ship, without running it.

use std::path::Path;

use keelfs_client::Result;
use keelfs_compute_core::job::Job;
use keelfs_job_protocol::ids::{as_path, steps_dir};
use keelfs_job_protocol::staging::check_output;
use keelfs_job_protocol::wire::{PlannedFile, Submission};

use super::Driver;

impl Driver {
    /// The plans of `job` and of the jobs that [feed it](Job::input_from). They must not be
    /// submitted, since they lack the real output, the sample of keys, and the files that one job
    /// writes for the next.
    pub(crate) fn dry_run(&self, job: &Job) -> Result<Vec<Submission>> {
        let unused = steps_dir(self.client()?.user()).join("dry-run");
        let (mut plans, mut shared) = (Vec::new(), job.properties.clone());
        shared.0.remove(keelfs_job_protocol::properties::key::REDUCES);
        for job in std::iter::successors(Some(job), |job| job.first.as_deref()) {
            let mut alone = Job { first: None, sampler: None, ..job.clone() }.output(&unused);
            alone.properties.inherit(&shared);
            if job.first.is_some() && job.inputs.is_empty() {
                alone.generators = Some(1);
            }
            plans.push(self.plan(&alone)?);
        }
        Ok(plans)
    }

    /// Fails if `output` may not be replaced by a job that `first` feeds.
    pub(crate) fn check_overwrite(&self, first: &Job, output: &Path) -> Result<()> {
        let plans = self.dry_run(first)?;
        let read = plans.iter().flat_map(files_read).map(|(_, file)| as_path(&file.path));
        let read = Vec::from_iter(read);
        self.client()?.block_on(async |client| check_output(client, output, true, &read).await)
    }
}

/// The files that a plan reads, once for each piece, each with the number of the input that names
/// it. The side inputs have the numbers from -1 downwards.
pub(crate) fn files_read(plan: &Submission) -> impl Iterator<Item = (i64, &PlannedFile)> {
    let pieces = plan.splits.iter().flat_map(|split| &split.pieces);
    let inputs = pieces.filter_map(|piece| Some((piece.input.into(), piece.file.as_ref()?)));
    let sets = (1..).zip(plan.spec.iter().flat_map(|spec| &spec.side_inputs));
    inputs.chain(sets.flat_map(|(number, set)| set.files.iter().map(move |file| (-number, file))))
}
