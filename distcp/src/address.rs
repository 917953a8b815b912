//! Addresses: a system, such as a cluster or a bucket, and a path in it.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use keelfs_client::Result;
use keelfs_job_protocol::ids::as_path;
use keelfs_proto::fail;

/// A place that holds a tree of files.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum System {
    /// The cluster that runs the job.
    Here,
    /// Another KeelFS cluster, by the name that the command line gives it.
    KeelFs(String),
    /// The local disk of whichever machine runs the driver or the task.
    Local,
    /// An HDFS cluster, by `host:port` or by nameservice.
    Hdfs(String),
    /// A bucket of S3, by name.
    S3(String),
}

impl System {
    /// Splits an address into its system and its path, which may be relative.
    pub(crate) fn split(typed: &OsStr) -> Result<(System, &Path)> {
        let bytes = typed.as_bytes();
        let colon = bytes.iter().position(|byte| !byte.is_ascii_alphanumeric());
        let Some(colon) = colon.filter(|at| *at > 0 && bytes[*at..].starts_with(b":/")) else {
            return Ok((System::Here, typed.as_ref()));
        };
        let (scheme, rest) = (bytes[..colon].to_ascii_lowercase(), &bytes[colon + 1..]);
        let (authority, path) = match rest.strip_prefix(b"//") {
            Some(rest) => rest.split_at(memchr::memchr(b'/', rest).unwrap_or(rest.len())),
            None => (&b""[..], rest),
        };
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(byte);
        // In `s3a://id:se/cret@bucket`, the slash within the secret ends the authority, and `se`
        // looks like a port. Such an address is refused, so that no message shows it.
        let port = authority.rsplit(|byte| *byte == b']').next().unwrap_or_default();
        let port = port.splitn(2, |byte| *byte == b':').nth(1);
        let has_bad_port =
            port.is_some_and(|port| scheme != b"hdfs" || !port.iter().all(u8::is_ascii_digit));
        if !authority.iter().all(is_plain) || has_bad_port {
            fail!(
                InvalidInput,
                "an address has a malformed host; it must hold no user, key or password"
            );
        }
        let name = String::from_utf8_lossy(authority).into_owned();
        let system = match (&scheme[..], &*name) {
            (b"hdfs" | b"keelfs", "") => System::Here,
            (b"keelfs", _) => System::KeelFs(name),
            (b"hdfs", _) => System::Hdfs(name),
            (b"file", "" | "localhost") => System::Local,
            (b"file", _) => {
                fail!(InvalidInput, "{typed:?}: write three slashes, as in file:///data")
            }
            (b"s3" | b"s3a", "") => fail!(InvalidInput, "{typed:?} names no bucket"),
            (b"s3" | b"s3a", _) => System::S3(name),
            _ => fail!(
                Unsupported,
                "{}:// is not supported; an address starts with keelfs://, hdfs://, s3://, s3a:// or file://",
                scheme.escape_ascii()
            ),
        };
        Ok((system, as_path(if path.is_empty() { b"/" } else { path })))
    }

    /// The system and the absolute path that a user means.
    pub(crate) fn locate(typed: &OsStr, home: &Path) -> Result<(System, PathBuf)> {
        if typed.is_empty() {
            fail!(InvalidInput, "a path is empty");
        }
        let (system, path) = System::split(typed)?;
        Ok((system, home.join(path).components().collect()))
    }

    pub(crate) fn address(&self, path: &Path) -> OsString {
        let mut address = OsString::from(self.to_string());
        address.push(path);
        address
    }

    pub(crate) fn is_keelfs(&self) -> bool {
        matches!(self, System::Here | System::KeelFs(_))
    }

    /// Whether this is a bucket, which has no directories and no renames, and in which an object
    /// appears only when it is whole.
    pub(crate) fn is_bucket(&self) -> bool {
        matches!(self, System::S3(_))
    }

    pub(crate) fn has_quotas(&self) -> bool {
        self.is_keelfs() || matches!(self, System::Hdfs(_))
    }

    /// Whether the system has symbolic links.
    pub(crate) fn is_posix(&self) -> bool {
        self.is_keelfs() || *self == System::Local
    }

    /// Whether a read fails rather than return bytes of another version than was asked for.
    pub(crate) fn pins_versions(&self) -> bool {
        self.is_keelfs() || self.is_bucket()
    }
}

/// Writes the start of an address, up to the path.
impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            System::Here => Ok(()),
            System::KeelFs(name) => write!(f, "keelfs://{name}"),
            System::Local => write!(f, "file://"),
            System::Hdfs(authority) => write!(f, "hdfs://{authority}"),
            System::S3(bucket) => write!(f, "s3://{bucket}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(typed: &str) -> Result<String> {
        let (system, path) = System::locate(typed.as_ref(), "/user/ada".as_ref())?;
        assert_eq!(System::split(system.to_string().as_ref())?.0, system);
        Ok(system.address(&path).into_string().unwrap())
    }

    #[test]
    fn each_spelling_leads_to_its_place() {
        for (typed, meant) in [
            ("a/./b/", "/user/ada/a/b"),
            ("12:30/a:/b", "/user/ada/12:30/a:/b"),
            ("hdfs:///a//b", "/a/b"),
            ("HDFS://nn:8020", "hdfs://nn:8020/"),
            ("hdfs://[::1]:8020/a b%20#?", "hdfs://[::1]:8020/a b%20#?"),
            ("file:/a", "file:///a"),
            ("file://localhost/a", "file:///a"),
            ("s3a://bucket/a@b", "s3://bucket/a@b"),
            ("keelfs://old/a", "keelfs://old/a"),
        ] {
            assert_eq!(shown(typed).unwrap(), meant);
        }
    }

    #[test]
    fn a_bad_address_is_refused_without_showing_a_secret() {
        for typed in
            ["", "ftp://hush/a", "file://a/b", "s3:///a", "s3://id:hush@b/a", "s3a://id:hush/x@b/a"]
        {
            assert!(!shown(typed).unwrap_err().to_string().contains("hush"), "{typed}");
        }
    }
}
