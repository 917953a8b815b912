//! What a user asks of a copy, and all that can be checked of it without looking at any file.

use std::ffi::OsString;
use std::path::PathBuf;

use keelfs_client::{Config, Result};
use keelfs_job_protocol::properties::{Properties, key};
use keelfs_job_protocol::tuning::{JobSettings, within};
use keelfs_proto::fail;
use keelfs_proto::limits::{REPLICATION_MAX, check_block_size};
use keelfs_proto::settings::HadoopSize;

use crate::store::access::Access;
use crate::wire::{Existing, Preserve, Settings};

/// Hadoop's default for `-m`.
const TASKS_AT_ONCE: u32 = 20;

/// The operands and options of `keelfs distcp`.
#[derive(Clone, Default)]
pub struct Request {
    pub sources: Vec<OsString>,
    pub source_list: Option<OsString>,
    pub target: OsString,
    pub update: bool,
    pub overwrite: bool,
    pub delete: bool,
    /// The two snapshots of the source whose differences are to be copied.
    pub diff: Option<[String; 2]>,
    /// Whether HDFS's diff is taken for complete, so that its snapshots are not listed.
    pub trust_diff: bool,
    pub append: bool,
    /// Whether to delete even if the sources are empty, or are only files.
    pub force_delete: bool,
    pub skip_trash: bool,
    /// Whether a warning, or a source that is open for writing, makes the copy fail.
    pub strict: bool,
    pub atomic: bool,
    pub tmp: Option<OsString>,
    pub keep_going: bool,
    pub skip_digests: bool,
    pub dry_run: bool,
    /// The letters after `-p`.
    pub preserve: Option<String>,
    pub update_root: bool,
    pub quotas: bool,
    pub tasks: Option<u32>,
    /// The most that each task reads, in MiB a second.
    pub bandwidth: Option<f64>,
    pub filters: Option<PathBuf>,
    pub blocks_per_part: Option<u64>,
    pub clusters: Vec<(String, Config)>,
    pub properties: Vec<(String, String)>,
    pub quiet: bool,
}

impl Request {
    pub(crate) fn existing(&self) -> Existing {
        match (self.update || self.diff.is_some(), self.overwrite) {
            (true, _) => Existing::Update,
            (_, true) => Existing::Overwrite,
            _ => Existing::Keep,
        }
    }

    /// Whether the target is to lose what the sources do not have.
    pub(crate) fn mirrors(&self) -> bool {
        self.delete || self.diff.is_some()
    }

    /// Whether `-p` leaves the target directory itself alone, as Hadoop's does.
    pub(crate) fn spares_top(&self) -> bool {
        self.existing() != Existing::Keep && !self.update_root
    }

    pub(crate) fn tasks_at_once(&self) -> u32 {
        self.tasks.unwrap_or(TASKS_AT_ONCE).max(1)
    }

    /// Checks the request, and returns the job's properties and the settings that do not depend on
    /// paths. Properties for other systems go into `access`.
    pub(crate) fn check(&self, access: &mut Access) -> Result<(Properties, Settings)> {
        let replaces = self.update || self.overwrite;
        let (has_diff, mut names) = (self.diff.is_some(), self.diff.iter().flatten());
        let is_no_name = |name: &String| ["", ".", ".."].contains(&&**name) || name.contains('/');
        let rules = [
            (has_diff && self.delete, "-diff excludes -delete, and itself deletes what is gone"),
            (has_diff && (self.overwrite || self.atomic), "-diff excludes -overwrite and -atomic"),
            (has_diff && self.quotas, "-diff excludes --quotas, since snapshots hold no quotas"),
            (
                has_diff && (self.sources.len() != 1 || self.source_list.is_some()),
                "-diff takes two snapshots, one source and a target",
            ),
            (names.any(is_no_name), "-diff takes the names of two snapshots"),
            (self.trust_diff && !has_diff, "--trust-diff needs -diff"),
            (self.append && self.existing() != Existing::Update, "-append needs -update"),
            (self.append && self.skip_digests, "-append excludes -skipcrccheck"),
            (self.update && self.overwrite, "-update and -overwrite exclude each other"),
            (self.delete && !replaces, "-delete needs -update or -overwrite"),
            (
                (self.force_delete || self.skip_trash) && !self.mirrors(),
                "--force-delete and -skipTrash need -delete or -diff",
            ),
            (self.atomic && replaces, "-atomic excludes -update and -overwrite"),
            (self.tmp.is_some() && !self.atomic, "-tmp needs -atomic"),
            (
                self.sources.is_empty() == self.source_list.is_none(),
                "name the sources, or a list of them with -f",
            ),
            (
                self.bandwidth.is_some_and(|rate| !(0.001..1e9).contains(&rate)),
                "-bandwidth must be 0.001 or more",
            ),
        ];
        if let Some((_, rule)) = rules.iter().find(|(is_broken, _)| *is_broken) {
            fail!(InvalidInput, "{rule}");
        }

        let mut given = Properties::default();
        self.properties.iter().for_each(|(key, value)| given.set(key, value));
        let block_size = given.parse::<HadoopSize>(key::BLOCK_SIZE)?.map(|size| size.0);
        block_size
            .map(check_block_size)
            .transpose()
            .map_err(|error| error.context(key::BLOCK_SIZE))?;
        let settings = Settings {
            existing: self.existing().into(),
            skip_digests: self.skip_digests,
            dry_run: self.dry_run,
            append: self.append,
            is_mirror: self.mirrors(),
            keep_going: self.keep_going,
            preserve: self.preserve.as_deref().map(Preserve::parse).transpose()?,
            bandwidth: self.bandwidth.map(|rate| (rate * f64::from(1 << 20)) as u64),
            replication: within(&given, key::REPLICATION, 1..=REPLICATION_MAX)?,
            block_size,
            ..Settings::default()
        };

        let mut job = Properties::default();
        job.set(key::NAME, "distcp");
        job.set(key::RUNNING_MAPS, self.tasks_at_once().min(i32::MAX as u32));
        // A reduce has nothing to do until every part is there, and a speculative attempt would
        // copy everything a second time.
        job.set(key::SLOW_START, 1);
        job.set(key::SPECULATE_MAPS, false);
        job.set(key::SPECULATE_REDUCES, false);
        for (name, value) in &given.0 {
            // The driver reads the job's output back as it was written, so it cannot be compressed.
            if name.starts_with("distcp.") || name == key::COMPRESS {
                fail!(Unsupported, "the property {name} is not supported");
            }
            if ![key::REPLICATION, key::BLOCK_SIZE].contains(&&**name)
                && !access.take_property(name, value)?
            {
                job.set(name, value);
            }
        }
        job.check_supported(false)?;
        JobSettings::of(&job)?;
        Ok((job, settings))
    }
}
