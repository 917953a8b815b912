//! Ordered tables of compact rows, whose clones share their pages.
//!
//! A key is stored so that its bytes sort as its value does, and a row as a protobuf message. Both
//! encodings are also those of the image, so they cannot change.

use std::marker::PhantomData;
use std::ops::ControlFlow;

use prost::Message;

use super::key::Key;
use super::record::{Joined, Record, StoredValue};
use super::tree::Tree;

pub(crate) struct Table<K, V, F = AllFields> {
    pub(crate) tree: Tree,
    types: PhantomData<(K, V, F)>,
}

/// How rows are stored.
pub trait RowForm<V> {
    fn encode(row: &V) -> Vec<u8>;
    fn decode(bytes: &[u8]) -> V;
}

/// The ordinary form: a row is its Protocol Buffers message.
pub(crate) struct AllFields;

impl<V: Message + Default> RowForm<V> for AllFields {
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

impl<K: Key, V, F: RowForm<V>> Table<K, V, F> {
    pub(crate) fn len(&self) -> u64 {
        self.tree.len()
    }

    pub(crate) fn get(&self, key: K::Value<'_>) -> Option<V> {
        self.stored(key).map(|row| F::decode(&row.joined()))
    }

    pub(crate) fn contains(&self, key: K::Value<'_>) -> bool {
        self.stored(key).is_some()
    }

    fn stored(&self, key: K::Value<'_>) -> Option<StoredValue<'_>> {
        // The tables of a feature that nobody uses are empty, and are asked all the same.
        if self.len() == 0 { None } else { self.tree.get(&encode::<K>(key)) }
    }

    pub(crate) fn insert(&mut self, key: K::Value<'_>, row: &V) {
        self.tree.insert(&encode::<K>(key), &F::encode(row));
    }

    pub(crate) fn remove(&mut self, key: K::Value<'_>) -> bool {
        self.len() > 0 && self.tree.remove(&encode::<K>(key))
    }

    /// The greatest key of a table whose keys start with a number.
    pub(crate) fn last_key(&self) -> Option<K::Value<'_>> {
        self.tree.before(&[u8::MAX]).map(|(mut key, _)| K::read(&mut key))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = K::Value<'_>> {
        self.tree.iter_from(&[]).map(|(mut key, _)| K::read(&mut key))
    }

    pub(crate) fn keys_from<'a>(
        &'a self,
        first: K::Value<'_>,
    ) -> impl Iterator<Item = K::Value<'a>> + use<'a, K, V, F> {
        self.tree.iter_from(&encode::<K>(first)).map(|(mut key, _)| K::read(&mut key))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (K::Value<'_>, V)> {
        self.tree.iter_from(&[]).map(|(mut key, row)| (K::read(&mut key), F::decode(&row.joined())))
    }
}

/// For keys in two parts: the rows that share the first.
impl<A: Key, B: Key, V: Message + Default> Table<(A, B), V> {
    pub(crate) fn under<'a>(
        &'a self,
        first: A::Value<'_>,
    ) -> impl Iterator<Item = (B::Value<'a>, V)> + use<'a, A, B, V> {
        let prefix = encode::<A>(first);
        within::<B>(self.tree.iter_from(&prefix), prefix).map(decoded)
    }

    pub(crate) fn keys_under<'a>(
        &'a self,
        first: A::Value<'_>,
    ) -> impl Iterator<Item = B::Value<'a>> + use<'a, A, B, V> {
        let prefix = encode::<A>(first);
        within::<B>(self.tree.iter_from(&prefix), prefix).map(|(key, _)| key)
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
        within::<B>(self.tree.iter_from(&start), prefix).map(decoded)
    }

    /// The keys of the rows under `first`, starting at `second`.
    pub(crate) fn keys_under_from<'a>(
        &'a self,
        first: A::Value<'_>,
        second: B::Value<'_>,
    ) -> impl Iterator<Item = B::Value<'a>> + use<'a, A, B, V> {
        let prefix = encode::<A>(first);
        let mut start = prefix.clone();
        B::write(second, &mut start);
        within::<B>(self.tree.iter_from(&start), prefix).map(|(key, _)| key)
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
        within::<B>(self.tree.before(&end).into_iter(), prefix).next().map(decoded)
    }
}

impl<A: Key, B: Key> Table<(A, B), u64> {
    /// Shows `visit` the rows under `first` that equal one of `wanted`, none of which is 0, until
    /// it breaks. The other rows are not decoded.
    pub(crate) fn find_under<'a>(
        &'a self,
        first: A::Value<'_>,
        wanted: impl Iterator<Item = u64>,
        mut visit: impl FnMut(B::Value<'a>, u64) -> ControlFlow<()>,
    ) {
        // A number's message is a tag and then its lowest bits, which tell most numbers apart.
        let (prefix, values) =
            (encode::<A>(first), wanted.map(|one| one.encode_to_vec()).collect());
        self.tree.find_values(&prefix, values, |mut key, row| {
            visit(<(A, B)>::read(&mut key).1, AllFields::decode(row))
        });
    }
}

/// The records up to the first whose key lacks `prefix`, each with the rest of its key.
fn within<'a, B: Key>(
    records: impl Iterator<Item = Record<'a>>,
    prefix: Joined,
) -> impl Iterator<Item = (B::Value<'a>, StoredValue<'a>)> {
    records.map_while(move |(key, row)| Some((B::read(&mut key.strip_prefix(&prefix)?), row)))
}

fn decoded<K, V: Message + Default>((key, row): (K, StoredValue<'_>)) -> (K, V) {
    (key, AllFields::decode(&row.joined()))
}

fn encode<K: Key>(key: K::Value<'_>) -> Joined {
    let mut bytes = Joined::new();
    K::write(key, &mut bytes);
    bytes
}
