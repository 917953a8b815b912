//! A file system too simple to be wrong: maps for directories, and one cell for each byte of a
//! file.

use std::collections::{BTreeMap, BTreeSet};

use keelfs_proto::ErrorKind::{self, *};
use keelfs_proto::wire::{DeleteMode, Extent};

/// The block and the offset in it, or a hole.
pub(crate) type Byte = Option<(u64, u64)>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ModelInode {
    Directory(BTreeMap<String, usize>),
    File(Vec<Byte>),
    Symlink(String),
}

/// Nodes are never removed; only the root's reach counts.
pub(crate) struct Model {
    pub(crate) nodes: Vec<ModelInode>,
    /// The files that a streaming writer has, or had until it went away.
    pub(crate) leased: BTreeSet<usize>,
    /// For files that do not have 3.
    pub(crate) replications: BTreeMap<usize, u32>,
    /// The directory of each snapshot.
    pub(crate) snapshot_roots: Vec<usize>,
}

/// The directories from the root down, the last name, and what it names.
pub(crate) struct ModelPath(Vec<usize>, String, Option<usize>);

type Result<T = ()> = std::result::Result<T, ErrorKind>;

impl Model {
    pub(crate) fn new() -> Model {
        let nodes = vec![ModelInode::Directory(BTreeMap::new())];
        Model {
            nodes,
            leased: BTreeSet::new(),
            replications: BTreeMap::new(),
            snapshot_roots: Vec::new(),
        }
    }

    fn find(&self, path: &str) -> Result<ModelPath> {
        let mut names: Vec<String> =
            path.rsplit('/').filter(|name| !name.is_empty()).map(Into::into).collect();
        let (mut chain, mut hops) = (vec![0], 0);
        loop {
            let ModelInode::Directory(entries) = &self.nodes[*chain.last().unwrap()] else {
                return Err(NotADirectory);
            };
            let name = names.pop().unwrap();
            let found = entries.get(&name).copied();
            if names.is_empty() {
                return Ok(ModelPath(chain, name, found));
            }
            match &self.nodes[found.ok_or(NotFound)?] {
                ModelInode::Symlink(_) if hops == 40 => return Err(TooManySymlinks),
                ModelInode::Symlink(target) => {
                    hops += 1;
                    names.extend(
                        target.rsplit('/').filter(|name| !name.is_empty()).map(String::from),
                    );
                    chain.truncate(if target.starts_with('/') { 1 } else { chain.len() });
                }
                _ => chain.extend(found),
            }
        }
    }

    fn set(&mut self, ModelPath(chain, name, _): &ModelPath, node: Option<usize>) {
        let ModelInode::Directory(entries) = &mut self.nodes[*chain.last().unwrap()] else {
            unreachable!()
        };
        entries.remove(name);
        entries.extend(node.map(|node| (name.clone(), node)));
    }

    fn is_directory(&self, node: usize) -> bool {
        matches!(self.nodes[node], ModelInode::Directory(_))
    }

    fn check_delete(&self, node: usize, mode: DeleteMode) -> Result {
        match (&self.nodes[node], mode) {
            (ModelInode::Directory(_), DeleteMode::File) => Err(IsADirectory),
            (ModelInode::Directory(entries), DeleteMode::EmptyDirectory) if !entries.is_empty() => {
                Err(DirectoryNotEmpty)
            }
            (ModelInode::File(_) | ModelInode::Symlink(_), DeleteMode::EmptyDirectory) => {
                Err(NotADirectory)
            }
            _ if self.has_snapshots(node) => Err(HasSnapshots),
            _ => Ok(()),
        }
    }

    fn has_snapshots(&self, node: usize) -> bool {
        let ModelInode::Directory(entries) = &self.nodes[node] else { return false };
        self.snapshot_roots.contains(&node) || entries.values().any(|one| self.has_snapshots(*one))
    }

    pub(crate) fn make(&mut self, path: &str, node: ModelInode, overwrite: bool) -> Result {
        let place = self.find(path)?;
        match place.2 {
            Some(old) if overwrite => self.check_delete(old, DeleteMode::File)?,
            Some(_) => return Err(AlreadyExists),
            None => {}
        }
        self.nodes.push(node);
        self.set(&place, Some(self.nodes.len() - 1));
        Ok(())
    }

    pub(crate) fn link(&mut self, existing: &str, path: &str) -> Result {
        let node = self.find(existing)?.2.ok_or(NotFound)?;
        self.check_delete(node, DeleteMode::File)?;
        let place = self.find(path)?;
        place.2.map_or(Ok(()), |_| Err(AlreadyExists))?;
        self.set(&place, Some(node));
        Ok(())
    }

    pub(crate) fn delete(&mut self, path: &str, mode: DeleteMode) -> Result {
        let place = self.find(path)?;
        self.check_delete(place.2.ok_or(NotFound)?, mode)?;
        self.set(&place, None);
        Ok(())
    }

    pub(crate) fn rename(&mut self, from: &str, to: &str, replace: bool) -> Result {
        // A missing directory on the way to the source is reported after any fault in the target.
        let (from, to) = match (self.find(from), self.find(to)) {
            (Err(NotFound), Err(kind)) => return Err(kind),
            (from, to) => (from?, to?),
        };
        let node = from.2.ok_or(NotFound)?;
        match to.2 {
            Some(_) if !replace => return Err(AlreadyExists),
            _ if to.0.contains(&node) => return Err(InvalidInput),
            Some(old) if old == node => return Ok(()),
            Some(old) if self.is_directory(node) => {
                self.check_delete(old, DeleteMode::EmptyDirectory)?
            }
            Some(old) => self.check_delete(old, DeleteMode::File)?,
            None => {}
        }
        self.set(&from, None);
        self.set(&to, Some(node));
        Ok(())
    }

    pub(crate) fn exchange(&mut self, from: &str, to: &str) -> Result {
        let (from, to) = match (self.find(from), self.find(to)) {
            (Err(NotFound), Err(kind)) => return Err(kind),
            (from, to) => (from?, to?),
        };
        let (one, other) = (from.2.ok_or(NotFound)?, to.2.ok_or(NotFound)?);
        if to.0.contains(&one) || from.0.contains(&other) {
            return Err(InvalidInput);
        }
        self.set(&from, Some(other));
        self.set(&to, Some(one));
        Ok(())
    }

    pub(crate) fn clone_range(&mut self, from: &str, to: &str, numbers: [u64; 3]) -> Result {
        let [start, offset, length] = numbers.map(|number| number as usize);
        let (source, bytes) = self.file(from)?;
        let shared: Vec<_> = bytes.iter().skip(start).take(length).copied().collect();
        let target = self.unleased_file(to)?.0;
        self.unleased_file(from)?;
        if self.replication(target) > self.replication(source) {
            return Err(InvalidInput);
        }
        let bytes = self.bytes(target);
        if source == target && start.abs_diff(offset) < shared.len() {
            return Err(InvalidInput);
        }
        if !shared.is_empty() {
            bytes.resize(bytes.len().max(offset + shared.len()), None);
            bytes[offset..offset + shared.len()].copy_from_slice(&shared);
        }
        Ok(())
    }

    pub(crate) fn file(&mut self, path: &str) -> Result<(usize, &mut Vec<Byte>)> {
        let node = self.find(path)?.2.ok_or(NotFound)?;
        match &mut self.nodes[node] {
            ModelInode::File(bytes) => Ok((node, bytes)),
            ModelInode::Directory(_) => Err(IsADirectory),
            ModelInode::Symlink(_) => Err(InvalidInput),
        }
    }

    pub(crate) fn unleased_file(&mut self, path: &str) -> Result<(usize, &mut Vec<Byte>)> {
        let node = self.file(path)?.0;
        if self.leased.contains(&node) { Err(Busy) } else { self.file(path) }
    }

    /// Those of a file, which need not have a name.
    pub(crate) fn bytes(&mut self, node: usize) -> &mut Vec<Byte> {
        let ModelInode::File(bytes) = &mut self.nodes[node] else { unreachable!() };
        bytes
    }

    pub(crate) fn replication(&self, node: usize) -> u32 {
        self.replications.get(&node).copied().unwrap_or(3)
    }

    pub(crate) fn concat(&mut self, path: &str, source: &str) -> Result {
        let target = self.unleased_file(path)?.0;
        let (node, more) = self.unleased_file(source).map(|(node, bytes)| (node, bytes.clone()))?;
        if node == target || self.replication(node) != self.replication(target) {
            return Err(InvalidInput);
        }
        self.file(path)?.1.extend(more);
        self.delete(source, DeleteMode::File)
    }

    /// Every path but the root's, with its node, in order.
    pub(crate) fn paths(&self, prefix: &str, node: usize, out: &mut Vec<(String, usize)>) {
        if let ModelInode::Directory(entries) = &self.nodes[node] {
            for (name, child) in entries {
                out.push((format!("{prefix}/{name}"), *child));
                self.paths(&format!("{prefix}/{name}"), *child, out);
            }
        }
    }
}

pub(crate) fn paint(bytes: &mut Vec<Byte>, extent: &Extent) {
    bytes.resize(bytes.len().max((extent.offset + extent.length) as usize), None);
    for n in 0..extent.length {
        bytes[(extent.offset + n) as usize] = Some((extent.block, extent.block_offset + n));
    }
}
