//! Runs a tree copy for the shell, and turns its faults into error lines.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::anyhow;
use keelfs_client::{Client, CreateOptions};
use keelfs_distcp::{CopyFault, CopyOptions, CopyPair, CopyPath, Endpoint, Preserve, TreeCopy};

use super::progress::{Progress, Totals};
use crate::fs::failure::{At, Failure, NOT_DIRECTORY, NOT_FOUND, Result, reading};
use crate::fs::pathname::Pathname;

/// Copies each pair and all that is beneath it, with a progress bar. The copy goes on for as long
/// as `report` does not hand a failure back. `warn` hears of attributes that could not be kept.
pub(in crate::fs) async fn copy_trees(
    (source, target): (&Endpoint, &Endpoint),
    options: CopyOptions,
    pairs: Vec<CopyPair<Pathname>>,
    report: impl Fn(Failure) -> Result<()>,
    warn: impl Fn(&Failure),
) -> Result<Totals> {
    let progress = Progress::new();
    let on_failure = |pathname: &Pathname, fault: CopyFault| {
        Err(fault).at(pathname).or_else(|failure| progress.aside(|| report(failure)))
    };
    let on_warning = |pathname: &Pathname, warning: &str| {
        progress.aside(|| warn(&Failure::at(pathname, format_args!("warning: {warning}"))));
    };
    TreeCopy::new(source, target, options, progress.clone())
        .run(pairs, on_failure, on_warning)
        .await?;
    Ok(progress.totals())
}

/// Copies the file or tree `local` so that it becomes `remote`, whose parent must exist. The copy
/// replaces no file, and stops at the first failure.
pub(crate) async fn upload_tree(
    client: &Client,
    local: &Path,
    remote: &Path,
) -> anyhow::Result<Totals> {
    let upload = async {
        let (from, to) = (Pathname::local(local), Pathname::local(remote));
        let source = Endpoint::local(client.umask());
        let target = Endpoint::cluster(client, CreateOptions::new());
        let entry =
            source.stat(local).await.at(&from)?.ok_or_else(|| Failure::at(&from, NOT_FOUND))?;
        let pairs = vec![CopyPair { from, to, entry }];
        copy_trees((&source, &target), CopyOptions::default(), pairs, Err, |_| ()).await
    };
    upload.await.map_err(|failure| anyhow!("{failure}"))
}

/// Reads the letters after each `-p`. A `-p` without letters keeps everything. The letters are
/// those of `hdfs dfs -cp`, which are not those of `distcp`.
pub(in crate::fs) fn preserve_of_letters(words: &[&OsStr]) -> Preserve {
    let [times, owners, mode, acl, xattrs] = b"topax".map(|letter| {
        words.iter().any(|word| word.is_empty() || word.as_encoded_bytes().contains(&letter))
    });
    Preserve {
        times,
        owner: owners,
        group: owners,
        mode: mode || acl,
        acl,
        xattrs,
        ..Preserve::default()
    }
}

impl CopyPath for Pathname {
    fn path(&self) -> &Path {
        &self.path
    }

    fn child(&self, name: &OsStr) -> Pathname {
        self.join(name)
    }

    fn has_name(&self) -> bool {
        self.name().is_some()
    }
}

impl<T> At<T> for Result<T, CopyFault> {
    fn at(self, pathname: &Pathname) -> Result<T> {
        match self {
            Ok(value) => Ok(value),
            Err(CopyFault::Cluster(error)) => Err(error).at(pathname),
            Err(CopyFault::ClusterRead(error)) => reading(Err(error), pathname),
            Err(CopyFault::Local(error)) => Err(error).at(pathname),
            Err(CopyFault::NotADirectory) => Err(Failure::at(pathname, NOT_DIRECTORY)),
            Err(CopyFault::SpecialFile) => {
                Err(Failure::at(pathname, "Is a pipe, socket or device, and was not copied"))
            }
        }
    }
}
