//! Splitting an operand that is a URI into its scheme, authority and path.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// KeelFS's schemes, and those of the other file systems that Hadoop's scripts name.
const SCHEMES: [&str; 13] = [
    "hdfs", "keelfs", "file", "viewfs", "webhdfs", "swebhdfs", "har", "s3", "s3a", "s3n", "gs",
    "abfs", "abfss",
];

pub(super) struct Uri<'a> {
    /// In lower case.
    pub(super) scheme: String,
    pub(super) authority: &'a str,
    /// Empty or absolute. As in Hadoop's shell, it has no `%` escapes.
    pub(super) path: &'a OsStr,
}

impl Uri<'_> {
    /// Parses `word` if it is a URI. The form with a single slash, as in `hdfs:/x`, counts only for
    /// the known schemes, so that `12:/x` stays a path.
    pub(super) fn parse(word: &OsStr) -> Option<Uri<'_>> {
        let bytes = word.as_bytes();
        let (scheme, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == b':')?);
        let scheme = str::from_utf8(scheme).ok()?.to_ascii_lowercase();
        let is_scheme = scheme.starts_with(|c: char| c.is_ascii_alphanumeric())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        let (authority, path) = match rest {
            [b':', b'/', b'/', rest @ ..] if is_scheme => {
                rest.split_at(rest.iter().position(|byte| *byte == b'/').unwrap_or(rest.len()))
            }
            [b':', b'/', ..] if SCHEMES.contains(&&*scheme) => (&b""[..], &rest[1..]),
            _ => return None,
        };
        // An authority that is not UTF-8 gets a placeholder, which matches no cluster.
        let authority = str::from_utf8(authority).unwrap_or("\u{fffd}");
        Some(Uri { scheme, authority, path: OsStr::from_bytes(path) })
    }
}

/// The scheme and authority of an operand, which a plain path lacks, and its path.
pub(super) fn split(word: &OsStr) -> (&OsStr, &OsStr) {
    let path = Uri::parse(word).map_or(word, |uri| uri.path);
    (OsStr::from_bytes(&word.as_bytes()[..word.len() - path.len()]), path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_scheme_at_the_start_makes_a_uri() {
        for (word, start) in [
            ("hdfs://nn:1/a%20", "hdfs://nn:1"),
            ("HDFS:/a", "HDFS:"),
            ("keelfs:///a", "keelfs://"),
            ("hdfs://[::1]:1/[a]", "hdfs://[::1]:1"),
            ("12:/a", ""),
            ("hdfs:a", ""),
            ("./hdfs://a", ""),
            ("/in/http://a", ""),
        ] {
            assert_eq!(split(word.as_ref()).0, start);
        }
    }
}
