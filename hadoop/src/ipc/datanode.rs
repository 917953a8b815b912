//! The one call that readers make to a DataNode: how much of an open block they may read.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use keelfs_datanode::DataNodeHandle;
use keelfs_net::transport::Peer;
use keelfs_proto::BlockId;
use prost::Message;

use super::{Service, unknown_method};
use crate::Shared;
use crate::exception::{Result, throw};
use crate::schema::{BlockAndWriter, CallHead, Method, Number, ticket};
use crate::tickets::PASSWORD;

pub(crate) struct DataNode {
    pub(crate) shared: Arc<Shared>,
    pub(crate) handle: DataNodeHandle,
}

impl Service for DataNode {
    const PROTOCOLS: &[&str] = &["org.apache.hadoop.hdfs.protocol.ClientDatanodeProtocol"];
    /// A ticket. A caller who only gave a name has none.
    type Caller = Option<Vec<u8>>;

    fn admit_by_proof(
        &self,
        identifier: &[u8],
        _: IpAddr,
        proves: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Self::Caller> {
        self.shared.signer.verify(identifier)?;
        if !proves(PASSWORD) {
            throw!(BadToken, "the ticket is damaged");
        }
        Ok(Some(identifier.into()))
    }

    async fn admit_by_name(&self, user: String, peer: Peer) -> Result<Self::Caller> {
        self.shared.log_in_by_name(user, peer).await.map(|_| None)
    }

    async fn answer(
        &self,
        ticket: &Self::Caller,
        _: &CallHead,
        Method { name: method, .. }: &Method,
        request: Bytes,
    ) -> Result<Vec<u8>> {
        if method != "getReplicaVisibleLength" {
            return Err(unknown_method(method));
        }
        let block = BlockAndWriter::decode(request)?.block.unwrap_or_default().stamp;
        if let Some(ticket) = ticket
            && !matches!(self.shared.signer.verify(ticket)?, ticket::Body::Read(window) if window.block == block)
        {
            throw!(Denied, "the ticket is not for block {block}");
        }
        match self.handle.lengths(BlockId(block)) {
            Err(_) => throw!(NoReplica, "this node has no replica of block {block}"),
            // The reader asks the next node.
            Ok(lengths) if lengths.interrupted => {
                throw!(Io, "this node stopped while block {block} was open")
            }
            Ok(lengths) => Ok(Number { value: lengths.visible }.encode_to_vec()),
        }
    }
}
