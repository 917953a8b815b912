//! S3's ETags, and how to compute the same ETag for a file.
//!
//! The ETag of an object that was uploaded whole is its MD5. The ETag of an object that came in N
//! parts is the MD5 of the parts' MD5s, a dash and N. The uploader chooses the size of the parts.

use md5::{Digest, Md5};

use crate::store::s3::part_bytes;
use crate::wire::Entry;

const MIB: u64 = 1 << 20;
/// Sizes that uploaders commonly give their parts.
const COMMON_PART_MIBS: [u64; 8] = [8, 64, 5, 16, 128, 15, 50, 100];
/// Each guess costs one more MD5 of the file.
const GUESSES_MAX: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EtagKind {
    Whole,
    Parts(u64),
    /// The ETag cannot be computed, and shows only whether the object has changed.
    Opaque,
}

impl EtagKind {
    pub(crate) fn of(object: &Entry) -> EtagKind {
        let (md5, parts) = object.version.split_once('-').unzip();
        let md5 = md5.unwrap_or(&object.version);
        let is_md5 = md5.len() == 32 && md5.bytes().all(|byte| byte.is_ascii_hexdigit());
        match parts.map(str::parse) {
            _ if object.object.as_ref().is_none_or(|one| one.has_opaque_etag) => EtagKind::Opaque,
            None if is_md5 => EtagKind::Whole,
            Some(Ok(parts @ 1..)) if is_md5 => EtagKind::Parts(parts),
            _ => EtagKind::Opaque,
        }
    }

    /// Whether our own upload of `length` bytes can have given an ETag of this kind.
    pub(crate) fn fits_our_upload(self, length: u64) -> bool {
        let ours = length.div_ceil(part_bytes(length));
        match self {
            EtagKind::Whole => ours <= 1,
            EtagKind::Parts(parts) => ours > 1 && parts == ours,
            EtagKind::Opaque => true,
        }
    }
}

/// The likely part sizes of an object of `length` bytes in `parts` parts. `told` is the size that
/// the server has reported, if any.
pub(crate) fn likely_part_sizes(length: u64, parts: u64, told: Option<u64>) -> Vec<u64> {
    let fits = |size: &u64| *size > 0 && length.div_ceil(*size) == parts;
    if let Some(size) = told.filter(fits).or(Some(length).filter(fits)) {
        return vec![size];
    }
    let (mut sizes, even) = (Vec::new(), length.div_ceil(parts).next_multiple_of(MIB));
    let guesses = COMMON_PART_MIBS.map(|mibs| mibs * MIB).into_iter().chain([even]);
    for size in [part_bytes(length)].into_iter().chain(guesses).filter(fits) {
        if !sizes.contains(&size) && sizes.len() < GUESSES_MAX {
            sizes.push(size);
        }
    }
    sizes
}

pub(crate) struct EtagHasher {
    /// `None` for an object that was uploaded whole.
    part_bytes: Option<u64>,
    part: Md5,
    filled: u64,
    of_parts: Md5,
    parts: u64,
}

impl EtagHasher {
    pub(crate) fn new(part_bytes: Option<u64>) -> EtagHasher {
        EtagHasher { part_bytes, part: Md5::new(), filled: 0, of_parts: Md5::new(), parts: 0 }
    }

    pub(crate) fn add(&mut self, mut bytes: &[u8]) {
        let size = self.part_bytes.unwrap_or(u64::MAX);
        while !bytes.is_empty() {
            if self.filled == size {
                self.end_part();
            }
            let (head, rest) =
                bytes.split_at((size - self.filled).min(bytes.len() as u64) as usize);
            self.part.update(head);
            (self.filled, bytes) = (self.filled + head.len() as u64, rest);
        }
    }

    pub(crate) fn finish(mut self) -> String {
        if self.part_bytes.is_none() {
            return format!("{:x}", self.part.finalize());
        }
        self.end_part();
        format!("{:x}-{}", self.of_parts.finalize(), self.parts)
    }

    fn end_part(&mut self) {
        self.of_parts.update(self.part.finalize_reset());
        (self.filled, self.parts) = (0, self.parts + 1);
    }
}
