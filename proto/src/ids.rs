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
}
