#![no_main]

use tensorkiln_fuzz::{convert, in_memory};

libfuzzer_sys::fuzz_target!(|text: &str| convert(in_memory("model.mlir", text.as_bytes())));
