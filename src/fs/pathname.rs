//! A path in two forms: the one to act on, and the one that the user would recognize.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use keelfs_client::Status;

use super::uri;

#[derive(Clone, Debug)]
pub(super) struct Pathname {
    /// The path to act on. In the cluster, it is absolute.
    pub(super) path: PathBuf,
    /// The path to print. It is relative, or a URI, if the argument was.
    pub(super) shown: PathBuf,
}

/// A path in the cluster with the attributes of what it names. A symbolic link is not followed.
pub(super) struct Entry {
    pub(super) pathname: Pathname,
    pub(super) status: Status,
}

impl Pathname {
    pub(super) fn local(path: impl Into<PathBuf>) -> Pathname {
        let path = path.into();
        Pathname { shown: path.clone(), path }
    }

    /// A path in the cluster, where a relative one starts at `home`. Each `..` is left for the
    /// NameNode to resolve, because its meaning depends on where symbolic links lead.
    pub(super) fn remote(home: &Path, typed: impl AsRef<Path>) -> Pathname {
        let (_, path) = uri::split(typed.as_ref().as_os_str());
        Pathname { path: home.join(path).components().collect(), shown: typed.as_ref().to_owned() }
    }

    pub(super) fn join(&self, name: impl AsRef<Path>) -> Pathname {
        let is_here = self.shown.as_os_str() == ".";
        let shown = if is_here { name.as_ref().to_owned() } else { self.shown.join(&name) };
        Pathname { path: self.path.join(name), shown }
    }

    /// The directory that holds this path. Errors there are still shown under this path's name.
    pub(super) fn parent(&self) -> Pathname {
        let parent = self.path.parent().unwrap_or(&self.path);
        let path = if parent.as_os_str().is_empty() { ".".into() } else { parent.to_owned() };
        Pathname { path, shown: self.shown.clone() }
    }

    /// The last name as typed, unless that is `.`, `..` or the root.
    pub(super) fn name(&self) -> Option<&OsStr> {
        let mut names =
            uri::split(self.shown.as_os_str()).1.as_bytes().rsplit(|byte| *byte == b'/');
        let last = names.find(|name| !name.is_empty())?;
        (last != b"." && last != b"..").then(|| OsStr::from_bytes(last))
    }

    /// Whether the path was typed with `/` or `/.` at its end, which only a directory may have.
    pub(super) fn wants_directory(&self) -> bool {
        let typed = self.shown.as_os_str().as_bytes();
        typed.ends_with(b"/") || typed.ends_with(b"/.")
    }

    /// Whether the path was typed as `link/`, and so stands for the directory that a symbolic link
    /// leads to. Expansion marks such a path with a last `.`.
    pub(super) fn is_followed_link(&self) -> bool {
        self.path.as_os_str().as_bytes().ends_with(b"/.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remote(typed: &str) -> Pathname {
        Pathname::remote(Path::new("/user/ann"), typed)
    }

    #[test]
    fn relative_paths_start_at_home_and_are_shown_as_typed() {
        let child = remote(".").join("a");
        assert_eq!((child.path.to_str(), child.shown.to_str()), (Some("/user/ann/a"), Some("a")));
        assert_eq!(remote("//b/./../c/").path.as_os_str(), "/b/../c");
    }

    #[test]
    fn dots_and_the_root_are_not_names() {
        assert_eq!(remote("a/b//").name(), Some("b".as_ref()));
        assert!(
            ["/", ".", "a/.", "a/../", "hdfs://nn/"]
                .iter()
                .all(|typed| remote(typed).name().is_none())
        );
    }
}
