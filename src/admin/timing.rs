//! How often commands that wait ask and speak, and how their arguments give a length of time.

use std::time::Duration;

use anyhow::{Result, ensure};

/// How often a command that waits asks again.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often such a command says what it is waiting for.
pub(super) const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// Parses an argument such as `30m` or `2days`.
pub(super) fn duration(text: &str) -> Result<Duration> {
    // The parser takes `30M` for months, and its writer may well mean minutes.
    let mut units = text.split(|c: char| !c.is_alphabetic());
    ensure!(!units.any(|unit| unit == "M"), "write `m` for minutes or `months` for months");
    let duration = humantime::parse_duration(text)?;
    ensure!(duration >= Duration::from_secs(1), "the least is 1s");
    Ok(duration)
}
