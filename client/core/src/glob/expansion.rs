//! The walk that expands a glob, one level of directories at a time.
//!
//! `/logs/{a,b}*/out` has two alternatives. For `/logs/a*/out`, the walk looks up `logs` in the
//! root, lists `/logs` for the names that match `a*`, and looks up `out` in each of those that is a
//! directory. A name without a wildcard is never searched for in a listing, so the caller needs no
//! right to read the directory that holds it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use futures::StreamExt;
use futures::stream::FuturesOrdered;
use keelfs_proto::Result;

use super::pattern::{Pattern, alternatives};

/// A tree of directories in which a [`Glob`] is expanded.
///
/// An error from any method ends the expansion. A tree that wants to go on past a directory that it
/// cannot read deals with the failure itself, and answers that nothing is there.
#[allow(async_fn_in_trait, reason = "the shell's tree is not `Send`, so no bound can be named")]
pub trait GlobTree {
    /// A path, with whatever the tree has learnt about it.
    type Entry;
    /// What ends an expansion.
    type Error;

    /// How many calls of [`stat`](Self::stat) or [`list`](Self::list) may be in flight.
    const CALLS_AT_ONCE: usize;

    /// The directory where an alternative starts, if that exists. An absolute one starts with `/`.
    async fn start(&self, is_absolute: bool) -> Result<Option<Self::Entry>, Self::Error>;

    /// The entry called `name` in `directory`, if there is one.
    async fn stat(
        &self,
        directory: &Self::Entry,
        name: &OsStr,
    ) -> Result<Option<Self::Entry>, Self::Error>;

    /// The entries of `directory` whose names match `pattern`.
    async fn list(
        &self,
        directory: &Self::Entry,
        pattern: &Pattern,
    ) -> Result<Vec<Self::Entry>, Self::Error>;

    /// The directory that `entry` is or links to, or `None` if the walk cannot go on through it.
    async fn enter(&self, entry: Self::Entry) -> Result<Option<Self::Entry>, Self::Error>;

    /// Whether to keep an entry that a wildcard has matched. The entries come in the order of the
    /// result, however the listings overlap in time.
    fn keeps_match(&self, _entry: &Self::Entry) -> bool {
        true
    }

    /// Fails if `count` entries are too many to hold. It is called after each level.
    fn check_count(&self, _count: usize) -> Result<(), Self::Error> {
        Ok(())
    }
}

/// A pattern for whole paths, which may have braces.
pub struct Glob {
    alternatives: Vec<Vec<u8>>,
}

impl Glob {
    /// Fails if the braces in `pattern` make too many alternatives.
    pub fn new(pattern: impl AsRef<OsStr>) -> Result<Glob> {
        Ok(Glob { alternatives: alternatives(pattern.as_ref().as_bytes())? })
    }

    /// The entries that match, alternative by alternative, and within each in the order of the
    /// tree's listings. An entry that two alternatives match appears twice.
    pub async fn expand<T: GlobTree>(&self, tree: &T) -> Result<Vec<T::Entry>, T::Error> {
        let mut matches = Vec::new();
        for alternative in &self.alternatives {
            let mut level = Vec::from_iter(tree.start(alternative.starts_with(b"/")).await?);
            for name in name_patterns(alternative) {
                let mut directories = Vec::new();
                for entry in level {
                    directories.extend(tree.enter(entry).await?);
                }
                level = next_level(tree, &directories, &name).await?;
                tree.check_count(matches.len() + level.len())?;
            }
            matches.extend(level);
        }
        Ok(matches)
    }
}

fn name_patterns(alternative: &[u8]) -> Vec<Pattern> {
    let names = alternative.split(|byte| *byte == b'/').filter(|name| !name.is_empty());
    names.map(Pattern::new).collect()
}

/// The entries of all the `directories` that match `pattern`.
async fn next_level<T: GlobTree>(
    tree: &T,
    directories: &[T::Entry],
    pattern: &Pattern,
) -> Result<Vec<T::Entry>, T::Error> {
    let literal = pattern.literal();
    let literal = literal.as_deref().map(OsStr::from_bytes);
    let (mut waiting, mut calls) = (directories.iter(), FuturesOrdered::new());
    let mut level = Vec::new();
    loop {
        while calls.len() < T::CALLS_AT_ONCE
            && let Some(directory) = waiting.next()
        {
            calls.push_back(async move {
                match literal {
                    Some(name) => tree.stat(directory, name).await.map(Vec::from_iter),
                    None => tree.list(directory, pattern).await,
                }
            });
        }
        let Some(entries) = calls.next().await else { return Ok(level) };
        let is_kept = |entry: &T::Entry| literal.is_some() || tree.keeps_match(entry);
        level.extend(entries?.into_iter().filter(is_kept));
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use parking_lot::Mutex;

    use super::*;

    /// A directory ends in a slash. `/locked/` can be searched, but not listed.
    const PATHS: &str = "/ /a/ /a/x /a/y /b/ /b/.z /b/x /c /home/ /home/n /locked/ /locked/x";

    #[derive(Default)]
    struct FakeTree {
        listed: Mutex<Vec<&'static str>>,
    }

    fn children(directory: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
        PATHS.split(' ').filter_map(move |path| {
            let name = path.strip_prefix(directory)?.trim_end_matches('/');
            (!name.is_empty() && !name.contains('/')).then_some((name, path))
        })
    }

    impl GlobTree for FakeTree {
        type Entry = &'static str;
        type Error = &'static str;

        const CALLS_AT_ONCE: usize = 2;

        async fn start(&self, is_absolute: bool) -> Result<Option<Self::Entry>, Self::Error> {
            Ok(Some(if is_absolute { "/" } else { "/home/" }))
        }

        async fn stat(
            &self,
            directory: &Self::Entry,
            wanted: &OsStr,
        ) -> Result<Option<Self::Entry>, Self::Error> {
            Ok(children(directory).find(|(name, _)| *name == wanted).map(|(_, path)| path))
        }

        async fn list(
            &self,
            directory: &Self::Entry,
            pattern: &Pattern,
        ) -> Result<Vec<Self::Entry>, Self::Error> {
            self.listed.lock().push(directory);
            match *directory {
                "/locked/" => return Err("denied"),
                // The listing of `/b/` overtakes this one.
                "/a/" => tokio::task::yield_now().await,
                _ => {}
            }
            let matches = children(directory).filter(|(name, _)| pattern.matches(name.as_bytes()));
            Ok(matches.map(|(_, path)| path).collect())
        }

        async fn enter(&self, entry: Self::Entry) -> Result<Option<Self::Entry>, Self::Error> {
            Ok(entry.ends_with('/').then_some(entry))
        }

        fn keeps_match(&self, entry: &Self::Entry) -> bool {
            !entry.contains("/.")
        }

        fn check_count(&self, count: usize) -> Result<(), Self::Error> {
            if count > 5 { Err("too many") } else { Ok(()) }
        }
    }

    fn expand_in(tree: &FakeTree, pattern: &str) -> Result<String, &'static str> {
        fn sendable<F: Send>(future: F) -> F {
            future
        }
        Ok(block_on(sendable(Glob::new(pattern).unwrap().expand(tree)))?.join(" "))
    }

    fn expand(pattern: &str) -> Result<String, &'static str> {
        expand_in(&FakeTree::default(), pattern)
    }

    #[test]
    fn matches_come_in_the_order_of_alternatives_and_listings() {
        assert_eq!(expand("/[a-c]/?").unwrap(), "/a/x /a/y /b/x");
        assert_eq!(expand("/{b,a,b}//x").unwrap(), "/b/x /a/x /b/x");
        assert_eq!(expand("{*,/c,/}").unwrap(), "/home/n /c /");
        assert_eq!(expand("/{c,missing}/*").unwrap(), "");
    }

    #[test]
    fn a_name_without_a_wildcard_needs_no_listing_and_is_always_kept() {
        let tree = FakeTree::default();
        assert_eq!(expand_in(&tree, "/*/x").unwrap(), "/a/x /b/x /locked/x");
        assert_eq!(*tree.listed.lock(), ["/"]);
        assert_eq!(expand("/b/{*z,.z}").unwrap(), "/b/.z");
    }

    #[test]
    fn a_failure_or_too_many_matches_end_the_expansion() {
        assert_eq!(expand("/*/*"), Err("denied"));
        assert_eq!(expand("/{*,c}"), Err("too many"));
    }
}
