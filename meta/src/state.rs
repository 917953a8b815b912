//! The whole state: its groups of tables, read-only access to them, and its form in an image.

use bytes::Bytes;
use keelfs_proto::{BlockId, InodeId, Result, fail};

use crate::blocks::{Backups, BlockIds, Blocks};
use crate::budget::EDIT_BUDGET;
use crate::datanodes::DataNodeRegistry;
use crate::effect::{CurrentEdit, Effect};
use crate::namespace::{
    AccessChanges, Acls, Credentials, Directories, ExtendedAttributes, Extents, Inodes, Principals,
    Quotas,
};
use crate::retry_cache::RetryCache;
use crate::schema::{Block, Caller, Inode, Meta};
use crate::sessions::{DirectoryLeases, FileLocks, OpenFileTable, Sessions};
use crate::snapshots::{KeptExtents, KeptRows, Schedules, Snapshots, Versions};
use crate::store::{SectionLayout, Sections, Tree};
use crate::tokens::Tokens;

/// The replicated state. A clone is a frozen copy, and costs next to nothing.
///
/// Other crates can change it only through [`State::apply`] and [`State::start_new_lineage`].
#[derive(Clone, Default)]
pub struct State {
    pub(crate) inodes: Inodes,
    pub(crate) directories: Directories,
    pub(crate) xattrs: ExtendedAttributes,
    pub(crate) principals: Principals,
    pub(crate) acls: Acls,
    pub(crate) quotas: Quotas,
    pub(crate) access_changes: AccessChanges,
    pub(crate) extents: Extents,
    pub(crate) blocks: Blocks,
    pub(crate) block_ids: BlockIds,
    pub(crate) backups: Backups,
    pub(crate) sessions: Sessions,
    pub(crate) open_files: OpenFileTable,
    pub(crate) locks: FileLocks,
    pub(crate) directory_leases: DirectoryLeases,
    pub(crate) retry_cache: RetryCache,
    pub(crate) datanodes: DataNodeRegistry,
    pub(crate) tokens: Tokens,
    pub(crate) snapshots: Snapshots,
    pub(crate) schedules: Schedules,
    pub(crate) versions: Versions,
    pub(crate) kept_rows: KeptRows,
    pub(crate) kept_extents: KeptExtents,

    // These are stored in the image's header, and the schema's `Meta` explains each.
    pub(crate) namespace_id: Bytes,
    pub(crate) level: u32,
    pub(crate) founders: Vec<String>,
    pub(crate) safe_mode: bool,
    pub(crate) lineage: u64,
    pub(crate) uptime: u64,
    pub(crate) replication_set: u64,

    pub(crate) edit: CurrentEdit,
    /// The inodes that the current change has saved, with their rows from before it. `None` unless
    /// the client has asked for the change to be described.
    pub(crate) touched: Option<Vec<(InodeId, Inode)>>,
}

impl State {
    pub fn inodes(&self) -> &Inodes {
        &self.inodes
    }

    pub fn blocks(&self) -> &Blocks {
        &self.blocks
    }

    pub fn block_ids(&self) -> &BlockIds {
        &self.block_ids
    }

    pub fn backups(&self) -> &Backups {
        &self.backups
    }

    pub fn sessions(&self) -> &Sessions {
        &self.sessions
    }

    pub fn open_files(&self) -> &OpenFileTable {
        &self.open_files
    }

    pub fn directory_leases(&self) -> &DirectoryLeases {
        &self.directory_leases
    }

    pub fn retry_cache(&self) -> &RetryCache {
        &self.retry_cache
    }

    pub fn datanodes(&self) -> &DataNodeRegistry {
        &self.datanodes
    }

    pub fn tokens(&self) -> &Tokens {
        &self.tokens
    }

    /// The random id of the file system. It is empty until the file system is formatted.
    pub fn namespace_id(&self) -> &Bytes {
        &self.namespace_id
    }

    /// The cluster's feature level.
    pub fn level(&self) -> u32 {
        self.level
    }

    /// How many edits have been applied, which is the number of the last.
    pub fn edits(&self) -> u64 {
        self.edit.number
    }

    /// The addresses of the first NameNodes.
    pub fn founders(&self) -> &[String] {
        &self.founders
    }

    /// A random number that each restore from a backup replaces, or 0 if there has been no restore.
    pub fn lineage(&self) -> u64 {
        self.lineage
    }

    /// A lower bound on how many milliseconds the cluster has had a leader.
    pub fn uptime(&self) -> u64 {
        self.uptime
    }

    pub fn schedules(&self) -> &Schedules {
        &self.schedules
    }

    /// A block that something in the state refers to. Panics if it does not exist.
    pub fn block(&self, id: BlockId) -> Block {
        self.blocks.referenced(id)
    }

    pub fn credentials<'a>(&self, caller: &'a Caller) -> Credentials<'a> {
        Credentials::new(caller, &self.principals, &self.acls)
    }

    /// What the edits since the last call mean for replicas and DataNodes.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.edit.effects)
    }

    /// Whether the root exists yet.
    pub fn is_formatted(&self) -> bool {
        self.level > 0
    }

    /// Whether the behaviour of a feature level is switched on.
    pub fn is_at_level(&self, level: u32) -> bool {
        self.level >= level
    }

    /// Fails in safe mode.
    pub fn check_writable(&self) -> Result<()> {
        if self.safe_mode {
            fail!(ReadOnly, "the cluster is in safe mode; `keelfs admin safemode leave` ends it");
        }
        Ok(())
    }

    /// The most rows that one step of an edit may free. At level 1 there is no such bound.
    pub(crate) fn row_budget(&self) -> usize {
        if self.is_at_level(2) { EDIT_BUDGET } else { usize::MAX }
    }
}

/// The state as an image holds it: a header, and a section for each table.
impl State {
    pub fn header(&self) -> Meta {
        Meta {
            namespace: self.namespace_id.clone(),
            level: self.level,
            edits: self.edit.number,
            last_inode: self.inodes.last_id().0,
            last_block: self.block_ids.last_id().0,
            last_session: self.sessions.last_id().0,
            last_node: self.datanodes.last_id().0,
            last_principal: self.principals.last_id(),
            founders: self.founders.clone(),
            safe_mode: self.safe_mode,
            lineage: self.lineage,
            revocations: self.tokens.revocations_version(),
            uptime: self.uptime,
            replication_set: self.replication_set,
            last_acl: self.acls.last_id(),
            last_epoch: self.snapshots.last_epoch(),
            last_epoch_inode: self.snapshots.last_epoch_inode().0,
        }
    }

    /// Every table, in order of tag.
    pub fn sections(&self) -> Vec<(u32, &Tree)> {
        let mut sections = [
            self.inodes.sections(),
            self.directories.sections(),
            self.xattrs.sections(),
            self.principals.sections(),
            self.acls.sections(),
            self.quotas.sections(),
            self.access_changes.sections(),
            self.extents.sections(),
            self.blocks.sections(),
            self.block_ids.sections(),
            self.backups.sections(),
            self.sessions.sections(),
            self.open_files.sections(),
            self.locks.sections(),
            self.directory_leases.sections(),
            self.retry_cache.sections(),
            self.datanodes.sections(),
            self.tokens.sections(),
            self.snapshots.sections(),
            self.schedules.sections(),
            self.versions.sections(),
            self.kept_rows.sections(),
            self.kept_extents.sections(),
        ]
        .concat();
        sections.sort_unstable_by_key(|(tag, _)| *tag);
        sections
    }

    /// Builds the state from an image. Returns `None` if a section belongs to a table that this
    /// release does not know.
    pub fn from_image(header: Meta, mut sections: Sections) -> Option<State> {
        let state = State {
            inodes: Inodes::load(&header, &mut sections),
            directories: Directories::load(&mut sections),
            xattrs: ExtendedAttributes::load(&mut sections),
            principals: Principals::load(&header, &mut sections),
            acls: Acls::load(&header, &mut sections),
            quotas: Quotas::load(&mut sections),
            access_changes: AccessChanges::load(&mut sections),
            extents: Extents::load(&mut sections),
            blocks: Blocks::load(&mut sections),
            block_ids: BlockIds::load(&header, &mut sections),
            backups: Backups::load(&mut sections),
            sessions: Sessions::load(&header, &mut sections),
            open_files: OpenFileTable::load(&mut sections),
            locks: FileLocks::load(&mut sections),
            directory_leases: DirectoryLeases::load(&mut sections),
            retry_cache: RetryCache::load(&mut sections),
            datanodes: DataNodeRegistry::load(&header, &mut sections),
            tokens: Tokens::load(&header, &mut sections),
            snapshots: Snapshots::load(&header, &mut sections),
            schedules: Schedules::load(&mut sections),
            versions: Versions::load(&mut sections),
            kept_rows: KeptRows::load(&mut sections),
            kept_extents: KeptExtents::load(&mut sections),

            namespace_id: header.namespace,
            level: header.level,
            founders: header.founders,
            safe_mode: header.safe_mode,
            lineage: header.lineage,
            uptime: header.uptime,
            replication_set: header.replication_set,
            edit: CurrentEdit { number: header.edits, effects: Vec::new() },
            touched: None,
        };
        sections.is_empty().then_some(state)
    }

    pub fn section_layout(tag: u64) -> Option<SectionLayout> {
        [
            Inodes::section_layout,
            Directories::section_layout,
            ExtendedAttributes::section_layout,
            Principals::section_layout,
            Acls::section_layout,
            Quotas::section_layout,
            AccessChanges::section_layout,
            Extents::section_layout,
            Blocks::section_layout,
            BlockIds::section_layout,
            Backups::section_layout,
            Sessions::section_layout,
            OpenFileTable::section_layout,
            FileLocks::section_layout,
            DirectoryLeases::section_layout,
            RetryCache::section_layout,
            DataNodeRegistry::section_layout,
            Tokens::section_layout,
            Snapshots::section_layout,
            Schedules::section_layout,
            Versions::section_layout,
            KeptRows::section_layout,
            KeptExtents::section_layout,
        ]
        .into_iter()
        .find_map(|layout| layout(tag))
    }
}
