//! `keelfs admin token`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Subcommand;

use crate::config::{check_account_name, read_secret};
use crate::output::say;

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
        #[arg(long, default_value = "30d", value_name = "DURATION", value_parser = lifetime)]
        lifetime: Duration,
    },
}

pub(super) fn run(command: Command) -> Result<()> {
    let Command::Issue { user, secret_file, group, admin, lifetime } = command;
    Ok(say!("{}", read_secret(&secret_file)?.user_token(&user, &group, admin, lifetime))?)
}

fn lifetime(text: &str) -> Result<Duration> {
    // The parser takes `30M` for months, and its writer may well mean minutes.
    let mut units = text.split(|c: char| !c.is_alphabetic());
    ensure!(!units.any(|unit| unit == "M"), "write `m` for minutes or `months` for months");
    let lifetime = humantime::parse_duration(text)?;
    ensure!(lifetime >= Duration::from_secs(1), "a token lasts at least 1s");
    Ok(lifetime)
}
