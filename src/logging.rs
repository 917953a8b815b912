//! Logs go to standard error, through the filter in `KEELFS_LOG`.

use std::io::{self, IsTerminal};

use anyhow::{Result, anyhow};
use tracing_subscriber::EnvFilter;

/// The filter of a node. Its libraries report routine events, such as a peer being down, loudly.
pub(crate) const NODE: &str = "info,openraft=off,sled=error,h2=warn";
/// The filter of a mount, whose programs learn only an error's number.
pub(crate) const MOUNT: &str = "warn,keelfs=info,fuser=error";
/// The filter of every other command, whose own output says what went wrong.
pub(crate) const COMMAND: &str = "error";

pub(crate) fn init(default: &str) -> Result<()> {
    let chosen = std::env::var("KEELFS_LOG").ok().filter(|filter| !filter.is_empty());
    let filter = EnvFilter::try_new(chosen.as_deref().unwrap_or(default))
        .map_err(|error| anyhow!("KEELFS_LOG: {error}"))?;
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .init();
    Ok(())
}
