//! `keelfs admin quota`: setting, clearing and listing the name and space quotas of directories.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgGroup, Subcommand};
use keelfs_client::{Admin, Client, Config, Quota, QuotaLimits};
use serde_json::{Value, json};

use super::outcome::Outcome;
use crate::config::Size;
use crate::output::{printable, size, table};

/// The value of `--names` or `--space`. `None` stands for the word `none`, which removes the limit.
#[derive(Clone, Copy)]
pub(super) struct Limit(Option<u64>);

#[derive(Subcommand)]
pub(super) enum Command {
    /// Limit what a directory's tree may hold
    #[command(group = ArgGroup::new("limits").required(true).multiple(true))]
    Set {
        /// The directory
        path: PathBuf,
        /// The most files, directories and links, with the directory itself; or `none`
        #[arg(long, group = "limits", value_name = "COUNT", value_parser = names)]
        names: Option<Limit>,
        /// The most bytes with their replicas, such as 30TiB; or `none`
        #[arg(long, group = "limits", value_name = "SIZE", value_parser = space)]
        space: Option<Limit>,
    },
    /// Remove both limits of a directory
    Clear {
        /// The directory
        path: PathBuf,
    },
    /// Show every directory that has a limit, and how much of its space only snapshots hold
    List,
}

pub(super) async fn run(admin: &Admin, config: Config, command: Command) -> Result<Outcome> {
    let (path, names, space) = match command {
        Command::List => return Ok(listing(&admin.quotas().await?)),
        Command::Set { path, names, space } => (path, names, space),
        Command::Clear { path } => (path, Some(Limit(None)), Some(Limit(None))),
    };
    let limits = names.into_iter().fold(QuotaLimits::new(), |limits, most| limits.names(most.0));
    let limits = space.into_iter().fold(limits, |limits, most| limits.space(most.0));
    let client = Client::connect(config).await?;
    client.set_quota(&path, &limits).await?;
    let quota = client.quota(&path).await?;
    Ok(listing(&[(path, quota)]))
}

fn listing(quotas: &[(PathBuf, Quota)]) -> Outcome {
    let row = |(path, quota): &(PathBuf, Quota)| {
        let [names, space] =
            [quota.names_max.map(|most| most.to_string()), quota.space_max.map(size)];
        let [names, space] = [names, space].map(|most| most.unwrap_or("none".into()));
        let held = size(quota.snapshot_space);
        [printable(path), quota.names.to_string(), names, size(quota.space), space, held]
    };
    let entry = |(path, quota): &(PathBuf, Quota)| {
        json!({
            "path": path.to_string_lossy(),
            "names": quota.names,
            "name_quota": quota.names_max,
            "space": quota.space,
            "space_quota": quota.space_max,
            "snapshot_space": quota.snapshot_space,
        })
    };
    let header = ["DIRECTORY", "NAMES", "NAME QUOTA", "SPACE", "SPACE QUOTA", "HELD BY SNAPSHOTS"];
    Outcome::success(
        table(header, quotas.iter().map(row)),
        json!({ "quotas": Value::from_iter(quotas.iter().map(entry)) }),
    )
}

fn names(text: &str) -> Result<Limit> {
    unless_none(text, |text| text.parse().ok().context("write a whole number, or `none`"))
}

fn space(text: &str) -> Result<Limit> {
    unless_none(text, |text| text.parse().map(|Size(bytes)| bytes))
}

fn unless_none(text: &str, parse: fn(&str) -> Result<u64>) -> Result<Limit> {
    (!text.eq_ignore_ascii_case("none")).then(|| parse(text)).transpose().map(Limit)
}
