//! Block tokens and DataNode UUIDs: the two fields in which a NameNode vouches for something to a
//! DataNode, by way of a Hadoop client.
//!
//! # The problem
//!
//! A Hadoop client asks a DataNode for "block 4611686018427400000". That is a [virtual
//! block](crate::virtual_block), of which the DataNode has no record. The DataNode must learn which
//! bytes are meant and that this client may read them, and should not have to call the NameNode for
//! each read.
//!
//! # How it works
//!
//! With each block, HDFS hands out a block token, which clients pass on to the DataNode unread.
//! Ours holds a signed [`Access`], which both describes the bytes and permits their use:
//!
//! | Access | Issued by | Allows |
//! | --- | --- | --- |
//! | `Read` | `getBlockLocations`, and listings with locations | Reading one virtual block |
//! | `Write` | `addBlock`, and pipeline recovery | Writing one real block, until it is fenced |
//! | `Web` | A WebHDFS redirect, in its URL | Acting as the user on one path |
//!
//! A writer also tells the first DataNode which others to forward to. Believing those addresses
//! would let any writer make a DataNode connect anywhere. So the UUID under which a NameNode
//! describes a DataNode is the node's id and a signature of that id and its address, such as
//! `3-9f2c...`. Clients hand the UUID back with the address, and [`Signer::recognize`] checks the
//! pair.
//!
//! # Invariants
//!
//! - The token alone says which bytes a request is about. The block id in a data operation is
//!   ignored, so a token for one file cannot be turned on another.
//! - A block token ends no later than the user's own token, and is revoked with it.
//! - The encoding and the key derivation strings never change, since nodes of two releases verify
//!   each other's tokens during a rolling upgrade. Every key of a rotation is tried.
//!
//! # Why not a grant
//!
//! A grant covers a range of one real block. A virtual block may span thousands of blocks, or none,
//! and must stay readable after compaction has moved its bytes to others.

use keelfs_client_core::{DataNodeInfo, NodeId};
use keelfs_net::token::{self, Secret};
use keelfs_proto::wire::Claims;
use keelfs_proto::{BlockId, Generation, InodeId, Result, fail};

use crate::schema::block_token_identifier::Access as EncodedAccess;
use crate::schema::{
    BlockTokenIdentifier, HadoopToken, HdfsDatanodeId, HdfsDatanodeInfo, ReadAccess, WebAccess,
    WriteAccess,
};
use crate::virtual_block::VirtualBlock;

/// Derives the key that signs block tokens from the cluster's secret.
const TOKEN_KEY_CONTEXT: &str = "KeelFS Hadoop ticket 1";
/// Derives the key that signs DataNodes' UUIDs.
const UUID_KEY_CONTEXT: &str = "KeelFS Hadoop node 1";
/// The kind of most block tokens. It is not HDFS's own kind, because clients would try to parse a
/// token of that kind.
const OPAQUE_TOKEN_KIND: &str = "KEELFS_TICKET";
/// The kind of a token for reading an open block. Readers ask a DataNode over IPC how long that
/// block is, and log in there only with a token of this kind.
const HDFS_TOKEN_KIND: &str = "HDFS_BLOCK_TOKEN";
/// The password with which a reader logs in to a DataNode over IPC. It need not be secret: the
/// signed identifier is the credential, and the data transfer protocol sends that whole anyway.
pub(crate) const PASSWORD: &[u8] = b"keelfs";

/// What a block token allows its bearer.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Access {
    Read(VirtualBlock),
    Write { block: BlockId, generation: Generation },
    Web(WebAccess),
}

/// Signs and verifies with keys that are derived from the cluster's secret.
pub(crate) struct Signer(Secret);

impl Signer {
    pub(crate) fn new(secret: &Secret) -> Signer {
        Signer(secret.clone())
    }

    /// The signed identifier of a block token, which ends no later than `bearer`'s own token.
    pub(crate) fn sign(&self, bearer: &Claims, access: Access) -> Vec<u8> {
        let identifier = BlockTokenIdentifier {
            expires: token::derived_expiry(bearer),
            user_token: bearer.id,
            access: Some(access.into()),
        };
        token::sign(&self.0.derive(TOKEN_KEY_CONTEXT), &identifier)
    }

    /// Fails with `Unauthenticated` unless this cluster signed the identifier and it is still
    /// valid.
    pub(crate) fn verify(&self, signed: &[u8]) -> Result<Access> {
        match self.0.derive_all(TOKEN_KEY_CONTEXT).iter().find_map(|key| token::open(key, signed)) {
            Some(BlockTokenIdentifier { expires, user_token, access: Some(access) })
                if expires > token::expiry(Default::default()) =>
            {
                self.0.check_not_revoked(user_token).map(|()| access.into())
            }
            _ => fail!(
                Unauthenticated,
                "the block token or redirect URL has expired, is damaged or belongs to another cluster"
            ),
        }
    }

    /// A whole block token, as a located block carries it.
    pub(crate) fn token(&self, bearer: &Claims, access: Access) -> HadoopToken {
        let is_open = matches!(access, Access::Read(virtual_block) if virtual_block.is_open);
        let (kind, password) =
            if is_open { (HDFS_TOKEN_KIND, PASSWORD) } else { (OPAQUE_TOKEN_KIND, &b""[..]) };
        let identifier = self.sign(bearer, access).into();
        HadoopToken {
            identifier,
            password: password.into(),
            kind: kind.into(),
            ..HadoopToken::default()
        }
    }

    /// A DataNode as Hadoop's messages describe it, with a signed UUID.
    pub(crate) fn describe(&self, node: &DataNodeInfo) -> HdfsDatanodeInfo {
        let (address, port) = node.address.rsplit_once(':').unwrap_or_default();
        let port = port.parse().unwrap_or(0);
        let name = HdfsDatanodeId {
            address: address.into(),
            host: node.host.clone(),
            uuid: uuid(&self.0.derive(UUID_KEY_CONTEXT), node.id.0, &node.address),
            data_port: port,
            http_port: port,
            ipc_port: port,
        };
        HdfsDatanodeInfo { name, rack: Some(node.location.clone()), ..HdfsDatanodeInfo::default() }
    }

    /// The id and address of a DataNode that a client names. Fails unless the name came from
    /// [`Signer::describe`], so that nodes connect to no address of a client's choosing.
    pub(crate) fn recognize(&self, name: &HdfsDatanodeId) -> Result<(NodeId, String)> {
        let address = format!("{}:{}", name.address, name.data_port);
        let id = name.uuid.split_once('-').and_then(|(id, _)| id.parse().ok());
        // Comparing the hashes takes constant time, and so reveals nothing of the right value.
        let is_right = |id: &u32| {
            let mut right = self
                .0
                .derive_all(UUID_KEY_CONTEXT)
                .into_iter()
                .map(|key| uuid(&key, *id, &address));
            right.any(|right| blake3::hash(right.as_bytes()) == blake3::hash(name.uuid.as_bytes()))
        };
        match id.filter(is_right) {
            Some(id) => Ok((NodeId(id), address)),
            None => fail!(
                InvalidInput,
                "the request names a node that is not a DataNode of this cluster"
            ),
        }
    }
}

impl From<Access> for EncodedAccess {
    fn from(access: Access) -> EncodedAccess {
        match access {
            Access::Read(block) => EncodedAccess::Read(ReadAccess {
                inode: block.inode.0,
                overwrites: block.overwrites,
                offset: block.offset,
                length: block.length,
                backing_block: block.backing_block.map(|id| id.0),
                origin: block.origin,
                is_open: block.is_open,
            }),
            Access::Write { block, generation } => {
                EncodedAccess::Write(WriteAccess { block: block.0, generation: generation.0 })
            }
            Access::Web(web) => EncodedAccess::Web(web),
        }
    }
}

impl From<EncodedAccess> for Access {
    fn from(encoded: EncodedAccess) -> Access {
        match encoded {
            EncodedAccess::Read(read) => Access::Read(VirtualBlock {
                inode: InodeId(read.inode),
                overwrites: read.overwrites,
                offset: read.offset,
                length: read.length,
                backing_block: read.backing_block.map(BlockId),
                origin: read.origin,
                is_open: read.is_open,
            }),
            EncodedAccess::Write(WriteAccess { block, generation }) => {
                Access::Write { block: BlockId(block), generation: Generation(generation) }
            }
            EncodedAccess::Web(web) => Access::Web(web),
        }
    }
}

fn uuid(key: &[u8; 32], id: u32, address: &str) -> String {
    let signature = blake3::keyed_hash(key, format!("{id} {address}").as_bytes());
    format!("{id}-{}", &signature.to_hex()[..24])
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn a_read_token_keeps_the_encoding_that_other_releases_verify() {
        let hole = VirtualBlock {
            inode: InodeId(9),
            overwrites: 2,
            offset: 3,
            length: 4,
            backing_block: None,
            origin: 0,
            is_open: false,
        };
        let backed =
            VirtualBlock { backing_block: Some(BlockId(5)), origin: 6, is_open: true, ..hole };
        for (block, encoding) in
            [(hole, "080112080809100218032004"), (backed, "0801120e0809100218032004280530063801")]
        {
            let access = Some(Access::Read(block).into());
            let bytes = BlockTokenIdentifier { expires: 1, user_token: 0, access }.encode_to_vec();
            assert_eq!(hex::encode(&bytes), encoding);
            let decoded = BlockTokenIdentifier::decode(&bytes[..]).unwrap().access.unwrap();
            assert_eq!(Access::from(decoded), Access::Read(block));
        }
    }

    #[test]
    fn only_what_this_cluster_signed_is_believed() {
        let [ours, theirs] = [(); 2].map(|()| Signer::new(&Secret::generate()));
        let access = Access::Write { block: BlockId(7), generation: Generation(0) };
        assert_eq!(ours.verify(&ours.sign(&Claims::of_cluster(), access.clone())).unwrap(), access);
        assert!(ours.verify(&theirs.sign(&Claims::of_cluster(), access.clone())).is_err());
        let expired = ours.sign(&Claims { expires: 1, ..Claims::default() }, access);
        assert!(ours.verify(&expired).is_err());

        let name = ours
            .describe(&DataNodeInfo {
                id: NodeId(3),
                address: "[::1]:9".into(),
                ..DataNodeInfo::default()
            })
            .name;
        assert_eq!(ours.recognize(&name).unwrap(), (NodeId(3), "[::1]:9".into()));
        assert!(theirs.recognize(&name).is_err());
        assert!(ours.recognize(&HdfsDatanodeId { data_port: 10, ..name.clone() }).is_err());
        assert!(
            ours.recognize(&HdfsDatanodeId { uuid: name.uuid.replacen('3', "4", 1), ..name })
                .is_err()
        );
    }
}
