//! What `cargo fuzz` runs on the NameNode's decoders. A fuzzer cannot guess a checksum, so each
//! input is also tried with right ones around it.

use std::io;

use super::image::{self, Applied};
use super::{codec, log};
use crate::schema::record;

/// What is read as an image must be written and read again as the same.
pub(crate) fn image(bytes: &[u8]) {
    let mut summed = [&image::MAGIC[..], &[0, 0, 0, 1], bytes].concat();
    summed.extend(blake3::hash(&summed).as_bytes());

    for applied in [bytes, &summed].map(Applied::read).into_iter().flatten() {
        let mut again = Vec::new();
        let digest = applied.write(&mut again).expect("a vector takes all");
        assert_eq!(
            Applied::read(&again[..]).and_then(|read| read.write(io::sink())).ok(),
            Some(digest)
        );
    }
}

/// The first two bytes say where the segment with right checksums is then damaged. It must yield
/// all its records, or fail, since they were synced.
pub fn log_segment(bytes: &[u8]) {
    log::read_records(bytes).ok();
    let Some((at, rest)) = bytes.split_first_chunk() else { return };
    let mut segment =
        log::segment_of(rest.split(|byte| *byte == 0xff).filter(|body| !body.is_empty()));
    let whole = log::read_records(&segment).ok();
    let at = usize::from(u16::from_be_bytes(*at)) % segment.len();
    segment[at] ^= 1;
    let Ok(records) = log::read_records(&segment) else { return };
    assert_eq!(Some(&records), whole.as_ref());
    let mut applied = Applied::default();
    for record in records {
        if let Some(record::Body::Entry(entry)) = record.body
            && let Ok(entry) = codec::entry(entry)
            && !matches!(entry.payload, openraft::EntryPayload::Normal(_))
        {
            applied.apply(entry, |_| ()).expect("only an edit can be too new");
        }
    }
}

#[test]
fn damaged_images_and_segments_are_read_whole_or_refused() {
    use keelfs_meta::testing::World;
    use keelfs_net::fuzz::with_mutations;
    use prost::Message;

    let state = World::after_random_changes(5, 20).state;
    let mut whole = Vec::new();
    Applied { state, ..Applied::default() }.write(&mut whole).unwrap();
    with_mutations(&whole[12..whole.len() - 32], image);
    let vote =
        crate::schema::Record { body: Some(record::Body::Vote(codec::Vote::new(3, 1).into())) }
            .encode_to_vec();
    with_mutations(&[&[2, 20][..], &vote, &[0xff], &vote].concat(), log_segment);
}
