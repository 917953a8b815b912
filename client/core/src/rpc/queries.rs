//! The typed queries: calls that change nothing.

use bytes::Bytes;
use keelfs_proto::wire::query::Body;
use keelfs_proto::wire::{self, Empty};
use keelfs_proto::{InodeId, NodeId, Result, SessionId};

use super::channel::{NameNodeChannel, NameNodeClient};
use super::convert::{self, FromWire, ToWire, field};
use crate::types::*;

/// Names and attributes.
impl<C: NameNodeChannel> NameNodeClient<C> {
    /// The status of an inode. Its length leaves out what a streaming writer has only flushed.
    pub async fn stat(&self, target: Target) -> Result<InodeStatus, C::Error> {
        self.query(Body::Stat(target.into_wire())).await.map(InodeStatus::from_wire)
    }

    /// The status of an inode, if the caller has all of `rights` to it: 4 to read, 2 to write, and
    /// 1 to run or enter.
    pub async fn check_access(&self, target: Target, rights: u32) -> Result<InodeStatus, C::Error> {
        let access = wire::Access { target: field(target), wanted: rights };
        self.query(Body::Access(access)).await.map(InodeStatus::from_wire)
    }

    /// The entries of a directory that follow the name `after`, which is empty for the first page.
    /// Without a `limit`, the page is as long as the NameNode allows.
    pub async fn list(
        &self,
        directory: Target,
        after: Bytes,
        limit: Option<u32>,
    ) -> Result<Listing, C::Error> {
        let list = wire::List { target: field(directory), after, limit: limit.unwrap_or(0) };
        self.query(Body::List(list)).await.map(Listing::from_wire)
    }

    /// Every entry of a directory, each as `convert` makes it. A name that is there throughout
    /// appears once.
    pub async fn list_all<T>(
        &self,
        mut directory: Target,
        convert: fn(ListedEntry) -> T,
    ) -> Result<Vec<T>, C::Error> {
        let (mut all, mut after) = (Vec::new(), Bytes::new());
        loop {
            let page = self.list(directory, after, None).await?;
            let last = page.entries.last().filter(|_| page.more).map(|last| last.name.clone());
            all.extend(page.entries.into_iter().map(convert));
            let Some(last) = last else { return Ok(all) };
            // By inode, so that a rename cannot mix the pages of two directories.
            (directory, after) = (Target::inode(page.directory), last);
        }
    }

    /// The value of an extended attribute. `name` must not be empty.
    pub async fn xattr(&self, target: Target, name: Bytes) -> Result<Bytes, C::Error> {
        let get = wire::GetXattrs { target: field(target), name };
        Ok(self.query::<wire::Xattrs>(Body::GetXattrs(get)).await?.value)
    }

    /// The names of the extended attributes that the caller may see, in byte order.
    pub async fn xattr_names(&self, target: Target) -> Result<Vec<Bytes>, C::Error> {
        let get = wire::GetXattrs { target: field(target), name: Bytes::new() };
        Ok(self.query::<wire::Xattrs>(Body::GetXattrs(get)).await?.names)
    }

    /// The totals of a tree.
    pub async fn summary(&self, tree: Target) -> Result<Summary, C::Error> {
        self.walk(Body::Summarize(tree.into_wire())).await.map(Summary::from_wire)
    }

    /// The limits of a directory, and what counts against them.
    pub async fn quota(&self, directory: Target) -> Result<Quota, C::Error> {
        self.walk(Body::Quota(directory.into_wire())).await.map(Quota::from_wire)
    }

    /// Up to `limit` entries of a directory, with their sizes.
    pub async fn list_usage(
        &self,
        directory: Target,
        order: UsageOrder,
        limit: u32,
    ) -> Result<UsageListing, C::Error> {
        let (start, by_size, skip) = match order {
            UsageOrder::ByName(start) => (start, false, 0),
            UsageOrder::BySize(skip) => (Bytes::new(), true, skip),
        };
        let list = wire::ListUsage {
            target: field(directory),
            start,
            by_size,
            skip,
            limit,
            quotas_only: false,
        };
        self.walk(Body::ListUsage(list)).await.map(UsageListing::from_wire)
    }

    /// The headroom under the quotas of a directory and its ancestors, in a listing without entries.
    /// The NameNode walks no tree for this, so it leaves out the limits and totals that it could
    /// show only after checking the permissions of every subdirectory.
    pub async fn quota_headroom(&self, directory: Target) -> Result<UsageListing, C::Error> {
        let list =
            wire::ListUsage { target: field(directory), quotas_only: true, ..Default::default() };
        self.query(Body::ListUsage(list)).await.map(UsageListing::from_wire)
    }
}

/// Blocks and DataNodes.
impl<C: NameNodeChannel> NameNodeClient<C> {
    /// A page of a file's extents from `offset` on. With `until`, the page holds only a few extents
    /// that start there or later.
    pub async fn locate(
        &self,
        file: Target,
        offset: u64,
        until: Option<u64>,
    ) -> Result<Layout, C::Error> {
        let until = until.map_or(0, |until| until.max(1));
        let locate = wire::Locate { target: field(file), offset, until };
        self.query(Body::Locate(locate)).await.map(Layout::from_wire)
    }

    /// Up to `count` DataNodes that answer, the best for this caller first. With `for_writing`, only
    /// those that could take a new block are offered.
    pub async fn suggest_nodes(
        &self,
        count: u32,
        excluded: Vec<NodeId>,
        for_writing: bool,
    ) -> Result<Vec<DataNodeInfo>, C::Error> {
        let ask = wire::Suggest {
            count,
            excluded: excluded.into_wire(),
            for_writing,
            current: Vec::new(),
        };
        Ok(Vec::from_wire(self.query::<wire::Allocation>(Body::Suggest(ask)).await?.pipeline))
    }

    /// The nodes of a block's pipeline that are silent or slow, if its writer can do without them.
    pub async fn slow_nodes(&self, block: &Allocation) -> Result<Vec<NodeId>, C::Error> {
        let current = block.pipeline.iter().map(|node| node.id.0).collect();
        let ask = wire::Suggest { count: block.replication, current, ..wire::Suggest::default() };
        Ok(Vec::from_wire(self.query::<wire::Allocation>(Body::Suggest(ask)).await?.slow_nodes))
    }

    /// Whether every block has, as its target, the highest replication that its files ask for.
    pub async fn is_replication_settled(&self) -> Result<bool, C::Error> {
        Ok(self.query::<wire::Replication>(Body::Replication(Empty {})).await?.settled)
    }
}

/// Sessions, and what they hold.
impl<C: NameNodeChannel> NameNodeClient<C> {
    /// Where a file stands for a writer, which may have lost its session.
    pub async fn stream_state(
        &self,
        session: Option<SessionId>,
        of: StreamOf,
    ) -> Result<StreamState, C::Error> {
        let (block, target) = match of {
            StreamOf::File(target) => (0, field(target)),
            StreamOf::Block(block) => (block.0, None),
        };
        let ask =
            wire::GetStreamState { session: convert::session_or_zero(session), block, target };
        Ok(convert::stream_state(self.query(Body::Stream(ask)).await?, session))
    }

    /// What [`NameNodeClient::set_lock`] would answer.
    pub async fn test_lock(&self, file: Target, lock: Lock) -> Result<LockState, C::Error> {
        self.query(Body::TestLock(convert::set_lock(file, lock))).await.map(LockState::from_wire)
    }

    /// For administrators: a page of the files in a tree that are open for writing, by inode, and
    /// whether more follow. With `holding_up_drains`, only files are listed whose open block is on
    /// a DataNode that is being decommissioned.
    pub async fn list_open_files(
        &self,
        tree: Target,
        after: Option<InodeId>,
        holding_up_drains: bool,
    ) -> Result<(Vec<OpenFile>, bool), C::Error> {
        let after = after.map_or(0, |inode| inode.0);
        let list = wire::ListOpenFiles { target: field(tree), after, holding_up_drains };
        let wire::OpenFiles { files, more } = self.query(Body::ListOpenFiles(list)).await?;
        Ok((Vec::from_wire(files), more))
    }
}

/// The cluster as a whole.
impl<C: NameNodeChannel> NameNodeClient<C> {
    /// The cluster's settings as they are now, and whom the token names.
    pub async fn defaults(&self) -> Result<Defaults, C::Error> {
        self.query(Body::Defaults(Empty {})).await.map(Defaults::from_wire)
    }

    /// The space on the live DataNodes.
    pub async fn space(&self) -> Result<Space, C::Error> {
        self.query(Body::Space(Empty {})).await.map(Space::from_wire)
    }

    /// The leader's time of day, and the cluster's uptime.
    pub async fn clocks(&self) -> Result<Clocks, C::Error> {
        self.query(Body::Clocks(Empty {})).await.map(Clocks::from_wire)
    }
}
