//! Canonicalization.

use crate::run;

#[test]
fn neutral_operands_go_only_where_nothing_changes() {
    for (op, operands, constant, x, result, goes) in [
        ("AddV2", "%c, %x", "dense<0.0> : tensor<2xf32>", "3x2", "3x2", true),
        ("RealDiv", "%x, %c", "dense<1.0> : tensor<f32>", "*", "*", true),
        ("Sub", "%c, %x", "dense<0.0> : tensor<2xf32>", "2", "2", false),
        ("AddV2", "%x, %c", "dense<-0.0> : tensor<2xf32>", "2", "2", false),
        ("Mul", "%x, %c", "dense<[1.0, 2.0]> : tensor<2xf32>", "2", "2", false),
        ("Mul", "%x, %c", "dense<1.0> : tensor<2xf32>", "1", "2", false),
        ("Mul", "%x, %c", "dense<1.0> : tensor<2xf32>", "?", "?", false),
    ] {
        let types = operands
            .replace("%x", &format!("tensor<{x}xf32>"))
            .replace("%c", constant.split(": ").last().unwrap());
        let source = format!(
            "func.func @f(%x: tensor<{x}xf32>) -> tensor<{result}xf32> {{
                %c = arith.constant {constant}
                %y = \"tf.{op}\"({operands}) : ({types}) -> tensor<{result}xf32>
                return %y : tensor<{result}xf32>
            }}"
        );
        assert_eq!(
            run("canonicalize", &source).unwrap().to_string().contains(op),
            !goes,
            "{source}"
        );
    }
}
