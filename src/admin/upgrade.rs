//! `keelfs admin upgrade`: where a rolling upgrade stands, and finalizing it.

use anyhow::Result;
use clap::Subcommand;
use keelfs_client::{Admin, Upgrade};
use keelfs_proto::level::LEVEL_MAX;
use serde_json::json;

use super::outcome::Outcome;
use crate::output::printable;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show the cluster's feature level, and the nodes that are still to be upgraded
    Status,
    /// Switch on the new release's features; no node can go back after this
    Finalize,
}

pub(super) async fn run(admin: &Admin, command: Command) -> Result<Outcome> {
    if matches!(command, Command::Finalize) {
        admin.finalize_upgrade().await?;
    }
    let upgrade = admin.report().await?.upgrade;
    let json = json!({
        "level": upgrade.level,
        "level_max": upgrade.level_max,
        "finalized": upgrade.is_finalized(),
        "obstacles": upgrade.obstacles,
    });
    Ok(Outcome::success(text(&upgrade), json))
}

fn text(upgrade: &Upgrade) -> String {
    let Upgrade { level, level_max, obstacles, .. } = upgrade;
    let next_step = if *level_max < LEVEL_MAX {
        format!("Its leader runs an older release than this one, which supports level {LEVEL_MAX}.")
    } else if upgrade.is_finalized() {
        "There is no upgrade to finalize.".into()
    } else if obstacles.is_empty() {
        format!("Every node supports level {level_max}. Run `keelfs admin upgrade finalize`.")
    } else {
        let lines = obstacles.iter().map(|obstacle| format!("\n  {}", printable(obstacle)));
        format!("The level cannot be raised to {level_max} yet:{}", String::from_iter(lines))
    };
    format!("The cluster is at feature level {level}. {next_step}")
}
