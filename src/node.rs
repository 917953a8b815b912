//! `keelfs namenode` and `keelfs datanode`: the process around a node.

use std::path::Path;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{info, warn};

use crate::config::{self, DataNodeFile, NameNodeFile};
use crate::signals;

/// Runs a NameNode until it is asked to stop.
pub(crate) async fn namenode(path: &Path) -> Result<()> {
    let shutdown = prepare_process()?;
    let load = || -> Result<_> {
        let file: NameNodeFile = config::read(path)?;
        let listener = config::listen(&file.listen, file.allow_plaintext)?;
        Ok((file.into_config(&config::folder_of(path)?)?, listener))
    };
    let (config, listener) = load().with_context(|| path.display().to_string())?;
    info!(version = env!("CARGO_PKG_VERSION"), listen = %listener.local_addr()?, ?config, "starting");
    keelfs_namenode::run(config, listener, shutdown).await?;
    info!("stopped");
    Ok(())
}

/// Runs a DataNode until it is asked to stop.
pub(crate) async fn datanode(path: &Path) -> Result<()> {
    let shutdown = prepare_process()?;
    let load = || -> Result<_> {
        let file: DataNodeFile = config::read(path)?;
        let listener = config::listen(&file.listen, file.allow_plaintext)?;
        Ok((file.into_config(&config::folder_of(path)?, listener.local_addr()?)?, listener))
    };
    let (config, listener) = load().with_context(|| path.display().to_string())?;
    info!(version = env!("CARGO_PKG_VERSION"), listen = %listener.local_addr()?, ?config, "starting");
    keelfs_datanode::run(config, listener, shutdown).await?;
    info!("stopped");
    Ok(())
}

/// Returns the future that ends when the node should stop.
fn prepare_process() -> Result<impl Future<Output = ()> + Send> {
    // Tokio would carry on without the task that panicked, and the node would look well while part
    // of it is dead. A crash is a failure that the cluster knows how to handle.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        warn!(%error, "cannot raise the limit on open files");
    }

    let stop = signals::stop_requested()?;
    Ok(async {
        let signal = stop.await;
        info!(signal, "stopping");
    })
}
