//! The space that files really take, for `du --real`.
//!
//! The NameNode's summary of a tree adds up lengths. That overstates a sparse file, whose holes
//! are not stored, and clones, which refer to the same bytes of the same blocks. So this module
//! asks where each file's bytes are, and counts each byte of each block once. Whole blocks cannot
//! be counted, because small files share blocks with files in other trees.

use std::collections::BTreeMap;
use std::ops::Range;

use futures::{StreamExt, stream};
use keelfs_client::ErrorKind;

use super::failure::{At, Result};
use super::pathname::{Entry, Pathname};
use super::shell::Shell;

/// How many files' block locations are requested at a time.
const FILES_AT_ONCE: usize = 32;

/// The bytes stored, and the bytes in all their good replicas.
type Sizes = [u64; 2];

/// Measures entries. Bytes that several entries share count for the first, as a hard link does in
/// GNU's `du`, so the rows of one command add up to the space that they take together.
pub(super) struct RealUsage<'a> {
    shell: &'a Shell,
    counted: BlockRanges,
}

impl<'a> RealUsage<'a> {
    pub(super) fn new(shell: &'a Shell) -> Self {
        RealUsage { shell, counted: BlockRanges::default() }
    }

    /// The sizes of each entry with all that is beneath it.
    pub(super) async fn measure(&mut self, entries: Vec<Entry>) -> Result<Vec<(Pathname, Sizes)>> {
        let mut rows = Vec::with_capacity(entries.len());
        for batch in entries.split_inclusive(|entry| entry.status.is_dir()) {
            let sizes = self.measure_files(batch).await?;
            for (Entry { pathname, status }, mut total) in batch.iter().zip(sizes) {
                if status.is_dir() {
                    total = self.measure_tree(pathname.clone()).await?;
                }
                rows.push((pathname.clone(), total));
            }
        }
        Ok(rows)
    }

    async fn measure_tree(&mut self, directory: Pathname) -> Result<Sizes> {
        let (mut walk, mut total) = (self.shell.walk(directory).recursive(true), [0, 0]);
        while let Some(entries) = walk.next().await? {
            for [stored, with_replicas] in self.measure_files(&entries).await? {
                total = [total[0] + stored, total[1] + with_replicas];
            }
        }
        Ok(total)
    }

    /// The sizes of each entry by itself. They are 0 for anything but a readable file.
    async fn measure_files(&mut self, entries: &[Entry]) -> Result<Vec<Sizes>> {
        let shell = self.shell;
        let locate = async |Entry { pathname, status }: &Entry| {
            if !status.is_file() {
                return Ok(Vec::new());
            }
            match shell.client.block_locations(&pathname.path, 0..u64::MAX).await {
                // The file was removed after its directory was listed.
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
                located => located.at(pathname),
            }
        };
        let mut files = stream::iter(entries).map(locate).buffered(FILES_AT_ONCE);
        let mut sizes = Vec::with_capacity(entries.len());
        while let Some(extents) = files.next().await {
            let (mut stored, mut with_replicas) = (0, 0);
            for extent in shell.check(extents)?.unwrap_or_default() {
                let range = extent.block_offset..extent.block_offset + extent.length;
                let new = self.counted.insert(extent.block, range);
                stored += new;
                with_replicas += new * extent.nodes.len() as u64;
            }
            sizes.push([stored, with_replicas]);
        }
        Ok(sizes)
    }
}

/// A set of byte ranges of blocks, as a map from a block and a start to the range's end. Ranges
/// that overlap or touch are merged, so a block full of small files ends up as one range.
#[derive(Default)]
struct BlockRanges(BTreeMap<(u64, u64), u64>);

impl BlockRanges {
    /// Adds a range, and returns how many of its bytes were not in the set.
    fn insert(&mut self, block: u64, Range { mut start, mut end }: Range<u64>) -> u64 {
        let mut known = 0;
        while let Some((&key, &old_end)) = self.0.range((block, 0)..=(block, end)).next_back()
            && old_end >= start
        {
            self.0.remove(&key);
            known += old_end - key.1;
            (start, end) = (start.min(key.1), end.max(old_end));
        }
        self.0.insert((block, start), end);
        end - start - known
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_of_a_block_counts_once() {
        let mut set = BlockRanges::default();
        let ranges = [(1, 10..20), (1, 30..40), (2, 10..20), (1, 12..18), (1, 15..35), (1, 0..50)];
        assert_eq!(ranges.map(|(block, range)| set.insert(block, range)), [10, 10, 10, 0, 10, 20]);
        assert_eq!(set.0.len(), 2);
    }
}
