//! The small protocols of `hdfs haadmin` and `hdfs groups`.

use bytes::Bytes;
use keelfs_namenode::NameNodeHandle;
use keelfs_proto::wire::Claims;
use prost::Message;

use super::unknown_method;
use crate::Shared;
use crate::exception::{Result, throw};
use crate::schema::{Items, Standing, Text};

pub(super) const HA: &str = "org.apache.hadoop.ha.HAServiceProtocol";
pub(super) const GROUPS: &str = "org.apache.hadoop.tools.GetUserMappingsProtocol";
const ACTIVE: u64 = 1;
const STANDBY: u64 = 2;

pub(super) fn ha(handle: &NameNodeHandle, method: &str) -> Result<Vec<u8>> {
    match (method, handle.trouble().map(|error| error.to_string())) {
        ("getServiceStatus" | "getHAServiceState", obstacle) => {
            let state = if handle.leads() { ACTIVE } else { STANDBY };
            Ok(Standing { state, could_lead: obstacle.is_none(), obstacle }.encode_to_vec())
        }
        ("monitorHealth", None) => Ok(Vec::new()),
        ("monitorHealth", Some(trouble)) => throw!(Unhealthy, "{trouble}"),
        ("transitionToActive" | "transitionToStandby" | "transitionToObserver", _) => throw!(
            Unsupported,
            "KeelFS does not support the call {method}, since its NameNodes elect their leader; \
             `keelfs admin namenode lead` chooses another"
        ),
        _ => Err(unknown_method(method)),
    }
}

pub(super) async fn groups(
    shared: &Shared,
    caller: &Claims,
    method: &str,
    request: Bytes,
) -> Result<Vec<u8>> {
    if method != "getGroupsForUser" {
        return Err(unknown_method(method));
    }
    let groups = shared.groups_of(caller, Text::decode(request)?.text).await?;
    Ok(Items { items: groups.into_iter().map(Bytes::from).collect() }.encode_to_vec())
}
