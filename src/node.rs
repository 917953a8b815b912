//! `keelfs namenode` and `keelfs datanode`: the process around a node.

use std::path::Path;

use anyhow::{Context, Result};
use keelfs_compute::host::{Runner, Scheduler};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{info, warn};

use crate::config::{self, DataNodeFile, NameNodeFile};
use crate::{compactor, signals};

/// Runs a NameNode until it is asked to stop.
pub(crate) async fn namenode(path: &Path) -> Result<()> {
    let shutdown = prepare_process()?;
    let load = || -> Result<_> {
        let file: NameNodeFile = config::read(path)?;
        let listener = config::listen(&file.listen, file.allow_plaintext)?;
        let settings = file.settings.clone();
        Ok((file.into_config(&config::folder_of(path)?)?, listener, settings))
    };
    let (config, listener, settings) = load().with_context(|| path.display().to_string())?;
    info!(version = env!("CARGO_PKG_VERSION"), listen = %listener.local_addr()?, ?config, "starting");

    let (leading, led) = tokio::sync::watch::channel(None);
    // The scheduler works only while this node leads, so that is the one to ask first.
    let mut namenodes: Vec<_> = config.members.values().cloned().collect();
    namenodes.sort_by_key(|address| *address != config.members[&config.id]);
    // It calls for clients that could be anywhere, so no DataNode is nearer than another.
    let cluster =
        keelfs_client::Config::new(&namenodes, "").with_host("").with_location("/elsewhere");
    let divert = settings.hadoop(cluster, &config.secret).into_divert();
    let scheduler = Scheduler::new(namenodes, config.secret.clone(), settings.scheduler(), led);
    let hosted = keelfs_namenode::Hosted { routes: scheduler.routes(), divert, leading };
    tokio::spawn(async move { scheduler.run().await });
    keelfs_namenode::run(config, listener, hosted, Box::pin(shutdown)).await?;
    info!("stopped");
    Ok(())
}

/// Runs a DataNode until it is asked to stop.
pub(crate) async fn datanode(path: &Path) -> Result<()> {
    let shutdown = prepare_process()?;
    let load = || -> Result<_> {
        let (mut file, folder): (DataNodeFile, _) = (config::read(path)?, config::folder_of(path)?);
        let listener = config::listen(&file.listen, file.allow_plaintext)?;
        file.settings.anchor(&folder)?;
        file.settings.check_health_script()?;
        let settings = file.settings.clone();
        Ok((file.into_config(&folder, listener.local_addr()?)?, listener, settings))
    };
    let (config, listener, settings) = load().with_context(|| path.display().to_string())?;
    info!(version = env!("CARGO_PKG_VERSION"), listen = %listener.local_addr()?, ?config, "starting");

    let (opened, is_open) = tokio::sync::oneshot::channel();
    let cluster = keelfs_client::Config::new(&config.namenodes, "");
    let roster = keelfs_client::internal::roster(&cluster);
    let running = settings.runner(&config, cluster.clone());
    let (slots, runner) = (running.slots, Runner::new(running));
    let server = runner.clone();
    let mut beside = cluster.with_host(&config.host);
    if let Some(location) = &config.location {
        beside = beside.with_location(location.to_string());
    }
    let hosted = keelfs_datanode::Hosted {
        serve: Box::new(move |input| server.serve(input)),
        guest: Box::new(settings.hadoop(beside.clone(), &config.secret)),
        opened,
        roster,
    };
    tokio::spawn(async move {
        if is_open.await.is_ok() && slots > 0 {
            runner.run().await;
        }
    });
    if settings.compaction_rate() > 0 {
        tokio::spawn(compactor::run(config.clone(), beside, settings.compaction_rate()));
    }
    keelfs_datanode::run(config, listener, hosted, Box::pin(shutdown)).await?;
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
