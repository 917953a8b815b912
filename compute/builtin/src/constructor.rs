//! How a built-in job's constructor names its job, and how its logic reads the arguments back.

use keelfs_compute_core::job::Job;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::properties::{Properties, key};

/// Starts the description of a built-in job. Its logic is named `keelfs.NAME`, which no program's
/// logic is likely to be.
pub(crate) fn job(name: &str) -> Job {
    Job::new(&format!("keelfs.{name}")).with_default(key::NAME, name)
}

/// A property that the job's constructor has set.
pub(crate) fn required<T: std::str::FromStr<Err: std::fmt::Display>>(
    properties: &Properties,
    key: &str,
) -> Result<T> {
    Ok(properties.parse(key)?.ok_or_else(|| format!("the property {key} is not set"))?)
}
