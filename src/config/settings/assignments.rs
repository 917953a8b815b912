//! Changing settings by `--set KEY=VALUE`, and making their paths absolute.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::table::Settings;
use crate::config::file::{from_table, resolve};

impl Settings {
    /// Returns these settings with each `KEY=VALUE` applied in turn. An empty value restores the
    /// default.
    pub(crate) fn with(&self, assignments: &[String]) -> Result<Settings> {
        let mut table = toml::Table::try_from(self)?;
        for assignment in assignments {
            let Some((key, value)) = assignment.split_once('=') else {
                bail!("{assignment:?} is not of the form KEY=VALUE");
            };
            assign(&mut table, key.trim(), value).with_context(|| key.to_owned())?;
        }
        from_table(table)
    }

    /// Makes the paths absolute, starting from `folder`.
    pub(crate) fn make_paths_absolute(&mut self, folder: &Path) -> Result<()> {
        for (key, path) in [
            ("topology_table", &mut self.topology_table),
            ("topology_script", &mut self.topology_script),
            ("health_script", &mut self.health_script),
        ] {
            if let Some(path) = path {
                *path = resolve(key, folder, path)?;
            }
        }
        for (key, paths) in
            [("task_readable", &mut self.task_readable), ("task_writable", &mut self.task_writable)]
        {
            for path in paths.iter_mut().flatten() {
                *path = resolve(key, folder, path)?;
            }
        }
        Ok(())
    }
}

/// Sets or removes one key of `table`. A dotted key, such as `queues.etl.weight`, names a key of a
/// nested table.
fn assign(table: &mut toml::Table, key: &str, value: &str) -> Result<()> {
    if let Some((name, rest)) = key.split_once('.') {
        let inner = table.entry(name).or_insert_with(|| toml::Table::new().into());
        return assign(inner.as_table_mut().context("it is not a table")?, rest, value);
    }
    // A queue's access list has the form "users groups". A leading space means that there are no
    // users, so it must not be trimmed.
    let is_list = matches!(key, "submit" | "administer");
    let value = if is_list { value } else { value.trim() };
    if matches!(key, "http_hosts" | "task_network" | "task_readable" | "task_writable")
        && !value.is_empty()
    {
        table.insert(key.into(), Vec::from_iter(value.split(',').map(str::trim)).into());
    } else if let ("local_reads", Ok(flag)) = (key, value.to_lowercase().parse::<bool>()) {
        table.insert(key.into(), flag.into());
    } else if !value.is_empty() || table.remove(key).is_none() {
        let number = value.parse::<i64>().ok().filter(|_| !is_list);
        table.insert(key.into(), number.map_or_else(|| value.into(), Into::into));
    }
    Ok(())
}
