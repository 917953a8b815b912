//! A program's choices for a new file.

use std::path::Path;

use keelfs_proto::{Result, fail};

use super::{Create, CreationMode, NewFileName, Target};

/// How to make a file.
#[derive(Clone, Debug, Default)]
pub struct CreateOptions {
    pub(crate) overwrite: bool,
    pub(crate) parents: bool,
    pub(crate) atomic: bool,
    pub(crate) mode: Option<u32>,
    pub(crate) requested_mode: Option<u32>,
    pub(crate) parent_mode: Option<u32>,
    pub(crate) requested_parent_mode: Option<u32>,
    pub(crate) replication: Option<u32>,
    pub(crate) block_size: Option<u64>,
}

impl CreateOptions {
    /// A new file in a directory that exists, with the cluster's defaults. Its mode is `0666` less
    /// the client's [umask](crate::Config::with_umask), unless its directory has a default ACL.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to replace a file that has the name. The new file is a new inode.
    #[must_use]
    pub fn overwrite(self, overwrite: bool) -> Self {
        CreateOptions { overwrite, ..self }
    }

    /// Whether to make missing directories on the way.
    #[must_use]
    pub fn parents(self, parents: bool) -> Self {
        CreateOptions { parents, ..self }
    }

    /// Whether the file takes its name only when it is closed, whole. If its writer fails or dies,
    /// nothing is left behind and a file that it was to replace is untouched.
    #[must_use]
    pub fn atomic(self, atomic: bool) -> Self {
        CreateOptions { atomic, ..self }
    }

    /// The exact permission bits, whatever the umask. A default ACL can only narrow them.
    #[must_use]
    pub fn mode(self, mode: u32) -> Self {
        CreateOptions { mode: Some(mode), ..self }
    }

    /// The mode that `open(2)` would be given, by default `0666`. The umask's bits are cleared from
    /// it. If the directory has a default ACL, that ACL limits the mode instead of the umask.
    ///
    /// If [`CreateOptions::mode`] is set too, that mode is used in place of this mode less the
    /// umask.
    #[must_use]
    pub fn requested_mode(self, mode: u32) -> Self {
        CreateOptions { requested_mode: Some(mode), ..self }
    }

    /// Like [`CreateOptions::requested_mode`], for the directories that [`CreateOptions::parents`]
    /// makes. The default is `0777`.
    #[must_use]
    pub fn requested_parent_mode(self, mode: u32) -> Self {
        CreateOptions { requested_parent_mode: Some(mode), ..self }
    }

    /// The exact permission bits of the directories that [`CreateOptions::parents`] makes. The
    /// default is `0777` less the umask.
    #[must_use]
    pub fn parent_mode(self, mode: u32) -> Self {
        CreateOptions { parent_mode: Some(mode), ..self }
    }

    /// How many copies to keep, from 1 to 32.
    #[must_use]
    pub fn replication(self, replication: u32) -> Self {
        CreateOptions { replication: Some(replication), ..self }
    }

    /// The block size: a multiple of 512 from 1 KiB to 2 GiB.
    #[must_use]
    pub fn block_size(self, block_size: u64) -> Self {
        CreateOptions { block_size: Some(block_size), ..self }
    }

    /// The request that makes such a file at `path`, for a client with this `umask`.
    pub(crate) fn request(&self, path: &Path, umask: u32) -> Result<Create> {
        let CreateOptions { overwrite, parents, replication, block_size, .. } = *self;
        if replication == Some(0) || block_size == Some(0) {
            fail!(InvalidInput, "neither the replication nor the block size can be 0");
        }
        let mode = |exact: Option<u32>, requested: Option<u32>, default: u32| match exact {
            Some(masked) => CreationMode { masked, unmasked: requested },
            None => CreationMode::under_umask(requested.unwrap_or(default), umask),
        };
        let parents = parents.then(|| mode(self.parent_mode, self.requested_parent_mode, 0o777));
        let naming = NewFileName { target: Target::named(path)?, overwrite, parents };
        let file = Create::new(naming, mode(self.mode, self.requested_mode, 0o666));
        Ok(Create { replication, block_size, ..file })
    }
}
