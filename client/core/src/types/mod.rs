//! The plain values that the core takes and returns. Nothing here does I/O.

mod changes;
mod cluster;
mod commit;
mod create_options;
mod layout;
mod locks;
mod rewrite;
mod snapshots;
mod status;
mod target;
mod time;
mod usage;

pub use changes::*;
pub use cluster::*;
pub use commit::*;
pub use create_options::*;
pub use layout::*;
pub use locks::*;
pub use rewrite::*;
pub use snapshots::*;
pub use status::*;
pub use target::*;
pub use time::*;
pub use usage::*;
