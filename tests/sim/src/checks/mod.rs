//! What must hold of the cluster as a whole. These checks look straight at the NameNodes' states and
//! the DataNodes' disks, and so do not rely on what the cluster reports of itself.

pub(crate) mod namenodes;
pub(crate) mod replicas;

use crate::cluster::Cluster;
use crate::model::Files;

/// The checks that are made once a second, with what they remember from the last time.
#[derive(Default)]
pub(crate) struct Watch {
    namenodes: namenodes::Watch,
    replicas: replicas::Watch,
}

impl Watch {
    pub(crate) fn check(&mut self, cluster: &Cluster, files: &Files) {
        self.namenodes.check(cluster);
        self.replicas.check(cluster, files);
    }
}
