//! Hadoop's data transfer protocol, driven by writers that the test builds: every kind of packet
//! that HDFS accepts, and HBase's own writer.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use keelfs_net::data::frame::read_blocking;
use keelfs_proto::checksum::{ieee_sum, sum};
use keelfs_proto::limits::HADOOP_PACKET_BYTES_MAX;
use keelfs_proto::wire::{Ack, PacketHeader};
use prost::Message;

use super::start;
use crate::support::cluster::{Cluster, assert_holds, await_recovery};
use crate::support::hadoop::{self, NAMENODE, dial, field, fields, hear_out, message, numbers};
use crate::support::node::Node;
use crate::support::{pattern, succeed};

const MIB: usize = 1 << 20;
const WRITER: &[u8] = b"writer";

/// Hadoop's number for a kind of checksum, and the size of a chunk.
type Crc = (u64, usize);
const NONE: Crc = (0, 512);
const CRC32C: Crc = (2, 512);

/// A new file, and its first block.
struct File<'a> {
    cluster: &'a Cluster,
    namenode: TcpStream,
    path: String,
    placed: Vec<u8>,
}

/// A connection to a DataNode that carries packets.
struct Stream(TcpStream, Crc);

impl<'a> File<'a> {
    fn create(cluster: &'a Cluster, path: &str) -> File<'a> {
        let greeting = hadoop::greeting(succeed(Command::new("id").arg("-un")).trim());
        let namenode = dial(&cluster.namenodes[0].address(), &greeting);
        let mut file = File { cluster, namenode, path: path.into(), placed: Vec::new() };
        let names = message(1, &[path.as_bytes(), &numbers(1, &[0o644]), WRITER]);
        file.call("create", &[names, numbers(4, &[1, 0, 3, 128 << 20])].concat()).unwrap();
        let placed = file.call("addBlock", &message(1, &[path.as_bytes(), WRITER])).unwrap();
        File { placed: field(&placed, &[1]).into(), ..file }
    }

    /// Makes a call whose call id does not take part in the retry cache.
    fn call(&mut self, method: &str, request: &[u8]) -> Result<Vec<u8>, String> {
        hadoop::call(&mut self.namenode, (NAMENODE, -9), method, request)
    }

    fn node(&self, position: usize) -> &'a Node {
        let host = field(fields(&self.placed, 3).nth(position).unwrap(), &[1, 2]);
        self.cluster.datanode(str::from_utf8(host).unwrap())
    }

    /// Asks a node to take the block, and to pass it on to `targets` more.
    fn ask(&self, position: usize, targets: usize, (kind, chunk): Crc) -> TcpStream {
        let subject = message(1, &[field(&self.placed, &[1]), field(&self.placed, &[5])]);
        let mut op = message(1, &[&message(1, &[&subject])]);
        for target in fields(&self.placed, 3).skip(position + 1).take(targets) {
            op.extend(message(2, &[target]));
        }
        op.extend([numbers(4, &[6]), message(9, &[&numbers(1, &[kind, chunk as u64])])].concat());
        let mut request = b"\0\x1c\x50".to_vec();
        prost::encode_length_delimiter(op.len(), &mut request).unwrap();
        dial(&self.node(position).address(), &[request, op].concat())
    }

    fn open(&self, position: usize, targets: usize, crc: Crc) -> Stream {
        let (mut socket, mut reply) = (self.ask(position, targets, crc), [0; 5]);
        socket.read_exact(&mut reply).unwrap();
        assert_eq!(reply, [4, 8, 0, 18, 0]);
        Stream(socket, crc)
    }

    fn block(&self) -> Vec<u8> {
        field(&self.placed, &[1]).into()
    }

    fn complete(mut self, length: usize) {
        let block = [self.block(), numbers(4, &[length as u64])].concat();
        self.call("complete", &message(1, &[self.path.clone().as_bytes(), WRITER, &block]))
            .unwrap();
    }
}

impl Stream {
    fn packet(&self, offset: usize, data: &[u8]) -> Vec<u8> {
        let (kind, chunk) = self.1;
        let sum = [None, Some(ieee_sum as fn(&[u8]) -> u32), Some(sum)][kind as usize];
        let sums = data.chunks(chunk).flat_map(|chunk| sum.map(|sum| sum(chunk).to_be_bytes()));
        let sums = Vec::from_iter(sums.flatten());
        let (offset, length, last) = (offset as i64, data.len() as i32, data.is_empty());
        let header = PacketHeader { offset, sequence: offset, length, last, ..Default::default() };
        let lengths = ((4 + sums.len() + data.len()) as u32).to_be_bytes();
        [&lengths[..], &[0, 25], &header.encode_to_vec(), &sums, data].concat()
    }

    fn exchange(&mut self, packet: &[u8]) -> Ack {
        self.0.write_all(packet).unwrap();
        read_blocking(&mut self.0).unwrap()
    }

    /// Sends one packet. A packet without data ends the block.
    fn send(&mut self, offset: usize, data: &[u8]) {
        self.exchange(&self.packet(offset, data)).confirm(offset as i64).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn any_checksum_and_packet_size_is_stored_on_every_node_under_our_checksums() {
    let cluster = start(1, 3).await;
    let client = cluster.client().await;
    let crcs = [CRC32C, NONE, (1, 512), (2, 100), (1, 4096), (2, 3 * MIB), (2, 1)];
    for (index, crc @ (_, chunk)) in crcs.into_iter().enumerate() {
        let largest = match crc {
            NONE => HADOOP_PACKET_BYTES_MAX,
            _ => (12 * MIB / (chunk + 4) * chunk).min(300_000 * chunk),
        };
        let (path, data) = (format!("/{index}"), pattern(index as u64, largest + 5000));
        let file = File::create(&cluster, &path);
        let mut stream = file.open(0, 2, crc);
        // After a flush, a writer sends the unfinished chunk again.
        let mut length = 0;
        for end in [777, largest, largest + 1, data.len()] {
            let start = length - length % chunk;
            let start = if end - start > largest { length } else { start };
            stream.send(start, &data[start..end]);
            length = end;
        }
        assert_holds(&client, &path, &data).await;
        stream.send(length, &[]);
        file.complete(length);
        let (block, holders) = cluster.first_block(&path).await;
        assert_eq!(holders.len(), 3);
        for holder in holders {
            assert!(std::fs::read(holder.replica(block).unwrap()).unwrap() == data, "{crc:?}");
        }
        assert_holds(&client, &path, &data).await;
    }
    cluster.verify().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_reaches_the_log_and_the_writers_next_call_and_stores_nothing() {
    let cluster = start(1, 3).await;
    let client = cluster.client().await;
    let data = pattern(1, 3 * MIB);
    let damaged = File::create(&cluster, "/damaged");
    let mut stream = damaged.open(0, 2, (1, 512));
    stream.send(0, &data[..512]);
    let mut packet = stream.packet(512, &data[512..]);
    *packet.last_mut().unwrap() ^= 1;
    assert_eq!(stream.exchange(&packet).statuses, [2]);
    damaged.node(0).await_log("bad checksum on arrival at offset 3145216");
    client.recover("/damaged").await.unwrap();
    assert_holds(&client, "/damaged", &data[..512]).await;

    let mut large = File::create(&cluster, "/large");
    assert_eq!(large.open(0, 2, CRC32C).exchange(&[2, 0, 0, 4, 0, 25]).statuses, [1]);
    let reason = "a packet of 33554432 bytes is larger than the limit of 16777216";
    large.node(0).await_log(reason);
    let thrown = large.call("updateBlockForPipeline", &message(1, &[&large.block(), WRITER]));
    assert!(thrown.unwrap_err().contains(reason));
    let ask = [message(2, &[&large.block()]), message(6, &[WRITER])].concat();
    assert!(large.call("getAdditionalDatanode", &ask).unwrap_err().contains(reason));

    let stalled = File::create(&cluster, "/stalled");
    let mut stream = stalled.open(0, 2, NONE);
    assert_eq!(stream.exchange(&stream.packet(0, &data)[..2 * MIB]).statuses, [1]);
    stalled.node(0).await_log("did not arrive in time");

    let mut odd = File::create(&cluster, "/odd");
    let reason = "not type 9 over 512";
    assert!(hear_out(odd.ask(0, 2, (9, 512))).contains(reason));
    odd.node(0).await_log(reason);
    let thrown = odd.call("abandonBlock", &message(1, &[&odd.block(), b"/odd", WRITER]));
    assert!(thrown.unwrap_err().contains(reason));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_block_sent_to_each_node_is_never_recovered_into_one_replica() {
    let cluster = start(1, 3).await;
    let client = cluster.client().await;
    let (data, acknowledged) = (pattern(2, 9 * MIB), 5 * MIB + 100);
    for (path, middle, copies) in [("/one-ahead", acknowledged, 3), ("/two-ahead", 8 * MIB, 2)] {
        let mut file = File::create(&cluster, path);
        for (position, end) in [middle, acknowledged, 9 * MIB].into_iter().enumerate() {
            let mut stream = file.open(position, 0, CRC32C);
            stream.send(0, &data[..acknowledged]);
            stream.send(5 * MIB, &data[5 * MIB..end]);
        }
        file.call("recoverLease", &message(1, &[path.as_bytes(), b"another"])).unwrap();
        await_recovery(&client, path).await;
        assert!(cluster.first_block(path).await.1.len() >= copies);
        assert_holds(&client, path, &data[..middle]).await;
    }
    cluster.verify().await;
}
