//! The one call that readers make to a DataNode: how much of an open block they may read.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use keelfs_datanode::Door;
use keelfs_proto::BlockId;
use prost::Message;

use super::{Service, unknown_method};
use crate::Shared;
use crate::exception::{Result, throw};
use crate::schema::{BlockAndWriter, CallHead, Number};

pub(crate) struct DataNode {
    pub(crate) shared: Arc<Shared>,
    pub(crate) door: Door,
}

impl Service for DataNode {
    const PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientDatanodeProtocol";
    type Caller = ();

    async fn admit(&self, _: String, _: IpAddr) -> Result<()> {
        self.shared.require_login()
    }

    async fn answer(&self, (): &(), _: &CallHead, method: &str, request: Bytes) -> Result<Vec<u8>> {
        if method != "getReplicaVisibleLength" {
            return Err(unknown_method(method));
        }
        let block = BlockAndWriter::decode(request)?.block.unwrap_or_default().stamp;
        match self.door.lengths(BlockId(block)) {
            Err(_) => throw!(NoReplica, "this node has no replica of block {block}"),
            // The reader asks the next node.
            Ok(lengths) if lengths.interrupted => {
                throw!(Io, "this node stopped while block {block} was open")
            }
            Ok(lengths) => Ok(Number { value: lengths.visible }.encode_to_vec()),
        }
    }
}
