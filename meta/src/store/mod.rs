//! Ordered tables of compact rows in copy-on-write trees, and their sections in an image.
//!
//! This module knows how rows are stored, and nothing of what they mean.

mod key;
mod leaf;
mod omitted_defaults;
mod record;
mod sections;
mod table;
mod tree;

pub use key::{DumpKey, dump_bytes};
pub(crate) use key::{Key, Name};

pub use omitted_defaults::OmitDefaults;
pub use record::{Joined, Record, StoredKey, StoredValue};
pub(crate) use sections::table_group;
pub use sections::{SectionLayout, Sections};
pub use table::RowForm;
pub(crate) use table::Table;
pub use tree::{Iter, KEY_BYTES_MAX, Tree, TreeBuilder, VALUE_BYTES_MAX};
