//! `keelfs namenode` and `keelfs datanode`: the wiring of a node and the services in its process.
//!
//! A NameNode's process also runs the job scheduler, the trash emptier, the web console and
//! Hadoop's protocols. A DataNode's also runs a task runner, a compactor and Hadoop's protocols.
//! The node crates know none of these: each takes them as `HostedServices`, and hands over the
//! connections on its port that speak another protocol.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use keelfs_client_core::config::{member_list, with_transport};
use keelfs_datanode::{Input, ProtocolHandler};
use keelfs_net::transport::{Incoming, Protocol};
use keelfs_runner::Runner;
use keelfs_scheduler::Scheduler;
use tracing::info;

use crate::config::{self, DataNodeFile, NameNodeFile, ProcessConfig};
use crate::web::{self, HttpServer};
use crate::{audit, compactor, console, process};

/// Runs a NameNode until it is asked to stop.
pub(crate) async fn namenode(path: &Path) -> Result<()> {
    let shutdown = process::prepare()?;
    let (file, folder) = (path.to_owned(), config::folder_of(path)?);
    let load = move || config::read::<NameNodeFile>(&file)?.into_config(&folder);
    let named = || path.display().to_string();
    let (config, process_config) = load().with_context(named)?;
    let port = process_config.port(
        config::listen(&process_config.listen, process_config.may_leave_machine())
            .with_context(named)?,
    );
    info!(version = env!("CARGO_PKG_VERSION"), listen = %port.listener.local_addr()?, ?config, "starting");
    audit::write_to(&config.dir, process_config.settings.audit_log_size());
    process::manage_credentials(&process_config, move || Ok(load()?.1))?;

    let ((leading, leadership), (opened, is_open)) =
        (tokio::sync::watch::channel(None), tokio::sync::oneshot::channel());
    // The scheduler works only while this node is the leader, so its client asks this node first.
    let mut namenodes: Vec<_> = config.members.values().cloned().collect();
    namenodes.sort_by_key(|address| *address != process_config.address);
    // This client acts for users who could be anywhere. Its location matches no DataNode, so block
    // placement does not favour the nodes near this NameNode.
    let cluster =
        keelfs_client::Config::new(&namenodes, "").with_host("").with_location("/elsewhere");
    let cluster = with_transport(cluster, process_config.transport.clone());
    let scheduler = Scheduler::new(
        cluster.clone(),
        process_config.secret.clone(),
        process_config.settings.scheduler(),
        leadership.clone(),
    );
    let emptier = keelfs_maintenance::TrashEmptier {
        cluster: cluster.clone(),
        secret: process_config.secret.clone(),
        lifetime: config.trash_lifetime,
        trusts_names: process_config.settings.trusts_names(),
    };
    tokio::spawn(emptier.run(leadership));

    let (hadoop, routes) = (
        process_config.settings.hadoop(cluster.clone(), &process_config.secret),
        scheduler.routes(),
    );
    let (web, reported_scheduler) = (HttpServer::new(&process_config, &port), scheduler.clone());
    let (served, webhdfs) = (web.clone(), hadoop.namenode_web());
    tokio::spawn(async move {
        let Ok(handle): Result<keelfs_namenode::NameNodeHandle, _> = is_open.await else { return };
        let pages = console::routes(handle.clone(), cluster, process_config.secret);
        served.open(
            web::NodeHandle::NameNode(handle, reported_scheduler),
            pages.fallback_service(webhdfs),
        );
    });
    let divert =
        Box::new(
            move |handle: &keelfs_namenode::NameNodeHandle, incoming: Incoming| match incoming
                .protocol
            {
                Protocol::Http => web.spawn(incoming),
                _ => hadoop.spawn_namenode_ipc(handle.clone(), incoming),
            },
        );
    tokio::spawn(async move { scheduler.run().await });
    let hosted = keelfs_namenode::HostedServices { routes, divert, leading, opened };
    keelfs_namenode::run(config, port, hosted, Box::pin(shutdown)).await?;
    info!("stopped");
    Ok(())
}

/// Runs a DataNode until it is asked to stop.
pub(crate) async fn datanode(path: &Path) -> Result<()> {
    let shutdown = process::prepare()?;
    let (file, folder) = (path.to_owned(), config::folder_of(path)?);
    let load = || -> Result<_> {
        let file: DataNodeFile = config::read(path)?;
        let listener = config::listen(&file.listen, file.allow_plaintext || file.tls.is_some())?;
        let (config, process_config) = file.into_config(&folder, listener.local_addr()?)?;
        process_config.settings.check_health_script()?;
        Ok((config, process_config.port(listener), process_config))
    };
    let (config, port, process_config) = load().with_context(|| path.display().to_string())?;
    let bound = port.listener.local_addr()?;
    info!(version = env!("CARGO_PKG_VERSION"), listen = %bound, ?config, "starting");
    audit::write_to(&config.volumes[0], process_config.settings.audit_log_size());
    let private = process_config.private_paths(&std::path::absolute(path)?);
    process::manage_credentials(&process_config, move || {
        Ok(config::read::<DataNodeFile>(&file)?.into_config(&folder, bound)?.1)
    })?;

    let (opened, is_open) = tokio::sync::oneshot::channel();
    let ProcessConfig { settings, secret, transport, .. } = &process_config;
    let cluster =
        with_transport(keelfs_client::Config::new(&config.namenodes, ""), transport.clone());
    let running = settings.runner(&config, cluster.clone(), private);
    let (slots, runner) = (running.slots, Runner::new(running));
    let (server, member_list) = (runner.clone(), member_list(&cluster));
    let mut colocated_client = cluster.with_host(&config.host);
    if let Some(location) = &config.location {
        colocated_client = colocated_client.with_location(location.to_string());
    }
    let (hadoop, web) = (
        settings.hadoop(colocated_client.clone(), secret),
        HttpServer::new(&process_config, &port),
    );
    let protocols = Box::new(DataNodeProtocols { hadoop, web, opened: OnceLock::new() });
    let hosted = keelfs_datanode::HostedServices {
        serve: Box::new(move |input| server.serve(input)),
        protocols,
        opened,
        member_list,
    };
    tokio::spawn(async move {
        if is_open.await.is_ok() && slots > 0 {
            runner.run().await;
        }
    });
    if settings.compaction_rate() > 0 {
        tokio::spawn(compactor::run(config.clone(), colocated_client, settings.compaction_rate()));
    }
    keelfs_datanode::run(config, port, hosted, Box::pin(shutdown)).await?;
    info!("stopped");
    Ok(())
}

/// Serves Hadoop's protocols and HTTP on a DataNode's port.
struct DataNodeProtocols {
    hadoop: keelfs_hadoop::Server,
    web: HttpServer,
    /// Set once the HTTP routes exist. They need the in-process handle, which arrives with the
    /// first HTTP connection.
    opened: OnceLock<()>,
}

impl ProtocolHandler for DataNodeProtocols {
    fn answer(
        &self,
        handle: &keelfs_datanode::DataNodeHandle,
        code: u8,
        input: &mut Input<'_>,
    ) -> bool {
        self.hadoop.answer(handle, code, input)
    }

    fn divert(&self, handle: keelfs_datanode::DataNodeHandle, incoming: Incoming) {
        if incoming.protocol == Protocol::HadoopIpc {
            return self.hadoop.spawn_datanode_ipc(handle, incoming);
        }
        self.opened.get_or_init(|| {
            self.web.open(web::NodeHandle::DataNode(handle), self.hadoop.datanode_web())
        });
        self.web.spawn(incoming);
    }
}
