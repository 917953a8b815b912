//! What every call to a NameNode goes through: finding the leader, waiting, and knowing a retry.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use keelfs_namenode::{InProcessCaller, NameNodeHandle};
use keelfs_net::audit;
use keelfs_net::transport::Peer;
use keelfs_proto::wire::Claims;
use tokio::time::sleep;

use super::{Service, methods, tools};
use crate::Shared;
use crate::exception::{Class, Result, shown, throw};
use crate::fs::Fs;
use crate::schema::{CallHead, Method};

/// A call that may succeed later is held for this long, since few clients would try again.
const HOLD_MAX: Duration = Duration::from_secs(15);
const HOLD_STEP: Duration = Duration::from_millis(200);
/// Clients never say which replies they have received. Each run of this many calls passes for a client
/// of its own, which is forgotten once it has been idle.
const CALLS_PER_RUN: u32 = 256;

pub(crate) struct NameNode {
    pub(crate) shared: Arc<Shared>,
    pub(crate) handle: NameNodeHandle,
}

impl Service for NameNode {
    const PROTOCOLS: &[&str] =
        &["org.apache.hadoop.hdfs.protocol.ClientProtocol", tools::HA, tools::GROUPS];
    type Caller = (Arc<Claims>, InProcessCaller);

    fn admit_by_proof(
        &self,
        identifier: &[u8],
        peer: IpAddr,
        proves: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Self::Caller> {
        self.shared.require_login()?;
        let claims = self.shared.log_in_by_proof(identifier, peer, proves)?;
        Ok((Arc::new(claims.clone()), self.handle.admit(claims, peer)))
    }

    async fn admit_by_name(&self, user: String, peer: Peer) -> Result<Self::Caller> {
        let claims = self.shared.log_in_by_name(user, peer).await?;
        Ok((Arc::new(claims.clone()), self.handle.admit(claims, peer.address)))
    }

    async fn answer(
        &self,
        (user, caller): &Self::Caller,
        head: &CallHead,
        Method { name: method, protocol }: &Method,
        request: Bytes,
    ) -> Result<Vec<u8>> {
        // Some calls are answered without a native one, or in the node's own name.
        self.shared
            .secret
            .check(user)
            .inspect_err(|error| audit::record(user, "hadoop call", shown(method), Some(error)))?;
        // Every NameNode answers these, leader or not.
        match (&protocol[..], &method[..]) {
            (tools::HA, _) | (_, "getHAServiceState") => return tools::ha(&self.handle, method),
            (tools::GROUPS, _) => return tools::groups(&self.shared, user, method, request).await,
            // `dfsadmin -safemode` asks each NameNode in turn, and stops at the first that refuses.
            (_, "setSafeMode") if !self.handle.leads() => {
                let fs = Fs::remote(self.shared.clone(), Claims::clone(user)).await?;
                return methods::call(&fs, method, request).await;
            }
            _ => {}
        }
        let (run, call) = identify(&user.user, head).unzip();
        let deadline = Instant::now() + HOLD_MAX;
        loop {
            if !self.handle.leads_after_election().await {
                throw!(
                    Standby,
                    "this NameNode is not the leader; `keelfs admin hadoop-config` writes a configuration that finds it"
                );
            }
            let request_context = caller.request_context(run.clone().unwrap_or_default());
            let fs = Fs::local(self.shared.clone(), user.clone(), request_context, call);
            match methods::call(&fs, method, request.clone()).await {
                Err(exception) if exception.class == Class::Retry && Instant::now() < deadline => {
                    sleep(HOLD_STEP).await
                }
                outcome => return outcome,
            }
        }
    }
}

/// A native client's id and a call's number that are the same for each retry, if it can be known.
fn identify(user: &str, head: &CallHead) -> Option<(Bytes, u64)> {
    let call = u32::try_from(head.call).ok().filter(|_| head.client.len() == 16)?;
    let run = (call / CALLS_PER_RUN).to_le_bytes();
    let digest = blake3::hash(&[&head.client, &run[..], user.as_bytes()].concat());
    Some((Bytes::copy_from_slice(&digest.as_bytes()[..16]), (call % CALLS_PER_RUN).into()))
}
