#![no_main]

use tensorkiln_fuzz::{convert, in_memory};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| convert(in_memory("model.onnx", bytes)));
