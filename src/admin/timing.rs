//! The intervals of commands that wait, and the parser of their duration arguments.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// How often a waiting command polls the cluster.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often a waiting command prints what it is waiting for.
pub(super) const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// Parses an argument such as `30m` or `2days`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration> {
    // `humantime` reads `30M` as 30 months, but the user may well mean minutes.
    let mut units = text.split(|c: char| !c.is_alphabetic());
    ensure!(!units.any(|unit| unit == "M"), "write `m` for minutes or `months` for months");
    let duration = humantime::parse_duration(text).context("write a time such as 30m, 1h or 2d")?;
    ensure!(duration >= Duration::from_secs(1), "the least is 1s");
    Ok(duration)
}
