//! A run of random changes: the state, the model, and what the changes so far have left open.

use keelfs_proto::wire::Extent;
use rand::rngs::StdRng;

use super::model::Model;
use super::pictures::{Origins, Picture};
use super::world::World;
use crate::query::ExtentOwner;

/// How many kinds of change there are.
pub(crate) const KINDS: usize = 23;

/// A snapshot, and what its tree was like.
pub(crate) struct Taken {
    /// The node in the model.
    pub(super) root: usize,
    pub(super) name: String,
    pub(super) picture: Picture,
}

/// A writer with a session of its own, and one open block.
pub(crate) struct Stream {
    pub(super) node: usize,
    pub(super) inode: u64,
    pub(super) session: u64,
    pub(super) block: u64,
    pub(super) committed: u64,
    pub(super) has_gone: bool,
}

pub(crate) struct ModelRun {
    pub(crate) world: World,
    pub(crate) model: Model,
    pub(crate) random: StdRng,
    pub(crate) session: u64,
    pub(crate) streams: Vec<Stream>,
    /// An inode, its node and its extents, as a compactor was told of them some steps ago.
    pub(super) planned: Option<(u64, usize, Vec<Extent>)>,
    /// The same for an old version.
    pub(super) planned_version: Option<(ExtentOwner, Vec<Extent>)>,
    pub(super) origins: Origins,
    pub(crate) snapshots: Vec<Taken>,
    pub(crate) successes: [u32; KINDS],
}
