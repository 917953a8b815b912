//! `keelfs init`: writes a folder for each machine of a cluster, with its configuration,
//! credentials and systemd units. It starts nothing, and can be run again to add machines.

mod args;
mod authority;
mod files;
mod machine;
mod service;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub(crate) use args::Args;
pub(crate) use authority::Authority;
use files::NodeFile;
use keelfs_client::Config;
use keelfs_net::token::Secret;
use keelfs_net::transport::Transport;
use service::{HOME, SCRIPT_FILE};

use crate::config::{self, CA_FILE, CERTIFICATE_FILE, CLIENT_FILE, KEY_FILE, SECRET_FILE};
use crate::output::{say, shell_word};

const SCHEDULE_ADVICE: &str = "
So that a deletion or an overwrite can be undone for a day, take a snapshot every hour:

  keelfs snapshot schedule / --every 1h --keep 24

Snapshots copy nothing, but what is deleted or overwritten then keeps its space for that day.
";

/// The nodes of each machine, by the name of its folder.
type Machines<'a> = BTreeMap<&'a str, Vec<&'a NodeFile>>;

pub(crate) fn run(args: &Args) -> Result<()> {
    let (namenodes, nodes) = files::plan(args)?;
    let (dir, mut machines) = (&args.dir, Machines::new());
    nodes.iter().for_each(|node| machines.entry(&node.folder).or_default().push(node));
    check_existing(dir, &namenodes, &nodes)?;
    let own = args.certificates.as_deref().map(|from| own_certificates(from, &machines));
    let mut own = own.transpose().context("--certificates")?;
    if let (Some(own), Ok(known)) = (&own, fs::read_to_string(dir.join(CA_FILE))) {
        ensure!(
            own.ca == known,
            "--certificates: its {CA_FILE} differs from {}, which the cluster trusts",
            dir.join(CA_FILE).display()
        );
    }
    let to_install = to_install(dir, &machines);
    config::create_private_dir(dir)?;

    let write_new = |path: PathBuf, text: &str| {
        if path.exists() { Ok(()) } else { config::write_new_private(&path, text) }
    };
    write_new(dir.join(SECRET_FILE), &Secret::generate().to_text())?;
    let secret = config::read_secret(&dir.join(SECRET_FILE))?;
    let authority =
        (own.is_none() && !args.allow_plaintext).then(|| Authority::open(dir)).transpose()?;
    let ca = authority
        .as_ref()
        .map(|made| made.certificate.clone())
        .or(own.as_ref().map(|own| own.ca.clone()));
    if let Some(ca) = &ca {
        write_new(dir.join(CA_FILE), ca)?;
    }
    write_new(
        dir.join(CLIENT_FILE),
        &config::admin_client_file(namenodes, &secret, ca.as_deref())?,
    )?;
    for (name, nodes) in &machines {
        let folder = dir.join(name);
        config::create_private_dir(&folder)?;
        write_new(folder.join(SECRET_FILE), &secret.to_text())?;
        if let Some(ca) = ca.as_ref().filter(|_| !folder.join(CERTIFICATE_FILE).exists()) {
            let (certificate, key) =
                match (&authority, own.as_mut().and_then(|own| own.pairs.remove(*name))) {
                    (Some(authority), _) => authority.sign(&[&nodes[0].host])?,
                    (None, pair) => pair.expect("each machine's was read"),
                };
            // The certificate marks this step as done, so write it last. A run that is interrupted
            // before then can be repeated.
            for (file, text) in [(CA_FILE, ca), (KEY_FILE, &key), (CERTIFICATE_FILE, &certificate)]
            {
                config::write_private(&folder.join(file), text)?;
            }
        }
        for node in nodes {
            write_new(node.path(dir), &node.text)?;
            write_new(folder.join(service::unit_name(node)), &service::unit(node))?;
        }
        // Unlike the other files, the script is always rewritten, since the machine may have gained
        // a node.
        config::write_private(&folder.join(SCRIPT_FILE), service::script(nodes, &args.volumes))?;
    }
    explain(args, &to_install, to_install.len() == machines.len())
}

/// The machines to list in the installation instructions: those that gain a node, so that running
/// machines are left alone. If none gains a node, all of them are listed.
fn to_install<'a>(dir: &Path, machines: &Machines<'a>) -> Vec<&'a str> {
    let gaining =
        machines.iter().filter(|(_, nodes)| nodes.iter().any(|node| !node.path(dir).exists()));
    let gaining = Vec::from_iter(gaining.map(|(name, _)| *name));
    if gaining.is_empty() { machines.keys().copied().collect() } else { gaining }
}

/// An operator's own authority, and each machine's certificate and key.
struct Certificates {
    ca: String,
    pairs: BTreeMap<String, (String, String)>,
}

fn own_certificates(from: &Path, machines: &Machines<'_>) -> Result<Certificates> {
    let read = |name: &str| {
        fs::read_to_string(from.join(name)).with_context(|| from.join(name).display().to_string())
    };
    let (ca, mut pairs) = (read(CA_FILE)?, BTreeMap::new());
    for (name, nodes) in machines {
        let (chain, key) = (read(&format!("{name}.pem"))?, read(&format!("{name}.key"))?);
        let trusting = Transport::trusting(&ca).context(CA_FILE)?;
        trusting
            .serving(&chain, &key, &format!("{}:1", nodes[0].host))
            .with_context(|| format!("{name}.pem"))?;
        pairs.insert(name.to_string(), (chain, key));
    }
    Ok(Certificates { ca, pairs })
}

/// Checks the files of an earlier run. A later run may add DataNodes, but must not leave files that
/// disagree with each other.
fn check_existing(dir: &Path, namenodes: &[String], nodes: &[NodeFile]) -> Result<()> {
    let client_file = dir.join(CLIENT_FILE);
    if client_file.exists() {
        let same = Config::load(&client_file)?.namenodes() == namenodes;
        let shown = client_file.display();
        ensure!(same, "{shown} belongs to a cluster with other NameNodes; use another --dir");
        ensure!(
            dir.join(SECRET_FILE).exists(),
            "{shown} belongs to a cluster whose `{SECRET_FILE}` is not beside it; put that back"
        );
    }
    for node in nodes {
        let path = node.path(dir);
        ensure!(
            !path.exists() || fs::read(&path)? == node.text.as_bytes(),
            "{} exists and says something else; move it away to have it written again",
            path.display()
        );
    }
    Ok(())
}

/// The advice on snapshots is only for a cluster that `is_new`, because its command would replace
/// the schedule that a running cluster has.
fn explain(args: &Args, machines: &[&str], is_new: bool) -> Result<()> {
    let (dir, names) = (shell_word(&args.dir), machines.join(" "));
    let client_file = shell_word(&std::path::absolute(args.dir.join(CLIENT_FILE))?);
    let traffic =
        if args.allow_plaintext { "Traffic is NOT encrypted" } else { "Traffic is encrypted" };
    let snapshots = if is_new { SCHEDULE_ADVICE } else { "" };
    Ok(say!(
        "{dir} has a folder for each machine. {traffic}. To install and start the nodes:

  for host in {names}; do
    scp \"$(command -v keelfs)\" root@$host:/usr/local/bin/keelfs
    tar -C {dir}/$host -c . | ssh root@$host \\
      'mkdir -p {HOME} && tar -C {HOME} -xo && sh {HOME}/{SCRIPT_FILE}'
  done

Then, from any machine:

  export KEELFS_CONFIG={client_file}
  keelfs admin report
{snapshots}
Whoever can read {dir} can do anything to the cluster. Keep it safe, and keep it: more machines are
added from it."
    )?)
}
