//! `keelfs admin key`: changing the cluster's secret while it runs.
//!
//! Every node learns the new key before any signs with it, so no node ever meets a signature that
//! it cannot check. A rotation that is cut short does no harm, and the next one starts afresh.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use futures::{StreamExt, stream};
use keelfs_client::{Admin, Config};
use keelfs_client_core::{order_datanode_keys, order_namenode_keys};
use keelfs_net::token::{Secret, Token};
use keelfs_proto::wire::{KeyOrder, key_order};
use serde_json::{Value, json};

use super::outcome::Outcome;
use super::token;
use crate::config::{SECRET_FILE, read_secret, write_private};
use crate::output::{count, printable, table};

const NODES_AT_ONCE: usize = 64;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show the keys that the nodes have
    List,
    /// Have every node sign with a new key; tokens signed with the old keys stay valid
    Rotate {
        /// Go on without the nodes that are down, to which the new secret must then be copied
        #[arg(long)]
        force: bool,
    },
    /// Have every node drop all keys but the newest, which invalidates the tokens that they signed
    Retire {
        /// Go on even if a user would be left with no valid token, or nodes are down
        #[arg(long)]
        force: bool,
    },
}

/// The nodes that hold the cluster's keys.
struct KeyHolders<'a> {
    admin: &'a Admin,
    /// Each node's address, and whether the node is a NameNode.
    nodes: Vec<(String, bool)>,
}

/// Runs a command. If `client_file` lies in the folder that `keelfs init` wrote, the copies of the
/// secret there are updated too, so that machines added later get the current keys.
pub(super) async fn run(
    admin: &Admin,
    config: &Config,
    client_file: Option<PathBuf>,
    command: Command,
) -> Result<Outcome> {
    let report = admin.report().await?;
    let namenodes = report.namenodes.into_iter().map(|node| (node.address, true));
    let datanodes = report.datanodes.into_iter().map(|listed| (listed.node.address, false));
    let mut holders = KeyHolders { admin, nodes: namenodes.chain(datanodes).collect() };
    let (rings, silent) = holders.order(key_order::Body::Show(true).into()).await;
    let force = match command {
        Command::List => return Ok(listing(&rings, &silent)),
        Command::Rotate { force } | Command::Retire { force } => force,
    };
    ensure!(
        force || silent.is_empty(),
        "nothing was changed, since some nodes cannot be asked; start them, or add --force{}",
        failure_lines(&silent)
    );
    holders.nodes.retain(|(address, _)| rings.contains_key(address));
    let first = rings.values().next().context("no node answers")?;
    let secret_copies = secret_copies(client_file.as_deref(), first);
    let (orders, mut text) = match command {
        Command::Retire { .. } => {
            ensure!(
                rings.values().all(|ring| ring[0] == first[0]),
                "the nodes sign with different keys; rotate first"
            );
            if !force {
                check_tokens(admin, config, first[0]).await?;
            }
            (
                vec![key_order::Body::KeepOnly(first[0]).into()],
                "The old keys are retired.".to_owned(),
            )
        }
        _ => {
            let new = Secret::generate();
            let text = "Every node signs with a new key. Issue new tokens, and then run `keelfs admin key retire`.";
            (
                vec![new.learn_order(), key_order::Body::SignWith(new.ring().ids[0]).into()],
                text.into(),
            )
        }
    };
    let mut rings = rings;
    for order in orders {
        let (now, failures) = holders.order(order.clone()).await;
        ensure!(
            failures.is_empty(),
            "the command was cut short, which does no harm; run it again{}",
            failure_lines(&failures)
        );
        for (path, secret) in &secret_copies {
            secret.apply_key_order(&order).with_context(|| path.display().to_string())?;
            write_private(path, secret.to_text())?;
        }
        rings = now;
    }
    if !silent.is_empty() {
        text += &format!(
            "\nCopy another node's secret to these before they start:{}",
            failure_lines(&silent)
        );
    }
    let shown = listing(&rings, &BTreeMap::new());
    Ok(Outcome::success(format!("{}\n{text}", shown.text), listing(&rings, &silent).json))
}

impl KeyHolders<'_> {
    /// Sends `order` to every node. Returns two maps by address: the key ids of each node that
    /// carried it out, signing key first, and the error of each node that did not.
    async fn order(
        &self,
        order: KeyOrder,
    ) -> (BTreeMap<String, Vec<u64>>, BTreeMap<String, String>) {
        let ask = async |(address, is_namenode): &(String, bool)| {
            let ring = match is_namenode {
                true => order_namenode_keys(self.admin, address, order.clone()).await,
                false => order_datanode_keys(self.admin, address, order.clone()).await,
            };
            (address.clone(), ring)
        };
        let (mut rings, mut failures) = (BTreeMap::new(), BTreeMap::new());
        let mut answers = stream::iter(&self.nodes).map(ask).buffer_unordered(NODES_AT_ONCE);
        while let Some((address, answer)) = answers.next().await {
            match answer {
                Ok(ring) => _ = rings.insert(address, ring.ids),
                Err(error) => _ = failures.insert(address, error.to_string()),
            }
        }
        (rings, failures)
    }
}

/// Finds the copies of this cluster's secret beside `client_file` and one folder below it. A file
/// counts only if it holds the signing key of `ring`, so another cluster's is left alone.
fn secret_copies(client_file: Option<&Path>, ring: &[u64]) -> Vec<(PathBuf, Secret)> {
    let Some(top) = client_file.and_then(|file| crate::config::folder_of(file).ok()) else {
        return Vec::new();
    };
    let inner = fs::read_dir(&top).into_iter().flatten().flatten().map(|entry| entry.path());
    let paths = inner
        .chain([top.clone()])
        .map(|folder| folder.join(SECRET_FILE))
        .filter(|path| path.is_file());
    let read = paths.filter_map(|path| read_secret(&path).ok().map(|secret| (path, secret)));
    read.filter(|(_, secret)| secret.ring().ids.contains(&ring[0])).collect()
}

/// Fails if retiring every key but `kept` would invalidate the caller's own token, or the last
/// valid token of any user.
async fn check_tokens(admin: &Admin, config: &Config, kept: u64) -> Result<()> {
    let own = Token::parse(config.token())?.unverified_claims()?;
    ensure!(
        own.key == kept,
        "your own token has an old key; first run\n  keelfs admin token issue {} --admin --lifetime 10y --client-file YOUR_CLIENT_FILE",
        printable(&own.user),
    );
    let valid = admin.tokens().await?.into_iter().filter(|token| token.is_valid());
    let (new, mut ending): (Vec<_>, Vec<_>) =
        valid.partition(|token| token.key.to_string() == format!("{kept:016x}"));
    let users_with_new_token = BTreeSet::from_iter(new.into_iter().map(|token| token.user));
    ending.retain(|token| !users_with_new_token.contains(&token.user));
    if !ending.is_empty() {
        let heading = format!(
            "{} would end; issue new ones to these users, or add --force\n",
            count(ending.len() as u64, "valid token")
        );
        bail!(token::listing(&ending, &heading).text);
    }
    Ok(())
}

fn failure_lines(failures: &BTreeMap<String, String>) -> String {
    failures
        .iter()
        .map(|(address, why)| format!("\n  {}: {}", printable(address), printable(why)))
        .collect()
}

fn listing(rings: &BTreeMap<String, Vec<u64>>, silent: &BTreeMap<String, String>) -> Outcome {
    let mut keys = BTreeMap::<String, [usize; 2]>::new();
    for (position, id) in rings.values().flat_map(|ring| ring.iter().enumerate()) {
        let [signing, holding] = keys.entry(format!("{id:016x}")).or_default();
        (*signing, *holding) = (*signing + usize::from(position == 0), *holding + 1);
    }
    let rows = keys
        .iter()
        .map(|(id, [signing, holding])| [id.clone(), signing.to_string(), holding.to_string()]);
    let entries = keys.iter().map(
        |(id, [signing, holding])| json!({ "id": id, "signing": signing, "accepting": holding }),
    );
    Outcome {
        text: table(["KEY", "NODES THAT SIGN WITH IT", "NODES THAT ACCEPT IT"], rows)
            + &failure_lines(silent),
        json: json!({ "keys": Value::from_iter(entries), "unreachable": silent }),
        succeeded: silent.is_empty(),
    }
}
