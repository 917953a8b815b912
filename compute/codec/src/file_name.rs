//! The extensions of a file's name, from which its format and codec are guessed.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The extensions of a file's name, the last first and in lower case. The numbers and dates that
/// rotation adds are left out, so `a.csv.gz.1` and `a.csv-20240131.gz` both give `gz` and `csv`.
pub(crate) fn extensions(path: &Path) -> Vec<String> {
    let name = String::from_utf8_lossy(path.file_name().unwrap_or_default().as_bytes());
    let is_serial = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    let mut parts: Vec<_> = (name.split('.').skip(1).filter(|part| !is_serial(part)))
        .map(|part| match part.split_once('-') {
            Some((extension, serial)) if is_serial(serial) => extension.to_ascii_lowercase(),
            _ => part.to_ascii_lowercase(),
        })
        .collect();
    parts.reverse();
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotation_does_not_hide_an_extension() {
        for name in ["/x.y/a.csv.gz.1", "a.CSV-20240131.gz", "a.csv.2024-01-31.GZ"] {
            assert_eq!(extensions(Path::new(name)), ["gz", "csv"], "{name}");
        }
    }
}
