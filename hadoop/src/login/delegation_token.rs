//! A KeelFS token in the form of a Hadoop delegation token, which is an identifier and a password.
//!
//! The identifier has the fields that Hadoop's clients parse, followed by the KeelFS token's
//! claims. The password is a hash of the KeelFS token's signature. A node can compute the password
//! from the claims, so nothing is stored. The signature cannot be recovered from the password, so a
//! delegation token is of no use on a native connection, and cannot start a job.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use bytes::Bytes;
use keelfs_net::token::Token;
use keelfs_proto::Result;

/// For each of the schemes `hdfs`, `webhdfs` and `swebhdfs`: the prefix under which clients look up
/// a nameservice's token, and the kind of token that they expect.
const KINDS: [(&str, &str); 3] = [
    ("ha-hdfs", "HDFS_DELEGATION_TOKEN"),
    ("ha-webhdfs", "WEBHDFS delegation"),
    ("ha-swebhdfs", "SWEBHDFS delegation"),
];

/// The contents of a file for `HADOOP_TOKEN_FILE_LOCATION`. Clients look a token up by the name of
/// the `nameservice` or by one of the `addresses`, so the file has an entry under each.
pub fn token_file(token: &str, nameservice: &str, addresses: &[String]) -> Result<Vec<u8>> {
    let token = Token::parse(token)?;
    let (identifier, password) = (identifier(&token)?, password(&token));
    let mut file = b"HDTS\0".to_vec();
    put_number(&mut file, (KINDS.len() * (addresses.len() + 1)) as u64);
    for (number, (group, kind)) in KINDS.into_iter().enumerate() {
        for service in addresses.iter().chain([&format!("{group}:{nameservice}")]) {
            let alias = if number == 0 { service.clone() } else { format!("{kind} {service}") };
            for field in
                [alias.as_bytes(), &identifier, &password, kind.as_bytes(), service.as_bytes()]
            {
                put_field(&mut file, field);
            }
        }
    }
    // The file ends with its count of secret keys.
    put_number(&mut file, 0);
    Ok(file)
}

/// A KeelFS token as the value of WebHDFS's parameter `delegation`.
pub fn delegation(token: &str) -> Result<String> {
    let (token, mut bytes) = (Token::parse(token)?, Vec::new());
    for field in [&identifier(&token)?[..], &password(&token), KINDS[1].1.as_bytes(), b""] {
        put_field(&mut bytes, field);
    }
    Ok(BASE64.encode(bytes))
}

/// The identifier and the password in a value that [`delegation`] made.
pub(super) fn read_delegation(text: &str) -> Option<(Vec<u8>, Vec<u8>)> {
    let bytes = BASE64.decode(text.trim().trim_end_matches('=')).ok()?;
    let rest = &mut &bytes[..];
    Some((take_field(rest)?.into(), take_field(rest)?.into()))
}

pub(super) fn password(token: &Token) -> [u8; 32] {
    blake3::derive_key("KeelFS Hadoop password 1", &token.signature)
}

fn identifier(token: &Token) -> Result<Vec<u8>> {
    let (claims, mut bytes) = (token.unverified_claims()?, vec![0]);
    // The owner, the renewer and the real user.
    [claims.user.as_bytes(), b"", b""].into_iter().for_each(|name| put_field(&mut bytes, name));
    // The issue date, the maximum date, the sequence number and the id of the master key.
    for seconds in [claims.issued, claims.expires, 0, 0] {
        put_number(&mut bytes, seconds.saturating_mul(1000).min(i64::MAX as u64));
    }
    bytes.extend_from_slice(&token.body);
    Ok(bytes)
}

/// The encoded claims at the end of an identifier. Hadoop's fields before them are not signed, and
/// so are skipped unread.
pub(super) fn body(identifier: &[u8]) -> Option<Bytes> {
    let rest = &mut identifier.strip_prefix(&[0])?;
    (0..3).try_for_each(|_| take_field(rest).map(drop))?;
    (0..4).try_for_each(|_| take_number(rest).map(drop))?;
    Some(Bytes::copy_from_slice(rest))
}

/// Appends Hadoop's `VLong`. A number up to 127 is one byte. A larger number is a byte that gives
/// its width (0x8f for one byte, 0x8e for two, and so on), and then its big-endian bytes.
fn put_number(out: &mut Vec<u8>, number: u64) {
    let skipped = (number.leading_zeros() as usize / 8).min(7);
    out.extend((number > 127).then_some(0x88 + skipped as u8));
    out.extend_from_slice(&number.to_be_bytes()[skipped..]);
}

fn put_field(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

fn take_number(rest: &mut &[u8]) -> Option<u64> {
    match *rest.split_off_first()? {
        small @ 0..=127 => Some(small.into()),
        count @ 0x88..=0x8f => {
            let bytes = rest.split_off(..usize::from(0x90 - count))?;
            Some(bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
        }
        _ => None,
    }
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_number(rest)?.try_into().ok()?;
    rest.split_off(..length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_as_hadoop_writes_them() {
        for (number, bytes) in
            [(0, &[0][..]), (127, &[127]), (128, &[0x8f, 128]), (258, &[0x8e, 1, 2])]
        {
            let mut written = Vec::new();
            put_number(&mut written, number);
            assert_eq!((&written[..], take_number(&mut &written[..])), (bytes, Some(number)));
        }
        assert_eq!([&[0x8e, 1][..], &[0xff], &[]].map(|mut bad| take_number(&mut bad)), [None; 3]);
    }
}
