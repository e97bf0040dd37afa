//! Fitting a program to an older runtime or to TFLite Micro.

use proptest::prelude::*;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Interpreter, Ir};
use tensorkiln_tfl::kernels::Release;
use tensorkiln_tfl::target::Target;
use tensorkiln_tfl::target::micro::Arena;

use crate::program::{for_target, ops, parse, results};
use tensorkiln_tfl::{passes, target};

fn fitted(target: &str, source: &str) -> (Ir, Vec<String>) {
    let target = target.parse::<Target>().unwrap();
    let mut ir = parse(source);
    let unpin = target.micro_date().map(|_| &passes::UNPIN);
    let fitting =
        [&target::UNPACK].into_iter().chain(unpin).chain([&target::DECOMPOSE, &target::FINISH]);
    for_target(target, &Vec::from_iter(fitting), &mut ir);
    ir.verify().unwrap();
    let unsupported = target.unsupported_ops(&ir).into_iter().map(|error| error.message).collect();
    (ir, unsupported)
}

fn program(op: &str) -> String {
    format!("func.func @main(%x: !f) -> !f {{ %y = {op}\n return %y : !f }}")
}

#[test]
fn targets_are_read_as_users_write_them() {
    for text in ["litert@2.14", "litert@2.14.0", " LiteRT@2.14 "] {
        assert_eq!(text.parse(), Ok(Target::LiteRt(Release(2, 14, 0))));
    }
    for text in ["", "litert", "litert@", "litert@2", "litert@2.x", "litert@2.14.0.1", "litert@1.4"]
    {
        assert!(text.parse::<Target>().is_err(), "{text}");
    }
}

#[test]
fn an_op_is_decomposed_only_for_a_release_that_lacks_it() {
    let source = program(r#""tfl.relu_0_to_1"(%x) : (!f) -> !f"#);
    assert_eq!(fitted("litert@2.10", &source).0.to_string(), parse(&source).to_string());
    let (ir, unsupported) = fitted("litert@2.9", &source);
    assert_eq!((ops(&ir, "main").as_str(), unsupported.len()), ("maximum minimum", 0));
    assert_eq!(results(&ir, "main"), results(&parse(&source), "main"));
}

#[test]
fn sparse_weights_become_a_plain_constant_where_a_target_lacks_them() {
    let source = r#"func.func @main(%x: !f) -> !f {
        %sparse = arith.constant dense<[[0.0, 2.0], [0.0, 0.0]]> : !f
        %sizes = arith.constant dense<2> : tensor<2xi32>
        %dense = "tfl.densify"(%sparse) : (!f) -> !f
        %guarded = "tfl.reshape"(%dense, %sizes) : (!f, tensor<2xi32>) -> !f
        %y = "tfl.batch_matmul"(%x, %guarded) : (!f, !f) -> !f
        return %y : !f
    }"#;
    assert_eq!(ops(&fitted("litert@2.14", source).0, "main"), "densify reshape batch_matmul");
    assert_eq!(ops(&fitted("micro", source).0, "main"), "batch_matmul");
}

#[test]
fn a_version_that_a_file_states_counts() {
    let source = program(r#""tfl.tanh"(%x) {tfl.version = 3 : i32} : (!f) -> !f"#);
    let unsupported = |release| Target::LiteRt(release).unsupported_ops(&parse(&source)).len();
    assert_eq!([Release(2, 2, 0), Release(2, 3, 0)].map(unsupported), [1, 0]);
}

#[test]
fn input_bytes_wrap_around_when_micro_casts_them_to_i8() {
    let source = r#"func.func @main(%x: tensor<4xui8>) -> tensor<4xi8> {
        %y = "tfl.cast"(%x) : (tensor<4xui8>) -> tensor<4xi8>
        return %y : tensor<4xi8>
    }"#;
    let (ir, unsupported) = fitted("micro", source);
    assert_eq!(unsupported, [""; 0]);
    let bytes = Tensor::vector(DType::U8, vec![0_i64, 127, 128, 255]);
    let cast = Interpreter::new(&ir).run("main", &[bytes]).unwrap();
    assert_eq!(cast[0].to_vec::<i64>(), [0, 127, -128, -1]);
}

#[test]
fn a_power_of_unknown_sign_is_refused() {
    let (ir, unsupported) = fitted("micro", &program(r#""tfl.pow"(%x, %x) : (!f, !f) -> !f"#));
    assert_eq!(ops(&ir, "main"), "pow");
    assert_eq!(unsupported, ["'tfl.pow' op has no kernel in TFLite Micro"]);
}

#[test]
fn micro_rescales_a_relu6_in_floats() {
    let source = |to| {
        format!(
            r#"func.func @main(%x: !q) -> {to} {{
                %y = "tfl.relu6"(%x) : (!q) -> {to}
                return %y : {to} }}"#
        )
    };
    assert_eq!(ops(&fitted("micro", &source("!q")).0, "main"), "relu6");
    assert_eq!(ops(&fitted("micro", &source("!fine")).0, "main"), "dequantize relu6 quantize");
}

#[test]
fn effects_keep_their_order_though_another_would_take_less_memory() {
    let source = r#"
        !big = tensor<4096xf32>
        !handle = tensor<!tf_type.resource>
        func.func @main(%x: !big) -> !big {
            %v = "tfl.var_handle"() {container = "", shared_name = "v"} : () -> !handle
            %old = "tfl.read_variable"(%v) : (!handle) -> !big
            %new = "tfl.tanh"(%x) : (!big) -> !big
            "tfl.assign_variable"(%v, %new) : (!handle, !big) -> ()
            return %old : !big
        }"#;
    let order = ops(&fitted("micro", source).0, "main");
    assert!(order.contains("tanh") && order.ends_with("read_variable assign_variable"), "{order}");
}

/// Each step joins two earlier tensors, and then keeps `length` elements or pads to as many.
fn graph(steps: &[(usize, usize, usize)]) -> String {
    let mut lengths = vec![64];
    let mut body = String::new();
    let ty = |length: usize| format!("tensor<{length}xf32>");
    for (at, &(left, right, length)) in (1..).zip(steps) {
        let left = left % at;
        let right = right % at;
        let a = ty(lengths[left]);
        let b = ty(lengths[right]);
        let joined = lengths[left] + lengths[right];
        let from = ty(joined);
        let to = ty(length);
        body += &format!(
            r#"%j{at} = "tfl.concatenation"(%v{left}, %v{right})
                {{axis = 0 : i32, fused_activation_function = "NONE"}} : ({a}, {b}) -> {from}
            "#
        );
        body += &match length.checked_sub(joined) {
            Some(added) => format!(
                r#"%c{at} = arith.constant dense<[[{added}, 0]]> : tensor<1x2xi32>
                %v{at} = "tfl.pad"(%j{at}, %c{at}) : ({from}, tensor<1x2xi32>) -> {to}
                "#
            ),
            None => format!(
                r#"%c{at} = arith.constant dense<{}> : tensor<1xi32>
                %d{at} = arith.constant dense<{length}> : tensor<1xi32>
                %v{at} = "tfl.slice"(%j{at}, %c{at}, %d{at}) : ({from}, tensor<1xi32>, tensor<1xi32>) -> {to}
                "#,
                joined - length
            ),
        };
        lengths.push(length);
    }
    let last = steps.len();
    let result = ty(lengths[steps.len()]);
    format!("func.func @main(%v0: {}) -> {result} {{ {body} return %v{last} : {result} }}", ty(64))
}

#[test]
fn many_parallel_branches_are_put_in_sequence() {
    const BRANCHES: usize = 40;
    let wide = (0..BRANCHES).map(|_| (0, 0, 100_000));
    let source =
        graph(&Vec::from_iter(wide.chain((1..=BRANCHES).map(|at| (at, BRANCHES + at - 1, 4)))));
    let [before, after] =
        [parse(&source), fitted("micro", &source).0].map(|ir| Arena::of(&ir).tensor_bytes());
    assert!(before > 16_000_000 && after < 2_500_000, "{before} {after}");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn ordering_keeps_the_results_and_never_grows_the_arena(
        steps in prop::collection::vec((0..16_usize, 0..16_usize, 1..3000_usize), 1..12),
    ) {
        let before = parse(&graph(&steps));
        let (after, unsupported) = fitted("micro", &graph(&steps));
        prop_assert!(unsupported.is_empty() && Arena::of(&after).size() <= Arena::of(&before).size());
        prop_assert_eq!(results(&after, "main"), results(&before, "main"));
    }
}
