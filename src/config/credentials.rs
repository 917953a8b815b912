//! The cluster's secret, and the first administrator's token.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use keelfs_client::Config;
use keelfs_net::token::Secret;
use keelfs_proto::wire::Claims;
use rustix::process::{getegid, geteuid};

use super::private::read_private;

/// This token is stored beside the secret, so an earlier expiry would protect nothing.
const ADMIN_TOKEN_LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub(crate) fn read_secret(path: &Path) -> Result<Secret> {
    read_private(path)
        .and_then(|text| Ok(text.parse()?))
        .with_context(|| path.display().to_string())
}

/// The text of a `client.toml` that makes the user who runs this an administrator.
pub(crate) fn admin_client_file(
    namenodes: Vec<String>,
    secret: &Secret,
    ca: Option<&str>,
) -> Result<String> {
    let name = |flag, id: u32| {
        account(flag).filter(|name| check_account_name(name).is_ok()).unwrap_or(id.to_string())
    };
    let (user, groups) = (name("-un", geteuid().as_raw()), vec![name("-gn", getegid().as_raw())]);
    let token = secret.listed_token(
        Claims { user, groups, admin: true, ..Claims::default() },
        ADMIN_TOKEN_LIFETIME,
    )?;
    let config = ca.into_iter().try_fold(Config::new(namenodes, ""), Config::with_ca)?;
    let contents = keelfs_client_core::config::client_file(&config, &token, None);
    Ok(format!("# Whoever can read this file is an administrator of the cluster.\n{contents}"))
}

/// Asks the `id` program for the name of this process's user (`-un`) or group (`-gn`). Unlike
/// `/etc/passwd`, it knows accounts from a directory service. In a container there may be no name.
fn account(flag: &str) -> Option<String> {
    let output = Command::new("id").arg(flag).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Checks the name of a user or a group, in the form that clap's `value_parser` takes.
pub(crate) fn check_account_name(name: &str) -> Result<String> {
    keelfs_proto::principals::check_account_name(name)?;
    Ok(name.to_owned())
}
