//! Pointing ranges of a file, or of its old versions, at new copies of the same bytes.
//!
//! Nobody can check that the bytes are the same. The cluster's compactor is believed, so its moves
//! change what snapshots point at too, and the old block can go. Anyone else's moves count as an
//! overwrite, which leaves snapshots as they are.

use std::collections::BTreeSet;

use keelfs_proto::limits::{CHANGE_ITEMS_MAX, FILE_EXTENTS_MAX};
use keelfs_proto::wire::{Extent, Move, Relocate};
use keelfs_proto::{BlockId, ErrorKind, InodeId, Result, fail};

use super::context::EditContext;
use crate::checks::{check_count, check_extent};
use crate::namespace::{Credentials, HOLE, LoadedInode, WRITE, clip};
use crate::query::resolve::require_live;
use crate::snapshots::VersionId;
use crate::state::State;

/// The moves that still apply to a file or a version.
#[derive(Default)]
struct Matches {
    copies: Vec<Extent>,
    sources: BTreeSet<BlockId>,
    /// How many of the copies replace only a part of an extent.
    splits: u64,
}

impl State {
    pub(crate) fn relocate(&mut self, context: &EditContext, op: &Relocate) -> Result<()> {
        let (who, id) = (&context.who, InodeId(op.inode));
        let session = self.own_session(who, op.session)?;
        if self.is_at_level(2) {
            require_live(id)?;
        }
        let versions = self.versions_to_relocate(who, op)?;
        let file = match self.relocatable_file(who, op) {
            _ if op.version != 0 => None,
            Err(error) if error.kind() == ErrorKind::NotFound && !versions.is_empty() => None,
            file => Some(file?),
        };
        check_count(op.moves.len())?;
        let live = file.map(|_| match_moves(&op.moves, |at| self.extents_from(id, at)));
        let live = live.transpose()?.unwrap_or_default();
        let mut kept = Vec::new();
        for version in versions {
            let rows = |at| self.kept_extents.rows_from(version, at);
            kept.push((version, match_moves(&op.moves, rows)?));
        }
        for matches in kept.iter().map(|(_, matches)| matches).chain([&live]) {
            self.check_extents(session, Some(id), &matches.copies, &[])?;
        }
        if let Some(file) = &file {
            self.check_relocation(who, file, &live, !kept.is_empty())?;
        }

        for block in kept.iter().flat_map(|(_, matches)| &matches.sources).chain(&live.sources) {
            if let Some(until) = self.backups.expiry_for(*block) {
                self.blocks.keep_until(*block, until);
            }
        }
        let replication = self.needed_replication(id).unwrap_or(0);
        for (version, matches) in kept {
            for copy in matches.copies {
                self.grow_block(&copy, replication);
                self.kept_extents.relocate(
                    &mut self.blocks.refcounts(&mut self.edit),
                    version,
                    copy,
                );
            }
        }
        if let Some(mut file) = file {
            let latest =
                (!who.is_trusted() && !live.copies.is_empty()).then(|| self.keep(id)).flatten();
            // Only this count tells a diff that the bytes may differ from those in a snapshot.
            file.overwrites += u64::from(latest.is_some());
            // Clear the set-id bits: the caller may have moved other bytes in, as after any write.
            who.clear_setid_bits(&mut file);
            live.copies.iter().for_each(|copy| self.grow_block(copy, replication));
            self.change_extents(latest, |extents, ledger| {
                live.copies.iter().for_each(|copy| extents.splice(ledger, &mut file, *copy));
            });
            self.save(&file);
        }
        Ok(())
    }

    /// The versions that may have the ranges by now. Since the moves were planned, a write may have
    /// taken a range from the live file to its latest version, and the end of a snapshot from one
    /// version to the one before.
    fn versions_to_relocate(&self, who: &Credentials, op: &Relocate) -> Result<Vec<VersionId>> {
        let id = InodeId(op.inode);
        let number = |found: Option<(u64, _)>| found.map(|(number, _)| (id, number));
        Ok(match (who.is_trusted(), op.version) {
            (false, 0) => Vec::new(),
            (false, _) => {
                fail!(
                    PermissionDenied,
                    "Permission denied: only the cluster moves snapshots' bytes"
                )
            }
            (true, 0) => Vec::from_iter(number(self.versions.latest(id))),
            (true, named) => number(self.versions.last_before(id, named))
                .into_iter()
                .chain([(id, named)])
                .collect(),
        })
    }

    fn relocatable_file(&self, who: &Credentials, op: &Relocate) -> Result<LoadedInode> {
        let file = self.by_id(who, InodeId(op.inode))?;
        file.require_file()?;
        who.require(WRITE, &file)?;
        check_count(op.moves.len())?;
        if op.replication != 0 && op.replication != file.replication {
            fail!(Busy, "the file's replication has changed meanwhile");
        }
        Ok(file)
    }

    fn check_relocation(
        &self,
        who: &Credentials,
        file: &LoadedInode,
        matches: &Matches,
        has_versions: bool,
    ) -> Result<()> {
        // Allow some slack, so that a file at the limit on extents can still be compacted.
        if file.extents + 2 * matches.splits > FILE_EXTENTS_MAX + CHANGE_ITEMS_MAX as u64 {
            self.check_extent_room(file, matches.splits)?;
        }
        if has_versions && self.extents.has_overlays(file.id) {
            // Snapshots still read the rows beneath the overlays, which a move would remove.
            fail!(Unavailable, "the file's earlier changes are still being merged");
        }
        if !who.is_trusted() {
            self.check_write(
                file,
                matches.copies.iter().map(|to| to.offset..to.offset + to.length),
            )?;
        }
        self.extents.require_few_overlays(file)
    }
}

/// Finds the parts of `moves` where `rows_from`, which gives the rows that end after an offset,
/// still maps as the move says.
fn match_moves<I: Iterator<Item = Extent>>(
    moves: &[Move],
    rows_from: impl Fn(u64) -> I,
) -> Result<Matches> {
    let (mut matches, mut examined) = (Matches::default(), 0);
    for shift in moves {
        let from = shift.from.unwrap_or_default();
        let to = Extent { block: shift.block, block_offset: shift.block_offset, ..from };
        check_extent(&from).and(check_extent(&to))?;
        let moved = from.offset..from.offset + from.length;
        for now in rows_from(from.offset).take_while(|now| now.offset < moved.end) {
            examined += 1;
            check_count(examined)?;
            let range = now.offset..now.offset + now.length;
            if now.block != HOLE && clip(from, range.clone()) == clip(now, moved.clone()) {
                matches.splits += u64::from(clip(from, range.clone()) != Some(now));
                matches.copies.extend(clip(to, range));
                matches.sources.insert(BlockId(from.block));
            }
        }
    }
    Ok(matches)
}
