//! The writer's own decisions. The tests in `tests/` at the root have LiteRT read its files.

use std::io::Cursor;

use tensorkiln_ir::{Registry, text};
use tensorkiln_tflite_file::{Error, Layout};

fn layout(source: &str) -> Result<Layout, Error> {
    Layout::of(
        &text::parse(&Registry::new().with_dialect(&tensorkiln_tfl::DIALECT), "-", source).unwrap(),
    )
}

fn returning(name: &str, value: &str, ty: &str) -> String {
    format!(
        "func.func @{name}() -> {ty} {{ %0 = arith.constant dense<{value}> : {ty} return %0 : {ty} }}\n"
    )
}

#[test]
fn equal_weights_are_written_once_and_aligned() {
    let source = ["a", "b"].map(|name| returning(name, "[77, 88, 99]", "tensor<3xi8>")).concat();
    let layout = layout(&source).unwrap();
    let mut file = Cursor::new(Vec::new());
    layout.write(&mut file).unwrap();
    let bytes = file.into_inner();
    assert_eq!(bytes.len() as u64, layout.size());
    let starts: Vec<usize> =
        (0..bytes.len()).filter(|&at| bytes[at..].starts_with(&[77, 88, 99])).collect();
    assert!(matches!(starts[..], [only] if only % 16 == 0), "{starts:?}");
}

#[test]
fn a_model_that_is_too_large_is_refused_before_any_work() {
    let constant =
        |at| returning(&format!("f{at}"), &format!("{at}.0"), "tensor<2x2000000000xf32>");
    let too_large = layout(&String::from_iter((0..100).map(constant)));
    assert!(matches!(too_large, Err(Error::TooLarge(1_600_000_000_000..))));
}

#[test]
fn what_a_file_cannot_hold_is_refused() {
    for (source, expected) in [
        ("func.func private @f()".to_owned(), "no public function"),
        (
            "func.func @f(%x: tensor<2xi3>) { return }".to_owned(),
            "cannot hold 'input_0' of type tensor<2xi3>",
        ),
        (
            "func.func @f() { \"tfl.unknown\"() : () -> () return }".to_owned(),
            "not one of LiteRT's ops",
        ),
    ] {
        let message = layout(&source).err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
