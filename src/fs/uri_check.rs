//! Checking that the operands which are URIs belong to this cluster.
//!
//! All of a command's operands are checked before the command does anything. A URI of another file
//! system is never read as a path in this cluster, and that file system is not contacted.

use std::ffi::OsString;
use std::time::Duration;

use keelfs_distcp::HadoopSite;

use super::failure::{Failure, Result};
use super::syntax::ParsedArgs;
use super::uri::Uri;
use crate::output::printable;

/// The nameservice that `keelfs admin hadoop-config` writes unless it is given another.
const DEFAULT_SERVICE: &str = "keelfs";
/// The port that Hadoop assumes when a URI has none.
const DEFAULT_PORT: u16 = 8020;
const LOOK_UP_MAX: Duration = Duration::from_secs(10);

/// Turns local files' URIs into paths, and refuses any URI that is wrong whatever the cluster.
pub(super) fn check_schemes(args: &mut ParsedArgs) -> Result<()> {
    for index in 0..args.operands.len() {
        let word = &args.operands[index];
        let Some(Uri { scheme, authority, path }) = Uri::parse(word) else { continue };
        let fault = match (&*scheme, args.is_local(index)) {
            // The URI may hold a password, so the error does not show it.
            _ if authority.contains('@') => {
                return Err(Failure::usage("A URI must hold no user or password"));
            }
            ("file" | "hdfs" | "keelfs", _) if path.is_empty() => "has no path; the root is /",
            ("file", true) if ["", "localhost"].contains(&authority) => {
                args.operands[index] = OsString::from(path);
                continue;
            }
            (_, true) => "is not a local path",
            ("hdfs" | "keelfs", false) => continue,
            ("file", false) => "is not in the cluster; put and get copy local files",
            _ => "is not in the cluster; `keelfs distcp` copies between file systems",
        };
        return Err(Failure::usage(format!("`{}' {fault}", printable(word))));
    }
    Ok(())
}

/// Refuses the URIs that do not lead to the NameNodes `ours`.
pub(super) async fn check_authorities(args: &ParsedArgs, ours: &[String]) -> Result<()> {
    let mut checked = vec![""];
    for word in &args.operands {
        let Some(Uri { authority, .. }) = Uri::parse(word) else { continue };
        if !checked.contains(&authority) && !is_ours(authority, ours).await? {
            return Err(Failure::new(format!(
                "`{}' is not in this cluster, whose NameNodes are {}. The name of a nameservice \
                 is looked up in the site files in HADOOP_CONF_DIR",
                printable(word),
                ours.join(", ")
            )));
        }
        checked.push(authority);
    }
    Ok(())
}

async fn is_ours(authority: &str, ours: &[String]) -> Result<bool> {
    let mut theirs = vec![authority.to_owned()];
    if port(authority).is_none() {
        theirs = HadoopSite::from_environment().map_err(Failure::new)?.namenodes(authority);
    }
    if theirs.is_empty() && authority == DEFAULT_SERVICE {
        return Ok(true);
    } else if theirs.is_empty() {
        theirs.push(format!("{authority}:{DEFAULT_PORT}"));
    }
    // One NameNode in common is enough, since site files may still list a NameNode that has been
    // replaced.
    for (theirs, ours) in theirs.iter().flat_map(|one| ours.iter().map(move |own| (one, own))) {
        if is_same_server(theirs, ours).await {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn is_same_server(one: &str, other: &str) -> bool {
    let sockets = async |address: &str| {
        let found = tokio::time::timeout(LOOK_UP_MAX, tokio::net::lookup_host(address)).await;
        Vec::from_iter(found.into_iter().flatten().flatten())
    };
    one.eq_ignore_ascii_case(other)
        || port(one) == port(other) && {
            let (one, other) = tokio::join!(sockets(one), sockets(other));
            one.iter().any(|socket| other.contains(socket))
        }
}

fn port(address: &str) -> Option<u16> {
    address.rsplit_once(':')?.1.parse().ok()
}
