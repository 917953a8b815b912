//! The list of all quotas.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use keelfs_proto::Result;
use keelfs_proto::wire::{self, query};

use super::Admin;
use crate::rpc::FromWire;
use crate::types::Quota;

impl Admin {
    /// Every directory that has a limit, by path.
    pub async fn quotas(&self) -> Result<Vec<(PathBuf, Quota)>> {
        let (mut all, mut after) = (Vec::<(PathBuf, _)>::new(), 0);
        loop {
            let page: wire::QuotaList = self.leader.query(query::Body::ListQuotas(after)).await?;
            let Some(last) = page.quotas.last() else { break };
            after = last.inode;
            let with_path = |quota: wire::Quota| {
                (OsStr::from_bytes(&quota.path).into(), Quota::from_wire(quota))
            };
            all.extend(page.quotas.into_iter().map(with_path));
        }
        all.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(all)
    }
}
