//! The format of a stored record: a magic number, a format version, a message and a digest.
//!
//! The digest also covers the file's path, so a record that is copied to another name is refused. A
//! keyed digest is a signature, which shows that the cluster itself wrote the record.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use keelfs_client::Result;
use keelfs_proto::fail;
use prost::Message;

const MAGIC: &[u8; 8] = b"KEELJOBS";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 12;

/// The signing key, or `None` for a record that has only a checksum.
pub(crate) type Key<'a> = Option<&'a [u8; 32]>;

fn digest(key: Key<'_>, path: &Path, bytes: &[u8]) -> blake3::Hash {
    let mut hasher = key.map_or_else(blake3::Hasher::new, blake3::Hasher::new_keyed);
    hasher.update(path.as_os_str().as_bytes()).update(&[0]).update(bytes).finalize()
}

/// The bytes to store at `path`.
pub(crate) fn encode(key: Key<'_>, path: &Path, message: &impl Message) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &VERSION.to_be_bytes(), &message.encode_to_vec()].concat();
    bytes.extend(digest(key, path, &bytes).as_bytes());
    bytes
}

/// Verifies and decodes the bytes that were read from `path`.
pub(crate) fn decode<M: Message + Default>(key: Key<'_>, path: &Path, bytes: Bytes) -> Result<M> {
    let version = bytes.strip_prefix(MAGIC).and_then(|rest| rest.first_chunk().copied());
    if let Some(version) = version.map(u32::from_be_bytes).filter(|version| *version > VERSION) {
        fail!(Unsupported, "{path:?} is of format {version}, and this release knows {VERSION}");
    }
    let message = bytes
        .split_last_chunk::<32>()
        .filter(|(body, sum)| body.len() >= HEADER_BYTES && digest(key, path, body) == **sum)
        .and_then(|(body, _)| M::decode(bytes.slice(HEADER_BYTES..body.len())).ok());
    match message {
        Some(message) => Ok(message),
        None => fail!(Corrupt, "{path:?} is damaged, or was not written by this cluster"),
    }
}

#[cfg(test)]
mod tests {
    use keelfs_client::ErrorKind;
    use keelfs_job_protocol::wire::JobRef;

    use super::*;

    #[test]
    fn a_record_opens_only_whole_under_its_own_name_and_key() {
        let (message, key) = (JobRef { id: "job".into(), wait: true }, Some(&[7; 32]));
        let sealed = encode(key, Path::new("/a"), &message);
        let read = |key, path, bytes: &[u8]| {
            decode::<JobRef>(key, Path::new(path), bytes.to_vec().into())
                .map_err(|error| error.kind())
        };
        assert_eq!(read(key, "/a", &sealed), Ok(message));
        for (key, path) in [(key, "/b"), (None, "/a"), (Some(&[8; 32]), "/a")] {
            assert_eq!(read(key, path, &sealed), Err(ErrorKind::Corrupt));
        }
        for at in 0..sealed.len() {
            let mut flipped = sealed.clone();
            flipped[at] ^= 2;
            let kind =
                if (8..12).contains(&at) { ErrorKind::Unsupported } else { ErrorKind::Corrupt };
            assert_eq!(read(key, "/a", &flipped), Err(kind));
            assert_eq!(read(key, "/a", &sealed[..at]), Err(ErrorKind::Corrupt));
        }
    }
}
