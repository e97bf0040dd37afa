//! The driver as a library, and the flags that show it at work. `examples/dsp-dialect` tests a front end.

use std::fs;

use ::tensorkiln::ir::{ErrorKind, text};
use ::tensorkiln::{Compiler, Options, Target};

use crate::{EXAMPLE, tensorkiln};

const SOFTMAX: &str = r#"func.func @main(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
    %y = "nn.softmax"(%x) {axis = 1} : (tensor<?x?xf32>) -> tensor<?x?xf32> loc("attention")
    return %y : tensor<?x?xf32>
}"#;

#[test]
fn a_loaded_program_converts_as_its_file_does() {
    let compiler = Compiler::new();
    let ir = compiler.load(EXAMPLE, &Default::default()).unwrap();
    let (from_ir, _) = compiler.convert_to_bytes(ir, &Options::default()).unwrap();
    assert!(from_ir == compiler.convert_to_bytes(EXAMPLE, &Options::default()).unwrap().0);
}

#[test]
fn an_error_has_a_kind_and_a_help_that_names_no_flag() {
    let compiler = Compiler::new();
    let ir = text::parse(compiler.registry(), "softmax.mlir", SOFTMAX).unwrap();
    let mut options = Options::default();
    options.deployment.targets = vec![Target::Micro];
    let error = compiler.convert_to_bytes(ir, &options).unwrap_err();
    let first = &error.diagnostics()[0];
    assert_eq!(first.kind, ErrorKind::Dynamic, "{error}");
    assert!(first.help.as_ref().unwrap().contains("`input_shapes`"), "{error}");

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("softmax.mlir"), SOFTMAX).unwrap();
    let arguments = ["convert", "softmax.mlir", "-o", "out", "--target", "micro"];
    tensorkiln(folder.path(), &arguments, "").fails(1, "--input-shape");
}

/// What converting the example with `flags` prints on the standard error.
fn trace(flags: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let outcome =
        tensorkiln(folder.path(), &[&["convert", EXAMPLE, "-o", "out"], flags].concat(), "");
    assert_eq!(outcome.status, 0, "{outcome:?}");
    outcome.errors
}

#[test]
fn each_stage_runs_once_and_only_with_the_passes_of_the_source() {
    let pipeline = trace(&["--print-pipeline", "--target", "gpu"]);
    let stages =
        pipeline.lines().filter_map(|line| Some(line.strip_prefix("stage-")?.split_once(':')?.0));
    let expected =
        ["normalize", "resolve", "raise", "legalize", "optimize", "fit", "quantize", "finalize"];
    assert_eq!(Vec::from_iter(stages), expected);
    assert!(pipeline.contains("tfl-fit-gpu") && !pipeline.contains("stablehlo"), "{pipeline}");
}

#[test]
fn the_ir_is_printed_after_a_stage_or_a_pass() {
    let dumps = trace(&["--print-ir-after", "raise", "--print-ir-after", "tfl-legalize"]);
    let [_, raised, legalized] = Vec::from_iter(dumps.split("IR Dump After"))[..] else {
        panic!("{dumps}")
    };
    assert!(raised.contains("tf.Conv2D") && !legalized.contains("tf.Conv2D"), "{dumps}");

    let folder = tempfile::tempdir().unwrap();
    let arguments = ["convert", EXAMPLE, "-o", "out", "--print-ir-after", "rise"];
    tensorkiln(folder.path(), &arguments, "").fails(2, "--print-pipeline lists");
    assert!(!folder.path().join("out").exists());
}

#[test]
fn timing_lists_reading_each_pass_and_writing() {
    let lines = trace(&["--timing"]);
    let names = Vec::from_iter(lines.lines().filter_map(|line| line.split(' ').next_back()));
    assert!(
        names[0] == "read" && names.contains(&"nn-raise") && names.ends_with(&["write"]),
        "{lines}"
    );
}
