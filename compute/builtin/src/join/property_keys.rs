//! The properties in which a join's constructor passes its arguments to the planner and the tasks.

pub(super) const STRATEGY: &str = "join.strategy";
pub(super) const KEEP_LEFT: &str = "join.keep.left";
pub(super) const SEPARATOR: &str = "join.separator";
pub(super) const RIGHT_SEPARATOR: &str = "join.right.separator";
pub(super) const ON: &str = "join.on";
