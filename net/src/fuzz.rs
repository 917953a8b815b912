//! What `cargo fuzz` runs on the decoders of the data port.

use bytes::BytesMut;
use prost::Message;

use crate::data::packet::{LENGTHS_BYTES, PacketLengths};
use crate::data::{Op, frame};
use keelfs_proto::checksum::{first_mismatch, sums_len};
use keelfs_proto::limits::PACKET_BYTES_MAX;
use keelfs_proto::wire::{Ack, BlockRange, OpReply, ReadRequest, WriteRequest};

/// Reads `bytes` as a request, as each kind of reply, and as packets.
pub fn data_port(bytes: &[u8]) {
    if let Some((start, rest)) = bytes.split_first_chunk() {
        match Op::parse(*start) {
            Ok(Op::Write) => drop(message::<WriteRequest>(rest)),
            Ok(Op::Read) => drop(message::<ReadRequest>(rest)),
            _ => drop(message::<BlockRange>(rest)),
        }
    }
    drop(message::<OpReply>(bytes).map(OpReply::into_result));
    drop(message::<Ack>(bytes).map(|ack| ack.confirm(0)));
    let mut rest = bytes;
    while packet(&mut rest).is_some() {}
}

/// The reader for threads and the one for buffers must agree.
fn message<M: Message + Default + PartialEq + std::fmt::Debug>(bytes: &[u8]) -> Option<M> {
    let (mut stream, mut buffer) = (bytes, BytesMut::from(bytes));
    let read = frame::read_blocking::<M>(&mut stream).ok();
    assert_eq!(read, frame::take(&mut buffer).ok().flatten());
    assert!(read.is_none() || stream == buffer);
    read
}

fn packet(rest: &mut &[u8]) -> Option<()> {
    let lengths = PacketLengths::parse(rest.split_off(..LENGTHS_BYTES)?.try_into().ok()?).ok()?;
    let header = lengths.parse_header(rest.split_off(..lengths.header)?).ok()?;
    assert!(header.data_bytes() <= PACKET_BYTES_MAX && header.end() >= header.offset as u64);
    let sums = rest.split_off(..sums_len(header.data_bytes()))?;
    first_mismatch(rest.split_off(..header.data_bytes())?, sums).is_none().then_some(())
}

/// Runs a target on copies of `sample` with a few bytes changed or cut off, as a quick test of it.
pub fn with_mutations(sample: &[u8], target: impl Fn(&[u8])) {
    use rand::{Rng, SeedableRng};
    let mut random = rand::rngs::StdRng::seed_from_u64(1);
    for _ in 0..2000 {
        let mut bytes = sample.to_vec();
        for _ in 0..random.random_range(0..4) {
            bytes[random.random_range(0..sample.len())] = random.random();
        }
        bytes.truncate(random.random_range(0..4 * sample.len()));
        target(&bytes);
    }
}

#[test]
fn damaged_frames_and_packets_are_refused_alike() {
    let range = BlockRange { grant: "grant".into(), offset: 1, length: 2 };
    with_mutations(&frame::request(Op::Read, &ReadRequest { ranges: vec![range; 2] }), data_port);
    let mut packet = Vec::new();
    crate::data::packet::append_header(
        &keelfs_proto::wire::PacketHeader { length: 3, ..Default::default() },
        &mut packet,
    );
    keelfs_proto::checksum::append_sums(b"abc", &mut packet);
    with_mutations(&[&packet[..], b"abc"].concat(), data_port);
}
