//! Native clients that act for Hadoop's users, one for each set of claims.
//!
//! A native client finds the leader from any node and can move a file's bytes, which the NameNode's
//! in-process handle cannot. The clients are cached so that a user's requests share connections.

use std::collections::HashMap;
use std::time::Instant;

use keelfs_client::{Client, Config};
use keelfs_client_core::config::acting_as;
use keelfs_net::token::Secret;
use keelfs_proto::Result;
use keelfs_proto::wire::Claims;
use parking_lot::Mutex;

/// When the cache is this full, the oldest client is evicted. Requests that are using that client
/// keep it alive until they finish.
const CLIENTS_MAX: usize = 256;

pub(crate) struct ClientCache {
    cluster: Config,
    secret: Secret,
    /// Each client, with the time at which it was made.
    known: Mutex<HashMap<Claims, (Instant, Client)>>,
}

impl ClientCache {
    pub(crate) fn new(cluster: Config, secret: Secret) -> ClientCache {
        ClientCache { cluster, secret, known: Mutex::default() }
    }

    /// The client that acts as the cluster itself, and so may read anything.
    pub(crate) async fn for_cluster(&self) -> Result<Client> {
        self.for_user(&Claims::of_cluster()).await
    }

    /// The client that has exactly the rights of `claims`.
    pub(crate) async fn for_user(&self, claims: &Claims) -> Result<Client> {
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
