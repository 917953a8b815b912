//! The columns that are in the names of a file's directories, and not in the file.

use std::path::Path;

/// How Hive and Spark name the directory of the rows whose partition column is null.
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// The columns that Hive and Spark keep in the names of directories, as in
/// `/sales/year=2024/a.parquet`.
pub(super) fn partitions(path: &Path) -> Vec<(String, Option<String>)> {
    let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut found = Vec::<(String, Option<String>)>::new();
    for dir in path.parent().into_iter().flatten().filter_map(|dir| dir.to_str()) {
        if let Some((name, value)) = dir.split_once('=').filter(|(name, _)| !name.is_empty()) {
            found.retain(|(outer, _)| *outer != decode(name));
            found.push((decode(name), (value != NULL_PARTITION).then(|| decode(value))));
        }
    }
    found
}
