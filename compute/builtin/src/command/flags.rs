//! Hadoop Streaming's command line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use keelfs_compute_core::generic_options::{assignment, take_generic, value_of};
use keelfs_compute_core::job::Job;
use keelfs_job_protocol::error::{Result, typed};
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::properties::key;

use super::environment::VARIABLE;
use super::hadoop::{INPUT_FORMAT, PARTITIONER, class};
use super::{COMBINER, MAPPER, REDUCER};
use crate::constructor::job;

/// The job that `hadoop jar hadoop-streaming.jar` would run for these arguments, output included.
/// An option that is not supported is an error.
pub fn streaming(
    arguments: impl IntoIterator<Item = impl Into<OsString>>,
) -> keelfs_client::Result<Job> {
    parse(&mut arguments.into_iter().map(Into::into)).map_err(typed)
}

fn parse(words: &mut dyn Iterator<Item = OsString>) -> Result<Job> {
    let (mut job, mut reduces) = (
        job("streaming")
            .with_default(key::REDUCES, 1)
            .with_default(key::MAPS, 2)
            .with_default(key::COMBINE_FILES, false),
        None,
    );
    // Set after an option that takes any number of values, such as `-input`. It adds a further
    // value to the job.
    let mut list: Option<fn(Job, &OsStr) -> Job> = None;
    while let Some(word) = words.next() {
        let flag =
            word.to_str().and_then(|word| word.strip_prefix("--").or(word.strip_prefix('-')));
        let mut value = || value_of(&word, words);
        let mut text =
            || Result::<_>::Ok(value()?.into_string().map_err(|v| format!("{v:?} is not UTF-8"))?);
        job = match (flag, list.take()) {
            (None, Some(add)) => list.insert(add)(job, &word),
            (None, None) => fatal!("{word:?} follows no option; does a command need quotes?"),
            (Some("input"), _) => list.insert(inputs)(job, &value()?),
            (Some("file" | "cacheFile"), _) => {
                list.insert(|job, file| job.file(file))(job, &value()?)
            }
            (Some("cacheArchive"), _) => job.archive(value()?),
            (Some("output"), _) => job.output(value()?),
            (Some("mapper"), _) => job.set(MAPPER, text()?),
            (Some("combiner"), _) => job.set(COMBINER, text()?),
            (Some("reducer"), _) => job.set(REDUCER, text()?),
            (Some("inputformat"), _) => job.set(INPUT_FORMAT, text()?),
            (Some("partitioner"), _) => job.set(PARTITIONER, text()?),
            (Some("lazyOutput"), _) => job.set(key::LAZY_OUTPUT, true),
            (Some("numReduceTasks"), _) => {
                reduces = Some(text()?);
                job
            }
            (Some("outputformat"), _) => match class(&text()?) {
                "TextOutputFormat" => job,
                other => fatal!("the output format {other} is not supported"),
            },
            (Some(flag @ ("cmdenv" | "jobconf")), _) => {
                let (pair, prefix) = (value()?, if flag == "cmdenv" { VARIABLE } else { "" });
                let (name, value) = assignment(&pair)?;
                job.set(&format!("{prefix}{name}"), value)
            }
            _ if take_generic(&mut job, &word, words)? => job,
            _ => fatal!("the option {} is not supported", word.display()),
        };
    }
    if job.inputs.is_empty() || job.output.is_none() {
        fatal!("a Streaming job needs -input and -output");
    }
    if job.properties.get(INPUT_FORMAT).is_some_and(|format| class(format).starts_with("Combine")) {
        job = job.with_default(key::COMBINE_FILES, true);
    }
    let is_map_only = job.properties.get(REDUCER) == Some("NONE");
    let reduces = if is_map_only { Some("0".into()) } else { reduces };
    Ok(reduces.into_iter().fold(job, |job, count| job.set(key::REDUCES, count)))
}

/// Adds each path of `list` as an input. Commas separate the paths, except within braces.
fn inputs(job: Job, list: &OsStr) -> Job {
    let mut depth = 0;
    let separates = |byte: &u8| {
        depth += i32::from(*byte == b'{') - i32::from(*byte == b'}');
        *byte == b',' && depth == 0
    };
    list.as_bytes().split(separates).fold(job, |job, path| job.input(OsStr::from_bytes(path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(line: &str) -> keelfs_client::Result<Job> {
        streaming(line.split(' '))
    }

    #[test]
    fn hadoops_spellings_are_understood() {
        let line = "-Dmapred.reduce.tasks=5 -files a,b#c -input x,y{1,2} z -output o -file d e -reducer NONE";
        let job = job(line).unwrap();
        assert_eq!(job.inputs, ["x", "y{1,2}", "z"].map(std::path::PathBuf::from));
        assert_eq!((job.shipments.len(), job.properties.get(key::REDUCES)), (4, Some("0")));
    }

    #[test]
    fn what_is_not_supported_is_refused_by_name() {
        for option in
            ["-libjars a.jar", "-inputreader X", "-io typedbytes", "-mapdebug d", "-frob", "stray"]
        {
            let message = job(&format!("-input i -output o {option}")).unwrap_err().to_string();
            assert!(message.contains(option.split(' ').next().unwrap()), "{message}");
        }
    }
}
