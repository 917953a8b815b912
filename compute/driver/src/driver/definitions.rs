//! Finding a job's logic by name, among the built-in jobs and those that a program defines.

use std::collections::BTreeMap;

use keelfs_builtin::registry;
use keelfs_compute_core::logic::Logic;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::properties::Properties;

type Definition = Box<dyn Fn(&Properties) -> Result<Logic> + Send + Sync>;

#[derive(Default)]
pub(super) struct Definitions(BTreeMap<String, Definition>);

impl Definitions {
    pub(super) fn insert(&mut self, name: &str, definition: Definition) {
        self.0.insert(name.into(), definition);
    }

    /// Builds the logic with this name. A program cannot replace a built-in job's logic.
    pub(super) fn logic(&self, name: &str, properties: &Properties) -> Result<Logic> {
        let logic = match (registry::definition(name), self.0.get(name)) {
            (Some(logic), _) => logic(properties)?,
            (None, Some(logic)) => logic(properties)?,
            (None, None) => fatal!("the program defines no logic named {name:?}"),
        };
        logic.settle_input(properties)
    }
}
