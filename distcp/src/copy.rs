//! Copies one file: decides whether it is needed, copies it whole or in parts, commits it under its
//! name, and tries again after a transient failure.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{Client, Error, ErrorKind, Result};
use keelfs_job_protocol::ids::as_path;
use keelfs_proto::fail;
use prost::Message;

use crate::address::System;
use crate::compare::Comparison;
use crate::creation_dir::CreationDirs;
use crate::delete_policy::HINT_OF_OTHER_KIND;
use crate::digest::Digest;
use crate::limits::CALLS_AT_ONCE;
use crate::store::changed;
use crate::temp_names::random_name_in;
use crate::transfer::Transfer;
use crate::wire::{Action, Blocker, Entry, Existing, Expected, Item, Kind, Warning};

const TRIES: u32 = 3;
const PARTS_PER_CONCAT: usize = 1000;

/// Copies the files of one task.
pub(crate) struct Copier<'a> {
    pub(crate) transfer: Transfer<'a>,
    /// Whether an earlier attempt of the task may have done some of the work.
    pub(crate) is_repeat: bool,
    pub(crate) creation_dirs: CreationDirs,
}

/// What has become of a file that did not fail.
pub(crate) struct FileResult {
    pub(crate) action: Action,
    pub(crate) is_open: bool,
    pub(crate) warnings: Vec<Warning>,
}

impl FileResult {
    pub(crate) fn new(action: Action, item: &Item) -> FileResult {
        FileResult { action, is_open: item.entry().is_open, warnings: Vec::new() }
    }

    /// The result for a file that stays as it is because it exists, though it may be no copy of its
    /// source.
    fn kept(item: &Item, present: &Entry) -> FileResult {
        let source = item.entry();
        let describe = |entry: &Entry| match entry.kind() {
            Kind::Symlink => format!("a link to {:?}", as_path(&entry.symlink)),
            _ => format!("a file of {} bytes", entry.length),
        };
        let warning = (!source.has_shape_of(present)).then(|| {
            let [theirs, ours] = [source, present].map(describe);
            format!(
                "skipped, though the source is {theirs} and the target {ours}; -update replaces it"
            )
        });
        FileResult {
            warnings: Vec::from_iter(warning.map(Warning::new)),
            ..FileResult::new(Action::Skipped, item)
        }
    }
}

/// What a map has made of one part.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PartState {
    /// The target has those bytes already, or is to be kept.
    Unneeded,
    /// The part is stored and verified. In a dry run there is no digest.
    Ready(Option<Digest>),
    Failed,
}

impl Copier<'_> {
    /// Copies a file or a link in one piece.
    pub(crate) async fn whole(&self, item: &Item) -> Result<FileResult> {
        let mut item = self.described(&Item { part_bytes: 0, part: 0, ..item.clone() }).await?;
        let mut outcome = self.try_whole(&item, self.is_repeat).await;
        for _ in 1..TRIES {
            if !outcome.as_ref().is_err_and(is_worth_repeating) {
                break;
            }
            // The source is looked up again, so that the next try copies its newest version.
            let from = item.origin();
            match self.transfer.stores.store(from.system).stat(from.path(), false).await? {
                // A local file that differs from the listed one may be another machine's.
                Some(_) if *self.transfer.stores.system(from.system) == System::Local => {}
                Some(now) if now.kind == from.entry().kind => {
                    item.from.get_or_insert_default().entry = Some(now)
                }
                _ => fail!(NotFound, "the source was removed while it was being copied"),
            }
            outcome = self.try_whole(&item, true).await;
        }
        outcome
    }

    /// Copies one part of a large file, unless the target or an earlier run has it.
    pub(crate) async fn part(&self, item: &Item) -> Result<PartState> {
        let item = &self.described(item).await?;
        Ok(match self.present(item, self.is_repeat).await? {
            Some(present) if self.can_stay(item, &present).await? => PartState::Unneeded,
            _ if self.transfer.settings.dry_run => PartState::Ready(None),
            _ => PartState::Ready(Some(self.make_part(item).await?)),
        })
    }

    /// Joins the parts of a file, after copying any that are missing. If that fails for a reason
    /// that may pass, the file is copied whole.
    pub(crate) async fn join(&self, item: &Item, parts: &[PartState]) -> Result<FileResult> {
        let (stores, settings) = (self.transfer.stores, self.transfer.settings);
        let join = async {
            let item = &self.described(item).await?;
            let present = self.present(item, true).await?;
            let is_kept = settings.existing() == Existing::Keep;
            if !(is_kept && present.is_some()) {
                self.require_whole_source(item).await?;
            }
            match &present {
                Some(present) if parts.iter().all(|part| *part == PartState::Unneeded) => {
                    return self.leave(item, present).await;
                }
                // An earlier attempt of this task has committed the file.
                Some(present) if is_kept && self.is_repeat && item.is_new => {
                    return self.correct(item, present, Action::Copied).await;
                }
                Some(_) if is_kept && self.is_repeat => {
                    return Ok(FileResult::new(Action::Copied, item));
                }
                Some(present) if is_kept => return Ok(FileResult::kept(item, present)),
                _ if settings.dry_run => return Ok(FileResult::new(Action::Copied, item)),
                _ => {}
            }
            let client = stores.target().keelfs_client().expect("files are cut only for KeelFS");
            let assemble = async |temp: &Path| self.assemble(client, item, parts, temp).await;
            self.deliver(item, present.as_ref(), assemble).await
        };
        match join.await {
            Err(error) if is_worth_repeating(&error) => self.whole(item).await,
            outcome => outcome,
        }
    }

    async fn try_whole(&self, item: &Item, is_repeat: bool) -> Result<FileResult> {
        let (target, settings) = (self.transfer.stores.target(), self.transfer.settings);
        let present = self.present(item, is_repeat).await?;
        if present.is_none() || settings.existing() != Existing::Keep {
            self.require_whole_source(item).await?;
        }
        if let Some(present) = &present {
            if item.is_new && self.is_equal(item, present).await? {
                return self.correct(item, present, Action::Copied).await;
            }
            if self.can_stay(item, present).await? {
                match self.leave(item, present).await {
                    // The object is too large to get new metadata in place, so it is uploaded
                    // again.
                    Err(error)
                        if error.kind() == ErrorKind::Unsupported && target.bucket().is_some() => {}
                    left => return left,
                }
            }
            // Whatever keeps the end from being added, a whole copy may still replace the file.
            if settings.may_append(item, present)
                && let Ok(Some(done)) = self.append(item, present).await
            {
                return Ok(done);
            }
        }
        let make = async |temp: &Path| match item.entry().kind() {
            Kind::Symlink => target.symlink(as_path(&item.entry().symlink), temp).await,
            _ => self.transfer.copy(item.origin(), item.range(), temp).await.map(drop),
        };
        match target.bucket() {
            _ if settings.dry_run => Ok(FileResult::new(Action::Copied, item)),
            Some(bucket) => {
                let warnings =
                    self.transfer.upload(bucket, item.origin(), as_path(&item.to)).await?;
                Ok(FileResult { warnings, ..FileResult::new(Action::Copied, item) })
            }
            None => self.deliver(item, present.as_ref(), make).await,
        }
    }

    /// Copies only the end of a file, if `present` has the bytes before that.
    async fn append(&self, item: &Item, present: &Entry) -> Result<Option<FileResult>> {
        let (transfer, from) = (&self.transfer, item.origin());
        let (target, path) = (transfer.stores.target(), &transfer.settings.staged(&item.to));
        if transfer.settings.dry_run || !transfer.is_prefix(item, path, present).await? {
            return Ok(None);
        }
        if let Some(client) = target.keelfs_client() {
            let join = async |temp: &Path| {
                transfer.join_to_prefix(client, from, (path, present), temp).await
            };
            return self.deliver(item, Some(present), join).await.map(Some);
        }
        transfer.extend_in_place(from, path, present).await?;
        let now = target.stat(path, false).await?.ok_or_else(changed)?;
        self.correct(item, &now, Action::Copied).await.map(Some)
    }

    /// Completes the item with what a bucket's listing leaves out: the object's version and
    /// metadata.
    async fn described(&self, item: &Item) -> Result<Item> {
        let (mut item, from) = (item.clone(), item.origin());
        if from.entry().object.as_ref().is_some_and(|object| object.is_only_listed) {
            let now = self.transfer.stores.store(from.system).stat(from.path(), false).await?;
            let Some(now) = now.filter(|now| !now.is_dir()) else {
                fail!(NotFound, "the source was removed while it was being copied")
            };
            if item.part_bytes > 0 && !now.has_shape_of(from.entry()) {
                return Err(changed());
            }
            item.from.get_or_insert_default().entry = Some(now);
        }
        Ok(item)
    }

    /// Fails if what this task would read or compare is not all of the file that was listed.
    async fn require_whole_source(&self, item: &Item) -> Result<()> {
        let (stores, from) = (self.transfer.stores, item.origin());
        if item.entry().kind() != Kind::File {
            return Ok(());
        }
        // The source was listed on the driver's machine. This machine may have another file at the
        // same local path.
        if *stores.system(from.system) == System::Local {
            self.transfer.require_unchanged(from).await?;
        }
        if item.entry().is_unmeasured { Err(changed()) } else { Ok(()) }
    }

    /// The file or link that has the item's name in the target. Anything else there is an error.
    async fn present(&self, item: &Item, is_repeat: bool) -> Result<Option<Entry>> {
        if item.is_new && !is_repeat {
            return Ok(None);
        }
        let present = self
            .transfer
            .stores
            .target()
            .stat(&self.transfer.settings.staged(&item.to), false)
            .await?;
        match present.as_ref().map(Entry::kind) {
            Some(Kind::Directory) => {
                fail!(
                    IsADirectory,
                    "the target is a directory, and the source is not; {HINT_OF_OTHER_KIND}"
                )
            }
            Some(Kind::Special) => fail!(Unsupported, "the target is a device, a pipe or a socket"),
            _ => Ok(present),
        }
    }

    async fn can_stay(&self, item: &Item, present: &Entry) -> Result<bool> {
        let (stores, settings) = (self.transfer.stores, self.transfer.settings);
        // A file that cannot be closed as far as its source is, such as another user's, is
        // replaced.
        let is_closed_enough = async || {
            let copy = settings.staged(&item.to);
            settings.keeps_modes()
                || stores.narrow(settings, item.entry(), &copy, present).await.is_ok()
        };
        match settings.existing() {
            Existing::Keep => Ok(true),
            Existing::Update => Ok(self.is_equal(item, present).await? && is_closed_enough().await),
            Existing::Overwrite => Ok(false),
        }
    }

    async fn is_equal(&self, item: &Item, present: &Entry) -> Result<bool> {
        let (from, source, transfer) = (item.origin(), item.entry(), &self.transfer);
        if !source.has_shape_of(present) {
            return Ok(false);
        }
        if source.length == 0 || item.expected() == Expected::Same {
            return Ok(true);
        }
        if transfer.settings.skip_digests && item.expected() == Expected::WithoutDiff {
            return Ok(!source.is_newer_than(present) || present.was_uploaded_from(source));
        }
        let path = &transfer.settings.staged(&item.to);
        let comparison = Comparison { transfer, from, path, present };
        let is_doubtful = item.expected() == Expected::Other && present.object.is_none();
        Ok(comparison.finds_equal(item.range()).await?
            && (!is_doubtful || comparison.by_bytes(item.range()).await?))
    }

    /// Skips a file. If it was compared and found equal, it still gets the preserved attributes.
    async fn leave(&self, item: &Item, present: &Entry) -> Result<FileResult> {
        match self.transfer.settings.existing() {
            Existing::Keep => Ok(FileResult::kept(item, present)),
            _ => self.correct(item, present, Action::Skipped).await,
        }
    }

    /// Gives an existing copy the attributes that are to be preserved. If an earlier attempt has
    /// committed the copy, this also finds the warnings that were lost with that attempt.
    async fn correct(&self, item: &Item, present: &Entry, action: Action) -> Result<FileResult> {
        let (stores, settings) = (self.transfer.stores, self.transfer.settings);
        let mut done = FileResult::new(action, item);
        if !settings.dry_run {
            let name = settings.staged(&item.to);
            done.warnings = stores.preserve(settings, item.origin(), &name, Some(present)).await?;
        }
        Ok(done)
    }

    /// Has `make` create the file under a hidden name, sets its attributes, and renames it to its
    /// final name.
    async fn deliver(
        &self,
        item: &Item,
        replaced: Option<&Entry>,
        make: impl AsyncFnOnce(&Path) -> Result<()>,
    ) -> Result<FileResult> {
        let (stores, settings) = (self.transfer.stores, self.transfer.settings);
        let name = settings.staged(&item.to);
        let (dir, inheritance) =
            self.creation_dirs.choose(stores, settings, item.entry(), &name).await?;
        let steps = async |temp: &Path| {
            make(temp).await?;
            if item.entry().needs_receipt() {
                self.transfer.leave_receipt(item.entry(), temp).await;
            }
            let warnings = stores.preserve(settings, item.origin(), temp, None).await?;
            stores.give_final_rights(settings, (item.entry(), replaced), temp, inheritance).await?;
            stores.target().rename(temp, &name, settings.existing() != Existing::Keep).await?;
            Ok(FileResult { warnings, ..FileResult::new(Action::Copied, item) })
        };
        self.with_temp(&dir, steps).await
    }

    async fn with_temp<T>(
        &self,
        dir: &Path,
        work: impl AsyncFnOnce(&Path) -> Result<T>,
    ) -> Result<T> {
        let temp = random_name_in(dir);
        let outcome = work(&temp).await;
        if outcome.is_err() {
            // If this fails, the file is removed later, with the scratch directory.
            let _ = self.transfer.stores.target().remove_all(&temp).await;
        }
        outcome
    }

    /// The path of a verified part. It is the same in every run, as long as the source's version
    /// and the size of the parts are.
    fn part_path(&self, item: &Item) -> PathBuf {
        let (entry, settings) = (item.entry(), self.transfer.settings);
        let initial_attributes = Bytes::from(settings.initial_attributes(entry).encode_to_vec());
        let key = format!(
            "{:?}",
            (&item.to, &entry.version, entry.length, item.part_bytes, initial_attributes)
        );
        as_path(&settings.parts).join(format!(
            "{:.32}-{}",
            blake3::hash(key.as_bytes()).to_hex(),
            item.part
        ))
    }

    async fn make_part(&self, item: &Item) -> Result<Digest> {
        let (transfer, from, range) = (&self.transfer, item.origin(), item.range());
        let (target, path) = (transfer.stores.target(), self.part_path(item));
        if let Some(left) = target.stat(&path, false).await?
            && let Ok(digest) =
                transfer.target_digest(&path, &left, 0..range.end - range.start).await
            && transfer.source_digest(from, range.clone()).await? == digest
        {
            return Ok(digest);
        }
        let steps = async |temp: &Path| {
            let digest = transfer.copy(from, range, temp).await?;
            target.rename(temp, &path, true).await.map(|()| digest)
        };
        self.with_temp(as_path(&transfer.settings.scratch), steps).await
    }

    async fn assemble(
        &self,
        client: &Client,
        item: &Item,
        parts: &[PartState],
        temp: &Path,
    ) -> Result<()> {
        let (transfer, mut expected, mut paths) = (&self.transfer, Vec::new(), Vec::new());
        for (number, part) in (0..).zip(parts) {
            let item = Item { part: number, ..item.clone() };
            let digest = if let PartState::Ready(Some(digest)) = part {
                *digest
            } else {
                self.make_part(&item).await?
            };
            expected.push((item.range(), digest));
            paths.push(self.part_path(&item));
        }
        transfer
            .stores
            .target()
            .write(temp, &transfer.settings.initial_attributes(item.entry()), Bytes::new())
            .await?;
        // A concat removes its sources, but a rerun may need the parts. So hard links to them are
        // joined.
        let link = async |part: &PathBuf| {
            let link = random_name_in(as_path(&transfer.settings.scratch));
            client.hard_link(part, &link).await.map(|_| link)
        };
        for some in paths.chunks(PARTS_PER_CONCAT) {
            let links: Vec<_> =
                stream::iter(some).map(&link).buffered(CALLS_AT_ONCE).try_collect().await?;
            client.concat(temp, &links).await?;
        }
        transfer.verify(temp, item.entry().length, &expected).await
    }
}

fn is_worth_repeating(error: &Error) -> bool {
    use ErrorKind::{
        InvalidInput, LimitExceeded, NameTooLong, PermissionDenied, Unauthenticated, Unsupported,
    };
    Blocker::of(error) == Blocker::None
        && !matches!(
            error.kind(),
            InvalidInput
                | LimitExceeded
                | NameTooLong
                | PermissionDenied
                | Unauthenticated
                | Unsupported
        )
}
