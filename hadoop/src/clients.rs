//! Native clients that act for users. They find the leader from any node.

use std::collections::HashMap;
use std::time::Instant;

use keelfs_client::{Client, Config};
use keelfs_proto::Result;
use keelfs_proto::token::{INTERNAL_LIFETIME, Secret};
use keelfs_proto::wire::Claims;
use parking_lot::Mutex;

/// Past this, the oldest is dropped once its work is done.
const CLIENTS_MAX: usize = 256;
const OWN_USER: &str = "keelfs";

/// A user, their groups, and whether they are an administrator.
type Key = (String, Vec<String>, bool);

pub(crate) struct Clients {
    cluster: Config,
    secret: Secret,
    known: Mutex<HashMap<Key, (Instant, Client)>>,
}

impl Clients {
    pub(crate) fn new(cluster: Config, secret: Secret) -> Clients {
        Clients { cluster, secret, known: Mutex::default() }
    }

    /// The node's own, which may read anything.
    pub(crate) async fn own(&self) -> Result<Client> {
        self.of(&Claims { user: OWN_USER.into(), admin: true, ..Claims::default() }).await
    }

    pub(crate) async fn of(&self, Claims { user, groups, admin, .. }: &Claims) -> Result<Client> {
        let key = (user.clone(), groups.clone(), *admin);
        if let Some((made, client)) = self.known.lock().get(&key)
            && made.elapsed() < INTERNAL_LIFETIME / 2
        {
            return Ok(client.clone());
        }
        let token = self.secret.user_token(user, groups, *admin, INTERNAL_LIFETIME);
        let client = Client::connect(self.cluster.clone().with_token(token)).await?;
        let mut known = self.known.lock();
        if known.len() >= CLIENTS_MAX {
            let oldest = known.values().map(|(made, _)| *made).min();
            known.retain(|_, (made, _)| Some(*made) != oldest);
        }
        known.insert(key, (Instant::now(), client.clone()));
        Ok(client)
    }
}
