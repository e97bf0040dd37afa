#![no_main]

use tensorkiln_fuzz::{convert, write};

libfuzzer_sys::fuzz_target!(|text: &str| convert(write("graph.pbtxt", text.as_bytes())));
