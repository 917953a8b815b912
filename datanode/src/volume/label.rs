//! The contents of a volume's `volume` file, which ties it to one DataNode and one file system.

use bytes::{Buf, BufMut};
use keelfs_proto::{Result, fail};

const MAGIC: [u8; 8] = *b"KEELVOLM";
const FORMAT: u32 = 1;

/// Which node a volume belongs to, and which file system that node serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct VolumeLabel {
    /// The DataNode's UUID.
    pub(crate) node: [u8; 16],
    /// The file system's id, once the node has reached a NameNode.
    pub(crate) namespace: Option<[u8; 16]>,
}

impl VolumeLabel {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32(FORMAT);
        bytes.extend(self.node.iter().chain(self.namespace.iter().flatten()));
        bytes.put_u32(crc32c::crc32c(&bytes));
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<VolumeLabel> {
        let checked = bytes
            .split_last_chunk()
            .filter(|(body, crc)| crc32c::crc32c(body).to_be_bytes() == **crc);
        let Some(mut body) = checked.and_then(|(body, _)| body.strip_prefix(&MAGIC)) else {
            fail!(Corrupt, "it is damaged, or not a KeelFS file");
        };
        match (body.try_get_u32().unwrap_or(0), body.split_first_chunk()) {
            (FORMAT, Some((node, namespace))) => {
                Ok(VolumeLabel { node: *node, namespace: namespace.try_into().ok() })
            }
            (format, _) => fail!(
                Unsupported,
                "it has volume format {format}; this release knows only {FORMAT}"
            ),
        }
    }
}
