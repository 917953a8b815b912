//! The options of a mount, with their defaults and ranges.

use std::path::PathBuf;
use std::time::Duration;

use keelfs_proto::{Result, fail};

/// Room for several of the kernel's largest requests.
const MEMORY_MIN: u64 = 16 << 20;
const MEMORY_MAX: u64 = 1 << 40;
const CACHE_TIMEOUT_MAX: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// The directory of the cluster that becomes the mount's root.
    pub subtree: PathBuf,
    pub read_only: bool,
    /// Admit every local user. Root with an administrator's token does so in any case.
    pub allow_other: bool,
    pub close: Close,
    /// The bytes of read-ahead and of unsent writes, for all files together.
    pub memory: u64,
    /// How long names and attributes are used without asking the cluster again.
    pub cache_timeout: Duration,
    /// Whether set-id bits take effect.
    pub suid: bool,
    /// Whether devices can be opened.
    pub dev: bool,
    /// Whether programs can be run.
    pub exec: bool,
}

/// What closing a file waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Close {
    /// Closing waits until the file's writes are synced and committed.
    Durable,
    /// Closing does not wait. The file's writes are sent within 50 ms, in the background. Nor
    /// do other changes wait, in a directory that the mount has leased.
    Async,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            subtree: "/".into(),
            read_only: false,
            allow_other: false,
            close: Close::Durable,
            memory: 256 << 20,
            cache_timeout: Duration::from_secs(1),
            suid: false,
            dev: false,
            exec: true,
        }
    }
}

impl Options {
    pub(crate) fn check(&self) -> Result<()> {
        if !(MEMORY_MIN..=MEMORY_MAX).contains(&self.memory) {
            fail!(InvalidInput, "memory: it must be from 16MiB to 1TiB");
        }
        if self.cache_timeout > CACHE_TIMEOUT_MAX {
            fail!(InvalidInput, "cache timeout: it must be at most 24h");
        }
        if !self.subtree.is_absolute() {
            fail!(InvalidInput, "the subtree {:?} must start with a slash", self.subtree);
        }
        Ok(())
    }
}
