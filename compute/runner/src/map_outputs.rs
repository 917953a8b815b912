//! The map outputs that a runner keeps, and serving them on the data port.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::path::PathBuf;

use bytes::Bytes;
use keelfs_job_protocol::ids::as_path;
use keelfs_job_protocol::wire::{AttemptId, Fetch, MapOutput};
use keelfs_net::transport::Socket;
use keelfs_proto::wire::OpReply;
use keelfs_proto::{Result, fail};
use parking_lot::Mutex;
use prost::Message;

/// The outputs of finished maps, by job.
#[derive(Default)]
pub(crate) struct MapOutputStore(Mutex<HashMap<String, JobOutputs>>);

struct JobOutputs {
    /// The hash of the job's key. A `Hash` is compared in constant time.
    key: blake3::Hash,
    outputs: BTreeMap<AttemptId, MapOutput>,
}

impl MapOutputStore {
    pub(crate) fn add(&self, attempt: AttemptId, job_key: &Bytes, output: MapOutput) {
        let new = || JobOutputs { key: blake3::hash(job_key), outputs: BTreeMap::new() };
        self.0
            .lock()
            .entry(attempt.job.clone())
            .or_insert_with(new)
            .outputs
            .insert(attempt, output);
    }

    pub(crate) fn jobs(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
    }

    /// Forgets a job's outputs, and returns their files.
    pub(crate) fn release(&self, job: &str) -> Vec<PathBuf> {
        let outputs = self.0.lock().remove(job).into_iter().flat_map(|kept| kept.outputs);
        outputs.map(|(_, output)| as_path(&output.path).into()).collect()
    }

    /// Sends one partition of an output. The reduce that fetches it verifies the bytes.
    pub(crate) fn serve(&self, fetch: &Fetch, socket: &Socket) -> Result<()> {
        let (path, start, end) = self.find(fetch)?;
        let file = File::open(path)?;
        let reply = OpReply { length: Some(end - start), ..OpReply::default() };
        if socket.send_file(&reply.encode_length_delimited_to_vec(), &file, start..end).is_err() {
            // Part of the data may have been sent, so an error reply would be read as more data.
            socket.tcp().shutdown(Shutdown::Both)?;
            return Err(io::Error::other("a map's output could not be sent whole").into());
        }
        Ok(())
    }

    fn find(&self, fetch: &Fetch) -> Result<(PathBuf, u64, u64)> {
        let (attempt, jobs) = (fetch.attempt.clone().unwrap_or_default(), self.0.lock());
        let kept = jobs.get(&attempt.job);
        if kept.is_some_and(|kept| kept.key != blake3::hash(&fetch.job_key)) {
            fail!(Unauthenticated, "the key is not that of {}", attempt.job);
        }
        let Some(output) = kept.and_then(|kept| kept.outputs.get(&attempt)) else {
            fail!(NotFound, "the node has no output of {attempt}");
        };
        match output.bounds.get(fetch.partition as usize..) {
            Some([start, end, ..]) if start <= end => {
                Ok((as_path(&output.path).into(), *start, *end))
            }
            _ => fail!(InvalidInput, "{attempt} has no partition {}", fetch.partition),
        }
    }
}
