#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ramet_fs::fuzz::INODE.fuzz(input));
