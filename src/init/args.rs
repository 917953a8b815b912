//! The flags of `keelfs init`.

use std::path::PathBuf;

use super::machine::Machine;

#[derive(clap::Args)]
#[command(after_help = "Example:
  keelfs init --dir cluster --namenodes a,b,c --datanodes a=/rack1,b=/rack2,c=/rack3 \\
      --volumes /disk1/keelfs,/disk2/keelfs")]
pub(crate) struct Args {
    /// The folder to write into; nothing in it is overwritten
    #[arg(long)]
    pub(super) dir: PathBuf,
    /// The 1, 3 or 5 machines that run a NameNode [default port: 7420]
    #[arg(long, required = true, value_delimiter = ',', value_name = "HOST[:PORT],...")]
    pub(super) namenodes: Vec<Machine>,
    /// The machines that run a DataNode [default port: 7421]
    #[arg(long, required = true, value_delimiter = ',', value_name = "HOST[:PORT][=RACK],...")]
    pub(super) datanodes: Vec<Machine>,
    /// A folder on each disk of a DataNode [default: one beside the node's file]
    #[arg(long, value_delimiter = ',', value_name = "PATH,...")]
    pub(super) volumes: Vec<PathBuf>,
    /// A setting for every node, such as block_size=256MiB or replication=2
    #[arg(long, value_name = "KEY=VALUE")]
    pub(super) set: Vec<String>,
    /// Use your own: a folder with ca.pem, and HOST.pem and HOST.key for each machine
    #[arg(long, value_name = "DIR", conflicts_with = "allow_plaintext")]
    pub(super) certificates: Option<PathBuf>,
    /// Use no TLS, and accept that tokens and data cross the network unencrypted
    #[arg(long)]
    pub(super) allow_plaintext: bool,
}
