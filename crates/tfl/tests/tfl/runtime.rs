//! What LiteRT's kernels accept.

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::{Registry, text};
use tensorkiln_tfl as tfl;
use tensorkiln_tfl::builtin::Builtin;
use tensorkiln_tfl::kernels::Kernel;

#[test]
fn the_table_has_a_row_for_each_builtin_op() {
    let builtins = tfl::DIALECT.op_defs().filter(|def| def.get::<Builtin>().is_some());
    let missing = builtins.filter(|def| Kernel::of(def).is_none()).map(|def| def.short_name());
    assert_eq!(missing.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn each_builtin_op_has_the_code_of_its_name() {
    for def in tfl::DIALECT.op_defs() {
        let Some(Builtin { code, .. }) = def.get() else { continue };
        assert_eq!(format!("{code:?}").to_lowercase(), def.short_name().replace('_', ""));
    }
}

#[test]
fn every_op_that_cannot_run_is_reported_once() {
    let source = r#"func.func @main(%x: tensor<2xf64>, %y: tensor<2xf32>) -> tensor<*xf32> {
        %0 = "tfl.tanh"(%x) : (tensor<2xf64>) -> tensor<2xf64>
        %1 = tfl.add %y, %y {fused_activation_function = "TANH"} : tensor<2xf32>
        %2 = tfl.maximum(%x, %y) : (tensor<2xf64>, tensor<2xf32>) -> tensor<2xf32>
        %3 = "tfl.unknown"(%y) : (tensor<2xf32>) -> tensor<*xf32>
        %4 = "tfl.tanh"(%3) : (tensor<*xf32>) -> tensor<*xf32>
        %5 = "tfl.l2_normalization"(%y) {fused_activation_function = "RELU"} : (tensor<2xf32>) -> tensor<2xf32>
        %m = "tfl.state"() : () -> tensor<2x2xf32>
        %6 = "tfl.rnn"(%m, %m, %m, %y, %m) {fused_activation_function = "TANH"}
            : (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>, tensor<2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
        return %4 : tensor<*xf32>
    }"#;
    let mut ir = text::parse(&Registry::new().with_dialect(&tfl::DIALECT), "-", source).unwrap();
    let errors = Pipeline::of(&[&tfl::passes::RUNTIME_VERIFY]).run(&mut ir).unwrap_err();
    let expected = [
        "takes f32, but not f64",
        "ignore the fused TANH",
        "f64 and f32 must be equal",
        "no conversion",
        "takes no fused activation",
    ];
    assert_eq!(errors.as_slice().len(), expected.len(), "{errors}");
    for (error, expected) in errors.as_slice().iter().zip(expected) {
        assert!(error.message.contains(expected), "{error}");
    }
}
