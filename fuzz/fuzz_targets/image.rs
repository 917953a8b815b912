#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| keelfs_namenode::fuzz::image(bytes));
