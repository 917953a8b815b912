//! The typed calls that change the namespace. Each is one edit.

use bytes::Bytes;
use keelfs_proto::wire::change::Body;
use keelfs_proto::wire::{self, Empty};
use keelfs_proto::{BlockId, InodeId, NodeId, Result, SessionId};

use super::channel::{ChangeReply, NameNodeChannel, NameNodeClient};
use super::convert::{self, FromWire, ToWire, field};
use crate::types::*;

/// Names.
impl<C: NameNodeChannel> NameNodeClient<C> {
    /// Makes a directory. With `parents`, it also makes missing ones on the way, and accepts a
    /// directory that exists.
    pub async fn mkdir<R: ChangeReply>(
        &self,
        name: Target,
        mode: CreationMode,
        parents: bool,
        ownership: Option<Ownership>,
    ) -> Result<R, C::Error> {
        let (target, ownership) = (field(name), ownership.into_wire());
        let CreationMode { masked: mode, unmasked: unmasked_mode } = mode;
        self.change_for(Body::Mkdir(wire::Mkdir {
            target,
            mode,
            unmasked_mode,
            parents,
            ownership,
            lease_in: 0,
        }))
        .await
    }

    /// Makes a regular file.
    pub async fn create<R: ChangeReply>(&self, file: Create) -> Result<R, C::Error> {
        self.change_for(Body::Create(file.into_wire())).await
    }

    /// Makes a regular file whose lease `session` holds, and returns its status.
    pub async fn create_leased(
        &self,
        session: SessionId,
        file: Create,
    ) -> Result<InodeStatus, C::Error> {
        let file = Create { session: Some(session), open_mode: Some(OpenMode::Lease), ..file };
        self.change(Body::Create(file.into_wire())).await.map(InodeStatus::from_wire)
    }

    /// Makes a symbolic link to `points_to`, which need not exist.
    pub async fn symlink<R: ChangeReply>(
        &self,
        name: Target,
        points_to: Bytes,
        ownership: Option<Ownership>,
    ) -> Result<R, C::Error> {
        let (target, ownership) = (field(name), ownership.into_wire());
        self.change_for(Body::Symlink(wire::Symlink { target, points_to, ownership })).await
    }

    /// Makes a FIFO, a socket, or for an administrator the device of the number `device`.
    pub async fn make_special<R: ChangeReply>(
        &self,
        name: Target,
        kind: FileKind,
        device: u32,
        mode: CreationMode,
        ownership: Option<Ownership>,
    ) -> Result<R, C::Error> {
        let special = wire::MakeSpecial {
            target: field(name),
            kind: kind.into_wire(),
            device,
            mode: mode.masked,
            unmasked_mode: mode.unmasked,
            ownership: ownership.into_wire(),
        };
        self.change_for(Body::MakeSpecial(special)).await
    }

    /// Gives the file `existing` a further name.
    pub async fn link<R: ChangeReply>(
        &self,
        existing: Target,
        name: Target,
    ) -> Result<R, C::Error> {
        self.change_for(Body::Link(wire::Link { existing: field(existing), target: field(name) }))
            .await
    }

    /// Moves a name.
    pub async fn rename<R: ChangeReply>(&self, rename: Rename) -> Result<R, C::Error> {
        self.change_for(Body::Rename(rename.into_wire())).await
    }

    /// Removes a name. If that was a file's last, the session `reference_in` gets an
    /// [open reference](OpenMode::Reference) to the file.
    pub async fn delete<R: ChangeReply>(
        &self,
        name: Target,
        mode: DeleteMode,
        reference_in: Option<SessionId>,
    ) -> Result<R, C::Error> {
        let (mode, reference_in) = (mode.into_wire(), convert::session_or_zero(reference_in));
        self.change_for(Body::Delete(wire::Delete { target: field(name), mode, reference_in }))
            .await
    }
}

/// Attributes.
impl<C: NameNodeChannel> NameNodeClient<C> {
    /// Changes the mode, ACL, owner, group or times.
    pub async fn set_attributes<R: ChangeReply>(
        &self,
        target: Target,
        changes: AttributeChanges,
    ) -> Result<R, C::Error> {
        self.change_for(Body::SetAttrs(wire::SetAttrs {
            target: field(target),
            ..changes.into_wire()
        }))
        .await
    }

    /// Sets or removes an extended attribute.
    pub async fn change_xattr<R: ChangeReply>(
        &self,
        target: Target,
        XattrChange { name, value, exists }: XattrChange,
    ) -> Result<R, C::Error> {
        self.change_for(Body::SetXattr(wire::SetXattr {
            target: field(target),
            name,
            value,
            exists,
        }))
        .await
    }

    /// Changes the limits of a directory. For administrators.
    pub async fn set_quota(&self, directory: Target, limits: QuotaLimits) -> Result<(), C::Error> {
        let [names, space] =
            [limits.names, limits.space].map(|limit| limit.map(|most| wire::Limit { most }));
        self.change(Body::SetQuota(wire::SetQuota { target: field(directory), names, space })).await
    }

    /// Sets how many copies a file has. The cluster makes or trims them in the background.
    pub async fn set_replication(&self, file: Target, replication: u32) -> Result<(), C::Error> {
        self.change(Body::SetReplication(wire::SetReplication { target: field(file), replication }))
            .await
    }
}

/// Changes to a file's extents that move no bytes.
impl<C: NameNodeChannel> NameNodeClient<C> {
    /// Sets a file's length. Bytes past the old end are a hole.
    pub async fn truncate<R: ChangeReply>(&self, file: Target, length: u64) -> Result<R, C::Error> {
        self.change_for(Body::Truncate(wire::Truncate {
            target: field(file),
            length,
            shortens: false,
        }))
        .await
    }

    /// Like [`NameNodeClient::truncate`], but refuses to make the file longer.
    pub async fn shorten(&self, file: Target, length: u64) -> Result<(), C::Error> {
        self.change(Body::Truncate(wire::Truncate { target: field(file), length, shortens: true }))
            .await
    }

    /// Makes `length` bytes at `offset` a hole, and the file at least `length_min` bytes long.
    pub async fn punch_hole<R: ChangeReply>(
        &self,
        file: Target,
        offset: u64,
        length: u64,
        length_min: u64,
    ) -> Result<R, C::Error> {
        self.change_for(Body::Punch(wire::Punch {
            target: field(file),
            offset,
            length,
            length_min,
        }))
        .await
    }

    /// Makes `length` bytes at an offset of one file share the bytes at an offset of another. It
    /// stops early at the source's end, or at the limit of extents in one change.
    pub async fn clone_range(
        &self,
        (from, from_offset): (Target, u64),
        (to, to_offset): (Target, u64),
        length: u64,
    ) -> Result<Changed, C::Error> {
        let clone =
            wire::CloneRange { from: field(from), from_offset, to: field(to), to_offset, length };
        self.change_for(Body::CloneRange(clone)).await
    }

    /// Appends the `sources` to `file` and removes them.
    pub async fn concat(&self, file: Target, sources: Vec<Target>) -> Result<(), C::Error> {
        self.change(Body::Concat(wire::Concat {
            target: field(file),
            sources: sources.into_wire(),
        }))
        .await
    }
}

/// Sessions, and what they hold. The owner of a [`Session`](crate::Session) makes these calls
/// through [`Session::namenode`](crate::Session::namenode).
impl<C: NameNodeChannel> NameNodeClient<C> {
    pub(crate) async fn open_session(&self) -> Result<SessionId, C::Error> {
        Ok(SessionId(self.change::<wire::Session>(Body::OpenSession(Empty {})).await?.id))
    }

    /// Opens the caller's session of this name, unless it is open. It lasts as Hadoop's leases do.
    pub async fn open_named_session(&self, name: Bytes) -> Result<SessionId, C::Error> {
        Ok(SessionId(self.change::<wire::Session>(Body::OpenNamedSession(name)).await?.id))
    }

    /// Ends a session, and with it all that the session holds.
    pub async fn close_session(&self, session: SessionId) -> Result<(), C::Error> {
        self.change(Body::CloseSession(session.0)).await
    }

    /// Has a session hold a file.
    pub async fn open(
        &self,
        session: SessionId,
        file: Target,
        mode: OpenMode,
    ) -> Result<InodeStatus, C::Error> {
        let open =
            wire::Open { target: field(file), session: session.0, open_mode: mode.into_wire() };
        self.change(Body::Open(open)).await.map(InodeStatus::from_wire)
    }

    /// Makes an open block, which the session holds until it releases the block.
    pub async fn allocate(
        &self,
        session: SessionId,
        request: Allocate,
    ) -> Result<Allocation, C::Error> {
        self.change(Body::Allocate(convert::allocate(session, request)))
            .await
            .map(Allocation::from_wire)
    }

    /// Says on which nodes an open block goes on. Each must have every acknowledged byte.
    pub async fn reroute(
        &self,
        session: SessionId,
        block: BlockId,
        pipeline: Vec<NodeId>,
    ) -> Result<(), C::Error> {
        let reroute =
            wire::Reroute { session: session.0, block: block.0, pipeline: pipeline.into_wire() };
        self.change(Body::Reroute(reroute)).await
    }

    /// Puts synced bytes into a file, seals and releases blocks, and closes files.
    pub async fn commit<R: ChangeReply>(
        &self,
        session: SessionId,
        commit: Commit,
    ) -> Result<R, C::Error> {
        self.change_for(Body::Commit(convert::commit(session, commit))).await
    }

    /// Gives up a lease without a commit. Lease recovery adds the flushed bytes to the file.
    pub async fn abandon(&self, session: SessionId, file: InodeId) -> Result<(), C::Error> {
        self.change(Body::Abandon(wire::Abandon { session: session.0, inode: file.0 })).await
    }

    /// Takes a file's lease from its writer, as if that had died. It does not wait for lease
    /// recovery to end.
    pub async fn recover_lease(&self, file: Target) -> Result<InodeStatus, C::Error> {
        self.change(Body::RecoverLease(file.into_wire())).await.map(InodeStatus::from_wire)
    }

    /// Points ranges of a file at copies in blocks that the session holds. The file's times do not
    /// change.
    pub async fn relocate(
        &self,
        session: SessionId,
        file: ExtentOwner,
        moves: Vec<ExtentMove>,
    ) -> Result<(), C::Error> {
        let relocate = wire::Relocate {
            session: session.0,
            inode: file.inode.0,
            version: file.version.unwrap_or(0),
            moves: moves.into_wire(),
            replication: 0,
        };
        self.change(Body::Relocate(relocate)).await
    }

    /// Replaces what the lock's owner has in its range, unless another lock is in the way. It never
    /// waits.
    pub async fn set_lock(&self, file: Target, lock: Lock) -> Result<LockState, C::Error> {
        self.change(Body::SetLock(convert::set_lock(file, lock))).await.map(LockState::from_wire)
    }
}
