//! Tests that a replica's files hold exactly the bytes that its writer accepted.

use std::ops::Range;
use std::sync::Arc;

use keelfs_disk::faults::{Action, Op, Rule, set_rule};
use keelfs_disk::{BufferPool, Disk, Engine};
use keelfs_proto::checksum::{append_sums, chunk_start};
use keelfs_proto::limits::PACKET_BYTES_MAX;
use keelfs_proto::{BlockId, ErrorKind, Generation, Result};
use rand::prelude::*;

use super::{Payload, ReplicaWriter};
use crate::replica::{BlockPrefix, ReplicaReader};
use crate::volume::Volume;

const BLOCK: BlockId = BlockId(1);

struct Fixture {
    volume: Arc<Volume>,
    pool: BufferPool,
    bytes: Vec<u8>,
}

impl Fixture {
    fn start(disk: &Disk, dir: &std::path::Path, buffers: usize) -> (Fixture, ReplicaWriter) {
        let volume = Arc::new(Volume::open(disk, Arc::default(), dir, 0).unwrap().0);
        let writer =
            ReplicaWriter::create(volume.clone(), volume.paths(BLOCK), BLOCK, Generation(1))
                .unwrap();
        let bytes = Vec::from_iter(0..251).repeat(50_000);
        (Fixture { volume, pool: BufferPool::new(buffers, PACKET_BYTES_MAX), bytes }, writer)
    }

    fn send(&self, writer: &mut ReplicaWriter, range: Range<u64>) -> Result<()> {
        let bytes = &self.bytes[range.start as usize..range.end as usize];
        let (mut payload, mut sums) = (Payload::new(&self.pool, bytes.len()), Vec::new());
        payload.copy_from_slice(bytes);
        append_sums(bytes, &mut sums);
        writer.merge(range.start, payload, &sums, &self.pool)
    }

    #[track_caller]
    fn assert_holds(&self, prefix: BlockPrefix, length: u64) {
        let Volume { disk, .. } = &*self.volume;
        let reader = ReplicaReader::open(disk, &self.volume.paths(BLOCK), BLOCK, prefix).unwrap();
        let mut found = Vec::new();
        reader.append_data(0..prefix.length, &mut found).unwrap();
        assert!(found == self.bytes[..length as usize]);
        reader.verify(0..length).unwrap();
    }
}

#[test]
fn packets_of_any_size_add_up_with_or_without_buffers() {
    for (seed, buffers) in (0..).zip([0, 1, 2, 8, 8, 8]) {
        let (dir, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(seed));
        let (fixture, mut writer) = Fixture::start(&Disk::new(Engine::Uring), dir.path(), buffers);
        let mut length = 0;
        while length < 10 << 20 {
            let (start, size) = match random.random_range(0..20) {
                0 => (length, random.random_range(1..3000)),
                1 => (chunk_start(length), 256 << 10),
                2 => (chunk_start(length.saturating_sub(70_000)), 100 << 10),
                _ => (chunk_start(length), 126 * 512),
            };
            fixture.send(&mut writer, start..start + size).unwrap();
            length = length.max(start + size);
            if random.random_ratio(1, 60) {
                fixture.assert_holds(writer.flush().unwrap(), length);
            }
        }
        fixture.assert_holds(writer.close().unwrap().synced, length);
        assert_eq!(
            fixture.volume.paths(BLOCK).data.metadata().unwrap().len(),
            length,
            "seed {seed}"
        );
    }
}

#[test]
fn a_disk_that_fills_up_before_small_packets_are_buffered_loses_none() {
    let (dir, faults) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (fixture, mut writer) = Fixture::start(&Disk::with_faults(faults.path()), dir.path(), 8);
    let mut packets = (0..).map(|number: u64| number << 16..(number + 1) << 16);
    packets.by_ref().take(16).for_each(|range| fixture.send(&mut writer, range).unwrap());
    let full = Rule::new(Op::Write, ".data$", Action::FailWithNoSpace);
    set_rule(faults.path(), Some(&full)).unwrap();
    let refusal = packets.find_map(|range| fixture.send(&mut writer, range).err()).unwrap();
    assert_eq!(refusal.kind(), ErrorKind::NoSpace);
    set_rule(faults.path(), None).unwrap();
    let length = writer.length();
    fixture.assert_holds(writer.close().unwrap().synced, length);
}

#[test]
fn zeros_ahead_of_small_syncs_cover_nothing_and_are_gone_at_the_close() {
    let (dir, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
    let (fixture, mut writer) = Fixture::start(&Disk::new(Engine::Uring), dir.path(), 8);
    let paths = fixture.volume.paths(BLOCK);
    let sizes = || [&paths.data, &paths.meta].map(|path| path.metadata().unwrap().len());
    let (mut length, mut growths) = (0, 0);
    for step in 1..=100 {
        // Now and then a direct write lands on the zeros.
        let aligned = (length + 1u64).next_multiple_of(4096);
        let ends = match step % 40 {
            0 => vec![aligned, aligned + (128 << 10)],
            _ => vec![length + random.random_range(1..6000)],
        };
        let before = sizes();
        for end in ends {
            fixture.send(&mut writer, chunk_start(length)..end).unwrap();
            length = end;
        }
        fixture.assert_holds(writer.sync().unwrap(), length);
        growths += u32::from(sizes() != before);
    }
    assert!(growths < 15, "{growths} syncs had a longer file");
    fixture.assert_holds(writer.close().unwrap().synced, length);
    assert_eq!(sizes(), [length, 8192 + length / 512 * 4]);
}

#[test]
fn a_sync_succeeds_on_a_disk_that_has_no_room_for_zeros() {
    let (dir, faults) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (fixture, mut writer) = Fixture::start(&Disk::with_faults(faults.path()), dir.path(), 8);
    let full = Rule::new(Op::Write, ".data$", Action::FailWithNoSpace);
    for start in (0..10).map(|step| step * 1024) {
        fixture.send(&mut writer, start..start + 1024).unwrap();
        set_rule(faults.path(), Some(&full)).unwrap();
        fixture.assert_holds(writer.sync().unwrap(), start + 1024);
        set_rule(faults.path(), None).unwrap();
    }
    fixture.assert_holds(writer.close().unwrap().synced, 10 * 1024);
}
