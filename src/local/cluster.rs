//! A local cluster's folder: `local.toml`, the secret, `client.toml` and a folder for each node.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use keelfs_client::{ClusterReport, Config};
use keelfs_net::token::Secret;
use keelfs_proto::settings::LOCAL_PLAN_FILE;
use rustix::process::Signal;
use tokio::time::sleep;

use super::plan::{NodeSpec, Plan, Role, StartOptions};
use super::ports::PortReservations;
use super::process::{Lifetime, NodeProcess, POLL_INTERVAL};
use super::{raise_replication, ready};
use crate::config::{self, CA_FILE, CERTIFICATE_FILE, CLIENT_FILE, KEY_FILE, SECRET_FILE};
use crate::init::Authority;
use crate::output::shell_word;

/// How long a node has to exit after a signal.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct LocalCluster {
    dir: PathBuf,
    pub(super) plan: Plan,
}

impl LocalCluster {
    /// The cluster in `dir`, whether or not it runs.
    pub(super) fn open(dir: &Path) -> Result<LocalCluster> {
        Self::find(dir)?.with_context(|| {
            format!(
                "there is no local cluster in {}; `keelfs local start` makes one",
                dir.display()
            )
        })
    }

    /// Makes or revises the cluster in the absolute `dir`, and starts the nodes that are down.
    /// Returns the report that showed it ready.
    pub(crate) async fn start(
        dir: &Path,
        options: &StartOptions,
        lifetime: Lifetime,
    ) -> Result<(LocalCluster, ClusterReport)> {
        let here = std::env::current_dir().context("find the current directory")?;
        if !dir.exists() {
            // Bad flags should leave no folder behind.
            Plan::revise(None, options, &here, |_| Ok(0))?.settings.check_topology_files()?;
        }
        config::create_private_dir(dir)?;
        let _lock = lock(dir).await?;
        let old = Self::find(dir)?;
        old.as_ref().map_or(Ok(()), LocalCluster::check_namespace)?;
        let mut reservations = PortReservations::default();
        let old_plan = old.as_ref().map(|old| &old.plan);
        let plan = Plan::revise(old_plan, options, &here, |had| reservations.free_port(had))?;
        plan.settings.check_topology_files()?;
        plan.settings.check_health_script()?;
        let mut cluster = LocalCluster { dir: dir.into(), plan };
        cluster.write_files(old.as_ref())?;
        let nodes = cluster.plan.nodes().into_iter();
        let nodes = nodes.map(|node| (cluster.process(&node), node)).collect();
        let report = ready::bring_up(cluster.client_config()?, nodes, lifetime).await?;
        if let Some(lowered) = cluster.plan.lowered_replication.take() {
            // The stored plan keeps `lowered_replication` until the files are raised, so the next
            // start finishes the work if this one is interrupted.
            raise_replication::run(cluster.client_config()?, lowered).await?;
            cluster.write_plan()?;
        }
        Ok((cluster, report))
    }

    /// Stops the nodes that are up, and returns how many there were.
    pub(super) async fn stop(&self) -> Result<usize> {
        let _lock = lock(&self.dir).await?;
        let nodes = self.running()?;
        for node in &nodes {
            self.process(node).signal(Signal::TERM)?;
            // A node that was sent SIGSTOP must be resumed before it can handle SIGTERM.
            self.process(node).signal(Signal::CONT)?;
        }
        let deadline = Instant::now() + STOP_TIMEOUT;
        for node in &nodes {
            if !self.is_down_by(node, deadline).await? {
                eprintln!("keelfs: {} did not stop in {STOP_TIMEOUT:?}; killing it", node.name);
                self.kill(&node.name).await?;
            }
        }
        Ok(nodes.len())
    }

    /// Sends a node SIGKILL, and waits until it is gone.
    pub(crate) async fn kill(&self, name: &str) -> Result<()> {
        let node = self.plan.nodes().into_iter().find(|node| node.name == name);
        let node = node.with_context(|| format!("the cluster has no node {name:?}"))?;
        self.process(&node).signal(Signal::KILL)?;
        let gone = self.is_down_by(&node, Instant::now() + STOP_TIMEOUT).await?;
        ensure!(gone, "{name} still runs after SIGKILL; its disk may be stuck");
        Ok(())
    }

    /// Kills every node of the cluster in `dir`, if there is one.
    pub(crate) async fn kill_all(dir: &Path) -> Result<()> {
        let Some(cluster) = Self::find(dir)? else { return Ok(()) };
        for node in cluster.running()? {
            cluster.kill(&node.name).await?;
        }
        Ok(())
    }

    pub(crate) fn client_config(&self) -> Result<Config> {
        Ok(Config::load(self.client_file())?)
    }

    pub(super) fn client_file(&self) -> PathBuf {
        self.dir.join(CLIENT_FILE)
    }

    pub(super) fn process(&self, node: &NodeSpec) -> NodeProcess {
        NodeProcess { dir: self.dir.join(&node.name) }
    }

    fn find(dir: &Path) -> Result<Option<LocalCluster>> {
        let path = dir.join(LOCAL_PLAN_FILE);
        let find = || path.try_exists()?.then(|| Plan::read(&path)).transpose();
        let plan = find().with_context(|| path.display().to_string())?;
        Ok(plan.map(|plan| LocalCluster { dir: dir.into(), plan }))
    }

    fn running(&self) -> Result<Vec<NodeSpec>> {
        let mut running = Vec::new();
        for node in self.plan.nodes() {
            if self.process(&node).pid()?.is_some() {
                running.push(node);
            }
        }
        Ok(running)
    }

    async fn is_down_by(&self, node: &NodeSpec, deadline: Instant) -> Result<bool> {
        while self.process(node).pid()?.is_some() {
            if Instant::now() > deadline {
                return Ok(false);
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(true)
    }

    fn write_plan(&self) -> Result<()> {
        let comment = "What `keelfs local start` remembers. Change it with that command's flags.";
        config::write_private(&self.dir.join(LOCAL_PLAN_FILE), config::render(comment, &self.plan)?)
    }

    /// Writes what is missing or out of date, so an interrupted start can be run again.
    fn write_files(&self, old: Option<&LocalCluster>) -> Result<()> {
        match old {
            None => self.check_vacant()?,
            Some(old) if old.plan.settings != self.plan.settings => {
                ensure!(
                    old.running()?.is_empty(),
                    "the cluster is running with other settings; first run \
                     `keelfs local stop --dir {}`",
                    shell_word(&self.dir)
                );
                // Rewrite the nodes' files before the plan. In the other order, a crash in between
                // would leave nodes with old settings, and the next start would see no change to
                // apply.
                for node in old.plan.nodes() {
                    self.write_node_file(&node)?;
                }
            }
            Some(_) => {}
        }
        if old.is_none_or(|old| old.plan != self.plan) {
            self.write_plan()?;
        }
        let secret_file = self.dir.join(SECRET_FILE);
        let new_secret = !secret_file.exists();
        if new_secret {
            config::write_new_private(&secret_file, &Secret::generate().to_text())?;
        }
        let new_ca = self.plan.tls && !self.dir.join(CA_FILE).exists();
        if new_ca {
            let authority = Authority::generate()?;
            let (certificate, key) = authority.sign(&["127.0.0.1", "localhost"])?;
            for (name, text) in
                [(KEY_FILE, key), (CERTIFICATE_FILE, certificate), (CA_FILE, authority.certificate)]
            {
                config::write_private(&self.dir.join(name), text)?;
            }
        }
        if new_secret || new_ca || !self.client_file().exists() {
            let secret = config::read_secret(&secret_file)?;
            let ca = self
                .plan
                .tls
                .then(|| std::fs::read_to_string(self.dir.join(CA_FILE)))
                .transpose()?;
            let text =
                config::admin_client_file(self.plan.namenode_addresses(), &secret, ca.as_deref())?;
            config::write_private(&self.client_file(), text)?;
        }
        for node in self.plan.nodes() {
            if !self.process(&node).config_file().exists() {
                self.write_node_file(&node)?;
            }
        }
        Ok(())
    }

    fn write_node_file(&self, node: &NodeSpec) -> Result<()> {
        let process = self.process(node);
        config::create_private_dir(&process.dir)?;
        config::write_private(&process.config_file(), self.plan.node_file(node)?)
    }

    /// Refuses to start if DataNodes have data but most NameNodes' directories are gone. The
    /// NameNodes would either wait forever for a majority, or format a new, empty file system.
    fn check_namespace(&self) -> Result<()> {
        let (namenodes, datanodes): (Vec<_>, _) =
            self.plan.nodes().into_iter().partition(|node| node.role == Role::NameNode);
        let data_dir = |node: &NodeSpec| self.process(node).dir.join(node.role.data_dir());
        let lost: Vec<_> = namenodes.iter().map(data_dir).filter(|dir| !dir.exists()).collect();
        ensure!(
            lost.len() <= namenodes.len() / 2 || !datanodes.iter().any(|n| data_dir(n).exists()),
            "{} is missing, and the cluster's files with it; put it back, or use another --dir",
            lost[0].display()
        );
        Ok(())
    }

    /// Refuses a folder in which a new cluster would overwrite a file. Unrelated files may stay.
    fn check_vacant(&self) -> Result<()> {
        let nodes = self.plan.nodes().into_iter().map(|node| node.name);
        let tls = [CA_FILE, CERTIFICATE_FILE, KEY_FILE].into_iter().filter(|_| self.plan.tls);
        for name in [SECRET_FILE, CLIENT_FILE].into_iter().chain(tls).map(String::from).chain(nodes)
        {
            ensure!(
                !self.dir.join(&name).exists(),
                "{} holds `{name}` but no local cluster; use another --dir",
                self.dir.display()
            );
        }
        Ok(())
    }
}

/// Lets one `start` or `stop` at a time work on a folder.
async fn lock(dir: &Path) -> Result<File> {
    let context = || format!("lock {}", dir.display());
    let folder = File::open(dir).with_context(context)?;
    let deadline = Instant::now() + ready::START_TIMEOUT;
    loop {
        match folder.try_lock() {
            Ok(()) => return Ok(folder),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                sleep(POLL_INTERVAL).await;
            }
            Err(TryLockError::WouldBlock) => {
                bail!("another `keelfs local` command is still at work in {}", dir.display())
            }
            Err(TryLockError::Error(error)) => return Err(error).with_context(context),
        }
    }
}
