use std::fs;
use std::path::Path;
use std::process::Command;

use tensorkiln::{read_npz, write_npz};
use tensorkiln_ir::tensor::{DType, Tensor};

const SOURCES: [&str; 2] = [
    concat!(env!("CARGO_MANIFEST_DIR"), "/loudness.chain"),
    concat!(env!("CARGO_MANIFEST_DIR"), "/loudness.mlir"),
];

/// What it prints, or else its error. `in.npz` in `folder` holds 32 frames, of which the first is all ones.
fn dspc(folder: &Path, subcommand: &str, model: &str, flags: &str) -> Result<String, String> {
    let samples = (0..256).map(|at| 1.0 + (at / 8) as f32 / 32.0).collect();
    let frames = Tensor::from_values(DType::F32, &[32, 8], samples).unwrap();
    write_npz(&folder.join("in.npz"), &[("arr_0".into(), frames)]).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_dspc"));
    let output = command
        .current_dir(folder)
        .args([subcommand, model])
        .args(flags.split(' '))
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn assert_computes_loudness(folder: &Path, model: &str, flags: &str, tolerance: f32) {
    dspc(folder, "run", model, &format!("--input in.npz --output out.npz{flags}")).unwrap();
    let loudness = read_npz(&folder.join("out.npz")).unwrap()[0].1.to_vec::<f32>();
    // The window is a half and 1 at these samples.
    for (at, expected) in [(2, -0.0206), (4, 6.0)] {
        assert!((loudness[at] - expected).abs() < tolerance, "{loudness:?}");
    }
}

#[test]
fn it_runs_converts_and_verifies() {
    for source in SOURCES {
        let folder = tempfile::tempdir().unwrap();
        assert_computes_loudness(folder.path(), source, "", 1e-3);
        let summary = dspc(folder.path(), "convert", source, "-o model.tflite --verify").unwrap();
        assert!(summary.contains("verified"), "{summary}");
        assert_computes_loudness(folder.path(), "model.tflite", "", 1e-3);
    }
}

#[test]
fn it_quantizes() {
    let folder = tempfile::tempdir().unwrap();
    let flags = "-o model.tflite --quantize int8 --calibration in.npz --verify";
    let summary = dspc(folder.path(), "convert", SOURCES[0], flags).unwrap();
    assert!(summary.contains(" quantize") && summary.contains("verified"), "{summary}");
    assert_computes_loudness(folder.path(), "model.tflite", "", 1.0);
}

#[cfg(feature = "native")]
#[test]
fn it_compiles() {
    let folder = tempfile::tempdir().unwrap();
    dspc(folder.path(), "compile", SOURCES[0], "-o loudness.o --input-shape input_0=32,8").unwrap();
    assert!(fs::read_to_string(folder.path().join("loudness.h")).unwrap().contains("model_run"));
    assert_computes_loudness(folder.path(), SOURCES[0], " --engine native", 1e-3);
}

#[test]
fn an_unknown_step_is_named_with_its_line() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("bad.chain"), "frames 8\n\necho 3\n").unwrap();
    let error = dspc(folder.path(), "convert", "bad.chain", "-o model.tflite").unwrap_err();
    assert!(error.contains("bad.chain:3:1") && error.contains("\"echo 3\" is no step"), "{error}");
}
