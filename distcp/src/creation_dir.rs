//! The hidden directory in which a file is made, so that it is like one made under its own name.
//!
//! A new file takes its group from its directory, even a group of which its maker is no member and
//! which no later call could give it. The run's scratch directory passes on only one group. So for
//! each other group that the target's directories pass on, a task makes one more directory within
//! the scratch directory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use keelfs_client::Result;
use keelfs_job_protocol::ids::as_path;
use tokio::sync::Mutex;

use crate::modes::Inheritance;
use crate::rights::Rights;
use crate::store::Stores;
use crate::temp_names::random_name_in;
use crate::wire::{Entry, Settings};

#[derive(Default)]
pub(crate) struct CreationDirs(Mutex<CreationDirCache>);

#[derive(Default)]
struct CreationDirCache {
    inheritances: HashMap<PathBuf, Inheritance>,
    /// The hidden directory for each group. The key `None` stands for a local directory in which a
    /// file gets its maker's group.
    by_group: HashMap<Option<String>, PathBuf>,
}

impl CreationDirs {
    /// Returns the directory in which to make the copy of `source` that will be renamed to `name`,
    /// and what the copy must still be given, since it does not inherit that there.
    pub(crate) async fn choose(
        &self,
        stores: &Stores,
        settings: &Settings,
        source: &Entry,
        name: &Path,
    ) -> Result<(PathBuf, Inheritance)> {
        let (kept, scratch) = (settings.preserved(source), as_path(&settings.scratch));
        if kept.group.is_some() && kept.mode.is_some() {
            return Ok((scratch.into(), Inheritance { group: None, rights: Rights::plain(0) }));
        }
        let (mut known, dir) = (self.0.lock().await, name.parent().unwrap_or(name));
        let Inheritance { group, rights } = known.inheritance(stores, dir).await?;
        if kept.group.is_some() || group == known.inheritance(stores, scratch).await?.group {
            return Ok((scratch.into(), Inheritance { group: None, rights }));
        }
        if !known.by_group.contains_key(&group) {
            let new = random_name_in(scratch);
            // A full quota can refuse this. The file is then made in `scratch`, and given its
            // group.
            if stores.make_dir_like(dir, &new).await.is_ok() {
                stores.remove_inherited_acl(&new).await?;
                known.by_group.insert(group.clone(), new);
            }
        }
        let place = known.by_group.get(&group).cloned().unwrap_or(scratch.into());
        let is_lacking = group != known.inheritance(stores, &place).await?.group;
        Ok((place, Inheritance { group: group.filter(|_| is_lacking), rights }))
    }
}

impl CreationDirCache {
    async fn inheritance(&mut self, stores: &Stores, dir: &Path) -> Result<Inheritance> {
        if !self.inheritances.contains_key(dir) {
            self.inheritances.insert(dir.into(), stores.inheritance(dir).await?);
        }
        Ok(self.inheritances[dir].clone())
    }
}
