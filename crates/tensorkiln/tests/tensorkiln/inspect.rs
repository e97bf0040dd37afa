use std::fs;

use serde_json::{Value, json};

use crate::{EXAMPLE, tensorkiln, write_images};

fn json_of(source: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("model.mlir"), source).unwrap();
    let text = tensorkiln(folder.path(), &["inspect", "model.mlir", "--json"], "").succeeds();
    serde_json::from_str(&text).unwrap()
}

#[test]
fn a_model_is_described_as_the_file_that_it_converts_to() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| tensorkiln(folder.path(), arguments, "").succeeds();
    let summary = run(&["convert", EXAMPLE, "-o", "model.tflite"]);
    let of_file = run(&["inspect", "model.tflite"]);
    let of_source = run(&["inspect", EXAMPLE]);
    assert!(of_file.contains(&summary), "{of_file}");
    assert!(
        of_source.starts_with("This describes the .tflite file") && of_source.ends_with(&of_file)
    );
    assert!(
        of_file.contains("unknown sizes taken as 1") && of_file.contains("micro: does not fit")
    );
    let fixed = run(&["inspect", "model.tflite", "--input-shape", "image=1,28,28,1"]);
    assert!(!fixed.contains("unknown sizes") && fixed.contains("micro: fits"), "{fixed}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn quantization_is_listed_by_storage() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| tensorkiln(folder.path(), arguments, "").succeeds();
    write_images(&folder.path().join("images.npz"));
    run(&[
        "convert",
        EXAMPLE,
        "-o",
        "model.tflite",
        "--quantize",
        "int8",
        "--calibration",
        "images.npz",
    ]);
    let found: Value = serde_json::from_str(&run(&["inspect", "model.tflite", "--json"])).unwrap();
    assert_eq!(found["layers"][1]["weight_storage"], "i8 per channel", "{found}");
    assert_eq!(found["layers"][1]["weight_bytes"], 3 * 3 * 8 + 4 * 8);
    assert!(found["activations"]["i8 per tensor"].as_u64() >= Some(6), "{found}");
    assert_eq!(found["size"], fs::metadata(folder.path().join("model.tflite")).unwrap().len());
}

#[test]
fn a_product_counts_its_multiply_adds() {
    let found = json_of(
        "func.func @main(%x: tensor<?x3x5xf32>, %y: tensor<?x5x7xf32>) -> tensor<?x3x7xf32> {
            %z = stablehlo.dot_general %x, %y, batching_dims = [0] x [0], contracting_dims = [2] x [1]
                : (tensor<?x3x5xf32>, tensor<?x5x7xf32>) -> tensor<?x3x7xf32>
            return %z : tensor<?x3x7xf32>
        }",
    );
    assert_eq!(found["multiply_adds"], 3 * 5 * 7);
    assert_eq!(found["signatures"][0]["outputs"][0]["shape"], json!([-1, 3, 7]));
    let layers = found["layers"].as_array().unwrap();
    assert!(
        layers
            .iter()
            .any(|layer| layer["op"] == "batch_matmul" && layer["has_unknown_sizes"] == true)
    );
}

#[test]
fn names_stay_text() {
    let source =
        r#"func.func @main(%x: tensor<2xf32> loc("a\"];\1B[2J\0A&lt;\\N")) -> tensor<2xf32> {
        %y = stablehlo.tanh %x : tensor<2xf32>
        %z = stablehlo.abs %y : tensor<2xf32>
        return %z : tensor<2xf32>
    }"#
        .replace("tanh %x : tensor<2xf32>", r#"tanh %x : tensor<2xf32> loc("b\1B[2J\0A")"#);
    let found = json_of(&source);
    assert_eq!(found["signatures"][0]["inputs"][0]["name"], "a\"];\x1B[2J\n&lt;\\N");
    assert_eq!(found["layers"][0]["name"], "b\x1B[2J\n");

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("model.mlir"), source).unwrap();
    let text = tensorkiln(folder.path(), &["inspect", "model.mlir"], "").succeeds();
    assert!(!text.contains('\x1B') && text.contains(r"b\u{1b}[2J\n"), "{text}");
    let dot = tensorkiln(folder.path(), &["inspect", "model.mlir", "--dot"], "").succeeds();
    assert!(dot.contains(r#"label="a\"];\\u{1b}[2J\\n&amp;lt;\\N"];"#), "{dot}");
    assert_eq!(dot.matches(" -> ").count(), 3);
}

#[test]
fn backticks_in_a_model_are_not_taken_for_settings() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| tensorkiln(folder.path(), arguments, "").succeeds();
    run(&["convert", EXAMPLE, "-o", "model.tflite", "--model-description", "takes `input`"]);
    for flags in [&[][..], &["--json"]] {
        let text = run(&[&["inspect", "model.tflite"], flags].concat());
        assert!(text.contains("takes `input`") && text.contains("--input-shape"), "{text}");
    }
}

#[test]
fn bad_input_is_named() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("cut.tflite"), b"\x40\0\0\0TFL3").unwrap();
    tensorkiln(folder.path(), &["inspect", "cut.tflite"], "")
        .fails(1, "cut.tflite: the file is truncated");
    tensorkiln(folder.path(), &["inspect", EXAMPLE, "--json", "--dot"], "").fails(2, "--dot");
}
