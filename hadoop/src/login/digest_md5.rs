//! The server's side of SASL DIGEST-MD5 (RFC 2831), by which a client proves that it has a password
//! without sending it. Only authentication is offered, so what follows is neither signed nor
//! encrypted.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use md5::{Digest, Md5};

use crate::exception::{Result, throw};

/// Hadoop's name for the realm, and for the server.
pub(crate) const REALM: &str = "default";

/// A random challenge, which can be answered once.
pub(crate) struct Challenge {
    nonce: String,
}

/// A client's answer to a challenge. Hadoop sends its token's identifier in Base64 as the user
/// name, and uses the token's password in Base64 as the password.
pub(crate) struct DigestResponse {
    pub(crate) identifier: Vec<u8>,
    nonce: String,
    fields: HashMap<String, String>,
}

impl Challenge {
    pub(crate) fn new() -> Challenge {
        Challenge { nonce: BASE64.encode(rand::random::<[u8; 30]>()) }
    }

    pub(crate) fn text(&self) -> String {
        format!(
            r#"realm="{REALM}",nonce="{}",qop="auth",charset=utf-8,algorithm=md5-sess"#,
            self.nonce
        )
    }

    pub(crate) fn read(self, response: &[u8]) -> Result<DigestResponse> {
        // No value that Hadoop's clients send has a comma or a quote in it.
        let field = |text: &str| {
            let (name, value) = text.split_once('=')?;
            Some((name.trim().to_ascii_lowercase(), value.trim().trim_matches('"').to_owned()))
        };
        let fields: HashMap<_, _> =
            String::from_utf8_lossy(response).split(',').filter_map(field).collect();
        match fields.get("username").and_then(|name| BASE64.decode(name).ok()) {
            Some(identifier) => Ok(DigestResponse { identifier, nonce: self.nonce, fields }),
            None => throw!(Security, "the DIGEST-MD5 response names no token"),
        }
    }
}

impl DigestResponse {
    /// If the client has proved that it knows `password`, returns the server's proof of the same.
    pub(crate) fn verify(&self, password: &[u8]) -> Option<String> {
        let password = BASE64.encode(password);
        // Comparing the hashes takes constant time, and so reveals nothing of the right value.
        let [right, given] = [&self.digest(&password, "AUTHENTICATE"), self.field("response")]
            .map(|text| blake3::hash(text.as_bytes()));
        (right == given).then(|| format!("rspauth={}", self.digest(&password, "")))
    }

    /// The digest that RFC 2831 defines. It uses the server's nonce and not the one that the client
    /// echoes, so that a recorded answer to another challenge fails.
    fn digest(&self, password: &str, method: &str) -> String {
        let [name, realm, own_nonce, count, uri] =
            ["username", "realm", "cnonce", "nc", "digest-uri"].map(|name| self.field(name));
        let (md5, nonce) = (|bytes: &[u8]| hex::encode(Md5::digest(bytes)), &self.nonce);
        let secret = Md5::digest(format!("{name}:{realm}:{password}"));
        let first = md5(&[&secret[..], format!(":{nonce}:{own_nonce}").as_bytes()].concat());
        let second = md5(format!("{method}:{uri}").as_bytes());
        md5(format!("{first}:{nonce}:{count}:{own_nonce}:auth:{second}").as_bytes())
    }

    fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }
}
