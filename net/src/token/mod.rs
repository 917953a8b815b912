//! Tokens, which say who a caller is, and grants, which say what it may do to one block.
//!
//! # Two kinds of credential
//!
//! Ada reads `/data/report`. Her client shows the NameNode her *token*, whose [`Claims`] name her
//! and her groups. The NameNode checks the file's permissions, and answers that the bytes are 4,096
//! to 9,000 of block 7. But a DataNode knows nothing of files or users, and block 7 may also hold
//! other people's small files. So the NameNode signs a [`Grant`] for exactly that range, as HDFS
//! signs a block token. The DataNode verifies the signature, and serves no more than the range and
//! the rest of the chunks at its two ends.
//!
//! Both are a protobuf message followed by a keyed BLAKE3 hash of it. Every node has the cluster's
//! [`Secret`], so it can verify either without asking another node. Whoever has the secret can also
//! sign, so clients are given only tokens.
//!
//! # Invariants
//!
//! - Tokens and grants are signed with different keys, each derived from the secret for its one
//!   purpose. So neither can pass for the other.
//! - A user's grant expires no later than the token that it was obtained with.
//! - A user's grant carries that token's id, so revoking the token revokes the grant. The leader
//!   sends DataNodes the list of revoked ids in its replies to their heartbeats.
//! - Signatures are compared in constant time.
//!
//! # Key rotation
//!
//! Nodes cannot all change keys at the same instant. If node A signed with a new key that B had not
//! heard of, B would refuse A's calls. So a secret is a list of keys, of which the first signs and
//! all verify. A rotation has three steps, and each is done on every node before the next begins:
//!
//! | Step | Signs with | Accepts |
//! | --- | --- | --- |
//! | Before | old | old |
//! | `Learn` | old | old, new |
//! | `SignWith` | new | old, new |
//! | `KeepOnly` | new | new |
//!
//! Two nodes that are one step apart accept each other's signatures. A node stores each step before
//! it takes effect, so a restart cannot undo one. `keelfs admin key rotate` takes the first two
//! steps. `keelfs admin key retire` takes the last, which ends every token that an old key signed.

mod keys;

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use bytes::Bytes;
use keelfs_os::{clock, random};
pub use keys::Secret;
use prost::Message;

use keelfs_proto::limits::TOKEN_BYTES_MAX;
use keelfs_proto::principals::check_account_name;
use keelfs_proto::wire::{Claims, Grant};
use keelfs_proto::{Error, ErrorKind, Result, fail};

const TOKEN_PREFIX: &str = "keel1.";

/// How long grants and nodes' tokens last. It is long enough that a clock which is a day off breaks
/// nothing.
const INTERNAL_LIFETIME: Duration = Duration::from_secs(48 * 3600);

/// A token split into its two parts. Its claims must not be believed until they are verified.
#[derive(Clone)]
pub struct Token {
    /// The encoded [`Claims`].
    pub body: Bytes,
    pub signature: [u8; 32],
}

impl Token {
    pub fn parse(text: &str) -> Result<Token> {
        let signed = text.strip_prefix(TOKEN_PREFIX).and_then(|text| BASE64.decode(text).ok());
        let (body, signature) =
            signed.as_ref().and_then(|bytes| bytes.split_last_chunk()).ok_or_else(invalid_token)?;
        Ok(Token { body: Bytes::copy_from_slice(body), signature: *signature })
    }

    pub fn unverified_claims(&self) -> Result<Claims> {
        Claims::decode(&self.body[..]).map_err(|_| invalid_token())
    }
}

impl Secret {
    /// A token for a user.
    pub fn user_token(
        &self,
        user: &str,
        groups: &[String],
        admin: bool,
        lifetime: Duration,
    ) -> String {
        let (user, groups, expires) = (user.into(), groups.into(), expiry(lifetime));
        self.token(Claims { user, groups, admin, expires, ..Claims::default() })
    }

    /// A token with which one node calls another.
    pub fn node_token(&self) -> String {
        self.token(Claims { node: true, expires: expiry(INTERNAL_LIFETIME), ..Claims::default() })
    }

    /// A token that is handed to a person, and that the cluster will list.
    pub fn listed_token(
        &self,
        Claims { user, groups, admin, .. }: Claims,
        lifetime: Duration,
    ) -> Result<String> {
        groups.iter().chain([&user]).try_for_each(|name| check_account_name(name))?;
        let (issued, expires) = (expiry(Duration::ZERO), expiry(lifetime));
        let token =
            self.token(Claims { user, groups, admin, issued, expires, ..Claims::default() });
        if token.len() > TOKEN_BYTES_MAX {
            fail!(LimitExceeded, "a token is at most {TOKEN_BYTES_MAX} bytes; name fewer groups");
        }
        Ok(token)
    }

    /// Signs claims. They get a new id unless they have one.
    pub fn token(&self, claims: Claims) -> String {
        let id = if claims.id == 0 { random::within(1..=u64::MAX) } else { claims.id };
        let key = self.signing_key();
        let signed = sign(&key.for_tokens, &Claims { id, key: key.id, ..claims });
        format!("{TOKEN_PREFIX}{}", BASE64.encode(signed))
    }

    /// A token's claims, if this cluster signed it and it has neither expired nor been revoked.
    pub fn verify_token(&self, token: &str) -> Result<Claims> {
        let claims = self.open_token(token)?;
        self.check(&claims).map(|()| claims)
    }

    /// A token's claims, if this cluster signed it. It may have expired or been revoked.
    pub fn open_token(&self, token: &str) -> Result<Claims> {
        let Token { body, signature } = Token::parse(token)?;
        // `Hash` compares in constant time.
        self.verify_proof(body, |right| blake3::Hash::from_bytes(right.signature) == signature)
    }

    /// Verifies a token whose bearer sends only its `body`, and proves in some other way that it
    /// has the signature. `proves` is given the token as it should be, and checks the proof against
    /// that. The claims must still be [checked](Secret::check).
    pub fn verify_proof(&self, body: Bytes, proves: impl FnOnce(&Token) -> bool) -> Result<Claims> {
        let claims = Claims::decode(&body[..]).map_err(|_| invalid_token())?;
        let key = self.find_key(|key| (key.id == claims.key).then_some(key.for_tokens));
        let signature = blake3::keyed_hash(&key.ok_or_else(invalid_token)?, &body).into();
        proves(&Token { body, signature }).then_some(claims).ok_or_else(invalid_token)
    }

    /// Fails if the token has expired or been revoked, or if the key that signed it has been
    /// retired. Any of these can happen while the bearer's connection is open.
    pub fn check(&self, claims: &Claims) -> Result<()> {
        if claims.expires <= expiry(Duration::ZERO) {
            fail!(Unauthenticated, "the token has expired; ask an administrator for a new one");
        } else if claims.key != 0
            && self.find_key(|key| (key.id == claims.key).then_some(())).is_none()
        {
            fail!(
                Unauthenticated,
                "the token's key is retired; ask an administrator for a new one"
            );
        }
        self.check_not_revoked(claims.id)
    }

    /// Signs a grant for the cluster's own use.
    pub fn sign_grant(&self, grant: Grant) -> Bytes {
        self.sign_grant_for(&Claims { expires: u64::MAX, ..Claims::default() }, grant)
    }

    /// Signs a grant that ends no later than the bearer's token.
    pub fn sign_grant_for(&self, bearer: &Claims, grant: Grant) -> Bytes {
        let grant = Grant { expires: derived_expiry(bearer), token: bearer.id, ..grant };
        sign(&self.signing_key().for_grants, &grant).into()
    }

    /// A grant's contents, if this cluster signed it and it has neither expired nor been revoked.
    pub fn verify_grant(&self, signed: &[u8]) -> Result<Grant> {
        match self.find_key(|key| open::<Grant>(&key.for_grants, signed)) {
            None => fail!(Unauthenticated, "the grant is damaged or belongs to another cluster"),
            Some(grant) if grant.expires <= expiry(Duration::ZERO) => {
                fail!(Unauthenticated, "the grant for block {} has expired", grant.block)
            }
            Some(grant) => self.check_not_revoked(grant.token).map(|()| grant),
        }
    }
}

/// The expiry for a grant or token that is issued now to the bearer of `claims`. It never outlives
/// the bearer's own token.
pub fn derived_expiry(claims: &Claims) -> u64 {
    claims.expires.min(expiry(INTERNAL_LIFETIME))
}

fn invalid_token() -> Error {
    let message = "the token is damaged, belongs to another cluster, or has a key that is retired";
    Error::new(ErrorKind::Unauthenticated, message)
}

/// The time, in seconds since 1970, at which `lifetime` from now is over.
pub fn expiry(lifetime: Duration) -> u64 {
    let now = clock::since_epoch();
    now.saturating_add(lifetime).as_secs()
}

/// A message and its signature under a key from [`Secret::derive`].
pub fn sign(key: &[u8; 32], message: &impl Message) -> Vec<u8> {
    let mut bytes = message.encode_to_vec();
    let signature = blake3::keyed_hash(key, &bytes);
    bytes.extend_from_slice(signature.as_bytes());
    bytes
}

/// The message that [`sign`] was given, if the signature is right.
pub fn open<M: Message + Default>(key: &[u8; 32], signed: &[u8]) -> Option<M> {
    let (body, signature) = signed.split_last_chunk::<32>()?;
    // `Hash` compares in constant time.
    (blake3::keyed_hash(key, body) == *signature).then(|| M::decode(body).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;
    use keelfs_proto::wire::{KeyOrder, Revocations, key_order};

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_token_names_its_user_only_to_the_cluster_that_signed_it() {
        let secret = Secret::generate();
        let token = secret.user_token("ada", &["staff".into()], false, HOUR);
        let text = format!("\u{feff}\n{}", secret.to_text().to_uppercase()).replace('\n', "\r\n");
        let claims = text.parse::<Secret>().unwrap().verify_token(&token).unwrap();
        assert_eq!((claims.user.as_str(), claims.admin, claims.node), ("ada", false, false));
        assert_eq!(claims.groups, ["staff"]);
        assert!(Secret::generate().verify_token(&token).is_err());
    }

    #[test]
    fn altered_expired_and_misused_signatures_are_refused() {
        let secret = Secret::generate();
        let grant = secret.sign_grant(Grant { block: 7, end: 9, ..Grant::default() });
        assert_eq!(secret.verify_grant(&grant).unwrap().block, 7);
        let token = secret.user_token("ada", &[], false, HOUR);
        let token = BASE64.decode(&token[TOKEN_PREFIX.len()..]).unwrap();
        let flip = |bytes: &[u8], at: usize| {
            let mut altered = bytes.to_vec();
            altered[at % bytes.len()] ^= 1;
            altered
        };
        for at in 0..grant.len().max(token.len()) {
            assert!(secret.verify_grant(&flip(&grant, at)).is_err());
            assert!(
                secret.verify_token(&format!("keel1.{}", BASE64.encode(flip(&token, at)))).is_err()
            );
        }
        assert!(secret.verify_token(&format!("keel1.{}", BASE64.encode(&grant))).is_err());
        let expired = secret.user_token("ada", &[], true, Duration::ZERO);
        assert_eq!(secret.verify_token(&expired).unwrap_err().kind(), ErrorKind::Unauthenticated);
    }

    #[test]
    fn a_grant_ends_with_its_token() {
        let secret = Secret::generate();
        let claims = secret.verify_token(&secret.user_token("ada", &[], false, HOUR)).unwrap();
        let grant = secret.sign_grant_for(&claims, Grant::default());
        assert_eq!(secret.verify_grant(&grant).unwrap().expires, claims.expires);
        secret.set_revocations(Revocations { version: 1, tokens: vec![claims.id] });
        assert!(secret.verify_grant(&grant).is_err() && secret.check(&claims).is_err());
        assert!(secret.verify_grant(&secret.sign_grant(Grant::default())).is_ok());
    }

    #[test]
    fn nodes_that_are_one_step_of_a_rotation_apart_believe_each_other() {
        let (ahead, new) = (Secret::generate(), Secret::generate());
        let behind: Secret = ahead.to_text().parse().unwrap();
        let old = ahead.verify_token(&ahead.node_token()).unwrap();
        let id = new.ring().ids[0];
        let later = [key_order::Body::SignWith(id), key_order::Body::KeepOnly(id)];
        let later = later.map(KeyOrder::from);
        assert!(ahead.apply_key_order(&later[0]).is_err());
        for order in [&new.learn_order(), &later[0], &later[1]] {
            assert!(ahead.check(&old).is_ok());
            let ring = ahead.apply_key_order(order).unwrap();
            assert!(behind.verify_token(&ahead.node_token()).is_ok());
            assert!(ahead.verify_token(&behind.node_token()).is_ok());
            assert_eq!(
                [ahead.apply_key_order(order).unwrap(), behind.apply_key_order(order).unwrap()],
                [ring.clone(), ring]
            );
        }
        assert!(ahead.check(&old).is_err());
        assert_eq!(ahead.to_text(), new.to_text());

        ahead.persist_with(Box::new(|_| Err(std::io::ErrorKind::StorageFull.into())));
        assert!(ahead.apply_key_order(&Secret::generate().learn_order()).is_err());
        assert_eq!(ahead.ring(), new.ring());
    }
}
