//! The data path of reads.
//!
//! A [`FileSource`] maps a file's offsets to [`BlockSpan`]s, and `fetch` gets those from DataNodes.
//! [`ReadAhead`] fetches before a reader asks, and [`FileReader`] adds a position.

mod checksum;
mod fetch;
mod read_ahead;
mod reader;
mod source;
mod span;

pub use checksum::FileChecksum;
pub use read_ahead::{Prefetched, ReadAhead, ReadAheadDepth, ReadAheadPolicy};
pub use reader::{FileReader, chunk_sums};
pub use source::FileSource;
pub(crate) use span::responsive_holder;
pub use span::{BlockHolders, BlockSpan};
