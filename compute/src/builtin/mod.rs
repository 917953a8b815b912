//! Jobs that every node can run without a program being shipped.
//!
//! Each function returns a [`Job`] that lacks only its output, and can be tuned like any other.

mod command;
mod count;
mod join;
mod keys;
mod sort;
mod tables;
mod tera;

pub(crate) use command::lines_per_map;
pub use command::{Commands, streaming};
pub use count::{grep, wordcount};
pub use join::{Join, JoinStrategy};
use keelfs_proto::fail;
pub use sort::{sort, sort_by, top};
pub use tera::{teragen, terasort, teravalidate};

use crate::driver::JobInputs;
use crate::logic_name::{BuiltIn, WITH_FORMATS};
use crate::properties::key;
use crate::{Job, Logic, Properties, Result};

/// A built-in job's logic has a name that no program's is likely to have.
fn job(name: &str) -> Job {
    Job::new(&format!("keelfs.{name}")).with_default(key::NAME, name)
}

pub(crate) fn definition(name: &str) -> Option<fn(&Properties) -> Result<Logic>> {
    Some(match BuiltIn::named(name)? {
        BuiltIn::Run => command::shell_logic,
        BuiltIn::Streaming => command::streaming_logic,
        BuiltIn::WordCount => count::wordcount_logic,
        BuiltIn::Grep => count::grep_logic,
        BuiltIn::ByCount => count::by_count_logic,
        BuiltIn::Sort => sort::logic,
        BuiltIn::Join => join::logic,
        BuiltIn::TeraGen => tera::generate_logic,
        BuiltIn::TeraSort => tera::sort_logic,
        BuiltIn::TeraValidate => tera::validate_logic,
    })
}

/// Lets a built-in job look at its input files, and record what its tasks must agree on.
pub(crate) fn prepare(
    logic: &str,
    properties: &mut Properties,
    inputs: &mut JobInputs<'_>,
) -> Result<()> {
    match logic {
        "keelfs.sort" => sort::prepare(properties, inputs),
        "keelfs.join" => join::prepare(properties, inputs),
        _ => Ok(()),
    }
}

pub(crate) fn name_for_nodes(logic: &str, properties: &Properties) -> String {
    use key::*;
    let keys = [
        FORMAT,
        HEADER,
        SEPARATOR,
        QUOTES,
        COLUMNS,
        RECORD_DELIMITER,
        OUTPUT_FORMAT,
        sort::TABLE,
        sort::LIMIT,
    ];
    let uses_formats = logic == "keelfs.join"
        || keys.iter().chain(&[command::INPUT_FORMAT]).any(|key| properties.get(key).is_some());
    format!(
        "{logic}{}",
        if uses_formats && definition(logic).is_some() { WITH_FORMATS } else { "" }
    )
}

/// Fails if a built-in job with a reducer would give a wrong result with this many.
pub(crate) fn check_reduces(logic: &str, reduces: u32) -> keelfs_client::Result<()> {
    match BuiltIn::named(logic) {
        Some(BuiltIn::ByCount | BuiltIn::TeraValidate) if reduces != 1 => {
            fail!(InvalidInput, "this job needs exactly one reducer")
        }
        None | Some(BuiltIn::Streaming) => Ok(()),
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
