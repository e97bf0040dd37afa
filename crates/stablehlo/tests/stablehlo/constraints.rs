//! The verifier's errors for ops that break the specification's constraints.

use crate::parse;

fn with_op(op: &str) -> String {
    let arguments = "%m: tensor<2x3xf32>, %v: tensor<3xf32>, %s: tensor<f32>, %i: tensor<3xi32>";
    format!("func.func @f({arguments}) {{\n  %y = {op}\n  return\n}}")
}

/// Each op is valid as it stands, and invalid once the first text in it is replaced by the second.
#[test]
fn broken_constraints_are_reported_at_their_line() {
    for (op, right, wrong) in [
        (
            "stablehlo.add %v, %v : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>",
            "> tensor<3",
            "> tensor<4",
        ),
        ("stablehlo.and %i, %i : tensor<3xi32>", "and", "atan2"),
        (
            "stablehlo.transpose %m, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>",
            "[1, 0]",
            "[1, 1]",
        ),
        ("stablehlo.reshape %m : (tensor<2x3xf32>) -> tensor<6xf32>", "<6x", "<7x"),
        ("stablehlo.slice %v [1:3] : (tensor<3xf32>) -> tensor<2xf32>", "1:3", "2:4"),
        (
            "stablehlo.broadcast_in_dim %v, dims = [1] : (tensor<3xf32>) -> tensor<2x3xf32>",
            "[1]",
            "[0]",
        ),
        (
            "stablehlo.concatenate %m, %m, dim = 0 : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<4x3xf32>",
            "= 0",
            "= 2",
        ),
        (
            "stablehlo.dot_general %m, %v, contracting_dims = [1] x [0] : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2xf32>",
            "[1]",
            "[0]",
        ),
        (
            "stablehlo.pad %v, %s, low = [-1], high = [1], interior = [0] : (tensor<3xf32>, tensor<f32>) -> tensor<3xf32>",
            "[0]",
            "[-1]",
        ),
        ("stablehlo.iota dim = 0 : tensor<3xi32>", "= 0", "= 1"),
    ] {
        parse(&with_op(op)).unwrap();
        let errors =
            parse(&with_op(&op.replacen(right, wrong, 1))).map(drop).expect_err(op).to_string();
        assert!(errors.contains("test.mlir:2:"), "{errors}");
    }
}
