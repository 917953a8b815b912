//! Every NameNode's state is sound, and two that have applied the same entries have the same state.

use std::collections::BTreeMap;

use keelfs_meta::State;

use crate::cluster::{Cluster, Role};
use crate::trace;

#[derive(Default)]
pub(super) struct Watch {
    /// By log index: the first NameNode that was seen there, and a digest of its state.
    seen: BTreeMap<u64, (&'static str, blake3::Hash)>,
}

impl Watch {
    pub(super) fn check(&mut self, cluster: &Cluster) {
        for machine in cluster.of_role(Role::NameNode) {
            let Some((index, state)) = machine.applied() else { continue };
            // A restored group starts again from an earlier index.
            let (name, key, own) = (machine.name(), index ^ state.lineage(), digest(&state));
            match self.seen.get(&key) {
                Some((other, theirs)) => {
                    assert!(
                        own == *theirs,
                        "{name} and {other} have different states at entry {index}"
                    );
                    trace::count("states compared", u64::from(name != *other));
                }
                None => {
                    let broken = state.verify();
                    assert!(
                        broken.is_empty(),
                        "the state of {name} at entry {index} is broken: {broken:?}"
                    );
                    trace::count("states verified", 1);
                    self.seen.insert(key, (name, own));
                }
            }
        }
    }
}

pub(crate) fn digest(state: &State) -> blake3::Hash {
    let mut bytes = format!("{:?}", state.header()).into_bytes();
    for (tag, rows) in state.sections() {
        bytes.extend(tag.to_be_bytes());
        rows.iter_from(&[])
            .for_each(|(key, row)| bytes.extend(key.joined().into_iter().chain(row.joined())));
    }
    blake3::hash(&bytes)
}
