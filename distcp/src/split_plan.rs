//! Groups the files into splits of about equal weight, each for one map near their replicas.

use std::collections::BTreeMap;
use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{BlockLocation, Client, CreateOptions, Result};
use keelfs_job_protocol::ids::{as_path, path_bytes};
use keelfs_job_protocol::tuning::MAPS_MAX;
use keelfs_job_protocol::wire::{NodeLocation, PlannedFile, Split, SplitPiece};
use keelfs_proto::fail;

use crate::address::System;
use crate::disk_list::frame;
use crate::limits::CALLS_AT_ONCE;
use crate::request::Request;
use crate::store::Stores;
use crate::walk::WalkResult;
use crate::wire::{Item, Settings};

/// The bounds on a split's weight, which is its work in bytes. A lighter split is not worth
/// starting a process for, and a heavier split is too much work to lose when that process dies.
const SPLIT_WEIGHT_MIN: u64 = 8 << 20;
const SPLIT_WEIGHT_MAX: u64 = 1 << 30;
const PART_BYTES_MIN: u64 = 32 << 20;
const PARTS_MAX: u64 = 10_000;
/// How much of the plan may be in memory, in splits that are still being filled.
const OPEN_BYTES_MAX: usize = 64 << 20;

pub(crate) struct Plan {
    pub(crate) splits: Vec<Split>,
    /// How many files are copied in parts.
    pub(crate) joins: u32,
}

/// Writes the items to the file `path` in the cluster, so that each split is one range of it.
pub(crate) async fn plan(
    found: &WalkResult,
    request: &Request,
    settings: &Settings,
    stores: &Stores,
    here: &Client,
    path: &Path,
) -> Result<Plan> {
    let default_block =
        stores.target().keelfs_client().map(|client| client.core().defaults().block_size);
    let locate = |item: Item| async {
        let is_here =
            *stores.system(item.origin().system) == System::Here && item.entry().length > 0;
        // If the blocks cannot be located, the task will fail too, and report why.
        let blocks = if is_here {
            here.block_locations(item.origin().path(), item.range()).await.ok()
        } else {
            None
        };
        // One task adds the end of a file. If this lookup fails, the file is merely copied in full.
        let may_grow = settings.append && !item.is_new && item.entry().length > 0;
        let present =
            if may_grow { stores.target().stat(as_path(&item.to), false).await.ok() } else { None };
        let is_whole = present.flatten().is_some_and(|it| settings.may_append(&item, &it));
        Ok((item, blocks.unwrap_or_default(), is_whole))
    };
    let mut located =
        stream::iter(found.items.all()?).map_ok(locate).try_buffered(CALLS_AT_ONCE).boxed_local();
    let mut file = here.create(path, &CreateOptions::new().mode(0o600)).await?;
    let mut planner = SplitPlanner::new(found.weight.get(), request.tasks_at_once(), path);
    let mut joins = 0u32;
    while let Some((item, blocks, is_whole)) = located.try_next().await? {
        // Only KeelFS can join parts without copying them again.
        let block = default_block
            .filter(|_| !is_whole)
            .map(|usual| settings.initial_attributes(item.entry()).block_size.unwrap_or(usual));
        let part_bytes = block.map_or(0, |block| part_bytes(&item, block, request.blocks_per_part));
        joins = joins.saturating_add(u32::from(part_bytes > 0));
        let item = Item { part_bytes, ..item };
        for part in 0..item.parts() {
            let item = Item { part, ..item.clone() };
            planner.add(&item, places(&blocks, item.range().start))?;
        }
        file.write_bytes(std::mem::take(&mut planner.closed).into()).await?;
    }
    planner.close_all()?;
    file.write_bytes(planner.closed.into()).await?;
    file.close().await?;
    Ok(Plan { splits: planner.splits, joins })
}

/// The size of the parts of a file: a multiple of the target's `block`, or 0 to copy the file
/// whole.
fn part_bytes(item: &Item, block: u64, blocks_per_part: Option<u64>) -> u64 {
    let (length, source_block) =
        (item.entry().length, item.entry().attributes().block_size.unwrap_or(block));
    let wished = blocks_per_part
        .map_or(source_block.max(PART_BYTES_MIN), |count| count.saturating_mul(source_block));
    if wished == 0 || wished >= length {
        return 0;
    }
    Some(wished.max(length.div_ceil(PARTS_MAX)).next_multiple_of(block))
        .filter(|size| *size < length)
        .unwrap_or(0)
}

fn places(blocks: &[BlockLocation], offset: u64) -> Vec<NodeLocation> {
    let block = blocks.get(blocks.partition_point(|block| block.offset + block.length <= offset));
    let nodes = block.into_iter().flat_map(|block| &block.nodes);
    nodes
        .map(|node| NodeLocation { host: node.host.clone(), rack: node.location.clone() })
        .collect()
}

#[derive(Default)]
struct OpenSplit {
    frames: Vec<u8>,
    weight: u64,
    /// The hosts that have a replica of everything in the split.
    places: Vec<NodeLocation>,
}

struct SplitPlanner {
    /// The weight at which a split is closed.
    full: u64,
    file: PlannedFile,
    /// The splits that are being filled, by the host of their first replica.
    open: BTreeMap<Option<String>, OpenSplit>,
    open_bytes: usize,
    /// The items of closed splits that have not been written to the plan yet.
    closed: Vec<u8>,
    splits: Vec<Split>,
}

impl SplitPlanner {
    /// Aims at two splits for each task that may run, so that a slow task does not hold up the end
    /// for long.
    fn new(weight: u64, tasks_at_once: u32, path: &Path) -> SplitPlanner {
        let share =
            weight.div_ceil(2 * u64::from(tasks_at_once)).clamp(SPLIT_WEIGHT_MIN, SPLIT_WEIGHT_MAX);
        let (full, file) = (
            share.max(weight / u64::from(MAPS_MAX / 2)),
            PlannedFile { path: path_bytes(path), ..Default::default() },
        );
        SplitPlanner {
            full,
            file,
            open: BTreeMap::new(),
            open_bytes: 0,
            closed: Vec::new(),
            splits: Vec::new(),
        }
    }

    fn add(&mut self, item: &Item, places: Vec<NodeLocation>) -> Result<()> {
        let (host, frame) = (places.first().map(|place| place.host.clone()), frame(item));
        let split = self
            .open
            .entry(host.clone())
            .or_insert_with(|| OpenSplit { places: places.clone(), ..OpenSplit::default() });
        split.places.retain(|place| places.contains(place));
        split.weight += item.weight();
        split.frames.extend(&frame);
        self.open_bytes += frame.len();
        if split.weight >= self.full
            && let Some(split) = self.open.remove(&host)
        {
            self.close(split)?;
        }
        if self.open_bytes > OPEN_BYTES_MAX { self.close_all() } else { Ok(()) }
    }

    fn close_all(&mut self) -> Result<()> {
        std::mem::take(&mut self.open).into_values().try_for_each(|split| self.close(split))
    }

    fn close(&mut self, split: OpenSplit) -> Result<()> {
        if self.splits.len() == MAPS_MAX as usize {
            fail!(
                LimitExceeded,
                "the copy would need over {MAPS_MAX} tasks; copy the tree in pieces"
            );
        }
        let start = self.splits.last().map_or(0, |last| last.pieces[0].end);
        let piece = SplitPiece {
            file: Some(self.file.clone()),
            start,
            end: start + split.frames.len() as u64,
            input: 0,
        };
        self.splits.push(Split { pieces: vec![piece], places: split.places });
        self.open_bytes -= split.frames.len();
        self.closed.extend(split.frames);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk_list::messages;
    use crate::wire::{Entry, Origin};

    const MIB: u64 = 1 << 20;

    fn file(length: u64, name: &str) -> Item {
        let from =
            Origin { entry: Some(Entry { length, ..Entry::default() }), ..Origin::default() };
        Item { from: Some(from), to: path_bytes(name), ..Item::default() }
    }

    #[test]
    fn only_large_files_are_cut_and_always_at_the_targets_blocks() {
        let cut = |length, block, count| part_bytes(&file(length, ""), block, count) / MIB;
        assert_eq!(
            [cut(128 * MIB, 128 * MIB, None), cut(128 * MIB + 1, 128 * MIB, None)],
            [0, 128]
        );
        assert_eq!([cut(100 * MIB, 3 * MIB, None), cut(100 * MIB, 3 * MIB, Some(2))], [33, 6]);
        assert_eq!([cut(100 * MIB, MIB, Some(0)), cut(100 * MIB, MIB, Some(u64::MAX))], [0, 0]);
        assert_eq!(cut(1_000_000 * MIB, MIB, Some(1)), 100);
    }

    #[test]
    fn splits_are_even_and_lie_on_one_host() {
        let items = Vec::from_iter(
            (0..3000).map(|at| file(at % 7 * MIB, ["a", "b", "c"][at as usize % 3])),
        );
        let weight = items.iter().map(Item::weight).sum();
        let mut planner = SplitPlanner::new(weight, 10, "plan".as_ref());
        for (at, item) in items.iter().enumerate() {
            let hosts = [String::from_utf8_lossy(&item.to).into_owned(), format!("other{at}")];
            planner
                .add(item, hosts.map(|host| NodeLocation { host, rack: String::new() }).into())
                .unwrap();
        }
        planner.close_all().unwrap();
        assert!((20..=23).contains(&planner.splits.len()));
        let mut count = 0;
        for Split { pieces, places } in &planner.splits {
            let frames = &planner.closed[pieces[0].start as usize..pieces[0].end as usize];
            let split = messages(frames).collect::<Result<Vec<Item>>>().unwrap();
            assert!(split.iter().map(Item::weight).sum::<u64>() < weight / 20 + 7 * MIB);
            assert!(places.len() == 1 && split.iter().all(|item| item.to == places[0].host));
            count += split.len();
        }
        assert_eq!(count, items.len());
    }
}
