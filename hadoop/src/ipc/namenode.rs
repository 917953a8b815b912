//! A NameNode's IPC service: what happens to every call before its method runs.
//!
//! A follower throws `StandbyException`, on which a client that is configured for high availability
//! tries the next NameNode. The leader runs the method through its in-process handle, and repeats a
//! method that fails for a passing reason.
//!
//! # Retries
//!
//! A Hadoop client repeats a call under the same client id and call id, also at a new leader. These
//! become a key of the replicated retry cache, so a rename that is sent twice happens once. But the
//! cache drops a client's replies only when the client acknowledges them or falls idle, and a
//! Hadoop client does neither if it runs for months. So each group of 256 consecutive calls poses
//! as a native client of its own: call 1000 is call 232 of group 3. A group falls idle once the
//! Hadoop client has moved on, and is then forgotten.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use keelfs_namenode::{InProcessCaller, NameNodeHandle};
use keelfs_net::audit;
use keelfs_net::transport::Peer;
use keelfs_proto::wire::Claims;
use tokio::time::sleep;

use super::service::Service;
use super::{methods, tools};
use crate::context::NodeContext;
use crate::exception::{Class, Result, sanitize, throw};
use crate::fs::FileSystem;
use crate::schema::{MethodHeader, RpcRequestHeader};

/// How long the server itself repeats a call that throws `RetriableException`. Few clients would
/// try again on their own.
const HOLD_MAX: Duration = Duration::from_secs(15);
/// The pause between those attempts.
const HOLD_STEP: Duration = Duration::from_millis(200);
/// How many consecutive calls share a client id in the retry cache.
const CALLS_PER_GROUP: u32 = 256;

pub(crate) struct NameNodeService {
    pub(crate) context: Arc<NodeContext>,
    pub(crate) handle: NameNodeHandle,
}

impl Service for NameNodeService {
    const PROTOCOLS: &[&str] =
        &["org.apache.hadoop.hdfs.protocol.ClientProtocol", tools::HA, tools::GROUPS];
    type Caller = (Arc<Claims>, InProcessCaller);

    fn authenticate_token(
        &self,
        identifier: &[u8],
        peer: IpAddr,
        proves: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Self::Caller> {
        self.context.require_login()?;
        let claims = self.context.log_in_by_proof(identifier, peer, proves)?;
        Ok((Arc::new(claims.clone()), self.handle.caller(claims, peer)))
    }

    async fn authenticate_simple(&self, user: String, peer: Peer) -> Result<Self::Caller> {
        let claims = self.context.log_in_by_name(user, peer).await?;
        Ok((Arc::new(claims.clone()), self.handle.caller(claims, peer.address)))
    }

    async fn answer(
        &self,
        (user, caller): &Self::Caller,
        header: &RpcRequestHeader,
        MethodHeader { name: method, protocol }: &MethodHeader,
        request: Bytes,
    ) -> Result<Vec<u8>> {
        // The token may have expired or been revoked since the login. Native calls check that too,
        // but some methods make none, or make them in the cluster's name.
        self.context.secret.check(user).inspect_err(|error| {
            audit::record(user, "hadoop call", sanitize(method), Some(error))
        })?;
        // Every NameNode answers these, leader or not.
        match (&protocol[..], &method[..]) {
            (tools::HA, _) | (_, "getHAServiceState") => return tools::ha(&self.handle, method),
            (tools::GROUPS, _) => return tools::groups(&self.context, user, method, request).await,
            // `dfsadmin -safemode` asks each NameNode in turn, and stops at the first that refuses.
            // So a follower passes the call on to the leader.
            (_, "setSafeMode") if !self.handle.leads() => {
                let fs = FileSystem::remote(self.context.clone(), Claims::clone(user)).await?;
                return methods::call(&fs, method, request).await;
            }
            _ => {}
        }
        let (group, call) = retry_cache_key(&user.user, header).unzip();
        let deadline = Instant::now() + HOLD_MAX;
        loop {
            if !self.handle.leads_after_election().await {
                throw!(
                    Standby,
                    "this NameNode is not the leader; `keelfs admin hadoop-config` writes a configuration that finds it"
                );
            }
            let request_context = caller.request_context(group.clone().unwrap_or_default());
            let fs =
                FileSystem::in_process(self.context.clone(), user.clone(), request_context, call);
            match methods::call(&fs, method, request.clone()).await {
                Err(exception)
                    if exception.class == Class::Retriable && Instant::now() < deadline =>
                {
                    sleep(HOLD_STEP).await
                }
                outcome => return outcome,
            }
        }
    }
}

/// The native client id and call number that every retry of this call shares, or `None` if the
/// client sends no usable id. The user's name is hashed in, so that nobody can fetch another user's
/// replies.
fn retry_cache_key(user: &str, header: &RpcRequestHeader) -> Option<(Bytes, u64)> {
    let call = u32::try_from(header.call).ok().filter(|_| header.client.len() == 16)?;
    let group = (call / CALLS_PER_GROUP).to_le_bytes();
    let digest = blake3::hash(&[&header.client, &group[..], user.as_bytes()].concat());
    Some((Bytes::copy_from_slice(&digest.as_bytes()[..16]), (call % CALLS_PER_GROUP).into()))
}
