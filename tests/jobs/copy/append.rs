//! `-append`: copying only the end of a file that has grown.

use std::fs;
use std::os::unix::fs::MetadataExt;

use keelfs_client::{Attributes, CreateOptions};
use keelfs_proto::checksum::sum;

use crate::jobs::Jobs;
use crate::support::{pattern, succeed};

const OLD: usize = 3_000_001;
const NEW: usize = OLD + 1000;

#[test]
fn only_the_end_is_copied_and_only_after_a_true_prefix() {
    let jobs = Jobs::start(1);
    let bytes = pattern(1, NEW);
    let options = CreateOptions::new().parents(true).block_size(1 << 20);
    jobs.client.write("/s/log", bytes.clone(), &options).unwrap();
    for damaged in [None, Some(0), Some(OLD - 1)] {
        let mut old = bytes[..OLD].to_vec();
        damaged.iter().for_each(|at| old[*at] ^= 1);
        jobs.put("/t/log", &old);
        jobs.put_local("t/log", &old);
        for target in ["/t", "--local file://$T/t"] {
            let report = jobs.copy(&format!("-update -append -blocksperchunk 1 -pbpt /s {target}"));
            let expected = if damaged.is_some() { NEW } else { NEW - OLD };
            assert_eq!(report.bytes_written(), expected as u64, "{target} {damaged:?}");
        }
        jobs.assert_same_tree("/t", "/s");
        assert!(fs::read(jobs.local("t/log")).unwrap() == bytes);
    }
}

#[test]
fn new_bytes_reach_no_other_name_of_the_copy_and_no_wider_mode() {
    let jobs = Jobs::start(1);
    for name in ["linked", "closed"] {
        jobs.put(&format!("/s/{name}"), "old and new");
        jobs.put_local(&format!("t/{name}"), "old");
    }
    jobs.client.set_attributes("/s/closed", &Attributes::new().mode(0o600)).unwrap();
    fs::hard_link(jobs.local("t/linked"), jobs.local("yesterday")).unwrap();
    jobs.copy("--local -update -append /s file://$T/t");
    let read = |name| fs::read_to_string(jobs.local(name)).unwrap();
    assert_eq!(
        ["yesterday", "t/linked", "t/closed"].map(read),
        ["old", "old and new", "old and new"]
    );
    assert_eq!(fs::metadata(jobs.local("t/closed")).unwrap().mode() & 0o077, 0);
}

#[test]
fn checksums_stand_for_a_prefix_only_after_a_diff() {
    let jobs = Jobs::start(1);
    let mut bytes = pattern(1, NEW).to_vec();
    jobs.put("/s/log", &bytes[..OLD]);
    jobs.snapshot("/s", "1");
    jobs.copy("-update -delete /s/.snapshot/1 /t");
    jobs.put_local("end", &bytes[OLD..]);
    succeed(&mut jobs.keelfs(&format!("fs appendToFile {} /s/log", jobs.local("end").display())));
    jobs.snapshot("/s", "2");
    let report = jobs.copy("-append -diff 1 2 /s /t");
    assert!(report.bytes_read() < 70_000 && report.bytes_written() == (NEW - OLD) as u64);

    // Adding CRC32C's polynomial to a chunk changes its bytes, and not its checksum.
    let before = sum(&bytes[..512]);
    bytes.iter_mut().zip([0xF1, 0x76, 0xEC, 0x05, 0x01]).for_each(|(byte, term)| *byte ^= term);
    assert_eq!(sum(&bytes[..512]), before);
    bytes.push(1);
    jobs.put("/s/log", &bytes);
    jobs.copy("-update -append /s /t");
    assert!(jobs.client.read("/t/log").unwrap() == bytes);
}
