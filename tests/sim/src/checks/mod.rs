//! What must hold of the cluster as a whole. These checks look straight at the NameNodes' states and
//! the DataNodes' disks, and so do not rely on what the cluster reports of itself.

mod healing;
mod namenodes;
mod replicas;

pub(crate) use self::healing::finish;
pub(crate) use self::replicas::check_durable;
use crate::workloads::Run;

/// The checks that are made once a second, with what they remember from the last time.
#[derive(Default)]
pub(crate) struct Watch {
    namenodes: namenodes::Watch,
    replicas: replicas::Watch,
}

impl Watch {
    pub(crate) fn check(&mut self, run: &Run) {
        self.namenodes.check(&run.cluster);
        self.replicas.check(run);
    }
}
