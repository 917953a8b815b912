//! From the flags of `keelfs init` to the text of each node's file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::args::Args;
use super::machine::Machine;
use crate::config::{self, DataNodeFile, NameNodeFile, SECRET_FILE, Settings, TlsFiles, repeated};

const NAMENODE_PORT: u16 = 7420;
const DATANODE_PORT: u16 = 7421;

#[derive(Debug)]
pub(super) struct NodeFile {
    pub(super) host: String,
    /// `namenode` or `datanode`.
    pub(super) command: &'static str,
    /// The name of the machine's folder.
    pub(super) folder: String,
    /// The name of the node's data directory and, with `.toml`, of its file, both in `folder`.
    pub(super) stem: String,
    pub(super) text: String,
}

/// The addresses of the NameNodes, and a file for every node.
pub(super) fn plan(args: &Args) -> Result<(Vec<String>, Vec<NodeFile>)> {
    let namenodes: Vec<_> = args.namenodes.iter().map(|nn| nn.address(NAMENODE_PORT)).collect();
    check_machines(args, &namenodes)?;
    check_volumes(args).context("--volumes")?;
    let mut settings = Settings::default().with(&args.set).context("--set")?;
    let first = &args.namenodes[0];
    let earlier = file_path(&args.dir, &first.folder(), &first.stem("namenode"));
    // An unreadable earlier file can be ignored here, since `check_existing` refuses it later.
    if let Ok(earlier) = config::read::<NameNodeFile>(&earlier) {
        settings.keep_replication(&earlier.settings);
    } else if args.datanodes.len() > 1 {
        settings.require_two_replicas();
    }
    settings.check_for(args.datanodes.len()).context("--set")?;

    let (mut files, tls) = (Vec::new(), (!args.allow_plaintext).then(|| TlsFiles::within("")));
    for (id, machine) in (1..).zip(&args.namenodes) {
        let file = NameNodeFile {
            id,
            listen: machine.listen(NAMENODE_PORT),
            dir: machine.stem("namenode").into(),
            secret_file: SECRET_FILE.into(),
            allow_plaintext: args.allow_plaintext,
            tls: tls.clone(),
            members: NameNodeFile::number(&namenodes),
            settings: settings.clone(),
        };
        files.push(NodeFile::new("namenode", machine, &file)?);
    }
    for machine in &args.datanodes {
        let beside = || vec![machine.stem("datanode").into()];
        let file = DataNodeFile {
            listen: machine.listen(DATANODE_PORT),
            advertise: Some(machine.address(DATANODE_PORT)),
            name: Some(machine.label()),
            host: None,
            location: machine.rack.as_ref().map(ToString::to_string),
            namenodes: namenodes.clone(),
            volumes: if args.volumes.is_empty() { beside() } else { args.volumes.clone() },
            secret_file: SECRET_FILE.into(),
            allow_plaintext: args.allow_plaintext,
            tls: tls.clone(),
            settings: settings.clone(),
        };
        files.push(NodeFile::new("datanode", machine, &file)?);
    }
    Ok((namenodes, files))
}

impl NodeFile {
    fn new(command: &'static str, on: &Machine, file: &impl serde::Serialize) -> Result<NodeFile> {
        let (host, folder, stem) = (on.host.clone(), on.folder(), on.stem(command));
        let text = config::render(
            &format!("On {host}, run: keelfs {command} --config {stem}.toml"),
            file,
        )?;
        Ok(NodeFile { host, command, folder, stem, text })
    }

    pub(super) fn path(&self, top: &Path) -> PathBuf {
        file_path(top, &self.folder, &self.stem)
    }
}

fn file_path(top: &Path, folder: &str, stem: &str) -> PathBuf {
    top.join(folder).join(format!("{stem}.toml"))
}

fn check_machines(args: &Args, namenodes: &[String]) -> Result<()> {
    config::check_group_size(namenodes.len()).context("--namenodes")?;
    let unracked = args.namenodes.iter().all(|machine| machine.rack.is_none());
    ensure!(unracked, "--namenodes: only DataNodes have racks");
    let datanodes: Vec<_> = args.datanodes.iter().map(|dn| dn.address(DATANODE_PORT)).collect();
    if let Some(address) = repeated(namenodes.iter().chain(&datanodes)) {
        bail!("two nodes would listen on {address}; give each its own port");
    }
    let machines = || args.namenodes.iter().chain(&args.datanodes);
    let taken = [SECRET_FILE, config::CLIENT_FILE, config::CA_FILE, super::authority::CA_KEY_FILE];
    if let Some(machine) = machines().find(|machine| taken.contains(&&*machine.host)) {
        bail!(
            "{} is the name of one of the cluster's files; use another for the machine",
            machine.host
        );
    }
    let Some(remote) = machines().find(|machine| !machine.is_loopback()) else { return Ok(()) };
    if let Some(local) = machines().find(|machine| machine.is_loopback()) {
        bail!("{} could not reach {}; use a name that all machines know", remote.host, local.host);
    }
    Ok(())
}

fn check_volumes(args: &Args) -> Result<()> {
    if args.volumes.is_empty() {
        return Ok(());
    }
    if let Some(relative) = args.volumes.iter().find(|volume| volume.is_relative()) {
        bail!("{relative:?} is for another machine, so it must start with a slash");
    }
    if let Some(host) = repeated(args.datanodes.iter().map(|machine| &machine.host)) {
        bail!("the DataNodes on {host} cannot share volumes; set them in each node's file");
    }
    DataNodeFile::check_volumes(&args.volumes)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn init(flags: &str) -> Result<Vec<NodeFile>> {
        #[derive(Parser)]
        struct Flags {
            #[command(flatten)]
            args: Args,
        }
        let flags = Flags::try_parse_from(format!("init --dir d {flags}").split_whitespace())?;
        Ok(plan(&flags.args)?.1)
    }

    #[test]
    fn a_datanode_listens_everywhere_and_advertises_its_name() {
        let flags = "--namenodes a,b,c --datanodes a=dc/r --volumes /x,/y";
        let expected = r#"# On a, run: keelfs datanode --config datanode.toml
listen = "0.0.0.0:7421"
advertise = "a:7421"
name = "a"
location = "/dc/r"
namenodes = ["a:7420", "b:7420", "c:7420"]
volumes = ["/x", "/y"]
secret_file = "secret"
allow_plaintext = false

[tls]
ca = "ca.pem"
certificate = "node.pem"
key = "node.key"

[settings]
"#;
        assert_eq!(init(flags).unwrap()[3].text, expected);
    }

    #[test]
    fn a_cluster_of_several_datanodes_needs_two_from_its_first_write() {
        let needs_two = |flags| init(flags).unwrap()[0].text.contains("replication_min = 2");
        assert!(needs_two("--namenodes a --datanodes a,b"));
        assert!(!needs_two("--namenodes a --datanodes a,b --set replication=1"));
        assert!(!needs_two("--namenodes a --datanodes a"));
    }

    #[test]
    fn a_cluster_that_could_not_work_is_refused() {
        for (flags, named) in [
            ("--namenodes a,b --datanodes a", "1, 3 or 5"),
            ("--namenodes a=/r --datanodes a", "only DataNodes"),
            ("--namenodes a --datanodes a:7420", "a:7420"),
            ("--namenodes localhost --datanodes b", "b could not reach localhost"),
            ("--namenodes a --datanodes a --volumes data", "start with a slash"),
            ("--namenodes a --datanodes a:1,a:2 --volumes /data", "cannot share"),
            ("--namenodes a --datanodes a --set replication=0", "replication"),
        ] {
            let message = format!("{:#}", init(flags).unwrap_err());
            assert!(message.contains(named), "{flags}: {message}");
        }
    }
}
