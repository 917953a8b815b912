//! The scheduler's files in the cluster. Each is written once, whole, and never replaced.
//!
//! | Path under `jobs/` in the system directory | Contents |
//! | --- | --- |
//! | `running/ID.NONCE/record` | The job as it was admitted |
//! | `running/ID.NONCE/000000`, ... | The pages of its journal |
//! | `history/ID`, `attempts/ID` | An ended job's summary and attempts |
//! | `plans/ID` | What `job replay` needs |
//!
//! Only one writer can create a given page. A new leader begins by storing the next page, which
//! fences the old leader: its next append finds that page taken by another writer.
//!
//! The files of a running job are signed, because they make a leader run tasks as a user.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{Client, CreateOptions, ErrorKind, Result};
use keelfs_job_protocol::error::unless_gone;
use keelfs_job_protocol::ids::{is_job_id, system_dir};
use keelfs_job_protocol::wire::{AttemptList, JobRecord, JobSummary, JournalPage, Plan};
use keelfs_net::token::Secret;
use prost::Message;

use crate::job::Verdict;
use crate::record_format::{self, Key};

const RECORD_KEY: &str = "keelfs job records 1";
/// The extended attribute of a job's directory that [`JobStore::note_verdict`] sets.
const VERDICT_XATTR: &str = "user.verdict";
const READS_AT_ONCE: usize = 64;

/// Reads and writes the scheduler's files.
#[derive(Clone)]
pub(crate) struct JobStore {
    client: Client,
    secret: Secret,
}

/// One leader's handle on a running job's files.
pub(crate) struct Journal {
    pub(crate) id: String,
    pub(crate) nonce: u64,
    /// A random id on each page that this handle appends.
    writer: u64,
    /// The number of the next page.
    pages: usize,
    /// Signs the record and the pages. A job keeps the key that it began with, even if the
    /// cluster's keys are rotated.
    key: [u8; 32],
}

/// The outcome of appending a page.
#[derive(PartialEq)]
pub(crate) enum Appended {
    Stored,
    /// Another leader has taken the job over.
    Fenced,
}

impl Journal {
    pub(crate) fn new(id: String, nonce: u64) -> Journal {
        Journal { id, nonce, writer: rand::random(), pages: 0, key: rand::random() }
    }

    /// The key with which the job's map output is fetched. Every leader derives the same key.
    pub(crate) fn job_key(&self) -> [u8; 32] {
        let key = blake3::derive_key("keelfs job keys 1", &self.key);
        blake3::keyed_hash(&key, self.id.as_bytes()).into()
    }

    fn dir(&self) -> PathBuf {
        dir("running").join(format!("{}.{:016x}", self.id, self.nonce))
    }

    fn page(&self, number: usize) -> PathBuf {
        self.dir().join(format!("{number:06}"))
    }
}

fn dir(name: &str) -> PathBuf {
    system_dir().join("jobs").join(name)
}

impl JobStore {
    pub(crate) fn new(client: Client, secret: &Secret) -> JobStore {
        JobStore { client, secret: secret.clone() }
    }

    async fn put(&self, key: Key<'_>, path: &Path, message: &impl Message) -> Result<()> {
        let (bytes, options) =
            (record_format::encode(key, path, message), CreateOptions::new().mode(0o600));
        self.client.write(path, bytes, &options).await
    }

    async fn get<M: Message + Default>(&self, key: Key<'_>, path: PathBuf) -> Result<M> {
        record_format::decode(key, &path, self.client.read(&path).await?)
    }

    async fn names(&self, dir: PathBuf) -> Result<Vec<(String, SystemTime)>> {
        let entries = unless_gone(self.client.list(dir).await)?.into_iter().flatten();
        Ok(entries
            .filter_map(|entry| Some((entry.name.into_string().ok()?, entry.status.modified)))
            .collect())
    }

    /// A handle for each job that has a directory under `running/`.
    pub(crate) async fn running(&self) -> Result<Vec<Journal>> {
        let journal = |(name, _): (String, _)| {
            let (id, nonce) = name.split_once('.').filter(|(id, _)| is_job_id(id))?;
            Some(Journal::new(id.into(), u64::from_str_radix(nonce, 16).ok()?))
        };
        Ok(self.names(dir("running")).await?.into_iter().filter_map(journal).collect())
    }

    /// Stores a new job's record.
    pub(crate) async fn begin(&self, journal: &mut Journal, record: &JobRecord) -> Result<()> {
        journal.key = self.secret.derive(RECORD_KEY);
        self.client.create_dir_all(journal.dir(), 0o700).await?;
        self.put(Some(&journal.key), &journal.dir().join("record"), record).await
    }

    /// Reads a job's record, and finds the key that signed it. Returns `None` if the job's
    /// admission was interrupted before the record was stored.
    pub(crate) async fn record(&self, journal: &mut Journal) -> Result<Option<JobRecord>> {
        let path = journal.dir().join("record");
        let Some(bytes) = unless_gone(self.client.read(&path).await)? else { return Ok(None) };
        let open =
            |key: &[u8; 32]| record_format::decode::<JobRecord>(Some(key), &path, bytes.clone());
        let keys = self.secret.derive_all(RECORD_KEY);
        journal.key = *keys.iter().find(|key| open(key).is_ok()).unwrap_or(&keys[0]);
        open(&journal.key).map(Some)
    }

    /// Reads all pages, and sets `journal` to append after them.
    pub(crate) async fn pages(&self, journal: &mut Journal) -> Result<Vec<JournalPage>> {
        journal.pages = self.names(journal.dir()).await?.len().saturating_sub(1);
        let paths: Vec<_> = (0..journal.pages).map(|number| journal.page(number)).collect();
        let reads = stream::iter(paths).map(|path| self.get(Some(&journal.key), path));
        reads.buffered(READS_AT_ONCE).try_collect().await
    }

    /// Stores `page` under the next free number, unless another writer has taken a number first.
    pub(crate) async fn append(
        &self,
        journal: &mut Journal,
        page: JournalPage,
    ) -> Result<Appended> {
        let page = JournalPage { writer: journal.writer, ..page };
        loop {
            let path = journal.page(journal.pages);
            match self
                .put(Some(&journal.key), &path, &page)
                .await
                .map_err(|error| (error.kind(), error))
            {
                Ok(()) => break journal.pages += 1,
                Err((ErrorKind::NotFound, _)) => return Ok(Appended::Fenced),
                // An earlier append of ours may have succeeded although its reply was lost.
                Err((ErrorKind::AlreadyExists, _)) => {
                    if self.get::<JournalPage>(Some(&journal.key), path).await?.writer
                        != page.writer
                    {
                        return Ok(Appended::Fenced);
                    }
                    journal.pages += 1;
                }
                Err((_, error)) => return Err(error),
            }
        }
        Ok(Appended::Stored)
    }

    /// Records that a job has failed or was killed, where no page can be stored. An extended
    /// attribute needs no room on any DataNode.
    pub(crate) async fn note_verdict(
        &self,
        journal: &Journal,
        (state, error): Verdict,
    ) -> Result<()> {
        let page = JournalPage { verdict: state.into(), error, ..JournalPage::default() };
        let sealed = record_format::encode(Some(&journal.key), &journal.dir(), &page);
        unless_gone(self.client.set_xattr(journal.dir(), VERDICT_XATTR, sealed).await).map(drop)
    }

    pub(crate) async fn noted_verdict(&self, journal: &Journal) -> Result<Option<Verdict>> {
        let sealed = match self.client.xattr(journal.dir(), VERDICT_XATTR).await {
            Err(error) if error.kind() == ErrorKind::NoSuchAttribute => return Ok(None),
            sealed => sealed?,
        };
        let page: JournalPage = record_format::decode(Some(&journal.key), &journal.dir(), sealed)?;
        Ok(Some((page.verdict(), page.error)))
    }

    pub(crate) async fn discard(&self, journal: &Journal) -> Result<()> {
        unless_gone(self.client.remove_all(journal.dir()).await).map(drop)
    }

    /// Stores an ended job's history. If a leader has stored one already, that one is kept.
    pub(crate) async fn conclude(
        &self,
        id: &str,
        summary: &JobSummary,
        attempts: &AttemptList,
    ) -> Result<()> {
        self.add("attempts", id, attempts).await?;
        self.add("history", id, summary).await
    }

    async fn add(&self, folder: &str, id: &str, message: &impl Message) -> Result<()> {
        self.client.create_dir_all(dir(folder), 0o700).await?;
        match self.put(None, &dir(folder).join(id), message).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            stored => stored,
        }
    }

    pub(crate) async fn keep_plan(&self, id: &str, plan: &Plan) -> Result<()> {
        self.add("plans", id, plan).await
    }

    pub(crate) async fn plan(&self, id: &str) -> Result<Option<Plan>> {
        unless_gone(self.get(None, dir("plans").join(id)).await)
    }

    /// Removes the plans of jobs that ended more than `lifetime` ago.
    pub(crate) async fn forget_plans(&self, lifetime: Duration) -> Result<()> {
        for (id, ended) in self.names(dir("plans")).await? {
            if ended + lifetime < SystemTime::now() {
                unless_gone(self.client.remove_file(dir("plans").join(id)).await)?;
            }
        }
        Ok(())
    }

    pub(crate) async fn summary(&self, id: &str) -> Result<Option<JobSummary>> {
        unless_gone(self.get(None, dir("history").join(id)).await)
    }

    pub(crate) async fn attempts(&self, id: &str) -> Result<AttemptList> {
        self.get(None, dir("attempts").join(id)).await
    }

    /// The jobs in the history, with the times at which they ended, oldest first.
    pub(crate) async fn ended(&self) -> Result<Vec<(String, SystemTime)>> {
        let mut jobs = self.names(dir("history")).await?;
        jobs.sort_by_key(|(_, ended)| *ended);
        Ok(jobs)
    }

    /// Reads the summaries of `ids`, leaving out any that cannot be read. Asking for such a job by
    /// its id shows the error.
    pub(crate) async fn summaries(&self, ids: Vec<String>) -> Vec<JobSummary> {
        let read = |id: String| async move { self.summary(&id).await.ok().flatten() };
        let found: Vec<_> = stream::iter(ids).map(read).buffered(READS_AT_ONCE).collect().await;
        found.into_iter().flatten().collect()
    }

    pub(crate) async fn forget(&self, id: &str) -> Result<()> {
        for name in ["plans", "attempts", "history"] {
            unless_gone(self.client.remove_file(dir(name).join(id)).await)?;
        }
        Ok(())
    }
}
