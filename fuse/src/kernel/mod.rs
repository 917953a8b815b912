//! The connection between the [`Filesystem`](crate::Filesystem) and the kernel's FUSE driver.
//!
//! `mount` mounts, serves and unmounts. Each request goes to `dispatch`, which starts the most
//! frequent kinds itself and passes the others to `adapter`.

mod adapter;
mod caller;
mod dispatch;
mod mount;
mod mount_point;
mod mount_table;

pub use mount::Mount;
pub use mount_table::MountEntry;
