//! Bundles come back as they were written, and damage is an error.

use proptest::prelude::*;
use proptest::sample::Index;
use tensorkiln_litertlm_file::{Backend, Bundle, Metadata};

fn written(bundle: &Bundle, model: &[u8]) -> Vec<u8> {
    let [before, after] = bundle.envelope(model.len() as u64);
    [before.concat(), model.to_vec(), after.concat()].concat()
}

fn example(template: String) -> (Metadata, Bundle) {
    let metadata = Metadata {
        stop_tokens: vec![2.into()],
        chat_template: Some(template),
        ..Metadata::default()
    };
    let bundle = Bundle::new(&metadata, r#"{"version":"1.0"}"#, Backend::Any);
    (metadata, bundle)
}

proptest! {
    #[test]
    fn sections_are_aligned_and_come_back(template_length in 0..40_000_usize, model: Vec<u8>) {
        let (metadata, bundle) = example("x".repeat(template_length));
        let file = written(&bundle, &model);
        prop_assert_eq!((file.len() - model.len()) % (16 << 10), 0);
        let read = Bundle::read(&file.clone().into()).unwrap();
        prop_assert_eq!((&read.model()[..], read.metadata().unwrap()), (&model[..], metadata));
        prop_assert_eq!(written(&read, &model), file);
    }

    #[test]
    fn a_file_that_is_cut_off_is_refused(at: Index) {
        let mut file = written(&example(String::new()).1, b"model");
        file.truncate(at.index(file.len()));
        prop_assert!(Bundle::read(&file.into()).unwrap_err().to_string().contains("truncated"));
    }

    #[test]
    fn a_damaged_header_is_refused_or_can_be_written_again(at in 8..400_usize, flip in 1..=255_u8) {
        let mut file = written(&example(String::new()).1, b"model");
        file[at] ^= flip;
        if let Ok(read) = Bundle::read(&file.into()) {
            let again = Bundle::read(&written(&read, b"other").into()).unwrap();
            prop_assert_eq!(&again.model()[..], b"other");
        }
    }
}
