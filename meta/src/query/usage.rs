//! Who may see a tree's totals, and the listing that shows them.
//!
//! The totals of a tree are for those who may list every directory in it, and so could add them up
//! themselves. Otherwise Bob could subtract what he can read of `/user` from its total, and watch
//! Ada's private files grow.
//!
//! A quota is shared by all who write under it, and a refused write tells them its use anyway. So
//! whoever may write in a directory that has a limit sees its use, and whoever may list a directory
//! sees how much each limit above it still allows.

use std::cmp::Reverse;

use bytes::Bytes;
use keelfs_proto::cancel::check_cancelled;
use keelfs_proto::limits::PAGE_ITEMS_MAX;
use keelfs_proto::wire::{
    Headroom, ListUsage, Quota, Summary, Target, TreeSize, UsageEntry, UsageListing,
};
use keelfs_proto::{ErrorKind, InodeId, Result, fail};
use prost::Message;

use super::resolve::is_hidden_system_dir;
use super::stat::PAGE_ACL_BYTES_MAX;
use crate::namespace::{Credentials, LIST, LoadedInode};
use crate::state::State;

/// How many names the walks of one listing may visit. It is bounded because the console asks for a
/// listing every few seconds. The entries get one such budget, and the directory itself another.
const BUDGET: WalkBudget = WalkBudget { added: 200_000, checked: 1_000_000 };
/// The most entries that a listing by size may skip. Sorting keeps them all in memory.
const SKIP_MAX: usize = 100_000;

/// How many more names may be visited.
#[derive(Clone, Copy)]
pub(crate) struct WalkBudget {
    /// Names that may be visited to add up the lengths of files, a total that no directory stores.
    pub(crate) added: u64,
    /// Names that may be visited to find a tree's directories and check their permissions.
    pub(crate) checked: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Visibility {
    Open,
    /// The tree has a directory that the caller may not list.
    Closed,
    /// The budget ran out first.
    Unknown,
}

/// An entry on its way to a page.
struct SizedEntry<'a> {
    name: &'a [u8],
    id: InodeId,
    size: TreeSize,
}

impl State {
    /// A page of quotas. The quotas of deleted directories linger until they are reaped, and are
    /// left out.
    pub fn list_quotas(&self, after: InodeId) -> Vec<Quota> {
        let ids = self.quotas.directories_after(after);
        let named = ids.filter(|id| self.inodes.upwards(Some(*id)).last() == Some(InodeId::ROOT));
        let listed = |id: InodeId| Quota {
            inode: id.0,
            path: self.path_of(id),
            ..self.quotas.quota_of(&self.inode(id))
        };
        named.take(PAGE_ITEMS_MAX / 10).map(listed).collect()
    }

    /// A tree's quota and totals. This may walk the tree, so call it on a copy of the state.
    pub fn quota(&self, who: &Credentials, target: Target) -> Result<Quota> {
        if let Some(quota) = self.quota_without_walk(who, target.clone())? {
            return Ok(quota);
        }
        let (directory, mut unlimited) = (self.lookup(who, &Some(target))?, u64::MAX);
        if self.visibility(who, &directory, &mut unlimited)? != Visibility::Open {
            let user = who.name();
            fail!(PermissionDenied, "Permission denied: user {user:?} may not read all of it");
        }
        if directory.id.is_in_snapshot() {
            let size = self.size_in_snapshot(who, directory.id, &mut unlimited)?;
            let (names, space) = size.names.zip(size.space).expect("the walk had no limit");
            return Ok(Quota { names, space, ..Quota::default() });
        }
        Ok(self.quotas.quota_of(&directory))
    }

    /// A tree's quota and totals, or `None` if only a walk can tell whether the caller may see
    /// them.
    pub fn quota_without_walk(&self, who: &Credentials, target: Target) -> Result<Option<Quota>> {
        let inode = self.lookup(who, &Some(target))?;
        if inode.is_directory() {
            who.require(LIST, &inode)?;
            if inode.id.is_in_snapshot() {
                return Ok(None);
            }
        }
        let is_shown = !inode.is_directory()
            || self.shares_quota(who, &inode)
            || self.visibility(who, &inode, &mut 0)? == Visibility::Open;
        Ok(is_shown.then(|| self.quotas.quota_of(&inode)))
    }

    /// A page of a directory's entries with their sizes. This walks trees, so call it on a
    /// copy of the state.
    pub fn list_usage(&self, who: &Credentials, op: &ListUsage) -> Result<UsageListing> {
        self.list_usage_within(who, op, BUDGET)
    }

    /// The headroom and kept totals of a directory, as far as they are known without a walk.
    pub fn quota_headroom(
        &self,
        who: &Credentials,
        target: &Option<Target>,
    ) -> Result<UsageListing> {
        let directory = self.lookup(who, target)?;
        directory.require_directory()?;
        who.require(LIST, &directory)?;
        let mut no_walk = WalkBudget { added: 0, checked: 0 };
        let size = Some(self.kept_totals(who, &directory, &mut no_walk)?);
        let headroom = self.headroom(who, directory.id, &mut no_walk)?;
        Ok(UsageListing { size, headroom, ..UsageListing::default() })
    }

    pub(crate) fn list_usage_within(
        &self,
        who: &Credentials,
        op: &ListUsage,
        whole_budget: WalkBudget,
    ) -> Result<UsageListing> {
        let directory = self.lookup(who, &op.target)?;
        directory.require_directory()?;
        who.require(LIST, &directory)?;
        let limit = (op.limit as usize).clamp(1, PAGE_ITEMS_MAX);
        let sorted_by_space =
            op.by_size && self.quotas.quota_of(&directory).names > whole_budget.added;
        let mut budget = whole_budget;
        let start = if op.by_size { &[][..] } else { &op.start };
        let names = self.entries(who, directory.id, start);
        let rows = names.filter(|(name, _)| !is_hidden_system_dir(who, directory.id, name)).map(
            |(name, id)| {
                let inode = self.inode(id);
                let mut size = self.kept_totals(who, &inode, &mut budget)?;
                if op.by_size && !sorted_by_space {
                    self.add_length(who, id, &mut size, &mut budget)?;
                }
                check_cancelled().map(|()| SizedEntry { name, id, size })
            },
        );
        let rows = match op.by_size {
            true => largest(rows, sorted_by_space, op.skip as usize, limit + 1)?,
            false => rows.take(limit + 1).collect::<Result<_>>()?,
        };

        let (mut listing, mut acl_bytes) = (UsageListing::default(), 0);
        for SizedEntry { name, id, mut size } in rows {
            let name = Bytes::copy_from_slice(name);
            if listing.entries.len() == limit || acl_bytes > PAGE_ACL_BYTES_MAX {
                listing.next = name;
                break;
            }
            self.add_length(who, id, &mut size, &mut budget)?;
            let status = self.status(&self.inode(id));
            acl_bytes += status.acl.as_ref().map_or(0, Message::encoded_len);
            listing.entries.push(UsageEntry { name, status: Some(status), size: Some(size) });
        }
        let mut budget = whole_budget;
        let mut size = self.kept_totals(who, &directory, &mut budget)?;
        self.add_length(who, directory.id, &mut size, &mut budget)?;
        let headroom = self.headroom(who, directory.id, &mut budget)?;
        Ok(UsageListing { size: Some(size), headroom, sorted_by_space, ..listing })
    }

    fn shares_quota(&self, who: &Credentials, directory: &LoadedInode) -> bool {
        self.quotas.limits_of(directory.id).is_some() && who.require_changeable(directory).is_ok()
    }

    /// Whether the caller may list `top` and every directory beneath it. A directory's link count
    /// tells how many subdirectories it has, so the entries of one that has only files are never
    /// read.
    fn visibility(
        &self,
        who: &Credentials,
        top: &LoadedInode,
        budget: &mut u64,
    ) -> Result<Visibility> {
        if who.is_admin() {
            return Ok(Visibility::Open);
        } else if !who.may(LIST, top) {
            return Ok(Visibility::Closed);
        }
        let enter = |directory: &LoadedInode| {
            (self.entries(who, directory.id, &[]), directory.links.saturating_sub(2))
        };
        let mut open = vec![enter(top)];
        while let Some((entries, subdirectories_left)) = open.last_mut() {
            let Some((_, id)) = entries.next().filter(|_| *subdirectories_left > 0) else {
                open.pop();
                continue;
            };
            let Some(rest) = budget.checked_sub(1) else { return Ok(Visibility::Unknown) };
            *budget = rest;
            check_cancelled()?;
            let inode = self.inode(id);
            if inode.is_directory() {
                if !who.may(LIST, &inode) {
                    return Ok(Visibility::Closed);
                }
                *subdirectories_left -= 1;
                open.push(enter(&inode));
            }
        }
        Ok(Visibility::Open)
    }

    /// The totals that a directory stores, and that therefore need no adding up, if the caller may
    /// see them.
    fn kept_totals(
        &self,
        who: &Credentials,
        inode: &LoadedInode,
        budget: &mut WalkBudget,
    ) -> Result<TreeSize> {
        let Quota { names, space, .. } = self.quotas.quota_of(inode);
        let kept = TreeSize { names: Some(names), space: Some(space), ..TreeSize::default() };
        if !inode.is_directory() {
            // A symbolic link has no replication, and its length is not data.
            let length = if inode.replication == 0 { 0 } else { inode.length };
            return Ok(TreeSize { length: Some(length), ..kept });
        }
        Ok(match self.visibility(who, inode, &mut budget.checked)? {
            Visibility::Open if inode.id.is_in_snapshot() => {
                self.size_in_snapshot(who, inode.id, &mut budget.added)?
            }
            Visibility::Open => kept,
            other => TreeSize { denied: other == Visibility::Closed, ..TreeSize::default() },
        })
    }

    /// The totals of a directory in a snapshot, which stores none. They are left out if the tree
    /// has more names than `budget`.
    fn size_in_snapshot(
        &self,
        who: &Credentials,
        top: InodeId,
        budget: &mut u64,
    ) -> Result<TreeSize> {
        let (mut names, mut total) = (0, Summary::default());
        let walked = self.walk(who, Target { base: top.0, ..Target::default() }, |entry| {
            let Some(rest) = budget.checked_sub(1) else { fail!(LimitExceeded, "it is too large") };
            (*budget, names) = (rest, names + 1);
            entry.count(&mut total);
            Ok(())
        });
        match walked {
            Err(error) if error.kind() == ErrorKind::LimitExceeded => Ok(TreeSize::default()),
            Err(error) => Err(error),
            Ok(_) => Ok(TreeSize {
                length: Some(total.length),
                names: Some(names),
                space: Some(total.space_consumed),
                denied: false,
            }),
        }
    }

    /// Adds up the length of a tree whose other totals are shown, if the budget allows.
    fn add_length(
        &self,
        who: &Credentials,
        tree: InodeId,
        size: &mut TreeSize,
        budget: &mut WalkBudget,
    ) -> Result<()> {
        if let Some(names) =
            size.names.filter(|names| size.length.is_none() && *names <= budget.added)
        {
            budget.added -= names;
            let summary = self.summarize(who, Target { base: tree.0, ..Target::default() })?;
            size.length = Some(summary.length);
        }
        Ok(())
    }

    fn headroom(
        &self,
        who: &Credentials,
        below: InodeId,
        budget: &mut WalkBudget,
    ) -> Result<Vec<Headroom>> {
        let mut all = Vec::new();
        for id in self.quotas.roots(&self.inodes, below) {
            let (root, path) = (self.inode(id), self.path_of(id));
            let shows_use = self.shares_quota(who, &root)
                || self.visibility(who, &root, &mut budget.checked)? == Visibility::Open;
            let Quota { names, names_max, space, space_max, .. } = self.quotas.quota_of(&root);
            for (of_names, limit, used) in [(false, space_max, space), (true, names_max, names)] {
                all.extend(limit.map(|limit| Headroom {
                    path: path.clone(),
                    of_names,
                    // A limit is less than 2^63.
                    left: (limit as i64).saturating_sub_unsigned(used),
                    limit: shows_use.then_some(limit),
                }));
            }
        }
        Ok(all)
    }
}

/// The `count` largest rows after the first `skip`. Rows whose size is hidden from the caller come
/// last, in order of name, so that their position does not reveal their size.
fn largest<'a>(
    rows: impl Iterator<Item = Result<SizedEntry<'a>>>,
    by_space: bool,
    skip: usize,
    count: usize,
) -> Result<Vec<SizedEntry<'a>>> {
    if skip > SKIP_MAX {
        fail!(InvalidInput, "a listing by size ends after the largest {SKIP_MAX} entries");
    }
    let rank = |row: &SizedEntry<'a>| {
        (Reverse(if by_space { row.size.space } else { row.size.length }), row.name)
    };
    let (mut kept, wanted) = (Vec::new(), skip + count);
    for row in rows {
        kept.push(row?);
        if kept.len() == 2 * wanted {
            kept.select_nth_unstable_by_key(wanted, rank);
            kept.truncate(wanted);
        }
    }
    kept.sort_unstable_by_key(rank);
    Ok(kept.into_iter().skip(skip).take(count).collect())
}
