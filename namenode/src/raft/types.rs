//! The types with which `openraft` is instantiated.

use std::fmt;

use bytes::Bytes;
use keelfs_proto::wire::Outcome;
use openraft::BasicNode;

openraft::declare_raft_types!(pub(crate) Types: D = Command, R = Vec<Outcome>, NodeId = u64, Node = BasicNode, LeaderId = LeaderId);

/// The variant of `openraft`'s leader id that allows only one leader in a term. A DataNode can
/// therefore tell which order is newer by its term alone.
pub(crate) type LeaderId = openraft::impls::leader_id_std::LeaderId<u64, u64>;

/// The encoded `Edit`s of one entry. Applying the entry gives an outcome for each.
#[derive(Clone, Debug)]
pub(crate) struct Command(pub(crate) Vec<Bytes>);

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} edit(s)", self.0.len())
    }
}
