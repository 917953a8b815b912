//! The cluster's secret: its signing keys, the steps of a key rotation, and the list of revoked
//! tokens.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use keelfs_os::random;
use parking_lot::{Mutex, RwLock};

use keelfs_proto::wire::{KeyOrder, KeyRing, Revocations, key_order};
use keelfs_proto::{Error, Result, fail};

/// A grant does not name its key, so verifying one may try every key. This bounds that work.
const KEYS_MAX: usize = 8;

/// Stores the text of the secret's file durably.
type KeyStore = Box<dyn Fn(&str) -> io::Result<()> + Send>;

/// The secret that the nodes of one cluster share. Whoever has it can be anyone. Clones share it.
#[derive(Clone)]
pub struct Secret(Arc<SecretState>);

struct SecretState {
    /// The first key signs, and all of them verify.
    keys: RwLock<Vec<Key>>,
    /// The version of the list of revoked tokens, and their ids.
    revoked: RwLock<(u64, BTreeSet<u64>)>,
    /// Stores the keys. It stays locked while they change, so that changes happen one at a time.
    store: Mutex<Option<KeyStore>>,
}

#[derive(Clone, Copy)]
pub(super) struct Key {
    pub(super) id: u64,
    seed: [u8; 32],
    pub(super) for_tokens: [u8; 32],
    pub(super) for_grants: [u8; 32],
}

impl Key {
    fn new(seed: [u8; 32]) -> Key {
        let name = blake3::derive_key("KeelFS key id 1", &seed);
        Key {
            id: u64::from_be_bytes(*name.first_chunk().expect("a hash is longer")),
            seed,
            for_tokens: blake3::derive_key("KeelFS token 1", &seed),
            for_grants: blake3::derive_key("KeelFS grant 1", &seed),
        }
    }
}

impl Secret {
    /// A new random secret.
    pub fn generate() -> Secret {
        Secret::of(vec![Key::new(random::any())])
    }

    fn of(keys: Vec<Key>) -> Secret {
        let (revoked, store) = Default::default();
        Secret(Arc::new(SecretState { keys: keys.into(), revoked, store }))
    }

    /// The text of the secret's file, which [`FromStr`] reads.
    pub fn to_text(&self) -> String {
        text(&self.0.keys.read())
    }

    /// Derives a signing key for a `purpose` outside this crate. Each purpose must have a text of
    /// its own.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        blake3::derive_key(purpose, &self.signing_key().seed)
    }

    /// The key that [`Secret::derive`] gives, and then those of the other keys that still verify.
    pub fn derive_all(&self, purpose: &str) -> Vec<[u8; 32]> {
        self.0.keys.read().iter().map(|key| blake3::derive_key(purpose, &key.seed)).collect()
    }

    pub(super) fn signing_key(&self) -> Key {
        self.0.keys.read()[0]
    }

    pub(super) fn find_key<T>(&self, look: impl FnMut(&Key) -> Option<T>) -> Option<T> {
        self.0.keys.read().iter().find_map(look)
    }

    /// The ids of the keys.
    pub fn ring(&self) -> KeyRing {
        KeyRing { ids: self.0.keys.read().iter().map(|key| key.id).collect() }
    }

    /// The `Learn` step that makes another node accept this secret's signing key.
    pub fn learn_order(&self) -> KeyOrder {
        key_order::Body::Learn(self.signing_key().seed.to_vec().into()).into()
    }

    /// Sets how a change of the keys is stored, which happens before the change takes effect.
    pub fn persist_with(&self, store: KeyStore) {
        *self.0.store.lock() = Some(store);
    }

    /// Replaces the keys with those that `read` finds in the secret's file.
    pub fn replace_keys(&self, read: impl FnOnce() -> Result<Secret>) -> Result<()> {
        let _changing = self.0.store.lock();
        let keys = read()?.0.keys.read().clone();
        *self.0.keys.write() = keys;
        Ok(())
    }

    /// Takes one step of a rotation, and blocks until it is stored. Each step can be repeated.
    pub fn apply_key_order(&self, order: &KeyOrder) -> Result<KeyRing> {
        let store = self.0.store.lock();
        let mut keys = self.0.keys.read().clone();
        match &order.body {
            Some(key_order::Body::Show(_)) => return Ok(self.ring()),
            Some(key_order::Body::Learn(seed)) => {
                let Ok(key) = seed[..].try_into().map(Key::new) else {
                    fail!(InvalidInput, "a key is 32 bytes");
                };
                if keys.iter().all(|known| known.id != key.id) {
                    keys.push(key);
                }
                check_count(&keys)?;
            }
            Some(key_order::Body::SignWith(id) | key_order::Body::KeepOnly(id)) => {
                let Some(at) = keys.iter().position(|key| key.id == *id) else {
                    fail!(NotFound, "it does not have the key {id:016x}");
                };
                keys[..=at].rotate_right(1);
                if matches!(order.body, Some(key_order::Body::KeepOnly(_))) {
                    keys.truncate(1);
                }
            }
            None => fail!(Unsupported, "the order is of a newer release"),
        }
        if let Some(store) = &*store {
            store(&text(&keys)).map_err(|error| Error::from(error).context("store the secret"))?;
        }
        *self.0.keys.write() = keys;
        Ok(self.ring())
    }

    /// The version of the list of revoked tokens.
    pub fn revocations_version(&self) -> u64 {
        self.0.revoked.read().0
    }

    pub fn revocations(&self) -> Revocations {
        let (version, tokens) = &*self.0.revoked.read();
        Revocations { version: *version, tokens: tokens.iter().copied().collect() }
    }

    pub fn set_revocations(&self, Revocations { version, tokens }: Revocations) {
        let tokens = tokens.into_iter().collect();
        *self.0.revoked.write() = (version, tokens);
    }

    /// Fails for a revoked token, and so for all that was obtained with it.
    pub fn check_not_revoked(&self, token: u64) -> Result<()> {
        if self.0.revoked.read().1.contains(&token) {
            fail!(Unauthenticated, "the token {token:016x} has been revoked");
        }
        Ok(())
    }
}

fn text(keys: &[Key]) -> String {
    keys.iter().map(|key| format!("{}\n", blake3::Hash::from_bytes(key.seed))).collect()
}

fn check_count(keys: &[Key]) -> Result<()> {
    if keys.len() > KEYS_MAX {
        fail!(LimitExceeded, "a secret has at most {KEYS_MAX} keys; retire the old ones first");
    }
    Ok(())
}

impl FromStr for Secret {
    type Err = Error;

    fn from_str(text: &str) -> Result<Secret> {
        let words = text.trim_start_matches('\u{feff}').split_whitespace();
        let keys = words.map(|word| Some(Key::new(*blake3::Hash::from_hex(word).ok()?.as_bytes())));
        let Some(keys) = keys.collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty()) else {
            fail!(InvalidInput, "each line of a cluster's secret is 64 hexadecimal digits");
        };
        check_count(&keys).map(|()| Secret::of(keys))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
