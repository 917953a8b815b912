//! Ordered tables of compact rows, whose clones are snapshots.
//!
//! A key is stored so that its bytes sort as its value does, and a row as a protobuf message. Both
//! encodings are also those of the image, so they cannot change.

mod leaf;
mod tree;

use std::marker::PhantomData;

use keelfs_proto::{BlockId, InodeId, NodeId, SessionId};
use prost::Message;
use serde_json::Value;
pub(crate) use tree::{Builder, KEY_BYTES_MAX, Tree, VALUE_BYTES_MAX};

pub(crate) struct Table<K, V, F = Whole> {
    pub(crate) tree: Tree,
    types: PhantomData<(K, V, F)>,
}

/// How rows are stored.
pub(crate) trait Form<V> {
    fn encode(row: &V) -> Vec<u8>;
    fn decode(bytes: &[u8]) -> V;
}

pub(crate) struct Whole;

impl<V: Message + Default> Form<V> for Whole {
    fn encode(row: &V) -> Vec<u8> {
        row.encode_to_vec()
    }

    fn decode(bytes: &[u8]) -> V {
        V::decode(bytes).expect("a table holds only rows that it encoded")
    }
}

impl<K, V, F> Default for Table<K, V, F> {
    fn default() -> Self {
        Table { tree: Tree::default(), types: PhantomData }
    }
}

impl<K, V, F> Clone for Table<K, V, F> {
    fn clone(&self) -> Self {
        Table { tree: self.tree.clone(), types: PhantomData }
    }
}

impl<K: Key, V, F: Form<V>> Table<K, V, F> {
    pub(crate) fn len(&self) -> u64 {
        self.tree.len()
    }

    pub(crate) fn get(&self, key: K::Value<'_>) -> Option<V> {
        self.tree.get(&encode::<K>(key)).map(F::decode)
    }

    pub(crate) fn contains(&self, key: K::Value<'_>) -> bool {
        self.tree.get(&encode::<K>(key)).is_some()
    }

    pub(crate) fn insert(&mut self, key: K::Value<'_>, row: &V) {
        self.tree.insert(&encode::<K>(key), &F::encode(row));
    }

    pub(crate) fn remove(&mut self, key: K::Value<'_>) -> bool {
        self.tree.remove(&encode::<K>(key))
    }

    /// The greatest key of a table whose keys start with a number.
    pub(crate) fn last_key(&self) -> Option<K::Value<'_>> {
        self.tree.before(&[u8::MAX]).map(|(mut key, _)| K::read(&mut key))
    }

    pub(crate) fn keys_from<'a>(
        &'a self,
        first: K::Value<'_>,
    ) -> impl Iterator<Item = K::Value<'a>> + use<'a, K, V, F> {
        self.tree.iter_from(&encode::<K>(first)).map(|(mut key, _)| K::read(&mut key))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (K::Value<'_>, V)> {
        self.tree.iter_from(&[]).map(|(mut key, row)| (K::read(&mut key), F::decode(row)))
    }
}

/// For keys in two parts: the rows that share the first.
impl<A: Key, B: Key, V: Message + Default> Table<(A, B), V> {
    pub(crate) fn under<'a>(
        &'a self,
        first: A::Value<'_>,
    ) -> impl Iterator<Item = (B::Value<'a>, V)> + use<'a, A, B, V> {
        let prefix = encode::<A>(first);
        within::<B, V>(self.tree.iter_from(&prefix), prefix)
    }

    pub(crate) fn keys_under<'a>(
        &'a self,
        first: A::Value<'_>,
    ) -> impl Iterator<Item = B::Value<'a>> + use<'a, A, B, V> {
        let prefix = encode::<A>(first);
        let keys = self.tree.iter_from(&prefix).map(|(key, _)| (key, &[][..]));
        within::<B, ()>(keys, prefix).map(|(key, ())| key)
    }

    /// The rows under `first`, starting at `second`.
    pub(crate) fn under_from<'a>(
        &'a self,
        first: A::Value<'_>,
        second: B::Value<'_>,
    ) -> impl Iterator<Item = (B::Value<'a>, V)> + use<'a, A, B, V> {
        let prefix = encode::<A>(first);
        let mut start = prefix.clone();
        B::write(second, &mut start);
        within::<B, V>(self.tree.iter_from(&start), prefix)
    }

    /// The last row under `first` that comes before `second`.
    pub(crate) fn before<'a>(
        &'a self,
        first: A::Value<'_>,
        second: B::Value<'_>,
    ) -> Option<(B::Value<'a>, V)> {
        let prefix = encode::<A>(first);
        let mut end = prefix.clone();
        B::write(second, &mut end);
        within::<B, V>(self.tree.before(&end).into_iter(), prefix).next()
    }
}

fn within<'a, B: Key, V: Message + Default>(
    records: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    prefix: Vec<u8>,
) -> impl Iterator<Item = (B::Value<'a>, V)> {
    records.map_while(move |(key, row)| {
        Some((B::read(&mut key.strip_prefix(&prefix[..])?), Whole::decode(row)))
    })
}

fn encode<K: Key>(key: K::Value<'_>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(48);
    K::write(key, &mut bytes);
    bytes
}

/// A kind of key, or of the part of one.
pub(crate) trait Key {
    type Value<'a>: Copy;
    fn write(key: Self::Value<'_>, out: &mut Vec<u8>);
    fn read<'a>(bytes: &mut &'a [u8]) -> Self::Value<'a>;

    /// Takes a key off `bytes`, and adds its parts to `parts`.
    fn show(bytes: &mut &[u8], parts: &mut Vec<Value>) {
        parts.push(u64::read(bytes).into());
    }
}

pub(crate) type ShowKey = fn(&mut &[u8], &mut Vec<Value>);

/// Text as it is, and other bytes as `{"hex": ...}`.
pub(crate) fn show_bytes(bytes: &[u8]) -> Value {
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

    fn write(key: u64, out: &mut Vec<u8>) {
        let skipped = key.leading_zeros() as usize / 8;
        out.push(8 - skipped as u8);
        out.extend_from_slice(&key.to_be_bytes()[skipped..]);
    }

    fn read(bytes: &mut &[u8]) -> u64 {
        let (digits, rest) = bytes[1..].split_at(bytes[0].into());
        *bytes = rest;
        digits.iter().fold(0, |number, digit| number << 8 | u64::from(*digit))
    }
}

/// The bytes as they are, so it must be the last part.
pub(crate) struct Name;

impl Key for Name {
    type Value<'a> = &'a [u8];

    fn write(key: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(key);
    }

    fn read<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
        std::mem::take(bytes)
    }

    fn show(bytes: &mut &[u8], parts: &mut Vec<Value>) {
        parts.push(show_bytes(Self::read(bytes)));
    }
}

impl Key for [u8; 16] {
    type Value<'a> = [u8; 16];

    fn write(key: [u8; 16], out: &mut Vec<u8>) {
        out.extend_from_slice(&key);
    }

    fn read(bytes: &mut &[u8]) -> [u8; 16] {
        let (key, rest) = bytes.split_first_chunk().expect("the key was written whole");
        *bytes = rest;
        *key
    }

    fn show(bytes: &mut &[u8], parts: &mut Vec<Value>) {
        parts.push(show_bytes(&<Self as Key>::read(bytes)));
    }
}

impl<A: Key, B: Key> Key for (A, B) {
    type Value<'a> = (A::Value<'a>, B::Value<'a>);

    fn write((first, second): Self::Value<'_>, out: &mut Vec<u8>) {
        A::write(first, out);
        B::write(second, out);
    }

    fn read<'a>(bytes: &mut &'a [u8]) -> Self::Value<'a> {
        (A::read(bytes), B::read(bytes))
    }

    fn show(bytes: &mut &[u8], parts: &mut Vec<Value>) {
        A::show(bytes, parts);
        B::show(bytes, parts);
    }
}

macro_rules! id_keys {
    ($($id:ident($number:ty)),*) => {$(
        impl Key for $id {
            type Value<'a> = $id;

            fn write(key: $id, out: &mut Vec<u8>) {
                u64::write(key.0.into(), out);
            }

            fn read(bytes: &mut &[u8]) -> $id {
                $id(u64::read(bytes) as $number)
            }
        }
    )*};
}

id_keys!(InodeId(u64), BlockId(u64), SessionId(u64), NodeId(u32));
