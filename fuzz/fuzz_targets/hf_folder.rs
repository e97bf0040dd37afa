#![no_main]

use tensorkiln_fuzz::{bundle, hf_folder_with};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| bundle(hf_folder_with(bytes)));
