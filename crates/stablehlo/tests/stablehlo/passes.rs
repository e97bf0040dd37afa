//! CHLO decomposition, raising and canonicalization.

use tensorkiln_ir::Ir;
use tensorkiln_ir::pass::{Pass, Pipeline};
use tensorkiln_stablehlo::passes::*;

use crate::{parse, run};

const INPUT: [f32; 3] = [-0.7, 0.2, 1.6];

/// Applies `pass` to a `@main` that gives `%y` from `%x`, and checks that the result stays.
fn after(pass: &'static Pass, body: &str) -> String {
    let source = format!("func.func @main(%x: T) -> T {{ {body} \n return %y : T }}");
    let before: Ir = parse(&source.replace(" T", " tensor<3xf32>")).unwrap();
    let mut ir = before.clone();
    Pipeline::of(&[pass]).run(&mut ir).unwrap();
    for (found, wanted) in run(&ir, &INPUT).into_iter().zip(run(&before, &INPUT)) {
        assert!((found - wanted).abs() <= 1e-5 * wanted.abs(), "{found} is not {wanted} in {ir}");
    }
    ir.to_string()
}

#[test]
fn chlo_ops_decompose() {
    for name in ["erf", "erfc", "atan", "sinh", "cosh", "asinh", "lgamma", "digamma", "square"] {
        let decomposed = after(&DECOMPOSE_CHLO, &format!("%y = chlo.{name} %x : T -> T"));
        assert!(!decomposed.contains("chlo."), "{decomposed}");
    }
}

#[test]
fn a_piecewise_function_that_is_not_erfc_stays() {
    let body = "%one = stablehlo.constant dense<1.0> : T
        %size = stablehlo.abs %x : T
        %near = stablehlo.compare LT, %size, %one : ( T, T) -> tensor<3xi1>
        %line = stablehlo.subtract %one, %x : T
        %y = stablehlo.select %near, %line, %one : tensor<3xi1>, T";
    assert!(after(&RAISE_CALLS, body).contains("stablehlo.select"));
}

#[test]
fn hints_on_sharding_go() {
    let body = r#"%y = sdy.sharding_constraint %x <@mesh, [{"rows"}]> : T"#;
    assert!(!after(&RAISE_CALLS, body).contains("sdy."));
}

#[test]
fn a_loop_carries_only_what_it_changes() {
    let body = "%nine = stablehlo.constant dense<9.0> : tensor<f32>
        %y, %step = stablehlo.while(%sum = %x, %added = %x) : T, T cond {
          %last = stablehlo.slice %sum [2:3] : ( T) -> tensor<1xf32>
          %scalar = stablehlo.reshape %last : (tensor<1xf32>) -> tensor<f32>
          %small = stablehlo.compare LT, %scalar, %nine : (tensor<f32>, tensor<f32>) -> tensor<i1>
          stablehlo.return %small : tensor<i1>
        } do {
          %next = stablehlo.add %sum, %added : T
          stablehlo.return %next, %added : T, T
        }";
    let simplified = after(&tensorkiln_ir::transforms::SIMPLIFY_CONTROL_FLOW, body);
    assert!(simplified.contains("= %arg0) : tensor<3xf32>\n"), "{simplified}");
}
