//! Whether a step of a workflow that is run again can keep its output.
//!
//! A step's *recipe* has two digests. One says which step of which workflow it is. The other covers
//! all that KeelFS knows its result to depend on: its logic, properties and shipped files, the
//! version of each input file, and the run of each step that it comes after. The recipe goes into
//! the output's [receipt], and a later run compares its own with that.
//!
//! The recipe is worked out before the job is planned. If an input changes in between, the receipt
//! names the older version, and the next run makes the output again.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use keelfs_builtin::registry;
use keelfs_client::Result;
use keelfs_compute_core::job::Job;
use keelfs_job_protocol::error::unless_gone;
use keelfs_job_protocol::ids::as_path;
use keelfs_job_protocol::properties::key;
use keelfs_job_protocol::staging::receipt::{self, Receipt};
use keelfs_job_protocol::wire::{ShippedFile, Spec, Submission};
use keelfs_proto::fail;

use crate::driver::Driver;
use crate::driver::dry_run::files_read;

/// Properties that cannot change a result.
const IGNORED: [&str; 4] = [key::OVERWRITE, key::QUEUE, key::PRIORITY, key::NAME];

pub(super) struct Recipe {
    /// The digest of the workflow's name and the step's.
    step: String,
    /// The digest of all that the step's result depends on.
    inputs: String,
}

/// What is at a step's output.
#[derive(Debug, PartialEq)]
pub(super) enum OutputState {
    /// The output does not exist.
    Absent,
    /// The output is what the step would make now.
    Current,
    /// This step made the output, from other inputs or settings.
    Stale,
    /// The step must not take the output for its own, for this reason.
    Foreign(&'static str),
}

/// A digest of a list of byte strings. Each is hashed after its length, so that `ab`, `c` and `a`,
/// `bc` differ.
#[derive(Default)]
struct Digest(blake3::Hasher);

impl Digest {
    fn add(&mut self, bytes: impl AsRef<[u8]>) -> &mut Digest {
        self.0.update(&(bytes.as_ref().len() as u64).to_be_bytes()).update(bytes.as_ref());
        self
    }

    fn finish(&self) -> String {
        self.0.finalize().to_string()
    }
}

impl Recipe {
    /// `names` are the workflow's and the step's. `upstream` are the jobs that it comes after.
    pub(super) fn of(
        driver: &Driver,
        names: [&str; 2],
        job: &Job,
        upstream: &[&Job],
    ) -> Result<Recipe> {
        let (client, output) = (driver.client()?, driver.output_of(job)?);
        let step = Digest::default().add(names[0]).add(names[1]).finish();
        let mut digest = Digest::default();
        for plan in driver.dry_run(job)? {
            add_plan(&mut digest, &plan, &output)?;
        }
        for job in std::iter::successors(Some(job), |job| job.first.as_deref()) {
            digest.add(format!("{:?} {:?}", job.generators, job.sampler));
        }
        // The inode of an upstream output identifies the run that made it. Each run makes a new
        // directory, and an inode's number is never reused.
        let run_of = |job: &&Job| Ok(client.stat(driver.output_of(job)?)?.inode);
        for inode in upstream.iter().map(run_of).collect::<Result<BTreeSet<_>>>()? {
            digest.add(inode.to_be_bytes());
        }
        Ok(Recipe { step, inputs: digest.finish() })
    }

    /// Returns `job` with this recipe, which the job then leaves in its output's receipt.
    pub(super) fn attach_to(&self, job: &Job) -> Job {
        job.clone().set(receipt::RECIPE_KEY, format!("{} {}", self.step, self.inputs))
    }

    pub(super) fn compare(&self, driver: &Driver, output: &Path) -> Result<OutputState> {
        let client = driver.client()?;
        let Some(status) = unless_gone(client.symlink_stat(output))? else {
            return Ok(OutputState::Absent);
        };
        // Another user could write any receipt on a directory of their own.
        if status.owner != client.user() {
            return Ok(OutputState::Foreign("it belongs to another user"));
        }
        let read = || client.block_on(async |client| receipt::read(client, output).await);
        Ok(self.judge(status.is_dir().then(read).transpose()?.flatten()))
    }

    fn judge(&self, receipt: Option<Receipt>) -> OutputState {
        let Some(Receipt { recipe, is_intact }) = receipt else {
            return OutputState::Foreign("this flow did not make it");
        };
        let (step, inputs) = recipe.split_once(' ').unwrap_or_default();
        match () {
            () if !is_intact => {
                OutputState::Foreign("it has been changed or copied since it was made")
            }
            // Equal inputs give an equal result, so the output is current even if the workflow has
            // another name now, as when its file has moved.
            () if inputs == self.inputs => OutputState::Current,
            () if step == self.step => OutputState::Stale,
            () => OutputState::Foreign("another flow, or another job of this one, made it"),
        }
    }
}

fn add_plan(digest: &mut Digest, plan: &Submission, output: &Path) -> Result<()> {
    let Some(Spec { logic, properties, shipped, program, .. }) = &plan.spec else {
        fail!(Other, "the plan has no job");
    };
    digest.add(logic);
    if registry::definition(logic).is_none() {
        // A local job ships no program. Its tasks run this executable, so use that digest.
        digest.add(program.as_ref().map_or_else(own_digest, |sent| Ok(sent.digest.clone()))?);
    }
    let properties = properties.iter().filter(|(key, _)| !IGNORED.contains(&key.as_str()));
    for (key, value) in BTreeSet::from_iter(properties) {
        digest.add("property").add(key).add(value);
    }
    for ShippedFile { name, digest: contents, packing, .. } in shipped {
        digest.add("shipped").add(name).add(contents).add(packing.to_be_bytes());
    }
    // If the output lies in an input directory, its own files were not there for the last run.
    let files = files_read(plan).filter(|(_, file)| !as_path(&file.path).starts_with(output));
    let files =
        files.map(|(input, file)| (input, &file.path, [file.inode, file.length, file.overwrites]));
    for (input, path, version) in BTreeSet::from_iter(files) {
        digest.add("input").add(input.to_be_bytes()).add(path);
        digest.add(version.map(u64::to_be_bytes).as_flattened());
    }
    Ok(())
}

fn own_digest() -> Result<String> {
    Ok(blake3::Hasher::new().update_reader(File::open("/proc/self/exe")?)?.finalize().to_string())
}
