use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ::tensorkiln::{Error, Options, convert, convert_to_bytes};

use crate::{EXAMPLE, tensorkiln};

#[test]
fn the_example_converts_with_a_summary() {
    let folder = tempfile::tempdir().unwrap();
    let arguments = ["convert", EXAMPLE, "-o", "model.tflite", "--input-shape", "image=4,28,28,1"];
    let summary = tensorkiln(folder.path(), &arguments, "").succeeds();
    let start = "signature serving_default\ninput     image: f32[4, 28, 28, 1]\noutput    scores: f32[4, 10]\nops       6: ";
    assert!(summary.starts_with(start), "{summary}");
    assert_eq!(&fs::read(folder.path().join("model.tflite")).unwrap()[4..8], b"TFL3");
}

#[test]
fn the_printed_ir_converts_to_the_same_file() {
    let folder = tempfile::tempdir().unwrap();
    for arguments in [
        &["opt", EXAMPLE, "--mlir-print-debuginfo", "-o", "model.mlir"][..],
        &["convert", "model.mlir", "-o", "indirect.tflite"],
        &["convert", &format!("{EXAMPLE}/saved_model.pb"), "-o", "direct.tflite"],
    ] {
        tensorkiln(folder.path(), arguments, "").succeeds();
    }
    let [direct, indirect] = ["direct.tflite", "indirect.tflite"]
        .map(|name| fs::read(folder.path().join(name)).unwrap());
    assert_eq!(direct, indirect);
}

#[test]
fn a_failure_names_its_cause_and_touches_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let files: [(&str, &[u8]); 6] = [
        ("earlier.tflite", b"\0\0\0\0TFL3"),
        ("model.keras", b"PK\x03\x04"),
        ("cut.pb", b"\x0A\x7F\x0A\x01"),
        ("noise", b"\x01\x02"),
        ("empty", b""),
        (
            "text.mlir",
            b"func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }",
        ),
    ];
    files.iter().for_each(|(name, content)| fs::write(folder.path().join(name), content).unwrap());
    for (arguments, status, message) in [
        (&["missing"][..], 1, "missing: cannot read it"),
        (&["."], 1, "has no saved_model.pb"),
        (&["model.keras"], 1, ".export(FOLDER)"),
        (&["cut.pb"], 1, "cut.pb: the file is truncated or corrupt"),
        (&["noise"], 1, "not a SavedModel"),
        (&["empty"], 1, "the file is empty"),
        (&["text.mlir", "--outputs", "y"], 1, "only --signature and --input-shape apply"),
        (&[EXAMPLE, "--signature", "other"], 1, "the model has 'serve', 'serving_default'"),
        (&[EXAMPLE, "--input-shape", "picture=1"], 1, "no input 'picture'; the model has 'image'"),
        (&[EXAMPLE, "--outputs", "scores,scores"], 1, "listed twice"),
        (&[EXAMPLE, "--input-shape", "image=1x28"], 2, "'1x28' is not a size"),
        (&[EXAMPLE, "--recipe=rules.json", "--per-tensor=all"], 2, "--per-tensor needs"),
        (&[EXAMPLE, "--unknown"], 2, "--unknown"),
    ] {
        tensorkiln(folder.path(), &[&["convert", "-o", "earlier.tflite"], arguments].concat(), "")
            .fails(status, message);
    }
    for (output, message) in [
        ("./text.mlir", "this is the input"),
        ("no/such/folder", "cannot write it"),
        (".", "cannot write it"),
    ] {
        tensorkiln(folder.path(), &["convert", "text.mlir", "-o", output], "").fails(1, message);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), files.len());
    assert!(
        files.iter().all(|(name, content)| fs::read(folder.path().join(name)).unwrap() == *content)
    );
}

#[test]
fn the_extension_of_the_output_tells_its_format() {
    let folder = tempfile::tempdir().unwrap();
    for (output, help) in [
        ("model.mlir", "pass --to stablehlo"),
        ("model.MLIRBC", "pass --to stablehlo"),
        ("model.so", "use `compile`"),
        ("model.onnx", "end it in .tflite"),
    ] {
        tensorkiln(folder.path(), &["convert", EXAMPLE, "-o", output], "").fails(2, help);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    tensorkiln(folder.path(), &["convert", EXAMPLE, "-o", "A.MLIR", "--to=stablehlo"], "")
        .succeeds();
    assert!(fs::read_to_string(folder.path().join("A.MLIR")).unwrap().contains("stablehlo."));
}

#[test]
fn run_says_what_it_lacks() {
    let folder = tempfile::tempdir().unwrap();
    tensorkiln(folder.path(), &["run", EXAMPLE], "").fails(1, "give an .npz file");
    let function = |name| format!("func.func @{name}() {{ return }}\n");
    fs::write(folder.path().join("two.mlir"), function("a") + &function("b")).unwrap();
    tensorkiln(folder.path(), &["run", "two.mlir"], "").fails(1, r#"--signature of ["a", "b"]"#);
}

#[test]
fn a_write_that_fails_halfway_leaves_the_earlier_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.tflite");
    fs::write(&path, "earlier").unwrap();
    let half =
        |file: &mut fs::File| file.set_len(3).and(Err(std::io::ErrorKind::StorageFull.into()));
    assert!(tensorkiln_tool::output::write_atomically(&path, half).is_err());
    assert_eq!(
        (fs::read_to_string(&path).unwrap().as_str(), fs::read_dir(folder.path()).unwrap().count()),
        ("earlier", 1)
    );
}

#[test]
#[cfg(not(feature = "native"))]
fn a_build_without_the_native_feature_says_how_to_get_it() {
    let folder = tempfile::tempdir().unwrap();
    for arguments in [["compile", EXAMPLE, "-o", "model.o"], ["run", EXAMPLE, "--engine", "native"]]
    {
        tensorkiln(folder.path(), &arguments, "").fails(1, "--features native");
    }
}

#[test]
fn the_bytes_in_memory_are_those_of_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("model.tflite");
    let options = Options::default();
    convert(EXAMPLE, &output, &options).unwrap();
    assert_eq!(convert_to_bytes(EXAMPLE, &options).unwrap().0, fs::read(output).unwrap());
}

#[test]
fn a_stopped_conversion_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut options = Options::default();
    options.stop = Some(Arc::new(AtomicBool::new(true)));
    let outcome = convert(EXAMPLE, folder.path().join("model.tflite"), &options);
    assert!(matches!(outcome, Err(Error::Stopped)), "{outcome:?}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn flags_of_tflite_convert_that_contradict_are_bad_usage() {
    let folder = tempfile::tempdir().unwrap();
    for (flags, message) in [
        ("--input_shapes=1,28,28,1", "one shape for each of --input_arrays"),
        ("--mean_values=0 --std_dev_values=1", "needs an --input-type"),
        ("--inference_type=UINT8 --mean_values=300 --std_dev_values=1", "must fit"),
        ("--inference_type=UINT8 --mean_values=0,0 --std_dev_values=1", "as many numbers"),
        ("--output_format=GRAPHVIZ_DOT", "GRAPHVIZ_DOT"),
        ("--graph_def_file=other.pb", "cannot be used with"),
    ] {
        let mut arguments = vec!["convert", "--saved_model_dir", EXAMPLE, "--output_file=out"];
        arguments.extend(flags.split(' '));
        tensorkiln(folder.path(), &arguments, "").fails(2, message);
    }
}

#[test]
fn each_shell_completes_flags_and_passes() {
    let folder = tempfile::tempdir().unwrap();
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let script = tensorkiln(folder.path(), &["completions", shell], "").succeeds();
        assert!(script.contains("save-recipe") && script.contains("symbol-dce"), "{shell}");
    }
}
