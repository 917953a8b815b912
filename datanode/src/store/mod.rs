//! The replica store: every replica on the node's volumes, and each change to one.
//!
//! [`replica`] describes a replica's lifecycle, and [`fencing`] the node's half of lease recovery.
//! A change that NameNodes must hear of is added to each NameNode's [`PendingReport`].
//!
//! # Locks
//!
//! Locks are taken in this order:
//!
//! 1. The block's lock, which orders the creating, fencing, replacing and deleting of its files.
//! 2. The replica's writer, which its pipeline holds while it stores one packet.
//! 3. The table.
//!
//! The first two are held across I/O, and so for good if the disk hangs. Waits for them have a
//! deadline, except that of a pipeline for its own writer. The table is never held across I/O, so
//! heartbeats can always read it.

mod block_locks;
mod fencing;
mod pending_report;
mod replica;
mod table;
mod validity;
mod volume_thread;
mod volumes;

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use block_locks::{BlockLock, BlockLocks};
use keelfs_disk::Disk;
use keelfs_os::sync::{Mutex, MutexGuard};
use keelfs_proto::wire::{self, ReplicaState};
use keelfs_proto::{BlockId, Error, ErrorKind, Generation, Result, fail};
pub(crate) use pending_report::PendingReport;
use replica::{Lifecycle, Replica};
pub(crate) use replica::{SharedWriter, TableVersion};
use table::Table;
pub(crate) use table::Totals;
use tracing::warn;
pub(crate) use validity::OrderValidity;
use volume_thread::VolumeThread;
use volumes::Volumes;

use crate::config::Config;
use crate::replica::{BlockPrefix, ReplicaReader};
use crate::replica_writer::ReplicaWriter;
use crate::volume::{ScannedReplica, SpaceAllowance, Volume};

pub(crate) struct ReplicaStore {
    pub(crate) volumes: Volumes,
    /// The next incremental block report of each NameNode.
    subscribers: Mutex<Vec<Weak<PendingReport>>>,
    table: Mutex<Table>,
    block_locks: BlockLocks,
    /// How long a thread waits for another that is using a disk.
    io_timeout: Duration,
}

/// The open files of the replica that a connection read last, which save it from opening them for
/// each request. They are reopened if the replica has been replaced since.
#[derive(Default)]
pub(crate) struct CachedReader(Option<((BlockId, TableVersion), ReplicaReader)>);

impl CachedReader {
    pub(crate) fn reader(&self) -> Option<&ReplicaReader> {
        self.0.as_ref().map(|(_, reader)| reader)
    }
}

impl ReplicaStore {
    /// Opens the volumes, and fills the table from their replicas.
    pub(crate) fn open(disk: &Disk, config: &Config) -> Result<ReplicaStore> {
        let mut table = Table::default();
        let volumes = Volumes::open(disk, config, |volume, block, stored| {
            // A block is on two volumes if it was copied here again while the first volume was out
            // of use. The replica that is uncorrupted, longer and newer is kept, in that order of
            // importance.
            let mut duplicates = Vec::from_iter(table.replicas.get(&block).cloned());
            duplicates.push(Replica::new(volume.clone(), stored));
            duplicates.sort_by_key(|duplicate| {
                let meta = duplicate.volume.disk.info(&duplicate.volume.paths(block).meta);
                (!duplicate.corrupt, duplicate.synced, meta.ok().map(|meta| meta.modified))
            });
            let best = duplicates.pop().expect("one was just added");
            // Of two damaged replicas, each may have chunks that the other lacks, so both stay. One
            // without a `.meta` file is only what a crash has left of a delete.
            let is_useless = |spare: &&Replica| {
                let meta = || spare.volume.disk.info(&spare.volume.paths(block).meta);
                !best.corrupt || meta().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
            };
            for spare in duplicates.iter().filter(is_useless) {
                spare.volume.index.remove(block);
                // If the removal fails, the next start tries again.
                drop(spare.volume.paths(block).remove(disk));
            }
            table.put(block, Some(best));
        })?;
        Ok(ReplicaStore {
            volumes,
            subscribers: Mutex::default(),
            table: Mutex::new(table),
            block_locks: BlockLocks::default(),
            io_timeout: config.io_timeout,
        })
    }

    /// Starts to collect changes for one NameNode, for as long as the result lives.
    pub(crate) fn subscribe(&self) -> Arc<PendingReport> {
        let changes = Arc::default();
        self.subscribers.lock().push(Arc::downgrade(&changes));
        changes
    }

    /// The replica as it is at this moment. Fails with `NotFound` if there is none.
    pub(crate) fn get(&self, block: BlockId) -> Result<Replica> {
        match self.table.lock().replicas.get(&block) {
            Some(replica) => Ok(replica.clone()),
            None => fail!(NotFound, "it has no replica of block {block}"),
        }
    }

    pub(crate) fn volume_of(&self, block: BlockId) -> Option<Arc<Volume>> {
        self.table.lock().replicas.get(&block).map(|replica| replica.volume.clone())
    }

    /// Starts an empty replica. The caller must [close its writer](ReplicaStore::close_writer),
    /// whatever happens.
    pub(crate) fn create(
        &self,
        block: BlockId,
        generation: Generation,
        allowance: SpaceAllowance,
    ) -> Result<SharedWriter> {
        let _lock = self.lock_block(block)?;
        self.check_fence(block, generation).and_then(|()| self.start(block, generation, allowance))
    }

    /// Reopens a replica of at least `length` bytes for a Hadoop writer that is recovering its
    /// pipeline, and closes it to its previous writer. If `length` is 0, the replica need not
    /// exist.
    pub(crate) fn resume(
        &self,
        block: BlockId,
        generation: Generation,
        length: u64,
    ) -> Result<SharedWriter> {
        let _lock = self.lock_block(block)?;
        self.check_fence(block, generation)?;
        let old = match self.finish(block) {
            Err(_) if length == 0 => {
                return self.start(block, generation, SpaceAllowance::Ordinary);
            }
            old => old?,
        };
        if old.corrupt || old.volume.is_out_of_use() {
            fail!(Corrupt, "its replica of block {block} is damaged");
        } else if old.synced < length {
            fail!(NotFound, "its replica of block {block} has {} bytes, not {length}", old.synced);
        }
        old.volume.index.remove(block);
        let writer = ReplicaWriter::reopen(old.volume.clone(), old.volume.paths(block), block)?;
        if writer.length() != old.synced {
            fail!(Corrupt, "the description of its replica of block {block} is damaged");
        }
        let writer = Arc::new(Mutex::new(Some(writer)));
        let replica = Replica { lifecycle: Lifecycle::Writing(writer.clone()), ..old };
        self.table.lock().put(block, Some(replica));
        Ok(writer)
    }

    fn check_fence(&self, block: BlockId, generation: Generation) -> Result<()> {
        if !self.table.lock().fences.allows(block, generation) {
            fail!(SessionExpired, "block {block} has been closed to its writer");
        }
        Ok(())
    }

    /// Creates an empty replica with a writer. The caller holds the block's lock.
    fn start(
        &self,
        block: BlockId,
        generation: Generation,
        allowance: SpaceAllowance,
    ) -> Result<SharedWriter> {
        if self.get(block).is_ok() {
            fail!(AlreadyExists, "it has a replica of block {block} already");
        }
        let volume = self.volumes.choose(1, allowance)?;
        let mut writer =
            ReplicaWriter::create(volume.clone(), volume.paths(block), block, generation)?;
        writer.allowance = allowance;
        let writer = Arc::new(Mutex::new(Some(writer)));
        let replica = Replica::new(volume, ScannedReplica::default());
        let replica = Replica { lifecycle: Lifecycle::Writing(writer.clone()), ..replica };
        // The new replica is not reported yet. NameNodes know an open block's nodes from its
        // allocation.
        self.table.lock().put(block, Some(replica));
        Ok(writer)
    }

    /// Notes how much of an open replica can be read, and whether all of that is durable. The
    /// caller holds the replica's writer.
    pub(crate) fn set_readable(&self, block: BlockId, readable: BlockPrefix, synced: bool) {
        let mut table = self.table.lock();
        if let Some(replica) = table.being_written(block) {
            replica.readable = readable;
            let before = replica.synced;
            replica.synced = if synced { readable.length } else { before };
            table.totals.used_bytes += replica.synced - before;
        }
    }

    /// Notes that the first `length` bytes of an open replica must be readable on demand, though
    /// some may still be in the write buffer.
    pub(crate) fn set_flush_target(&self, block: BlockId, length: u64) {
        if let Some(replica) = self.table.lock().being_written(block) {
            replica.flush_target = length;
        }
    }

    /// Notes that every node from here to the end of the pipeline has these flushed bytes.
    pub(crate) fn set_visible_length(&self, block: BlockId, visible: u64) {
        if let Some(replica) = self.table.lock().replicas.get_mut(&block) {
            replica.visible = replica.visible.max(visible);
        }
    }

    /// Closes the replica, and refuses every writer of an earlier generation, even one that has yet
    /// to connect. The fence is recorded even if this fails with `NotFound`.
    pub(crate) fn fence(&self, block: BlockId, generation: Generation) -> Result<Replica> {
        let _lock = self.lock_block(block)?;
        self.table.lock().fences.insert(block, generation);
        self.finish(block)
    }

    /// Fences a block that has no replica here, or has one on a lost volume. Returns false if the
    /// block turns out to have a usable replica, or one is being created. This never waits.
    pub(crate) fn fence_without_disk(&self, block: BlockId, generation: Generation) -> bool {
        let lock = self.block_locks.lock(block, Duration::ZERO);
        self.table.lock().fences.insert(block, generation);
        self.volume_of(block).map_or(lock.is_ok(), |volume| volume.is_lost())
    }

    /// Closes the replica to its writer, if it has one, and syncs what was written. Returns the
    /// replica as it then is.
    pub(crate) fn finish(&self, block: BlockId) -> Result<Replica> {
        match self.get(block)?.lifecycle {
            Lifecycle::Writing(shared) => {
                self.close_locked(block, &shared, self.lock_writer(block, &shared)?)
            }
            Lifecycle::Closed | Lifecycle::Interrupted => self.get(block),
        }
    }

    /// Closes the replica if `shared` is still its writer. A later writer that has resumed the
    /// replica is left alone.
    pub(crate) fn close_writer(&self, block: BlockId, shared: &SharedWriter) -> Result<Replica> {
        self.close_locked(block, shared, shared.lock())
    }

    /// Closes the writer in `guard`. The guard is held until the table is up to date, so that a
    /// second caller waits and then sees the result.
    fn close_locked(
        &self,
        block: BlockId,
        shared: &SharedWriter,
        mut guard: MutexGuard<'_, Option<ReplicaWriter>>,
    ) -> Result<Replica> {
        let Some(writer) = guard.take() else { return self.get(block) };
        let closed =
            writer.close().inspect_err(|error| warn!(%block, %error, "cannot sync a replica"));
        let Some(volume) = self.volume_of(block) else { return self.get(block) };
        if let Some(closed) = closed.as_ref().ok().filter(|closed| closed.unflushed == 0)
            && self.get(block)?.is_written_by(shared)
        {
            volume.index.insert(block, closed.synced);
            volume.refresh_space();
        }
        let mut table = self.table.lock();
        // If the disk hung during the close, the replica may since have been given up and copied to
        // another volume. That new replica must be left as it is.
        if let Some(old) = table.replicas.get(&block).filter(|old| old.is_written_by(shared)) {
            let lifecycle = if closed.is_ok() { Lifecycle::Closed } else { Lifecycle::Interrupted };
            let mut replica = Replica { lifecycle, ..old.clone() };
            if let Ok(closed) = closed {
                (replica.synced, replica.readable) = (closed.synced.length, closed.synced);
            }
            table.put(block, Some(replica));
        }
        drop(table);
        self.notify_namenodes(|changes| changes.add([block]));
        self.get(block)
    }

    fn lock_writer<'a>(
        &self,
        block: BlockId,
        shared: &'a SharedWriter,
    ) -> Result<MutexGuard<'a, Option<ReplicaWriter>>> {
        match shared.try_lock_for(self.io_timeout) {
            Some(guard) => Ok(guard),
            None => fail!(Unavailable, "the writer of block {block} is still waiting for its disk"),
        }
    }

    /// Opens a replica for reading, unless `cached` has it open.
    pub(crate) fn reader<'a>(
        &self,
        block: BlockId,
        cached: &'a mut CachedReader,
    ) -> Result<&'a ReplicaReader> {
        let Replica { volume, version, readable, .. } = self.ready_to_read(block)?;
        if cached.0.as_ref().is_none_or(|(key, _)| *key != (block, version)) {
            cached.0 = None;
            match ReplicaReader::open(&volume.disk, &volume.paths(block), block, readable) {
                Ok(reader) => cached.0 = Some(((block, version), reader)),
                Err(error) => {
                    // A file that was not found proves corruption only if its volume was there. The
                    // volume may have been missing and have come back since, so the files are
                    // looked for again.
                    let is_damage = match error.kind() {
                        ErrorKind::NotFound => !volume.paths(block).exist(&volume.disk),
                        kind => matches!(kind, ErrorKind::Corrupt | ErrorKind::Other),
                    };
                    if !volume.is_present() || (error.kind() == ErrorKind::NotFound && !is_damage) {
                        fail!(Unavailable, "the volume {} is missing", volume.dir.display());
                    } else if is_damage {
                        self.mark_corrupt(block, version, &error);
                    }
                    return Err(error);
                }
            }
        }
        let (_, reader) = cached.0.as_mut().expect("it was just opened");
        reader.readable = readable;
        Ok(reader)
    }

    /// Returns the replica, after making its writer flush if readers may ask for bytes that are
    /// still in the write buffer.
    fn ready_to_read(&self, block: BlockId) -> Result<Replica> {
        let replica = self.get(block)?;
        replica.volume.require_responsive(self.io_timeout / 4)?;
        let is_behind = replica.readable.length < replica.flush_target;
        let Some(shared) = replica.writer().filter(|_| is_behind) else {
            return Ok(replica);
        };
        if let Some(writer) = &mut *self.lock_writer(block, shared)? {
            self.set_readable(block, writer.flush()?, false);
        }
        self.get(block)
    }

    /// Marks and reports the replica that `cached` has open, if `error` shows that it is corrupt.
    pub(crate) fn report_if_corrupt(&self, cached: &CachedReader, error: &Error) {
        if let Some(((block, version), _)) =
            cached.0.as_ref().filter(|_| error.kind() == ErrorKind::Corrupt)
        {
            self.mark_corrupt(*block, *version, error);
        }
    }

    /// Marks the replica as corrupt, unless it has changed since `version`. It stays and is still
    /// served, since its other chunks may be the only good copies.
    fn mark_corrupt(&self, block: BlockId, version: TableVersion, error: &Error) {
        // If the disk hangs, the damage is found again by the next reader, or by the scrubber.
        let Ok(_lock) = self.lock_block(block) else { return };
        let mut table = self.table.lock();
        let current = table.replicas.get_mut(&block).filter(|replica| replica.version == version);
        if let Some(replica) = current.filter(|replica| !replica.corrupt) {
            replica.corrupt = true;
            let volume = replica.volume.clone();
            drop(table);
            // The mark must outlive a restart. The replica would otherwise be reported as good
            // again, and the leader could delete a good one as spare.
            if let Err(error) = volume.disk.replace(&volume.paths(block).corrupt_marker(), &[]) {
                warn!(%block, %error, "cannot mark a replica as damaged");
            }
            warn!(%block, %error, "a replica is damaged");
            // Only a sealed block is repaired, so any writer is made to move on to a new block.
            drop(self.finish(block));
            self.notify_namenodes(|changes| changes.add([block]));
        }
    }

    /// Deletes a replica, if the order is still valid once any writer has been shut out.
    pub(crate) fn delete(&self, block: BlockId, validity: &OrderValidity) -> Result<()> {
        let _lock = self.lock_block(block)?;
        let Ok(Replica { volume, version, .. }) = self.get(block) else { return Ok(()) };
        // The files on a missing volume cannot be removed. The leader repeats the order until the
        // volume is back or is lost.
        if version > validity.version || !(volume.is_lost() || volume.is_present()) {
            return Ok(());
        }
        let replica = self.finish(block)?;
        // The replica leaves the table before its files are removed, so that the next block report
        // is true even if the disk hangs.
        if !self.remove_from_table(block, validity, |now| now.version == replica.version) {
            return Ok(());
        }
        volume.index.remove(block);
        match volume.paths(block).remove(&volume.disk) {
            // If a lost volume works at the next start, its files are reported and deleted again.
            Err(error) if !volume.is_lost() => {
                // Some of the files may be gone. The replica is reported as corrupt, so that the
                // leader orders the deletion again.
                self.publish(block, Some(Replica { corrupt: true, ..replica }));
                Err(error.into())
            }
            _ => Ok(()),
        }
    }

    /// Confirms that a block has no replica, or gives up one on a lost volume, whose files stay
    /// until the next start. This never waits.
    pub(crate) fn delete_without_disk(&self, block: BlockId, validity: &OrderValidity) {
        self.remove_from_table(block, validity, |replica| {
            replica.version <= validity.version && replica.volume.is_lost()
        });
    }

    /// Removes the replica from the table, if it `is_target` and the order has not expired, and
    /// returns whether it did. Either way the block goes into the next reports, which answer the
    /// order.
    fn remove_from_table(
        &self,
        block: BlockId,
        validity: &OrderValidity,
        is_target: impl Fn(&Replica) -> bool,
    ) -> bool {
        let (has_expired, mut table) = (validity.has_expired.lock(), self.table.lock());
        let removes = !*has_expired && table.replicas.get(&block).is_some_and(is_target);
        if removes {
            table.put(block, None);
        }
        drop(table);
        self.notify_namenodes(|changes| changes.add([block]));
        removes
    }

    /// The volume for a copy of `length` bytes: that of the replica which it replaces, if there is
    /// one on a working volume. This never waits.
    pub(crate) fn volume_for_copy(&self, block: BlockId, length: u64) -> Result<Arc<Volume>> {
        let old = self.volume_of(block).filter(|volume| !volume.is_out_of_use());
        old.map_or_else(|| self.volumes.choose(length, SpaceAllowance::Ordinary), Ok)
    }

    /// Has `fill` write a whole replica under temporary names on `volume`. That is then synced, and
    /// takes the place of any replica of the block that the node has.
    pub(crate) fn receive_copy(
        &self,
        block: BlockId,
        generation: Generation,
        volume: &Arc<Volume>,
        fill: impl FnOnce(&mut ReplicaWriter) -> Result<()>,
    ) -> Result<()> {
        // A writer that is stuck on another, hung volume cannot be closed, and is left behind.
        let must_close = |old: &Replica| {
            old.writer().is_some() && (Arc::ptr_eq(&old.volume, volume) || !old.volume.is_hung())
        };
        if self.get(block).is_ok_and(|old| must_close(&old)) {
            self.finish(block)?;
        }
        let (disk, paths) = (&volume.disk, volume.paths(block));
        let temporary = paths.temporary();
        let copy = || {
            let mut writer =
                ReplicaWriter::create(volume.clone(), temporary.clone(), block, generation)?;
            fill(&mut writer)?;
            let synced = writer.close()?.synced;
            // If the old replica is on another volume that has hung, a stuck thread may hold the
            // block's lock. That thread cannot touch the new files, so the lock is not taken.
            let is_elsewhere = |old: Arc<Volume>| old.is_hung() && !Arc::ptr_eq(&old, volume);
            let is_old_one_hung = self.volume_of(block).is_some_and(is_elsewhere);
            let _lock = (!is_old_one_hung).then(|| self.lock_block(block)).transpose()?;
            if self.get(block).is_ok_and(|old| must_close(&old)) {
                fail!(Busy, "a writer has started a replica of block {block}");
            }
            // A crash between the renames leaves the new data under the old `.meta` file. A block's
            // bytes never change, so that replica is no worse than the old one.
            disk.rename(&temporary.data, &paths.data)?;
            disk.rename(&temporary.meta, &paths.meta)?;
            disk.remove(&paths.corrupt_marker())?;
            disk.sync_dir(paths.dir())?;
            volume.index.insert(block, synced);
            volume.refresh_space();
            let stored = ScannedReplica { synced, closed: true, ..ScannedReplica::default() };
            self.publish(block, Some(Replica::new(volume.clone(), stored)));
            Ok(())
        };
        // If the temporary files cannot be removed, the next start removes them.
        copy().inspect_err(|_| drop(temporary.remove(disk)))
    }

    /// Syncs the open replicas and the indexes, so that the next start finds nothing interrupted.
    pub(crate) fn close(self: &Arc<Self>) {
        let start = |volume: &Arc<Volume>| {
            let (store, volume) = (self.clone(), volume.clone());
            VolumeThread::start(volume.monitor.clone(), move || {
                store.finish_all(&volume);
                volume.index.flush();
            })
        };
        let workers: Vec<_> = self.volumes.all().iter().map(start).collect();
        for (volume, worker) in self.volumes.all().iter().zip(workers) {
            if let Err(error) = worker.and_then(|worker| worker.join(self.io_timeout)) {
                warn!(volume = %volume.dir.display(), %error, "cannot close a volume");
            }
        }
    }

    /// Has a full block report sent to every NameNode, as is needed when a volume is lost or is
    /// back.
    pub(crate) fn request_full_reports(&self) {
        self.notify_namenodes(PendingReport::require_full_report);
    }

    /// Shuts out the writers of all the open replicas on a volume.
    pub(crate) fn finish_all(&self, volume: &Arc<Volume>) {
        let table = self.table.lock();
        let open = table.replicas.iter().filter(|(_, replica)| {
            replica.writer().is_some() && Arc::ptr_eq(&replica.volume, volume)
        });
        let open: Vec<BlockId> = open.map(|(block, _)| *block).collect();
        drop(table);
        open.into_iter().for_each(|block| drop(self.finish(block)));
    }

    /// The scrubber's next block: the first from `first` on whose replica is on `volume`, closed,
    /// and not known to be corrupt.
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

    pub(crate) fn totals(&self) -> Totals {
        self.table.lock().totals
    }

    /// A block's entry in an incremental block report.
    pub(crate) fn report(&self, block: BlockId) -> wire::Replica {
        let absent =
            wire::Replica { block: block.0, length: 0, state: ReplicaState::Absent.into() };
        self.table.lock().replicas.get(&block).map_or(absent, |replica| replica.report(block))
    }

    /// One page of a full block report: up to `limit` replicas, from the block `first` on.
    pub(crate) fn report_from(&self, first: BlockId, limit: usize) -> Vec<wire::Replica> {
        let table = self.table.lock();
        table
            .replicas
            .range(first..)
            .take(limit)
            .map(|(block, replica)| replica.report(*block))
            .collect()
    }

    /// Changes the table, and adds the block to the next incremental block reports.
    fn publish(&self, block: BlockId, replica: Option<Replica>) {
        self.table.lock().put(block, replica);
        self.notify_namenodes(|changes| changes.add([block]));
    }

    fn notify_namenodes(&self, update: impl Fn(&PendingReport)) {
        self.subscribers
            .lock()
            .retain(|changes| changes.upgrade().inspect(|changes| update(changes)).is_some());
    }

    fn lock_block(&self, block: BlockId) -> Result<BlockLock<'_>> {
        self.block_locks.lock(block, self.io_timeout)
    }
}
