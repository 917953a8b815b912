//! The demo's job: a word count over the text files of its tree.

use std::io::BufRead;
use std::path::PathBuf;

use anyhow::Result;
use keelfs_client::Config;
use keelfs_compute::{Job, Program, builtin};

use crate::output::{count, say, size};

const OUTPUT: &str = "/counts";
const SHOWN: usize = 5;

/// Runs the job and prints its results. This blocks the calling thread.
pub(super) fn show(config: Config, files: Vec<PathBuf>) -> Result<()> {
    let Some((first, others)) = files.split_first() else {
        return Ok(say!("   The tree has no text.")?);
    };
    let driver = Program::new().driver(config).quiet(true);
    let job = others.iter().fold(builtin::wordcount(first), Job::input).reducers(1);
    let status = driver.run(&job.output(OUTPUT))?;

    let (mut words, mut commonest) = (0, vec![(0, String::new()); SHOWN]);
    for line in
        std::io::BufReader::new(driver.client()?.open(format!("{OUTPUT}/part-00000"))?).split(b'\n')
    {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        let (word, times) = line.split_once('\t').unwrap_or_default();
        let times: u64 = times.parse()?;
        words += times;
        if times > commonest[0].0 && word.chars().all(char::is_alphabetic) {
            commonest[0] = (times, word.into());
            commonest.sort();
        }
    }
    let bytes = size(status.counter("KeelFS", "input bytes") as u64);
    let (files, maps) = (count(files.len() as u64, "file"), count(status.maps.total.into(), "map"));
    say!(
        "   {} in {files} of {bytes}, by {maps} in {:.2?}.",
        count(words, "word"),
        status.elapsed
    )?;
    let commonest =
        commonest.into_iter().rev().filter(|(times, _)| *times > 0).map(|(_, word)| word);
    say!("   The commonest: {}.", commonest.collect::<Vec<_>>().join(", "))?;
    let (node, rack) = status.locality().unwrap_or_default();
    let (node, rack) = (node * 100.0, rack * 100.0);
    Ok(say!("   Read on the task's own node: {node:.1}%. Elsewhere in its rack: {rack:.1}%.")?)
}
