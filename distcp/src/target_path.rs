//! Where each source goes in the target, by Hadoop's rules.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use keelfs_client::Result;
use keelfs_proto::fail;

use crate::wire::{Entry, Existing, Origin};

/// Something that the user has named, or that a pattern has matched.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) origin: Origin,
    /// The last name in the source's path. A root has none.
    pub(crate) name: Option<OsString>,
    /// The source's path, with links resolved.
    pub(crate) real: PathBuf,
}

/// How the sources map onto the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// The one source is a file, and becomes the target.
    File,
    /// What is in the directories goes into the target, beside the files.
    Contents,
    /// Each source goes into the target under its own name.
    Beneath,
}

impl Placement {
    pub(crate) fn of(
        sources: &[Source],
        target: Option<&Entry>,
        existing: Existing,
    ) -> Result<Placement> {
        let only = if let [only] = sources { Some(only.origin.entry().is_dir()) } else { None };
        Ok(match (only, target.map(Entry::is_dir)) {
            (Some(false), None | Some(false)) => Placement::File,
            (_, Some(false)) => {
                fail!(NotADirectory, "the target is a file, so the source must be one file")
            }
            (Some(true), None) => Placement::Contents,
            _ if existing == Existing::Keep => Placement::Beneath,
            _ => Placement::Contents,
        })
    }

    /// The name that `source` gets in the target, unless it becomes the target itself.
    pub(crate) fn name(self, source: &Source) -> Option<&OsString> {
        let is_target = self == Placement::File
            || (self == Placement::Contents && source.origin.entry().is_dir());
        source.name.as_ref().filter(|_| !is_target)
    }

    pub(crate) fn place(self, source: &Source, target: &Path) -> PathBuf {
        self.name(source).map_or_else(|| target.into(), |name| target.join(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Kind;

    /// A name that ends in a slash is a directory's.
    fn places(sources: &[&str], target: Option<&str>, existing: Existing) -> Result<String> {
        let entry = |name: &str| Entry {
            kind: if name.ends_with('/') { Kind::Directory } else { Kind::File }.into(),
            ..Entry::default()
        };
        let source = |path: &&str| Source {
            origin: Origin { entry: Some(entry(path)), ..Origin::default() },
            name: Path::new(path).file_name().map(Into::into),
            real: path.into(),
        };
        let sources = Vec::from_iter(sources.iter().map(source));
        let placement = Placement::of(&sources, target.map(entry).as_ref(), existing)?;
        Ok(Vec::from_iter(
            sources.iter().map(|one| placement.place(one, "t".as_ref()).display().to_string()),
        )
        .join(" "))
    }

    #[test]
    fn each_case_is_placed_as_in_hadoop() {
        use Existing::{Keep, Overwrite, Update};
        for (sources, target, existing, expected) in [
            (&["/f"][..], None, Keep, "t"),
            (&["/f"], Some("t"), Update, "t"),
            (&["/f"], Some("t/"), Keep, "t/f"),
            (&["/f"], Some("t/"), Update, "t/f"),
            (&["/d/"], None, Keep, "t"),
            (&["/d/"], Some("t/"), Keep, "t/d"),
            (&["/d/"], Some("t/"), Overwrite, "t"),
            (&["/"], Some("t/"), Keep, "t"),
            (&["/d/", "/f"], None, Keep, "t/d t/f"),
            (&["/d/", "/e/", "/f"], None, Update, "t t t/f"),
        ] {
            assert_eq!(
                places(sources, target, existing).unwrap(),
                expected,
                "{sources:?} {target:?}"
            );
        }
        assert!(places(&["/d/"], Some("t"), Update).is_err());
        assert!(places(&["/f", "/g"], Some("t"), Keep).is_err());
    }
}
