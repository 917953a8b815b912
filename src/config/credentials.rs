//! The cluster's secret, and the first administrator's token.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keelfs_proto::limits::NAME_BYTES_MAX;
use keelfs_proto::token::Secret;

use super::render;
use crate::output::shell_word;

/// This token is stored beside the secret, so an earlier expiry would protect nothing.
const ADMIN_TOKEN_LIFETIME: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
/// Ample for 64 digits and the white space that an editor may add.
const SECRET_FILE_BYTES_MAX: u64 = 1024;

/// Reads a secret, unless other users could read it too.
pub(crate) fn read_secret(path: &Path) -> Result<Secret> {
    let read = || -> Result<Secret> {
        let file = File::open(path)?;
        let mode = file.metadata()?.permissions().mode();
        let secret = std::io::read_to_string(file.take(SECRET_FILE_BYTES_MAX))?.parse()?;
        ensure!(
            mode & 0o077 == 0,
            "other users have access to this secret; run `chmod 600 {}`",
            shell_word(path)
        );
        Ok(secret)
    };
    read().with_context(|| path.display().to_string())
}

/// The text of a `client.toml` that makes the user who runs this an administrator.
pub(crate) fn admin_client_file(namenodes: Vec<String>, secret: &Secret) -> Result<String> {
    let user = account("-un").unwrap_or_else(|| rustix::process::geteuid().as_raw().to_string());
    let group = account("-gn").unwrap_or_else(|| rustix::process::getegid().as_raw().to_string());
    let token = secret.user_token(&user, &[group], true, ADMIN_TOKEN_LIFETIME);
    let contents = toml::toml! { namenodes = namenodes token = token };
    render("Whoever can read this file is an administrator of the cluster.", &contents)
}

/// Asks `id`, which also knows accounts from a directory service. A container's may have no name.
fn account(flag: &str) -> Option<String> {
    let output = Command::new("id").arg(flag).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Checks the name of a user or a group. A colon would make `chown USER:GROUP` ambiguous.
pub(crate) fn check_account_name(name: &str) -> Result<String> {
    let odd = name.trim() != name || name.contains(|c: char| c.is_control() || c == ':');
    ensure!(
        !odd && (1..=NAME_BYTES_MAX).contains(&name.len()),
        "a name has 1 to {NAME_BYTES_MAX} bytes, with no colon, no control character and no space \
         at either end"
    );
    Ok(name.to_owned())
}
