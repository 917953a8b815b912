//! Making one-block files by the calls that a writer makes, with no bytes behind them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;

use anyhow::Result;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::Client;
use keelfs_client_core::{
    Allocate, Allocation, Commit, Create, CreationMode, Extent, NewFileName, Seal, Target,
};

use super::fleet::{Fleet, block_length};

pub(super) const DIRECTORY_FILES: u64 = 1000;
/// So many files of one directory are made together.
pub(super) const BATCH: u64 = 250;
const BATCHES_AT_ONCE: usize = 4;

/// A file, and the names of the nodes that its block was given to.
pub(super) type Sample = (String, BTreeSet<String>);

/// The path of a numbered file. Each million files form a tree of their own, and names are 20 bytes
/// of a hash, so they do not arrive in sorted order.
pub(super) fn path(number: u64) -> String {
    let name = blake3::hash(&number.to_be_bytes()).to_hex();
    format!("/{}/{}/{}", number / 1_000_000, number / DIRECTORY_FILES, &name[..20])
}

/// Creates the files with these `numbers`, and adds one file of each batch to `samples`.
pub(super) async fn fill(
    client: &Client,
    fleet: &Fleet,
    numbers: Range<u64>,
    samples: &Mutex<Vec<Sample>>,
) -> Result<()> {
    let session = &client.core().session().await?;
    let batch = async |first: u64| {
        let allocate = |_| session.namenode().allocate(session.id(), Allocate::default());
        let blocks = try_join_all((0..BATCH).map(allocate)).await?;
        let seal = |Allocation { block, pipeline, .. }: &Allocation| {
            pipeline.iter().for_each(|node| fleet.store(&node.name, block.0));
            let holders = pipeline.iter().map(|node| node.id).collect();
            Seal { block: *block, length: block_length(block.0), holders }
        };
        let seals = blocks.iter().map(seal).collect();
        session.commit::<()>(Commit { seals, ..Commit::default() }).await?;
        let create = |(number, allocation): (u64, &Allocation)| {
            let target = Target { path: path(number).into(), ..Target::default() };
            let naming =
                NewFileName { target, overwrite: false, parents: Some(CreationMode::exact(0o755)) };
            let extent = Extent {
                length: block_length(allocation.block.0),
                block: allocation.block,
                ..Extent::default()
            };
            session.namenode().create::<()>(Create {
                session: Some(session.id()),
                extents: vec![extent],
                ..Create::new(naming, CreationMode::exact(0o644))
            })
        };
        try_join_all((first..).zip(&blocks).map(create)).await?;
        let releases = blocks.iter().map(|allocation| allocation.block).collect();
        session.commit::<()>(Commit { releases, ..Commit::default() }).await?;
        let nodes = blocks[0].pipeline.iter().map(|node| node.name.clone()).collect();
        samples.lock().expect("no holder panics").push((path(first), nodes));
        anyhow::Ok(())
    };
    stream::iter(numbers.step_by(BATCH as usize))
        .map(batch)
        .buffer_unordered(BATCHES_AT_ONCE)
        .try_collect()
        .await
}
