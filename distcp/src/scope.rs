//! The part of a tree that `-diff` compares: the paths that have changed, and the way to them.
//!
//! The walk treats each name in a scope as `-update -delete` would, and passes over all others. So
//! a scope that is too large only costs time.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::snapshots::{Change, ChangeKind, Renames};
use crate::wire::Expected;

/// Marks by their paths from the top of the tree. Each directory above a mark has one too.
pub(crate) struct Scope(HashMap<PathBuf, Mark>);

struct Mark {
    reach: Reach,
    bytes: Expected,
    /// The entries of this directory that have a mark.
    names: BTreeSet<OsString>,
}

/// What a mark says about all that is beneath it. Of two marks on one path, the greater counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    /// The same as the directory above says.
    Inherited,
    /// All of it is compared.
    Whole,
    /// The target has it already, by a rename. Only what has a mark of its own is compared.
    Moved,
}

impl Scope {
    /// All that can differ between the second snapshot and a mirror of the first, in which the
    /// renames `made` have been made.
    pub(crate) fn after(changes: &[Change], made: &Renames) -> Scope {
        let mut scope = Scope::of_top();
        for Change { kind, old, new } in changes {
            match kind {
                ChangeKind::Created => scope.mark(new, Reach::Whole, Expected::Other),
                ChangeKind::Deleted => scope.mark_tree(&made.follow_parent(old)),
                ChangeKind::Modified(bytes) => scope.mark(new, Reach::Inherited, *bytes),
                ChangeKind::Renamed if made.0.contains_key(&**old) => {
                    scope.mark(&made.follow_parent(old), Reach::Inherited, Expected::Same);
                    scope.mark(new, Reach::Moved, Expected::Same);
                }
                ChangeKind::Renamed => {
                    scope.mark_tree(&made.follow_parent(old));
                    scope.mark(new, Reach::Whole, Expected::Other);
                }
            }
        }
        scope
    }

    /// All that a copy of these changes would move, replace or delete in a mirror of the first
    /// snapshot, if it makes the renames `planned`.
    pub(crate) fn before(changes: &[Change], planned: &Renames) -> Scope {
        let mut scope = Scope::of_top();
        let undone = Renames(planned.0.iter().map(|(old, new)| (*new, *old)).collect());
        for Change { kind, old, new } in changes {
            let (reach, bytes) = match kind {
                ChangeKind::Modified(Expected::Same) => (Reach::Inherited, Expected::Same),
                ChangeKind::Modified(_) => (Reach::Inherited, Expected::Unknown),
                _ if planned.0.contains_key(&**old) => (Reach::Inherited, Expected::Unknown),
                _ => (Reach::Whole, Expected::Unknown),
            };
            scope.mark(old, reach, bytes);
            scope.mark(&undone.follow_parent(new), Reach::Inherited, Expected::Same);
        }
        scope
    }

    /// The only names to compare in the directory `dir`, or `None` if it is compared whole.
    pub(crate) fn names_in(&self, dir: &Path) -> Option<&BTreeSet<OsString>> {
        self.0.get(dir).filter(|_| !self.is_whole(dir)).map(|mark| &mark.names)
    }

    /// What is known of the bytes of the target's file at `path`.
    pub(crate) fn expected(&self, path: &Path) -> Expected {
        let marked = self.0.get(path).map_or(Expected::Unknown, |mark| mark.bytes);
        if self.is_whole(path) { marked.max(Expected::Unknown) } else { marked }
    }

    pub(crate) fn covers(&self, path: &Path) -> bool {
        self.0.contains_key(path) || self.is_whole(path)
    }

    fn is_whole(&self, path: &Path) -> bool {
        let mut reaches = path.ancestors().filter_map(|above| Some(self.0.get(above)?.reach));
        reaches.find(|reach| *reach != Reach::Inherited) == Some(Reach::Whole)
    }

    fn of_top() -> Scope {
        let mut scope = Scope(HashMap::new());
        scope.entry("".as_ref());
        scope
    }

    fn mark_tree(&mut self, path: &Path) {
        self.mark(path, Reach::Whole, Expected::Same);
    }

    fn mark(&mut self, path: &Path, reach: Reach, bytes: Expected) {
        let mark = self.entry(path);
        (mark.reach, mark.bytes) = (mark.reach.max(reach), mark.bytes.max(bytes));
        for (parent, name) in path.ancestors().filter_map(|at| at.parent().zip(at.file_name())) {
            if !self.entry(parent).names.insert(name.into()) {
                break;
            }
        }
    }

    fn entry(&mut self, path: &Path) -> &mut Mark {
        let plain = Mark { reach: Reach::Inherited, bytes: Expected::Same, names: BTreeSet::new() };
        self.0.entry(path.into()).or_insert(plain)
    }
}
