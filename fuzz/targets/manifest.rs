#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ramet_store::fuzz::MANIFEST.fuzz(input));
