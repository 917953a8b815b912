//! Changes to a file's contents that move no bytes: truncate, punch, clone, concat and replication.

use std::collections::{BTreeMap, BTreeSet};

use keelfs_proto::limits::{CHANGE_ITEMS_MAX, CONCAT_EXTENTS_MAX};
use keelfs_proto::wire::{
    CloneRange, Concat, Extent, Punch, SetReplication, Status, Target, Truncate,
};
use keelfs_proto::{BlockId, InodeId, Operand, Result, fail};

use super::context::EditContext;
use crate::blocks::{BlockState, ReleaseCause};
use crate::checks::{check_count, check_length, check_replication};
use crate::effect::Effect;
use crate::namespace::{Charge, Credentials, LoadedInode, READ, WRITE, clip};
use crate::query::resolve::ResolvedPath;
use crate::schema::{Inode, Retarget};
use crate::state::State;

impl State {
    pub(crate) fn truncate(&mut self, context: &EditContext, op: Truncate) -> Result<()> {
        let mut file = self.writable_file(&context.who, &op.target)?;
        self.open_files.require_unleased(&file)?;
        check_length(op.length)?;
        if op.shortens && op.length > file.length {
            fail!(LimitExceeded, "cannot truncate {} bytes to {}", file.length, op.length);
        }
        self.check_growth(&file, op.length)?;
        self.extents.require_few_overlays(&file)?;
        self.cut(&mut file, op.length..u64::MAX, ReleaseCause::Deleted);
        file.overwrites += u64::from(op.length < file.length);
        file.length = op.length;
        context.touch_written(&mut file);
        self.save(&file);
        Ok(())
    }

    pub(crate) fn punch(&mut self, context: &EditContext, op: &Punch) -> Result<()> {
        let mut file = self.writable_file(&context.who, &op.target)?;
        self.open_files.require_unleased(&file)?;
        check_length(op.length_min)?;
        self.check_growth(&file, op.length_min)?;
        let hole = op.offset..op.offset.saturating_add(op.length).min(file.length);
        if !hole.is_empty() {
            self.check_extent_room(&file, 1)?;
            self.cut(&mut file, hole, ReleaseCause::Superseded);
            file.overwrites += 1;
        }
        file.length = file.length.max(op.length_min);
        context.touch_written(&mut file);
        self.save(&file);
        Ok(())
    }

    /// Makes a range of one file share the extents of another. Returns how many bytes were cloned.
    pub(crate) fn clone_range(&mut self, context: &EditContext, op: &CloneRange) -> Result<u64> {
        let (in_source, in_destination) =
            (Operand::SOURCE.at_fault(), Operand::Destination.at_fault());
        let source = self.lookup(&context.who.for_reading(), &op.from).map_err(in_source)?;
        source.require_file().map_err(in_source)?;
        context.who.require_if_closed(READ, &source, &op.from).map_err(in_source)?;
        let mut file = self.writable_file(&context.who, &op.to).map_err(in_destination)?;
        self.open_files.require_unleased(&source).map_err(in_source)?;
        self.open_files.require_unleased(&file).map_err(in_destination)?;
        if file.replication > source.replication {
            // Each shared block would get the extra replicas as a whole, however little of it is
            // cloned.
            fail!(InvalidInput, "a clone cannot have a higher replication than its source");
        }
        let (start, mut end) = (op.from_offset, op.from_offset.saturating_add(op.length));
        let mut found = self.extents_from(source.id, start).take_while(|next| next.offset < end);
        let shared: Vec<_> = found.by_ref().take(CHANGE_ITEMS_MAX).collect();
        let stop = found.next().map_or(source.length, |next| next.offset);
        drop(found);
        end = end.min(stop);
        let Some(length @ 1..) = end.checked_sub(start) else { return Ok(0) };
        check_length(op.to_offset.saturating_add(length)).map_err(in_destination)?;
        if source.id == file.id && start.abs_diff(op.to_offset) < length {
            fail!(InvalidInput, "the two ranges overlap");
        }
        self.check_extent_room(&file, shared.len() as u64 + 1).map_err(in_destination)?;
        let written = op.to_offset..op.to_offset + length;
        self.check_write(&file, std::iter::once(written)).map_err(in_destination)?;

        let shift =
            |extent: Extent| Extent { offset: extent.offset - start + op.to_offset, ..extent };
        let shared: Vec<_> =
            shared.iter().filter_map(|e| clip(*e, start..end)).map(shift).collect();
        file.overwrites += u64::from(op.to_offset < file.length);
        self.cut(&mut file, op.to_offset..op.to_offset + length, ReleaseCause::Superseded);
        self.add_extents(&mut file, &shared);
        self.note_shared(&shared);
        file.length = file.length.max(op.to_offset + length);
        context.touch_written(&mut file);
        self.save(&file);
        Ok(length)
    }

    pub(crate) fn concat(&mut self, context: &EditContext, op: Concat) -> Result<()> {
        let who = &context.who;
        let in_destination = Operand::Destination.at_fault();
        let mut file = self.writable_file(who, &op.target).map_err(in_destination)?;
        self.open_files.require_unleased(&file).map_err(in_destination)?;
        check_count(op.sources.len())?;
        let (mut sources, mut seen) = (Vec::new(), BTreeSet::from([file.id]));
        let (mut length, mut extents) = (file.length, 0);
        for (position, source) in op.sources.into_iter().enumerate() {
            let (place, source) = self
                .concat_source(who, source, &file, &mut seen)
                .map_err(Operand::nth_source(position).at_fault())?;
            length = length.saturating_add(source.length);
            extents += source.extents;
            sources.push((place, source));
        }
        check_length(length).map_err(in_destination)?;
        if extents > CONCAT_EXTENTS_MAX {
            fail!(LimitExceeded, "one concat moves at most {CONCAT_EXTENTS_MAX} extents");
        }
        self.check_extent_room(&file, extents).map_err(in_destination)?;
        let growth = Charge::space(&Inode { length: length - file.length, ..*file });
        let refunds =
            sources.iter().flat_map(|(place, source)| self.refunds(place.directory.id, source));
        self.check_room(&Vec::from_iter(
            refunds.chain(file.parent().map(|parent| (parent, growth))),
        ))
        .map_err(in_destination)?;

        // The extents are shared rather than moved, so a source's other names keep its bytes.
        for (place, source) in sources {
            let start = file.length;
            let shift = |extent: Extent| Extent { offset: start + extent.offset, ..extent };
            let shared = Vec::from_iter(self.extents_from(source.id, 0).map(shift));
            self.note_shared(&shared);
            self.splice(&mut file, &shared);
            file.length = start + source.length;
            self.unlink(place.directory.id, &place.name, source.id, Some(context.time));
        }
        context.touch_written(&mut file);
        self.save(&file);
        Ok(())
    }

    /// Finds a file that can be appended to `file` and removed, and adds it to those `seen`.
    fn concat_source(
        &self,
        who: &Credentials,
        target: Target,
        file: &LoadedInode,
        seen: &mut BTreeSet<InodeId>,
    ) -> Result<(ResolvedPath, LoadedInode)> {
        let place = self.resolve(who, &Some(target))?;
        let source = place.existing_entry()?;
        source.require_file()?;
        who.require(READ, &source)?;
        who.require_removable(&place.directory, &source)?;
        self.open_files.require_unleased(&source)?;
        if !seen.insert(source.id) {
            fail!(InvalidInput, "a file is named twice");
        }
        if source.replication != file.replication {
            fail!(InvalidInput, "the files do not all have the same replication");
        }
        Ok((place, source))
    }

    fn note_shared(&mut self, extents: &[Extent]) {
        let blocks = BTreeSet::from_iter(extents.iter().map(|extent| BlockId(extent.block)));
        self.edit.effects.extend(blocks.into_iter().map(Effect::Shared));
    }

    /// Sets a file's replication, and that of the blocks which only this file uses, as far as one
    /// edit can. The compaction planner later finds the other blocks, and either changes their
    /// replication (*retargets* them) or has the extents rewritten.
    pub(crate) fn set_replication(
        &mut self,
        context: &EditContext,
        op: SetReplication,
    ) -> Result<Status> {
        let mut file = self.writable_file(&context.who, &op.target)?;
        check_replication(op.replication)?;
        self.check_change(&file, &Inode { replication: op.replication, ..*file })?;
        self.keep(file.id);
        let needed = op.replication.max(self.replication_of_versions(file.id));
        let stream = self.open_files.stream_block(file.id);
        let mut own_extents = BTreeMap::from_iter(stream.map(|block| (block, 0)));
        for extent in self.extents_from(file.id, 0).take(self.row_budget()) {
            *own_extents.entry(BlockId(extent.block)).or_default() += 1;
        }
        for (id, own_extents) in own_extents {
            let block = self.block(id);
            // A pack that a session still holds may yet gain other files.
            if (block.state() == BlockState::Settled || stream == Some(id))
                && block.refcount == own_extents
            {
                self.blocks.retarget(id, needed, &mut self.edit);
            }
        }
        if self.is_at_level(2) {
            self.replication_set = self.edits();
        }
        file.replication = op.replication;
        file.touch_attributes(context.time);
        self.save(&file);
        Ok(self.status(&file))
    }

    /// Sets the replication of blocks, as the compaction planner has asked. If any file's
    /// replication was set since the plan was made, that file may need more copies, so no block's
    /// replication is lowered.
    pub(crate) fn retarget(&mut self, Retarget { replication, blocks, planned_at }: &Retarget) {
        let may_lower = self.replication_set <= *planned_at;
        for id in blocks.iter().copied().map(BlockId) {
            if let Some(block) = self.blocks.get(id)
                && (may_lower || block.replication < *replication)
            {
                self.blocks.retarget(id, *replication, &mut self.edit);
            }
        }
    }

    fn writable_file(&self, who: &Credentials, target: &Option<Target>) -> Result<LoadedInode> {
        let file = self.lookup(who, target)?;
        file.require_file()?;
        if !self.is_open_for_write(who, target) {
            who.require(WRITE, &file)?;
        }
        Ok(file)
    }
}
