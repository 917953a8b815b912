//! What a local cluster consists of, and how the flags of `local start` may change that.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use serde::{Deserialize, Serialize};

use crate::config::{self, DataNodeFile, NameNodeFile, SECRET_FILE, Settings, TlsFiles};

/// The format version of the stored plan.
const FORMAT: u32 = 1;
/// The default of the `replication` setting.
pub(super) const REPLICATION: u32 = 3;
/// A slip of the finger should not start thousands of processes.
const DATANODES_MAX: i64 = 100;

/// The flags of `local start`. For an existing cluster, an omitted flag keeps its earlier value.
#[derive(Args, Default)]
pub(crate) struct StartOptions {
    /// How many NameNodes: 1, 3 or 5 [default: 1]
    #[arg(long, value_name = "N")]
    pub(crate) namenodes: Option<u16>,
    /// How many DataNodes; a cluster can grow later [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=DATANODES_MAX))]
    pub(crate) datanodes: Option<u16>,
    /// How many racks to spread the DataNodes over [default: 2]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=DATANODES_MAX))]
    pub(crate) racks: Option<u16>,
    /// A setting for every node, such as block_size=1MiB, replication=2 or dead_after=5s
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) set: Vec<String>,
    /// Encrypt the traffic of a new cluster, as `init` does
    #[arg(long)]
    pub(crate) tls: bool,
}

/// The nodes and settings of a local cluster, as stored in its `local.toml`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Plan {
    format: u32,
    namenode_ports: Vec<u16>,
    datanode_ports: Vec<u16>,
    racks: u16,
    #[serde(default)]
    pub(super) tls: bool,
    /// Whether the user chose a `replication` below the default. An earlier release also lowered
    /// the setting by itself, to the number of DataNodes, and its plans lack this key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    chose_replication: bool,
    /// The replication to which an earlier release lowered the default. It is set only until the
    /// files that have it are raised.
    pub(super) lowered_replication: Option<u32>,
    pub(super) settings: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Role {
    NameNode,
    DataNode,
}

/// One node of a plan.
pub(super) struct NodeSpec {
    pub(super) role: Role,
    /// The node's number, counted from 1 within its role. For a NameNode it is also the id.
    pub(super) number: u64,
    pub(super) name: String,
    pub(super) address: SocketAddr,
    /// The node's rack. It is `None` for a NameNode, and if a topology table or script assigns
    /// racks.
    pub(super) rack: Option<String>,
}

impl Plan {
    /// Applies `options` to the `old` plan, or makes a new plan. Relative paths in settings start
    /// from `here`. `free_port` is given the ports that the plan already has, and returns another.
    pub(super) fn revise(
        old: Option<&Plan>,
        options: &StartOptions,
        here: &Path,
        mut free_port: impl FnMut(&[u16]) -> Result<u16>,
    ) -> Result<Plan> {
        let (had_namenodes, had_datanodes) =
            old.map_or((1, 3), |old| (old.namenode_ports.len(), old.datanode_ports.len()));
        let namenodes = options.namenodes.map_or(had_namenodes, usize::from);
        let datanodes = options.datanodes.map_or(had_datanodes, usize::from);
        let racks = options.racks.or(old.map(|old| old.racks)).unwrap_or(2);
        config::check_group_size(namenodes).context("--namenodes")?;
        let mut ports = Vec::new();
        let mut settings = Settings::default();
        let mut lowered_replication = old.and_then(|old| old.lowered_replication);
        if let Some(old) = old {
            let fixed = |flag, had| {
                format!("--{flag}: this cluster has {had}; keep that, or use another --dir")
            };
            ensure!(namenodes == had_namenodes, fixed("namenodes", had_namenodes));
            ensure!(datanodes >= had_datanodes, fixed("datanodes", had_datanodes));
            ensure!(racks == old.racks, fixed("racks", old.racks.into()));
            ensure!(old.tls || !options.tls, "--tls: this cluster has none; use another --dir");
            ports = [&old.namenode_ports[..], &old.datanode_ports].concat();
            settings = old.settings.clone();
            if datanodes > had_datanodes && old.has_lowered_replication() {
                lowered_replication = settings.replication();
                settings = settings.with(&["replication=".into()])?;
            }
        }

        let mut settings = settings.with(&options.set).context("--set")?;
        settings
            .make_paths_absolute(here)
            .and_then(|()| settings.check_for(datanodes))
            .context("--set")?;
        ensure!(
            options.racks.is_none() || !settings.has_topology(),
            "--racks: the topology table or script decides this cluster's racks"
        );
        while ports.len() < namenodes + datanodes {
            ports.push(free_port(&ports)?);
        }
        let datanode_ports = ports.split_off(namenodes);
        let tls = old.map_or(options.tls, |old| old.tls);
        let chose_replication = settings.replication().is_some_and(|copies| copies < REPLICATION)
            && (old.is_some_and(|old| old.chose_replication)
                || options
                    .set
                    .iter()
                    .any(|text| text.split('=').next().map(str::trim) == Some("replication")));
        Ok(Plan {
            format: FORMAT,
            namenode_ports: ports,
            datanode_ports,
            racks,
            tls,
            chose_replication,
            lowered_replication: lowered_replication.filter(|_| settings.replication().is_none()),
            settings,
        })
    }

    /// Whether an earlier release, and not the user, set `replication` to the number of DataNodes.
    fn has_lowered_replication(&self) -> bool {
        let datanodes = self.datanode_ports.len() as u32;
        datanodes < REPLICATION
            && self.settings.replication() == Some(datanodes)
            && !self.chose_replication
    }

    /// Reads a stored plan. The format version is checked first, since a newer format may have keys
    /// that would fail to parse.
    pub(super) fn read(path: &Path) -> Result<Plan> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let Header { format } = config::read(path)?;
        ensure!(format == FORMAT, "it has format {format}, and this release knows only {FORMAT}");
        let plan: Plan = config::read(path)?;
        ensure!(plan.racks > 0, "racks: there must be at least one");
        Ok(plan)
    }

    /// The NameNodes and then the DataNodes.
    pub(super) fn nodes(&self) -> Vec<NodeSpec> {
        let node = |role, prefix, number: u64, port: &u16| NodeSpec {
            role,
            number,
            name: format!("{prefix}{number}"),
            address: (Ipv4Addr::LOCALHOST, *port).into(),
            rack: (role == Role::DataNode && !self.settings.has_topology())
                .then(|| format!("/rack{}", (number - 1) % u64::from(self.racks) + 1)),
        };
        let namenodes = (1..).zip(&self.namenode_ports);
        let datanodes = (1..).zip(&self.datanode_ports);
        namenodes
            .map(|(number, port)| node(Role::NameNode, "nn", number, port))
            .chain(datanodes.map(|(number, port)| node(Role::DataNode, "dn", number, port)))
            .collect()
    }

    pub(super) fn namenode_addresses(&self) -> Vec<String> {
        let namenodes = self.nodes().into_iter().filter(|node| node.role == Role::NameNode);
        namenodes.map(|node| node.address.to_string()).collect()
    }

    /// The text of a node's configuration. Its paths are relative, so the folder can be moved.
    pub(super) fn node_file(&self, node: &NodeSpec) -> Result<String> {
        let comment = "`keelfs local start` writes this file again when --set changes a setting.";
        let listen = node.address.to_string();
        let secret_file = Path::new("..").join(SECRET_FILE);
        let (settings, tls) =
            (self.settings.on_loopback(), self.tls.then(|| TlsFiles::within("..")));
        match node.role {
            Role::NameNode => {
                let file = NameNodeFile {
                    id: node.number,
                    listen,
                    dir: node.role.data_dir().into(),
                    secret_file,
                    allow_plaintext: false,
                    tls,
                    members: NameNodeFile::number(&self.namenode_addresses()),
                    settings,
                };
                config::render(comment, &file)
            }
            Role::DataNode => {
                let file = DataNodeFile {
                    listen,
                    advertise: None,
                    name: Some(node.name.clone()),
                    // Racks and task locality go by host, so each node poses as a host of its own.
                    host: Some(node.name.clone()),
                    location: node.rack.clone(),
                    namenodes: self.namenode_addresses(),
                    volumes: vec![node.role.data_dir().into()],
                    secret_file,
                    allow_plaintext: false,
                    tls,
                    settings,
                };
                config::render(comment, &file)
            }
        }
    }
}

impl Role {
    /// The directory, within the node's folder, that holds its data.
    pub(super) fn data_dir(self) -> &'static str {
        match self {
            Role::NameNode => "meta",
            Role::DataNode => "data",
        }
    }

    /// The command that runs such a node.
    pub(super) fn command(self) -> &'static str {
        match self {
            Role::NameNode => "namenode",
            Role::DataNode => "datanode",
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn revise(old: Option<&Plan>, flags: &str) -> Result<Plan> {
        #[derive(Parser)]
        struct Flags {
            #[command(flatten)]
            options: StartOptions,
        }
        let flags = Flags::try_parse_from(format!("start {flags}").split_whitespace())?;
        Plan::revise(old, &flags.options, Path::new("/here"), |had| Ok(had.len() as u16 + 1))
    }

    fn outline(plan: &Plan) -> Vec<String> {
        let line = |node: NodeSpec| {
            format!("{}:{}{}", node.name, node.address.port(), node.rack.unwrap_or_default())
        };
        plan.nodes().into_iter().map(line).collect()
    }

    #[test]
    fn a_cluster_keeps_its_nodes_and_settings_as_it_grows() {
        let first = revise(None, "--set block_size=1MiB").unwrap();
        assert_eq!(outline(&first), ["nn1:1", "dn1:2/rack1", "dn2:3/rack2", "dn3:4/rack1"]);
        assert_eq!(revise(Some(&first), "").unwrap(), first);
        assert_eq!(revise(Some(&first), "--racks 2 --set block_size=1024KiB").unwrap(), first);
        let grown = revise(Some(&first), "--datanodes 4").unwrap();
        assert_eq!(outline(&grown), [outline(&first), vec!["dn4:5/rack2".into()]].concat());
        assert_eq!(grown.settings, first.settings);
    }

    #[test]
    fn growth_undoes_a_replication_that_was_lowered_to_fit_but_not_one_that_was_chosen() {
        let grow = |old: &Plan| {
            let grown = revise(Some(&revise(Some(old), "").unwrap()), "--datanodes 3").unwrap();
            (grown.settings.replication(), grown.lowered_replication)
        };
        assert_eq!(grow(&revise(None, "--datanodes 1").unwrap()), (None, None));
        let chosen = revise(None, "--datanodes 1 --set replication=1").unwrap();
        assert_eq!(grow(&chosen), (Some(1), None));
        assert_eq!(grow(&Plan { chose_replication: false, ..chosen }), (None, Some(1)));
    }

    #[test]
    fn what_cannot_be_applied_is_refused() {
        let old = revise(None, "").unwrap();
        for (flags, named) in [
            ("--namenodes 3", "--namenodes: this cluster has 1"),
            ("--namenodes 2", "1, 3 or 5"),
            ("--datanodes 2", "--datanodes: this cluster has 3"),
            ("--racks 3", "--racks: this cluster has 2"),
            ("--racks 2 --set topology_table=t", "--racks: the topology"),
            ("--set replication=5 --set replication_min=4", "replication_min"),
        ] {
            let message = format!("{:#}", revise(Some(&old), flags).unwrap_err());
            assert!(message.contains(named), "{flags}: {message}");
        }
    }
}
