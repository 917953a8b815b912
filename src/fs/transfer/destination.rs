//! The last operand of a copy or move, and the name that it gives to each source.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use keelfs_distcp::{Endpoint, Kind};

use crate::fs::failure::{At, EXISTS, Failure, NOT_DIRECTORY, NOT_FOUND, Result};
use crate::fs::pathname::Pathname;
use crate::output::shell_word;

/// The command with which a user makes a directory in the cluster.
pub(in crate::fs) const CLUSTER_MKDIR: &str = "keelfs fs mkdir -p";
const LOCAL_MKDIR: &str = "mkdir -p";

/// The last operand, and what was found there.
pub(in crate::fs) struct Destination {
    pub(in crate::fs) pathname: Pathname,
    /// What is there now, with links followed.
    pub(in crate::fs) found: Option<Kind>,
    /// The names that files have been given, so that no source replaces another.
    given: HashSet<PathBuf>,
    /// The command that makes a directory there, for advice.
    mkdir: &'static str,
}

impl Destination {
    /// Looks at `pathname`, which must be a directory if there are several sources.
    pub(in crate::fs) async fn find(
        endpoint: &Endpoint,
        pathname: Pathname,
        sources: usize,
    ) -> Result<Destination> {
        let found = endpoint.stat(&pathname.path).await.at(&pathname)?.map(|entry| entry.kind());
        let mkdir = if endpoint.is_local() { LOCAL_MKDIR } else { CLUSTER_MKDIR };
        Destination { pathname, found, given: HashSet::new(), mkdir }.checked(sources)
    }

    fn checked(self, sources: usize) -> Result<Destination> {
        let must_exist = sources > 1 || self.pathname.name().is_none();
        match &self.found {
            None if must_exist => Err(self.missing_directory()),
            Some(_) if (must_exist || self.pathname.wants_directory()) && !self.is_directory() => {
                Err(Failure::at(&self.pathname, NOT_DIRECTORY))
            }
            _ => Ok(self),
        }
    }

    /// Refuses to give a file the name `new/`. Only a directory may take such a name.
    pub(in crate::fs) fn require_fit_for_file(&self) -> Result<()> {
        match self.found.is_none() && self.pathname.wants_directory() {
            true => Err(self.missing_directory()),
            false => Ok(()),
        }
    }

    fn missing_directory(&self) -> Failure {
        let advice = mkdir_advice(self.mkdir, &self.pathname.shown);
        Failure::at(&self.pathname, NOT_FOUND).advise(NOT_FOUND, advice)
    }

    /// Adds advice to a failure that says the destination is missing. A destination is created, so
    /// what is really missing is its parent.
    pub(in crate::fs) fn advise(&self, failure: Failure) -> Failure {
        match self.found.is_none() && failure.missing_path() == Some(self.pathname.shown.as_path())
        {
            true => advise_parent(failure, self.mkdir, &self.pathname),
            false => failure,
        }
    }

    pub(in crate::fs) fn is_directory(&self) -> bool {
        self.found == Some(Kind::Directory)
    }

    /// The directory that gains names.
    pub(in crate::fs) fn directory(&self) -> Pathname {
        if self.is_directory() { self.pathname.clone() } else { self.pathname.parent() }
    }

    /// Where `source` goes. A source without a name of its own, such as `data/.`, merges into a
    /// directory.
    pub(in crate::fs) fn pathname_for(
        &mut self,
        source: &Pathname,
        is_directory: bool,
    ) -> Result<Pathname> {
        if !is_directory {
            self.require_fit_for_file()?;
        }
        let pathname = match source.name() {
            _ if !self.is_directory() => self.pathname.clone(),
            Some(name) => self.pathname.join(name),
            // With the dot, a destination that is a link to a directory is followed.
            None => {
                Pathname { path: self.pathname.path.join("."), shown: self.pathname.shown.clone() }
            }
        };
        match is_directory || self.given.insert(pathname.path.clone()) {
            true => Ok(pathname),
            false => {
                Err(Failure::at(&pathname, format_args!("{EXISTS}: two sources have this name")))
            }
        }
    }
}

/// Adds the command that makes the parent of `pathname` to a failure to create `pathname`.
pub(in crate::fs) fn advise_parent(failure: Failure, mkdir: &str, pathname: &Pathname) -> Failure {
    let parent = pathname.shown.parent().filter(|parent| !parent.as_os_str().is_empty());
    failure.advise(NOT_FOUND, mkdir_advice(mkdir, parent.unwrap_or(Path::new("."))))
}

fn mkdir_advice(mkdir: &str, directory: &Path) -> String {
    format!("first run `{mkdir} {}`", shell_word(directory))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn targets(typed: &str, found: Option<Kind>, sources: &[&str]) -> Result<String> {
        let (pathname, given) = (Pathname::local(typed), HashSet::new());
        let mut destination =
            Destination { pathname, found, given, mkdir: "mkdir -p" }.checked(sources.len())?;
        let target = |source| {
            Ok(destination
                .pathname_for(&Pathname::local(source), false)?
                .shown
                .display()
                .to_string())
        };
        Ok(sources.iter().map(target).collect::<Result<Vec<_>>>()?.join(" "))
    }

    #[test]
    fn sources_go_into_a_directory_and_otherwise_take_the_name() {
        assert_eq!(
            targets("d", Some(Kind::Directory), &["x/a", "b/", "c/."]).unwrap(),
            "d/a d/b d"
        );
        assert_eq!(targets("d", None, &["x/a"]).unwrap(), "d");
        assert_eq!(targets("d", Some(Kind::File), &["x/a"]).unwrap(), "d");
    }

    #[test]
    fn no_source_is_lost_under_another() {
        let refusal =
            |typed, found, sources| targets(typed, found, sources).unwrap_err().to_string();
        assert_eq!(
            refusal("d", None, &["a", "b"]),
            "`d': No such file or directory; first run `mkdir -p d`"
        );
        assert!(refusal("d/", None, &["a"]).starts_with("`d/': No such file or directory"));
        assert_eq!(refusal("d/", Some(Kind::File), &["a"]), "`d/': Is not a directory");
        assert!(
            refusal("d", Some(Kind::Directory), &["x/a", "y/a"]).starts_with("`d/a': File exists")
        );
    }
}
