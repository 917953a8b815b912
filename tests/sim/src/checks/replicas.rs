//! How many disks hold the bytes of each file.
//!
//! A copy counts only if it would survive a power cut. The DataNode that faults have robbed of data
//! counts as a holder of each block that it has ever had, since the cluster may have been told so.

use std::collections::BTreeMap;

use keelfs_meta::State;
use keelfs_meta::schema::Caller;
use keelfs_proto::wire::{Extent, Target};
use keelfs_proto::{BlockId, InodeId};

use crate::cluster::{Cluster, Machine, NODE_DIR, Role};
use crate::model::{File, Files};

/// A set of DataNodes, with a bit for each one's number.
type Holders = u32;

/// What each file was like at the last check.
#[derive(Default)]
pub(super) struct Watch(BTreeMap<String, Sighting>);

struct Sighting {
    /// The file's count of resets, and the operator's of wipes.
    epoch: (u64, u32),
    /// The lowest replication among the file and its blocks.
    replication: u32,
    /// Each extent's block, and its holders.
    holders: Vec<(u64, Holders)>,
}

impl Watch {
    /// Checks that every acknowledged byte is still on two disks, and that nothing in the
    /// background has left a file with fewer copies than it had, unless it asks for fewer.
    pub(super) fn check(&mut self, cluster: &Cluster, files: &Files) {
        let state = cluster.newest_state();
        // A node that a fault has robbed since the last check may have lost the copy that it had.
        let trusted = set_of(cluster, Machine::is_trusted);
        for file in files.all() {
            let file = &*file.borrow();
            if !file.keeps_its_bytes() || file.durable == 0 {
                continue;
            }
            let (replication, holders) = check_durable_in(&state, cluster, file);
            let mut now =
                Sighting { epoch: (file.resets, cluster.wipes.get()), replication, holders };
            let fewest = |holders: &[(u64, Holders)], among: Holders| {
                holders.iter().map(|(block, nodes)| ((nodes & among).count_ones(), *block)).min()
            };
            if let Some(last) = self.0.get(&file.path).filter(|last| last.epoch == now.epoch)
                && let Some((had, old)) = fewest(&last.holders, trusted)
                && let Some((has, new)) = fewest(&now.holders, !0)
            {
                let path = &file.path;
                assert!(
                    has >= had.min(last.replication).min(replication).min(3),
                    "{path} had {had} copies in block {old} and now has {has} in block {new}, \
                     though its replication is {replication}"
                );
            }
            if file.settled().is_some() {
                for (block, holders) in &mut now.holders {
                    *holders &= !once_trimmed(cluster, *block);
                    // Until `setrep` has moved a file out of a pack, the pack's own replication
                    // holds. Copies beyond that, as a drain leaves them, may be trimmed.
                    let block = state.blocks().get(BlockId(*block)).expect("a file refers to it");
                    now.replication = now.replication.min(block.replication);
                }
                self.0.insert(file.path.clone(), now);
            }
        }
    }
}

/// The DataNodes that have deleted their copy of `block`. If a power cut has brought that copy
/// back, the leader may not know of it, and need not keep it.
fn once_trimmed(cluster: &Cluster, block: u64) -> Holders {
    let data = data_file(block);
    set_of(cluster, |node| node.disks().each().any(|disk| disk.was_removed(&data)))
}

/// Checks that what was acknowledged of a file is synced on two DataNodes, or on one if the file
/// has asked for that. No change that would replace those bytes may be under way.
pub(crate) fn check_durable(cluster: &Cluster, file: &File) {
    if file.durable > 0 {
        check_durable_in(&cluster.newest_state(), cluster, file);
    }
}

/// Returns the file's replication, and the holders of each of its acknowledged extents.
fn check_durable_in(state: &State, cluster: &Cluster, file: &File) -> (u32, Vec<(u64, Holders)>) {
    let (path, durable) = (&file.path, file.durable as u64);
    let (replication, length, extents) = layout(state, path);
    assert!(length >= durable, "{path} has {length} bytes, but {durable} were acknowledged");
    let holders = extents.iter().filter(|extent| extent.offset < durable).map(|extent| {
        let end = extent.block_offset + extent.length.min(durable - extent.offset);
        let data = data_file(extent.block);
        let meta = data.replace(".data", ".meta");
        let holders = set_of(cluster, |node| {
            node.disks().each().any(|disk| match node.has_lost_data.get() {
                true => disk.has_ever_had(&data),
                false => {
                    disk.durable_length(&data) >= Some(end) && disk.durable_length(&meta) > Some(0)
                }
            })
        });
        let (block, copies) = (extent.block, holders.count_ones());
        assert!(
            copies >= file.replication_min.min(2),
            "acknowledged bytes of {path}, up to {end} in block {block}, are synced on only \
             {copies} DataNodes; {}",
            synced_lengths(cluster, &data, &meta)
        );
        (block, holders)
    });
    (replication, holders.collect())
}

/// What a power cut would leave of a replica's two files, on each DataNode that has either.
fn synced_lengths(cluster: &Cluster, data: &str, meta: &str) -> String {
    let mut lengths = Vec::new();
    for node in cluster.of_role(Role::DataNode) {
        for disk in node.disks().each() {
            let [data, meta] = [data, meta].map(|file| disk.durable_length(file));
            if data.or(meta).is_some() {
                lengths.push(format!("{} has data {data:?} and meta {meta:?}", node.name()));
            }
        }
    }
    lengths.join(", ")
}

/// What keeps a file from having as many intact copies as it asks for, if anything does.
pub(crate) fn shortfall(state: &State, cluster: &Cluster, file: &File) -> Option<String> {
    let (path, bytes) = (&file.path, file.settled()?);
    let (replication, _, extents) = layout(state, path);
    let wanted = replication.min(cluster.settings.datanodes as u32);
    extents.iter().find_map(|Extent { offset, length, block, block_offset }| {
        let (right, data) = (&bytes[*offset as usize..][..*length as usize], data_file(*block));
        let is_right = |stored: Vec<u8>| stored[*block_offset as usize..] == *right;
        let holders = set_of(cluster, |node| {
            node.disks()
                .each()
                .any(|disk| disk.durable_bytes(&data, block_offset + length).is_some_and(is_right))
        });
        let copies = holders.count_ones();
        (copies < wanted)
            .then(|| format!("{wanted} intact copies of {path}, whose block {block} has {copies}"))
    })
}

/// A block that takes more space than its replication asks for, if there is one.
pub(crate) fn excess(state: &State, cluster: &Cluster) -> Option<String> {
    state.blocks().ids_from(BlockId(0)).find_map(|id| {
        let (block, data) = (state.blocks().get(id)?, data_file(id.0));
        let holds =
            |node: &Machine| node.disks().each().any(|disk| disk.durable_length(&data).is_some());
        // The files of a replica that was given up on a hung disk stay until the next start.
        let copies =
            set_of(cluster, |node| holds(node) && !node.has_had_bad_disk.get()).count_ones();
        (copies > block.replication)
            .then(|| format!("block {id} to go from {copies} copies to {}", block.replication))
    })
}

/// Whether a fault may have destroyed the only copy of some of the file's bytes. Bytes may have
/// only one copy if the file has asked for that, or if they were never acknowledged as durable.
pub(crate) fn may_be_lost(cluster: &Cluster, file: &File) -> bool {
    let is_acknowledged = file.settled().is_some_and(|bytes| bytes.len() == file.durable);
    (file.replication_min == 1 || !is_acknowledged) && robbed(cluster) != 0
}

/// The blocks of which a DataNode has a file.
pub(crate) fn stored_blocks(node: &Machine) -> Vec<BlockId> {
    let paths = Vec::from_iter(node.disks().each().flat_map(|disk| disk.paths()));
    let block = |path: &String| path.rsplit_once('/')?.1.split_once('.')?.0.parse().ok();
    paths.iter().filter_map(block).map(BlockId).collect()
}

/// A file's replication, length and extents.
fn layout(state: &State, path: &str) -> (u32, u64, Vec<Extent>) {
    let caller = Caller { user: "root".into(), admin: true, ..Caller::default() };
    let target = Target { path: path.to_owned().into(), ..Target::default() };
    let status = state.stat(&state.credentials(&caller), target);
    let status =
        status.unwrap_or_else(|error| panic!("{path} was acknowledged, and is lost: {error}"));
    (status.replication, status.length, state.extents_from(InodeId(status.inode), 0).collect())
}

fn data_file(block: u64) -> String {
    format!("{NODE_DIR}/replicas/{:02x}/{block}.data", block % 256)
}

/// The DataNodes whose stored bytes a fault has destroyed.
pub(crate) fn robbed(cluster: &Cluster) -> Holders {
    set_of(cluster, |node| node.has_lost_data.get())
}

fn set_of(cluster: &Cluster, is_in: impl Fn(&Machine) -> bool) -> Holders {
    cluster.of_role(Role::DataNode).filter(|node| is_in(node)).map(|node| 1 << node.number).sum()
}
