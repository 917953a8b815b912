//! The order that the jobs' own paths imply.
//!
//! Suppose that `top` reads the output of `count`, and its `after` does not say so. Both would
//! start at once, and on a second run `top` would find the old counts unchanged and be skipped.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use keelfs_client::Result;
use keelfs_client_core::glob::{self, Pattern};
use keelfs_compute_core::job::Job;
use keelfs_compute_core::{input_glob, input_listing};
use keelfs_job_protocol::ids::as_path;
use keelfs_proto::fail;

use super::step::WorkflowStep;
use crate::driver::Driver;

/// The same steps, in which each job also comes after those whose outputs it reads.
pub(super) fn with_implied_order(
    steps: &[WorkflowStep],
    driver: &Driver,
) -> Result<Vec<WorkflowStep>> {
    let (user, mut ordered) = (driver.client()?.user(), steps.to_vec());
    for reader in &mut ordered {
        let patterns = patterns(&reader.job, user)?;
        for writer in steps.iter().filter(|writer| writer.name != reader.name) {
            let output = driver.output_of(&writer.job)?;
            if patterns.iter().any(|pattern| overlaps(pattern, &output))
                && !reader.after.contains(&writer.name)
                && !comes_after(steps, &writer.name, &reader.name)
            {
                reader.after.push(writer.name.clone());
            }
        }
    }
    Ok(ordered)
}

/// Whether the user has put `late` after `early`, directly or not.
fn comes_after(steps: &[WorkflowStep], late: &str, early: &str) -> bool {
    let mut found = vec![late];
    let mut next = 0;
    while let Some(&name) = found.get(next) {
        let step = steps.iter().filter(|step| step.name == name);
        for before in step.flat_map(|step| &step.after) {
            if !found.contains(&before.as_str()) {
                found.push(before);
            }
        }
        next += 1;
    }
    found.contains(&early)
}

/// Refuses a job such as `wordcount /in /in/out`. Its second run would read the output of its
/// first, so that output could never be replaced.
pub(super) fn check_layout(driver: &Driver, job: &Job) -> Result<()> {
    let output = driver.output_of(job)?;
    for input in patterns(job, driver.client()?.user())? {
        if input.iter().count() <= output.iter().count() && overlaps(&input, &output) {
            fail!(
                InvalidInput,
                "the output {output:?} lies in its input {input:?}, so the next run would read it; name an \
                 output elsewhere"
            );
        }
    }
    Ok(())
}

/// The absolute paths and globs that a job reads, without braces.
fn patterns(job: &Job, user: &str) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    let jobs = std::iter::successors(Some(job), |job| job.first.as_deref());
    for typed in jobs.flat_map(|job| job.inputs.iter().chain(&job.side_inputs)) {
        let alternatives =
            glob::alternatives(input_listing::resolve(user, typed)?.as_os_str().as_bytes())?;
        all.extend(alternatives.iter().map(|bytes| as_path(bytes).into()));
    }
    Ok(all)
}

/// Whether the input names the output, something in it, or a directory through which it is read.
fn overlaps(input: &Path, output: &Path) -> bool {
    let mut patterns = input.iter().map(|name| Pattern::new(name.as_bytes()));
    output.iter().map(OsStrExt::as_bytes).all(|name| {
        // A job reads a hidden name only where its input spells that out.
        let is_hidden = input_glob::is_hidden(name);
        patterns.next().map_or(!is_hidden, |pattern| {
            pattern.matches(name) && (pattern.literal().is_some() || !is_hidden)
        })
    })
}
