//! Damaged copies of the example model. The tests in `tests/` at the root read models that
//! TensorFlow has just saved.

use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use tensorkiln_ir::{Diagnostic, ErrorKind};
use tensorkiln_tf_import::{Error, Selection, read_saved_model};

const FILES: [&str; 3] =
    ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"];

/// The text of the example model after `damage` to one of its files, or the error.
fn read_after(file: &str, damage: impl Fn(&mut Vec<u8>)) -> Result<String, Error> {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/tiny_convnet");
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("variables")).unwrap();
    for name in FILES {
        let mut bytes = fs::read(example.join(name)).unwrap();
        if name == file {
            damage(&mut bytes);
        }
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    read_saved_model(folder.path(), &Selection::default()).map(|ir| ir.to_string())
}

#[test]
fn an_error_becomes_a_diagnostic_with_its_help_apart() {
    let error =
        read_after(FILES[0], |bytes| *bytes = b"version https://git-lfs".into()).unwrap_err();
    assert!(error.path.ends_with(FILES[0]));
    let error = Diagnostic::from(error);
    assert_eq!(error.kind, ErrorKind::Invalid);
    assert_eq!(error.message, "this is a Git LFS pointer");
    assert_eq!(error.help.unwrap(), "run `git lfs pull` to get the model");
}

proptest! {
    #[test]
    fn damage_to_the_checkpoint_is_noticed_or_harmless(file in select(&FILES[1..]), at: Index, flip in 1..=255_u8, cut: bool) {
        let damage = |bytes: &mut Vec<u8>| if cut { bytes.truncate(at.index(bytes.len())) } else { *at.get_mut(bytes) ^= flip };
        match read_after(file, damage) {
            Ok(text) => prop_assert_eq!(text, read_after(file, |_| {}).unwrap()),
            Err(error) => prop_assert!(error.to_string().contains(file), "{}", error),
        }
    }

    /// The graph has no checksum, so it may come to say something else.
    #[test]
    fn damage_to_the_graph_gives_a_program_or_names_a_file(at: Index, flip in 1..=255_u8) {
        match read_after(FILES[0], |bytes| *at.get_mut(bytes) ^= flip) {
            Ok(text) => prop_assert!(text.contains("tf_executor.graph")),
            Err(error) => prop_assert!(FILES.iter().any(|file| error.to_string().contains(file)), "{}", error),
        }
    }
}
