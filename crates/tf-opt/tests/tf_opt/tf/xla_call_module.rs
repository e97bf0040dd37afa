//! Packing and unpacking the program of an `XlaCallModule`, and inferring shapes through it.

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Diagnostic, Diagnostics, ErrorKind, Interpreter, Ir, text};

use crate::registry;

const PACK: &str = "tf-xla-call-module-serialization";
const UNPACK: &str = "tf-xla-call-module-deserialization";

/// Squares a vector of any length.
const SQUARING: &str = r#"
!v = tensor<?xf32>
func.func @main(%x: !v) -> tensor<*xf32> {
    %y = "tf.XlaCallModule"(%x) {module = "", _entry_function = @entry, _stablehlo_version = "1.5.0"}
        : (!v) -> tensor<*xf32>
    return %y : tensor<*xf32>
}
func.func private @entry(%x: !v) -> !v attributes {_from_xla_call_module} {
    %y = call @square(%x) : (!v) -> !v
    // MORE
    return %y : !v
}
func.func private @square(%x: !v) -> !v attributes {_from_xla_call_module} {
    %y = stablehlo.multiply %x, %x : !v
    return %y : !v
}"#;

/// On failure it gives the message, having checked that the last pass changed nothing.
fn after(passes: &[&str], source: &str) -> Result<Ir, Diagnostics> {
    let mut ir = text::parse(&registry(), "call.mlir", source).unwrap();
    for pass in passes {
        let before = ir.to_string();
        if let Err(errors) = Pipeline::parse(&registry(), pass).unwrap().run(&mut ir) {
            assert_eq!(ir.to_string(), before);
            return Err(errors);
        }
    }
    Ok(ir)
}

#[test]
fn a_program_that_is_packed_again_and_again_computes_the_same() {
    assert_eq!(after(&[PACK], SQUARING).unwrap().to_string().matches("func.func").count(), 1);
    let ir = after(&[PACK, UNPACK, PACK, "tf-inline-xla-call-module"], SQUARING).unwrap();
    let vector = |numbers: Vec<i64>| [Tensor::vector(DType::F32, numbers)];
    assert_eq!(Interpreter::new(&ir).run("main", &vector(vec![2, 3])).unwrap(), vector(vec![4, 9]));
}

#[test]
fn a_call_back_into_tensorflow_keeps_its_function() {
    let call_back = "stablehlo.custom_call @tf.call_tf_function(%y)
        {has_side_effect = true, tf.backend_config = {called_func = @log}} : (!v) -> ()";
    let source = SQUARING.replace("// MORE", call_back) + "func.func private @log(!v)";
    assert!(after(&[PACK], &source).unwrap().to_string().contains("function_list = [@log]"));
    let text = after(&[PACK, UNPACK], &source).unwrap().to_string();
    assert!(text.contains("called_func = @log") && text.contains(r#""1.5.0""#), "{text}");
}

#[test]
fn what_is_no_program_is_refused() {
    let with_tf = SQUARING.replace("// MORE", r#""tf.NoOp"() : () -> ()"#);
    for (passes, source, reason) in [
        (&[UNPACK][..], SQUARING, "holds no program"),
        (&[PACK, PACK], SQUARING, "names no function"),
        (&[PACK], &SQUARING.replace("1.5.0", "7.0.0"), "the versions of StableHLO"),
        (&[PACK], &with_tf, "tf.NoOp"),
    ] {
        let message = after(passes, source).err().unwrap();
        assert!(message.to_string().contains(reason), "{message}");
    }
}

#[test]
fn input_shapes_reach_the_results_and_if_asked_the_program() {
    for (options, argument) in [("", "?"), ("enable-stablehlo-propagation", "7")] {
        let inference = format!("tf-shape-inference{{input-arg-shapes=7 {options}}}");
        let text = after(&[PACK, &inference, UNPACK], SQUARING).unwrap().to_string();
        assert!(text.contains("@main(%arg0: tensor<7xf32>) -> tensor<7xf32>"), "{text}");
        assert!(text.contains(&format!("@main_0(%arg0: tensor<{argument}xf32>")), "{text}");
    }
}

#[test]
fn input_shapes_must_fit_the_main_function() {
    for (shapes, source, reason) in [
        ("7,2", SQUARING, "not the shapes"),
        ("7:7", SQUARING, "not the shapes"),
        ("seven", SQUARING, "a colon between shapes"),
        ("7", &SQUARING.replace("@main", "@other"), "no function @main"),
    ] {
        let inference = format!("tf-shape-inference{{input-arg-shapes={shapes}}}");
        let message = after(&[&inference], source).err().unwrap();
        assert!(message.to_string().contains(reason), "{message}");
    }
}

#[test]
fn the_errors_of_a_program_keep_their_text_and_kind_as_one() {
    let errors = vec![Diagnostic::dynamic("a").help("b"), Diagnostic::invalid("c").help("d")];
    let errors = Diagnostics::check(errors).unwrap_err();
    let merged = Diagnostic::from(errors.clone());
    assert_eq!(merged.to_string(), errors.to_string());
    assert_eq!(merged.kind, ErrorKind::Dynamic);
    assert_eq!(merged.help.as_deref(), Some("d"));
}
