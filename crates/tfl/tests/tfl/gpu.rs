//! Fitting to the GPU delegate keeps the results, and leaves alone what fits or cannot be helped.

use proptest::prelude::*;
use tensorkiln_ir::{Ir, Value};
use tensorkiln_tfl::target::{FINISH, FIT_GPU, Target, UNPACK};
use tensorkiln_tfl::{self as tfl, Activation};

use crate::net::Net;
use crate::program::{for_target, ops, parse, results};

fn fit(ir: &mut Ir) {
    for_target(Target::Gpu, &[&UNPACK, &FIT_GPU], ir);
    assert_eq!(Target::Gpu.unsupported_ops(ir), [], "{ir}");
    let mut values = ir.walk(ir.root()).into_iter().flat_map(|op| ir.defined_by(op));
    assert!(
        values.all(|value| ir.ty(value).shape().and_then(|shape| shape.rank()) <= Some(4)),
        "{ir}"
    );
}

fn signed(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

fn flat(net: &mut Net, x: Value) -> Value {
    net.reshape(x, &[-1])
}

/// An input that is reshaped to `sizes`.
fn input(net: &mut Net, sizes: &[usize]) -> Value {
    let x = net.input(&[sizes.iter().product()]);
    net.reshape(x, &signed(sizes))
}

fn shuffled<T: Copy>(net: &mut Net, mut items: Vec<T>) -> Vec<T> {
    for at in 1..items.len() {
        items.swap(at, net.pick(&Vec::from_iter(0..=at)));
    }
    items
}

/// Sizes that broadcast to `sizes`.
fn thinned(net: &mut Net, sizes: &[usize]) -> Vec<usize> {
    let dropped = net.pick(&[0, 0, 1, 2]).min(sizes.len());
    sizes[dropped..].iter().map(|&size| net.pick(&[1, size])).collect()
}

fn any_step(net: &mut Net, x: Value) -> Value {
    let sizes = net.sizes(x);
    let axes = Vec::from_iter(0..sizes.len() as i64);
    let axis = net.pick(&axes);
    let may_grow = sizes.iter().product::<usize>() < 200;
    match net.pick(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]) {
        0 => {
            let regrouped = shuffled(net, signed(&sizes));
            net.reshape(x, &regrouped)
        }
        1 => {
            let chosen = Vec::from_iter(axes.into_iter().filter(|_| net.pick(&[true, false])));
            net.mean(x, &chosen, true)
        }
        2 => {
            let other = thinned(net, &sizes);
            net.by(tfl::Mul::of, x, &other)
        }
        3 => {
            let wider =
                Vec::from_iter(sizes.iter().map(|&size| size.max(1 + usize::from(may_grow))));
            let other = thinned(net, &wider);
            let other = input(net, &other);
            net.op(tfl::Sub::of(other, x))
        }
        4 => {
            let begin = Vec::from_iter(sizes.iter().map(|&size| net.pick(&[0, size as i64 / 2])));
            let begin = net.ints(&begin);
            let size = net.ints(&vec![-1; sizes.len()]);
            net.op(tfl::Slice { input: x, begin, size })
        }
        5 if may_grow => {
            let amounts = axes.iter().map(|_| net.pick(&[[0, 0], [1, 0], [0, 1]]));
            let amounts = Vec::from_iter(amounts);
            let padding = net.pairs(&amounts);
            net.op(tfl::Pad { input: x, padding })
        }
        6 if may_grow => {
            let counts = Vec::from_iter(axes.iter().map(|_| net.pick(&[1, 2])));
            let multiples = net.ints(&counts);
            net.op(tfl::Tile { input: x, multiples })
        }
        7 => {
            let values = vec![net.op(tfl::Softmax { input: x, beta: 0.5 }), x];
            net.op(tfl::Concatenation { values, axis: axis as i32, activation: Activation::None })
        }
        8 => {
            let indices = net.ints(&[sizes[axis as usize] as i64 - 1, 0]);
            net.op(tfl::Gather { params: x, indices, axis: axis as i32, batch_dims: 0 })
        }
        _ => {
            let order = shuffled(net, axes);
            net.transpose(x, &order)
        }
    }
}

proptest! {
    #[test]
    fn any_transpose_fits(seed: [u8; 32], sizes in prop::collection::vec(1..4_usize, 5..9)) {
        let mut net = Net::new(seed);
        let x = input(&mut net, &sizes);
        let order = shuffled(&mut net, (0..sizes.len() as i64).collect());
        let y = net.transpose(x, &order);
        let y = flat(&mut net, y);
        net.change(&[y], |ir| {
            fit(ir);
            assert!(ops(ir, "main").matches("transpose").count() <= sizes.len() - 3, "{ir}");
        });
    }

    #[test]
    fn any_chain_fits(seed: [u8; 32], sizes in prop::collection::vec(1..4_usize, 1..8)) {
        let mut net = Net::new(seed);
        let x = input(&mut net, &sizes);
        let y = (0..3).fold(x, |x, _| any_step(&mut net, x));
        let y = flat(&mut net, y);
        net.change(&[y], fit);
    }

    #[test]
    fn any_matrix_product_fits(
        seed: [u8; 32],
        batch in prop::collection::vec(1..3_usize, 0..4),
        [adj_x, adj_y]: [bool; 2],
        constant in 0..3,
    ) {
        let mut net = Net::new(seed);
        let mut factor = |side, mut matrix: [usize; 2], swaps: bool| {
            matrix.rotate_left(swaps.into());
            let sizes = [&thinned(&mut net, &batch)[..], &matrix].concat();
            if side == constant { net.weights(&sizes) } else { input(&mut net, &sizes) }
        };
        let x = factor(0, [2, 3], adj_x);
        let y = factor(1, [3, 4], adj_y);
        let product = net.op(tfl::BatchMatMul { x, y, adj_x, adj_y });
        let product = flat(&mut net, product);
        net.change(&[product], fit);
    }
}

/// `@main`, which applies `body` to `%x` and returns `%y`.
fn program(x: &str, body: &str, y: &str) -> String {
    format!("func.func @main(%x: {x}) -> {y} {{\n{body}\nreturn %y : {y}\n}}")
}

/// The ops that `source` becomes. Its results must stay the same to the bit.
fn fitted(source: &str) -> String {
    let mut ir = parse(source);
    assert_ne!(Target::Gpu.unsupported_ops(&ir), []);
    fit(&mut ir);
    assert_eq!(results(&ir, "main"), results(&parse(source), "main"), "{ir}");
    ops(&ir, "main")
}

/// The unsupported ops of `source`, which fitting must leave as it is.
fn left_alone(source: &str) -> Vec<String> {
    let mut ir = parse(source);
    for_target(Target::Gpu, &[&UNPACK, &FIT_GPU], &mut ir);
    assert_eq!(ir.to_string(), parse(source).to_string());
    Target::Gpu.unsupported_ops(&ir).iter().map(ToString::to_string).collect()
}

fn shuffle(element: &str) -> String {
    let [image, groups, swapped] =
        ["2x2x2x6", "2x2x2x2x3", "2x2x2x3x2"].map(|sizes| format!("tensor<{sizes}x{element}>"));
    let body = format!(
        r#"%split = arith.constant dense<[2, 2, 2, 2, 3]> : tensor<5xi32>
        %order = arith.constant dense<[0, 1, 2, 4, 3]> : tensor<5xi32>
        %whole = arith.constant dense<[2, 2, 2, 6]> : tensor<4xi32>
        %a = "tfl.reshape"(%x, %split) : ({image}, tensor<5xi32>) -> {groups}
        %b = "tfl.transpose"(%a, %order) : ({groups}, tensor<5xi32>) -> {swapped}
        %y = "tfl.reshape"(%b, %whole) : ({swapped}, tensor<4xi32>) -> {image}"#
    );
    program(&image, &body, &image)
}

fn leaky_relu(ty: &str, alpha: &str) -> String {
    let body = format!(r#"%y = "tfl.leaky_relu"(%x) {{alpha = {alpha} : f32}} : ({ty}) -> {ty}"#);
    program(ty, &body, ty)
}

#[test]
fn a_channel_shuffle_is_one_transpose_also_when_quantized() {
    for element in ["f32", "!quant.uniform<i8:f32, 0.5:3>"] {
        assert_eq!(fitted(&shuffle(element)), "reshape transpose reshape");
    }
}

#[test]
fn types_that_the_delegate_lacks_are_reported_for_each_op() {
    for element in ["i64", "!quant.uniform<i16:f32, 0.5>"] {
        let errors = left_alone(&shuffle(element));
        assert_eq!(errors.len(), 3);
        assert!(errors.iter().all(|error| error.contains("computes no tensors of")), "{errors:?}");
    }
}

#[test]
fn only_a_steep_leaky_relu_is_spelled_out() {
    assert!(left_alone(&leaky_relu("!f", "0.5")).is_empty());
    assert!(!fitted(&leaky_relu("!f", "2.0")).contains("leaky_relu"));
    // Its definition is in floats.
    assert!(left_alone(&leaky_relu("!q", "2.0"))[0].contains("between 0 and 1"));
}

#[test]
fn an_unknown_size_is_reported_at_its_input() {
    let errors = left_alone(&leaky_relu("tensor<?x2xf32>", "2.0"));
    assert!(errors.len() == 1 && errors[0].contains("`input_shapes`"), "{errors:?}");
}

#[test]
fn an_interface_of_five_axes_stays_and_is_reported() {
    let mut ir = parse(&leaky_relu("tensor<2x2x2x2x2xf32>", "0.5"));
    for_target(Target::Gpu, &[&UNPACK, &FIT_GPU], &mut ir);
    let errors = Target::Gpu.unsupported_ops(&ir);
    assert!(
        errors.len() == 2 && errors.iter().all(|error| error.message.contains("5 axes")),
        "{ir}"
    );
}

#[test]
fn a_split_that_is_joined_again_becomes_slices() {
    let body = r#"%axis = arith.constant dense<0> : tensor<i32>
        %p:2 = "tfl.split"(%axis, %x) {num_splits = 2 : i32} : (tensor<i32>, !f) -> (tensor<1x2xf32>, tensor<1x2xf32>)
        %y = "tfl.concatenation"(%p#1, %p#0) {axis = 0 : i32, fused_activation_function = "NONE"}
            : (tensor<1x2xf32>, tensor<1x2xf32>) -> !f"#;
    assert_eq!(fitted(&program("!f", body, "!f")).matches("slice").count(), 2);
}

#[test]
fn an_op_that_its_definition_would_bring_back_is_reported() {
    let body = r#"%big = arith.constant dense<33554433> : tensor<i32>
        %y = "tfl.maximum"(%x, %big) : (tensor<2xi32>, tensor<i32>) -> tensor<2xi32>"#;
    let errors = left_alone(&program("tensor<2xi32>", body, "tensor<2xi32>"));
    assert!(errors.len() == 1 && errors[0].contains("large integer"), "{errors:?}");
}

/// Returns `%a = first(%x, tanh(%x))` and a sum of it.
fn summed_output(first: &str) -> String {
    format!(
        r#"func.func @main(%x: !f) -> (!f, tensor<2xf32>) {{
            %axis = arith.constant dense<1> : tensor<1xi32>
            %t = "tfl.tanh"(%x) : (!f) -> !f
            %a = tfl.{first} %x, %t {{fused_activation_function = "NONE"}} : !f
            %s = "tfl.sum"(%a, %axis) {{keep_dims = false}} : (!f, tensor<1xi32>) -> tensor<2xf32>
            return %a, %s : !f, tensor<2xf32>
        }}"#
    )
}

#[test]
fn an_output_that_would_be_fused_away_is_reported_and_copied() {
    let mut ir = parse(&summed_output("add"));
    let errors = Target::Gpu.unsupported_ops(&ir);
    assert!(errors.len() == 1 && errors[0].message.contains("fuse away"), "{errors:?}");
    for _ in 0..2 {
        for_target(Target::Gpu, &[&UNPACK, &FIT_GPU], &mut ir);
        for_target(Target::Gpu, &[&FINISH], &mut ir);
        assert_eq!(ops(&ir, "main"), "tanh add sum reshape");
        assert_eq!(Target::Gpu.unsupported_ops(&ir), []);
    }
    assert!(left_alone(&summed_output("sub")).is_empty());
}
