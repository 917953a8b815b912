//! Advice for the two ways in which home directories surprise a new user.
//!
//! A relative path starts at the user's home directory in the cluster, which nothing creates
//! unasked. And the user's own shell replaces `~` with the home directory on this machine, which is
//! usually not a path in the cluster. Both mistakes end in "No such file or directory".

use std::path::Path;

use super::shell::Shell;
use super::syntax::ParsedArgs;
use super::uri;
use crate::output::printable;

/// Prints one line of advice if an operand was reported as missing because it relied on `~`, or
/// because it is relative and the home directory does not exist.
pub(super) async fn explain_missing_operands(shell: &Shell, args: &ParsedArgs) {
    let operands = args.operands.iter().enumerate();
    let missing: Vec<&Path> = operands
        .filter(|(index, operand)| !args.is_local(*index) && uri::split(operand).0.is_empty())
        .map(|(_, operand)| Path::new(operand))
        .filter(|operand| shell.reporter.was_missing(operand))
        .collect();
    if missing.is_empty() {
        return;
    }
    let home = printable(&shell.home);
    let is_absent = async |path: &Path| matches!(shell.client.exists(path).await, Ok(false));
    let has_local_home = match std::env::home_dir().filter(|local| *local != shell.home) {
        Some(local) => {
            missing.iter().any(|path| path.starts_with(&local)) && is_absent(&local).await
        }
        None => false,
    };
    // The error line for `.` has its own advice.
    let is_relative = |path: &&Path| path.is_relative() && path.as_os_str() != ".";
    if has_local_home || missing.iter().any(|path| path.starts_with("~")) {
        shell.reporter.warn(format_args!(
            "`~' does not lead to your home directory in the cluster, {home}; a relative path does"
        ));
    } else if missing.iter().any(is_relative) && is_absent(&shell.home).await {
        shell.reporter.warn(format_args!(
            "A relative path starts at {home}, which does not exist; `keelfs fs mkdir -p .` makes it"
        ));
    }
}
