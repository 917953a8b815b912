//! Users and groups: the names that KeelFS reserves, and the rules for all other names.

use crate::limits::NAME_BYTES_MAX;
use crate::wire::Claims;
use crate::{Result, fail};

/// The name under which the nodes act, and the first owner of the root.
pub const CLUSTER_USER: &str = "keelfs";
/// HDFS's name for the administrators' group, and the first group of the root.
pub const ADMIN_GROUP: &str = "supergroup";

impl Claims {
    /// The identity under which the cluster does its own housekeeping.
    pub fn of_cluster() -> Claims {
        Claims { user: CLUSTER_USER.into(), admin: true, expires: u64::MAX, ..Claims::default() }
    }

    pub fn require_admin(&self) -> Result<()> {
        if !self.admin {
            let user = &self.user;
            fail!(PermissionDenied, "Permission denied: user {user:?} is not an administrator");
        }
        Ok(())
    }
}

/// Checks the name of a user or a group. A colon would make `chown USER:GROUP` ambiguous, and a
/// user's name is also that of a directory.
pub fn check_account_name(name: &str) -> Result<()> {
    let odd = name.trim() != name || name.contains(|c: char| c.is_control() || ":/".contains(c));
    if odd || !(1..=NAME_BYTES_MAX).contains(&name.len()) || matches!(name, "." | "..") {
        fail!(
            InvalidInput,
            "a name has 1 to {NAME_BYTES_MAX} bytes, with no colon, no slash, no control character \
             and no space at either end, and is not `.` or `..`"
        );
    }
    Ok(())
}
