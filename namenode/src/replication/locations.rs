//! The nodes that hold each block, at four bytes a replica, and the file that keeps them across a
//! restart. The file is only a hint: reports overrule it, and nothing is deleted on its strength.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::sync::Arc;

use crc32c::{Crc32cReader, Crc32cWriter};
use keelfs_proto::{BlockId, NodeId};

/// A page has the blocks whose ids differ only in this many bits. Ids are given out in order, so
/// pages are mostly full.
const PAGE_BITS: u32 = 8;
const NODE_BITS: u32 = u32::BITS - PAGE_BITS;
const GROWTH: usize = 32;
const START: [u8; 12] = *b"KEELLOCS\0\0\0\x01";
/// The most entries that a page in the file may claim. A real page has far fewer, unless each of
/// its blocks is on thousands of nodes.
const PAGE_ENTRIES_MAX: u32 = 1 << 20;

/// Which nodes have each block, in pages that clones share, so a clone is a cheap copy. A page
/// is a sorted list of entries. Each entry has the low bits of a block's id in its high bits, and a
/// node's id in the rest.
#[derive(Clone, Default)]
pub(crate) struct ReplicaLocations(BTreeMap<u64, Arc<Vec<u32>>>);

fn entry(block: BlockId, node: NodeId) -> (u64, u32) {
    assert!(node.0 < 1 << NODE_BITS, "no cluster registers 16 million DataNodes");
    (block.0 >> PAGE_BITS, (block.0 as u32) << NODE_BITS | node.0)
}

fn split(page: u64, entry: u32) -> (BlockId, NodeId) {
    (BlockId(page << PAGE_BITS | u64::from(entry >> NODE_BITS)), NodeId(entry % (1 << NODE_BITS)))
}

impl ReplicaLocations {
    pub(super) fn of(&self, block: BlockId) -> impl Iterator<Item = NodeId> {
        let (number, least) = entry(block, NodeId(0));
        let page = self.0.get(&number).map_or(&[][..], |page| page);
        let rest = page[page.partition_point(|entry| *entry < least)..].iter();
        rest.map(move |entry| split(number, *entry))
            .map_while(move |(of, node)| (of == block).then_some(node))
    }

    /// In order of block.
    pub(super) fn iter(&self) -> impl Iterator<Item = (BlockId, NodeId)> {
        self.0.iter().flat_map(|(number, page)| page.iter().map(|entry| split(*number, *entry)))
    }

    /// Records that `node` has `block`. Returns whether that was not recorded before.
    pub(super) fn insert(&mut self, block: BlockId, node: NodeId) -> bool {
        let (number, entry) = entry(block, node);
        let page = self.0.entry(number).or_default();
        let Err(at) = page.binary_search(&entry) else { return false };
        let page = Arc::make_mut(page);
        if page.len() == page.capacity() {
            page.reserve_exact(page.len().clamp(4, GROWTH));
        }
        page.insert(at, entry);
        true
    }

    pub(super) fn remove(&mut self, block: BlockId, node: NodeId) {
        let (number, entry) = entry(block, node);
        let Some(page) = self.0.get_mut(&number) else { return };
        let Ok(at) = page.binary_search(&entry) else { return };
        let page = Arc::make_mut(page);
        page.remove(at);
        match page.len() {
            0 => drop(self.0.remove(&number)),
            left if 2 * left < page.capacity() => page.shrink_to_fit(),
            _ => {}
        }
    }

    pub(crate) fn write(&self, out: impl Write) -> io::Result<()> {
        let mut out = io::BufWriter::with_capacity(256 * 1024, Crc32cWriter::new(out));
        out.write_all(&START)?;
        out.write_all(&(self.0.len() as u64).to_be_bytes())?;
        for (number, page) in &self.0 {
            out.write_all(&number.to_be_bytes())?;
            let mut words = [page.len() as u32].into_iter().chain(page.iter().copied());
            words.try_for_each(|word| out.write_all(&word.to_be_bytes()))?;
        }
        let out = out.into_inner()?;
        let crc = out.crc32c();
        out.into_inner().write_all(&crc.to_be_bytes())
    }

    pub(crate) fn read(input: impl Read) -> io::Result<ReplicaLocations> {
        fn take<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
            let mut bytes = [0; N];
            input.read_exact(&mut bytes).map(|()| bytes)
        }
        let bad =
            || io::Error::new(io::ErrorKind::InvalidData, "it is damaged, or of a newer format");
        let input = &mut Crc32cReader::new(io::BufReader::with_capacity(256 * 1024, input));
        if take(input)? != START {
            return Err(bad());
        }
        let (mut pages, mut bytes) = (BTreeMap::new(), Vec::new());
        for _ in 0..u64::from_be_bytes(take(input)?) {
            let (number, count) =
                (u64::from_be_bytes(take(input)?), u32::from_be_bytes(take(input)?));
            bytes.resize(
                4 * Some(count).filter(|n| *n <= PAGE_ENTRIES_MAX).ok_or_else(bad)? as usize,
                0,
            );
            input.read_exact(&mut bytes)?;
            let page = bytes.as_chunks().0.iter().map(|word| u32::from_be_bytes(*word));
            pages.insert(number, Arc::new(page.collect()));
        }
        let crc = input.crc32c();
        if u32::from_be_bytes(take(input)?) == crc {
            Ok(ReplicaLocations(pages))
        } else {
            Err(bad())
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::prelude::*;

    use super::*;

    #[test]
    fn it_agrees_with_a_set_and_its_file_is_whole_or_refused() {
        let mut random = StdRng::seed_from_u64(1);
        let (mut holders, mut model) = (ReplicaLocations::default(), BTreeSet::new());
        for step in 0..20_000 {
            let block = BlockId((1 << 40) + random.random_range(0..600));
            let node = NodeId([0, 1, 2, (1 << NODE_BITS) - 1][random.random_range(0..4)]);
            if random.random_bool(if step < 10_000 { 0.8 } else { 0.05 }) {
                assert_eq!(holders.insert(block, node), model.insert((block, node)));
            } else {
                holders.remove(block, node);
                model.remove(&(block, node));
            }
            let expected = model.range((block, NodeId(0))..=(block, NodeId(u32::MAX)));
            assert!(holders.of(block).eq(expected.map(|(_, node)| *node)));
        }
        let mut file = Vec::new();
        holders.write(&mut file).unwrap();
        assert!(ReplicaLocations::read(&file[..]).unwrap().iter().eq(model));
        for at in 0..file.len() {
            file[at] ^= 0x40;
            assert!(
                ReplicaLocations::read(&file[..]).is_err()
                    && ReplicaLocations::read(&file[..at]).is_err(),
                "{at}"
            );
            file[at] ^= 0x40;
        }
    }
}
