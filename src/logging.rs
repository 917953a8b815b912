//! Logs go to standard error, through the filter in `KEELFS_LOG`. A node also keeps an audit log.

use std::io::{self, IsTerminal};

use anyhow::{Result, anyhow};
use tracing::Level;
use tracing_appender::non_blocking::WorkerGuard;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

/// The default filter of a node. Some libraries are turned down because they log routine events,
/// such as a peer being down, as errors.
pub(crate) const NODE: &str = "info,audit=off,openraft=off,sled=error,h2=warn";
/// The default filter of a mount. Programs that use a mount see only an errno, so the log must give
/// the cause.
pub(crate) const MOUNT: &str = "warn,keelfs=info,fuser=error";
/// The default filter of every other command, whose own output says what went wrong.
pub(crate) const COMMAND: &str = "error";

/// Installs the logger, with `default` as the filter unless `KEELFS_LOG` is set. For a node,
/// returns a guard that writes the last audit records when it is dropped.
pub(crate) fn init(default: &str, is_datanode: bool) -> Result<Option<WorkerGuard>> {
    let chosen = std::env::var("KEELFS_LOG").ok().filter(|filter| !filter.is_empty());
    let filter = EnvFilter::try_new(chosen.as_deref().unwrap_or(default))
        .map_err(|error| anyhow!("KEELFS_LOG: {error}"))?;
    let plain = fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    let (writer, guard) = (default == NODE).then(|| crate::audit::writer(is_datanode)).unzip();
    let audit = writer.map(|writer| {
        let lines =
            fmt::layer().json().flatten_event(true).with_current_span(false).with_span_list(false);
        let wanted = Targets::new().with_target(keelfs_net::audit::TARGET, Level::INFO);
        lines.with_level(false).with_target(false).with_writer(writer).with_filter(wanted)
    });
    tracing_subscriber::registry().with(plain.with_filter(filter)).with(audit).init();
    Ok(guard)
}
