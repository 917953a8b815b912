//! `keelfs job logs`: what a job's attempts wrote to standard error. Control characters are escaped
//! on a terminal, and passed through to a pipe or a file.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use keelfs_compute::Driver;
use keelfs_driver::queries::attempt_logs;
use keelfs_job_protocol::logs::AttemptLog;
use keelfs_proto::text::printable;
use serde_json::{Value, json};

use super::args::JobArgs;
use crate::output::{printable_lines, say};

pub(super) fn show(driver: &Driver, job: &JobArgs, like: &str) -> Result<()> {
    let logs = attempt_logs(driver, &job.id, like)?;
    ensure!(like.is_empty() || !logs.is_empty(), "the job has no attempt like {like:?}");
    if job.format.json {
        let entry = |AttemptLog { attempt, text, state, note }: &AttemptLog| json!({ "attempt": attempt, "log": String::from_utf8_lossy(text), "state": state, "note": note });
        return Ok(say!("{:#}", Value::from_iter(logs.iter().map(entry)))?);
    } else if logs.is_empty() {
        eprintln!("No task has written anything to standard error.");
    }
    let mut out = io::stdout().lock();
    for AttemptLog { attempt, text, note, .. } in logs {
        writeln!(out, "== {attempt}")?;
        if let Some(note) = note {
            writeln!(out, "[{}]", printable(note))?;
        }
        if !text.is_empty() {
            match out.is_terminal() {
                true => {
                    out.write_all(printable_lines(&String::from_utf8_lossy(&text)).as_bytes())?
                }
                false => out.write_all(text.strip_suffix(b"\n").unwrap_or(&text))?,
            }
            writeln!(out)?;
        }
    }
    Ok(())
}
