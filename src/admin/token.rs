//! `keelfs admin token`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;

use super::{Reply, duration};
use crate::config::{check_account_name, read_secret};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print a token for a user's client.toml; the cluster need not be running
    Issue {
        /// The user whom the token names
        #[arg(value_parser = check_account_name)]
        user: String,
        /// The cluster's secret
        #[arg(long, value_name = "FILE")]
        secret_file: PathBuf,
        /// A group of the user; may be repeated
        #[arg(long, value_parser = check_account_name)]
        group: Vec<String>,
        /// Let the user do anything
        #[arg(long)]
        admin: bool,
        /// How long the token is good for, such as 12h or 90d
        #[arg(long, default_value = "30d", value_name = "DURATION", value_parser = duration)]
        lifetime: Duration,
    },
}

pub(super) fn run(command: Command) -> Result<Reply> {
    let Command::Issue { user, secret_file, group, admin, lifetime } = command;
    let token = read_secret(&secret_file)?.user_token(&user, &group, admin, lifetime);
    Ok(Reply::well(token.clone(), serde_json::json!({ "token": token })))
}
