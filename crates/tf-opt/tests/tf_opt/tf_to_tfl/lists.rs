//! `tfl-lower-static-tensor-list`. No list op runs, so conversion's lowering gives the expected results.

use tensorkiln_ir::tensor::DType;

use super::*;

const LOWER: &str = "tfl-lower-static-tensor-list";
const LENIENT: &str = "tfl-lower-static-tensor-list{allow-tensorlist-pass-through}";
const REGIONS: &str = "tf-functional-control-flow-to-regions,inline";

/// `body` makes `%out` of `%in`, which has three items.
fn program(body: &str, functions: &str) -> String {
    format!(
        r#"!l = tensor<!tf_type.variant<!v>>
        !s = tensor<1xi32>
        func.func @main(%rows: tensor<3x2xf32>, %item: !v, %two: !i) -> !any {{
            %shape = arith.constant dense<2> : !s
            %open = arith.constant dense<-1> : !i
            %zero = arith.constant dense<0> : !i
            %five = arith.constant dense<5> : !i
            %in = "tf.TensorListFromTensor"(%rows, %shape) : (tensor<3x2xf32>, !s) -> !l
            {body}
            %stacked = "tf.TensorListStack"(%out, %open) : (!l, !i) -> !any
            return %stacked : !any
        }}
        {functions}"#
    )
}

const SET: &str = r#"%out = "tf.TensorListSetItem"(%in, %two, %item) : (!l, !i, !v) -> !l"#;
const PUSH: &str = r#"%out = "tf.TensorListPushBack"(%in, %item) : (!l, !v) -> !l"#;
const KEEP: &str = r#"%out = "tf.Identity"(%in) : (!l) -> !l"#;

fn looping(body: &str) -> String {
    program(
        r#"%n, %out, %same = "tf.While"(%zero, %in, %item) {cond = @cond, body = @body, is_stateless = true}
            : (!i, !l, !v) -> (!i, !l, !v)"#,
        &format!(
            r#"func.func private @cond(%at: !i, %in: !l, %item: !v) -> !b {{
                %end = arith.constant dense<2> : !i
                %goes = "tf.Less"(%at, %end) : (!i, !i) -> !b
                return %goes : !b
            }}
            func.func private @body(%two: !i, %in: !l, %item: !v) -> (!i, !l, !v) {{
                %one = arith.constant dense<1> : !i
                %next = "tf.AddV2"(%two, %one) : (!i, !i) -> !i
                {body}
                return %next, %out, %item : !i, !l, !v
            }}"#
        ),
    )
}

fn branching(then: &str, otherwise: &str) -> String {
    let branch = |name, body| {
        format!(
            "func.func private @{name}(%in: !l, %two: !i, %item: !v) -> !l {{ {body} return %out : !l }}\n"
        )
    };
    program(
        r#"%holds = "tf.Less"(%two, %five) : (!i, !i) -> !b
        %out = "tf.If"(%holds, %in, %two, %item) {then_branch = @a, else_branch = @b, is_stateless = true}
            : (!b, !l, !i, !v) -> !l"#,
        &(branch("a", then) + &branch("b", otherwise)),
    )
}

#[test]
fn both_lowerings_agree() {
    let plain = [
        SET,
        PUSH,
        r#"%out = "tf.TensorListResize"(%in, %two) : (!l, !i) -> !l"#,
        r#"%out = "tf.TensorListResize"(%in, %five) : (!l, !i) -> !l"#,
        r#"%new = "tf.TensorListReserve"(%open, %five) : (!i, !i) -> !l
        %length = "tf.TensorListLength"(%in) : (!l) -> !i
        %last = "tf.TensorListGetItem"(%in, %two, %shape) : (!l, !i, !s) -> !v
        %out = "tf.TensorListSetItem"(%new, %length, %last) : (!l, !i, !v) -> !l"#,
        r#"%new = "tf.EmptyTensorList"(%shape, %open) : (!s, !i) -> !l
        %out = "tf.TensorListPushBack"(%new, %item) : (!l, !v) -> !l"#,
    ];
    let structured = [looping(SET), looping(PUSH), branching(SET, KEEP), branching(PUSH, KEEP)];
    for source in plain.map(|body| program(body, "")).into_iter().chain(structured) {
        let expected = results(&after("to-tfl-pipeline", &source));
        for options in ["", "{enable-dynamic-update-slice}"] {
            let ir = after(&format!("{LOWER}{options},{REGIONS}"), &source);
            assert_eq!(results(&ir), expected, "{ir}");
        }
    }
}

#[test]
fn a_list_keeps_its_type_in_a_loop_unless_its_length_changes() {
    for (body, ty) in [(SET, "tensor<3x2xf32>"), (PUSH, "tensor<*xf32>")] {
        let text = after(LOWER, &looping(body)).to_string();
        assert!(text.contains(&format!("@cond(%arg0: tensor<i32>, %arg1: {ty}")), "{text}");
    }
}

#[test]
fn concatenation_gives_the_lengths_too() {
    let source = r#"!l = tensor<!tf_type.variant<!v>>
    func.func @main(%rows: tensor<3x2xf32>) -> (tensor<?xf32>, tensor<?xi64>) {
        %shape = arith.constant dense<2> : tensor<1xi32>
        %none = arith.constant dense<> : tensor<0xi64>
        %in = "tf.TensorListFromTensor"(%rows, %shape) : (tensor<3x2xf32>, tensor<1xi32>) -> !l
        %0:2 = "tf.TensorListConcatV2"(%in, %shape, %none) : (!l, tensor<1xi32>, tensor<0xi64>) -> (tensor<?xf32>, tensor<?xi64>)
        return %0#0, %0#1 : tensor<?xf32>, tensor<?xi64>
    }"#;
    assert_eq!(results(&after(LOWER, source)), results(&after("tf-lower-tensor-lists", source)));
}

#[test]
fn a_constant_list_is_decoded() {
    let constant = |unset: u8| {
        let item = |values: [f32; 2]| {
            [
                &b"\x1a\x12\x08\x01\x12\x04\x12\x02\x08\x02\x2a\x08"[..],
                &values.map(f32::to_le_bytes).concat(),
            ]
            .concat()
        };
        let list = [
            &b"\x0a\x16tensorflow::TensorList\x12\x01"[..],
            &[unset],
            &item([1.5, -2.0]),
            &item([0.0, 8.0]),
        ]
        .concat();
        let content: String =
            [list.len() as u8].iter().chain(&list).map(|byte| format!("\\{byte:03o}")).collect();
        let proto =
            format!("tftensor$dtype: DT_VARIANT tensor_shape {{ }} tensor_content: \"{content}\"");
        let hex: String = proto.bytes().map(|byte| format!("{byte:02X}")).collect();
        program(
            &format!(
                r#"%out = "tf.Const"() {{value = #tf_type<tensor_proto : "0x{hex}"> : tensor<!tf_type.variant>}} : () -> !l"#
            ),
            "",
        )
    };
    let expected = Tensor::from_values(DType::F32, &[2, 2], vec![1.5, -2.0, 0.0, 8.0]).unwrap();
    assert_eq!(results(&after(LOWER, &constant(0))), [expected]);
    assert!(refusal(LOWER, &constant(1)).contains("no list of numbers"));
}

#[test]
fn an_unknown_batch_is_one_only_on_request() {
    let body = r#"%sizes = arith.constant dense<-1> : !s
        %out = "tf.TensorListReserve"(%sizes, %five) : (!s, !i) -> !l"#;
    let source = program(body, "").replace("variant<!v>", "variant<tensor<?xf32>>");
    assert!(refusal(LOWER, &source).contains("default-to-single-batch"));
    assert_eq!(
        results(&after(&format!("{LOWER}{{default-to-single-batch}}"), &source))[0].sizes(),
        [5, 1]
    );
}

#[test]
fn one_list_that_cannot_be_lowered_leaves_them_all() {
    let set_then_push = SET.replace("%out", "%set") + &PUSH.replace("%in", "%set");
    for (source, reason) in [
        (
            program(
                r#"%out, %last = "tf.TensorListPopBack"(%in, %shape) : (!l, !s) -> (!l, !v)"#,
                "",
            ),
            "this kind of op",
        ),
        (program(r#"%out = "tf.Shuffle"(%in) : (!l) -> !l"#, ""), "neither a list op"),
        (
            program(r#"%out = "tf.TensorListReserve"(%open, %five) : (!i, !i) -> !l"#, ""),
            "element_shape",
        ),
        (
            program(KEEP, "func.func @other(%list: !l) -> !l { return %list : !l }"),
            "from an argument",
        ),
        (looping(&set_then_push), "where tensor<3x2xf32> entered"),
    ] {
        let message = refusal(LOWER, &source);
        assert!(message.starts_with("test.mlir:") && message.contains(reason), "{message}");
        assert_untouched(LENIENT, &source);
    }
}

#[test]
fn setting_an_item_that_may_grow_the_list_is_left() {
    let source =
        program(&SET.replace("%item)", "%item) {resize_if_index_out_of_bounds = true}"), "");
    assert_eq!(after(LENIENT, &source).to_string().matches("TensorList").count(), 1);
    assert!(refusal(LOWER, &source).contains("grow"));
}

#[test]
fn other_variants_alone_are_no_fault() {
    assert_untouched(
        LOWER,
        r#"func.func @main() { %0 = "tf.EmptyTensorMap"() : () -> tensor<!tf_type.variant> return }"#,
    );
}
