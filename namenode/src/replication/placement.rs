//! Where a block's replicas go, and which is nearest to a reader.
//!
//! The first replica goes on the writer's machine, the second in another rack, and the third in
//! another data centre or else beside the second. So a rack can be lost, and a write crosses
//! between racks once. Among equal nodes, more room and less load make one likelier. A slow node is
//! taken only when there is no other. A writer may give [hints](PlacementHints).

use std::time::Instant;

use keelfs_meta::State;
use keelfs_meta::schema::Block;
use keelfs_proto::limits::REPLICATION_MAX;
use keelfs_proto::topology::Location;
use keelfs_proto::wire::AdminState;
use keelfs_proto::{NodeId, Result, fail};
use rand::Rng;
use rand::seq::IndexedRandom;

use super::datanode::TrackedDataNode;
use super::durability::blame_snapshots;
use super::manager::ReplicaManager;

/// After a copy to a node fails, the node is the last choice as a target for this many times
/// `stale_after`.
const FAILED_TARGET_STALE_PERIODS: u32 = 4;

/// Where a client runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClientLocation {
    pub(crate) host: String,
    pub(crate) location: Location,
}

impl ClientLocation {
    /// 0 for the same machine, then the same rack, the same data centre, and elsewhere.
    pub(super) fn distance(&self, node: &TrackedDataNode) -> usize {
        match self.location.distance(&node.location) {
            _ if node.row.host.eq_ignore_ascii_case(&self.host) => 0,
            0 => 1,
            _ if self.location.data_centre() == node.location.data_centre() => 2,
            _ => 3,
        }
    }
}

/// The nodes that have lately failed a writer.
#[derive(Clone, Copy)]
pub(crate) struct Excluded<'a> {
    pub(crate) nodes: &'a [u32],
    /// An excluded node that has sent a heartbeat since this moment is alive, and is used if the
    /// write would otherwise be refused.
    pub(crate) since: Instant,
}

/// What a writer asks of a new block's nodes. It is followed as far as good nodes allow.
#[derive(Clone, Copy, Default)]
pub(crate) struct PlacementHints<'a> {
    /// The nodes to put first, each as `HOST:PORT`.
    pub(crate) favoured: &'a [String],
    /// The least [distance](ClientLocation::distance) from the writer.
    pub(crate) distance_min: usize,
}

/// The space that a node must have to be given a new block.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Room {
    WholeBlock,
    /// Room for a rewrite of this many bytes that frees space in a full cluster. The node's
    /// reserved space counts as free.
    Reserve(u64),
}

impl ReplicaManager {
    /// The pipeline of a new block. It is shorter than `replication` if there are too few nodes,
    /// but never shorter than [`ReplicaManager::replication_min`].
    pub(crate) fn allocate(
        &mut self,
        state: &State,
        (writer, excluded, hints): (&ClientLocation, Excluded<'_>, PlacementHints<'_>),
        (replication, room): (u32, Room),
        now: Instant,
        random: &mut impl Rng,
    ) -> Result<Vec<NodeId>> {
        let chosen =
            self.choose(state, (writer, excluded, hints), (replication, room), now, random)?;
        chosen.iter().for_each(|id| self.node_mut(*id).new_blocks += 1);
        Ok(chosen)
    }

    /// Chooses as [`ReplicaManager::allocate`] does, without counting the block as given out.
    pub(crate) fn choose(
        &mut self,
        state: &State,
        (writer, excluded, hints): (&ClientLocation, Excluded<'_>, PlacementHints<'_>),
        (replication, room): (u32, Room),
        now: Instant,
        random: &mut impl Rng,
    ) -> Result<Vec<NodeId>> {
        self.check_writable(state)?;
        let (wanted, least) = (replication as usize, self.replication_min(replication) as usize);
        let fits = |id: NodeId, chosen: &[NodeId]| match room {
            Room::WholeBlock => self.may_take(id, chosen, self.policy.block_size, now),
            Room::Reserve(bytes) => {
                self.may_take(id, chosen, 0, now) && self.nodes[&id].compaction_room() >= bytes
            }
        };
        let mut chosen = Vec::new();
        // Start with the writer's favoured nodes, as far as they are fit for the block.
        for name in hints.favoured.iter().take(REPLICATION_MAX as usize) {
            let is_good = |id: &NodeId| {
                !excluded.nodes.contains(&id.0)
                    && self.nodes[id].slow.is_none()
                    && fits(*id, &chosen)
            };
            let found = self.named(name).into_iter().find(is_good);
            chosen.extend(found.filter(|_| chosen.len() < wanted));
        }
        // Fill the pipeline without the excluded nodes. If that leaves it below the minimum, also
        // take excluded nodes that have proved to be alive.
        for (count, is_last_resort) in [(wanted, false), (least, true)] {
            while chosen.len() < count {
                let held = self.rows(&chosen);
                let suitability = |id: NodeId| {
                    let node = &self.nodes[&id];
                    let is_allowed = !excluded.nodes.contains(&id.0)
                        || (is_last_resort && node.heard >= excluded.since);
                    let key = || {
                        let is_too_near =
                            hints.distance_min > 0 && writer.distance(node) < hints.distance_min;
                        ([node.slow.is_some(), is_too_near], rank(node, &held, writer))
                    };
                    (is_allowed && fits(id, &chosen)).then(key)
                };
                let is_flawless = |(flaws, _): &([bool; 2], _)| !flaws.contains(&true);
                let Some(next) = self.pick(&held, writer, suitability, is_flawless, random) else {
                    break;
                };
                chosen.push(next);
            }
        }
        if chosen.len() < if room == Room::WholeBlock { wanted } else { least } {
            self.check_nodes(replication, now).map_err(|error| blame_snapshots(state, error))?;
        }
        if chosen.len() < least {
            let passed_over = self.nodes_for_new_blocks(now).filter(|id| !chosen.contains(id));
            let names =
                Vec::from_iter(passed_over.take(least).map(|id| self.nodes[&id].row.name.as_str()));
            fail!(
                Unavailable,
                "a write needs {least} DataNodes, and {} failed this writer and fell silent",
                names.join(", ")
            );
        }
        Ok(chosen)
    }

    /// The nodes that `HOST:PORT` can mean: the one with that port, or else all on the host.
    fn named(&self, name: &str) -> Vec<NodeId> {
        let parts = |address| str::rsplit_once(address, ':').unwrap_or((address, ""));
        let (host, port) = parts(name);
        let on_host = Vec::from_iter(self.topology.all().iter().copied().filter(|id| {
            let row = &self.nodes[id].row;
            is_same_host(host, &row.host) || is_same_host(host, parts(&row.address).0)
        }));
        let exact = on_host.iter().find(|id| parts(&self.nodes[id].row.address).1 == port);
        exact.map_or_else(|| on_host.clone(), |id| vec![*id])
    }

    /// The nodes that answer, are in service and have room for a block.
    pub(super) fn nodes_for_new_blocks(&self, now: Instant) -> impl Iterator<Item = NodeId> {
        let all = self.topology.all().iter().copied();
        all.filter(move |id| self.may_take(*id, &[], self.policy.block_size, now))
    }

    /// Where another replica of a block should go. A busy node is chosen only if it spreads the
    /// block further than any other would, since that is worth waiting for. While the block is
    /// short of replicas, a node whose copies fail comes last.
    pub(super) fn place_copy(
        &self,
        holders: &[NodeId],
        block: &Block,
        is_short: bool,
        now: Instant,
        random: &mut impl Rng,
    ) -> Option<NodeId> {
        let (held, nowhere) = (self.rows(holders), ClientLocation::default());
        let shortfall = |more: Option<NodeId>| {
            self.shortfall(holders.iter().copied().chain(more), block.replication)
        };
        let suitability = |id: NodeId| {
            let key = || {
                (
                    is_short
                        && self.nodes[&id].failed_copy.is_some_and(|at| {
                            now < at + FAILED_TARGET_STALE_PERIODS * self.policy.stale_after
                        }),
                    shortfall(Some(id)),
                    (self.nodes[&id].slow.is_some(), self.copies.is_busy(id)),
                    rank(&self.nodes[&id], &held, &nowhere),
                )
            };
            // A node that is still reporting may yet turn out to have the block.
            (self.may_take(id, holders, block.length, now) && self.is_live(id, now)).then(key)
        };
        let before = shortfall(None);
        let will_do = |(failed, after, ..): &(bool, usize, _, _)| {
            !failed && (*after < before.max(1) || holders.is_empty())
        };
        self.pick(&held, &nowhere, suitability, will_do, random)
    }

    /// In how many respects `nodes` are less spread than the cluster allows: two replicas should be
    /// in two racks, and three in two data centres.
    pub(super) fn shortfall(&self, nodes: impl Iterator<Item = NodeId>, replication: u32) -> usize {
        let has = spread(nodes.map(|id| &self.nodes[&id].location));
        (0..2)
            .filter(|level| replication > 1 + *level as u32 && self.spread[*level] && !has[*level])
            .count()
    }

    fn may_take(&self, id: NodeId, holders: &[NodeId], bytes: u64, now: Instant) -> bool {
        let node = &self.nodes[&id];
        node.answers(&self.policy, now)
            && node.row.admin_state() == AdminState::InService
            && !holders.contains(&id)
            && !node.is_hung()
            && node.space().available >= bytes
    }

    /// Picks one of the nodes with the lowest `suitability` key, at random by weight. It first
    /// tries a small sample, and looks at every node only if no sampled node `will_do`.
    fn pick<K: Ord + Copy>(
        &self,
        held: &[&TrackedDataNode],
        writer: &ClientLocation,
        suitability: impl Fn(NodeId) -> Option<K>,
        will_do: impl Fn(&K) -> bool,
        random: &mut impl Rng,
    ) -> Option<NodeId> {
        let judge = |nodes: &[NodeId]| -> Vec<(K, NodeId)> {
            nodes.iter().filter_map(|id| Some((suitability(*id)?, *id))).collect()
        };
        let racks = held.iter().take(2).map(|node| &node.location).chain([&writer.location]);
        let drawn = self.topology.draw(&writer.host, racks, random);
        let mut judged = judge(&drawn);
        if drawn.len() < self.topology.all().len() && !judged.iter().any(|(key, _)| will_do(key)) {
            judged = judge(self.topology.all());
        }
        let best = judged.iter().map(|(key, _)| *key).min()?;
        judged.retain(|(key, _)| *key == best);
        judged.choose_weighted(random, |(_, id)| self.nodes[id].weight()).ok().map(|(_, id)| *id)
    }

    fn rows(&self, nodes: &[NodeId]) -> Vec<&TrackedDataNode> {
        nodes.iter().map(|id| &self.nodes[id]).collect()
    }
}

/// Whether the places lie in several racks, and whether in several data centres.
pub(super) fn spread<'a>(mut places: impl Iterator<Item = &'a Location>) -> [bool; 2] {
    let Some(first) = places.next() else { return [false; 2] };
    places.fold([false; 2], |[racks, centres], other| {
        [racks || other != first, centres || other.data_centre() != first.data_centre()]
    })
}

/// Whether two names mean the same host. A Java client sends the name that its resolver gives, such
/// as `a.example.com` for `a`, or `localhost` for `127.0.0.1`.
fn is_same_host(given: &str, known: &str) -> bool {
    let is_short_for = |short: &str, long: &str| {
        long.split_once('.').is_some_and(|(first, _)| first.eq_ignore_ascii_case(short))
    };
    given.eq_ignore_ascii_case(known)
        || is_short_for(given, known)
        || is_short_for(known, given)
        || (given, known) == ("localhost", "127.0.0.1")
}

/// How well `node` suits the next replica, given the nodes in `held`. Lower is better.
fn rank(
    node: &TrackedDataNode,
    held: &[&TrackedDataNode],
    writer: &ClientLocation,
) -> (usize, usize) {
    let in_rack = held.iter().filter(|other| other.location == node.location).count();
    let in_centre =
        held.iter().any(|other| other.location.data_centre() == node.location.data_centre());
    // Two nodes on one machine fail together.
    let on_host = held.iter().filter(|other| other.row.host == node.row.host).count();
    let class = match held {
        [] => writer.distance(node),
        [_] if in_rack == 0 => usize::from(!in_centre),
        [_] => 2,
        [first, second]
            if !in_centre && first.location.data_centre() == second.location.data_centre() =>
        {
            0
        }
        [first, second]
            if first.location != second.location && node.location == second.location =>
        {
            1
        }
        _ => 2 + in_rack,
    };
    (class, on_host)
}

impl TrackedDataNode {
    fn weight(&self) -> f64 {
        let load = self.last.as_ref().map_or(0, |beat| beat.load) + self.new_blocks;
        (self.space().available as f64 + 1.0) / f64::from(load + 1)
    }
}
