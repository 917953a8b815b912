//! Process-wide setup for a node of either role: panics, the limit on open files, and signals.

use anyhow::Result;
use keelfs_proto::{Error, ErrorKind};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use crate::config::{self, ProcessConfig};
use crate::signals;

/// Makes any panic abort the process, and raises the limit on open files. Returns a future that
/// completes when a signal asks the node to stop.
pub(crate) fn prepare() -> Result<impl Future<Output = ()> + Send> {
    // Tokio would carry on without the task that panicked, and the node would look well while part
    // of it is dead. A crash is a failure that the cluster knows how to handle.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    raise_open_files_limit();
    let stop = signals::stop_requested()?;
    Ok(async {
        let signal = stop.await;
        info!(signal, "stopping");
    })
}

pub(crate) fn raise_open_files_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        warn!(%error, "cannot raise the limit on open files");
    }
}

/// Keeps the node's credentials and their files in step. A key rotation is written to the secret's
/// file, and SIGHUP calls `load` to read the secret and the certificates again.
pub(crate) fn manage_credentials(
    process_config: &ProcessConfig,
    load: impl Fn() -> Result<ProcessConfig> + Send + 'static,
) -> Result<()> {
    let (secret, transport, file) = (
        process_config.secret.clone(),
        process_config.transport.clone(),
        process_config.secret_file.clone(),
    );
    secret.persist_with(Box::new(move |text| {
        config::write_private(&file, text)
            .map_err(|error| std::io::Error::other(format!("{error:#}")))
    }));
    let mut hang_up = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hang_up.recv().await.is_some() {
            let reload = || {
                let new = load()
                    .map_err(|error| Error::new(ErrorKind::InvalidInput, format!("{error:#}")))?;
                transport.renew(&new.transport);
                Ok(new.secret)
            };
            match tokio::task::block_in_place(|| secret.replace_keys(reload)) {
                Ok(()) => info!("the secret and the certificates have been read again"),
                Err(error) => warn!(%error, "keeping the secret and the certificates as they were"),
            }
        }
    });
    Ok(())
}
