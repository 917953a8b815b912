//! The last operand of a copy or move, and the name that it gives to each source.

use std::collections::HashSet;
use std::path::PathBuf;

use super::store::{Kind, Store};
use crate::fs::failure::{EXISTS, Failure, NOT_DIRECTORY, NOT_FOUND, Result};
use crate::fs::place::Place;

pub(in crate::fs) struct Destination {
    pub(in crate::fs) place: Place,
    /// What is there now, with links followed.
    pub(in crate::fs) found: Option<Kind>,
    /// The names that files have been given, so that no source replaces another.
    given: HashSet<PathBuf>,
}

impl Destination {
    /// Looks at `place`, which must be a directory if there are several sources.
    pub(in crate::fs) async fn find(
        store: &impl Store,
        place: Place,
        sources: usize,
    ) -> Result<Destination> {
        let found = store.stat(&place).await?.map(|meta| meta.kind);
        Destination::new(place, found, sources)
    }

    fn new(place: Place, found: Option<Kind>, sources: usize) -> Result<Destination> {
        let needs_directory = sources > 1 || place.wants_directory() || place.name().is_none();
        match found {
            None if needs_directory => Err(Failure::at(&place, NOT_FOUND)),
            Some(kind) if needs_directory && kind != Kind::Directory => {
                Err(Failure::at(&place, NOT_DIRECTORY))
            }
            found => Ok(Destination { place, found, given: HashSet::new() }),
        }
    }

    pub(in crate::fs) fn is_directory(&self) -> bool {
        self.found == Some(Kind::Directory)
    }

    /// The directory that gains names.
    pub(in crate::fs) fn directory(&self) -> Place {
        if self.is_directory() { self.place.clone() } else { self.place.parent() }
    }

    /// Where `source` goes. One without a name of its own, such as `data/.`, merges into a directory.
    pub(in crate::fs) fn place_for(&mut self, source: &Place, is_directory: bool) -> Result<Place> {
        let place = match source.name() {
            _ if !self.is_directory() => self.place.clone(),
            Some(name) => self.place.join(name),
            // The dot leads through a link.
            None => Place { path: self.place.path.join("."), shown: self.place.shown.clone() },
        };
        match is_directory || self.given.insert(place.path.clone()) {
            true => Ok(place),
            false => Err(Failure::at(&place, format_args!("{EXISTS}: two sources have this name"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn targets(typed: &str, found: Option<Kind>, sources: &[&str]) -> Result<String> {
        let mut destination = Destination::new(Place::local(typed), found, sources.len())?;
        let target = |source| {
            Ok(destination.place_for(&Place::local(source), false)?.shown.display().to_string())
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
        assert_eq!(refusal("d", None, &["a", "b"]), "`d': No such file or directory");
        assert_eq!(refusal("d/", Some(Kind::File), &["a"]), "`d/': Is not a directory");
        assert!(
            refusal("d", Some(Kind::Directory), &["x/a", "y/a"]).starts_with("`d/a': File exists")
        );
    }
}
