//! A file's attributes as the user metadata of its object. `docs/reference/distcp-s3.md` has the
//! format.
//!
//! `mode`, `uid`, `gid`, `mtime` and `atime` are written as rclone writes them, and are also read
//! as s3fs writes them. What those tools have no name for is under `keelfs-`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use keelfs_client::{Acl, Result};
use keelfs_proto::fail;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use crate::local_file::{Xattrs, group_id, group_name, user_id, user_name};
use crate::rights::Rights;
use crate::store::interface::Metadata;
use crate::wire::{Entry, FileAttributes, Kind};

const VERSION: &str = "keelfs-version";
const CURRENT_VERSION: &str = "1";
pub(crate) const SOURCE: &str = "keelfs-source";
const OWNER: &str = "keelfs-owner";
const GROUP: &str = "keelfs-group";
const ACL: &str = "keelfs-acl";
const XATTRS: &str = "keelfs-xattrs";
const LINK: &str = "keelfs-link";
/// The value of [`ACL`] and [`XATTRS`] for a file without any.
const NONE: &str = "none";
/// S3's limit on all names and values of one object, less room for `x-amz-meta-` before each name.
const BYTES_MAX: usize = 2048 - 12 * 11;
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'?');
const ESCAPED_IN_PAIRS: &AsciiSet = &ESCAPED.add(b'&').add(b'=');
const TYPE_BITS: u32 = 0o170_000;
const REGULAR: u32 = 0o100_000;
const DIRECTORY: u32 = 0o040_000;
const SYMLINK: u32 = 0o120_000;

pub(crate) struct Encoded {
    pub(crate) metadata: Metadata,
    /// Whether the ACL was left out for lack of room. `lacking_xattrs` names the attributes that
    /// were.
    pub(crate) lacks_acl: bool,
    pub(crate) lacking_xattrs: Vec<OsString>,
}

/// Encodes `kept` and `xattrs`, which are the attributes of `source` that are to be kept.
pub(crate) fn encode(source: &Entry, kept: &FileAttributes, xattrs: Option<&Xattrs>) -> Encoded {
    let rights = kept.rights();
    // Other tools know nothing of the ACL, and so get the mode that is safe without it.
    let mode = match source.kind() {
        Kind::Symlink => Some(SYMLINK | 0o777),
        Kind::Directory => rights.as_ref().map(|rights| DIRECTORY | rights.narrowed()),
        _ => rights.as_ref().map(|rights| REGULAR | rights.narrowed()),
    };
    let (owner, group) = (kept.owner.as_deref(), kept.group.as_deref());
    let time = |ns: i64| Timestamp::from_nanosecond(ns.into()).expect("64 bits of them fit");
    let pairs = [
        (VERSION, Some(CURRENT_VERSION.into())),
        (SOURCE, (source.kind() == Kind::File).then(|| source.fingerprint())),
        ("mode", mode.map(|mode| format!("{mode:07o}"))),
        ("uid", owner.and_then(|name| user_id(name).ok()?).map(|id| id.to_string())),
        ("gid", group.and_then(|name| group_id(name).ok()?).map(|id| id.to_string())),
        ("mtime", kept.modified.map(seconds)),
        ("atime", kept.accessed.map(|ns| time(ns).to_string())),
        (OWNER, owner.map(|name| escape(name.as_bytes(), ESCAPED))),
        (GROUP, group.map(|name| escape(name.as_bytes(), ESCAPED))),
        (ACL, rights.as_ref().map(|_| NONE.into())),
        (XATTRS, xattrs.map(|_| NONE.into())),
    ];
    let mut metadata = Metadata::from_iter(
        pairs.into_iter().filter_map(|(name, value)| Some((name.into(), value?))),
    );
    let mut try_set = |name: &str, value: String| {
        let others = metadata.iter().filter(|(other, _)| *other != name);
        let used: usize = others.map(|(name, value)| name.len() + value.len()).sum();
        let fits = used + name.len() + value.len() <= BYTES_MAX;
        metadata.extend(fits.then(|| (name.into(), value)));
        fits
    };
    if source.kind() == Kind::Symlink {
        // The object's bytes hold the link's target too. This copy saves a reader the request for
        // them.
        try_set(LINK, escape(&source.symlink, ESCAPED));
    }
    let acl = rights.as_ref().and_then(Rights::acl);
    let lacks_acl =
        acl.is_some_and(|acl| !try_set(ACL, escape(acl.to_string().as_bytes(), ESCAPED)));
    let (mut pairs, mut lacking_xattrs) = (Vec::new(), Vec::new());
    for (name, value) in BTreeMap::from_iter(xattrs.into_iter().flatten().cloned()) {
        let pair = [name.as_encoded_bytes(), &value].map(|bytes| escape(bytes, ESCAPED_IN_PAIRS));
        pairs.push(pair.join("="));
        if !try_set(XATTRS, pairs.join("&")) {
            pairs.pop();
            lacking_xattrs.push(name);
        }
    }
    Encoded { metadata, lacks_acl, lacking_xattrs }
}

/// The metadata that should replace `present`, or `None` if `present` has all that matters of
/// `wanted`.
pub(crate) fn corrected(present: &Metadata, wanted: &Metadata) -> Option<Metadata> {
    // Some differences do not matter: reading a file moves its access time, and the uid and gid
    // depend on the machine that copies.
    let matters = |name: &str| ![VERSION, SOURCE, "atime", "uid", "gid"].contains(&name);
    let differs =
        wanted.iter().any(|(name, value)| matters(name) && present.get(name) != Some(value));
    let is_stale = |name: &str| {
        (name == "uid" && wanted.contains_key(OWNER))
            || (name == "gid" && wanted.contains_key(GROUP))
    };
    let kept = present.iter().filter(|(name, _)| !is_stale(name));
    differs.then(|| kept.chain(wanted).map(|(name, value)| (name.clone(), value.clone())).collect())
}

/// Decodes an object's kind and attributes. A value that cannot be parsed counts as absent, since
/// other programs use such plain names too.
pub(super) fn decode(metadata: &Metadata, is_directory: bool) -> Result<(Kind, FileAttributes)> {
    let get = |name: &str| metadata.get(name).map(String::as_str);
    if let Some(version) = get(VERSION).filter(|version| *version != CURRENT_VERSION) {
        fail!(Unsupported, "its metadata has the format {version:?}, which needs a newer keelfs");
    }
    let mode = get("mode").and_then(|text| parse_mode(text, is_directory));
    let kind = match mode.map(|mode| mode & TYPE_BITS) {
        _ if is_directory => Kind::Directory,
        Some(DIRECTORY) => Kind::Directory,
        Some(SYMLINK) => Kind::Symlink,
        _ => Kind::File,
    };
    let name = |own, number, look_up: fn(u32) -> Option<String>| match get(own) {
        Some(name) => String::from_utf8(unescape(name)).ok(),
        None => look_up(get(number)?.parse().ok()?),
    };
    let attributes = FileAttributes {
        modified: get("mtime").and_then(parse_time),
        accessed: get("atime").and_then(parse_time),
        owner: name(OWNER, "uid", user_name),
        group: name(GROUP, "gid", group_name),
        ..FileAttributes::default()
    };
    let Some(mode) = mode.map(|mode| mode & !TYPE_BITS) else { return Ok((kind, attributes)) };
    let acl = get(ACL).and_then(|text| String::from_utf8(unescape(text)).ok()?.parse::<Acl>().ok());
    // If another tool has changed the mode since, the ACL is out of date.
    let rights = acl.map(|acl| Rights::new(mode, acl)).filter(|rights| rights.narrowed() == mode);
    Ok((kind, attributes.with_rights(&rights.unwrap_or(Rights::plain(mode)))))
}

/// The extended attributes, or `None` if the object was made without keeping them.
pub(crate) fn xattrs(metadata: &Metadata) -> Option<Xattrs> {
    let pairs = metadata.get(XATTRS)?.split('&').filter_map(|pair| pair.split_once('='));
    let decode = |(name, value)| (OsString::from_vec(unescape(name)), unescape(value).into());
    Some(pairs.map(decode).collect())
}

pub(super) fn link(metadata: &Metadata) -> Option<Bytes> {
    metadata.get(LINK).map(|text| unescape(text).into())
}

/// rclone writes `st_mode` in octal, and s3fs in decimal. The type bits tell which this is.
fn parse_mode(text: &str, is_directory: bool) -> Option<u32> {
    let types: &[u32] = if is_directory { &[DIRECTORY] } else { &[REGULAR, SYMLINK, DIRECTORY] };
    let has_type = |mode: &u32| *mode <= 0o177_777 && types.contains(&(mode & TYPE_BITS));
    let octal = u32::from_str_radix(text, 8).ok();
    let decimal = text.parse().ok().filter(|_| !text.starts_with('0'));
    decimal
        .filter(has_type)
        .or(octal.filter(has_type))
        .or(octal.filter(|mode| *mode <= 0o7777 && text.len() >= 3))
}

fn seconds(nanoseconds: i64) -> String {
    let (sign, size) = (if nanoseconds < 0 { "-" } else { "" }, nanoseconds.unsigned_abs());
    format!("{sign}{}.{:09}", size / 1_000_000_000, size % 1_000_000_000)
}

/// Seconds since 1970 with any fraction, or RFC 3339.
fn parse_time(text: &str) -> Option<i64> {
    let since_1970 = match text.parse::<Timestamp>() {
        Ok(time) => time.as_duration(),
        Err(_) => format!("{text}s").parse::<SignedDuration>().ok()?,
    };
    since_1970.as_nanos().try_into().ok()
}

fn escape(bytes: &[u8], set: &'static AsciiSet) -> String {
    percent_encode(bytes, set).to_string()
}

fn unescape(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_and_times_are_read_as_each_tool_writes_them() {
        for (text, is_directory, mode) in [
            ("0100640", false, Some(0o100_640)),
            ("100640", false, Some(0o100_640)),
            ("33152", false, Some(0o100_600)),
            ("41471", false, Some(0o120_777)),
            ("40755", true, Some(0o040_755)),
            ("16877", true, Some(0o040_755)),
            ("640", false, Some(0o640)),
            ("2", false, None),
            ("incremental", false, None),
        ] {
            assert_eq!(parse_mode(text, is_directory), mode, "{text}");
        }
        for time in [0, 1, -1_500_000_000, 1_700_000_000_123_456_789, i64::MAX] {
            assert_eq!(parse_time(&seconds(time)), Some(time));
        }
        assert_eq!(["12", "1970-01-01T01:00:12+01:00"].map(parse_time), [Some(12_000_000_000); 2]);
    }
}
