//! `keelfs admin hadoop-config`: the site files of Hadoop's clients.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use keelfs_client::{Admin, Config};
use keelfs_client_core::CoreClient;
use serde_json::json;

use super::outcome::Outcome;
use crate::output::{printable, shell_word};

const HEAD: &str = "<?xml version=\"1.0\"?>\n<!-- Written by `keelfs admin hadoop-config`. -->\n";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The folder for the two files, which HADOOP_CONF_DIR then names
    dir: PathBuf,
    /// The NAME in hdfs://NAME/. Give the name of the HDFS you are replacing to keep its URIs
    /// working
    #[arg(long, default_value = "keelfs", value_name = "NAME", value_parser = service_name)]
    nameservice: String,
    /// Replace files that hold other settings
    #[arg(long)]
    force: bool,
}

pub(super) async fn run(
    admin: &Admin,
    config: Config,
    Args { dir, nameservice: name, force }: Args,
) -> Result<Outcome> {
    let namenodes = admin.report().await?.namenodes;
    let client = CoreClient::connect(config).await?;
    let uri = format!("hdfs://{name}");
    let ids = Vec::from_iter(namenodes.iter().map(|namenode| format!("nn{}", namenode.id)));
    let mut hdfs = vec![
        ("dfs.nameservices".into(), name.clone()),
        (format!("dfs.ha.namenodes.{name}"), ids.join(",")),
        (
            format!("dfs.client.failover.proxy.provider.{name}"),
            "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider".into(),
        ),
        // A new client tries the NameNodes in turn, and by default sleeps for half a second before
        // the third. Shorter sleeps take more tries to outlast an outage of the same length.
        ("dfs.client.failover.sleep.base.millis".into(), "20".into()),
        ("dfs.client.failover.max.attempts".into(), "20".into()),
        // Java clients take the block size and the replication from their own configuration, not
        // from the NameNode.
        ("dfs.blocksize".into(), client.defaults().block_size.to_string()),
        ("dfs.replication".into(), client.defaults().replication.to_string()),
        // An idle writer sends a heartbeat packet after half of this time, well within the two
        // minutes for which a DataNode waits.
        ("dfs.client.socket-timeout".into(), "60000".into()),
        // If a pipeline loses a node and no replacement exists, let the writer continue as long as
        // two nodes are left. Without this, a writer that flushes would need all three, and would
        // fail when one node restarts.
        ("dfs.client.block.write.replace-datanode-on-failure.min-replication".into(), "2".into()),
    ];
    for (id, namenode) in ids.iter().zip(&namenodes) {
        hdfs.extend(["rpc", "http", "https"].map(|kind| {
            (format!("dfs.namenode.{kind}-address.{name}.{id}"), namenode.address.clone())
        }));
    }
    let core = [
        ("fs.defaultFS".into(), uri.clone()),
        // With Hadoop's defaults, an unreachable NameNode costs a client 20 seconds, and a frozen
        // one 120 seconds.
        ("ipc.client.connect.timeout".into(), "3000".into()),
        ("ipc.client.rpc-timeout.ms".into(), "20000".into()),
    ];
    let files =
        [(dir.join("core-site.xml"), site(&core)), (dir.join("hdfs-site.xml"), site(&hdfs))];
    for (path, text) in &files {
        let is_foreign = path.exists() && !fs::read_to_string(path).is_ok_and(|old| old == *text);
        ensure!(
            force || !is_foreign,
            "{} holds other settings; name another folder, or replace it with --force",
            printable(path)
        );
    }
    fs::create_dir_all(&dir).with_context(|| printable(&dir))?;
    for (path, text) in &files {
        fs::write(path, text).with_context(|| printable(path))?;
    }
    let dir = std::path::absolute(&dir)?;
    let text = format!(
        "Hadoop's clients reach this cluster as {uri}/ after\n  export HADOOP_CONF_DIR={}",
        shell_word(&dir)
    );
    Ok(Outcome::success(text, json!({ "hdfs_uri": uri, "dir": dir.to_string_lossy() })))
}

/// Renders `settings` as one of Hadoop's XML configuration files.
fn site(settings: &[(String, String)]) -> String {
    let mut text = format!("{HEAD}<configuration>\n");
    for (name, value) in settings {
        let value = value.replace('&', "&amp;").replace('<', "&lt;");
        writeln!(text, "  <property><name>{name}</name><value>{value}</value></property>")
            .expect("a string grows as needed");
    }
    text + "</configuration>\n"
}

/// Checks the name of a nameservice. It must be valid as the host of a URI, and has no dots because
/// it becomes one part of dotted configuration keys.
pub(super) fn service_name(name: &str) -> Result<String> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    ensure!(
        is_plain && name.starts_with(|c: char| c.is_ascii_alphabetic()) && !name.ends_with('-'),
        "write letters, digits and inner hyphens, starting with a letter"
    );
    Ok(name.into())
}
