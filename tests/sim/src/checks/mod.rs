//! What must hold of the cluster as a whole. These checks look straight at the NameNodes' states and
//! the DataNodes' disks, and so do not rely on what the cluster reports of itself.

pub(crate) mod namenodes;
pub(crate) mod replicas;

use crate::cluster::{Cluster, Role};
use crate::model::Files;
use crate::trace;

/// The checks that are made once a second, with what they remember from the last time.
#[derive(Default)]
pub(crate) struct Watch {
    namenodes: namenodes::Watch,
    replicas: replicas::Watch,
}

impl Watch {
    pub(crate) fn check(&mut self, cluster: &Cluster, files: &Files) {
        check_damage(cluster);
        self.namenodes.check(cluster);
        self.replicas.check(cluster, files);
    }
}

/// Crashes and power cuts must damage nothing. Repair would otherwise hide such a bug, until the
/// day when every copy has it.
fn check_damage(cluster: &Cluster) {
    for machine in cluster.machines.iter().filter(|one| trace::has_found_damage(one.name())) {
        // A DataNode takes a replica that it cannot read for damaged.
        let could_not_read = machine.role == Role::DataNode && machine.has_had_bad_disk.get();
        assert!(
            machine.has_lost_data.get() || could_not_read,
            "{} has found damage that no fault of its disk explains",
            machine.name()
        );
    }
}
