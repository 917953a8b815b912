//! What takes the place of `archives` in a program that is built without that feature. Plain files
//! are still shipped, and whatever needs an archive fails with an error that names the feature.

use std::fs::File;
use std::io;
use std::path::Path;

use keelfs_job_protocol::wire::Packing;

/// Refuses to pack a directory.
#[cfg_attr(feature = "archives", allow(unreachable_pub, reason = "only the test uses it then"))]
pub fn pack(_dir: &Path) -> io::Result<File> {
    Err(missing_feature("a directory is shipped as a tar file"))
}

/// Nothing is ever unpacked, so no space is needed.
pub(crate) fn unpacked_bytes(_download: &Path, _: Packing, _enough: u64) -> io::Result<u64> {
    Ok(0)
}

pub(crate) fn unpack(_download: &Path, _: Packing, _path: &Path) -> io::Result<()> {
    Err(missing_feature("a local run has to unpack this archive"))
}

fn missing_feature(need: &str) -> io::Error {
    let cause = "this program was built without the feature `archives` of keelfs-compute";
    io::Error::new(io::ErrorKind::Unsupported, format!("{need}, and {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_errors_name_the_feature_and_a_plain_file_needs_none() {
        let path = Path::new("unused");
        assert_eq!(unpacked_bytes(path, Packing::None, 0).unwrap(), 0);
        for error in [pack(path).unwrap_err(), unpack(path, Packing::Zip, path).unwrap_err()] {
            assert!(error.to_string().contains("feature `archives`"), "{error}");
        }
    }
}
