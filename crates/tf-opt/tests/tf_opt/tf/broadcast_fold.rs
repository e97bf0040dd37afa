//! Folding broadcasts into their users.

use super::*;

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
