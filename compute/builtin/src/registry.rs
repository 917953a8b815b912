//! Finding a built-in job's logic by name, and what the driver does for such a job at submission.

use keelfs_compute_core::job_inputs::JobInputs;
use keelfs_compute_core::logic::Logic;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::logic_name::{BuiltIn, WITH_FORMATS};
use keelfs_job_protocol::properties::{Properties, key};
use keelfs_proto::fail;

pub use crate::command::lines_per_map;
use crate::{command, count, join, sort, tera};

/// What builds the logic with this name, if that logic is built in.
pub fn definition(name: &str) -> Option<fn(&Properties) -> Result<Logic>> {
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
pub fn prepare(logic: &str, properties: &mut Properties, inputs: &mut JobInputs<'_>) -> Result<()> {
    match logic {
        "keelfs.sort" => sort::prepare(properties, inputs),
        "keelfs.join" => join::prepare(properties, inputs),
        _ => Ok(()),
    }
}

/// The logic's name as the nodes get it. A built-in job that uses file formats gets a suffix, so
/// that a node too old to know them refuses the job instead of reading its files as lines.
pub fn name_for_nodes(logic: &str, properties: &Properties) -> String {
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
pub fn check_reduces(logic: &str, reduces: u32) -> keelfs_client::Result<()> {
    match BuiltIn::named(logic) {
        Some(BuiltIn::ByCount | BuiltIn::TeraValidate) if reduces != 1 => {
            fail!(InvalidInput, "this job needs exactly one reducer")
        }
        None | Some(BuiltIn::Streaming) => Ok(()),
        Some(_) if reduces == 0 => fail!(InvalidInput, "this job needs at least one reducer"),
        Some(_) => Ok(()),
    }
}
