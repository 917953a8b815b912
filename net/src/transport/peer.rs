//! What a server knows of a caller before any token: its address, and whether it uses TLS.

use std::net::IpAddr;

use keelfs_proto::{Result, fail};

/// Where a connection comes from, and how.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub address: IpAddr,
    pub is_encrypted: bool,
    pub(super) must_encrypt: bool,
    /// The node listens on loopback alone, and the caller is not known to be the user who runs it.
    pub(super) is_other_local_user: bool,
}

impl Peer {
    /// Fails if the node takes only TLS and this connection has none. Every protocol calls this,
    /// unless its clients cannot use TLS.
    pub fn require_tls(&self) -> Result<()> {
        if self.must_encrypt && !self.is_encrypted {
            fail!(
                Unauthenticated,
                "this node takes only TLS: use https://, or a client.toml with `ca` or `ca_file`"
            );
        }
        Ok(())
    }

    /// To be called before a user's name is believed without proof. A node that listens only on
    /// loopback serves one person, and this keeps the machine's other users from logging in as
    /// anyone they like.
    pub fn require_owner_if_local(&self) -> Result<()> {
        if self.is_other_local_user {
            fail!(
                Unauthenticated,
                "this node listens on loopback, and takes a login by name only from the user who \
                 runs it; others need a token"
            );
        }
        Ok(())
    }
}
