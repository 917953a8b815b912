//! Where a machine stands: a path such as `/dc1/rack2`.
//!
//! The whole path names a rack. With two or more levels, the first names its data centre.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Error, fail};

/// A place in the network.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location(Arc<str>);

impl Location {
    /// The first level, or the empty string when the path names only a rack.
    pub fn data_centre(&self) -> &str {
        self.0[1..].split_once('/').map_or("", |(first, _)| first)
    }

    /// Steps up and down the tree from one rack to the other; 0 within a rack.
    pub fn distance(&self, other: &Location) -> usize {
        let shared = self.levels().zip(other.levels()).take_while(|(a, b)| a == b).count();
        self.levels().count() + other.levels().count() - 2 * shared
    }

    fn levels(&self) -> impl Iterator<Item = &str> {
        self.0[1..].split('/')
    }
}

/// Hadoop's name for the rack of a machine that nobody has placed.
impl Default for Location {
    fn default() -> Self {
        Location("/default-rack".into())
    }
}

impl FromStr for Location {
    type Err = Error;

    /// Accepts what people type: the slashes at either end may be missing or doubled.
    fn from_str(text: &str) -> Result<Self, Error> {
        let levels: Vec<&str> = text.trim().split('/').filter(|level| !level.is_empty()).collect();
        let odd = |c: char| c.is_whitespace() || c.is_control();
        if levels.is_empty() || text.len() > 255 || text.trim().contains(odd) {
            fail!(
                InvalidInput,
                "{text:?} is not a location: write a path such as /dc1/rack2, without spaces and \
                 of at most 255 bytes"
            );
        }
        Ok(Location(format!("/{}", levels.join("/")).into()))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Location {
        text.parse().unwrap()
    }

    #[test]
    fn distance_grows_from_rack_to_data_centre() {
        assert_eq!(at("/a/1").distance(&at("a/1/")), 0);
        assert_eq!(at("/a/1").distance(&at("/a/2")), 2);
        assert_eq!(at("/a/1").distance(&at("/b/1")), 4);
        assert_eq!(at("/a/1").data_centre(), "a");
        assert_eq!(at("/rack").data_centre(), "");
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "/", "/rack 1", "/a\n/b"] {
            assert!(text.parse::<Location>().is_err(), "{text:?}");
        }
    }
}
