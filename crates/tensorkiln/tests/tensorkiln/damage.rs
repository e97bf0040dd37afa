//! Damaged `.tflite` files. The format has no checksum, so one may come to say something else.

use std::fs;

use proptest::prelude::*;
use proptest::sample::Index;
use tensorkiln::{Options, convert};

use crate::EXAMPLE;

proptest! {
    #[test]
    fn a_damaged_file_is_rewritten_or_named(at: Index, flip in 1..=255_u8, cut: bool) {
        let folder = tempfile::tempdir().unwrap();
        let [damaged, output] = ["damaged.tflite", "out.tflite"].map(|name| folder.path().join(name));
        convert(EXAMPLE, &damaged, &Options::default()).unwrap();
        let mut bytes = fs::read(&damaged).unwrap();
        if cut { bytes.truncate(at.index(bytes.len())) } else { *at.get_mut(&mut bytes) ^= flip }
        fs::write(&damaged, bytes).unwrap();
        let outcome = convert(&damaged, &output, &Options::default());
        prop_assert_eq!(output.exists(), outcome.is_ok());
        if let Err(error) = outcome {
            prop_assert!(error.to_string().contains("damaged.tflite"), "{}", error);
        }
    }
}
