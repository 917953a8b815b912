//! Who a client is: the bearer of a token, or with a "simple" login whoever it says. A node that
//! listens on loopback alone takes a simple login only from the user who runs the node.

pub(crate) mod digest;
mod token;

use std::ffi::CString;
use std::net::IpAddr;

use keelfs_net::token::Token;
use keelfs_net::transport::Peer;
use keelfs_proto::limits::{NAME_BYTES_MAX, is_principal_name};
use keelfs_proto::principals::ADMIN_GROUP;
use keelfs_proto::wire::Claims;
use nix::unistd::{Group, User, geteuid, getgrouplist};
pub use token::{delegation, token_file};

use crate::Shared;
use crate::exception::{Result, throw};

/// Which of Hadoop's clients a node admits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Logins {
    None,
    Token,
    /// Also those that only give a name.
    Simple,
}

impl Shared {
    pub(crate) fn require_login(&self) -> Result<()> {
        if self.logins == Logins::None {
            throw!(
                Login,
                "this KeelFS node takes only WebHDFS requests with a token as the parameter delegation; see its setting hadoop_login"
            );
        }
        Ok(())
    }

    /// `proves` is given the password that goes with the identifier.
    pub(crate) fn log_in_by_proof(
        &self,
        identifier: &[u8],
        peer: IpAddr,
        proves: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Claims> {
        let Some(body) = token::body(identifier) else {
            throw!(BadToken, "the token is damaged, or is not one of KeelFS");
        };
        let claims = self.secret.verify_proof(body, |right| proves(&token::password(right)))?;
        self.accept(claims, peer)
    }

    /// The value is a token in either form.
    pub(crate) fn log_in_by_delegation(&self, value: &str, peer: IpAddr) -> Result<Claims> {
        if Token::parse(value.trim()).is_ok() {
            return self.accept(self.secret.open_token(value.trim())?, peer);
        }
        let (identifier, password) = token::read_delegation(value).unwrap_or_default();
        // `Hash` compares in constant time.
        self.log_in_by_proof(&identifier, peer, |right| {
            blake3::hash(right) == blake3::hash(&password)
        })
    }

    fn accept(&self, claims: Claims, peer: IpAddr) -> Result<Claims> {
        self.secret.check(&claims)?;
        if claims.user.is_empty() {
            throw!(BadToken, "the token names no user");
        }
        Ok(Claims { peer: peer.to_string(), ..claims })
    }

    pub(crate) async fn log_in_by_name(&self, user: String, peer: Peer) -> Result<Claims> {
        self.require_login()?;
        if self.logins != Logins::Simple {
            throw!(
                Login,
                "by its setting hadoop_login, this KeelFS node takes only tokens: name a file from `keelfs admin token hadoop` in \
                 HADOOP_TOKEN_FILE_LOCATION, or for WebHDFS add the parameter delegation"
            );
        }
        if let Err(refusal) = peer.require_owner_if_local() {
            throw!(Login, "{refusal}");
        }
        if !is_principal_name(&user) {
            throw!(
                Login,
                "a user's name is 1 to {NAME_BYTES_MAX} bytes, without control characters"
            );
        }
        Ok(Claims { peer: peer.address.to_string(), ..self.look_up(user).await? })
    }

    /// The groups that count when `user` calls. Those of a token's bearer are in the token.
    pub(crate) async fn groups_of(&self, caller: &Claims, user: String) -> Result<Vec<String>> {
        if user == caller.user {
            return Ok(caller.groups.clone());
        } else if self.logins != Logins::Simple {
            throw!(Io, "a user's groups are in their token; `keelfs admin token list` shows them");
        }
        Ok(self.look_up(user).await?.groups)
    }

    async fn look_up(&self, user: String) -> Result<Claims> {
        let permit = self.room.look_ups.clone().acquire_owned().await;
        match tokio::task::spawn_blocking(move || (look_up(user), permit).0).await {
            Ok(Ok(claims)) => Ok(claims),
            // Going on without them would be wrong where a group has fewer rights than others.
            _ => throw!(Login, "the NameNode's machine cannot look up the user's groups"),
        }
    }
}

/// A user without an account is in no group.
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
