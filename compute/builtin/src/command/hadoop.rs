//! The logic of a Hadoop Streaming job, from its properties.

use keelfs_compute_core::logic::Logic;
use keelfs_formats::input::{Consumer, FixedLength, Lines, TextSequence};
use keelfs_formats::output::Text;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::properties::{Properties, command_key as key};
use keelfs_job_protocol::read_options::ReadOptions;
use keelfs_job_protocol::tuning::within;

use super::key_fields::KeyFields;
use super::lines::{InputLineFormat, OutputSplitter};
use super::program::CommandLine;
use super::stage::CommandStage;
use super::{COMBINER, MAPPER, REDUCER};
use crate::constructor::required;

pub(crate) const INPUT_FORMAT: &str = "command.input.format";
pub(super) const PARTITIONER: &str = "command.partitioner";

/// The last part of a Hadoop class's name, which may be given alone.
pub(super) fn class(name: &str) -> &str {
    let is_hadoops = name.trim().starts_with("org.apache.hadoop.");
    if is_hadoops { name.trim().rsplit('.').next().unwrap_or_default() } else { name.trim() }
}

pub(crate) fn logic(properties: &Properties) -> Result<Logic> {
    let p = properties;
    let map_fields = fields(p, key::MAP_OUTPUT_SEPARATOR, key::MAP_KEY_FIELDS)?;
    let reduce_fields = fields(p, key::REDUCE_OUTPUT_SEPARATOR, key::REDUCE_KEY_FIELDS)?;
    let pairs = InputLineFormat::Pair(separator(p, key::REDUCE_INPUT_SEPARATOR));
    let output = separator(p, key::OUTPUT_SEPARATOR);

    let mut logic = order(input(p, &map_fields)?, p)?.write(Text::separated_by(output));
    if let Some(program) = program(p, COMBINER)? {
        logic = logic.combine_loop(CommandStage {
            program: Some(program),
            feed: pairs.clone(),
            fields: reduce_fields.clone(),
            needs_records: true,
            is_mapper: false,
        });
    }
    if let Some(program) = program(p, REDUCER)? {
        logic = logic.reduce_loop(CommandStage {
            program: Some(program),
            feed: pairs,
            fields: reduce_fields,
            needs_records: true,
            is_mapper: false,
        });
    }
    Ok(logic)
}

fn input_format(p: &Properties) -> &str {
    p.get(INPUT_FORMAT).map_or("TextInputFormat", class)
}

/// How many lines each map gets, if the job is cut by lines. mrjob does that to a list of files.
pub fn lines_per_map(p: &Properties) -> keelfs_client::Result<Option<u64>> {
    let count = within(p, key::LINES_PER_MAP, 1..=u64::from(u32::MAX))?.unwrap_or(1);
    Ok((input_format(p) == "NLineInputFormat").then_some(count))
}

/// Builds the logic's input format and its mapper.
fn input(p: &Properties, fields: &OutputSplitter) -> Result<Logic> {
    let (format, program, options) = (input_format(p), program(p, MAPPER)?, ReadOptions::of(p)?);
    let (logic, has_keys) = match format {
        "TextInputFormat" | "CombineTextInputFormat" => {
            (Logic::new().detect(p, Consumer::Command)?, false)
        }
        "NLineInputFormat" if options.delimiter.is_some() => {
            fatal!("NLineInputFormat takes no record delimiter")
        }
        "NLineInputFormat" => (Logic::new().read(Lines::new()), false),
        "KeyValueTextInputFormat" => {
            let lines = Lines::key_value(separator(p, key::KEY_VALUE_SEPARATOR));
            (Logic::new().read(lines.with(&options)), true)
        }
        "SequenceFileInputFormat"
        | "SequenceFileAsTextInputFormat"
        | "CombineSequenceFileInputFormat" => {
            (Logic::new().read(TextSequence(format.into())), true)
        }
        "FixedLengthInputFormat" => {
            let length = required(p, key::RECORD_LENGTH)?;
            (Logic::new().read(FixedLength::new(0, length)), false)
        }
        other => fatal!("the input format {other} is not supported"),
    };
    let separator = separator(p, key::MAP_INPUT_SEPARATOR);
    let feed = match p.flag(key::IGNORE_KEY, format == "TextInputFormat")? {
        true => InputLineFormat::Value,
        false if has_keys => InputLineFormat::Pair(separator),
        false => InputLineFormat::OffsetAndValue(separator),
    };
    let is_identity = program.is_none() && matches!(feed, InputLineFormat::Pair(_));
    Ok(if is_identity {
        logic
    } else {
        logic.map_loop(CommandStage {
            program,
            feed,
            fields: fields.clone(),
            needs_records: false,
            is_mapper: true,
        })
    })
}

/// Sets the logic's partitioner and its sort order.
fn order(mut logic: Logic, p: &Properties) -> Result<Logic> {
    let key_fields = |key: &str, options: Option<String>| -> Result<KeyFields> {
        let options = options.as_deref().or(p.get(key)).unwrap_or_default();
        let separator = separator(p, key::KEY_FIELD_SEPARATOR);
        Ok(KeyFields::parse(options, separator).map_err(|error| format!("{key}: {error}"))?)
    };
    match p.get(PARTITIONER).map(class) {
        None | Some("HashPartitioner") => {}
        Some("KeyFieldBasedPartitioner") => {
            let first = p.parse::<u32>(key::PARTITION_FIELDS)?.filter(|count| *count > 0);
            let options = first.map(|count| format!("-k1,{count}"));
            logic = logic.partition(key_fields(key::PARTITIONER_OPTIONS, options)?);
        }
        Some(other) => fatal!("the partitioner {other} is not supported"),
    }
    match p.get(key::COMPARATOR).map(class) {
        None => Ok(logic),
        Some("KeyFieldBasedComparator") => {
            Ok(logic.sort(key_fields(key::COMPARATOR_OPTIONS, None)?))
        }
        Some(other) => fatal!("the comparator {other} is not supported"),
    }
}

/// The separator in the property `key`. As in Hadoop, an empty one means the default, a tab.
fn separator(p: &Properties, key: &str) -> Vec<u8> {
    p.get(key).filter(|separator| !separator.is_empty()).unwrap_or("\t").into()
}

fn fields(p: &Properties, separator_key: &str, count_key: &str) -> Result<OutputSplitter> {
    Ok(OutputSplitter::hadoop(
        separator(p, separator_key),
        within(p, count_key, 0..=100_000)?.unwrap_or(1).max(1),
    ))
}

/// The command in the property `key`, or `None` for a stage that passes its records on unchanged.
fn program(p: &Properties, key: &str) -> Result<Option<CommandLine>> {
    let Some(line) = p.get(key) else { return Ok(None) };
    match class(line) {
        "IdentityMapper" | "IdentityReducer" => Ok(None),
        name if name != line.trim() || name == "aggregate" => {
            fatal!("{line} is a Java class, which is not supported; give a command")
        }
        _ => Ok(Some(CommandLine::Words(words(line)?))),
    }
}

/// Splits a command as Hadoop does. A space or a quote ends a word, even within one, a quoted word
/// runs to the same quote, and empty words are dropped.
fn words(line: &str) -> Result<Vec<String>> {
    let (mut words, mut quote) = (vec![String::new()], None);
    for character in line.chars() {
        match (quote, character) {
            (None, ' ') => {}
            (None, '"' | '\'') => quote = Some(character),
            (Some(open), _) if character == open => quote = None,
            _ => {
                words.last_mut().expect("there is always one").push(character);
                continue;
            }
        }
        words.push(String::new());
    }
    words.retain(|word| !word.is_empty());
    if words.is_empty() {
        fatal!("a command is empty");
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_split_without_a_shell() {
        let words = words(r#" awk  -F',' '{print $1}' "a 'b'" c|d '' it's"#).unwrap();
        assert_eq!(words, ["awk", "-F", ",", "{print $1}", "a 'b'", "c|d", "it", "s"]);
    }
}
