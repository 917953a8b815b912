//! `keelfs init`: the files of a cluster of several machines. It starts nothing.

mod files;
mod machine;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use files::NodeFile;
use keelfs_proto::token::Secret;
use machine::Machine;

use crate::config::{self, CLIENT_FILE, SECRET_FILE};
use crate::output::{say, shell_word, table};

#[derive(clap::Args)]
#[command(after_help = "Example:
  keelfs init --dir cluster --namenodes a,b,c --datanodes a=/rack1,b=/rack1,c=/rack2 \\
      --volumes /disk1/keelfs,/disk2/keelfs --allow-plaintext")]
pub(crate) struct Args {
    /// The folder to write into; nothing in it is overwritten
    #[arg(long)]
    dir: PathBuf,
    /// The 1, 3 or 5 machines that run a NameNode [default port: 7420]
    #[arg(long, required = true, value_delimiter = ',', value_name = "HOST[:PORT],...")]
    namenodes: Vec<Machine>,
    /// The machines that run a DataNode [default port: 7421]
    #[arg(long, required = true, value_delimiter = ',', value_name = "HOST[:PORT][=RACK],...")]
    datanodes: Vec<Machine>,
    /// A folder on each disk of a DataNode [default: one beside the node's file]
    #[arg(long, value_delimiter = ',', value_name = "PATH,...")]
    volumes: Vec<PathBuf>,
    /// A setting for every node, such as block_size=256MiB or replication=2
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Accept that tokens and data cross the network unencrypted
    #[arg(long)]
    allow_plaintext: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let (namenodes, files) = files::plan(args)?;
    let dir = &args.dir;
    check_existing(dir, &namenodes, &files)?;
    config::create_private_dir(dir)?;

    let write_new = |name: &str, text: &str| {
        let path = dir.join(name);
        if path.exists() { Ok(()) } else { config::write_new_private(&path, text) }
    };
    write_new(SECRET_FILE, &(Secret::generate().to_text() + "\n"))?;
    let secret = config::read_secret(&dir.join(SECRET_FILE))?;
    write_new(CLIENT_FILE, &config::admin_client_file(namenodes, &secret)?)?;
    for file in &files {
        write_new(&file.name, &file.text)?;
    }
    explain(dir, &files)
}

/// A second run may add DataNodes to a cluster. It must not leave files that disagree.
fn check_existing(dir: &Path, namenodes: &[String], files: &[NodeFile]) -> Result<()> {
    let client_file = dir.join(CLIENT_FILE);
    if client_file.exists() {
        let same = keelfs_client::Config::load(&client_file)?.namenodes() == namenodes;
        let shown = client_file.display();
        ensure!(same, "{shown} belongs to a cluster with other NameNodes; use another --dir");
        ensure!(
            dir.join(SECRET_FILE).exists(),
            "{shown} belongs to a cluster whose `{SECRET_FILE}` is not beside it; put that back"
        );
    }
    for file in files {
        let path = dir.join(&file.name);
        ensure!(
            !path.exists() || fs::read(&path)? == file.text.as_bytes(),
            "{} exists and says something else; move it away to have it written again",
            path.display()
        );
    }
    Ok(())
}

fn explain(dir: &Path, files: &[NodeFile]) -> Result<()> {
    let rows = files.iter().map(|file| {
        let command = format!("keelfs {} --config {}", file.command, file.name);
        [file.host.clone(), format!("{SECRET_FILE} {}", file.name), command]
    });
    say!(
        "The cluster's files are in {}.\n\n\
         Copy them, with their permissions (scp -p), into one folder on each machine, such as\n\
         /var/lib/keelfs. A node keeps its data beside its file, unless that names another place.\n",
        dir.display()
    )?;
    say!("{}\n", table(["MACHINE", "COPY", "RUN"], rows))?;
    say!("Then, from any machine:")?;
    say!("  export KEELFS_CONFIG={}", shell_word(&std::path::absolute(dir.join(CLIENT_FILE))?))?;
    say!("  keelfs admin report\n")?;
    Ok(say!("Whoever can read {SECRET_FILE} or {CLIENT_FILE} can do anything to the cluster.")?)
}
