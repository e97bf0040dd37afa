use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Diagnostics, Interpreter, Ir, text};

const LOUDNESS: &str = include_str!("../loudness.mlir");

fn after(passes: &str, source: &str) -> Result<Ir, Diagnostics> {
    let registry = dsp_dialect::registry();
    let mut ir = text::parse(&registry, "test.mlir", source)?;
    Pipeline::parse(&registry, passes).unwrap().run(&mut ir)?;
    Ok(ir)
}

#[test]
fn what_is_printed_parses() {
    let printed = after("cse", LOUDNESS).unwrap().to_string();
    assert!(printed.contains("dsp.window : !dsp.window<hann, 8>"), "{printed}");
    assert_eq!(after("cse", &printed).unwrap().to_string(), printed);
}

#[test]
fn gains_merge_unless_they_could_overflow() {
    let gains = |second| {
        let simplified = after("canonicalize", &LOUDNESS.replace("-3.0", second)).unwrap();
        simplified.to_string().matches("dsp.gain").count()
    };
    assert_eq!(["-9.0", "-3.0", "195.0"].map(gains), [0, 1, 2]);
}

#[test]
fn constants_fold() {
    let source = "func.func @main() -> tensor<f32> {
        %half = arith.constant dense<0.5> : tensor<f32>
        %five = dsp.gain %half by 20.0 dB : tensor<f32>
        return %five : tensor<f32>
    }";
    assert!(after("canonicalize", source).unwrap().to_string().contains("dense<5.0"));
}

#[test]
fn a_window_must_fit_the_frames() {
    let refusal =
        |window| after("cse", &LOUDNESS.replace("hann, 8", window)).unwrap_err().to_string();
    assert!(refusal("hann, 4").contains("needs frames of 4 samples"));
    assert!(refusal("kaiser, 8").contains("hann or hamming"));
}

#[test]
fn the_lowered_program_computes_loudness() {
    let ir = after("dsp-to-tfl, tfl-runtime-verify", LOUDNESS).unwrap();
    let ones = Tensor::from_values(DType::F32, &[1, 8], vec![1.0_f32; 8]).unwrap();
    let loudness = Interpreter::new(&ir).run("main", &[ones]).unwrap()[0].to_vec::<f32>();
    // The window is 0, a half and 1 at these samples.
    for (at, expected) in [(0, -100.0), (2, -0.0206), (4, 6.0)] {
        assert!((loudness[at] - expected).abs() < 1e-3, "{loudness:?}");
    }
}
