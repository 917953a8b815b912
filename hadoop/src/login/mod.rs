//! Deciding which user a Hadoop client is.
//!
//! A client either has a KeelFS token in the form of a Hadoop delegation token, or makes a *simple*
//! login, in which it states a name and is believed. The groups of a simple login come from the
//! node's operating system. A node that listens only on loopback accepts simple logins only from
//! the account that runs the node, so other accounts on the machine cannot pose as any user.

mod delegation_token;
pub(crate) mod digest_md5;

use std::ffi::CString;
use std::net::IpAddr;

pub use delegation_token::{delegation, token_file};
use keelfs_net::token::Token;
use keelfs_net::transport::Peer;
use keelfs_proto::limits::{NAME_BYTES_MAX, is_principal_name};
use keelfs_proto::principals::ADMIN_GROUP;
use keelfs_proto::wire::Claims;
use nix::unistd::{Group, User, geteuid, getgrouplist};

use crate::config::Logins;
use crate::context::NodeContext;
use crate::exception::{Result, throw};

impl NodeContext {
    /// Fails if the node is set to admit no Hadoop logins.
    pub(crate) fn require_login(&self) -> Result<()> {
        if self.logins == Logins::None {
            throw!(
                Security,
                "this KeelFS node takes only WebHDFS requests with a token as the parameter delegation; see its setting hadoop_login"
            );
        }
        Ok(())
    }

    /// Logs in with the identifier of a delegation token. `proves` is given a password that could
    /// go with the identifier, and says whether the client has shown that it knows that password.
    pub(crate) fn log_in_by_proof(
        &self,
        identifier: &[u8],
        peer: IpAddr,
        proves: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Claims> {
        let Some(body) = delegation_token::body(identifier) else {
            throw!(InvalidToken, "the token is damaged, or is not one of KeelFS");
        };
        let claims =
            self.secret.verify_proof(body, |right| proves(&delegation_token::password(right)))?;
        self.accept(claims, peer)
    }

    /// Logs in with WebHDFS's parameter `delegation`, which holds a native token or a delegation
    /// token.
    pub(crate) fn log_in_by_delegation(&self, value: &str, peer: IpAddr) -> Result<Claims> {
        if Token::parse(value.trim()).is_ok() {
            return self.accept(self.secret.open_token(value.trim())?, peer);
        }
        let (identifier, password) = delegation_token::read_delegation(value).unwrap_or_default();
        // Comparing the hashes takes constant time, and so reveals nothing of the right value.
        self.log_in_by_proof(&identifier, peer, |right| {
            blake3::hash(right) == blake3::hash(&password)
        })
    }

    /// Checks that a verified token is still valid and names a user.
    fn accept(&self, claims: Claims, peer: IpAddr) -> Result<Claims> {
        self.secret.check(&claims)?;
        if claims.user.is_empty() {
            throw!(InvalidToken, "the token names no user");
        }
        Ok(Claims { peer: peer.to_string(), ..claims })
    }

    /// Makes a simple login, if the node's settings allow one from this peer.
    pub(crate) async fn log_in_by_name(&self, user: String, peer: Peer) -> Result<Claims> {
        self.require_login()?;
        if self.logins != Logins::Simple {
            throw!(
                Security,
                "by its setting hadoop_login, this KeelFS node takes only tokens: name a file from `keelfs admin token hadoop` in \
                 HADOOP_TOKEN_FILE_LOCATION, or for WebHDFS add the parameter delegation"
            );
        }
        if let Err(refusal) = peer.require_owner_if_local() {
            throw!(Security, "{refusal}");
        }
        if !is_principal_name(&user) {
            throw!(
                Security,
                "a user's name is 1 to {NAME_BYTES_MAX} bytes, without control characters"
            );
        }
        Ok(Claims { peer: peer.address.to_string(), ..self.look_up(user).await? })
    }

    /// The groups that `user` has when calling. A token lists its own groups, so without simple
    /// logins only the caller's are known.
    pub(crate) async fn groups_of(&self, caller: &Claims, user: String) -> Result<Vec<String>> {
        if user == caller.user {
            return Ok(caller.groups.clone());
        } else if self.logins != Logins::Simple {
            throw!(Io, "a user's groups are in their token; `keelfs admin token list` shows them");
        }
        Ok(self.look_up(user).await?.groups)
    }

    async fn look_up(&self, user: String) -> Result<Claims> {
        let permit = self.limits.look_ups.clone().acquire_owned().await;
        match tokio::task::spawn_blocking(move || (look_up(user), permit).0).await {
            Ok(Ok(claims)) => Ok(claims),
            // The login must fail. Going on without groups would give the user too much wherever a
            // group has fewer rights than "other".
            _ => throw!(Security, "the NameNode's machine cannot look up the user's groups"),
        }
    }
}

/// The claims of a simple login, from the system's accounts. A user without an account is in no
/// group.
fn look_up(user: String) -> nix::Result<Claims> {
    let mut claims = Claims { expires: u64::MAX, unproven: true, ..Claims::default() };
    if let (Some(account), Ok(name)) = (User::from_name(&user)?, CString::new(&user[..])) {
        for id in getgrouplist(&name, account.gid)? {
            claims.groups.extend(Group::from_gid(id)?.map(|group| group.name));
        }
        // As in HDFS, the user who runs the node is an administrator too.
        claims.admin =
            account.uid == geteuid() || claims.groups.iter().any(|group| group == ADMIN_GROUP);
    }
    Ok(Claims { user, ..claims })
}
