//! What a command finds in its environment: the job's properties and the task's, by Hadoop's names.

use std::ffi::OsString;
use std::path::Path;

use keelfs_compute_core::task::Task;
use keelfs_job_protocol::error::Result;
use keelfs_job_protocol::ids::as_path;
use keelfs_job_protocol::properties::{command_key, older_names};

/// A property with this prefix is a variable, under the rest of its name.
pub(super) const VARIABLE: &str = "command.env.";

const INPUT_FILE: [&str; 2] = ["mapreduce_map_input_file", "map_input_file"];

/// The variables that name the input file, for a process that reads only one of its task's files.
pub(super) fn input_file_variables(file: &Path) -> [(&str, &Path); 2] {
    INPUT_FILE.map(|name| (name, file))
}

/// All variables that a task's commands get. A later one replaces an earlier one of the same name.
pub(super) fn variables(task: &Task) -> Result<Vec<(String, OsString)>> {
    let mut all = Vec::new();
    let mut add = |names: &[&str], value: OsString| {
        let spelled = |name: &&str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        all.extend(names.iter().map(|name| (spelled(name), value.clone())));
    };
    let text = |value: &dyn ToString| OsString::from(value.to_string());
    // As in Hadoop, a negative limit on the length of a value means no limit.
    let limit = task.properties().parse::<i64>(command_key::VARIABLE_LIMIT)?;
    let most = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
    // A variable cannot hold a NUL, but a property such as the record delimiter can.
    let is_variable =
        |(key, value): &(&String, &String)| !key.starts_with("command.") && !value.contains('\0');
    for (key, value) in task.properties().0.iter().filter(is_variable) {
        add(
            &[&[key.as_str()], older_names(key)].concat(),
            String::from_iter(value.chars().take(most)).into(),
        );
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
    // Name the input file only if the split has just one.
    if let [piece] = task.pieces() {
        let file = piece.file.as_ref().map(|file| as_path(&file.path).into()).unwrap_or_default();
        add(&INPUT_FILE, file);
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
