//! The section that holds `tokenizer.json`.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;

/// The length of the JSON in eight bytes, and then the JSON in zlib's format.
pub(crate) fn pack(json: &str) -> Vec<u8> {
    let length = (json.len() as u64).to_le_bytes().to_vec();
    let mut encoder = ZlibEncoder::new(length, Compression::default());
    let packed = encoder.write_all(json.as_bytes()).and_then(|()| encoder.finish());
    packed.expect("writing to memory does not fail")
}
