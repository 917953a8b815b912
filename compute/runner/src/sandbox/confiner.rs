//! Turning the node's policy into the confinement of one attempt.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use futures::future::BoxFuture;
use keelfs_executor::confiner::Confiner;
use keelfs_job_protocol::ids::path_bytes;
use keelfs_job_protocol::wire::{Confinement, Launch};
use tokio::net::UnixStream;

use super::policy::{NodeSandbox, Sandbox};
use crate::network::Destination;

impl Confiner for NodeSandbox {
    fn plan(&self, trusted: bool, own: &[PathBuf], shipped: &[&Path]) -> Confinement {
        let Sandbox { hidden, network, .. } = &self.sandbox;
        let socket = |added: &Destination| match added {
            Destination::Socket(path) => Some(path_bytes(path)),
            _ => None,
        };
        Confinement {
            readable: self.readable().map(path_bytes).collect(),
            writable: self.writable().map(path_bytes).collect(),
            hidden: hidden.iter().map(path_bytes).collect(),
            own: own.iter().map(path_bytes).collect(),
            shipped: shipped.iter().map(path_bytes).collect(),
            uid: ((self.support.root || self.support.mounts) && !trusted)
                .then_some(self.task_ids.0),
            group: self.task_ids.1,
            threads_headroom: self.node_threads,
            sockets: network.iter().filter_map(socket).collect(),
            udp: network.contains(&Destination::Udp),
            any_network: network.contains(&Destination::Anything),
            mounts: self.support.mounts,
            user_namespace: self.support.user_namespace,
            trusted,
            ..Confinement::default()
        }
    }

    fn search_path(&self, path: OsString) -> OsString {
        let is_open = |dir: &PathBuf| self.readable().any(|top| dir.starts_with(top));
        std::env::join_paths(std::env::split_paths(&path).filter(is_open)).unwrap_or(path)
    }

    /// Without UDP, the C library must be told to ask name servers over TCP.
    fn resolver_options(&self) -> Option<&'static str> {
        let has_udp =
            |added: &Destination| matches!(added, Destination::Udp | Destination::Anything);
        (!self.sandbox.network.iter().any(has_udp)).then_some("use-vc")
    }

    fn task_threads(&self) -> u64 {
        self.task_threads
    }

    fn serve_broker<'a>(&'a self, broker: UnixStream, launch: &'a Launch) -> BoxFuture<'a, ()> {
        Box::pin(self.network.serve_broker(broker, launch))
    }

    fn explain_failure(
        &self,
        error_output: &str,
        trusted: bool,
        own: &[PathBuf],
    ) -> Option<String> {
        self.explain(error_output, trusted, own)
    }
}
