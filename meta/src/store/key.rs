//! The encodings of keys. The bytes of a key sort as its value does, and they are also the bytes
//! in an image, so an encoding can never change.

use keelfs_proto::{BlockId, InodeId, NodeId, SessionId};
use serde_json::Value;

use super::record::{Joined, StoredKey};

/// A kind of key, or of the part of one.
pub(crate) trait Key {
    type Value<'a>: Copy;
    fn write(key: Self::Value<'_>, out: &mut Joined);
    fn read<'a>(bytes: &mut StoredKey<'a>) -> Self::Value<'a>;

    /// Takes a key off `bytes`, and adds its parts to `parts`.
    fn dump(bytes: &mut StoredKey<'_>, parts: &mut Vec<Value>) {
        parts.push(u64::read(bytes).into());
    }
}

pub type DumpKey = fn(&mut StoredKey<'_>, &mut Vec<Value>);

/// Text as it is, and other bytes as `{"hex": ...}`.
pub fn dump_bytes(bytes: &[u8]) -> Value {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => {
            serde_json::json!({ "hex": format!("{:x}", bytes::Bytes::copy_from_slice(bytes)) })
        }
    }
}

/// A count of the significant bytes, and then those bytes, big-endian.
impl Key for u64 {
    type Value<'a> = u64;

    fn write(key: u64, out: &mut Joined) {
        let skipped = key.leading_zeros() as usize / 8;
        out.push(8 - skipped as u8);
        out.extend(key.to_be_bytes().into_iter().skip(skipped));
    }

    fn read(bytes: &mut StoredKey<'_>) -> u64 {
        let digits = bytes.take_byte();
        (0..digits).fold(0, |number, _| number << 8 | u64::from(bytes.take_byte()))
    }
}

/// A key part that is stored as its bytes, without a length, and so must be the key's last part.
/// If it is also the first, it must not start with a control character, as a number does.
pub(crate) struct Name;

impl Key for Name {
    type Value<'a> = &'a [u8];

    fn write(key: &[u8], out: &mut Joined) {
        out.extend_from_slice(key);
    }

    fn read<'a>(bytes: &mut StoredKey<'a>) -> &'a [u8] {
        assert!(bytes.shared.is_empty(), "only a number is shared with a page's pattern");
        std::mem::take(&mut bytes.own)
    }

    fn dump(bytes: &mut StoredKey<'_>, parts: &mut Vec<Value>) {
        parts.push(dump_bytes(Self::read(bytes)));
    }
}

impl Key for [u8; 16] {
    type Value<'a> = [u8; 16];

    fn write(key: [u8; 16], out: &mut Joined) {
        out.extend_from_slice(&key);
    }

    fn read(bytes: &mut StoredKey<'_>) -> [u8; 16] {
        std::array::from_fn(|_| bytes.take_byte())
    }

    fn dump(bytes: &mut StoredKey<'_>, parts: &mut Vec<Value>) {
        parts.push(dump_bytes(&<Self as Key>::read(bytes)));
    }
}

impl<A: Key, B: Key> Key for (A, B) {
    type Value<'a> = (A::Value<'a>, B::Value<'a>);

    fn write((first, second): Self::Value<'_>, out: &mut Joined) {
        A::write(first, out);
        B::write(second, out);
    }

    fn read<'a>(bytes: &mut StoredKey<'a>) -> Self::Value<'a> {
        (A::read(bytes), B::read(bytes))
    }

    fn dump(bytes: &mut StoredKey<'_>, parts: &mut Vec<Value>) {
        A::dump(bytes, parts);
        B::dump(bytes, parts);
    }
}

macro_rules! id_keys {
    ($($id:ident($number:ty)),*) => {$(
        impl Key for $id {
            type Value<'a> = $id;

            fn write(key: $id, out: &mut Joined) {
                u64::write(key.0.into(), out);
            }

            fn read(bytes: &mut StoredKey<'_>) -> $id {
                $id(u64::read(bytes) as $number)
            }
        }
    )*};
}

id_keys!(InodeId(u64), BlockId(u64), SessionId(u64), NodeId(u32));
