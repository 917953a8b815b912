//! What a command finds in its environment: the job's properties and the task's, by Hadoop's names.

use std::ffi::OsString;

use crate::ids::as_path;
use crate::properties::older_names;
use crate::{Result, Task};

/// A property with this prefix is a variable, under the rest of its name.
pub(super) const VARIABLE: &str = "command.env.";

pub(super) fn variables(task: &Task) -> Result<Vec<(String, OsString)>> {
    let mut all = Vec::new();
    let mut add = |names: &[&str], value: OsString| {
        let spelled = |name: &&str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        all.extend(names.iter().map(|name| (spelled(name), value.clone())));
    };
    let text = |value: &dyn ToString| OsString::from(value.to_string());
    for (key, value) in task.properties().0.iter().filter(|(key, _)| !key.starts_with("command.")) {
        add(&[&[key.as_str()], older_names(key)].concat(), value.into());
    }
    let attempt = &task.attempt;
    add(&["mapreduce.job.id", "mapred.job.id"], text(&attempt.job));
    add(&["mapreduce.job.maps", "mapred.map.tasks"], text(&task.maps()));
    add(&["mapreduce.job.reduces", "mapred.reduce.tasks"], text(&task.reduces()));
    add(&["mapreduce.job.user.name", "user.name"], text(&task.client().user()));
    add(&["mapreduce.task.id", "mapred.tip.id"], text(&format!("task_{}", attempt.task_stem())));
    add(&["mapreduce.task.attempt.id", "mapred.task.id"], text(attempt));
    add(&["mapreduce.task.ismap", "mapred.task.is.map"], text(&task.is_map()));
    add(&["mapreduce.task.partition", "mapred.task.partition"], text(&task.index()));
    add(&["mapreduce.task.output.dir", "mapred.work.output.dir"], task.output_dir().into());
    let output = as_path(&task.spec().output).into();
    add(&["mapreduce.output.fileoutputformat.outputdir", "mapred.output.dir"], output);
    // With several files in a split, no one name would be true.
    if let [piece] = task.pieces() {
        let file = piece.file.as_ref().map(|file| as_path(&file.path).into()).unwrap_or_default();
        add(&["mapreduce.map.input.file", "map.input.file"], file);
        add(&["mapreduce.map.input.start", "map.input.start"], text(&piece.start));
        add(&["mapreduce.map.input.length", "map.input.length"], text(&(piece.end - piece.start)));
    }

    let own = task
        .properties()
        .0
        .iter()
        .filter_map(|(key, value)| Some((key.strip_prefix(VARIABLE)?, value)));
    all.extend(own.map(|(name, value)| (name.to_owned(), value.into())));
    // Shipped files come before the node's own commands.
    let given = all.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| path.clone());
    let mut path = std::env::current_dir()?.into_os_string();
    path.extend([":".into(), given.or(std::env::var_os("PATH")).unwrap_or("/usr/bin:/bin".into())]);
    all.push(("PATH".into(), path));
    Ok(all)
}
