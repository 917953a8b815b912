//! Hadoop's "simple" login: the client names a user, and this machine knows that user's groups.

use std::ffi::CString;

use keelfs_proto::limits::NAME_BYTES_MAX;
use keelfs_proto::wire::Claims;
use nix::unistd::{Group, User, geteuid, getgrouplist};

use crate::Shared;
use crate::exception::{Result, throw};

/// As in HDFS, its members are administrators, and so is the user who runs the node.
const ADMINISTRATORS: &str = "supergroup";

impl Shared {
    pub(crate) fn require_login(&self) -> Result<()> {
        if !self.simple_login {
            throw!(
                Login,
                "this KeelFS node admits no Hadoop clients; see its setting hadoop_login"
            );
        }
        Ok(())
    }

    pub(crate) async fn log_in(&self, user: String) -> Result<Claims> {
        self.require_login()?;
        if !(1..=NAME_BYTES_MAX).contains(&user.len()) || user.contains(char::is_control) {
            throw!(
                Login,
                "a user's name is 1 to {NAME_BYTES_MAX} bytes, without control characters"
            );
        }
        match tokio::task::spawn_blocking(move || look_up(user)).await {
            Ok(Ok(claims)) => Ok(claims),
            // Going on without them would be wrong where a group has fewer rights than others.
            _ => throw!(Login, "the NameNode's machine cannot look up the user's groups"),
        }
    }
}

/// A user without an account is in no group.
fn look_up(user: String) -> nix::Result<Claims> {
    let mut claims = Claims { expires: u64::MAX, ..Claims::default() };
    if let (Some(account), Ok(name)) = (User::from_name(&user)?, CString::new(&user[..])) {
        for id in getgrouplist(&name, account.gid)? {
            claims.groups.extend(Group::from_gid(id)?.map(|group| group.name));
        }
        claims.admin =
            account.uid == geteuid() || claims.groups.iter().any(|group| group == ADMINISTRATORS);
    }
    Ok(Claims { user, ..claims })
}
