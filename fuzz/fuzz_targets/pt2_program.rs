#![no_main]

use tensorkiln_fuzz::{convert, in_memory, pt2_with};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| convert(in_memory("model.pt2", &pt2_with(bytes))));
