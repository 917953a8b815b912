//! Reading attempts' logs for a caller who may view their job: from the cluster, or from a runner.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{BufReader, Read, Write};
use std::time::Duration;

use bytes::Bytes;
use keelfs_client::{Client, Result};
use keelfs_job_protocol::error::unless_gone;
use keelfs_job_protocol::ids::logs_dir;
use keelfs_job_protocol::wire::{AttemptId, Fetch, LogsWanted};
use keelfs_net::data::{Op, frame};
use keelfs_net::threads::blocking;
use keelfs_proto::wire::{Claims, OpReply};

use crate::term::LeaderTerm;

/// The limit on the size of one attempt's log. It is more than a runner keeps of a log.
const LOG_BYTES_MAX: u64 = 1 << 20;
const LOG_BYTES_PER_REPLY: usize = 8 << 20;
/// How long to wait for a runner. The console waits ten seconds for all of a job's logs.
const RUNNER_TIMEOUT: Duration = Duration::from_secs(3);

impl LeaderTerm {
    /// The next page of a job's saved logs, by attempt. The logs are read with only the rights of
    /// `user`, the submitter, who owns the files and could replace them with links.
    pub(crate) async fn saved_logs(
        &self,
        user: String,
        wanted: &LogsWanted,
    ) -> Result<BTreeMap<String, Bytes>> {
        let (dir, submitter) =
            (logs_dir(&user).join(&wanted.job), Claims { user, ..Claims::default() });
        let client = Client::connect(self.context.acting_as(&submitter)).await?;
        let (mut logs, mut bytes, mut after) = (BTreeMap::new(), 0, OsString::from(&wanted.after));
        while logs.is_empty() {
            let page = unless_gone(client.list_page(&dir, &after).await)?;
            let entries = page.map(|page| page.entries).unwrap_or_default();
            let Some(last) = entries.last() else { break };
            last.name.clone_into(&mut after);
            for entry in &entries {
                let name = entry.name.to_string_lossy();
                if !name.contains(&wanted.like) || bytes >= LOG_BYTES_PER_REPLY {
                    continue;
                }
                let read = async {
                    client.open(dir.join(&entry.name)).await?.read_at(0, LOG_BYTES_MAX).await
                };
                if let Some(log) = unless_gone(read.await)? {
                    bytes += log.len();
                    logs.insert(name.into(), log);
                }
            }
        }
        Ok(logs)
    }

    /// Fetches a running attempt's log from the runner whose data port is at `address`.
    pub(crate) async fn running_log(
        &self,
        address: String,
        attempt: AttemptId,
        job_key: Bytes,
    ) -> Result<Bytes> {
        let transport = keelfs_client_core::config::transport(&self.context.cluster).clone();
        // No map has this partition, so an older runner, which ignores `log`, refuses the request.
        let fetch = Fetch { attempt: Some(attempt), partition: u32::MAX, job_key, log: true };
        blocking(move || {
            let socket = transport.dial_blocking(&address, RUNNER_TIMEOUT, RUNNER_TIMEOUT)?;
            (&socket).write_all(&frame::request(Op::Hosted, &fetch))?;
            let mut input = BufReader::new(socket);
            let length = frame::read_blocking::<OpReply>(&mut input)?.into_result()?.length();
            let mut log = vec![0; length.min(LOG_BYTES_MAX) as usize];
            input.read_exact(&mut log)?;
            Ok(log.into())
        })
        .await
    }
}
