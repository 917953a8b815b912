//! Committing a job's output exactly once.
//!
//! A task may run several times, and an attempt that was given up may still be writing. The leader
//! may die halfway through the commit, and a deposed leader may still be running. Two jobs may name
//! the same output. In every case, a reader must find either no new output, or exactly one
//! attempt's files for each task.
//!
//! # Layout
//!
//! While a job makes `/data/out`, everything lies in a hidden directory beside that path:
//!
//! ```text
//! /data/.keelfs-job-HASH/      HASH is of the name "out"
//!     claim                    an empty file, open for write
//!     NONCE/                   this submission's directory
//!         shipped-0            a link to each shipped file
//!         attempt_..._0/       one for each attempt, which writes nowhere else
//!         output/              where the winners' files are gathered
//! ```
//!
//! The claim is under a lease. So a second job for the same output is refused at submission, and
//! the claim of a dead holder lapses with its session. The next holder removes the directories of
//! other submissions, after which an earlier holder that is still alive can neither publish nor
//! clean up.
//!
//! # The commit
//!
//! The scheduler first stores its verdict, which fixes the winners. [`Staging::publish`] then moves
//! each winner's files into `output/`, adds `_SUCCESS`, and renames `output/` to `/data/out`. That
//! one rename is the commit.
//!
//! A new leader takes the claim over and publishes again, wherever the old leader stopped. Files
//! that were moved already are no longer in their attempts' directories, so none is moved twice. If
//! `output/` is gone while `NONCE/` remains, the rename has been made.
//!
//! A job that may overwrite leaves the old output alone until the commit, checks it (`old_output`),
//! and exchanges the two directories (`swap`, which explains how that happens only once).
//!
//! # Why tasks do not commit
//!
//! Hadoop has each task move its files when it finishes, which spreads the work. But a task's
//! commit then needs a protocol of its own against duplicate attempts, and cannot be taken back.
//! Here a finished reduce can still be run again when a map's output changes, and the files of a
//! losing attempt are simply never moved.

mod layout;
mod old_output;
pub mod receipt;
mod rights;
mod swap;
mod tree;

use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{Attributes, Client, Config, CreateOptions, ErrorKind, FileWriter, Result};
use keelfs_client_core::config::DEFAULT_UMASK;
use keelfs_proto::paths::SNAPSHOT_DIR;
use keelfs_proto::{InodeId, fail};
use layout::{MARKER, paths};
use old_output::OldOutput;

use crate::error::unless_gone;
use crate::ids::{as_path, path_bytes};
use crate::tuning::JobSettings;
use crate::wire::{AttemptId, Spec};

const ATTEMPTS_AT_ONCE: usize = 64;
/// The extended attribute that holds the submission's nonce. It tells a job's output from the
/// output that the job replaces.
const NONCE_XATTR: &str = "user.keelfs.submission";
/// Publishing starts again if a deposed leader has moved the same files first, or if the output's
/// name has been taken or freed meanwhile.
const PUBLISH_TRIES_MAX: usize = 5;

/// A job's claim on its output, and its hidden directory.
pub struct Staging {
    client: Client,
    output: PathBuf,
    /// The hidden directory.
    hidden_dir: PathBuf,
    /// This submission's directory within the hidden directory. The tasks of an earlier job for the
    /// same output may still be writing, but not in here.
    submission_dir: PathBuf,
    nonce: u64,
    overwrite: bool,
    /// For a step of a workflow, the recipe to put in the output's [`receipt`].
    recipe: Option<String>,
    _claim: FileWriter,
}

impl Staging {
    /// Claims the output for the submission with `nonce`, and makes the hidden directory. It links
    /// the shipped files there, so that they last as long as the job, and points `spec` at the
    /// links.
    pub async fn claim(config: Config, nonce: u64, spec: &mut Spec) -> Result<Staging> {
        // The claim lasts as long as its session, so each job needs a client of its own.
        let client = Client::connect(config.with_umask(umask_of(spec))).await?;
        let (output, hidden_dir, submission_dir) = paths(spec, nonce)?;
        let (overwrite, recipe) = (JobSettings::of_spec(spec)?.overwrite, receipt::recipe_of(spec));
        if !overwrite {
            require_absent(&client, &output).await?;
        }
        // An earlier leader may have got this far with the same submission.
        let is_ours = is_only_claimant(&client, &hidden_dir, &submission_dir).await?;
        client.mkdir_all(hidden_dir.parent().unwrap_or(&hidden_dir), 0o777).await?;
        // Whatever the umask or default ACL, nobody else may change what the tasks run or have
        // written.
        client.create_dir_all(&submission_dir, 0o755 & !client.umask()).await?;
        let _claim = match take_lease(&client, &hidden_dir.join("claim"), &output, is_ours).await {
            Ok(claim) => claim,
            Err(error) => {
                // If this fails, the holder of the claim removes the directory when it cleans up.
                let _ = client.remove_dir(submission_dir).await;
                return Err(error);
            }
        };
        let staging = Staging {
            client,
            submission_dir,
            output,
            hidden_dir,
            nonce,
            overwrite,
            recipe,
            _claim,
        };
        if let Err(error) = staging.set_up(spec).await {
            staging.clean_up().await;
            return Err(error);
        }
        Ok(staging)
    }

    /// Takes the claim over from an earlier leader. Returns `None` if the job's files are gone.
    pub async fn take_over(config: Config, nonce: u64, spec: &Spec) -> Result<Option<Staging>> {
        let client = Client::connect(config.with_umask(umask_of(spec))).await?;
        let (output, hidden_dir, submission_dir) = paths(spec, nonce)?;
        if !client.exists(&submission_dir).await? {
            return Ok(None);
        }
        let (overwrite, recipe) = (JobSettings::of_spec(spec)?.overwrite, receipt::recipe_of(spec));
        let _claim = take_lease(&client, &hidden_dir.join("claim"), &output, true).await?;
        Ok(Some(Staging {
            client,
            submission_dir,
            output,
            hidden_dir,
            nonce,
            overwrite,
            recipe,
            _claim,
        }))
    }

    /// Cleans up after a job that has ended before its claim could be taken over. It writes no
    /// data, so it works on a full cluster.
    pub async fn abandon(config: Config, nonce: u64, spec: &Spec) -> Result<()> {
        let (client, (output, hidden_dir, submission_dir)) =
            (Client::connect(config).await?, paths(spec, nonce)?);
        swap::dispose_of_old(&client, &submission_dir, &output).await?;
        // The old leader's lease may have lapsed, and another job may have the claim by now.
        let unused = if is_only_claimant(&client, &hidden_dir, &submission_dir).await? {
            hidden_dir
        } else {
            submission_dir
        };
        unless_gone(client.remove_all(unused).await)?;
        client.close().await
    }

    /// For a job whose hidden directory is gone: fails unless an earlier leader has published it.
    pub async fn require_published(client: &Client, nonce: u64, spec: &Spec) -> Result<()> {
        let output = as_path(&spec.output);
        client.stat(output.join(MARKER)).await?;
        if JobSettings::of_spec(spec)?.overwrite
            && tree::xattr(client, output, NONCE_XATTR).await? != Some(nonce.to_string().into())
        {
            fail!(NotFound, "its hidden directory has been removed");
        }
        Ok(())
    }

    async fn set_up(&self, spec: &mut Spec) -> Result<()> {
        // Remove what earlier holders of the claim have left. If such a holder is still alive, it
        // can then neither publish nor clean up.
        for dir in [&self.hidden_dir, &self.submission_dir] {
            for entry in self.client.list(dir).await? {
                let path = dir.join(&entry.name);
                if path != self.submission_dir && entry.name != "claim" {
                    if dir == &self.hidden_dir && entry.status.is_dir() {
                        // The earlier job may have died just after it exchanged its output for the
                        // old one, which then still lies in that job's directory.
                        swap::dispose_of_old(&self.client, &path, &self.output).await?;
                    }
                    unless_gone(self.client.remove_all(path).await)?;
                }
            }
        }
        self.client.mkdir_all(self.submission_dir.join("output"), 0o777).await?;
        if self.overwrite {
            // The old output may be private, and the new files get its rights only at the end.
            self.client
                .set_attributes(&self.submission_dir, &Attributes::new().mode(0o700))
                .await?;
        } else {
            // The claim's earlier holder may have published the output just before this job took
            // the claim.
            require_absent(&self.client, &self.output).await?;
        }
        for (number, shipped) in spec.program.iter_mut().chain(&mut spec.shipped).enumerate() {
            let link = self.submission_dir.join(format!("shipped-{number}"));
            match self.client.hard_link(as_path(&shipped.path), &link).await {
                Err(error)
                    if [ErrorKind::CrossesQuotas, ErrorKind::ReadOnlySnapshot]
                        .contains(&error.kind()) =>
                {
                    self.copy(as_path(&shipped.path), &link).await?
                }
                linked => linked?,
            }
            shipped.path = path_bytes(link);
        }
        Ok(())
    }

    async fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        let mut reader = self.client.open(from).await?;
        let mut writer = self.client.create(to, &CreateOptions::new().mode(0o600)).await?;
        while let Some(bytes) = reader.next_bytes().await? {
            writer.write_bytes(bytes).await?;
        }
        writer.close().await
    }

    pub fn attempts_dir(&self) -> &Path {
        &self.submission_dir
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Makes the output appear, with all that `winners` wrote and nothing else.
    pub async fn publish(&self, winners: Vec<AttemptId>) -> Result<()> {
        for _ in 1..PUBLISH_TRIES_MAX {
            match self.try_publish(&winners).await {
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) => {}
                outcome => return outcome,
            }
        }
        self.try_publish(&winners).await
    }

    async fn try_publish(&self, winners: &[AttemptId]) -> Result<()> {
        let (client, gathered) = (&self.client, &self.submission_dir.join("output"));
        // The directory is gone only if an earlier try has got through this block. The `stat` below
        // tells that case from a job whose hidden directory was removed.
        if client.exists(gathered).await? {
            self.gather(winners.to_vec(), gathered).await?;
            if let Some(recipe) = &self.recipe {
                receipt::write(client, gathered, recipe).await?;
            }
            if !self.overwrite {
                return client.rename_no_replace(gathered, &self.output).await;
            }
            client.set_xattr(gathered, NONCE_XATTR, self.nonce.to_string()).await?;
            // Check the old output again, since it may have changed since the submission.
            match OldOutput::inspect(client, &self.output, &[]).await? {
                None => return client.rename_no_replace(gathered, &self.output).await,
                Some(old) => old.pass_rights_on(client, gathered).await?,
            }
            swap::prepare(client, &self.submission_dir, gathered).await?;
        }
        swap::exchange_once(client, &self.submission_dir, &self.output).await?;
        client.stat(&self.submission_dir).await.map(drop)
    }

    async fn gather(&self, winners: Vec<AttemptId>, gathered: &Path) -> Result<()> {
        let gather = |attempt: AttemptId| async move {
            let from = self.submission_dir.join(attempt.to_string());
            for entry in self.client.list(&from).await? {
                let name = &entry.name;
                self.client.rename_no_replace(from.join(name), gathered.join(name)).await?;
            }
            Result::<()>::Ok(())
        };
        let gathering = stream::iter(winners).map(gather).buffer_unordered(ATTEMPTS_AT_ONCE);
        gathering.try_collect::<()>().await?;
        // An earlier leader may have made the marker, and given it a mode that forbids writing.
        let marker = gathered.join(MARKER);
        if self.overwrite {
            unless_gone(self.client.remove_file(&marker).await)?;
        }
        self.client.write(marker, "", &CreateOptions::new().overwrite(true)).await
    }

    /// Removes the hidden directory and gives up the claim. Attempts that still run can then make
    /// no more files.
    pub async fn clean_up(self) {
        let remove = async {
            if self.overwrite {
                swap::dispose_of_old(&self.client, &self.submission_dir, &self.output).await?;
            }
            let is_ours = self.client.exists(&self.submission_dir).await?;
            if is_ours { self.client.remove_all(&self.hidden_dir).await } else { Ok(()) }
        };
        if let Err(error) = remove.await {
            tracing::warn!(%error, "a job's hidden directory is left for the next with its output");
        }
        // If closing fails, the session expires, which also ends the claim.
        let _ = self.client.close().await;
    }
}

/// The umask of a job's files. It leaves the submitter the rights that the job itself needs.
pub fn umask_of(spec: &Spec) -> u32 {
    spec.umask.unwrap_or(DEFAULT_UMASK) & 0o077
}

/// Fails if a job that reads `inputs` could not publish `output`.
pub async fn check_output(
    client: &Client,
    output: &Path,
    overwrite: bool,
    inputs: &[&Path],
) -> Result<()> {
    // Otherwise an old output in a snapshot would be refused for some lesser reason.
    for dir in output.ancestors().filter(|dir| dir.ends_with(SNAPSHOT_DIR)) {
        if client.stat(dir).await.is_ok_and(|status| InodeId(status.inode).is_in_snapshot()) {
            fail!(ReadOnlySnapshot, "the output {output:?}: a snapshot cannot be changed");
        }
    }
    if !overwrite {
        return require_absent(client, output).await;
    }
    match OldOutput::inspect(client, output, inputs).await? {
        Some(old) => old.check_trash(client, output).await,
        None => Ok(()),
    }
}

async fn require_absent(client: &Client, output: &Path) -> Result<()> {
    if unless_gone(client.symlink_stat(output).await)?.is_some() {
        fail!(
            AlreadyExists,
            "the output {output:?} exists already; name another, or replace it with --overwrite"
        );
    }
    Ok(())
}

/// Whether no other submission has a directory in the hidden directory. A job makes its directory
/// before it takes the claim, so no other job can then hold the claim.
async fn is_only_claimant(
    client: &Client,
    hidden_dir: &Path,
    submission_dir: &Path,
) -> Result<bool> {
    let entries = unless_gone(client.list(hidden_dir).await)?.unwrap_or_default();
    let dirs = entries.iter().filter(|entry| entry.status.is_dir());
    Ok(dirs.map(|entry| hidden_dir.join(&entry.name)).eq([submission_dir]))
}

/// Opens the claim file for write. With `by_force`, lease recovery first fences its current writer.
async fn take_lease(
    client: &Client,
    claim: &Path,
    output: &Path,
    by_force: bool,
) -> Result<FileWriter> {
    let taken = match client.create(claim, &CreateOptions::new().parents(true)).await {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            if by_force {
                client.recover(claim).await?;
            }
            client.append(claim).await
        }
        created => return created,
    };
    match taken {
        Err(error) if matches!(error.kind(), ErrorKind::Busy | ErrorKind::NotFound) => fail!(
            Busy,
            "another job is making {output:?}; if that one has died, its claim lapses with its session"
        ),
        taken => taken,
    }
}
