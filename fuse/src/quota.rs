//! The arithmetic of showing a quota in `statfs`. It does no I/O.

use keelfs_client_core::Headroom;

/// A total and its free part, in bytes with replicas or in names. `df` shows their difference as
/// used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Allowance {
    pub(crate) total: u64,
    pub(crate) free: u64,
}

/// Of the limits on names, or of those on space, the one that a writer would reach first. Among
/// equals it is the nearest directory's.
pub(crate) fn tightest(limits: &[Headroom], of_names: bool) -> Option<&Headroom> {
    limits.iter().filter(|limit| limit.of_names == of_names).min_by_key(|limit| limit.left)
}

impl Allowance {
    /// A limit that has `left` to go, which is negative once the limit has been passed.
    ///
    /// A caller who may not see the `limit` must not learn what the other directories under it use.
    /// For such a caller, only `own_use`, that of the directory asked about, counts as used.
    pub(crate) fn new(left: i64, limit: Option<u64>, own_use: Option<u64>) -> Allowance {
        let free = left.max(0).unsigned_abs();
        Allowance { total: limit.unwrap_or(free.saturating_add(own_use.unwrap_or(0))), free }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_with_the_least_left_counts() {
        let limit = |of_names, left| Headroom { path: "/".into(), of_names, left, limit: None };
        let limits = [limit(false, 50), limit(true, 1), limit(false, 20), limit(false, 70)];
        assert_eq!(tightest(&limits, false).map(|limit| limit.left), Some(20));
        assert!(tightest(&limits[2..], true).is_none());
    }

    #[test]
    fn a_passed_limit_is_full_and_a_hidden_one_shows_only_the_directorys_own_use() {
        assert_eq!(Allowance::new(-5, Some(100), Some(3)), Allowance { total: 100, free: 0 });
        assert_eq!(Allowance::new(40, None, Some(3)), Allowance { total: 43, free: 40 });
        assert_eq!(Allowance::new(40, None, None), Allowance { total: 40, free: 40 });
    }
}
