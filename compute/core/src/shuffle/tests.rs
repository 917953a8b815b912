//! Tests of the sort against a model, and of sorted runs against damage.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelfs_formats::input::Records;
use keelfs_job_protocol::counter::Counter;
use keelfs_job_protocol::error::Result;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::run::RunStorage;
use super::{Merge, SortedRun, Sorter, SpillPaths, Spiller};
use crate::order::{ByteOrder, HashPartitioner, Order, Partitioner};
use crate::stages::{Combiner, RecordSink};

type Record = (Vec<u8>, Vec<u8>);

struct Concatenate;

impl Combiner for Concatenate {
    fn combine(&mut self, _: &[u8], total: &mut Vec<u8>, value: &[u8]) -> Result<()> {
        total.extend_from_slice(value);
        Ok(())
    }
}

fn spiller<'a>(dirs: &[tempfile::TempDir], order: &'a dyn Order, partitions: usize) -> Spiller<'a> {
    let scratch = Arc::new(SpillPaths::new(dirs.iter().map(|dir| dir.path().into()).collect(), 0));
    let (files, bytes) = (Counter::default(), Counter::default());
    Spiller {
        scratch,
        order,
        combiner: None,
        partitions,
        factor: 3,
        merge_bytes: 1 << 20,
        compress: false,
        files,
        bytes,
    }
}

fn read(run: &SortedRun, partition: usize, order: &dyn Order) -> Result<Vec<Record>> {
    let (mut merge, mut records) =
        (Merge::new(std::slice::from_ref(run), partition, order)?, vec![]);
    while merge.advance()? {
        records.push((merge.key().to_vec(), merge.value().to_vec()));
    }
    Ok(records)
}

/// The bytes of each key's values, whatever their order and however they were combined.
fn contents<'a>(records: impl Iterator<Item = &'a Record>) -> BTreeMap<&'a [u8], Vec<u8>> {
    let mut all = BTreeMap::<_, Vec<u8>>::new();
    records.for_each(|(key, value)| all.entry(&key[..]).or_default().extend(value));
    all.values_mut().for_each(|bytes| bytes.sort_unstable());
    all
}

#[test]
fn a_sort_in_many_passes_keeps_every_record_in_order_and_in_its_partition() {
    let reversed = |a: &[u8], b: &[u8]| b.cmp(a);
    for seed in 0..8 {
        let mut random = StdRng::seed_from_u64(seed);
        let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let order: &dyn Order = if seed & 1 == 0 { &ByteOrder } else { &reversed };
        let (mut spiller, combines) = (spiller(&dirs, order, 3), seed & 4 != 0);
        spiller.compress = seed & 2 != 0;
        spiller.combiner = combines.then(|| Box::new(Concatenate) as _);
        let files = spiller.files.clone();
        let mut sorter = Sorter::new(8192, &HashPartitioner, spiller).unwrap();
        let mut record = |number: usize| -> Record {
            let key = (0..random.random_range(0..11)).map(|_| random.random_range(0..2)).collect();
            // Now and then a record is larger than the buffer and than a block.
            let length = if number % 1500 == 7 { 70_000 } else { random.random_range(0..30) };
            (key, vec![random.random(); length])
        };
        let records: Vec<_> = (0..4000).map(&mut record).collect();
        records.iter().for_each(|(key, value)| sorter.put(key, value).unwrap());
        assert!(dirs.iter().all(|dir| dir.path().read_dir().unwrap().count() > 5));
        let run = sorter.finish().unwrap();

        assert!(files.get() > 20, "seed {seed}");
        assert_eq!(dirs.iter().flat_map(|dir| dir.path().read_dir().unwrap()).count(), 1);
        for partition in 0..3 {
            let found = read(&run, partition as usize, order).unwrap();
            let belongs = |(key, _): &&Record| HashPartitioner.partition(key, b"", 3) == partition;
            let expected = contents(records.iter().filter(belongs));
            assert!(found.is_sorted_by(|a, b| order.compare(&a.0, &b.0).is_le()), "seed {seed}");
            assert!(contents(found.iter()) == expected, "seed {seed}");
            let count =
                if combines { expected.len() } else { records.iter().filter(belongs).count() };
            assert_eq!(found.len(), count, "seed {seed}");
        }
    }
}

#[test]
fn any_flipped_bit_or_cut_in_a_run_is_an_error() {
    for compress in [false, true] {
        let dirs = [tempfile::tempdir().unwrap()];
        let spiller = Spiller { compress, ..spiller(&dirs, &ByteOrder, 1) };
        let mut sorter = Sorter::new(8192, &HashPartitioner, spiller).unwrap();
        (0..10).for_each(|number| sorter.put(&[number], b"the same value").unwrap());
        let run = sorter.finish().unwrap();
        let RunStorage::Own(path) = &run.store else { unreachable!() };
        let whole = std::fs::read(path).unwrap();
        assert_eq!((read(&run, 0, &ByteOrder).unwrap().len(), whole.len() < 150), (10, compress));
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1 << (at % 8);
            for damaged in [&flipped, &whole[..at]] {
                std::fs::write(path, damaged).unwrap();
                assert!(read(&run, 0, &ByteOrder).is_err(), "at {at}");
            }
        }
    }
}
