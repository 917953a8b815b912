//! Jobs that every node can run without a program being shipped.
//!
//! Each function returns a [`Job`] that lacks only its output, and can be tuned like any other.

mod command;
mod count;
mod join;
mod tera;

use std::path::Path;

pub use command::{Commands, streaming};
pub use count::{grep, wordcount};
pub use join::{Join, JoinStrategy};
use keelfs_proto::fail;
pub use tera::{teragen, terasort, teravalidate};

use crate::format::Lines;
use crate::properties::key;
use crate::stages::PassOn;
use crate::{Job, Logic, Properties, Result, Sampler};

pub(crate) const STREAMING: &str = "keelfs.streaming";

/// Sorts lines as bytes. The part files in a row are the sorted input.
pub fn sort(input: impl AsRef<Path>) -> Job {
    job("sort").input(input).total_order(Sampler::split(20_000, 100))
}

/// A built-in job's logic has a name that no program's is likely to have.
fn job(name: &str) -> Job {
    Job::new(&format!("keelfs.{name}")).with_default(key::NAME, name)
}

pub(crate) fn definition(name: &str) -> Option<fn(&Properties) -> Result<Logic>> {
    Some(match name.strip_prefix("keelfs.")? {
        "run" => command::shell_logic,
        "streaming" => command::streaming_logic,
        "wordcount" => count::wordcount_logic,
        "grep" => count::grep_logic,
        "by-count" => count::by_count_logic,
        "sort" => |_| Ok(Logic::new().read(Lines::as_keys()).reduce_loop(PassOn)),
        "join" => join::logic,
        "teragen" => tera::generate_logic,
        "terasort" => tera::sort_logic,
        "teravalidate" => tera::validate_logic,
        _ => return None,
    })
}

/// Fails if a built-in job with a reducer would give a wrong result with this many.
pub(crate) fn check_reduces(logic: &str, reduces: u32) -> keelfs_client::Result<()> {
    match logic.strip_prefix("keelfs.") {
        Some("by-count" | "teravalidate") if reduces != 1 => {
            fail!(InvalidInput, "this job needs exactly one reducer")
        }
        None | Some("streaming") => Ok(()),
        Some(_) if reduces == 0 => fail!(InvalidInput, "this job needs at least one reducer"),
        Some(_) => Ok(()),
    }
}

/// A property that the job's constructor has set.
fn required<T: std::str::FromStr<Err: std::fmt::Display>>(
    properties: &Properties,
    key: &str,
) -> Result<T> {
    Ok(properties.parse(key)?.ok_or_else(|| format!("the property {key} is not set"))?)
}
