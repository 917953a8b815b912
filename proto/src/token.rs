//! Tokens, which say who a caller is, and grants, which say what it may do to one block.
//!
//! Both are a protobuf message followed by a keyed BLAKE3 hash of it. Their keys are derived from
//! the cluster secret for one purpose each, so neither can pass for the other.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use bytes::Bytes;
use prost::Message;

use crate::wire::{Claims, Grant};
use crate::{Error, Result, fail};

const TOKEN_PREFIX: &str = "keel1.";

/// How long grants and nodes' tokens last. It is long enough that a clock a day off breaks nothing.
pub const INTERNAL_LIFETIME: Duration = Duration::from_secs(48 * 3600);

/// The secret that the nodes of one cluster share. Whoever has it can be anyone.
#[derive(Clone)]
pub struct Secret {
    seed: [u8; 32],
    token_key: [u8; 32],
    grant_key: [u8; 32],
}

impl Secret {
    /// A new random secret.
    pub fn generate() -> Self {
        Self::from_seed(rand::random())
    }

    fn from_seed(seed: [u8; 32]) -> Self {
        Secret {
            seed,
            token_key: blake3::derive_key("KeelFS token 1", &seed),
            grant_key: blake3::derive_key("KeelFS grant 1", &seed),
        }
    }

    /// The text of the secret's file, which [`FromStr`] reads.
    pub fn to_text(&self) -> String {
        blake3::Hash::from_bytes(self.seed).to_string()
    }

    /// A key for one `purpose` that lies outside this crate. No two purposes share a text.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        blake3::derive_key(purpose, &self.seed)
    }

    /// A token for a user.
    pub fn user_token(
        &self,
        user: &str,
        groups: &[String],
        admin: bool,
        lifetime: Duration,
    ) -> String {
        let claims =
            Claims { user: user.into(), groups: groups.into(), admin, ..Claims::default() };
        self.token(claims, lifetime)
    }

    /// A token with which one node calls another.
    pub fn node_token(&self) -> String {
        self.token(Claims { node: true, ..Claims::default() }, INTERNAL_LIFETIME)
    }

    fn token(&self, claims: Claims, lifetime: Duration) -> String {
        let claims = Claims { expires: expiry(lifetime), id: rand::random(), ..claims };
        format!("{TOKEN_PREFIX}{}", BASE64.encode(sign(&self.token_key, &claims)))
    }

    /// What a token says, if it is ours and has not expired.
    pub fn verify_token(&self, token: &str) -> Result<Claims> {
        let signed = token.strip_prefix(TOKEN_PREFIX).and_then(|text| BASE64.decode(text).ok());
        let Some(claims) = signed.and_then(|bytes| open::<Claims>(&self.token_key, &bytes)) else {
            fail!(Unauthenticated, "the token is damaged or belongs to another cluster");
        };
        claims.check_expiry()?;
        Ok(claims)
    }

    /// Signs a grant, and sets its expiry.
    pub fn sign_grant(&self, grant: Grant) -> Bytes {
        sign(&self.grant_key, &Grant { expires: expiry(INTERNAL_LIFETIME), ..grant }).into()
    }

    /// What a grant says, if it is ours and has not expired.
    pub fn verify_grant(&self, signed: &[u8]) -> Result<Grant> {
        match open::<Grant>(&self.grant_key, signed) {
            None => fail!(Unauthenticated, "the grant is damaged or belongs to another cluster"),
            Some(grant) if grant.expires <= expiry(Duration::ZERO) => {
                fail!(Unauthenticated, "the grant for block {} has expired", grant.block)
            }
            Some(grant) => Ok(grant),
        }
    }
}

impl Claims {
    /// Fails once the token has expired, which can happen while its stream is open.
    pub fn check_expiry(&self) -> Result<()> {
        if self.expires <= expiry(Duration::ZERO) {
            fail!(Unauthenticated, "the token has expired; ask an administrator for a new one");
        }
        Ok(())
    }
}

impl FromStr for Secret {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match blake3::Hash::from_hex(text.trim_start_matches('\u{feff}').trim()) {
            Ok(seed) => Ok(Self::from_seed(*seed.as_bytes())),
            Err(_) => fail!(InvalidInput, "a cluster secret is 64 hexadecimal digits"),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// The time, in seconds since 1970, at which `lifetime` from now is over.
pub fn expiry(lifetime: Duration) -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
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
    use crate::ErrorKind;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_token_names_its_user_only_to_the_cluster_that_signed_it() {
        let secret = Secret::generate();
        let token = secret.user_token("ada", &["staff".into()], false, HOUR);
        let reread: Secret = format!("\u{feff}{}\r\n", secret.to_text()).parse().unwrap();
        let claims = reread.verify_token(&token).unwrap();
        assert_eq!((claims.user.as_str(), claims.admin, claims.node), ("ada", false, false));
        assert_eq!(claims.groups, ["staff"]);
        assert!(Secret::generate().verify_token(&token).is_err());
    }

    #[test]
    fn altered_expired_and_misused_signatures_are_refused() {
        let secret = Secret::generate();
        let grant = secret.sign_grant(Grant { block: 7, end: 9, ..Grant::default() });
        assert_eq!(secret.verify_grant(&grant).unwrap().block, 7);
        for at in 0..grant.len() {
            let mut altered = grant.to_vec();
            altered[at] ^= 1;
            assert!(secret.verify_grant(&altered).is_err());
        }
        assert!(secret.verify_token(&format!("keel1.{}", BASE64.encode(&grant))).is_err());
        let expired = secret.user_token("ada", &[], true, Duration::ZERO);
        assert_eq!(secret.verify_token(&expired).unwrap_err().kind(), ErrorKind::Unauthenticated);
    }
}
