//! The layout of a packet: two lengths, a header, every checksum, then all the data.
//!
//! The first length counts itself, the checksums and the data. The second is the header's.

use prost::Message;

use super::frame;
use keelfs_proto::checksum::sums_len;
use keelfs_proto::limits::PACKET_BYTES_MAX;
use keelfs_proto::wire::PacketHeader;
use keelfs_proto::{Result, fail};

/// The size of the two lengths that start a packet.
pub const LENGTHS_BYTES: usize = 6;
const HEADER_BYTES_MAX: usize = 128;

/// The sequence number of an empty packet that only keeps a pipeline alive.
pub const HEARTBEAT: i64 = -1;

/// Appends the lengths and the header. The checksums and the data go next.
pub fn append_header(header: &PacketHeader, out: &mut Vec<u8>) {
    let data = header.data_bytes();
    out.extend_from_slice(&((4 + sums_len(data) + data) as u32).to_be_bytes());
    out.extend_from_slice(&(header.encoded_len() as u16).to_be_bytes());
    header.encode(out).expect("a vector grows as needed");
}

/// The two lengths, known to be within the limits.
#[derive(Clone, Copy, Debug)]
pub struct PacketLengths {
    /// How many bytes of checksums and data follow the header.
    pub body: usize,
    /// How many bytes of header follow.
    pub header: usize,
}

impl PacketLengths {
    /// Reads the start of a packet.
    pub fn parse(start: [u8; LENGTHS_BYTES]) -> Result<PacketLengths> {
        PacketLengths::parse_up_to(start, sums_len(PACKET_BYTES_MAX) + PACKET_BYTES_MAX)
    }

    /// Like [`PacketLengths::parse`], for a packet whose checksums and data may take `body_max` bytes.
    pub fn parse_up_to(
        [a, b, c, d, e, f]: [u8; LENGTHS_BYTES],
        body_max: usize,
    ) -> Result<PacketLengths> {
        let header = usize::from(u16::from_be_bytes([e, f]));
        let Some(body) = (u32::from_be_bytes([a, b, c, d]) as usize).checked_sub(4) else {
            fail!(InvalidInput, "malformed packet: its lengths disagree");
        };
        if body > body_max {
            fail!(LimitExceeded, "a packet of {body} bytes is larger than the limit of {body_max}");
        } else if header > HEADER_BYTES_MAX {
            fail!(
                LimitExceeded,
                "a packet's header is larger than the limit of {HEADER_BYTES_MAX} bytes"
            );
        }
        Ok(PacketLengths { body, header })
    }

    /// Reads the header, and checks that it agrees with the lengths.
    pub fn parse_header(self, bytes: &[u8]) -> Result<PacketHeader> {
        self.parse_header_with(bytes, |data, sums| sums == sums_len(data))
    }

    /// Like [`PacketLengths::parse_header`], for Hadoop's other kinds of checksum. `fit` is given the
    /// bytes of data and of checksums, and says whether they go together.
    pub fn parse_header_with(
        self,
        bytes: &[u8],
        fit: impl FnOnce(usize, usize) -> bool,
    ) -> Result<PacketHeader> {
        let header: PacketHeader = frame::decode(bytes)?;
        let data = header.data_bytes();
        let agrees = self.body.checked_sub(data).is_some_and(|sums| fit(data, sums));
        if header.offset < 0 || header.length < 0 || !agrees {
            fail!(InvalidInput, "malformed packet: its lengths disagree");
        }
        Ok(header)
    }
}

#[cfg(test)]
mod tests {
    use keelfs_proto::ErrorKind;

    use super::*;

    #[test]
    fn the_layout_is_hadoops() {
        let mut bytes = Vec::new();
        append_header(&PacketHeader { length: 513, ..PacketHeader::default() }, &mut bytes);
        assert_eq!(bytes[..6], [0, 0, 2, 13, 0, 25]);
        assert_eq!(bytes.len(), 31);
    }

    #[test]
    fn lengths_that_are_too_large_or_disagree_are_refused() {
        assert_eq!(PacketLengths::parse([255; 6]).unwrap_err().kind(), ErrorKind::LimitExceeded);
        let header = PacketHeader { length: 10, ..PacketHeader::default() }.encode_to_vec();
        assert!(PacketLengths::parse([0, 0, 0, 18, 0, 25]).unwrap().parse_header(&header).is_ok());
        assert!(PacketLengths::parse([0, 0, 0, 19, 0, 25]).unwrap().parse_header(&header).is_err());
    }
}
