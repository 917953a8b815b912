//! Making one-block files by the calls that a writer makes, with no bytes behind them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;

use anyhow::Result;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::Client;
use keelfs_client::internal::Raw;
use keelfs_proto::wire::{
    Allocate, Allocation, Commit, Create, Extent, Naming, Seal, Target, change,
};

use super::BLOCK_BYTES;
use super::fleet::Fleet;

/// The files of one directory, which are made together.
pub(super) const BATCH: u64 = 250;
const BATCHES_AT_ONCE: usize = 4;

/// A file, and the names of the nodes that its block was given to.
pub(super) type Sample = (String, BTreeSet<String>);

/// Each million is a tree of its own. Names have 20 bytes, and come in no order.
fn path(number: u64) -> String {
    let name = blake3::hash(&number.to_be_bytes()).to_hex();
    format!("/{}/{}/{}", number / 1_000_000, number / 1000, &name[..20])
}

/// Adds one file of each batch to `samples`.
pub(super) async fn fill(
    client: &Client,
    fleet: &Fleet,
    numbers: Range<u64>,
    samples: &Mutex<Vec<Sample>>,
) -> Result<()> {
    let session = &Raw(client.clone()).session().await?;
    let batch = async |first: u64| {
        let allocate =
            change::Body::Allocate(Allocate { session: session.id(), ..Allocate::default() });
        let blocks: Vec<Allocation> =
            try_join_all((0..BATCH).map(|_| session.change(allocate.clone()))).await?;
        let seal = |Allocation { block, pipeline, .. }: &Allocation| {
            pipeline.iter().for_each(|node| fleet.store(&node.name, *block));
            Seal {
                block: *block,
                length: BLOCK_BYTES,
                holders: pipeline.iter().map(|node| node.id).collect(),
            }
        };
        let commit = Commit { session: session.id(), ..Commit::default() };
        session
            .change::<()>(change::Body::Commit(Commit {
                seals: blocks.iter().map(seal).collect(),
                ..commit.clone()
            }))
            .await?;
        let create = |(number, block): (u64, &Allocation)| {
            let target = Some(Target { path: path(number).into(), ..Target::default() });
            session.change::<()>(change::Body::Create(Create {
                naming: Some(Naming { target, parents: true, ..Naming::default() }),
                session: session.id(),
                mode: 0o644,
                extents: vec![Extent {
                    length: BLOCK_BYTES,
                    block: block.block,
                    ..Extent::default()
                }],
                ..Create::default()
            }))
        };
        try_join_all((first..).zip(&blocks).map(create)).await?;
        let releases = blocks.iter().map(|block| block.block).collect();
        session.change::<()>(change::Body::Commit(Commit { releases, ..commit })).await?;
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
