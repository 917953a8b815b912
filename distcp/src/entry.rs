//! Methods of the messages in `schema/distcp.proto`, and helpers for their paths.

use std::ffi::OsStr;
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use keelfs_client::{Acl, Error, ErrorKind};
use keelfs_job_protocol::ids::{as_path, path_bytes};
use prost::Message;

use crate::rights::{PORTABLE_BITS, Rights};
use crate::wire::{
    Blocker, Directory, Entry, FileAttributes, Item, Kind, Origin, Settings, Warning,
};

pub(crate) const NANOSECONDS_PER_MS: i64 = 1_000_000;
pub(crate) const FILE_MODE: u32 = 0o644;

static NO_ORIGIN: Origin = Origin { system: 0, path: bytes::Bytes::new(), entry: None };

impl Entry {
    /// Whether the entry is a directory. A link to a directory is not.
    pub fn is_dir(&self) -> bool {
        self.kind() == Kind::Directory
    }

    /// The modification time, in nanoseconds since 1970.
    pub fn modified(&self) -> Option<i64> {
        self.attributes.as_ref()?.modified
    }

    /// The mode bits that a copy takes when `-p` does not keep the mode. As with `cp`, a directory
    /// stays sticky, and nothing stays set-id.
    pub(crate) fn copied_bits(&self) -> u32 {
        if self.is_dir() { PORTABLE_BITS } else { 0o777 }
    }

    /// The mode that a copy asks for, before the umask, if the copy is to have no ACL.
    pub fn plain_mode_of_copy(&self) -> u32 {
        self.rights().map_or(self.default_mode(), |rights| rights.narrowed() & self.copied_bits())
    }

    /// The mode that a copy asks for, before the umask, in a directory with the rights `directory`
    /// and in place of a file with the rights `replaced`. See [`Rights::asked_in`].
    pub(crate) fn mode_of_copy(&self, directory: &Rights, replaced: Option<&Rights>) -> u32 {
        let asked = |rights: Rights| rights.asked_in(directory, replaced) & self.copied_bits();
        self.rights().map_or(self.default_mode(), asked)
    }

    /// The mode of a source that has none of its own, such as an object that another tool made.
    fn default_mode(&self) -> u32 {
        if self.is_dir() { 0o777 } else { 0o666 }
    }

    pub(crate) fn attributes(&self) -> FileAttributes {
        self.attributes.clone().unwrap_or_default()
    }

    /// Whether two entries have the same kind, length and link, and so could be equal.
    pub(crate) fn has_shape_of(&self, other: &Entry) -> bool {
        (self.kind, self.length, &self.symlink) == (other.kind, other.length, &other.symlink)
    }

    /// A hash that identifies this version of a file's bytes, in any run.
    pub(crate) fn fingerprint(&self) -> String {
        let modified = self.attributes().modified.unwrap_or_default();
        let facts = format!("{} {} {modified}", self.version, self.length);
        format!("{:.32}", blake3::hash(facts.as_bytes()).to_hex())
    }

    /// One value of an object's user metadata.
    pub(crate) fn metadata(&self, name: &str) -> Option<&str> {
        self.object.as_ref()?.metadata.get(name).map(String::as_str)
    }

    /// The path to show for an object whose key no path leads to, such as `d//x`. It must not be
    /// acted on.
    pub(crate) fn odd_path(&self) -> Option<PathBuf> {
        Some(format!("/{}", self.object.as_ref()?.odd_key.as_ref()?).into())
    }

    /// The mode and the ACL. An object of S3 may have neither.
    pub(crate) fn rights(&self) -> Option<Rights> {
        self.attributes.as_ref()?.rights()
    }

    /// Compares modification times in milliseconds, since HDFS keeps no finer time.
    pub(crate) fn is_newer_than(&self, other: &Entry) -> bool {
        let ms = |entry: &Entry| Some(entry.attributes().modified?.div_euclid(NANOSECONDS_PER_MS));
        ms(self) > ms(other)
    }
}

impl Origin {
    pub(crate) fn path(&self) -> &Path {
        as_path(&self.path)
    }

    pub(crate) fn entry(&self) -> &Entry {
        static NONE: Entry = Entry {
            kind: 0,
            length: 0,
            version: String::new(),
            symlink: bytes::Bytes::new(),
            attributes: None,
            is_open: false,
            is_unmeasured: false,
            acl_fault: None,
            fault: None,
            object: None,
            inode: 0,
        };
        self.entry.as_ref().unwrap_or(&NONE)
    }
}

impl Item {
    pub(crate) fn origin(&self) -> &Origin {
        self.from.as_ref().unwrap_or(&NO_ORIGIN)
    }

    pub(crate) fn entry(&self) -> &Entry {
        self.origin().entry()
    }

    /// The range of the file that this item copies.
    pub(crate) fn range(&self) -> Range<u64> {
        match (self.part_bytes, self.entry().length) {
            (0, length) => 0..length,
            (size, length) => self.part * size..length.min((self.part + 1) * size),
        }
    }

    pub(crate) fn parts(&self) -> u64 {
        if self.part_bytes == 0 { 1 } else { self.entry().length.div_ceil(self.part_bytes) }
    }

    /// How much work the item is, in bytes. Even an empty file counts as 64 KiB.
    pub(crate) fn weight(&self) -> u64 {
        self.range().end - self.range().start + (64 << 10)
    }
}

impl Directory {
    /// The paths of this directory's entry `name`, in the target and in each source.
    pub(crate) fn child(&self, name: &OsStr) -> Directory {
        let below = |from: &Origin| Origin {
            system: from.system,
            path: path_bytes(from.path().join(name)),
            entry: None,
        };
        Directory {
            to: path_bytes(as_path(&self.to).join(name)),
            from: self.from.iter().map(below).collect(),
            ..Directory::default()
        }
    }
}

impl FileAttributes {
    pub(crate) fn rights(&self) -> Option<Rights> {
        let decode = |bytes: &bytes::Bytes| Message::decode(&bytes[..]).expect("we encoded it");
        let (mode, stored) = (self.mode?, self.acl.as_ref().map(decode));
        Some(Rights::new(mode, Acl::from_stored(mode, stored.as_ref())))
    }

    pub(crate) fn with_rights(self, rights: &Rights) -> FileAttributes {
        let acl = rights.acl().and_then(Acl::to_stored).map(|stored| stored.encode_to_vec().into());
        FileAttributes { mode: Some(rights.mode()), acl, ..self }
    }

    /// The attributes that set exactly these rights, and remove any other ACL.
    pub(crate) fn replacing_acl(rights: &Rights) -> FileAttributes {
        let attributes = FileAttributes::default().with_rights(rights);
        FileAttributes { acl: Some(attributes.acl.clone().unwrap_or_default()), ..attributes }
    }
}

impl Warning {
    /// The warning that a copy lacks the extended attribute `name`.
    pub(crate) fn of_xattr(name: &OsStr, cause: impl Display) -> Warning {
        Warning::loss(format!("the attribute {name:?} was not kept: {cause}"))
    }

    pub(crate) fn new(text: impl Into<String>) -> Warning {
        Warning { text: text.into(), is_loss: false }
    }

    pub(crate) fn loss(text: impl Into<String>) -> Warning {
        Warning { text: text.into(), is_loss: true }
    }
}

impl Blocker {
    pub(crate) fn of(error: &Error) -> Blocker {
        match error.kind() {
            ErrorKind::IsADirectory | ErrorKind::NotADirectory => Blocker::OtherKind,
            ErrorKind::NameQuotaExceeded | ErrorKind::SpaceQuotaExceeded => Blocker::Quota,
            _ => Blocker::None,
        }
    }
}

impl Settings {
    /// Whether the tree is built under a hidden name first, as with `-atomic`.
    pub(crate) fn is_staged(&self) -> bool {
        self.stage != self.target
    }

    /// Where this run puts what belongs at `to`.
    pub(crate) fn staged(&self, to: &[u8]) -> PathBuf {
        let below = as_path(to).strip_prefix(as_path(&self.target)).unwrap_or(as_path(to));
        as_path(&self.stage).join(below).components().collect()
    }
}

/// Puts a path in front of an error that does not name it.
pub(crate) fn at<E: Into<Error>>(path: &Path) -> impl Fn(E) -> Error {
    move |error| error.into().context(format_args!("{path:?}"))
}

/// The directory that holds `path`: the root for the root, and `.` for a bare name.
pub(crate) fn parent_dir(path: &Path) -> &Path {
    let parent = path.parent().unwrap_or(path);
    if parent.as_os_str().is_empty() { Path::new(".") } else { parent }
}
