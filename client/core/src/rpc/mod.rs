//! Calls to the NameNodes: the edge at which typed values become wire messages, and back.
//!
//! [`NameNodeClient`] has a typed method for each call, in `queries`, `control` and `changes`. It
//! sends the messages that `convert` makes over a [`NameNodeChannel`]. [`LeaderRpc`] is the channel
//! over the network, which finds the leader and retries.

mod call_ids;
mod call_stream;
mod changes;
mod channel;
mod control;
mod convert;
mod follower;
mod leader;
mod probe;
mod queries;
mod route;
mod snapshots;

pub(crate) use channel::Answer;
pub use channel::{CallInterceptor, ChangeReply, NameNodeChannel, NameNodeClient, QueryCost};
pub(crate) use convert::{FromWire, ToWire};
pub use leader::LeaderRpc;
pub use probe::{LeaderProbe, probe_namenodes};
pub use route::{LeaderRoute, RouteAttempt};
pub use snapshots::check_snapshot_name;
