//! How `--verify` judges a runtime. Real LiteRT is in `tests/test_python_verify.py`.

use std::fs;
use std::sync::Arc;

use ::tensorkiln::ir::tensor::Tensor;
use ::tensorkiln::{
    Calibration, Error, Mode, Model, Options, Runtime, RuntimeError, Selection, Summary, Trial,
    Verification, convert,
};

use crate::{EXAMPLE, tensorkiln, write_images};

/// The interpreter, with an error in each number of its outputs.
#[derive(Debug)]
struct Faulty(fn(f64) -> f64);

impl Runtime for Faulty {
    fn name(&self) -> &str {
        "the board"
    }

    fn run(&self, trial: &Trial<'_>) -> Result<Vec<Vec<Tensor>>, RuntimeError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, trial.file).unwrap();
        let model = Model::open(&file, &Selection::default()).unwrap();
        let spoiled = |(_, output): (String, Tensor)| {
            let numbers = output.to_vec().into_iter().map(self.0).collect();
            Tensor::from_values(output.dtype(), output.sizes(), numbers).unwrap()
        };
        let outputs = trial.calls.iter().map(|call| model.run(&call.inputs).unwrap());
        Ok(outputs.map(|outputs| outputs.into_iter().map(spoiled).collect()).collect())
    }
}

/// Converts `source`, or else the example, and checks that there is a file just if that succeeds.
fn verify(source: Option<&str>, mode: Option<Mode>, runtime: Faulty) -> Result<Summary, Error> {
    let folder = tempfile::tempdir().unwrap();
    let [text, images, output] = ["in.mlir", "in.npz", "out"].map(|name| folder.path().join(name));
    fs::write(&text, source.unwrap_or_default()).unwrap();
    write_images(&images);
    let mut options = Options::default();
    options.verify = Some(Verification::Random);
    options.runtimes.push(Arc::new(runtime));
    options.quantization.mode = mode;
    options.quantization.calibration =
        (mode == Some(Mode::Int8)).then_some(Calibration::Files(images));
    let summary = convert(source.map_or(EXAMPLE.into(), |_| text), &output, &options);
    assert_eq!(output.exists(), summary.is_ok());
    summary
}

#[track_caller]
fn assert_says(outcome: Result<Summary, Error>, part: &str) {
    let text = outcome.map_or_else(|error| error.to_string(), |summary| summary.to_string());
    assert!(text.contains(part), "{text}");
}

#[test]
fn a_float_file_is_held_to_the_source() {
    assert_says(verify(None, None, Faulty(|x| x)), "checked   on the board: it matches");
    assert_says(verify(None, None, Faulty(|x| x * 1.01)), "on the board: output \"scores\", in");
}

#[test]
fn a_quantized_file_may_be_rounded_but_not_ruined() {
    let int8 = |error| verify(None, Some(Mode::Int8), Faulty(error));
    assert_says(int8(|x| x * 1.05), "checked   on the board: at worst");
    assert_says(int8(|x| -x), "on the board: output scores: -6.0 dB; on the interpreter: ");
    assert_says(int8(|_| f64::NAN), "on the board: output scores: -inf dB");
}

#[test]
fn integers_of_a_quantized_file_are_judged_by_agreement() {
    let source = "func.func @main(%x: tensor<200xf32>) -> tensor<200xi32> {
        %ten = stablehlo.constant dense<10.0> : tensor<200xf32>
        %0 = stablehlo.multiply %x, %ten : tensor<200xf32>
        %1 = stablehlo.convert %0 : (tensor<200xf32>) -> tensor<200xi32>
        return %1 : tensor<200xi32>
    }";
    let float16 = |error| verify(Some(source), Some(Mode::Float16), Faulty(error));
    assert_says(float16(|x| x.min(8.0)), "checked   on the board: at worst");
    assert_says(float16(|x| x + 1.0), "on the board: output output_0: 0.0% of the values");
}

#[test]
fn the_command_says_that_no_real_runtime_ran() {
    let folder = tempfile::tempdir().unwrap();
    let summary = tensorkiln(folder.path(), &["convert", EXAMPLE, "-o", "out", "--verify"], "");
    assert!(summary.succeeds().contains("\nchecked   on the interpreter only; "));
}
