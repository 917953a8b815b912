//! Omitted defaults: the short form of the rows that every file has.
//!
//! A field that has its most common value is left out, and sets a bit of `omitted_defaults`
//! instead. The values are part of the image's format, whatever the defaults of the settings
//! become.

use prost::Message;

use super::table::{AllFields, RowForm};
use crate::schema::{Block, Inode};

/// The row form of inodes and blocks.
pub struct OmitDefaults;

/// Implements the short form of a row type, from each field's bit and default. A default may be the
/// value of another field, which must then be listed first.
macro_rules! omitted_defaults {
    ($row:ident: $type:ty { $($bit:literal $field:ident = $value:expr,)* }) => {
        impl RowForm<$type> for OmitDefaults {
            fn encode($row: &$type) -> Vec<u8> {
                let mut short = *$row;
                $(if $row.$field == $value && $row.$field != 0 {
                    (short.$field, short.omitted_defaults) = (0, short.omitted_defaults | 1 << $bit);
                })*
                short.encode_to_vec()
            }

            fn decode(bytes: &[u8]) -> $type {
                let mut $row: $type = AllFields::decode(bytes);
                let omitted_defaults = std::mem::take(&mut $row.omitted_defaults);
                $(if omitted_defaults & 1 << $bit != 0 {
                    $row.$field = $value;
                })*
                $row
            }
        }
    };
}

omitted_defaults!(inode: Inode {
    0 mode = 0o644,
    1 links = 1,
    2 replication = 3,
    3 block_chunks = 1 << 18,
    4 extents = 1,
    5 stored = inode.length,
});

omitted_defaults!(block: Block {
    0 replication = 3,
    1 refcount = 1,
    2 length = 1 << 27,
    3 live_bytes = block.length,
});

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes must never change.
    fn assert_stored_as<V>(row: V, bytes: &[u8])
    where
        V: Message + PartialEq + std::fmt::Debug,
        OmitDefaults: RowForm<V>,
    {
        assert_eq!(OmitDefaults::encode(&row), bytes);
        assert_eq!(OmitDefaults::decode(bytes), row);
        assert_eq!(OmitDefaults::decode(&row.encode_to_vec()), row);
    }

    #[test]
    fn each_omitted_default_has_its_own_bit() {
        let inode = Inode { length: 9, ..Inode::default() };
        let inodes = [
            Inode { mode: 0o644, ..inode },
            Inode { links: 1, ..inode },
            Inode { replication: 3, ..inode },
            Inode { block_chunks: (128 << 20) / 512, ..inode },
            Inode { extents: 1, ..inode },
            Inode { stored: 9, ..inode },
        ];
        for (bit, row) in inodes.into_iter().enumerate() {
            assert_stored_as(row, &[0x30, 9, 0x90, 1, 1 << bit]);
        }
        assert_stored_as(Inode { links: 2, extents: 1, ..inode }, b"\x30\x09\x38\x02\x90\x01\x10");
        let block = Block { length: 9, ..Block::default() };
        assert_stored_as(Block { replication: 3, ..block }, b"\x08\x09\x40\x01");
        assert_stored_as(Block { refcount: 1, ..block }, b"\x08\x09\x40\x02");
        assert_stored_as(Block { live_bytes: 9, ..block }, b"\x08\x09\x40\x08");
        assert_stored_as(Block { length: 128 << 20, live_bytes: 128 << 20, ..block }, b"\x40\x0c");
        assert_stored_as(Block::default(), b"");
    }
}
