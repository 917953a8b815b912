//! The list of a job's stragglers: the attempts that are slow enough for speculative execution.

use std::collections::HashSet;

use keelfs_job_protocol::wire::AttemptId;

/// A job's stragglers, as of the last tick.
#[derive(Default)]
pub(crate) struct Stragglers {
    /// Maps and reduces, each in ascending order of the time left.
    pub(super) tasks: [Vec<Straggler>; 2],
    /// The hosts on which the stragglers run.
    pub(super) hosts: HashSet<String>,
}

pub(super) struct Straggler {
    pub(super) id: AttemptId,
    /// The seconds that the attempt is expected to need from now.
    pub(super) left: f64,
    /// The seconds that a new attempt is expected to need.
    pub(super) usual: f64,
}
