//! A DataNode's IPC service. Its one method, `getReplicaVisibleLength`, tells a reader how much of
//! an open block it may read.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use keelfs_datanode::DataNodeHandle;
use keelfs_net::transport::Peer;
use prost::Message;

use super::service::{Service, unknown_method};
use crate::block_token::{Access, PASSWORD};
use crate::context::NodeContext;
use crate::exception::{Result, throw};
use crate::schema::{BlockAndClientName, MethodHeader, NumberMessage, RpcRequestHeader};

pub(crate) struct DataNodeService {
    pub(crate) context: Arc<NodeContext>,
    pub(crate) handle: DataNodeHandle,
}

impl Service for DataNodeService {
    const PROTOCOLS: &[&str] = &["org.apache.hadoop.hdfs.protocol.ClientDatanodeProtocol"];
    /// The identifier of the block token that the caller logged in with, or `None` after a simple
    /// login. Each call verifies the token again, since it may have ended meanwhile.
    type Caller = Option<Vec<u8>>;

    fn authenticate_token(
        &self,
        identifier: &[u8],
        _: IpAddr,
        proves: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Self::Caller> {
        self.context.signer.verify(identifier)?;
        if !proves(PASSWORD) {
            throw!(InvalidToken, "the block token is damaged");
        }
        Ok(Some(identifier.into()))
    }

    async fn authenticate_simple(&self, user: String, peer: Peer) -> Result<Self::Caller> {
        self.context.log_in_by_name(user, peer).await.map(|_| None)
    }

    async fn answer(
        &self,
        token: &Self::Caller,
        _: &RpcRequestHeader,
        MethodHeader { name: method, .. }: &MethodHeader,
        request: Bytes,
    ) -> Result<Vec<u8>> {
        if method != "getReplicaVisibleLength" {
            return Err(unknown_method(method));
        }
        let asked = BlockAndClientName::decode(request)?.block.unwrap_or_default();
        let (block, backing_block) = (asked.generation_stamp, asked.backing_block());
        if let Some(token) = token
            && !matches!(self.context.signer.verify(token)?, Access::Read(allowed) if allowed.backing_block == backing_block)
        {
            throw!(AccessControl, "the block token is not for block {block}");
        }
        match backing_block.and_then(|id| self.handle.lengths(id).ok()) {
            None => throw!(ReplicaNotFound, "this node has no replica of block {block}"),
            // A replica that a crash interrupted may be shorter than what was acknowledged. The
            // exception makes the reader ask the next node.
            Some(lengths) if lengths.interrupted => {
                throw!(Io, "this node stopped while block {block} was open")
            }
            Some(lengths) => Ok(NumberMessage { value: lengths.visible }.encode_to_vec()),
        }
    }
}
