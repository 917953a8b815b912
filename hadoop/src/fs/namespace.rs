//! Making, moving and removing names, and the changes to a file that need no writer: truncate,
//! concat and set replication.

use keelfs_client_core::{
    CreationMode, DeleteMode, FileKind, LeaseState, Rename, RenameMode, Target,
};
use keelfs_proto::ErrorKind::{
    AlreadyExists, Busy, DirectoryNotEmpty, HasSnapshots, InvalidInput, IsADirectory,
    LimitExceeded, NotADirectory, NotFound, PermissionDenied, ReadOnlySnapshot,
};
use keelfs_proto::Operand;

use super::file_system::{FileSystem, WRITE};
use super::path::{followed, named, parent};
use crate::exception::{Class, Exception, Result, absent_as_none, sanitize, throw};

impl FileSystem {
    /// `mkdirs`, which also succeeds if the directory exists.
    pub(crate) async fn make_directory(
        &self,
        path: &str,
        mode: CreationMode,
        parents: bool,
    ) -> Result<()> {
        let target = Target { follow: true, ..self.new_target(path).await? };
        match self.namenode.mkdir(target, mode, parents, None).await {
            Err(error)
                if error.is(AlreadyExists)
                    && self.stat(path).await?.kind == FileKind::Directory =>
            {
                Ok(())
            }
            made => made.map_err(|error| {
                error.reclassify(NotADirectory, Class::ParentNotDirectory).with_path(path)
            }),
        }
    }

    /// Hadoop's older `rename`. If `to` is a directory, the source moves into it. A missing source
    /// or a taken target gives `false`, and not an exception.
    pub(crate) async fn rename_into(&self, from: &str, to: &str) -> Result<bool> {
        match self.rename_as(from, to, RenameMode::Into, false).await {
            Err(error)
                if [NotFound, AlreadyExists, InvalidInput].iter().any(|kind| error.is(*kind)) =>
            {
                let is_into = self.stat(to).await.is_ok_and(|to| to.kind == FileKind::Directory);
                self.require_writable_above(if is_into { to } else { parent(to) }).await?;
                Ok(false)
            }
            Err(error) if error.is(NotADirectory) => {
                // Either end may lie beneath a file. If the source does, HDFS throws what a look-up
                // of the source throws.
                self.stat_if_there(from).await?;
                Err(error.reclassify(NotADirectory, Class::ParentNotDirectory).with_path(to))
            }
            moved => moved.map(|()| true).map_err(|error| error.with_path(from)),
        }
    }

    /// Fails if the user may not write to `directory`, or to its nearest existing ancestor if it is
    /// missing. HDFS reports a lack of permission ahead of a name that is taken or missing.
    pub(super) async fn require_writable_above(&self, mut directory: &str) -> Result<()> {
        loop {
            match self.check_access(directory, WRITE).await {
                Err(error) if error.is(NotFound) && directory != "/" => {
                    directory = parent(directory)
                }
                Err(error) if error.is(PermissionDenied) => return Err(error),
                _ => return Ok(()),
            }
        }
    }

    /// Hadoop's `rename2`, in which `to` is the new name itself, and every failure is an exception.
    pub(crate) async fn rename(
        &self,
        from: &str,
        to: &str,
        overwrite: bool,
        to_trash: bool,
    ) -> Result<()> {
        let is_same = from.trim_end_matches('/') == to.trim_end_matches('/');
        let mode = if overwrite && !is_same { RenameMode::Replace } else { RenameMode::NoReplace };
        let Err(error) = self.rename_as(from, to, mode, to_trash).await else { return Ok(()) };
        if ![NotFound, AlreadyExists, NotADirectory, IsADirectory]
            .iter()
            .any(|kind| error.is(*kind))
        {
            let is_of_source = to_trash && error.is(HasSnapshots) || error.is(ReadOnlySnapshot);
            let path = if is_of_source { from } else { to };
            return Err(error.reclassify(DirectoryNotEmpty, Class::Io).with_path(path));
        }
        // The exception depends on both ends, so the error's operand is not enough. A missing
        // source is reported even if the target's parent is missing too, which the NameNode finds
        // first. A taken target has an exception of its own if only one end is a directory.
        let kinds = [self.stat_if_there(from).await?, absent_as_none(self.stat(to).await)?];
        match kinds.map(|found| found.map(|status| status.kind == FileKind::Directory)) {
            [None, _] if error.is(NotFound) => return Err(error.with_path(from)),
            [Some(source), Some(target)] if source != target => {
                throw!(Io, "of {} and {}, only one is a directory", sanitize(from), sanitize(to))
            }
            _ => {}
        }
        Err(error.reclassify(NotADirectory, Class::ParentNotDirectory).with_path(to))
    }

    async fn rename_as(
        &self,
        from: &str,
        to: &str,
        mode: RenameMode,
        to_trash: bool,
    ) -> Result<()> {
        let to = Target { follow: mode == RenameMode::Into, ..self.new_target(to).await? };
        self.namenode.rename(Rename { to_trash, ..Rename::new(named(from)?, to, mode) }).await
    }

    /// Returns `false` for a missing path, and for the root.
    pub(crate) async fn delete(&self, path: &str, recursive: bool) -> Result<bool> {
        let mode = if recursive { DeleteMode::Tree } else { DeleteMode::FileOrEmptyDirectory };
        match self.namenode.delete(named(path)?, mode, None).await {
            Err(error) if error.is(NotFound) => Ok(false),
            Err(error) if error.is(InvalidInput) && path.trim_matches('/').is_empty() => {
                if !recursive && self.stat(path).await?.entries > 0 {
                    throw!(PathIsNotEmptyDirectory, "Directory is not empty: /");
                }
                Ok(false)
            }
            deleted => deleted.map(|()| true).map_err(|error| error.with_path(path)),
        }
    }

    pub(crate) async fn truncate(&self, path: &str, length: u64) -> Result<()> {
        match self.namenode.shorten(followed(path)?, length).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self
                .explain_lease(path, error.reclassify(LimitExceeded, Class::HadoopIllegalArgument))
                .await),
        }
    }

    pub(crate) async fn concat(&self, path: &str, sources: &[String]) -> Result<()> {
        if sources.is_empty() {
            throw!(IllegalArgument, "concat needs at least one source");
        }
        let targets = sources.iter().map(|source| named(source)).collect::<Result<_>>()?;
        let Err(error) = self.namenode.concat(followed(path)?, targets).await else {
            return Ok(());
        };
        if error.is(NotFound) {
            if let Some(Operand::Source(position)) = error.operand
                && let Some(source) = sources.get(usize::from(position))
            {
                return Err(error.with_path(source));
            }
            // Either the NameNode has not said which path is missing, or the missing path is the
            // target. Check the sources, since a missing source is reported ahead of a missing
            // target.
            for source in sources {
                self.stat(source).await?;
            }
        }
        Err(error
            .reclassify(InvalidInput, Class::HadoopIllegalArgument)
            .reclassify(Busy, Class::HadoopIllegalArgument)
            .with_path(path))
    }

    /// Returns `false` unless the path leads to a file.
    pub(crate) async fn set_replication(&self, path: &str, replication: u32) -> Result<bool> {
        self.require_outside_snapshots(path).await?;
        if self.stat_if_there(path).await?.is_none_or(|status| status.kind != FileKind::File) {
            return Ok(false);
        }
        self.client().await?.set_replication(path, replication).await?;
        Ok(true)
    }

    /// Adds the path to the failure of an operation that needs the file's lease. HDFS has one
    /// exception for a lease that a live writer holds, and another for a lease that is being
    /// recovered.
    pub(crate) async fn explain_lease(&self, path: &str, error: Exception) -> Exception {
        match error.is(Busy)
            && self.stat(path).await.is_ok_and(|status| status.lease == LeaseState::Recovering)
        {
            true => error.reclassify(Busy, Class::RecoveryInProgress).with_path(path),
            false => error.with_path(path),
        }
    }
}
