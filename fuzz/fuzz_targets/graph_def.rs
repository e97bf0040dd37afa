#![no_main]

use tensorkiln_fuzz::{convert, write};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| convert(write("graph.pb", bytes)));
