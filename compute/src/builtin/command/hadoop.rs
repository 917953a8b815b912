//! The logic of a Hadoop Streaming job, from its properties.

use super::key_fields::KeyFields;
use super::lines::{Feed, Fields};
use super::stage::{Program, Stage};
use super::{COMBINER, MAPPER, REDUCER};
use crate::error::fatal;
use crate::format::{FixedLength, Lines, Text};
use crate::tuning::within;
use crate::{Logic, Properties, Result};

pub(super) const INPUT_FORMAT: &str = "command.input.format";
pub(super) const PARTITIONER: &str = "command.partitioner";

/// The last part of a Hadoop class's name, which may be given alone.
pub(super) fn class(name: &str) -> &str {
    let is_hadoops = name.trim().starts_with("org.apache.hadoop.");
    if is_hadoops { name.trim().rsplit('.').next().unwrap_or_default() } else { name.trim() }
}

pub(crate) fn logic(properties: &Properties) -> Result<Logic> {
    let p = properties;
    let map_fields =
        fields(p, "stream.map.output.field.separator", "stream.num.map.output.key.fields")?;
    let reduce_fields =
        fields(p, "stream.reduce.output.field.separator", "stream.num.reduce.output.key.fields")?;
    let pairs = Feed::Pair(separator(p, "stream.reduce.input.field.separator")?);
    let output = p.get("mapreduce.output.textoutputformat.separator").unwrap_or("\t");

    let mut logic = order(input(p, &map_fields)?, p)?.write(Text::separated_by(output));
    if let Some(program) = program(p, COMBINER)? {
        logic = logic.combine_loop(Stage {
            program: Some(program),
            feed: pairs.clone(),
            fields: map_fields,
        });
    }
    if let Some(program) = program(p, REDUCER)? {
        logic =
            logic.reduce_loop(Stage { program: Some(program), feed: pairs, fields: reduce_fields });
    }
    Ok(logic)
}

/// The input format and the mapper.
fn input(p: &Properties, fields: &Fields) -> Result<Logic> {
    let delimiter = p.get("textinputformat.record.delimiter").unwrap_or_default();
    let (format, program) =
        (p.get(INPUT_FORMAT).map_or("TextInputFormat", class), program(p, MAPPER)?);
    let is_text = format == "TextInputFormat";
    let logic = match format {
        "TextInputFormat" => Logic::new().read(Lines::new().delimiter(delimiter)),
        "KeyValueTextInputFormat" => {
            let separator =
                separator(p, "mapreduce.input.keyvaluelinerecordreader.key.value.separator")?;
            Logic::new().read(Lines::key_value(separator).delimiter(delimiter))
        }
        "FixedLengthInputFormat" => {
            let length = super::super::required(p, "fixedlengthinputformat.record.length")?;
            Logic::new().read(FixedLength::new(0, length))
        }
        other => fatal!("the input format {other} is not supported"),
    };
    let separator = separator(p, "stream.map.input.field.separator")?;
    let feed = match p.flag("stream.map.input.ignoreKey", is_text)? {
        true => Feed::Value,
        false if format == "KeyValueTextInputFormat" => Feed::Pair(separator),
        false => Feed::OffsetAndValue(separator),
    };
    let is_identity = program.is_none() && matches!(feed, Feed::Pair(_));
    Ok(if is_identity {
        logic
    } else {
        logic.map_loop(Stage { program, feed, fields: fields.clone() })
    })
}

/// The partitioner and the sort order.
fn order(mut logic: Logic, p: &Properties) -> Result<Logic> {
    let key_fields = |key: &str, options: Option<String>| -> Result<KeyFields> {
        let options = options.as_deref().or(p.get(key)).unwrap_or_default();
        let separator = separator(p, "mapreduce.map.output.key.field.separator")?;
        Ok(KeyFields::parse(options, separator).map_err(|error| format!("{key}: {error}"))?)
    };
    match p.get(PARTITIONER).map(class) {
        None | Some("HashPartitioner") => {}
        Some("KeyFieldBasedPartitioner") => {
            let first = p.parse::<u32>("num.key.fields.for.partition")?.filter(|count| *count > 0);
            let options = first.map(|count| format!("-k1,{count}"));
            logic =
                logic.partition(key_fields("mapreduce.partition.keypartitioner.options", options)?);
        }
        Some(other) => fatal!("the partitioner {other} is not supported"),
    }
    match p.get("mapreduce.job.output.key.comparator.class").map(class) {
        None => Ok(logic),
        Some("KeyFieldBasedComparator") => {
            Ok(logic.sort(key_fields("mapreduce.partition.keycomparator.options", None)?))
        }
        Some(other) => fatal!("the comparator {other} is not supported"),
    }
}

fn separator(p: &Properties, key: &str) -> Result<Vec<u8>> {
    match p.get(key).unwrap_or("\t") {
        "" => fatal!("{key}: a separator cannot be empty"),
        separator => Ok(separator.into()),
    }
}

fn fields(p: &Properties, separator_key: &str, count_key: &str) -> Result<Fields> {
    Ok(Fields::hadoop(
        separator(p, separator_key)?,
        within(p, count_key, 1..=100_000)?.unwrap_or(1),
    ))
}

/// `None` is the identity.
fn program(p: &Properties, key: &str) -> Result<Option<Program>> {
    let Some(line) = p.get(key) else { return Ok(None) };
    match class(line) {
        "IdentityMapper" | "IdentityReducer" => Ok(None),
        name if name != line.trim() || name == "aggregate" => {
            fatal!("{line} is a Java class, which is not supported; give a command")
        }
        _ => Ok(Some(Program::Words(words(line)?))),
    }
}

/// Splits a command as Hadoop does: at spaces, except within a word that starts with a quote.
fn words(line: &str) -> Result<Vec<String>> {
    let (mut words, mut rest) = (Vec::new(), line.trim_matches(' '));
    while let Some(first) = rest.chars().next() {
        let (text, end) =
            if matches!(first, '"' | '\'') { (&rest[1..], first) } else { (rest, ' ') };
        let (word, after) = text.split_once(end).unwrap_or((text, ""));
        words.push(word.to_owned());
        rest = after.trim_start_matches(' ');
    }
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
        assert_eq!(
            words(r#" awk  '{print $1}' "a 'b'" c|d '' "#).unwrap(),
            ["awk", "{print $1}", "a 'b'", "c|d", ""]
        );
    }
}
