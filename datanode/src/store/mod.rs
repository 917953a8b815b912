//! Every replica on the node's volumes, and each change to them.
//!
//! The table is locked briefly and never across I/O. Work on one block's files is ordered by that
//! block's turn, which is taken before the table.

mod changes;
mod table;
mod volumes;

use std::sync::{Arc, Weak};

pub(crate) use changes::Changes;
use keelfs_disk::Disk;
use keelfs_proto::wire::{self, ReplicaState};
use keelfs_proto::{BlockId, Error, ErrorKind, Result, fail};
use parking_lot::{Mutex, MutexGuard};
use table::{Replica, Table};
use tracing::warn;
use volumes::Volumes;

use crate::Config;
use crate::replica::{Prefix, Reader, Writer};
use crate::volume::{Stored, Volume};

const TURNS: usize = 64;
/// A writer that comes after this many later fences is stopped only at its commit.
const FENCES_MAX: usize = 65_536;

pub(crate) struct Store {
    pub(crate) volumes: Volumes,
    /// What each NameNode has yet to be told.
    subscribers: Mutex<Vec<Weak<Changes>>>,
    table: Mutex<Table>,
    turns: [Mutex<()>; TURNS],
}

/// Taking the writer out shuts its pipeline out.
pub(crate) type SharedWriter = Arc<Mutex<Option<Writer>>>;

/// The files of the replica that a connection read last.
#[derive(Default)]
pub(crate) struct LastRead(Option<((BlockId, u64), Reader)>);

impl LastRead {
    pub(crate) fn reader(&self) -> Option<&Reader> {
        self.0.as_ref().map(|(_, reader)| reader)
    }
}

impl Store {
    pub(crate) fn open(disk: &Disk, config: &Config) -> Result<Store> {
        let mut table = Table::default();
        let volumes = Volumes::open(disk, config, |volume, block, stored| {
            // A block is on two volumes if it was copied again while the first was out of use.
            let mut twins = Vec::from_iter(table.replicas.get(&block).cloned());
            twins.push(Replica::new(volume.clone(), stored));
            twins.sort_by_key(|twin| {
                let written =
                    twin.volume.paths(block).meta.metadata().and_then(|meta| meta.modified());
                (!twin.corrupt, twin.synced, written.ok())
            });
            let best = twins.pop().expect("one was just added");
            for spare in twins.iter().filter(|_| !best.corrupt) {
                spare.volume.index.remove(block);
                // The next start tries again.
                drop(spare.volume.paths(block).remove(disk));
            }
            table.put(block, Some(best));
        })?;
        Ok(Store {
            volumes,
            subscribers: Mutex::default(),
            table: Mutex::new(table),
            turns: [const { Mutex::new(()) }; TURNS],
        })
    }

    pub(crate) fn subscribe(&self) -> Arc<Changes> {
        let changes = Arc::default();
        self.subscribers.lock().push(Arc::downgrade(&changes));
        changes
    }

    pub(crate) fn get(&self, block: BlockId) -> Result<Replica> {
        match self.table.lock().replicas.get(&block) {
            Some(replica) => Ok(replica.clone()),
            None => fail!(NotFound, "it has no replica of block {block}"),
        }
    }

    /// Starts an empty replica. The caller [closes](Store::close_writer) it, whatever happens.
    pub(crate) fn create(&self, block: BlockId, generation: u64) -> Result<SharedWriter> {
        let _turn = self.turn(block);
        self.check_fence(block, generation).and_then(|()| self.start(block, generation))
    }

    /// Takes a replica of at least `length` bytes from its last writer. With 0 it need not exist.
    pub(crate) fn resume(
        &self,
        block: BlockId,
        generation: u64,
        length: u64,
    ) -> Result<SharedWriter> {
        let _turn = self.turn(block);
        self.check_fence(block, generation)?;
        let old = match self.finish(block) {
            Err(_) if length == 0 => return self.start(block, generation),
            old => old?,
        };
        if old.corrupt || old.volume.is_out() {
            fail!(Corrupt, "its replica of block {block} is damaged");
        } else if old.synced < length {
            fail!(NotFound, "its replica of block {block} has {} bytes, not {length}", old.synced);
        }
        old.volume.index.remove(block);
        let writer = Writer::reopen(old.volume.clone(), old.volume.paths(block), block)?;
        if writer.length() != old.synced {
            fail!(Corrupt, "the description of its replica of block {block} is damaged");
        }
        let writer = Arc::new(Mutex::new(Some(writer)));
        let replica = Replica { writer: Some(writer.clone()), interrupted: false, ..old };
        self.table.lock().put(block, Some(replica));
        Ok(writer)
    }

    fn check_fence(&self, block: BlockId, generation: u64) -> Result<()> {
        if self.table.lock().fences.get(&block).is_some_and(|least| generation < *least) {
            fail!(SessionExpired, "block {block} has been closed to its writer");
        }
        Ok(())
    }

    /// The caller has the block's turn.
    fn start(&self, block: BlockId, generation: u64) -> Result<SharedWriter> {
        if self.get(block).is_ok() {
            fail!(AlreadyExists, "it has a replica of block {block} already");
        }
        let volume = self.volumes.choose(1)?;
        let writer = Writer::create(volume.clone(), volume.paths(block), block, generation)?;
        let writer = Arc::new(Mutex::new(Some(writer)));
        let replica = Replica::new(volume, Stored { closed: true, ..Stored::default() });
        // No NameNode is told yet: it knows an open block's nodes from the allocation.
        self.table.lock().put(block, Some(Replica { writer: Some(writer.clone()), ..replica }));
        Ok(writer)
    }

    /// Notes how much of an open replica can be read, and whether all of that is durable. The caller
    /// holds its writer.
    pub(crate) fn advance(&self, block: BlockId, readable: Prefix, synced: bool) {
        let mut table = self.table.lock();
        if let Some(replica) = table.replicas.get_mut(&block) {
            replica.readable = readable;
            let before = replica.synced;
            replica.synced = if synced { readable.length } else { before };
            table.used += replica.synced - before;
        }
    }

    /// Notes that a reader who comes for an open replica is to have its writer flush this much.
    pub(crate) fn show(&self, block: BlockId, length: u64) {
        if let Some(replica) = self.table.lock().replicas.get_mut(&block) {
            replica.shown = length;
        }
    }

    pub(crate) fn reveal(&self, block: BlockId, visible: u64) {
        if let Some(replica) = self.table.lock().replicas.get_mut(&block) {
            replica.visible = replica.visible.max(visible);
        }
    }

    /// Shuts out every writer of an earlier generation, even one that has yet to come.
    pub(crate) fn fence(&self, block: BlockId, generation: u64) -> Result<Replica> {
        let _turn = self.turn(block);
        let mut table = self.table.lock();
        if table.fences.len() == FENCES_MAX {
            table.fences.pop_first();
        }
        table.fences.insert(block, generation);
        drop(table);
        self.finish(block)
    }

    /// Shuts the writer out, if there is one, and syncs what it wrote. Returns what is durable.
    pub(crate) fn finish(&self, block: BlockId) -> Result<Replica> {
        match self.get(block)?.writer {
            Some(shared) => self.close_writer(block, &shared),
            None => self.get(block),
        }
    }

    /// The same for one writer. Any that has resumed the replica since is left alone.
    pub(crate) fn close_writer(&self, block: BlockId, shared: &SharedWriter) -> Result<Replica> {
        // Held until the table is up to date, so that a second caller waits for the result.
        let mut slot = shared.lock();
        if let Some(writer) = slot.take() {
            let closed =
                writer.close().inspect_err(|error| warn!(%block, %error, "cannot sync a replica"));
            let mut replica =
                Replica { writer: None, interrupted: closed.is_err(), ..self.get(block)? };
            if let Ok(closed) = closed {
                (replica.synced, replica.readable) = (closed.synced.length, closed.synced);
                if closed.hidden == 0 {
                    replica.volume.index.insert(block, closed.synced);
                }
            }
            self.publish(block, Some(replica));
        }
        self.get(block)
    }

    /// Opens a replica for reading, unless `last` has it open.
    pub(crate) fn reader<'a>(&self, block: BlockId, last: &'a mut LastRead) -> Result<&'a Reader> {
        let Replica { volume, version, readable, .. } = self.with_shown_written(block)?;
        if last.0.as_ref().is_none_or(|(key, _)| *key != (block, version)) {
            last.0 = None;
            match Reader::open(&volume.disk, &volume.paths(block), block, readable) {
                Ok(reader) => last.0 = Some(((block, version), reader)),
                Err(error) => {
                    // The volume may have come back since, so the files are looked for again.
                    let is_damage = match error.kind() {
                        ErrorKind::NotFound => !volume.paths(block).exist(),
                        kind => matches!(kind, ErrorKind::Corrupt | ErrorKind::Other),
                    };
                    if !volume.is_present() || (error.kind() == ErrorKind::NotFound && !is_damage) {
                        fail!(Unavailable, "the volume {} is missing", volume.dir.display());
                    } else if is_damage {
                        self.condemn_version(block, version, &error);
                    }
                    return Err(error);
                }
            }
        }
        let (_, reader) = last.0.as_mut().expect("it was just opened");
        reader.readable = readable;
        Ok(reader)
    }

    /// A writer may still be holding bytes that it has shown.
    fn with_shown_written(&self, block: BlockId) -> Result<Replica> {
        let replica = self.get(block)?;
        let is_behind = replica.readable.length < replica.shown;
        let Some(shared) = replica.writer.as_ref().filter(|_| is_behind) else {
            return Ok(replica);
        };
        if let Some(writer) = &mut *shared.lock() {
            self.advance(block, writer.flush()?, false);
        }
        self.get(block)
    }

    /// Reports the replica that `last` has open, if `error` shows that it is damaged.
    pub(crate) fn condemn(&self, last: &LastRead, error: &Error) {
        if let Some(((block, version), _)) =
            last.0.as_ref().filter(|_| error.kind() == ErrorKind::Corrupt)
        {
            self.condemn_version(*block, *version, error);
        }
    }

    /// The replica stays, and is still served: its other chunks may be the only good ones.
    fn condemn_version(&self, block: BlockId, version: u64, error: &Error) {
        let _turn = self.turn(block);
        let mut table = self.table.lock();
        let current = table.replicas.get_mut(&block).filter(|replica| replica.version == version);
        if let Some(replica) = current.filter(|replica| !replica.corrupt) {
            replica.corrupt = true;
            let volume = replica.volume.clone();
            drop(table);
            // Were this forgotten, a good copy could be deleted in its favour.
            if let Err(error) = volume.disk.replace(&volume.paths(block).damage_mark(), &[]) {
                warn!(%block, %error, "cannot mark a replica as damaged");
            }
            warn!(%block, %error, "a replica is damaged");
            // Any writer moves on, since only a sealed block is repaired.
            drop(self.finish(block));
            self.tell(|changes| changes.add([block]));
        }
    }

    /// Deletes a replica, unless it has changed since the table's `version`.
    pub(crate) fn delete(&self, block: BlockId, version: u64) -> Result<()> {
        let _turn = self.turn(block);
        match self.get(block) {
            Ok(replica) if replica.version > version => return Ok(()),
            // It is ordered again, until the volume is back or counts as lost.
            Ok(Replica { volume, .. }) if !volume.is_lost() && !volume.is_present() => {
                return Ok(());
            }
            Ok(_) => {
                let Replica { volume, .. } = self.finish(block)?;
                volume.index.remove(block);
                // What a lost volume keeps is found, and deleted again, if it works at the next start.
                volume
                    .paths(block)
                    .remove(&volume.disk)
                    .or_else(|error| volume.is_lost().then_some(()).ok_or(error))?;
            }
            Err(_) => {}
        }
        self.publish(block, None);
        Ok(())
    }

    /// Has `fill` write a whole replica aside, and then puts that in place of any that is here.
    pub(crate) fn receive_copy(
        &self,
        order: &wire::Copy,
        fill: impl FnOnce(&mut Writer) -> Result<()>,
    ) -> Result<()> {
        let block = BlockId(order.block);
        let volume = match self.finish(block) {
            Ok(old) if !old.volume.is_out() => old.volume,
            _ => self.volumes.choose(order.length)?,
        };
        let (disk, paths) = (&volume.disk, volume.paths(block));
        let aside = paths.temporary();
        let copy = || {
            let mut writer =
                Writer::create(volume.clone(), aside.clone(), block, order.generation)?;
            fill(&mut writer)?;
            let synced = writer.close()?.synced;
            let _turn = self.turn(block);
            if self.get(block).is_ok_and(|old| old.writer.is_some()) {
                fail!(Busy, "a writer has started a replica of block {block}");
            }
            // A crash in between leaves the new bytes under the old description, which is no worse.
            disk.rename(&aside.data, &paths.data)?;
            disk.rename(&aside.meta, &paths.meta)?;
            disk.remove(&paths.damage_mark())?;
            disk.sync_dir(paths.dir())?;
            volume.index.insert(block, synced);
            let stored = Stored { synced, closed: true, ..Stored::default() };
            self.publish(block, Some(Replica::new(volume.clone(), stored)));
            Ok(())
        };
        // Start-up removes whatever this cannot.
        copy().inspect_err(|_| drop(aside.remove(disk)))
    }

    /// Syncs the open replicas and the indexes, so that the next start finds nothing interrupted.
    pub(crate) fn close(&self) {
        self.volumes.all().iter().for_each(|volume| self.finish_all(volume));
        self.volumes.flush_indexes();
    }

    /// A volume has been lost, or found again.
    pub(crate) fn report_anew(&self, volume: &Arc<Volume>) {
        self.tell(Changes::add_all);
        self.finish_all(volume);
    }

    fn finish_all(&self, volume: &Arc<Volume>) {
        let table = self.table.lock();
        let open = table.replicas.iter().filter(|(_, replica)| {
            replica.writer.is_some() && Arc::ptr_eq(&replica.volume, volume)
        });
        let open: Vec<BlockId> = open.map(|(block, _)| *block).collect();
        drop(table);
        open.into_iter().for_each(|block| drop(self.finish(block)));
    }

    /// The first replica on a volume, from `first` on, that is closed and thought to be good.
    pub(crate) fn next_on(&self, volume: &Arc<Volume>, first: BlockId) -> Option<BlockId> {
        let is_due = |replica: &Replica| {
            Arc::ptr_eq(&replica.volume, volume) && replica.state() == ReplicaState::Closed
        };
        self.table
            .lock()
            .replicas
            .range(first..)
            .find(|(_, replica)| is_due(replica))
            .map(|(block, _)| *block)
    }

    /// The table's version, the bytes in all replicas, and how many are being written.
    pub(crate) fn totals(&self) -> (u64, u64, u32) {
        let table = self.table.lock();
        (table.version, table.used, table.writers)
    }

    /// What to tell a NameNode of a block.
    pub(crate) fn report(&self, block: BlockId) -> wire::Replica {
        let absent =
            wire::Replica { block: block.0, length: 0, state: ReplicaState::Absent.into() };
        self.table.lock().replicas.get(&block).map_or(absent, |replica| replica.report(block))
    }

    /// One page of a full report.
    pub(crate) fn report_from(&self, first: BlockId, most: usize) -> Vec<wire::Replica> {
        let table = self.table.lock();
        table
            .replicas
            .range(first..)
            .take(most)
            .map(|(block, replica)| replica.report(*block))
            .collect()
    }

    fn publish(&self, block: BlockId, replica: Option<Replica>) {
        self.table.lock().put(block, replica);
        self.tell(|changes| changes.add([block]));
    }

    fn tell(&self, news: impl Fn(&Changes)) {
        self.subscribers
            .lock()
            .retain(|changes| changes.upgrade().inspect(|changes| news(changes)).is_some());
    }

    fn turn(&self, block: BlockId) -> MutexGuard<'_, ()> {
        self.turns[block.0 as usize % TURNS].lock()
    }
}
