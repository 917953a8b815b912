//! A job's output from its claim to its publication.
//!
//! Beside the output lies a hidden directory, with a claim and a directory for each attempt. The
//! claim is a file under a lease, so only one job can hold it, and that of a dead holder lapses.
//! Attempts write only into their own directories. The winners' files are gathered when all tasks
//! are done, and one rename publishes them.
//!
//! A new leader takes the claim over, and may repeat any step.
//!
//! A job that may overwrite leaves the [old output](old_output) alone until then, and publishes by an
//! [exchange](swap) of the two directories.

mod old_output;
pub mod receipt;
mod rights;
mod swap;
mod tree;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use keelfs_client::{Attributes, Client, Config, CreateOptions, ErrorKind, FileWriter, Result};
use keelfs_client_core::config::DEFAULT_UMASK;
use keelfs_proto::fail;
use old_output::OldOutput;

use crate::error::unless_gone;
use crate::ids::{as_path, path_bytes};
use crate::tuning::Tuning;
use crate::wire::{AttemptId, Spec};

const ATTEMPTS_AT_ONCE: usize = 64;
/// The empty file that marks a whole output, as in Hadoop.
const MARKER: &str = "_SUCCESS";
/// How the name of a job's hidden directory starts.
const HIDDEN_PREFIX: &str = ".keelfs-job-";
/// The attribute with the submission's nonce, which tells a job's output from the one that it replaces.
const NONCE_XATTR: &str = "user.keelfs.submission";
/// Publishing starts again if a deposed leader that still runs has got ahead, or the output's name has
/// been taken or freed meanwhile.
const PUBLISH_TRIES_MAX: usize = 5;

pub struct Staging {
    client: Client,
    output: PathBuf,
    top: PathBuf,
    /// What an earlier holder's tasks may still write lies outside this.
    own: PathBuf,
    nonce: u64,
    overwrite: bool,
    /// For a step of a workflow: what to note on the output.
    recipe: Option<String>,
    _claim: FileWriter,
}

impl Staging {
    /// The job's set-up. It also pins the shipped files, and points `spec` at the pins. `nonce` is
    /// the submission's.
    pub async fn claim(config: Config, nonce: u64, spec: &mut Spec) -> Result<Staging> {
        // Its session holds the claim and ends with the job, so it is nobody else's.
        let client = Client::connect(config.with_umask(umask_of(spec))).await?;
        let (output, top, own) = paths(spec, nonce)?;
        let (overwrite, recipe) = (Tuning::of_spec(spec)?.overwrite, receipt::recipe_of(spec));
        if !overwrite {
            require_absent(&client, &output).await?;
        }
        // An earlier leader may have got this far with the same submission.
        let is_ours = is_only_claimant(&client, &top, &own).await?;
        client.mkdir_all(top.parent().unwrap_or(&top), 0o777).await?;
        // Whatever the umask or default ACL, nobody else may change what the tasks run or have written.
        client.create_dir_all(&own, 0o755 & !client.umask()).await?;
        let _claim = match take_lease(&client, &top.join("claim"), &output, is_ours).await {
            Ok(claim) => claim,
            Err(error) => {
                // Otherwise the holder removes it.
                let _ = client.remove_dir(own).await;
                return Err(error);
            }
        };
        let staging = Staging { client, own, output, top, nonce, overwrite, recipe, _claim };
        if let Err(error) = staging.set_up(spec).await {
            staging.clean_up().await;
            return Err(error);
        }
        Ok(staging)
    }

    /// Takes over from an earlier leader. `None` if the job's files are gone.
    pub async fn take_over(config: Config, nonce: u64, spec: &Spec) -> Result<Option<Staging>> {
        let client = Client::connect(config.with_umask(umask_of(spec))).await?;
        let (output, top, own) = paths(spec, nonce)?;
        if !client.exists(&own).await? {
            return Ok(None);
        }
        let (overwrite, recipe) = (Tuning::of_spec(spec)?.overwrite, receipt::recipe_of(spec));
        let _claim = take_lease(&client, &top.join("claim"), &output, true).await?;
        Ok(Some(Staging { client, own, output, top, nonce, overwrite, recipe, _claim }))
    }

    /// The clean-up of a job that has ended before its claim could be taken over. It only deletes,
    /// so it works on a full cluster.
    pub async fn abandon(config: Config, nonce: u64, spec: &Spec) -> Result<()> {
        let (client, (output, top, own)) = (Client::connect(config).await?, paths(spec, nonce)?);
        swap::dispose_of_old(&client, &own, &output).await?;
        // The old leader's lease may have lapsed, and another job may have the claim by now.
        let unused = if is_only_claimant(&client, &top, &own).await? { top } else { own };
        unless_gone(client.remove_all(unused).await)?;
        client.close().await
    }

    /// For a job whose hidden directory is gone: fails unless an earlier leader has published it.
    pub async fn require_published(client: &Client, nonce: u64, spec: &Spec) -> Result<()> {
        let output = as_path(&spec.output);
        client.stat(output.join(MARKER)).await?;
        if Tuning::of_spec(spec)?.overwrite
            && tree::xattr(client, output, NONCE_XATTR).await? != Some(nonce.to_string().into())
        {
            fail!(NotFound, "its hidden directory has been removed");
        }
        Ok(())
    }

    async fn set_up(&self, spec: &mut Spec) -> Result<()> {
        // An earlier holder that is still alive can then neither publish nor clean up.
        for dir in [&self.top, &self.own] {
            for entry in self.client.list(dir).await? {
                let path = dir.join(&entry.name);
                if path != self.own && entry.name != "claim" {
                    if dir == &self.top && entry.status.is_dir() {
                        // That job may have died just after its exchange.
                        swap::dispose_of_old(&self.client, &path, &self.output).await?;
                    }
                    unless_gone(self.client.remove_all(path).await)?;
                }
            }
        }
        self.client.mkdir_all(self.own.join("output"), 0o777).await?;
        if self.overwrite {
            // The old output may be private, and the new files get its rights only at the end.
            self.client.set_attributes(&self.own, &Attributes::new().mode(0o700)).await?;
        } else {
            // The earlier holder may have published just before.
            require_absent(&self.client, &self.output).await?;
        }
        for (number, shipped) in spec.program.iter_mut().chain(&mut spec.shipped).enumerate() {
            let pin = self.own.join(format!("shipped-{number}"));
            match self.client.hard_link(as_path(&shipped.path), &pin).await {
                Err(error) if error.kind() == ErrorKind::CrossesQuotas => {
                    self.copy(as_path(&shipped.path), &pin).await?
                }
                linked => linked?,
            }
            shipped.path = path_bytes(pin);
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
        &self.own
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
        let (client, gathered) = (&self.client, &self.own.join("output"));
        // Only the last step in here takes it away, and only the clean-up its parent.
        if client.exists(gathered).await? {
            self.gather(winners.to_vec(), gathered).await?;
            if let Some(recipe) = &self.recipe {
                receipt::write(client, gathered, recipe).await?;
            }
            if !self.overwrite {
                return client.rename_no_replace(gathered, &self.output).await;
            }
            client.set_xattr(gathered, NONCE_XATTR, self.nonce.to_string()).await?;
            // Something else may have been put there since the submission.
            match OldOutput::inspect(client, &self.output, &[]).await? {
                None => return client.rename_no_replace(gathered, &self.output).await,
                Some(old) => old.pass_rights_on(client, gathered).await?,
            }
            swap::prepare(client, &self.own, gathered).await?;
        }
        swap::exchange_once(client, &self.own, &self.output).await?;
        client.stat(&self.own).await.map(drop)
    }

    async fn gather(&self, winners: Vec<AttemptId>, gathered: &Path) -> Result<()> {
        let gather = |attempt: AttemptId| async move {
            let from = self.own.join(attempt.to_string());
            for entry in self.client.list(&from).await? {
                let name = &entry.name;
                self.client.rename_no_replace(from.join(name), gathered.join(name)).await?;
            }
            Result::<()>::Ok(())
        };
        let gathering = stream::iter(winners).map(gather).buffer_unordered(ATTEMPTS_AT_ONCE);
        gathering.try_collect::<()>().await?;
        // An earlier leader may have made it, and given it a mode that forbids writing.
        let marker = gathered.join(MARKER);
        if self.overwrite {
            unless_gone(self.client.remove_file(&marker).await)?;
        }
        self.client.write(marker, "", &CreateOptions::new().overwrite(true)).await
    }

    /// The job's clean-up. Attempts that still run can make no more files.
    pub async fn clean_up(self) {
        let remove = async {
            if self.overwrite {
                swap::dispose_of_old(&self.client, &self.own, &self.output).await?;
            }
            let is_ours = self.client.exists(&self.own).await?;
            if is_ours { self.client.remove_all(&self.top).await } else { Ok(()) }
        };
        if let Err(error) = remove.await {
            tracing::warn!(%error, "a job's hidden directory is left for the next with its output");
        }
        // Otherwise the session expires, to the same effect.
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

/// The output, the hidden directory, and the submission's own directory in that.
fn paths(spec: &Spec, nonce: u64) -> Result<(PathBuf, PathBuf, PathBuf)> {
    let output = as_path(&spec.output);
    let (Some(parent), Some(name)) = (output.parent(), output.file_name()) else {
        fail!(InvalidInput, "the output {output:?} does not end in a name");
    };
    let top = parent.join(format!("{HIDDEN_PREFIX}{:.16}", blake3::hash(name.as_bytes()).to_hex()));
    let own = top.join(format!("{nonce:016x}"));
    Ok((output.into(), top, own))
}

/// Whoever holds the claim has a directory beside it.
async fn is_only_claimant(client: &Client, top: &Path, own: &Path) -> Result<bool> {
    let entries = unless_gone(client.list(top).await)?.unwrap_or_default();
    let dirs = entries.iter().filter(|entry| entry.status.is_dir());
    Ok(dirs.map(|entry| top.join(&entry.name)).eq([own]))
}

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
