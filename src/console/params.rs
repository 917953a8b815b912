//! The query string of a console request. Values are decoded as bytes, because file names need not
//! be UTF-8 and an ordinary form decoder would corrupt them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use keelfs_proto::{Result, fail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

#[derive(Clone, Copy)]
pub(super) struct Params<'a>(pub(super) &'a str);

impl Params<'_> {
    /// The value of `key`, which is empty if the key is absent.
    pub(super) fn bytes(self, key: &str) -> OsString {
        let mut pairs = self.0.split('&').filter_map(|pair| pair.split_once('='));
        let value = pairs.find(|(name, _)| *name == key).map_or("", |(_, value)| value);
        OsString::from_vec(percent_decode_str(value).collect())
    }

    pub(super) fn text(self, key: &str) -> String {
        self.bytes(key).to_string_lossy().into_owned()
    }

    /// The value of `path`, which must be absolute.
    pub(super) fn path(self) -> Result<PathBuf> {
        let path = PathBuf::from(self.bytes("path"));
        if !path.is_absolute() {
            fail!(InvalidInput, "the path {path:?} must start with a slash");
        }
        Ok(path)
    }

    /// The value of `key` as a number, which is 0 if the key is absent.
    pub(super) fn number(self, key: &str) -> Result<u64> {
        let text = self.text(key);
        match text.parse() {
            Ok(number) => Ok(number),
            Err(_) if text.is_empty() => Ok(0),
            Err(_) => fail!(InvalidInput, "{key}: {text:?} is not a whole number"),
        }
    }
}

/// Percent-encodes a name or a path. The page keeps this form and sends it back unchanged.
pub(super) fn escaped(name: impl AsRef<OsStr>) -> String {
    percent_encode(name.as_ref().as_bytes(), ESCAPED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_comes_back_as_it_was() {
        let name = OsString::from_vec((0..=u8::MAX).collect());
        let query = format!("xpath=1&path={}&from=-1", escaped(&name));
        assert_eq!(Params(&query).bytes("path"), name);
        assert!(Params(&query).number("from").is_err());
        assert_eq!(Params(&query).number("absent").unwrap(), 0);
    }
}
