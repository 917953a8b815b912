//! A copy-on-write B+ tree from byte strings to byte strings.
//!
//! A clone costs one reference count, and a later write copies only the pages on its path. That is
//! what lets a checkpoint or a walk of a large tree run while edits go on.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::leaf::Leaf;
use super::record::{Record, StoredKey, StoredValue, compare};

/// The longest key and value. A page splits near the middle of its bytes, so it never has more than
/// three such values, and its offsets fit in its slots.
pub const KEY_BYTES_MAX: usize = 288;
pub const VALUE_BYTES_MAX: usize = 256 * 1024;
/// The size at which a leaf splits. A page costs about 250 bytes besides its records.
const LEAF_BYTES: usize = 16 * 1024;
const BRANCH_CHILDREN: usize = 64;

#[derive(Clone)]
pub struct Tree {
    root: Arc<Page>,
    len: u64,
}

#[derive(Clone)]
enum Page {
    Leaf(Leaf),
    Branch(Branch),
}

/// `children[i + 1]` holds the keys from `keys[i]` up.
#[derive(Clone)]
struct Branch {
    keys: Vec<Box<[u8]>>,
    children: Vec<Arc<Page>>,
}

/// The right half of a node that has split, and the least key that belongs in it.
type Split = (Box<[u8]>, Page);

impl Default for Tree {
    fn default() -> Self {
        Tree { root: Arc::new(Page::Leaf(Leaf::default())), len: 0 }
    }
}

impl Tree {
    #[allow(clippy::len_without_is_empty, reason = "only an image's writer counts records")]
    pub fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn get(&self, key: &[u8]) -> Option<StoredValue<'_>> {
        let mut node = &*self.root;
        loop {
            match node {
                Page::Branch(branch) => node = &branch.children[branch.child_for(key)],
                Page::Leaf(leaf) => return Some(leaf.record(leaf.find(key).ok()?)?.1),
            }
        }
    }

    /// The last record whose key is less than `key`.
    pub(crate) fn before(&self, key: &[u8]) -> Option<Record<'_>> {
        self.root.before(key)
    }

    /// The records from `key` on.
    pub fn iter_from(&self, key: &[u8]) -> Iter<'_> {
        let mut above = Vec::new();
        let (leaf, index) = descend(&self.root, key, &mut above);
        Iter { above, leaf, index }
    }

    /// Shows `visit` the records whose key starts with `prefix` and whose value is one of `values`,
    /// until it breaks. Each value has at least two bytes. The search is fastest if few of the
    /// other values share their second byte with one of those.
    pub(crate) fn find_values<'a>(
        &'a self,
        prefix: &[u8],
        mut values: Vec<Vec<u8>>,
        mut visit: impl FnMut(StoredKey<'a>, &[u8]) -> ControlFlow<()>,
    ) {
        let mut passes = [false; 256];
        values.iter().for_each(|value| passes[usize::from(value[1])] = true);
        values.sort_unstable();
        let mut place = self.iter_from(prefix);
        loop {
            let end = place.leaf.end_of_prefix(place.index, prefix);
            for (key, value) in place.leaf.sieve(place.index..end, &passes) {
                let value = value.joined();
                let is_wanted = values.binary_search_by(|one| compare(one, &value)).is_ok();
                if is_wanted && visit(key, &value).is_break() {
                    return;
                }
            }
            if end < place.leaf.len() || place.next_leaf().is_none() {
                return;
            }
        }
    }

    pub(crate) fn insert(&mut self, key: &[u8], value: &[u8]) {
        assert!(key.len() <= KEY_BYTES_MAX && value.len() <= VALUE_BYTES_MAX, "callers limit rows");
        let root = Arc::make_mut(&mut self.root);
        if let Some((key, right)) = root.insert(key, value, true, &mut self.len) {
            let children = vec![self.root.clone(), Arc::new(right)];
            self.root = Arc::new(Page::Branch(Branch { keys: vec![key], children }));
        }
    }

    pub(crate) fn remove(&mut self, key: &[u8]) -> bool {
        let removed = Arc::make_mut(&mut self.root).remove(key);
        while let Page::Branch(Branch { children, .. }) = &*self.root
            && let [only] = &children[..]
        {
            self.root = only.clone();
        }
        self.len -= u64::from(removed);
        removed
    }
}

impl Page {
    fn before(&self, key: &[u8]) -> Option<Record<'_>> {
        match self {
            Page::Leaf(leaf) => leaf.record(leaf.find(key).unwrap_or_else(|at| at).checked_sub(1)?),
            Page::Branch(branch) => {
                branch.children[..=branch.child_for(key)].iter().rev().find_map(|c| c.before(key))
            }
        }
    }

    fn insert(
        &mut self,
        key: &[u8],
        value: &[u8],
        rightmost: bool,
        len: &mut u64,
    ) -> Option<Split> {
        match self {
            Page::Leaf(leaf) => {
                let place = leaf.find(key);
                let appended = rightmost && place == Err(leaf.len());
                *len += u64::from(place.is_err());
                leaf.put(place, key, value);
                (leaf.size() > LEAF_BYTES && leaf.len() > 1).then(|| {
                    // When appending, move only the new record, so that rising keys leave full
                    // pages behind.
                    let right =
                        leaf.split_off(if appended { leaf.len() - 1 } else { leaf.middle() });
                    let (least, _) = right.record(0).expect("a split moves a record");
                    (least.joined()[..].into(), Page::Leaf(right))
                })
            }
            Page::Branch(branch) => {
                let at = branch.child_for(key);
                let rightmost = rightmost && at == branch.keys.len();
                let child = Arc::make_mut(&mut branch.children[at]);
                let (key, right) = child.insert(key, value, rightmost, len)?;
                branch.keys.insert(at, key);
                branch.children.insert(at + 1, Arc::new(right));
                (branch.children.len() > BRANCH_CHILDREN).then(|| {
                    let children = branch.children.split_off(BRANCH_CHILDREN / 2);
                    let keys = branch.keys.split_off(BRANCH_CHILDREN / 2);
                    let between = branch.keys.pop().expect("half of the keys remain");
                    (between, Page::Branch(Branch { keys, children }))
                })
            }
        }
    }

    fn remove(&mut self, key: &[u8]) -> bool {
        match self {
            Page::Leaf(leaf) => leaf.find(key).map(|index| leaf.remove(index)).is_ok(),
            Page::Branch(branch) => {
                let at = branch.child_for(key);
                let removed = Arc::make_mut(&mut branch.children[at]).remove(key);
                if branch.children[at].fill() < 0.25 && !branch.merge(at) && at > 0 {
                    branch.merge(at - 1);
                }
                removed
            }
        }
    }

    fn fill(&self) -> f32 {
        match self {
            Page::Leaf(leaf) => leaf.size() as f32 / LEAF_BYTES as f32,
            Page::Branch(branch) => branch.children.len() as f32 / BRANCH_CHILDREN as f32,
        }
    }
}

impl Branch {
    fn child_for(&self, key: &[u8]) -> usize {
        // Ids rise, so the newest rows are in the last child.
        match self.keys.last() {
            Some(last) if compare(last, key).is_gt() => {
                self.keys.partition_point(|least| compare(least, key).is_le())
            }
            _ => self.keys.len(),
        }
    }

    /// Joins child `at` and the next, if they fit in one node or one of them is empty.
    fn merge(&mut self, at: usize) -> bool {
        let Some([left, right]) = self.children.get(at..at + 2) else { return false };
        if left.fill() + right.fill() > 1.0 && left.fill().min(right.fill()) > 0.0 {
            return false;
        }
        let (between, right) = (self.keys.remove(at), self.children.remove(at + 1));
        match (Arc::make_mut(&mut self.children[at]), &*right) {
            (Page::Leaf(left), Page::Leaf(right)) => left.append(right),
            (Page::Branch(left), Page::Branch(right)) => {
                left.keys.push(between);
                left.keys.extend_from_slice(&right.keys);
                left.children.extend_from_slice(&right.children);
            }
            _ => unreachable!("every leaf is at the same depth"),
        }
        true
    }
}

/// Makes a tree of full pages from records that come in order, without searching for their places.
#[derive(Default)]
pub struct TreeBuilder {
    /// The finished pages, each with its least key.
    pages: Vec<(Box<[u8]>, Arc<Page>)>,
    open: Leaf,
    len: u64,
}

impl TreeBuilder {
    /// Appends a record. Returns false, and adds nothing, unless `key` is greater than the last
    /// key.
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> bool {
        if !self.open.ends_before(key) {
            return false;
        } else if self.open.size() + key.len() + value.len() > LEAF_BYTES {
            self.close_page();
        }
        self.open.push(key, value);
        self.len += 1;
        true
    }

    pub fn finish(mut self) -> Tree {
        self.close_page();
        let mut level = self.pages;
        while level.len() > 1 {
            let branch = |nodes: &[(Box<[u8]>, Arc<Page>)]| {
                let (mut keys, children): (Vec<_>, _) = nodes.iter().cloned().unzip();
                (keys.remove(0), Arc::new(Page::Branch(Branch { keys, children })))
            };
            level = level.chunks(BRANCH_CHILDREN).map(branch).collect();
        }
        level.pop().map_or_else(Tree::default, |(_, root)| Tree { root, len: self.len })
    }

    fn close_page(&mut self) {
        if let Some((least, _)) = self.open.record(0) {
            self.pages.push((least.joined()[..].into(), Arc::new(Page::Leaf(self.open.take()))));
        }
    }
}

pub struct Iter<'a> {
    /// For each branch above the leaf, its children that are still to come.
    above: Vec<std::slice::Iter<'a, Arc<Page>>>,
    leaf: &'a Leaf,
    index: usize,
}

fn descend<'a>(
    mut node: &'a Page,
    key: &[u8],
    above: &mut Vec<std::slice::Iter<'a, Arc<Page>>>,
) -> (&'a Leaf, usize) {
    loop {
        match node {
            Page::Leaf(leaf) => return (leaf, leaf.find(key).unwrap_or_else(|at| at)),
            Page::Branch(branch) => {
                let at = branch.child_for(key);
                above.push(branch.children[at + 1..].iter());
                node = &branch.children[at];
            }
        }
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(record) = self.leaf.record(self.index) {
                self.index += 1;
                return Some(record);
            }
            self.next_leaf()?;
        }
    }
}

impl Iter<'_> {
    /// Moves to the start of the next leaf, if there is one.
    fn next_leaf(&mut self) -> Option<()> {
        loop {
            if let Some(node) = self.above.last_mut()?.next() {
                (self.leaf, self.index) = descend(node, &[], &mut self.above);
                return Some(());
            }
            self.above.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::prelude::*;

    use super::*;

    type Model = BTreeMap<Vec<u8>, Vec<u8>>;

    fn whole((key, value): Record<'_>) -> (Vec<u8>, Vec<u8>) {
        (key.joined().to_vec(), value.joined().to_vec())
    }

    fn key_of(record: Option<Record<'_>>) -> Option<Vec<u8>> {
        record.map(|record| whole(record).0)
    }

    fn assert_same(tree: &Tree, model: &Model) {
        assert_eq!(tree.len(), model.len() as u64);
        assert!(tree.iter_from(&[]).map(whole).eq(model.clone()));
    }

    #[test]
    fn it_agrees_with_a_btreemap_and_its_clones_never_change() {
        let mut rng = StdRng::seed_from_u64(1);
        let (mut tree, mut model) = (Tree::default(), Model::new());
        let mut clones = Vec::new();
        // It grows to three levels, and then shrinks to nearly nothing.
        for step in 0..60_000 {
            // Keys that start with a small byte share it and more with their page, and others do not.
            let key = rng.random_range(0..6000).to_string().into_bytes();
            let key = Vec::from_iter(key.iter().map(|digit| digit - b'0'));
            if rng.random_bool(if step < 20_000 { 0.8 } else { 0.01 }) {
                let size = match step % 997 {
                    0 => VALUE_BYTES_MAX,
                    _ if rng.random() => rng.random_range(0..40),
                    _ => rng.random_range(0..LEAF_BYTES / 5),
                };
                let mut value = vec![0; size];
                value
                    .get_mut(rng.random_range(0..=size))
                    .into_iter()
                    .for_each(|it| *it = step as u8);
                tree.insert(&key, &value);
                model.insert(key.clone(), value);
            } else {
                assert_eq!(tree.remove(&key), model.remove(&key).is_some());
            }
            assert_eq!(
                tree.get(&key).map(|value| value.joined().to_vec()).as_ref(),
                model.get(&key)
            );
            let before = model.range(..key.clone()).next_back();
            assert_eq!(key_of(tree.before(&key)).as_ref(), before.map(|row| row.0));
            let next = model.range(key.clone()..).next();
            assert_eq!(key_of(tree.iter_from(&key).next()).as_ref(), next.map(|row| row.0));
            if step % 5000 == 0 {
                clones.push((tree.clone(), model.clone()));
            } else if step % 5000 == 2500 {
                let mut builder = TreeBuilder::default();
                for (key, value) in &model {
                    assert!(builder.push(key, value) && !builder.push(key, &[0; LEAF_BYTES]));
                }
                tree = builder.finish();
            }
        }
        assert_same(&tree, &model);
        clones.iter().for_each(|(tree, model)| assert_same(tree, model));
    }

    #[test]
    fn a_page_stays_within_its_slots_however_the_longest_values_arrive() {
        for order in [|n: u8| n, |n: u8| 255 - n, |n: u8| n.reverse_bits(), |n: u8| n ^ 128] {
            let (mut tree, mut model) = (Tree::default(), Model::new());
            let small = (0..=255).flat_map(|n| [0, 1, 2].map(|more| (vec![n, more], vec![])));
            let long = (0..40).map(|n| (vec![order(n)], vec![n; VALUE_BYTES_MAX]));
            for (key, value) in small.chain(long) {
                tree.insert(&key, &value);
                model.insert(key, value);
            }
            assert_same(&tree, &model);
        }
    }

    #[test]
    fn ids_are_found_however_unevenly_they_are_spread() {
        let mut rng = StdRng::seed_from_u64(3);
        for gap_bits in [1, 2, 10, 50] {
            let (mut tree, mut ids) = (Tree::default(), vec![1u64]);
            for _ in 0..5000 {
                let gap = 1 << rng.random_range(0..gap_bits);
                ids.push(ids[ids.len() - 1] + gap);
            }
            ids.iter().for_each(|id| tree.insert(&id.to_be_bytes(), &[]));
            for id in ids.iter().flat_map(|id| [id - 1, *id, id + 1]) {
                let next = ids.get(ids.partition_point(|other| *other < id));
                let found = tree.iter_from(&id.to_be_bytes()).next();
                assert_eq!(key_of(found), next.map(|id| id.to_be_bytes().into()));
                assert_eq!(tree.get(&id.to_be_bytes()).is_some(), next == Some(&id));
            }
        }
    }

    #[test]
    fn a_search_by_value_finds_what_a_filter_does() {
        let (mut rng, mut tree) = (StdRng::seed_from_u64(2), Tree::default());
        let value = |rng: &mut StdRng| {
            Vec::from_iter((0..rng.random_range(0..5)).map(|_| rng.random_range(0..3)))
        };
        for _ in 0..30_000 {
            tree.insert(rng.random_range(0..99_999).to_string().as_bytes(), &value(&mut rng));
        }
        for prefix in ["", "0", "1", "42", "777", "9", "99", "a"].map(str::as_bytes) {
            let values = Vec::from_iter((0..6).map(|_| value(&mut rng)).filter(|v| v.len() > 1));
            let is_wanted = |(key, value): &(Vec<u8>, Vec<u8>)| {
                key.starts_with(prefix) && values.iter().any(|one| one == value)
            };
            let mut found = Vec::new();
            tree.find_values(prefix, values.clone(), |key, value| {
                found.push((key.joined().to_vec(), value.to_vec()));
                ControlFlow::Continue(())
            });
            assert_eq!(found, Vec::from_iter(tree.iter_from(&[]).map(whole).filter(is_wanted)));
        }
    }
}
