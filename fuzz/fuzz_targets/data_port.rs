#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| keelfs_net::fuzz::data_port(bytes));
