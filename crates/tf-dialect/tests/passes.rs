//! Canonicalization, shape inference and freezing.

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Diagnostics, Interpreter, Ir, Registry, text};
use tensorkiln_tf_dialect as tf;

fn run(pipeline: &str, source: &str) -> Result<Ir, Diagnostics> {
    let registry =
        Registry::new().with_dialect(&tf::DIALECT).with_dialect(&tf::saved_model::DIALECT);
    let mut ir = text::parse(&registry, "tf.mlir", source)?;
    Pipeline::parse(&registry, pipeline).unwrap().run(&mut ir).map(|()| ir)
}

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
fn shapes_pass_through_calls_and_shape_arithmetic() {
    let source = r#"
    func.func @main(%x: tensor<?x4x6xf32>) -> tensor<*xf32> {
        %y = "tf.PartitionedCall"(%x) {f = @swap} : (tensor<?x4x6xf32>) -> tensor<*xf32>
        %strict = tensor.cast %y : tensor<*xf32> to tensor<*xf32>
        return %y : tensor<*xf32>
    }
    func.func private @swap(%x: tensor<*xf32>) -> tensor<*xf32> {
        %order = arith.constant dense<[2, 0, 1]> : tensor<3xi32>
        %shape = "tf.Shape"(%x) : (tensor<*xf32>) -> tensor<*xi32>
        %swapped = "tf.Gather"(%shape, %order) : (tensor<*xi32>, tensor<3xi32>) -> tensor<*xi32>
        %y = "tf.Reshape"(%x, %swapped) : (tensor<*xf32>, tensor<*xi32>) -> tensor<*xf32>
        return %y : tensor<*xf32>
    }"#;
    let text = run("tf-shape-inference", source).unwrap().to_string();
    assert!(text.contains("@main(%arg0: tensor<?x4x6xf32>) -> tensor<6x?x4xf32>"), "{text}");
    assert_eq!(text.matches("tf.Cast").count(), 1, "{text}");

    // Another caller might pass anything.
    let public = run("tf-shape-inference", &source.replace("private", "")).unwrap().to_string();
    assert!(public.contains("@swap(%arg0: tensor<*xf32>) -> tensor<?x?x?xf32>"), "{public}");
    assert!(
        run("tf-shape-inference{max-iterations=1}", source)
            .unwrap_err()
            .to_string()
            .contains("max-iterations")
    );
}

const COUNTER: &str = r#"
!v = tensor<!tf_type.resource<tensor<i32>>>
!i = tensor<i32>
module attributes {tf_saved_model.semantics} {
    "tf_saved_model.global_tensor"() {sym_name = "step", type = !i, value = dense<4> : !i, is_mutable} : () -> ()
    func.func @main(%x: !i, %step: !v {tf_saved_model.bound_input = @step}, %other: !v) -> !i {
        %r:2 = "tf.While"(%step, %x) {cond = @small, body = @grow} : (!v, !i) -> (!v, !i)
        // MORE
        return %r#1 : !i
    }
    func.func private @small(%step: !v, %x: !i) -> tensor<i1> {
        %limit = arith.constant dense<10> : !i
        %less = "tf.Less"(%x, %limit) : (!i, !i) -> tensor<i1>
        return %less : tensor<i1>
    }
    func.func private @grow(%step: !v, %x: !i) -> (!v, !i) {
        %by = "tf.ReadVariableOp"(%step) : (!v) -> !i
        %sum = "tf.AddV2"(%x, %by) : (!i, !i) -> !i
        return %step, %sum : !v, !i
    }
}"#;
const FREEZE: &str = "tf-saved-model-optimize-global-tensors,tf-saved-model-freeze-global-tensors";

#[test]
fn a_variable_is_frozen_inside_a_loop() {
    let passes = format!("{FREEZE},tf-functional-control-flow-to-regions");
    let ir = run(&passes, &COUNTER.replace(", %other: !v", "")).unwrap();
    assert!(!ir.to_string().contains("resource"), "{ir}");
    let scalar = |value: i64| [Tensor::scalar(DType::I32, value)];
    assert_eq!(Interpreter::new(&ir).run("main", &scalar(1)).unwrap(), scalar(13));
}

#[test]
fn a_variable_that_may_change_or_be_mistaken_is_not_frozen() {
    for more in [
        r#""tf.AssignVariableOp"(%r#0, %x) : (!v, !i) -> ()"#,
        r#""tf.Unknown"(%step) : (!v) -> ()"#,
        "%s:2 = call @grow(%other, %x) : (!v, !i) -> (!v, !i)",
    ] {
        let source = COUNTER.replace("// MORE", more);
        assert!(run(FREEZE, &source).unwrap_err().to_string().contains("is mutable"), "{more}");
        let allowed = run(&format!("{FREEZE}{{allow-mutable-tensors}}"), &source).unwrap();
        assert_eq!(allowed.to_string(), run("", &source).unwrap().to_string());
    }
}
