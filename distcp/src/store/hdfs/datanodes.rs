//! What a copy asks of HDFS's DataNodes itself: the length and the bytes of a block that is being
//! written, and the checksum of one that is finished.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, stream};
use keelfs_client::Result;
use keelfs_proto::fail;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::ipc::{Connection, SILENCE_MAX, connect, within};
use super::wire::{
    BlockAndToken, BlockChecksumRequest, DataReply, DatanodeId, LocatedBlock, Number, PacketHeader,
    ReadBlockRequest, ReadHeader, VisibleLengthRequest,
};
use crate::block_sums::{Chunking, Crc};
use crate::store::interface::Chunks;

const PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientDatanodeProtocol";
const DATA_VERSION: u16 = 28;
const READ_BLOCK: u8 = 81;
const BLOCK_CHECKSUM: u8 = 85;
const SUCCESS: i32 = 0;
/// The longest packet or reply, as for Hadoop's own client.
const MESSAGE_BYTES_MAX: usize = 16 << 20;
/// Each request for a checksum occupies a thread of a DataNode.
const CHECKSUMS_AT_ONCE: usize = 16;

pub(super) struct DataNodes {
    user: String,
    /// Whether the nodes are reached by their host names, and not by their addresses.
    by_name: bool,
    permits: Semaphore,
}

impl DataNodes {
    pub(super) fn new(user: &str, by_name: bool) -> DataNodes {
        DataNodes { user: user.into(), by_name, permits: Semaphore::new(CHECKSUMS_AT_ONCE) }
    }

    /// How much of an open block its whole pipeline has acknowledged, which is what readers get.
    pub(super) async fn visible_length(&self, open: &LocatedBlock) -> Result<u64> {
        let mut cause = (open.block.length > 0).then(|| "no DataNode has it".to_owned());
        for address in self.addresses(open, |node| node.ipc_port) {
            let request = async {
                let mut connection = Connection::open(&address, PROTOCOL, &self.user).await?;
                let block = VisibleLengthRequest { block: open.block.clone() };
                connection.call::<Number>("getReplicaVisibleLength", &block).await
            };
            match within(SILENCE_MAX, request).await {
                Ok(Ok(length)) => return Ok(length.value),
                // If every node answers this, the writer has not sent its first packet, and the
                // length is 0.
                Ok(Err(refusal)) if refusal.class == "ReplicaNotFoundException" => {}
                Ok(Err(refusal)) => cause = Some(format!("{address}: {}", refusal.message)),
                Err(error) => cause = Some(format!("{address}: {error}")),
            }
        }
        let Some(cause) = cause else { return Ok(0) };
        fail!(
            Unavailable,
            "it is open in HDFS, and the length of its last block is unknown: {cause}"
        )
    }

    /// The checksum of a finished block, or `None` if it has none or no node reports it.
    pub(super) async fn checksum(&self, located: &LocatedBlock) -> Option<(Chunking, [u8; 16])> {
        let (_permit, request) = (
            self.permits.acquire().await,
            BlockChecksumRequest { block_and_token: block_and_token(located) },
        );
        for address in self.addresses(located, |node| node.data_port) {
            if let Ok((_, reply)) =
                within(SILENCE_MAX, begin(&address, BLOCK_CHECKSUM, &request)).await
            {
                let digest = reply.digest?;
                let md5 = digest.md5[..].try_into().ok()?;
                return Some((chunking(digest.kind, digest.chunk_bytes)?, md5));
            }
        }
        None
    }

    /// The bytes of `range` within the block. If a node fails, the next goes on from there.
    pub(super) fn read(&self, located: &LocatedBlock, range: Range<u64>) -> Chunks {
        let mut addresses = self.addresses(located, |node| node.data_port);
        addresses.reverse();
        let reader = BlockReader {
            block_and_token: block_and_token(located),
            addresses,
            range,
            packets: None,
        };
        let next =
            async |mut reader: BlockReader| Ok(reader.next().await?.map(|bytes| (bytes, reader)));
        stream::try_unfold(reader, next).boxed_local()
    }

    fn addresses(&self, located: &LocatedBlock, port: fn(&DatanodeId) -> u32) -> Vec<String> {
        let address = |node: &DatanodeId| {
            let host = if self.by_name { &node.host } else { &node.address };
            match host.contains(':') && !host.starts_with('[') {
                true => format!("[{host}]:{}", port(node)),
                false => format!("{host}:{}", port(node)),
            }
        };
        located.nodes.iter().map(|node| address(&node.name)).collect()
    }
}

struct BlockReader {
    block_and_token: BlockAndToken,
    /// The nodes that have not failed. The last is the one in use.
    addresses: Vec<String>,
    /// The part of the block that has not been read yet.
    range: Range<u64>,
    packets: Option<(BufReader<TcpStream>, Option<Chunking>)>,
}

impl BlockReader {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.range.is_empty() {
            return Ok(None);
        }
        let mut cause = String::from("no DataNode has it");
        while let Some(address) = self.addresses.last().cloned() {
            match within(SILENCE_MAX, self.next_from(&address)).await {
                Ok(bytes) => return Ok(Some(bytes)),
                Err(error) => cause = format!("{address}: {error}"),
            }
            self.packets = None;
            self.addresses.pop();
        }
        fail!(Unavailable, "HDFS: the last block of an open file cannot be read: {cause}")
    }

    async fn next_from(&mut self, address: &str) -> io::Result<Bytes> {
        let Range { start, end } = self.range;
        let (stream, crcs) = match &mut self.packets {
            Some(packets) => packets,
            None => {
                let head = ReadHeader {
                    block_and_token: self.block_and_token.clone(),
                    client: "keelfs".into(),
                };
                let request = ReadBlockRequest { head, offset: start, length: end - start };
                let (stream, reply) = begin(address, READ_BLOCK, &request).await?;
                let crc = reply.start.unwrap_or_default().crc;
                self.packets.insert((stream, chunking(crc.kind, crc.chunk_bytes)))
            }
        };
        // The node rounds the range out to whole chunks.
        let (offset, data) = packet(stream, *crcs).await?;
        let packet_end = offset.saturating_add(data.len() as u64);
        if !(offset..packet_end).contains(&start) {
            return Err(io::Error::other("it has sent other bytes than were asked for"));
        }
        self.range.start = end.min(packet_end);
        Ok(data.slice((start - offset) as usize..(self.range.start - offset) as usize))
    }
}

/// Starts an operation of the data protocol, and fails unless the node takes it.
async fn begin(
    address: &str,
    operation: u8,
    request: &impl Message,
) -> io::Result<(BufReader<TcpStream>, DataReply)> {
    let mut stream = BufReader::new(connect(address).await?);
    let request = request.encode_length_delimited_to_vec();
    stream.write_all(&[&DATA_VERSION.to_be_bytes()[..], &[operation], &request].concat()).await?;
    let mut length = vec![stream.read_u8().await?];
    while length.last().is_some_and(|byte| byte & 0x80 != 0) && length.len() < 5 {
        length.push(stream.read_u8().await?);
    }
    let length = prost::decode_length_delimiter(&length[..])?;
    let reply = DataReply::decode(take(&mut stream, length).await?)?;
    match reply.status {
        SUCCESS => Ok((stream, reply)),
        status => Err(io::Error::other(format!("status {status}: {}", reply.message))),
    }
}

/// The verified bytes of the next packet, and where they start in the block.
async fn packet(
    stream: &mut BufReader<TcpStream>,
    crcs: Option<Chunking>,
) -> io::Result<(u64, Bytes)> {
    // The first length counts itself, the CRCs and the data, but not the head between them.
    let (length, head_length) = (stream.read_u32().await?, stream.read_u16().await?);
    let head = PacketHeader::decode(take(stream, head_length.into()).await?)?;
    let mut sums = take(stream, length.saturating_sub(4) as usize).await?;
    let Some(sum_bytes) = sums.len().checked_sub(head.length as usize) else {
        return Err(io::Error::other("a packet is malformed"));
    };
    let data = sums.split_off(sum_bytes);
    if crcs.is_some_and(|crcs| !data.chunks(crcs.bytes).flat_map(|chunk| crcs.sum(chunk)).eq(sums))
    {
        return Err(io::Error::other("the bytes do not match their checksums"));
    }
    Ok((head.offset as u64, data))
}

async fn take(stream: &mut BufReader<TcpStream>, length: usize) -> io::Result<Bytes> {
    if length > MESSAGE_BYTES_MAX {
        return Err(io::Error::other("its reply is not one of HDFS's data protocol"));
    }
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes.into())
}

fn block_and_token(located: &LocatedBlock) -> BlockAndToken {
    BlockAndToken { block: located.block.clone(), token: located.token.clone() }
}

fn chunking(kind: i32, chunk_bytes: u32) -> Option<Chunking> {
    let crc = match kind {
        1 => Crc::Ieee,
        2 => Crc::Castagnoli,
        _ => return None,
    };
    let bytes = chunk_bytes as usize;
    (1..=MESSAGE_BYTES_MAX).contains(&bytes).then_some(Chunking { crc, bytes })
}
