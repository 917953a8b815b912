//! The entries, extended attributes and parents that versions keep.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use bytes::Bytes;
use keelfs_proto::InodeId;

use super::versions::VersionId;
use crate::schema::KeptRow;
use crate::store::{Name, Sections, table_group};

/// What a kept row stands for. The numbers are stored.
#[derive(Clone, Copy)]
pub(crate) enum RowKind {
    Entry = 1,
    Xattr = 2,
    /// A directory with a name of a hard-linked file. The row's name is its id, in big-endian.
    Parent = 3,
}

impl KeptRow {
    pub(crate) fn of_entry(inode: Option<InodeId>) -> KeptRow {
        KeptRow { inode: inode.map_or(0, |inode| inode.0), ..KeptRow::default() }
    }

    pub(crate) fn of_xattr(value: Option<Bytes>) -> KeptRow {
        KeptRow { value, ..KeptRow::default() }
    }

    pub(crate) fn of_parent(is_parent: bool) -> KeptRow {
        KeptRow { is_parent, ..KeptRow::default() }
    }

    /// How many names the row counts for in quotas.
    pub(crate) fn names(&self) -> i64 {
        (self.inode != 0).into()
    }
}

table_group! {
    /// A version's `kept_names` agrees with its rows. Callers see to that.
    pub(crate) struct KeptRows {}
    tables {
        /// By version, [`RowKind`] and name.
        52 kept_rows: ((InodeId, u64), (u64, Name)) => KeptRow,
    }
}

impl KeptRows {
    pub(crate) fn load(sections: &mut Sections) -> KeptRows {
        KeptRows::from_sections(sections)
    }

    /// What the first of `layers` that keeps anything under this name has there.
    pub(crate) fn get(
        &self,
        mut layers: impl Iterator<Item = VersionId>,
        kind: RowKind,
        name: &[u8],
    ) -> Option<KeptRow> {
        layers.find_map(|layer| self.kept_rows.get((layer, (kind as u64, name))))
    }

    /// One version's rows of a kind, from the name `start` on.
    pub(crate) fn list_from<'a>(
        &'a self,
        version: VersionId,
        kind: RowKind,
        start: &[u8],
    ) -> impl Iterator<Item = (&'a [u8], KeptRow)> + use<'a> {
        let rows = self.kept_rows.under_from(version, (kind as u64, start));
        rows.map_while(move |((own, name), row)| (own == kind as u64).then_some((name, row)))
    }

    /// The rows that a reader sees through `layers`, in order of name from `start` on. `live` has
    /// the live rows from there on.
    pub(crate) fn merge<'a, L, I>(
        &'a self,
        layers: L,
        kind: RowKind,
        start: &[u8],
        mut live: I,
    ) -> impl Iterator<Item = (&'a [u8], KeptRow)> + use<'a, L, I>
    where
        L: Iterator<Item = VersionId>,
        I: Iterator<Item = (&'a [u8], KeptRow)>,
    {
        let mut layers = Vec::from_iter(layers.map(|layer| self.list_from(layer, kind, start)));
        // The sources are the layers and then the live rows. The heap has the next name of each,
        // and yields equal names in the order of their sources.
        let (mut heap, mut rows) = (BinaryHeap::new(), vec![KeptRow::default(); layers.len() + 1]);
        let (mut emptied, mut last_name) = (0..rows.len(), None);
        std::iter::from_fn(move || {
            loop {
                for source in emptied.by_ref() {
                    let next = layers.get_mut(source).map_or_else(|| live.next(), Iterator::next);
                    if let Some((name, row)) = next {
                        heap.push(Reverse((name, source)));
                        rows[source] = row;
                    }
                }
                let Reverse((name, source)) = heap.pop()?;
                emptied = source..source + 1;
                let row = std::mem::take(&mut rows[source]);
                if last_name.replace(name) != Some(name) && row != KeptRow::default() {
                    return Some((name, row));
                }
            }
        })
    }

    /// Notes in an inode's latest version that a live row changes from `old` to `new`. Returns how
    /// many more names the version keeps.
    pub(crate) fn note(
        &mut self,
        latest: VersionId,
        kind: RowKind,
        name: &[u8],
        [old, new]: [KeptRow; 2],
    ) -> i64 {
        let key = (latest, (kind as u64, name));
        match self.kept_rows.get(key) {
            None if old != new => {
                self.kept_rows.insert(key, &old);
                old.names()
            }
            // The row is as it was, as after a temporary file has come and gone.
            Some(kept) if kept == new => {
                self.kept_rows.remove(key);
                -kept.names()
            }
            _ => 0,
        }
    }

    /// Takes one row from a version, and gives it to the `heir` if that lacks it. Returns how many
    /// names the version has lost and the heir has gained, or `None` if there was no row.
    pub(crate) fn hand_down(
        &mut self,
        version: VersionId,
        heir: Option<VersionId>,
    ) -> Option<[i64; 2]> {
        let ((kind, name), row) = self.kept_rows.under(version).next()?;
        let name = name.to_vec();
        self.kept_rows.remove((version, (kind, &name)));
        let heir = heir.filter(|heir| !self.kept_rows.contains((*heir, (kind, &name))));
        if let Some(heir) = heir {
            self.kept_rows.insert((heir, (kind, &name)), &row);
        }
        Some([row.names(), heir.map_or(0, |_| row.names())])
    }
}
