//! Recounting every reference, total and index from the rows.
//!
//! `apply` keeps many counts in step as it goes: a block's refcount, a directory's totals, a file's
//! open count. One that is wrong could free a block that a file still uses. This module derives
//! them all again, in a different way, and says where the two disagree. It reads the whole state,
//! so it runs on a copy of the state.

mod directory_leases;
mod snapshots;

use std::collections::HashSet;
use std::fmt::Debug;

use keelfs_proto::wire::{Kind, Lock};
use keelfs_proto::{BlockId, InodeId, SessionId};

use crate::namespace::{Charge, HOLE, acl_digest, rows_from};
use crate::schema::Inode;
use crate::state::State;

/// The most findings that are reported. One broken count tends to show in many places, and the
/// first few are enough to find it.
const FINDINGS_MAX: usize = 100;

/// A count for each row of a table. It takes less memory than a hash map would.
struct CountsById<T> {
    ids: Vec<u64>,
    counts: Vec<T>,
}

/// What other rows say of an inode.
#[derive(Clone, Default)]
struct InodeCounts {
    names: u32,
    /// The wrapping sum of the ids of the directories that hold the inode's names.
    parents: u64,
    open_count: u32,
}

struct Verifier<'a> {
    state: &'a State,
    inodes: CountsById<InodeCounts>,
    /// For each block, the number of extents that name it, and their bytes.
    blocks: CountsById<(u64, u64)>,
    /// For each ACL, the number of inodes that have it.
    acls: CountsById<u64>,
    findings: Findings,
}

#[derive(Default)]
struct Findings(Vec<String>);

impl State {
    /// A sentence for each broken invariant. A sound state has none.
    pub fn verify(&self) -> Vec<String> {
        let mut verifier = Verifier {
            state: self,
            inodes: CountsById::of(self.inodes.inodes().keys().map(|id| id.0)),
            blocks: CountsById::of(self.blocks.blocks().keys().map(|id| id.0)),
            acls: CountsById::of(self.acls.acls().keys()),
            findings: Findings::default(),
        };
        verifier.count_names();
        verifier.count_extents();
        verifier.count_open_files();
        verifier.check_snapshots();
        verifier.check_inodes();
        verifier.check_acls();
        verifier.check_blocks();
        verifier.check_indexes();
        verifier.check_directory_leases();
        verifier.findings.0
    }
}

impl Verifier<'_> {
    fn count_names(&mut self) {
        for ((directory, _), child) in self.state.directories.entries().iter() {
            let is_there = self.state.find(directory).is_some_and(|found| found.is_directory());
            self.findings.require(is_there, ("directory", directory.0), "has names and no inode");
            match self.inodes.get(child) {
                Some(counts) => {
                    counts.names += 1;
                    counts.parents = counts.parents.wrapping_add(directory.0);
                }
                None => self.findings.add(("inode", child), "has a name and no row"),
            }
        }
    }

    fn count_extents(&mut self) {
        let state = self.state;
        for table in [state.extents.extents(), state.extents.overlays()] {
            let mut last = (InodeId(0), 0);
            for ((file, offset), row) in table.iter() {
                let inode = ("inode", file.0);
                let is_apart = (file, offset) >= last && row.length > 0;
                self.findings.require(is_apart, inode, "has extents that overlap or are empty");
                let is_file = file == last.0 || state.inodes.inodes().contains(file);
                self.findings.require(is_file, inode, "has extents and no row");
                last = (file, offset.saturating_add(row.length));
                match self.blocks.get(row.block) {
                    Some((references, bytes)) => {
                        (*references, *bytes) = (*references + 1, *bytes + row.length);
                    }
                    None if row.block == HOLE && std::ptr::eq(table, state.extents.overlays()) => {}
                    None => self.findings.add(("block", row.block), "is in a file and has no row"),
                }
            }
        }
    }

    fn count_open_files(&mut self) {
        let state = self.state;
        let counted = state
            .open_files
            .open_for_write()
            .iter()
            .chain(state.open_files.open_references().iter());
        let held = counted.map(|((_, file), _)| file).chain(state.open_files.leases().keys());
        for file in held {
            match self.inodes.get(file.0) {
                Some(counts) => counts.open_count += 1,
                None => self.findings.add(("inode", file.0), "is held open and has no row"),
            }
        }
    }

    fn check_inodes(&mut self) {
        let state = self.state;
        for ((id, inode), counts) in
            state.inodes.inodes().iter().zip(std::mem::take(&mut self.inodes.counts))
        {
            let (subject, findings) = (("inode", id.0), &mut self.findings);
            findings.compare(subject, "open count", inode.open_count, counts.open_count);
            let is_dead = inode.is_unreachable();
            findings.compare(
                subject,
                "pending delete",
                state.inodes.pending_deletes().contains(id),
                is_dead,
            );
            let is_link = inode.kind() == Kind::Symlink;
            findings.compare(subject, "link target", state.inodes.symlinks().contains(id), is_link);
            let is_known =
                |principal: u32| state.principals.principals().contains(principal.into());
            let has_owner = is_known(inode.owner) && is_known(inode.group);
            findings.require(has_owner, subject, "has an unknown owner or group");
            match self.acls.get(inode.acl) {
                Some(uses) => *uses += 1,
                None => findings.require(inode.acl_id().is_none(), subject, "has an unknown ACL"),
            }
            if id != InodeId::ROOT {
                let others = state.directories.other_parents().under(id);
                let parents = others.fold(inode.parent, |sum, (parent, names)| {
                    sum.wrapping_add(parent.0.wrapping_mul(names))
                });
                findings.compare(subject, "sum of parents", parents, counts.parents);
            }
            if inode.is_directory() {
                let names = u32::from(inode.links > 0 && id != InodeId::ROOT);
                findings.compare(subject, "names", names, counts.names);
                self.check_directory(id, &inode);
            } else {
                findings.compare(subject, "links", inode.links, counts.names);
                self.check_file(id, &inode);
            }
        }
    }

    /// Checks a directory's entry count, links and totals against its direct children. If every
    /// directory passes, the totals of whole trees are right too.
    fn check_directory(&mut self, id: InodeId, directory: &Inode) {
        let (state, subject) = (self.state, ("directory", id.0));
        let (mut entries, mut subdirectories, mut totals) = (0, 0, Charge::default());
        let mut linked = HashSet::new();
        for child in state
            .directories
            .entries()
            .under(id)
            .filter_map(|(_, child)| state.find(InodeId(child)))
        {
            entries += 1;
            subdirectories += u32::from(child.is_directory());
            totals = totals + state.quotas.charge_of_name(&child);
            // A file's bytes count once, in the directory that is its inode's `parent`.
            if child.parent == id.0 && (child.links == 1 || linked.insert(child.id)) {
                totals = totals + Charge::space(&child);
            }
        }
        for epoch in state.snapshots.of_root(id) {
            let kept = state.snapshots.snapshots().get(epoch).map(|row| row.kept_charge());
            totals = totals + Charge::SNAPSHOT + kept.unwrap_or_default();
        }
        self.findings.compare(subject, "entries", directory.length, entries);
        self.findings.compare(subject, "totals", state.quotas.beneath(id), totals);
        if directory.links > 0 {
            self.findings.compare(subject, "links", directory.links, 2 + subdirectories);
        }
    }

    fn check_file(&mut self, id: InodeId, file: &Inode) {
        let (state, subject) = (self.state, ("inode", id.0));
        let rows = rows_from(state.extents.extents(), id, 0).chain(rows_from(
            state.extents.overlays(),
            id,
            0,
        ));
        let (mut extents, mut stored) = (0, 0);
        for row in rows.filter(|row| row.block != HOLE) {
            (extents, stored) = (extents + 1, stored + row.length);
            let block = state.blocks.blocks().get(BlockId(row.block));
            let fits = block.is_none_or(|block| row.block_offset + row.length <= block.length);
            self.findings.require(fits, subject, "has an extent past the end of its block");
        }
        self.findings.compare(subject, "extents", file.extents, extents);
        self.findings.compare(subject, "stored bytes", file.stored, stored);
        let is_within = extents == 0 || state.extents_from(id, file.length).next().is_none();
        self.findings.require(is_within, subject, "has an extent past its end");
    }

    fn check_acls(&mut self) {
        let (state, findings) = (self.state, &mut self.findings);
        for ((id, acl), uses) in state.acls.acls().iter().zip(&self.acls.counts) {
            findings.compare(
                ("ACL", id),
                "refcount",
                state.acls.acl_refcounts().get(id),
                Some(*uses),
            );
            findings.compare(
                ("ACL", id),
                "number",
                state.acls.acl_ids().get(acl_digest(&acl)),
                Some(id),
            );
        }
        findings.compare_rows("acl_ids", state.acls.acl_ids().len(), state.acls.acls().len());
        findings.compare_rows(
            "acl_refcounts",
            state.acls.acl_refcounts().len(),
            state.acls.acls().len(),
        );
    }

    fn check_blocks(&mut self) {
        let (state, findings) = (self.state, &mut self.findings);
        let superseded: HashSet<_> =
            state.blocks.superseded().iter().map(|((_, id), ())| id).collect();
        let (mut open, mut held, mut kept, mut unneeded) = (0, 0, 0, 0);
        for ((id, block), counted) in state.blocks.blocks().iter().zip(&self.blocks.counts) {
            let subject = ("block", id.0);
            let recorded = (block.refcount, block.live_bytes);
            findings.compare(subject, "refcount and live bytes", recorded, *counted);
            findings.require(
                state.block_ids.was_issued(id),
                subject,
                "has an id that was never given out",
            );
            let is_held = state.blocks.session_blocks().contains((SessionId(block.session), id));
            let is_kept = state.blocks.kept_blocks().contains((block.kept_until, id));
            for (index, expected, found, count) in [
                ("open", block.open, state.blocks.open_blocks().contains(id), &mut open),
                ("in a session", block.session().is_some(), is_held, &mut held),
                ("kept for a backup", block.kept_until != 0, is_kept, &mut kept),
                ("superseded", !block.is_needed(), superseded.contains(&id), &mut unneeded),
            ] {
                findings.compare(subject, index, found, expected);
                *count += u64::from(found);
            }
        }
        findings.compare_rows("open_blocks", state.blocks.open_blocks().len(), open);
        findings.compare_rows("session_blocks", state.blocks.session_blocks().len(), held);
        findings.compare_rows("kept_blocks", state.blocks.kept_blocks().len(), kept);
        findings.compare_rows("superseded", state.blocks.superseded().len(), unneeded);
    }

    fn check_indexes(&mut self) {
        let (state, findings) = (self.state, &mut self.findings);
        let mut written = 0;
        for (file, lease) in state.open_files.leases().iter() {
            let subject = ("the lease of inode", file.0);
            let is_listed =
                state.open_files.session_leases().contains((SessionId(lease.session), file));
            findings.compare(subject, "in a session", is_listed, lease.holder().is_some());
            written += u64::from(is_listed);
            let stream_of =
                state.blocks.open_blocks().get(BlockId(lease.block)).map(|open| open.inode);
            findings.compare(subject, "stream", stream_of, lease.open_block().map(|_| file.0));
            let is_live = lease.holder().is_some() || lease.open_block().is_some();
            findings.require(is_live, subject, "has neither a writer nor a block to recover");
        }
        findings.compare_rows("session_leases", state.open_files.session_leases().len(), written);

        let lockers = state.locks.locks().iter().flat_map(|(file, row)| {
            row.locks.into_iter().map(move |Lock { session, .. }| (SessionId(session), file))
        });
        let listed = state.locks.session_locks().iter().map(|(key, ())| key);
        let is_same = HashSet::<_>::from_iter(lockers) == HashSet::from_iter(listed);
        findings.require(is_same, ("the table", "session_locks"), "differs from the locks");

        let counted = state
            .open_files
            .open_for_write()
            .iter()
            .chain(state.open_files.open_references().iter());
        let others = [
            state.open_files.session_leases(),
            state.locks.session_locks(),
            state.open_files.revoked_leases(),
        ];
        let holders = (counted.map(|((session, _), _)| session))
            .chain(others.into_iter().flat_map(|table| table.iter().map(|(key, ())| key.0)))
            .chain(state.blocks.session_blocks().iter().map(|(key, ())| key.0))
            .chain(state.sessions.session_names().keys());
        for session in holders {
            let exists = state.sessions.sessions().contains(session)
                || state.sessions.ending_sessions().contains(session);
            findings.require(exists, ("session", session.0), "has ended and still holds something");
        }
        let named = state.sessions.named_sessions().iter().filter(|(key, session)| {
            state
                .sessions
                .session_names()
                .get(SessionId(*session))
                .is_some_and(|own| own == key[..])
        });
        let named = named.count() as u64;
        findings.compare_rows("named_sessions", state.sessions.named_sessions().len(), named);
        findings.compare_rows("session_names", state.sessions.session_names().len(), named);

        let principals = state.principals.principals().iter().filter(|(id, name)| {
            state.principals.principal_ids().get(name.as_bytes()).map(u64::from) == Some(*id)
        });
        let principals = principals.count() as u64;
        findings.compare_rows("principals", state.principals.principals().len(), principals);
        findings.compare_rows("principal_ids", state.principals.principal_ids().len(), principals);

        let owners = (state.xattrs.xattrs().iter().map(|((id, _), _)| id))
            .chain(state.directories.other_parents().iter().map(|((id, _), _)| id))
            .chain(state.inodes.symlinks().keys())
            .chain(state.inodes.pending_deletes().keys())
            .chain(state.quotas.totals().keys())
            .chain(state.quotas.quotas().keys())
            .chain(state.quotas.drafts().keys())
            .chain(state.snapshots.snapshot_roots().keys())
            .chain(state.versions.arrivals().keys())
            .chain(state.access_changes.access_changes().keys());
        for id in owners {
            findings.require(
                state.inodes.inodes().contains(id),
                ("inode", id.0),
                "has left rows behind",
            );
        }
    }
}

impl<T: Clone + Default> CountsById<T> {
    /// `ids` must be in ascending order.
    fn of(ids: impl Iterator<Item = u64>) -> CountsById<T> {
        let ids = Vec::from_iter(ids);
        CountsById { counts: vec![T::default(); ids.len()], ids }
    }

    fn get(&mut self, id: u64) -> Option<&mut T> {
        self.ids.binary_search(&id).ok().map(|index| &mut self.counts[index])
    }
}

impl Findings {
    fn add(&mut self, (kind, id): (&str, impl std::fmt::Display), problem: &str) {
        if self.0.len() < FINDINGS_MAX {
            self.0.push(format!("{kind} {id} {problem}"));
        }
    }

    fn require(&mut self, holds: bool, subject: (&str, impl std::fmt::Display), problem: &str) {
        if !holds {
            self.add(subject, problem);
        }
    }

    fn compare<T: PartialEq + Debug>(
        &mut self,
        subject: (&str, impl std::fmt::Display),
        what: &str,
        recorded: T,
        counted: T,
    ) {
        if recorded != counted {
            self.add(subject, &format!("has {what}: {recorded:?}, and should have {counted:?}"));
        }
    }

    fn compare_rows(&mut self, table: &str, rows: u64, needed: u64) {
        self.compare(("the table", table), "rows", rows, needed);
    }
}
