//! Snapshots, through the command line, the library and a mount.

mod commands;
mod mount;
mod restore;
mod space;
