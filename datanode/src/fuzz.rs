//! What `cargo fuzz` runs on the DataNode's decoders.

use std::fs;

use keelfs_disk::{Disk, Engine};
use keelfs_proto::BlockId;

use crate::replica::slot::Slot;
use crate::replica::{ReplicaPaths, ReplicaReader};
use crate::volume::VolumeLabel;

/// Opens `bytes` as a replica's `.meta` file. A fuzzer cannot guess a CRC or fill whole pages, so
/// the input is also tried in a second form: spread over two slots with valid CRCs, with the rest
/// as chunk checksums.
pub fn replica_meta(bytes: &[u8]) {
    VolumeLabel::decode(bytes).ok();
    let (mut spread, mut rest) = (Vec::new(), bytes);
    for end in [4096, 8192] {
        let mut slot =
            [b"KEELREPL\0\0\0\x01", rest.split_off(..rest.len().min(48)).unwrap_or_default()]
                .concat();
        slot.resize(60, 0);
        spread.extend(slot.iter().chain(&crc32c::crc32c(&slot).to_be_bytes()));
        spread.resize(end, 0);
    }
    spread.extend(rest);
    let (dir, disk) = (tempfile::tempdir().expect("a scratch folder"), Disk::new(Engine::Plain));
    let (block, data) = (BlockId(0), [0; 2000]);
    let paths = ReplicaPaths::new(dir.path(), block);
    for meta in [bytes, &spread] {
        fs::write(&paths.meta, meta).and(fs::write(&paths.data, data)).expect("a scratch file");
        let Ok(slot) = Slot::recover(&disk.open_read(&paths.meta).expect("it was written"), block)
        else {
            continue;
        };
        assert_eq!(slot.block, block);
        if let Ok(reader) = ReplicaReader::open(&disk, &paths, block, slot.synced) {
            assert!(slot.synced.length <= data.len() as u64);
            reader.verify(0..slot.synced.length).ok();
        }
    }
}

#[test]
fn a_damaged_description_never_covers_more_than_there_is() {
    let mut sample = [0; 110];
    (sample[7], sample[30], sample[40]) = (1, 4, 1);
    keelfs_net::fuzz::with_mutations(&sample, replica_meta);
}
