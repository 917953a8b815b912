//! Cutting files into the inputs of map tasks, and saying where each is best read.
//!
//! A *piece* is a range of one file's bytes, and a *split* is the pieces that one map reads: a part
//! of a large file, or many small files. Cuts fall at byte offsets and take no notice of records,
//! so that planning reads no file. `keelfs_formats::input` explains how each record still goes to
//! exactly one map. Only [`by_lines`] reads its files.

use std::collections::HashMap;
use std::ops::Range;

use keelfs_client::Result;
use keelfs_formats::input::Records;
use keelfs_job_protocol::fatal;
use keelfs_job_protocol::ids::as_path;
use keelfs_job_protocol::tuning::{JobSettings, MAPS_MAX};
use keelfs_job_protocol::wire::{NodeLocation, PlannedFile, Split, SplitPiece};
use keelfs_proto::fail;

const FILES_PER_SPLIT_MAX: usize = 1000;
const PLACES_MAX: usize = 8;

/// An input file, with the nodes that hold its bytes.
pub struct LocatedFile {
    pub file: PlannedFile,
    /// Which of the job's inputs named the file.
    pub input: u32,
    pub block_size: u64,
    pub(crate) splittable: bool,
    /// The file's byte ranges in order, each with the hosts of its replicas.
    pub parts: Vec<(Range<u64>, Vec<NodeLocation>)>,
}

/// A piece, before it is known which split it goes into.
pub(crate) type FileRange<'a> = (&'a LocatedFile, Range<u64>);

impl LocatedFile {
    /// Cuts the file into pieces of `size`. A last piece of less than a tenth of that joins the one
    /// before it.
    pub(crate) fn cut(&self, size: u64) -> impl Iterator<Item = FileRange<'_>> {
        let length = self.file.length;
        let count = if self.splittable {
            length.saturating_sub(size / 10).div_ceil(size).max(1)
        } else {
            1
        };
        (0..count).map(move |at| {
            (self, at * size..if at + 1 == count { length } else { (at + 1) * size })
        })
    }
}

pub(crate) fn piece((located, range): &FileRange<'_>) -> SplitPiece {
    SplitPiece {
        file: Some(located.file.clone()),
        start: range.start,
        end: range.end,
        input: located.input,
    }
}

/// Cuts large files into a split for each piece, and combines small files that lie on one host.
pub fn plan(files: &[LocatedFile], tuning: &JobSettings) -> Result<Vec<Split>> {
    let wished =
        files.iter().map(|located| located.file.length).sum::<u64>() / u64::from(tuning.maps);
    let (least, most) = tuning.split_bytes.clone().into_inner();
    let mut splits: Vec<Vec<FileRange<'_>>> = Vec::new();
    // For each host, the index of the split that its small files are joining, and that split's
    // bytes so far.
    let mut filling = HashMap::<Option<String>, (usize, u64)>::new();
    let mut host = None;
    for located in files {
        let (size, length) =
            (wished.min(located.block_size).clamp(least, most), located.file.length);
        if tuning.combine_files && length < size {
            let cut = (located, 0..length);
            // An empty file has no replicas, so it joins the split of the file before it.
            let best = rank(std::slice::from_ref(&cut)).into_iter().next();
            host = best.map(|place| place.host).or(host);
            let (at, bytes) = filling.entry(host.clone()).or_insert((splits.len(), 0));
            if splits
                .get(*at)
                .is_some_and(|s| s.len() == FILES_PER_SPLIT_MAX || *bytes + length > size)
            {
                (*at, *bytes) = (splits.len(), 0);
            }
            splits.resize(splits.len().max(*at + 1), Vec::new());
            splits[*at].push(cut);
            *bytes += length;
        } else {
            splits.extend(located.cut(size).take(MAPS_MAX as usize + 1).map(|cut| vec![cut]));
        }
        if splits.len() > MAPS_MAX as usize {
            fail!(LimitExceeded, "a job has at most {MAPS_MAX} maps; make its splits larger");
        }
    }
    Ok(splits.iter().map(|cuts| split(cuts)).collect())
}

/// A split for each `count` lines, as Hadoop's `NLineInputFormat` makes them. `open` reads a file's
/// lines.
pub fn by_lines(
    files: &[LocatedFile],
    count: u64,
    open: impl Fn(&PlannedFile) -> keelfs_job_protocol::error::Result<Box<dyn Records>>,
) -> keelfs_job_protocol::error::Result<Vec<Split>> {
    let mut splits = Vec::new();
    for located in files.iter().filter(|located| located.file.length > 0) {
        let (mut lines, mut start) = (open(&located.file)?, 0);
        if lines.layout().is_none_or(|layout| layout.locator.is_compressed) {
            fatal!("{:?} is compressed, and cannot be cut by lines", as_path(&located.file.path));
        }
        for number in 0u64.. {
            let has_more = lines.advance()?;
            // A piece owns the line that starts at its end, so the cut falls on the line end
            // before.
            let end = if has_more { lines.offset().saturating_sub(1) } else { located.file.length };
            if !has_more || (number.is_multiple_of(count) && end > start) {
                splits.push(split(&[(located, start..end)]));
                start = end;
            }
            if splits.len() > MAPS_MAX as usize {
                fatal!("a job has at most {MAPS_MAX} maps; give each more lines");
            } else if !has_more {
                break;
            }
        }
    }
    Ok(splits)
}

fn split(cuts: &[FileRange<'_>]) -> Split {
    Split { pieces: cuts.iter().map(piece).collect(), places: rank(cuts) }
}

/// Ranks the hosts for a split: first by how many of its bytes their rack holds, and then by how
/// many they hold themselves. A host with less than nine tenths of the best host's bytes is left
/// out, since a task there would not be local in any useful sense.
fn rank(cuts: &[FileRange<'_>]) -> Vec<NodeLocation> {
    // Each host has its bytes, and the order in which it was met. That order breaks ties, since the
    // NameNode lists replicas so as to spread the load.
    let (mut hosts, mut racks) =
        (HashMap::<&NodeLocation, (u64, usize)>::new(), HashMap::<&str, u64>::new());
    for (located, range) in cuts {
        let first = located.parts.partition_point(|(part, _)| part.end <= range.start);
        for (part, places) in
            located.parts[first..].iter().take_while(|(part, _)| part.start < range.end)
        {
            let bytes = part.end.min(range.end) - part.start.max(range.start);
            for (at, place) in places.iter().enumerate() {
                let (earlier, met) = (&places[..at], hosts.len());
                if !earlier.contains(place) {
                    hosts.entry(place).or_insert((0, met)).0 += bytes;
                }
                if !earlier.iter().any(|other| other.rack == place.rack) {
                    *racks.entry(&place.rack).or_default() += bytes;
                }
            }
        }
    }
    let best = hosts.values().map(|(bytes, _)| *bytes).max().unwrap_or(0);
    let mut ranked: Vec<_> =
        hosts.into_iter().filter(|(_, (bytes, _))| *bytes >= best - best / 10).collect();
    ranked.sort_by_key(|(place, (bytes, met))| {
        (std::cmp::Reverse((racks[&*place.rack], *bytes)), *met)
    });
    ranked.into_iter().take(PLACES_MAX).map(|(place, _)| place.clone()).collect()
}

#[cfg(test)]
mod tests {
    use keelfs_job_protocol::properties::Properties;

    use super::*;

    /// Each part is a length and its hosts. A host's rack is its first letter.
    fn file(parts: &[(u64, &str)]) -> LocatedFile {
        let (mut length, place) =
            (0, |host: &str| NodeLocation { host: host.into(), rack: host[..1].into() });
        let part = |(bytes, hosts): &(u64, &str)| {
            length += bytes;
            (length - bytes..length, hosts.split(' ').map(place).collect())
        };
        let parts = parts.iter().map(part).collect();
        let file = PlannedFile { length, ..PlannedFile::default() };
        LocatedFile { file, input: 0, block_size: 100, splittable: true, parts }
    }

    fn outline(files: &[LocatedFile], settings: &[(&str, &str)]) -> Vec<String> {
        let mut properties = Properties::default();
        settings.iter().for_each(|(key, value)| properties.set(key, value));
        let line = |split: Split| {
            let pieces = split.pieces.iter().map(|piece| format!("{}-{}", piece.start, piece.end));
            pieces
                .chain(split.places.into_iter().map(|place| place.host))
                .collect::<Vec<_>>()
                .join(" ")
        };
        plan(files, &JobSettings::of(&properties).unwrap()).unwrap().into_iter().map(line).collect()
    }

    #[test]
    fn splits_follow_blocks_and_a_short_end_joins_the_last() {
        let files = [file(&[(100, "a1 b1"), (100, "b2 c1"), (10, "a2")])];
        assert_eq!(outline(&files, &[]), ["0-100 a1 b1", "100-210 b2 c1"]);
        assert_eq!(outline(&files, &[("mapred.max.split.size", "60")]).len(), 4);
        assert_eq!(outline(&files, &[("mapred.map.tasks", "7")]).len(), 7);
    }

    #[test]
    fn hosts_are_ranked_by_their_racks_bytes_and_then_their_own() {
        let parts = [(50, "a1 b1 b2"), (48, "c1 b3"), (2, "b2")];
        let whole = LocatedFile { splittable: false, ..file(&parts) };
        assert_eq!(outline(&[whole], &[]), ["0-100 b2 b1 b3 a1 c1"]);
    }

    #[test]
    fn small_files_are_combined_by_host_unless_told_not_to() {
        let files = [(40, "a1"), (30, "b1"), (50, "a1"), (20, "a1")].map(|part| file(&[part]));
        assert_eq!(outline(&files, &[]), ["0-40 0-50 a1", "0-30 b1", "0-20 a1"]);
        assert_eq!(outline(&files, &[("keelfs.input.combine", "false")]).len(), 4);
    }
}
