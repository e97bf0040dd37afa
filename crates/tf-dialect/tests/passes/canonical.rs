//! Canonicalization, and folding broadcasts.

use crate::{assert_keeps_results, run};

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

#[test]
fn a_broadcast_goes_only_if_its_user_makes_up_for_it() {
    for (op, narrow, other, result, goes) in [
        ("Sub", "3", "2x3", "2x3", true),
        ("SquaredDifference", "1x3", "2x1", "2x3", true),
        ("Sub", "3", "1x3", "2x3", false),
        ("AddN", "3", "2x3", "2x3", false),
        ("BatchMatMulV2", "2x3", "4x3x5", "4x2x5", true),
        ("BatchMatMulV2", "2x1", "4x3x5", "4x2x5", false),
        ("BatchMatMulV2", "2x3", "1x3x5", "4x2x5", false),
    ] {
        let wide = if op == "BatchMatMulV2" { "4x2x3" } else { "2x3" };
        let sizes = wide.replace('x', ", ");
        let rank = wide.split('x').count();
        let source = format!(
            r#"!x = tensor<{narrow}xf32>
            !y = tensor<{other}xf32>
            func.func @main(%x: !x, %y: !y) -> tensor<{result}xf32> {{
                %sizes = arith.constant dense<[{sizes}]> : tensor<{rank}xi32>
                %wide = "tf.BroadcastTo"(%x, %sizes) : (!x, tensor<{rank}xi32>) -> tensor<{wide}xf32>
                %z = "tf.{op}"(%wide, %y) : (tensor<{wide}xf32>, !y) -> tensor<{result}xf32>
                return %z : tensor<{result}xf32>
            }}"#
        );
        let text = assert_keeps_results("tf-broadcast-fold", &source);
        assert_eq!(text.contains("BroadcastTo"), !goes, "{source}");
    }
}
