//! What can be read off the messages of the schema.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::{Path, PathBuf};

use keelfs_client::{Error, Result};
use keelfs_proto::fail;

use super::wire::{Directory, Entry, Item, Kind, Origin, Preserve, Settings, Traits};
use crate::ids::{as_path, path_bytes};

/// Hadoop's meaning of a bare `-p`.
const USUAL_LETTERS: &str = "rbugpct";
pub(super) const NANOSECONDS_PER_MS: i64 = 1_000_000;
pub(super) const FILE_MODE: u32 = 0o644;

static NO_ORIGIN: Origin = Origin { system: 0, path: bytes::Bytes::new(), entry: None };

impl Entry {
    pub(super) fn is_dir(&self) -> bool {
        self.kind() == Kind::Directory
    }

    pub(super) fn traits(&self) -> Traits {
        self.traits.clone().unwrap_or_default()
    }

    /// In milliseconds, as HDFS keeps no finer time.
    pub(super) fn is_newer_than(&self, other: &Entry) -> bool {
        let ms = |entry: &Entry| Some(entry.traits().modified?.div_euclid(NANOSECONDS_PER_MS));
        ms(self) > ms(other)
    }
}

impl Origin {
    pub(super) fn path(&self) -> &Path {
        as_path(&self.path)
    }

    pub(super) fn entry(&self) -> &Entry {
        static NONE: Entry = Entry {
            kind: 0,
            length: 0,
            version: String::new(),
            symlink: bytes::Bytes::new(),
            traits: None,
        };
        self.entry.as_ref().unwrap_or(&NONE)
    }
}

impl Item {
    pub(super) fn origin(&self) -> &Origin {
        self.from.as_ref().unwrap_or(&NO_ORIGIN)
    }

    pub(super) fn entry(&self) -> &Entry {
        self.origin().entry()
    }

    /// The bytes of the file that it stands for.
    pub(super) fn range(&self) -> Range<u64> {
        match (self.part_bytes, self.entry().length) {
            (0, length) => 0..length,
            (size, length) => self.part * size..length.min((self.part + 1) * size),
        }
    }

    pub(super) fn parts(&self) -> u64 {
        if self.part_bytes == 0 { 1 } else { self.entry().length.div_ceil(self.part_bytes) }
    }

    /// How much work it is, in bytes. A file costs something however small it is.
    pub(super) fn weight(&self) -> u64 {
        self.range().end - self.range().start + (64 << 10)
    }
}

impl Directory {
    /// The paths of one of its entries, in the target and in each source.
    pub(super) fn child(&self, name: &OsStr) -> Directory {
        let below = |from: &Origin| Origin {
            system: from.system,
            path: path_bytes(from.path().join(name)),
            entry: None,
        };
        Directory {
            to: path_bytes(as_path(&self.to).join(name)),
            from: self.from.iter().map(below).collect(),
            is_new: false,
        }
    }
}

impl Preserve {
    /// From what follows `-p`.
    pub(super) fn parse(letters: &str) -> Result<Preserve> {
        let letters =
            if letters.is_empty() { USUAL_LETTERS.into() } else { letters.to_lowercase() };
        match letters.chars().find(|letter| !"rbugpctx".contains(*letter)) {
            Some('a') => fail!(Unsupported, "-pa: KeelFS has no ACLs"),
            Some('e') => fail!(Unsupported, "-pe: KeelFS has no erasure coding"),
            Some(other) => fail!(InvalidInput, "-p: {other:?} is none of the letters rbugpctx"),
            None => {}
        }
        // There is only one type of checksum, so `c` has nothing to do.
        let [replication, block_size, owner, group, mode, times, xattrs] =
            ['r', 'b', 'u', 'g', 'p', 't', 'x'].map(|letter| letters.contains(letter));
        Ok(Preserve { replication, block_size, owner, group, mode, times, xattrs })
    }

    /// Those of `source` that the copy gets.
    pub(super) fn select(&self, source: &Entry) -> Traits {
        let (all, is_link) = (source.traits(), source.kind() == Kind::Symlink);
        Traits {
            modified: all.modified.filter(|_| self.times),
            accessed: all.accessed.filter(|_| self.times),
            mode: all.mode.filter(|_| self.mode && !is_link),
            owner: all.owner.filter(|_| self.owner),
            group: all.group.filter(|_| self.group),
            replication: all.replication.filter(|_| self.replication),
            block_size: all.block_size.filter(|_| self.block_size),
        }
    }
}

impl Traits {
    /// Those that can be set, and that `present` has otherwise.
    pub(super) fn lacking_in(self, present: &Traits) -> Traits {
        fn other<T: PartialEq>(wanted: Option<T>, present: &Option<T>) -> Option<T> {
            wanted.filter(|wanted| present.as_ref().is_some_and(|present| present != wanted))
        }
        let (owner, group) = (other(self.owner, &present.owner), other(self.group, &present.group));
        // The access time is not worth a change of its own: reading the source moves it.
        let modified = other(self.modified, &present.modified);
        // A new owner clears the set-id bits.
        let is_given_away = owner.is_some() || group.is_some();
        Traits {
            accessed: self.accessed.filter(|_| modified.is_some()),
            mode: if is_given_away { self.mode } else { other(self.mode, &present.mode) },
            replication: other(self.replication, &present.replication),
            block_size: None,
            modified,
            owner,
            group,
        }
    }
}

impl Settings {
    pub(super) fn preserved(&self, source: &Entry) -> Traits {
        self.preserve.unwrap_or_default().select(source)
    }

    /// What a new file or directory starts with. It is never more open than it will be in the end.
    pub(super) fn layout(&self, source: &Entry) -> Traits {
        let kept = self.preserved(source);
        let mode = kept.mode.map_or_else(|| self.mode_of_copy(source), |mode| mode & 0o777);
        Traits {
            mode: Some(mode | if source.is_dir() { 0o700 } else { 0o600 }),
            replication: kept.replication.or(self.replication),
            block_size: kept.block_size.or(self.block_size),
            ..Traits::default()
        }
    }

    /// What a new directory starts with.
    pub(super) fn dir_mode(&self, from: Option<&Origin>) -> u32 {
        from.and_then(|from| self.layout(from.entry()).mode).unwrap_or(0o777 & !self.mask() | 0o700)
    }

    pub(super) fn is_staged(&self) -> bool {
        self.stage != self.target
    }

    /// Where this run puts what belongs at `to`.
    pub(super) fn staged(&self, to: &[u8]) -> PathBuf {
        let below = as_path(to).strip_prefix(as_path(&self.target)).unwrap_or(as_path(to));
        as_path(&self.stage).join(below).components().collect()
    }
}

/// Puts a path in front of an error that does not name it.
pub(super) fn at<E: Into<Error>>(path: &Path) -> impl Fn(E) -> Error {
    move |error| error.into().context(format_args!("{path:?}"))
}
