//! Finding the rack of a host that does not state its own, in a table or by a script.

use std::collections::HashMap;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use keelfs_os::clock;
use keelfs_os::sync::Mutex;
use keelfs_proto::topology::Location;
use keelfs_proto::{Error, ErrorKind, Result, fail};
use tokio::sync::Semaphore;

use crate::config::Topology;

/// A changed table or script takes effect within this time.
const REMEMBER_FOR: Duration = Duration::from_secs(60);
const REMEMBERED_MAX: usize = 100_000;
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(5);
const LOOKUPS_MAX: usize = 8;

pub(crate) struct Racks {
    topology: Topology,
    remembered: Mutex<HashMap<Vec<String>, (Location, Instant)>>,
    lookups: Semaphore,
}

impl Racks {
    /// Reads the table once, so that a mistake in it stops the node from starting.
    pub(crate) async fn new(topology: Topology) -> Result<Racks> {
        if let Topology::Table(path) = &topology {
            read_table(path).await?;
        }
        Ok(Racks { topology, remembered: Mutex::default(), lookups: Semaphore::new(LOOKUPS_MAX) })
    }

    /// The location of a machine with the given names: that of the first one that is placed.
    pub(crate) async fn locate(&self, names: &[&str]) -> Result<Location> {
        // Clients choose their names, so nothing else may reach a command line.
        let names: Vec<String> =
            names.iter().filter(|name| is_host(name)).map(|name| name.to_string()).collect();
        let known = self.remembered.lock().get(&names).cloned();
        if let Some((location, _)) = known.filter(|(_, since)| clock::since(*since) < REMEMBER_FOR)
        {
            return Ok(location);
        }
        let _turn = self.lookups.acquire().await;
        let found = match &self.topology {
            Topology::Script(path) if !names.is_empty() => run_script(path, &names).await?,
            Topology::Table(path) => {
                let table = read_table(path).await?;
                names.iter().filter_map(|name| table.get(&name.to_lowercase()).cloned()).collect()
            }
            _ => return Ok(Location::default()),
        };
        let location =
            found.into_iter().find(|found| *found != Location::default()).unwrap_or_default();
        let mut remembered = self.remembered.lock();
        if remembered.len() >= REMEMBERED_MAX {
            remembered.clear();
        }
        remembered.insert(names, (location.clone(), clock::now()));
        Ok(location)
    }
}

fn is_host(name: &str) -> bool {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-:".contains(c));
    plain && (1..=255).contains(&name.len()) && !name.starts_with('-')
}

async fn read_table(path: &Path) -> Result<HashMap<String, Location>> {
    let text = tokio::fs::read_to_string(path).await.map_err(Error::from);
    let table = text.and_then(|text| parse_table(&text));
    table.map_err(|error| error.context(format_args!("topology_table: {}", path.display())))
}

/// A host and a location on each line, apart by spaces, tabs or a comma. `#` starts a comment.
fn parse_table(text: &str) -> Result<HashMap<String, Location>> {
    let mut table = HashMap::new();
    let lines = text.trim_start_matches('\u{feff}').lines();
    for (number, line) in (1..).zip(lines.flat_map(|line| line.split('\r'))) {
        let line = line.split('#').next().unwrap_or_default();
        let mut words =
            line.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty());
        let (host, location) = match [words.next(), words.next(), words.next()] {
            [None, ..] => continue,
            [Some(host), Some(location), None] if is_host(host) => (host.to_lowercase(), location),
            _ => fail!(
                InvalidInput,
                "line {number}: write a host and its location, such as `node1 /dc1/rack2`"
            ),
        };
        let location: Location = location
            .parse()
            .map_err(|error: Error| error.context(format_args!("line {number}")))?;
        if let Some(earlier) =
            table.insert(host.clone(), location.clone()).filter(|old| *old != location)
        {
            fail!(InvalidInput, "line {number}: an earlier line puts {host:?} in {earlier}");
        }
    }
    if table.is_empty() {
        fail!(InvalidInput, "it names no host");
    }
    Ok(table)
}

/// Hadoop's convention: hosts as arguments, and a location for each on standard output.
async fn run_script(path: &Path, hosts: &[String]) -> Result<Vec<Location>> {
    let run = async {
        let mut command = tokio::process::Command::new(path);
        let output = command.args(hosts).stdin(Stdio::null()).kill_on_drop(true).output();
        let late = |_| {
            Error::new(ErrorKind::Unavailable, format!("it did not end within {SCRIPT_TIMEOUT:?}"))
        };
        let output = tokio::time::timeout(SCRIPT_TIMEOUT, output).await.map_err(late)??;
        let printed = String::from_utf8_lossy(&output.stdout);
        // Simple scripts look at their first argument alone.
        if !output.status.success()
            || !(1..=hosts.len()).contains(&printed.split_whitespace().count())
        {
            let complaint: String =
                String::from_utf8_lossy(&output.stderr).trim().chars().take(200).collect();
            fail!(
                Other,
                "it must print a location for each of {hosts:?} ({}) {complaint:?}",
                output.status
            );
        }
        printed.split_whitespace().map(str::parse).collect::<Result<_>>()
    };
    run.await.map_err(|error| error.context(format_args!("topology_script: {}", path.display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_means_the_same_however_it_was_saved() {
        let clean = parse_table("a /dc/r1\nb /dc/r2\n").unwrap();
        for text in [
            "\u{feff}A\t/dc/r1\r\n\r\n# racks\r\n b , dc/r2/ # new",
            "a /dc/r1\rb /dc/r2\ra /dc/r1",
        ] {
            assert_eq!(parse_table(text).unwrap(), clean, "{text:?}");
        }
    }

    #[test]
    fn a_bad_line_is_named() {
        for text in [
            "a /r\r\nb",
            "a /r\nb /rack 2",
            "a /r\nA /other",
            "a /r\nb /",
            "a /r\n/r b",
            "a /r\n\"b\",\"/r\"",
        ] {
            assert!(parse_table(text).unwrap_err().to_string().starts_with("line 2"), "{text:?}");
        }
    }
}
