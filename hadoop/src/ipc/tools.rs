//! The small protocols behind `hdfs haadmin` and `hdfs groups`, which any NameNode answers.

use bytes::Bytes;
use keelfs_namenode::NameNodeHandle;
use keelfs_proto::wire::Claims;
use prost::Message;

use super::service::unknown_method;
use crate::context::NodeContext;
use crate::exception::{Result, throw};
use crate::schema::{HaServiceStatus, ListResponse, TextMessage};

pub(super) const HA: &str = "org.apache.hadoop.ha.HAServiceProtocol";
pub(super) const GROUPS: &str = "org.apache.hadoop.tools.GetUserMappingsProtocol";
const ACTIVE: u64 = 1;
const STANDBY: u64 = 2;

/// `HAServiceProtocol`. The leader is the active NameNode, and every other is a standby.
pub(super) fn ha(handle: &NameNodeHandle, method: &str) -> Result<Vec<u8>> {
    match (method, handle.change_obstacle().map(|error| error.to_string())) {
        ("getServiceStatus" | "getHAServiceState", not_ready_reason) => {
            let state = if handle.leads() { ACTIVE } else { STANDBY };
            Ok(HaServiceStatus {
                state,
                ready_to_become_active: not_ready_reason.is_none(),
                not_ready_reason,
            }
            .encode_to_vec())
        }
        ("monitorHealth", None) => Ok(Vec::new()),
        ("monitorHealth", Some(trouble)) => throw!(HealthCheckFailed, "{trouble}"),
        ("transitionToActive" | "transitionToStandby" | "transitionToObserver", _) => throw!(
            UnsupportedOperation,
            "KeelFS does not support the call {method}, since its NameNodes elect their leader; \
             `keelfs admin namenode lead` chooses another"
        ),
        _ => Err(unknown_method(method)),
    }
}

/// `GetUserMappingsProtocol`.
pub(super) async fn groups(
    context: &NodeContext,
    caller: &Claims,
    method: &str,
    request: Bytes,
) -> Result<Vec<u8>> {
    if method != "getGroupsForUser" {
        return Err(unknown_method(method));
    }
    let groups = context.groups_of(caller, TextMessage::decode(request)?.text).await?;
    Ok(ListResponse { items: groups.into_iter().map(Bytes::from).collect() }.encode_to_vec())
}
