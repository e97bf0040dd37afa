#![no_main]

use tensorkiln_fuzz::{convert, example_with};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| convert(example_with("saved_model.pb", bytes)));
