//! Lease recovery: choosing the final length of an open block whose writer has gone.
//!
//! # The problem
//!
//! A writer has committed 100 bytes of a block, and has then flushed 150 more, which were
//! acknowledged by the pipeline but never told to the NameNode. It dies while it sends a further
//! packet. The three replicas now have 300, 280 and 250 bytes. The file must keep all 250 that were
//! acknowledged, and must get one length that never changes. And the writer may be only frozen, and
//! wake up later.
//!
//! # How it works
//!
//! 1. An edit releases the block from its session and raises its generation, so the writer can
//!    commit no more.
//! 2. The leader orders each node of the pipeline to *fence* the block. The node refuses the old
//!    generation from then on, syncs its replica, and answers with the replica's length, the length
//!    that readers may have seen, and whether a crash interrupted the replica.
//! 3. Once [`decide`] finds that enough nodes have answered, [`agreed_length`] chooses the length.
//! 4. A `Recovered` edit seals the block, adds the tail to the file and ends the lease.
//!
//! No replica is truncated or rewritten. Byte `n` of a block has one value for ever, so any replica
//! that is at least as long as the seal is good, and repair replaces the others. The answers are
//! kept only in the leader's memory. A new leader fences again, which does no harm.
//!
//! # Which length
//!
//! A flush is acknowledged only when the whole pipeline has the bytes. So a node that stayed up has
//! them all, and the shortest such replica is long enough: 250 in the example. A node that crashed
//! may have lost bytes that it had not synced, so if only such nodes answer, the longest replica is
//! the best there is. The seal is never below the committed length.
//!
//! HBase sends to each node itself, so one node may have shown readers bytes that another lacks.
//! Those are kept as far as two replicas have them: if readers may have seen 280 bytes in the
//! example, the seal is at 280.
//!
//! The *tail* is the bytes that were flushed but not committed. It is saved only for a stream block
//! whose file has a name. Any other block, such as a pack, is sealed at its committed length, and
//! is fenced only to stop its writer and to learn who has it.
//!
//! # How long to wait
//!
//! The answers so far are the *evidence* about the tail ([`TailEvidence`]). It is *complete* once a
//! node that stayed up has answered with an undamaged replica. It is *partial* if the best answer
//! is from a node that crashed or never had the block, and *missing* if no answer is even that
//! good. It is *not needed* if there is no tail to save. How much evidence is enough depends on
//! whether a further answer is likely:
//!
//! | The healthiest node that has not answered | Seal if the evidence is |
//! | --- | --- |
//! | None is left | Anything |
//! | Live | Never: the node's answer is a heartbeat away |
//! | Stale, or with a hung volume | Not needed, or complete |
//! | Dead | Not needed, complete or partial |
//!
//! So while the evidence is missing and a node has yet to answer, recovery waits until that node
//! returns or an operator forgets it, since the node may have the only copy of acknowledged bytes.
//! Once no node is left to answer, such a block is sealed at its committed length.
//!
//! # Why not the longest replica
//!
//! Its last bytes may be on that one node alone. Every other replica would then be too short for
//! the seal, and all of the block's acknowledged bytes would depend on one disk.

use std::collections::BTreeMap;
use std::time::Instant;

use keelfs_meta::State;
use keelfs_meta::blocks::BlockState;
use keelfs_meta::schema::Recovered;
use keelfs_proto::NodeId;
use keelfs_proto::wire::{FencedReplica, NodeState, ReplicaState, VolumeCondition};

use super::manager::ReplicaManager;

/// What the answers to the fences so far tell of the bytes that were flushed and not committed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum TailEvidence {
    /// The block is a pack, or its file has no name, so no such bytes are to be saved.
    NotNeeded,
    /// A node that stayed up has answered with a sound replica, which has them all.
    Complete,
    /// No node that stayed up has answered with a sound replica. But an interrupted node has, or a
    /// node with no failed volume has answered that it has no replica.
    Partial,
    /// No node has answered, or every answer is a damaged replica, or "no replica" from a node that
    /// has a failed volume.
    Missing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum RecoveryDecision {
    Seal,
    Wait,
}

/// Decides whether to seal a block now or to wait for more answers. `best_silent` is the best
/// state, from live to dead, among the pipeline's nodes that have not answered.
fn decide(evidence: TailEvidence, best_silent: Option<NodeState>) -> RecoveryDecision {
    use RecoveryDecision::{Seal, Wait};
    use TailEvidence::{Complete, Missing, NotNeeded, Partial};
    match (best_silent, evidence) {
        (None, _) => Seal,
        (Some(NodeState::Live), _) => Wait,
        (Some(NodeState::Stale), NotNeeded | Complete) => Seal,
        (Some(NodeState::Stale), Partial | Missing) => Wait,
        (Some(NodeState::Dead), NotNeeded | Complete | Partial) => Seal,
        // A node that counts as dead may still come back with the only copy of the flushed bytes.
        (Some(NodeState::Dead), Missing) => Wait,
    }
}

impl ReplicaManager {
    /// Returns a `Recovered` edit for each recovering block that has enough answers to its fences.
    /// A block that is seen for the first time is added to `recoveries`, after which the replies to
    /// heartbeats order its nodes to fence it.
    pub(crate) fn plan_recoveries(&mut self, state: &State, now: Instant) -> Vec<Recovered> {
        let mut seals = Vec::new();
        for (id, open) in state.blocks().iter_open() {
            let block = state.block(id);
            if block.state() != BlockState::Recovering {
                continue;
            }
            let answers = self.recoveries.entry(id).or_default().clone();
            let silent = open.nodes().filter(|id| !answers.contains_key(id));
            let silent =
                silent.filter(|id| self.nodes.get(id).is_some_and(|node| !node.row.is_gone()));
            let best_silent = silent.map(|id| self.state_for_recovery(id, now)).min();
            let file = open.stream_of().and_then(|file| state.find(file));
            let evidence = match file.is_some_and(|file| file.links > 0) {
                true => self.evidence_in(&answers),
                false => TailEvidence::NotNeeded,
            };
            if decide(evidence, best_silent) == RecoveryDecision::Wait {
                continue;
            }
            let sound = answers.values().filter(|answer| is_sound(answer));
            let length = match evidence {
                TailEvidence::NotNeeded => block.length,
                _ => block.length.max(agreed_length(sound)),
            };
            let holders =
                answers.iter().filter(|(_, answer)| is_sound(answer) && synced(answer) >= length);
            seals.push(Recovered {
                block: id.0,
                length,
                holders: holders.map(|(id, _)| id.0).collect(),
            });
        }
        seals
    }

    fn evidence_in(&self, answers: &BTreeMap<NodeId, FencedReplica>) -> TailEvidence {
        // A node with all its volumes and no replica shows that nothing was flushed.
        let never_had_it = |id: &NodeId, answer: &FencedReplica| {
            answer.replica.is_some_and(|replica| replica.state() == ReplicaState::Absent)
                && self.nodes[id].last.as_ref().is_some_and(|beat| beat.failed_volumes == 0)
        };
        if answers.values().any(|answer| is_sound(answer) && !answer.interrupted) {
            TailEvidence::Complete
        } else if answers.iter().any(|(id, answer)| is_sound(answer) || never_had_it(id, answer)) {
            TailEvidence::Partial
        } else {
            TailEvidence::Missing
        }
    }

    /// A node with a hung disk goes on sending heartbeats, but cannot answer a fence for a replica
    /// on that disk. So recovery treats the node as stale, and waits for it only if no other node
    /// knows what the writer flushed. A node that is stale only for its full block report will
    /// answer as soon as a live one.
    fn state_for_recovery(&self, id: NodeId, now: Instant) -> NodeState {
        let node = &self.nodes[&id];
        let mut volumes = node.last.iter().flat_map(|beat| &beat.troubled_volumes);
        let has_hung = volumes.any(|volume| volume.condition() == VolumeCondition::Hung);
        match node.answers(&self.policy, now) {
            true if has_hung => NodeState::Stale,
            true => NodeState::Live,
            false => node.state(&self.policy, now),
        }
    }
}

/// The shortest replica that no crash cut short, or else the longest. That holds every byte which
/// was acknowledged.
///
/// Later bytes that a reader may have seen are kept too, as far as two replicas have them. HBase
/// sends to each node itself, and may die when only one has its last packet. To keep that packet
/// would leave the whole block, with all that was acknowledged, in one replica.
fn agreed_length<'a>(answers: impl Iterator<Item = &'a FencedReplica> + Clone) -> u64 {
    let mut lengths = Vec::from_iter(answers.clone().map(synced));
    lengths.sort_unstable();
    let (longest, second) = (lengths.pop().unwrap_or(0), lengths.pop().unwrap_or(0));
    let shortest = answers.clone().filter(|answer| !answer.interrupted).map(synced).min();
    let visible = answers.map(|answer| answer.visible).max().unwrap_or(0);
    shortest.unwrap_or(longest).max(visible.min(second))
}

fn synced(answer: &FencedReplica) -> u64 {
    answer.replica.map_or(0, |replica| replica.length)
}

fn is_sound(answer: &FencedReplica) -> bool {
    answer.replica.is_some_and(|replica| replica.state() == ReplicaState::Closed)
}
