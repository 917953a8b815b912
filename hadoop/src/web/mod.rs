//! WebHDFS, HDFS's REST protocol, and the page behind `hdfs fsck`.
//!
//! Any NameNode answers, since it acts through a native client that finds the leader. An operation
//! that moves a file's bytes takes two requests. The NameNode logs the user in and redirects to a
//! DataNode, with a signed token in the URL. The DataNode verifies that token, and reads or writes
//! the file as that user.

mod fsck;
mod json;
mod names;
mod request;
mod response;
mod routes;
mod snapshot_json;
mod transfer;

pub use response::refusal;
pub(crate) use routes::{NodeRole, routes};
