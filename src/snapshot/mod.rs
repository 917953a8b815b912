//! `keelfs snapshot`: the command line of snapshots.

mod advice;
mod listings;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use keelfs_client::{Client, Config, Restored, SnapshotSchedule};
use keelfs_proto::paths::{home, snapshot_path};
use serde_json::{Value, json};

use crate::admin::parse_duration;
use crate::output::{count, printable, say, shell_word};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Take a snapshot of a directory, which is then read at DIR/.snapshot/NAME
    Create {
        /// A directory that you own
        dir: PathBuf,
        /// The snapshot's name [default: the time in UTC, as in s20260131-235959.123]
        name: Option<String>,
    },
    /// Show snapshots and schedules, and what each snapshot alone holds
    List {
        /// The directory [default: all of yours that have any, or for an administrator everybody's]
        dir: Option<PathBuf>,
    },
    /// Delete a snapshot, and free what only it holds
    Delete {
        /// The directory
        dir: PathBuf,
        /// The snapshot
        #[arg(value_parser = advice::snapshot_name)]
        name: String,
    },
    /// Rename a snapshot; if a schedule took it, that no longer deletes it
    Rename {
        /// The directory
        dir: PathBuf,
        /// The snapshot's name
        #[arg(value_parser = advice::snapshot_name)]
        old: String,
        /// Its new name
        new: String,
    },
    /// Show what was created (+), deleted (-), modified (M) or renamed (R) since a snapshot
    Diff {
        /// The directory
        dir: PathBuf,
        /// The first snapshot
        #[arg(value_parser = advice::snapshot_name)]
        from: String,
        /// The second snapshot [default: the directory as it is now]
        #[arg(value_parser = advice::snapshot_name)]
        to: Option<String>,
    },
    /// Put a directory, or a path in it, back as it was; a snapshot is taken first to undo that
    Restore {
        /// The directory that has the snapshot
        dir: PathBuf,
        /// The snapshot
        #[arg(value_parser = advice::snapshot_name)]
        name: String,
        /// A file or a directory in DIR [default: all of DIR]
        path: Option<PathBuf>,
    },
    /// Have the cluster take snapshots regularly, in place of the directory's last schedule
    Schedule {
        /// A directory that you own
        dir: PathBuf,
        /// The time between two snapshots, such as 1h
        #[arg(long, value_name = "TIME", value_parser = parse_duration, required_unless_present = "off")]
        every: Option<Duration>,
        /// How many of them stay; older ones are deleted
        #[arg(long, value_name = "COUNT", required_unless_present = "off")]
        keep: Option<u32>,
        /// Remove the schedule, and leave its snapshots
        #[arg(long, conflicts_with_all = ["every", "keep"])]
        off: bool,
    },
}

/// A command's result, as lines of text and for `--json`.
type Output = (String, Value);

pub(crate) async fn run(Args { json, command }: Args, config: Config) -> Result<()> {
    let client = Client::connect(config).await?;
    let dir = command.dir().map(|dir| absolute(&client, dir));
    let outcome = match (execute(&client, command, json).await, dir) {
        (Err(error), Some(dir)) => Err(advice::explain(&client, &dir, error).await),
        (outcome, _) => outcome,
    };
    // A restore has a session. One that is left open only expires a little later.
    drop(client.close().await);
    match outcome? {
        (_, value) if json => say!("{value:#}")?,
        (text, _) if text.is_empty() => {}
        (text, _) => say!("{text}")?,
    }
    Ok(())
}

async fn execute(client: &Client, command: Command, json: bool) -> Result<Output> {
    let absolute = |dir: PathBuf| absolute(client, &dir);
    Ok(match command {
        Command::Create { dir, name } => {
            let dir = absolute(dir);
            let snapshot = client.create_snapshot(&dir, name.as_deref()).await?;
            let text =
                format!("Created snapshot {}", printable(snapshot_path(&dir, &snapshot.name)));
            (text, listings::snapshot_json(&dir, &snapshot))
        }
        Command::List { dir } => {
            let asked = absolute(dir.clone().unwrap_or_default());
            let dirs = match dir {
                Some(dir) => vec![absolute(dir)],
                None => client.snapshot_roots().await?.into_iter().map(|(dir, _)| dir).collect(),
            };
            let mut lists = Vec::new();
            for dir in dirs {
                lists.push((dir.clone(), client.snapshots(dir).await?));
            }
            let (mut text, value) = listings::snapshots(&lists);
            for (above, line) in advice::snapshots_above(client, &asked).await {
                if !lists.iter().any(|(dir, _)| *dir == above) {
                    text += &format!("\n{line}");
                }
            }
            (text, value)
        }
        Command::Delete { dir, name } => {
            client.delete_snapshot(absolute(dir), &name).await?;
            (String::new(), json!({ "deleted": name }))
        }
        Command::Rename { dir, old, new } => {
            client.rename_snapshot(absolute(dir), &old, &new).await?;
            (String::new(), json!({ "renamed": old, "to": new }))
        }
        Command::Diff { dir, from, to } => {
            // `hdfs snapshotDiff` has `.` for the directory as it is now.
            let to = to.filter(|to| to != ".");
            let changes = client.diff_snapshots(absolute(dir), &from, to.as_deref()).await?;
            // A diff can be large, so only the form that is printed is made.
            match json {
                true => (String::new(), changes.iter().map(listings::change_json).collect()),
                false => (
                    Vec::from_iter(changes.iter().map(listings::change_line)).join("\n"),
                    Value::Null,
                ),
            }
        }
        Command::Restore { dir, name, path } => {
            let (dir, path) = (absolute(dir), path.unwrap_or_default());
            let restored = client.restore_snapshot(&dir, &name, &path).await?;
            let inside = dir.join(&path);
            let inside = inside
                .strip_prefix(snapshot_path(&dir, &name))
                .map_or(inside.clone(), |rest| dir.join(rest));
            describe_restore(&inside, &restored)
        }
        Command::Schedule { dir, every, keep, off: _ } => {
            let dir = absolute(dir);
            let schedule = every.zip(keep).map(|(every, keep)| SnapshotSchedule { every, keep });
            client.schedule_snapshots(&dir, schedule).await?;
            (listings::schedule_line(&dir, schedule), listings::schedule_json(&dir, schedule, None))
        }
    })
}

impl Command {
    fn dir(&self) -> Option<&Path> {
        match self {
            Command::List { dir } => dir.as_deref(),
            Command::Create { dir, .. }
            | Command::Delete { dir, .. }
            | Command::Rename { dir, .. }
            | Command::Diff { dir, .. }
            | Command::Restore { dir, .. }
            | Command::Schedule { dir, .. } => Some(dir),
        }
    }
}

/// As in the shell, a relative path starts at the user's home.
fn absolute(client: &Client, dir: &Path) -> PathBuf {
    home(client.user()).join(dir).components().collect()
}

fn describe_restore(path: &Path, Restored { undo, restored, removed, .. }: &Restored) -> Output {
    let mut text =
        format!("Restored {}, and removed {}.", count(*restored, "name"), count(*removed, "name"));
    if let Some((dir, name)) = undo {
        let part = path.strip_prefix(dir).ok().filter(|part| part.file_name().is_some());
        let part = part.map_or(String::new(), |part| format!(" {}", shell_word(&dir.join(part))));
        text +=
            &format!("\nTo undo this: keelfs snapshot restore {} {name}{part}", shell_word(dir));
    }
    let undo = undo
        .as_ref()
        .map(|(dir, name)| json!({ "directory": dir.to_string_lossy(), "name": name }));
    (text, json!({ "restored": restored, "removed": removed, "undo": undo }))
}
