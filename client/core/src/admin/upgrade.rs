//! The last step of a rolling upgrade.

use keelfs_proto::wire::{self, command};
use keelfs_proto::{Result, level};

use super::Admin;

/// How far a rolling upgrade has come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Upgrade {
    /// The feature level that the cluster runs at.
    pub level: u32,
    /// The highest level that the leader's release supports.
    pub level_max: u32,
    /// A sentence for each node that keeps the level from being raised to `level_max`.
    pub obstacles: Vec<String>,
}

impl Upgrade {
    /// Whether the cluster runs at the highest level of its leader's release.
    pub fn is_finalized(&self) -> bool {
        self.level >= self.level_max
    }

    /// `upgrade` is `None` from a leader of the first release, which counts as the first level.
    pub(super) fn from_wire(upgrade: Option<wire::Upgrade>) -> Upgrade {
        let wire::Upgrade { level, level_max, obstacles } = upgrade.unwrap_or_default();
        Upgrade {
            level: level.max(level::FIRST),
            level_max: level_max.max(level::FIRST),
            obstacles,
        }
    }
}

impl Admin {
    /// Raises the cluster's feature level to the highest that its leader supports. After that, no
    /// node can go back to an older release. It fails while [`Upgrade::obstacles`] has any.
    pub async fn finalize_upgrade(&self) -> Result<()> {
        self.order(command::Body::FinalizeUpgrade(wire::Empty {})).await
    }
}
