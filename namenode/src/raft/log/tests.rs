//! The log on a disk that fails, fills up and loses power.

use std::fs;

use keelfs_disk::Engine;
use keelfs_disk::faults::{Action, Op, Rule, power_cut, set_rule};
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use tempfile::{TempDir, tempdir};

use super::segment::{FIRST_RECORD, HEADER_BYTES, scan};
use super::*;
use crate::schema::{self, log_entry};

const FIRST_FILE: &str = "0000000001.log";

fn entry(index: u64, bytes: usize) -> record::Body {
    let payload = Some(log_entry::Payload::Edit(vec![index as u8 | 1; bytes].into()));
    record::Body::Entry(LogEntry { id: Some(schema::LogId { term: 1, index }), payload })
}

fn open(dir: &TempDir) -> io::Result<Log> {
    Log::open(&Disk::new(Engine::Plain), dir.path(), true)
}

async fn indexes(log: &Log) -> Vec<u64> {
    log.reader
        .read(0..u64::MAX, usize::MAX)
        .await
        .unwrap()
        .iter()
        .map(|entry| entry.log_id.index)
        .collect()
}

/// A segment with entries 0 to 2 in a batch each, and where each record starts.
async fn three_batches() -> (TempDir, Vec<u8>, Vec<usize>) {
    let dir = tempdir().unwrap();
    let log = open(&dir).unwrap();
    for index in 0..3 {
        log.write(vec![entry(index, 20)]).await.unwrap();
    }
    let bytes = fs::read(dir.path().join(FIRST_FILE)).unwrap();
    let found = scan(&bytes, 1).unwrap();
    let starts =
        found.records.iter().map(|(start, _)| *start).chain([found.records[2].1.end]).collect();
    (dir, bytes, starts)
}

#[tokio::test]
async fn entries_to_send_begin_where_they_were_asked_to_or_not_at_all() {
    let (dir, ..) = three_batches().await;
    let mut log = open(&dir).unwrap();
    log.purge(schema::LogId { term: 1, index: 0 }.into()).await.unwrap();
    assert_eq!(log.reader.limited_get_log_entries(0, 3).await.unwrap().len(), 0);
    assert_eq!(log.reader.limited_get_log_entries(1, 3).await.unwrap().len(), 2);
}

/// Fault N2.
#[tokio::test]
async fn a_torn_tail_is_dropped_alone_and_the_log_goes_on() {
    let (dir, bytes, starts) = three_batches().await;
    let mut random = StdRng::seed_from_u64(2);
    for cut in starts[2]..starts[3] {
        let mut noise = bytes[..starts[3] + 64].to_vec();
        random.fill_bytes(&mut noise[cut..]);
        noise[cut] = !bytes[cut];
        for torn in [bytes[..cut].to_vec(), [&bytes[..cut], &[0; 1000]].concat(), noise] {
            fs::write(dir.path().join(FIRST_FILE), torn).unwrap();
            let log = open(&dir).unwrap();
            assert_eq!(indexes(&log).await, [0, 1], "cut at {cut}");
            log.write(vec![entry(2, 1), entry(3, 1)]).await.unwrap();
            // The second start reads 4 MiB, so it is tried for some of the cuts only.
            if cut % 8 == 0 {
                assert_eq!(indexes(&open(&dir).unwrap()).await, [0, 1, 2, 3], "cut at {cut}");
            }
        }
    }
}

#[tokio::test]
async fn damage_to_a_synced_record_is_named_even_in_the_last() {
    let (dir, mut bytes, starts) = three_batches().await;
    for (start, within) in [
        (FIRST_RECORD, 7),
        (starts[1], HEADER_BYTES + 3),
        (starts[2], 7),
        (starts[2], HEADER_BYTES),
    ] {
        bytes[start + within] ^= 2;
        fs::write(dir.path().join(FIRST_FILE), &bytes).unwrap();
        let message = open(&dir).err().unwrap().to_string();
        assert!(
            message.contains(FIRST_FILE) && message.contains(&format!("offset {start}")),
            "{message}"
        );
        bytes[start + within] ^= 2;
    }
}

#[tokio::test]
async fn segments_roll_and_purge_and_a_missing_one_is_noticed() {
    let dir = tempdir().unwrap();
    let mut log = open(&dir).unwrap();
    let vote = Vote::new(4, 2);
    log.save_vote(&vote).await.unwrap();
    log.write((0..14).map(|index| entry(index, 1_000_000)).collect()).await.unwrap();
    let up_to = log.reader.read(5..6, 1).await.unwrap()[0].log_id;
    log.purge(up_to).await.unwrap();
    assert!(!dir.path().join(FIRST_FILE).exists());

    let mut log = open(&dir).unwrap();
    assert_eq!((log.purged(), log.reader.read_vote().await.unwrap()), (Some(up_to), Some(vote)));
    assert_eq!(indexes(&log).await, Vec::from_iter(6..14));
    assert_eq!(log.reader.limited_get_log_entries(6, 14).await.unwrap().len(), 3);
    for name in ["0000000002.log", "0000000003.log", "0000000004.log"] {
        fs::rename(dir.path().join(name), dir.path().join("aside")).unwrap();
        assert!(open(&dir).err().unwrap().to_string().contains(name), "{name}");
        fs::rename(dir.path().join("aside"), dir.path().join(name)).unwrap();
    }
}

#[tokio::test]
async fn a_failed_sync_stops_the_log_and_a_power_cut_keeps_what_was_synced() {
    for seed in 0..8 {
        let [dir, faults] = [(); 2].map(|()| tempdir().unwrap());
        let log = Log::open(&Disk::with_faults(faults.path()), dir.path(), true).unwrap();
        log.write(vec![entry(0, 700), entry(1, 700)]).await.unwrap();
        set_rule(faults.path(), Some(&Rule::new(Op::Sync, ".log", Action::FailWithIoError)))
            .unwrap();
        log.write((2..9).map(|index| entry(index, 300)).collect()).await.unwrap_err();
        set_rule(faults.path(), None).unwrap();
        log.write(vec![entry(9, 1)]).await.unwrap_err();
        power_cut(faults.path(), seed).unwrap();
        let left = indexes(&open(&dir).unwrap()).await;
        assert!(
            left.len() >= 2 && left.iter().copied().eq(0..left.len() as u64),
            "seed {seed}: {left:?}"
        );
    }
}

/// After the restart, only the page cache has the record that ends the first segment.
#[tokio::test]
async fn a_segment_whose_end_was_never_synced_survives_a_restart_and_then_a_power_cut() {
    let [dir, faults] = [(); 2].map(|()| tempdir().unwrap());
    let start = || Log::open(&Disk::with_faults(faults.path()), dir.path(), true).unwrap();
    let log = start();
    log.write((0..4).map(|index| entry(index, 1_000_000)).collect()).await.unwrap();
    let rule = Rule::new(Op::Sync, FIRST_FILE, Action::FailWithIoError);
    set_rule(faults.path(), Some(&rule)).unwrap();
    log.write(vec![entry(4, 10), entry(5, 1_000_000)]).await.unwrap_err();
    set_rule(faults.path(), None).unwrap();

    start().write(vec![entry(5, 10)]).await.unwrap();
    power_cut(faults.path(), 0).unwrap();
    assert_eq!(indexes(&open(&dir).unwrap()).await, Vec::from_iter(0..6));
}
