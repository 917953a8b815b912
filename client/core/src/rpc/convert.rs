//! Between the core's types and the NameNode's wire messages.
//!
//! The wire says "none" and "the default" with 0 or an empty string, and leaves out a message that
//! is empty. None of that passes this module.

use std::time::Duration;

use keelfs_proto::limits::HEDGE_AFTER_DEFAULT;
use keelfs_proto::wire::{self, change};
use keelfs_proto::{BlockId, InodeId, NodeId, SessionId, level};

use crate::config::Attribute;
use crate::types::*;

/// A value that arrives as the message `W`.
pub(crate) trait FromWire<W> {
    fn from_wire(message: W) -> Self;
}

/// A value that is sent as the message `W`.
pub(crate) trait ToWire<W> {
    fn into_wire(self) -> W;
}

impl<W, T: FromWire<W>> FromWire<Vec<W>> for Vec<T> {
    fn from_wire(messages: Vec<W>) -> Vec<T> {
        messages.into_iter().map(T::from_wire).collect()
    }
}

impl<W, T: ToWire<W>> ToWire<Vec<W>> for Vec<T> {
    fn into_wire(self) -> Vec<W> {
        self.into_iter().map(T::into_wire).collect()
    }
}

impl<W, T: ToWire<W>> ToWire<Option<W>> for Option<T> {
    fn into_wire(self) -> Option<W> {
        self.map(T::into_wire)
    }
}

/// Converts a field that the NameNode always sets, and that protobuf still makes optional.
pub(super) fn required<W: Default, T: FromWire<W>>(message: Option<W>) -> T {
    T::from_wire(message.unwrap_or_default())
}

/// Converts an enum whose variants have the same names on both sides, in either direction.
macro_rules! same_variants {
    ($ours:ident = $theirs:ident: $($variant:ident),*) => {
        impl ToWire<i32> for $ours {
            fn into_wire(self) -> i32 {
                match self { $($ours::$variant => wire::$theirs::$variant.into(),)* }
            }
        }
    };
    (both $ours:ident = $theirs:ident: $($variant:ident),*) => {
        same_variants!($ours = $theirs: $($variant),*);
        impl FromWire<wire::$theirs> for $ours {
            fn from_wire(message: wire::$theirs) -> $ours {
                match message { $(wire::$theirs::$variant => $ours::$variant,)* }
            }
        }
    };
}

same_variants!(OpenMode = OpenMode: Write, Lease, Reference);
same_variants!(RenameMode = RenameMode: NoReplace, Replace, Exchange, Into);
same_variants!(DeleteMode = DeleteMode: File, EmptyDirectory, FileOrEmptyDirectory, Tree);
same_variants!(both LockMode = LockMode: Unlocked, Shared, Exclusive);
same_variants!(
    both FileKind = Kind: File, Directory, Symlink, Fifo, Socket, CharacterDevice, BlockDevice
);

// ---- Answers ----

impl FromWire<u32> for NodeId {
    fn from_wire(id: u32) -> NodeId {
        NodeId(id)
    }
}

pub(super) fn session_id(id: u64) -> Option<SessionId> {
    (id != 0).then_some(SessionId(id))
}

impl FromWire<wire::Status> for InodeStatus {
    fn from_wire(status: wire::Status) -> InodeStatus {
        InodeStatus {
            inode: InodeId(status.inode),
            kind: FileKind::from_wire(status.kind()),
            length: status.length,
            mode: status.mode,
            acl: status.acl.map(StoredAcl),
            owner: status.owner,
            group: status.group,
            links: status.links,
            modified: Timestamp(status.modified),
            accessed: Timestamp(status.accessed),
            changed: Timestamp(status.changed),
            replication: status.replication,
            block_size: status.block_size,
            block_rounding: status.block_rounding,
            entries: status.entries,
            symlink: status.symlink,
            device: status.device,
            lease: match (status.leased, status.recovering) {
                (_, true) => LeaseState::Recovering,
                (true, false) => LeaseState::Held,
                (false, false) => LeaseState::Free,
            },
            overwrites: status.overwrites,
            extents: status.extents,
            stored: status.stored,
            has_xattrs: status.has_xattrs,
            is_snapshot_root: status.is_snapshot_root,
            as_of: status.as_of,
        }
    }
}

/// An empty regular file, whose numbers are all 0.
impl Default for InodeStatus {
    fn default() -> InodeStatus {
        InodeStatus::from_wire(wire::Status::default())
    }
}

impl FromWire<wire::Listing> for Listing {
    fn from_wire(wire::Listing { entries, more, directory, parent }: wire::Listing) -> Listing {
        let entry = |wire::Entry { name, status }| ListedEntry { name, status: required(status) };
        let entries = entries.into_iter().map(entry).collect();
        Listing { entries, more, directory: InodeId(directory), parent: InodeId(parent) }
    }
}

impl FromWire<wire::Changed> for Changed {
    fn from_wire(wire::Changed { inodes, cloned, .. }: wire::Changed) -> Changed {
        let touched = |wire::ChangedInode { status, length_before, overwrites_before }| {
            Some(ChangedInode {
                status: InodeStatus::from_wire(status?),
                length_before,
                overwrites_before,
            })
        };
        Changed { inodes: inodes.into_iter().filter_map(touched).collect(), cloned }
    }
}

impl FromWire<wire::Extent> for Extent {
    fn from_wire(wire::Extent { offset, length, block, block_offset }: wire::Extent) -> Extent {
        Extent { offset, length, block: BlockId(block), block_offset }
    }
}

impl FromWire<wire::LocatedExtent> for LocatedExtent {
    fn from_wire(located: wire::LocatedExtent) -> LocatedExtent {
        LocatedExtent {
            extent: required(located.extent),
            grant: located.grant,
            nodes: Vec::from_wire(located.nodes),
            fallback_nodes: Vec::from_wire(located.fallback_nodes),
            replication: located.replication,
        }
    }
}

impl FromWire<wire::DataNodeInfo> for DataNodeInfo {
    fn from_wire(
        wire::DataNodeInfo { id, name, address, host, location }: wire::DataNodeInfo,
    ) -> DataNodeInfo {
        DataNodeInfo { id: NodeId(id), name, address, host, location }
    }
}

impl FromWire<wire::Layout> for Layout {
    fn from_wire(layout: wire::Layout) -> Layout {
        Layout {
            status: required(layout.status),
            extents: Vec::from_wire(layout.extents),
            end: layout.end,
            tail: layout.tail.map(LocatedExtent::from_wire),
            nodes: Vec::from_wire(layout.nodes),
        }
    }
}

impl FromWire<wire::Allocation> for Allocation {
    fn from_wire(allocation: wire::Allocation) -> Allocation {
        Allocation {
            block: BlockId(allocation.block),
            generation: allocation.generation,
            pipeline: Vec::from_wire(allocation.pipeline),
            grant: allocation.grant,
            replication: allocation.replication,
        }
    }
}

/// `asker` is the session that the query named.
pub(super) fn stream_state(state: wire::StreamState, asker: Option<SessionId>) -> StreamState {
    StreamState {
        status: required(state.status),
        lease_holder: asker.filter(|_| state.held),
        open: state.open.map(Allocation::from_wire),
        committed: state.committed,
        last: state.last.map(Extent::from_wire),
    }
}

impl FromWire<wire::OpenFile> for OpenFile {
    fn from_wire(wire::OpenFile { inode, path, session, user }: wire::OpenFile) -> OpenFile {
        OpenFile { inode: InodeId(inode), path, session: session_id(session), user }
    }
}

impl FromWire<wire::Defaults> for Defaults {
    fn from_wire(defaults: wire::Defaults) -> Defaults {
        let if_set = |ms: u64| (ms > 0).then(|| Duration::from_millis(ms));
        // A leader of the first release sends 0 for `replica_target`, `hedge_after` and `level`.
        Defaults {
            block_size: defaults.block_size,
            replication: defaults.replication,
            replication_min: defaults.replication_min,
            replica_target: match defaults.replica_target {
                0 => defaults.replication,
                target => target,
            },
            io_timeout: Duration::from_millis(defaults.io_timeout_ms),
            session_timeout: Duration::from_millis(defaults.session_timeout_ms),
            hedge_after: if_set(defaults.hedge_after_ms).unwrap_or(HEDGE_AFTER_DEFAULT),
            trash_lifetime: if_set(defaults.trash_lifetime_ms),
            level: defaults.level.max(level::FIRST),
            namespace: defaults.namespace,
            user: defaults.user,
            groups: defaults.groups,
            admin: defaults.admin,
        }
    }
}

impl FromWire<wire::Clocks> for Clocks {
    fn from_wire(wire::Clocks { time, uptime_ms }: wire::Clocks) -> Clocks {
        Clocks { time: Timestamp(time).into(), uptime: Duration::from_millis(uptime_ms) }
    }
}

impl FromWire<wire::Space> for Space {
    fn from_wire(wire::Space { capacity, used, available }: wire::Space) -> Space {
        Space { capacity, used, available }
    }
}

impl FromWire<wire::Summary> for Summary {
    fn from_wire(summary: wire::Summary) -> Summary {
        let wire::Summary { length, files, directories, space_consumed } = summary;
        Summary { length, files, directories, space_consumed }
    }
}

impl FromWire<wire::Quota> for Quota {
    fn from_wire(quota: wire::Quota) -> Quota {
        let wire::Quota { names_max, space_max, names, space, snapshot_space, .. } = quota;
        Quota { names_max, space_max, names, space, snapshot_space }
    }
}

impl FromWire<wire::TreeSize> for TreeSize {
    fn from_wire(wire::TreeSize { length, names, space, denied }: wire::TreeSize) -> TreeSize {
        TreeSize { length, names, space, denied }
    }
}

impl FromWire<wire::UsageListing> for UsageListing {
    fn from_wire(listing: wire::UsageListing) -> UsageListing {
        let entry = |wire::UsageEntry { name, status, size }| UsageEntry {
            name,
            status: required(status),
            size: required(size),
        };
        let headroom = |wire::Headroom { path, of_names, left, limit }| Headroom {
            path,
            of_names,
            left,
            limit,
        };
        UsageListing {
            entries: listing.entries.into_iter().map(entry).collect(),
            next: Some(listing.next).filter(|name| !name.is_empty()),
            size: required(listing.size),
            headroom: listing.headroom.into_iter().map(headroom).collect(),
            sorted_by_space: listing.sorted_by_space,
        }
    }
}

impl FromWire<wire::LockState> for LockState {
    fn from_wire(wire::LockState { conflict, holds, status }: wire::LockState) -> LockState {
        let conflict = conflict.map(|lock| Lock {
            session: SessionId(lock.session),
            owner: lock.owner,
            flock: lock.flock,
            mode: LockMode::from_wire(lock.mode()),
            range: lock.start..lock.end,
            pid: lock.pid,
        });
        LockState { conflict, holds, status: status.map(InodeStatus::from_wire) }
    }
}

impl FromWire<wire::Rewrite> for Rewrite {
    fn from_wire(rewrite: wire::Rewrite) -> Rewrite {
        let piece = |wire::Piece { block, block_offset, length, continues, references }| {
            RewritePiece { block: BlockId(block), block_offset, length, continues, references }
        };
        let reference =
            |wire::Reference { inode, offset, length, block_offset, version }| PieceReference {
                owner: ExtentOwner {
                    inode: InodeId(inode),
                    version: (version != 0).then_some(version),
                },
                offset,
                length,
                block_offset,
            };
        Rewrite {
            replication: rewrite.replication,
            pieces: rewrite.pieces.into_iter().map(piece).collect(),
            references: rewrite.references.into_iter().map(reference).collect(),
            blocks: Vec::from_wire(rewrite.blocks),
            nodes: Vec::from_wire(rewrite.nodes),
        }
    }
}

// ---- Requests ----

impl ToWire<u32> for NodeId {
    fn into_wire(self) -> u32 {
        self.0
    }
}

pub(super) fn session_or_zero(session: Option<SessionId>) -> u64 {
    session.map_or(0, |session| session.0)
}

impl ToWire<wire::Target> for Target {
    fn into_wire(self) -> wire::Target {
        let opened_in = match self.opened {
            Opened::No => None,
            Opened::Unheld => Some(0),
            Opened::HeldBy(session) => Some(session.0),
        };
        let base = self.base.map_or(0, |base| base.0);
        wire::Target { base, path: self.path, follow: self.follow, opened_in }
    }
}

/// A target as a field of a request.
pub(super) fn field(target: Target) -> Option<wire::Target> {
    Some(target.into_wire())
}

impl ToWire<wire::Extent> for Extent {
    fn into_wire(self) -> wire::Extent {
        let Extent { offset, length, block, block_offset } = self;
        wire::Extent { offset, length, block: block.0, block_offset }
    }
}

impl ToWire<wire::Move> for ExtentMove {
    fn into_wire(self) -> wire::Move {
        let ExtentMove { from, block, block_offset } = self;
        wire::Move { from: Some(from.into_wire()), block: block.0, block_offset }
    }
}

impl ToWire<wire::Ownership> for Ownership {
    fn into_wire(self) -> wire::Ownership {
        wire::Ownership { owner: self.owner, group: self.group }
    }
}

impl ToWire<wire::NewFileName> for NewFileName {
    fn into_wire(self) -> wire::NewFileName {
        wire::NewFileName {
            target: field(self.target),
            overwrite: self.overwrite,
            parents: self.parents.is_some(),
            parent_mode: self.parents.map(|mode| mode.masked),
            unmasked_parent_mode: self.parents.and_then(|mode| mode.unmasked),
        }
    }
}

impl ToWire<wire::Create> for Create {
    fn into_wire(self) -> wire::Create {
        wire::Create {
            naming: Some(self.naming.into_wire()),
            unnamed: self.unnamed,
            mode: self.mode.masked,
            unmasked_mode: self.mode.unmasked,
            ownership: self.ownership.into_wire(),
            replication: self.replication.unwrap_or(0),
            block_size: self.block_size.unwrap_or(0),
            block_rounding: self.block_rounding,
            session: session_or_zero(self.session),
            open_mode: self.open_mode.map_or(wire::OpenMode::None.into(), OpenMode::into_wire),
            extents: self.extents.into_wire(),
        }
    }
}

impl ToWire<wire::Rename> for Rename {
    fn into_wire(self) -> wire::Rename {
        wire::Rename {
            from: field(self.from),
            to: field(self.to),
            mode: self.mode.into_wire(),
            reference_in: session_or_zero(self.reference_in),
            to_trash: self.to_trash,
            checks_moved_directory: self.checks_moved_directory,
        }
    }
}

/// The message has no target, which a commit does not need.
impl ToWire<wire::SetAttrs> for AttributeChanges {
    fn into_wire(self) -> wire::SetAttrs {
        wire::SetAttrs {
            target: None,
            mode: self.mode,
            acl: self.acl.map(Into::into),
            owner: self.owner,
            group: self.group,
            modified: self.modified.map(|time| time.0),
            accessed: self.accessed.map(|time| time.0),
        }
    }
}

pub(super) fn allocate(session: SessionId, request: Allocate) -> wire::Allocate {
    wire::Allocate {
        session: session.0,
        inode: request.file.map_or(0, |file| file.0),
        replication: request.replication.unwrap_or(0),
        excluded: request.excluded.into_wire(),
        favoured: request.favoured,
        distance_min: match request.distance_min {
            WriterDistance::Any => 0,
            WriterDistance::OtherHost => 1,
            WriterDistance::OtherRack => 2,
        },
    }
}

pub(super) fn commit(session: SessionId, commit: Commit) -> wire::Commit {
    let seal = |Seal { block, length, holders }| wire::Seal {
        block: block.0,
        length,
        holders: holders.into_wire(),
    };
    let close = |(inode, mode): (InodeId, OpenMode)| wire::CloseFile {
        inode: inode.0,
        open_mode: mode.into_wire(),
    };
    let message = wire::Commit {
        session: session.0,
        seals: commit.seals.into_iter().map(seal).collect(),
        releases: commit.releases.into_iter().map(|block| block.0).collect(),
        closes: commit.closes.into_iter().map(close).collect(),
        ..wire::Commit::default()
    };
    let Some(file) = commit.file else { return message };
    wire::Commit {
        inode: file.inode.0,
        open_mode: file.open_mode.into_wire(),
        extents: file.extents.into_wire(),
        append: file.append,
        attrs: file.attributes.into_wire(),
        publish: file.publish.into_wire(),
        close: file.close,
        ..message
    }
}

pub(super) fn set_lock(target: Target, lock: Lock) -> wire::SetLock {
    let Lock { session, owner, flock, mode, range, pid } = lock;
    let (session, mode, start, end) = (session.0, mode.into_wire(), range.start, range.end);
    let lock = wire::Lock { session, owner, flock, mode, start, end, pid };
    wire::SetLock { target: field(target), lock: Some(lock) }
}

/// Asks `attribute` about the inodes from which a change's targets start. It is not asked about a
/// change that only keeps a session's books.
pub(super) fn attribution(
    change: &change::Body,
    attribute: &Attribute,
) -> Option<wire::Attribution> {
    use change::Body;
    let base =
        |target: &Option<wire::Target>| InodeId(target.as_ref().map_or(0, |target| target.base));
    let one = |target| [base(target), InodeId(0)];
    let mut inodes = match change {
        Body::Commit(op) if op.inode != 0 => [InodeId(op.inode), InodeId(0)],
        Body::Create(op) => one(&op.naming.as_ref()?.target),
        Body::Mkdir(op) => one(&op.target),
        Body::Open(op) => one(&op.target),
        Body::Delete(op) => one(&op.target),
        Body::Symlink(op) => one(&op.target),
        Body::MakeSpecial(op) => one(&op.target),
        Body::SetAttrs(op) => one(&op.target),
        Body::SetXattr(op) => one(&op.target),
        Body::Truncate(op) => one(&op.target),
        Body::Punch(op) => one(&op.target),
        Body::Rename(op) => [base(&op.from), base(&op.to)],
        Body::Link(op) => [base(&op.existing), base(&op.target)],
        Body::CloneRange(op) => [base(&op.from), base(&op.to)],
        _ => return None,
    };
    // Sorting puts the zeros, which name no inode, first.
    inodes.sort_unstable();
    let Attribution { callers, paths } =
        attribute(&inodes[inodes.partition_point(|inode| inode.0 == 0)..])?;
    let paths = paths.into_iter().map(|(inode, path)| (inode.0, path)).collect();
    Some(wire::Attribution { callers, paths, queued: Vec::new() })
}
