//! Typed ids. The NameNode counts inodes, blocks, sessions and DataNodes up from 1, and never
//! reuses an id. Messages carry the bare numbers, and only there does 0 mean "none".

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($number:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $number);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// A file, directory or symbolic link.
    InodeId(u64)
}
id! {
    /// A block. Byte `n` of a block has one value for ever, on every replica that is long enough.
    BlockId(u64)
}
id! {
    /// The generation of an open block's writer. Lease recovery fences the block with a higher
    /// generation, after which its DataNodes refuse writers of lower ones.
    Generation(u64)
}
id! {
    /// A writer's session.
    SessionId(u64)
}
id! {
    /// A DataNode.
    NodeId(u32)
}

impl InodeId {
    /// The root directory, which has the number that FUSE expects.
    pub const ROOT: InodeId = InodeId(1);
    /// The highest number of an inode outside snapshots. An inode in a snapshot has the number of
    /// the inode that it was, and in the 20 bits above that, the *slot* of its snapshot.
    pub const LIVE_MAX: InodeId = InodeId((1 << Self::LIVE_BITS) - 1);
    /// The highest slot. With it, a number still fits into Java's `long`.
    pub const SLOT_MAX: u64 = (1 << 20) - 1;
    const LIVE_BITS: u32 = 43;

    /// Whether the inode is in a snapshot, or is a `.snapshot` directory that lists them.
    pub fn is_in_snapshot(self) -> bool {
        self > Self::LIVE_MAX
    }

    /// The slot of the inode's snapshot, or 0 if it is in none.
    pub fn slot(self) -> u64 {
        self.0 >> Self::LIVE_BITS
    }

    /// The same inode in the snapshot of another slot.
    #[must_use]
    pub fn in_slot(self, slot: u64) -> InodeId {
        InodeId(slot << Self::LIVE_BITS | self.live().0)
    }

    /// The number that the inode has outside snapshots, or had.
    #[must_use]
    pub fn live(self) -> InodeId {
        InodeId(self.0 & Self::LIVE_MAX.0)
    }
}
