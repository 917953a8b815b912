//! The deadlines of the data protocol.

use std::time::Duration;

use keelfs_proto::{Error, Result, fail};

/// How long to wait for a peer with `nodes` nodes of the pipeline from it onwards.
///
/// Each hop upstream waits longer, so the neighbour of a stalled node gives up first and the blame
/// lands on the right node.
pub fn hop_timeout(io_timeout: Duration, nodes: usize) -> Duration {
    io_timeout + io_timeout / 4 * nodes.saturating_sub(1) as u32
}

/// Runs one step of an exchange with a deadline.
pub(super) async fn within<T, E: Into<Error>>(
    timeout: Duration,
    step: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    match tokio::time::timeout(timeout, step).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => fail!(Unavailable, "no answer within {timeout:?}"),
    }
}
