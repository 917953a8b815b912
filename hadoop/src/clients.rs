//! Native clients that act for users. They find the leader from any node.

use std::collections::HashMap;
use std::time::Instant;

use keelfs_client::{Client, Config};
use keelfs_client_core::config::acting_as;
use keelfs_net::token::Secret;
use keelfs_proto::Result;
use keelfs_proto::wire::Claims;
use parking_lot::Mutex;

/// Past this, the oldest is dropped once its work is done.
const CLIENTS_MAX: usize = 256;

pub(crate) struct Clients {
    cluster: Config,
    secret: Secret,
    known: Mutex<HashMap<Claims, (Instant, Client)>>,
}

impl Clients {
    pub(crate) fn new(cluster: Config, secret: Secret) -> Clients {
        Clients { cluster, secret, known: Mutex::default() }
    }

    /// The node's own, which may read anything.
    pub(crate) async fn own(&self) -> Result<Client> {
        self.of(&Claims::of_cluster()).await
    }

    pub(crate) async fn of(&self, claims: &Claims) -> Result<Client> {
        if let Some((_, client)) = self.known.lock().get(claims) {
            return Ok(client.clone());
        }
        let client = Client::connect(acting_as(&self.cluster, &self.secret, claims)).await?;
        let mut known = self.known.lock();
        if known.len() >= CLIENTS_MAX {
            let oldest = known.values().map(|(made, _)| *made).min();
            known.retain(|_, (made, _)| Some(*made) != oldest);
        }
        known.insert(claims.clone(), (Instant::now(), client.clone()));
        Ok(client)
    }
}
