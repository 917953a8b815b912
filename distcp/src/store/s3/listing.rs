//! Reading a bucket's keys as the entries of a directory.
//!
//! A bucket has only keys, and tools have marked the directory `d` in several ways: with an empty
//! object `d/`, an empty object `d` beside keys in `d/`, or an empty object `d_$folder$`. None of
//! those is a file. Other keys have no place in a tree at all: `d//x`, `d/../x`, or a `d/` that
//! holds bytes.

use std::collections::HashSet;

pub(crate) const FOLDER_SUFFIX: &str = "_$folder$";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Listed {
    pub(super) key: String,
    pub(super) length: u64,
}

#[derive(Default)]
pub(super) struct Page {
    pub(super) objects: Vec<Listed>,
    /// The common prefixes, each of which ends in a slash.
    pub(super) prefixes: Vec<String>,
    /// The token that asks for the next page.
    pub(super) next: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Child {
    File(Listed),
    /// An object that has bytes, and the same name as a directory.
    Shadowed(Listed),
    /// `key` has no slash at its end. `marker` is an empty object beside the directory.
    Directory {
        key: String,
        marker: Option<String>,
    },
    /// An object that no path leads to.
    Odd(Listed),
    /// A prefix under which no path leads to any object.
    OddPrefix(String),
}

/// Sorts the pages of one prefix, which come in the order of their keys.
pub(super) struct Children {
    prefix: String,
    /// Objects whose directory of the same name, if there is one, is on a later page.
    undecided: Vec<Listed>,
    directories: HashSet<String>,
}

impl Children {
    /// `prefix` is empty, or ends in a slash.
    pub(super) fn of(prefix: &str) -> Children {
        Children { prefix: prefix.into(), undecided: Vec::new(), directories: HashSet::new() }
    }

    pub(super) fn add(&mut self, page: Page) -> Vec<Child> {
        let has_name = |key: &str| {
            key.strip_prefix(&self.prefix)
                .is_some_and(|name| !matches!(name, "" | "." | "..") && !name.contains('/'))
        };
        let mut objects = std::mem::take(&mut self.undecided);
        objects.extend(page.objects);
        let keys = objects.iter().map(|object| &object.key);
        let last = keys.chain(&page.prefixes).max().cloned().unwrap_or_default();

        // Some servers list the marker of an empty directory as an object, and not as a prefix.
        let is_marker = |object: &&Listed| object.length == 0 && object.key.ends_with('/');
        let markers = objects.iter().filter(is_marker).map(|object| object.key.clone());
        let prefixes = page.prefixes.into_iter().chain(markers);
        let (mut children, mut new) = (Vec::new(), Vec::new());
        for prefix in prefixes.filter(|prefix| *prefix != self.prefix) {
            match prefix.strip_suffix('/').filter(|key| has_name(key)) {
                Some(key) if self.directories.insert(key.into()) => new.push(key.to_owned()),
                Some(_) => {}
                None => children.push(Child::OddPrefix(prefix)),
            }
        }
        let mut markers = std::collections::HashMap::new();
        for object in objects {
            let (key, is_empty) = (&object.key, object.length == 0);
            let marked = key.strip_suffix(FOLDER_SUFFIX).filter(|key| is_empty && has_name(key));
            if is_marker(&&object) {
                continue;
            } else if !has_name(key) {
                children.push(Child::Odd(object));
            } else if let Some(marked) = marked {
                new.extend(self.directories.insert(marked.into()).then(|| marked.to_owned()));
                markers.insert(marked.to_owned(), object.key);
            } else if self.directories.contains(key) && is_empty {
                markers.insert(key.clone(), object.key);
            } else if self.directories.contains(key) {
                children.push(Child::Shadowed(object));
            } else if page.next.is_some() && last < format!("{key}/") {
                self.undecided.push(object);
            } else {
                children.push(Child::File(object));
            }
        }
        let directory = |key: String| Child::Directory { marker: markers.remove(&key), key };
        children.extend(new.into_iter().map(directory));
        children
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entries_are_the_same_wherever_the_pages_end() {
        // A star marks an object that has bytes.
        let keys =
            "d/ d/.* d/../ d// d/a d/a-b* d/a.c d/a/ d/b* d/b/ d/e_$folder$ d/f d/g/ d/g_$folder$";
        let keys = Vec::from_iter(keys.split(' '));
        for size in 1..=keys.len() {
            let (mut children, mut found) = (Children::of("d/"), Vec::new());
            for (number, some) in (1..).zip(keys.chunks(size)) {
                let next = (number * size < keys.len()).then(String::new);
                let mut page = Page { next, ..Page::default() };
                for key in some {
                    let length = u64::from(key.ends_with('*'));
                    match key.ends_with('/') && *key != "d/" {
                        true => page.prefixes.push(key.to_string()),
                        false => page.objects.push(Listed { key: key.replace('*', ""), length }),
                    }
                }
                found.extend(children.add(page).into_iter().map(|child| match child {
                    Child::File(object) => object.key,
                    Child::Directory { key, .. } => key + "/",
                    Child::Shadowed(Listed { key, .. })
                    | Child::Odd(Listed { key, .. })
                    | Child::OddPrefix(key) => key + "!",
                }));
            }
            found.sort();
            let expected = "d/.! d/../! d//! d/a-b d/a.c d/a/ d/b! d/b/ d/e/ d/f d/g/";
            assert_eq!(found.join(" "), expected, "pages of {size}");
        }
    }
}
