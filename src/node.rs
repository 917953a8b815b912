//! `keelfs namenode` and `keelfs datanode`: a node, and what its process runs beside it.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use keelfs_client_core::config::{member_list, with_transport};
use keelfs_datanode::{Input, ProtocolHandler};
use keelfs_net::transport::{Incoming, Protocol};
use keelfs_runner::Runner;
use keelfs_scheduler::Scheduler;
use tracing::info;

use crate::config::{self, DataNodeFile, NameNodeFile, Surroundings};
use crate::web::{self, Web};
use crate::{audit, compactor, console, process};

/// Runs a NameNode until it is asked to stop.
pub(crate) async fn namenode(path: &Path) -> Result<()> {
    let shutdown = process::prepare()?;
    let (file, folder) = (path.to_owned(), config::folder_of(path)?);
    let load = move || config::read::<NameNodeFile>(&file)?.into_config(&folder);
    let named = || path.display().to_string();
    let (config, around) = load().with_context(named)?;
    let port = around
        .port(config::listen(&around.listen, around.may_leave_machine()).with_context(named)?);
    info!(version = env!("CARGO_PKG_VERSION"), listen = %port.listener.local_addr()?, ?config, "starting");
    audit::keep_in(&config.dir, around.settings.audit_log_size());
    process::keep_credentials(&around, move || Ok(load()?.1))?;

    let ((leading, led), (opened, is_open)) =
        (tokio::sync::watch::channel(None), tokio::sync::oneshot::channel());
    // The scheduler works only while this node leads, so that is the one to ask first.
    let mut namenodes: Vec<_> = config.members.values().cloned().collect();
    namenodes.sort_by_key(|address| *address != around.address);
    // It calls for clients that could be anywhere, so no DataNode is nearer than another.
    let cluster =
        keelfs_client::Config::new(&namenodes, "").with_host("").with_location("/elsewhere");
    let cluster = with_transport(cluster, around.transport.clone());
    let scheduler = Scheduler::new(
        cluster.clone(),
        around.secret.clone(),
        around.settings.scheduler(),
        led.clone(),
    );
    let emptier = keelfs_maintenance::TrashEmptier {
        cluster: cluster.clone(),
        secret: around.secret.clone(),
        lifetime: config.trash_lifetime,
        trusts_names: around.settings.trusts_names(),
    };
    tokio::spawn(emptier.run(led));

    let (hadoop, routes) =
        (around.settings.hadoop(cluster.clone(), &around.secret), scheduler.routes());
    let (web, subject) = (Web::new(&around, &port), scheduler.clone());
    let (served, webhdfs) = (web.clone(), hadoop.namenode_web());
    tokio::spawn(async move {
        let Ok(handle): Result<keelfs_namenode::NameNodeHandle, _> = is_open.await else { return };
        let pages = console::routes(handle.clone(), cluster, around.secret);
        served.open(web::Node::Name(handle, subject), pages.fallback_service(webhdfs));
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
        let (config, around) = file.into_config(&folder, listener.local_addr()?)?;
        around.settings.check_health_script()?;
        Ok((config, around.port(listener), around))
    };
    let (config, port, around) = load().with_context(|| path.display().to_string())?;
    let bound = port.listener.local_addr()?;
    info!(version = env!("CARGO_PKG_VERSION"), listen = %bound, ?config, "starting");
    audit::keep_in(&config.volumes[0], around.settings.audit_log_size());
    let private = around.private_paths(&std::path::absolute(path)?);
    process::keep_credentials(&around, move || {
        Ok(config::read::<DataNodeFile>(&file)?.into_config(&folder, bound)?.1)
    })?;

    let (opened, is_open) = tokio::sync::oneshot::channel();
    let Surroundings { settings, secret, transport, .. } = &around;
    let cluster =
        with_transport(keelfs_client::Config::new(&config.namenodes, ""), transport.clone());
    let running = settings.runner(&config, cluster.clone(), private);
    let (slots, runner) = (running.slots, Runner::new(running));
    let (server, member_list) = (runner.clone(), member_list(&cluster));
    let mut beside = cluster.with_host(&config.host);
    if let Some(location) = &config.location {
        beside = beside.with_location(location.to_string());
    }
    let (hadoop, web) = (settings.hadoop(beside.clone(), secret), Web::new(&around, &port));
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
        tokio::spawn(compactor::run(config.clone(), beside, settings.compaction_rate()));
    }
    keelfs_datanode::run(config, port, hosted, Box::pin(shutdown)).await?;
    info!("stopped");
    Ok(())
}

/// Hadoop's protocols and HTTP, on a DataNode's port.
struct DataNodeProtocols {
    hadoop: keelfs_hadoop::Server,
    web: Web,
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
        self.opened
            .get_or_init(|| self.web.open(web::Node::Data(handle), self.hadoop.datanode_web()));
        self.web.spawn(incoming);
    }
}
