//! The choice between JSON and CSV for the rows of Parquet files and SequenceFiles.

use keelfs_codec::row::Dialect;

use super::layout::Framing;

/// How a row of a file that is not text becomes a record.
#[derive(Clone, Copy)]
pub(super) enum Rendering {
    Json,
    Table(Dialect),
}

impl Rendering {
    pub(super) fn framing<'a>(self, names: impl Iterator<Item = &'a str>) -> Framing {
        let Rendering::Table(dialect) = self else { return Framing::Json };
        let mut header = Vec::new();
        dialect.write_row(names.map(|name| Some(name.as_bytes())), &mut header);
        Framing::Table { dialect, header: Some(header) }
    }
}
