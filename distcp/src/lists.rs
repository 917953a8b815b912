//! Parses the two files that users write: the list of sources (`-f`), and the filters (`-filters`).

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use keelfs_client::{Error, ErrorKind, Result};
use keelfs_job_protocol::ids::{home, is_job_system_dir};
use keelfs_proto::fail;
use regex::{Regex, RegexSet};

use crate::address::System;
use crate::snapshots::{below, split_at_snapshot};
use crate::temp_names::is_temp;

pub(crate) const LIST_BYTES_MAX: u64 = 256 << 20;
pub(crate) const FILTER_BYTES_MAX: u64 = 1 << 20;

/// The lines that are not blank, with their numbers.
fn lines(text: &[u8]) -> Result<impl Iterator<Item = (usize, &[u8])>> {
    if text.contains(&0) {
        fail!(InvalidInput, "it is not plain text; save it as UTF-8");
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let lines = (1..).zip(text.split(|byte| *byte == b'\n'));
    let lines = lines.flat_map(|(number, line)| {
        line.split(|byte| *byte == b'\r').map(move |line| (number, line))
    });
    Ok(lines.filter(|(_, line)| !line.trim_ascii().is_empty()))
}

pub(crate) fn sources(text: &[u8]) -> Result<Vec<OsString>> {
    let sources = Vec::from_iter(lines(text)?.map(|(_, line)| OsStr::from_bytes(line).to_owned()));
    if sources.is_empty() {
        fail!(InvalidInput, "it names no source");
    }
    Ok(sources)
}

/// The regular expressions of `-filters`. A path that one of them matches in full is left out.
#[derive(Clone, Default)]
pub(crate) struct Filters {
    set: RegexSet,
    /// The number and the text of each line that has matched nothing yet, by its index in `set`.
    unmatched: RefCell<BTreeMap<usize, (usize, String)>>,
    /// The directories whose snapshots are copied. A path in those also goes by its live spelling.
    snapshot_roots: HashSet<(System, PathBuf)>,
}

impl Filters {
    pub(crate) fn parse(text: &[u8]) -> Result<Filters> {
        let bad =
            |error: &dyn std::fmt::Display| Error::new(ErrorKind::InvalidInput, error.to_string());
        let whole = |line: &[u8]| {
            let line = str::from_utf8(line.trim_ascii()).map_err(|_| bad(&"it is not UTF-8"))?;
            Regex::new(line).map(|_| format!("(?s)^(?:{line})$")).map_err(|error| bad(&error))
        };
        let patterns = lines(text)?.map(|(number, line)| {
            whole(line).map_err(|error| error.context(format_args!("line {number}")))
        });
        let set =
            RegexSet::new(patterns.collect::<Result<Vec<_>>>()?).map_err(|error| bad(&error))?;
        let typed = lines(text)?.map(|(number, line)| {
            (number, String::from_utf8_lossy(line.trim_ascii()).into_owned())
        });
        let unmatched = RefCell::new(typed.enumerate().collect());
        Ok(Filters { set, unmatched, ..Filters::default() })
    }

    /// Notes that `path`, which is being copied, lies in a snapshot.
    pub(crate) fn note_snapshot(&mut self, system: &System, path: &Path) {
        let root = split_at_snapshot(path).map(|(dir, ..)| (system.clone(), dir.into()));
        self.snapshot_roots.extend(root);
    }

    fn live_path(&self, system: &System, path: &Path) -> Option<PathBuf> {
        if self.snapshot_roots.is_empty() {
            return None;
        }
        let (dir, _, rest) = split_at_snapshot(path)?;
        self.snapshot_roots.contains(&(system.clone(), dir.into())).then(|| below(dir, rest))
    }

    /// A hash of the expressions, in any order.
    pub(crate) fn fingerprint(&self) -> String {
        let mut lines = self.set.patterns().to_vec();
        lines.sort_unstable();
        format!("{:.16}", blake3::hash(lines.join("\n").as_bytes()).to_hex())
    }

    /// A warning for each filter that has matched nothing so far.
    pub(crate) fn unmatched(&self) -> Vec<String> {
        let warn = |(number, line): &(usize, String)| {
            format!("line {number}, {line}, matches nothing; a filter must match a whole path")
        };
        self.unmatched.borrow().values().map(warn).collect()
    }

    pub(crate) fn may_exclude_beneath(&self, system: &System, dir: &Path) -> bool {
        let (homes, live) = (home(""), self.live_path(system, dir));
        let dir = live.as_deref().unwrap_or(dir);
        !self.set.is_empty()
            || (system.is_keelfs() && (dir == homes || dir.parent() == Some(&homes)))
    }

    /// Whether `path` is left out: a filter matches the whole path or the whole address, or it is a
    /// hidden directory of jobs or of a copy.
    pub(crate) fn exclude(&self, system: &System, path: &Path) -> bool {
        let as_live = self.live_path(system, path).is_some_and(|it| self.match_path(system, &it));
        self.match_path(system, path) || as_live
    }

    fn match_path(&self, system: &System, path: &Path) -> bool {
        let matches = |text: &OsStr| {
            let found = self.set.matches(&text.to_string_lossy());
            found.iter().for_each(|index| _ = self.unmatched.borrow_mut().remove(&index));
            found.matched_any()
        };
        // The path and the address are both tried, so that each filter that matches is noted.
        (!self.set.is_empty() && (matches(path.as_ref()) | matches(&system.address(path))))
            || (system.is_keelfs() && is_job_system_dir(path))
            || path.file_name().is_some_and(is_temp)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        for text in ["/a\n/b c\n", "\u{feff}/a\r\n\r\n \t\r\n/b c", "/a\r/b c\r"] {
            assert_eq!(sources(text.as_bytes()).unwrap(), ["/a", "/b c"]);
        }
        assert!(sources(b"\xff\xfe/\0a\0").unwrap_err().to_string().contains("UTF-8"));
        assert!(sources(b"\n\n").is_err());
    }

    #[test]
    fn a_filter_matches_whole_paths_and_a_bad_one_is_named() {
        let filters =
            Filters::parse(b"\xef\xbb\xbf.*\\.tmp \r\n\r\n/a|/b\r\ns3://logs/old.*").unwrap();
        let out = |system: &System, path: &str| filters.exclude(system, path.as_ref());
        assert!(["/x/y.tmp", "/x\n.tmp", "/a", "/b"].iter().all(|path| out(&System::Local, path)));
        assert!(!["/x.tmp2", "/ab", "/x/b", "/old"].iter().any(|path| out(&System::Here, path)));
        assert!(out(&System::S3("logs".into()), "/old/x"));
        assert!(Filters::parse(b"ok\r\n*.tmp").err().unwrap().to_string().contains("line 2"));
    }
}
