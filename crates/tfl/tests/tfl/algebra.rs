//! Scales, shifts and reshapes move without changing the interpreter's result. A case that removes
//! 0 ops shows where a rule must not fire.

use proptest::prelude::*;
use tensorkiln_ir::pass::{Pass, Pipeline};
use tensorkiln_ir::{Value, transforms};
use tensorkiln_tfl::Padding::{Same, Valid};
use tensorkiln_tfl::*;

use crate::net::{Net, cases};

static PASSES: &[&Pass] =
    &[&passes::OPTIMIZE, &passes::FOLD_NORMALIZATION, &transforms::CSE, &passes::RUNTIME_VERIFY];

fn dense(net: &mut Net, x: Value) -> Value {
    let filter = net.weights(&[3, 3]);
    net.dense(x, filter)
}

fn shifted(net: &mut Net, shift: f64) -> Value {
    let x = net.image();
    net.with(Add::of, x, shift)
}

/// The last steps of a layer norm, which multiplies its gain into the factor of each row.
fn gain_and_offset(net: &mut Net) -> Value {
    let x = net.image();
    let per_row = net.input(&[2, 6, 6, 1]);
    let factor = net.by(Mul::of, per_row, &[3]);
    let scaled = net.op(Mul::of(x, factor));
    let offset = net.splat(0.5, &[3]);
    net.op(Add::of(scaled, offset))
}

fn scores(net: &mut Net, scale: &[usize], is_rectified: bool) -> [Value; 1] {
    let x = net.image();
    let y = net.input(&[2, 6, 3, 6]);
    let queries = dense(net, x);
    let queries = if is_rectified { net.op(Tanh { x: queries }) } else { queries };
    let x = net.transpose(queries, &[0, 2, 1, 3]);
    let product = net.op(BatchMatMul { x, y, adj_x: false, adj_y: false });
    [if scale.is_empty() {
        net.with(Mul::of, product, 0.3)
    } else {
        net.by(Mul::of, product, scale)
    }]
}

fn gated(net: &mut Net, factor: f64) -> [Value; 1] {
    let x = net.image();
    let gate = net.input(&[2, 1, 1, 3]);
    let gate = net.with(Mul::of, gate, factor);
    let product = net.op(Mul::of(x, gate));
    [net.layer(product)]
}

fn affine_then_scaled(net: &mut Net, shift: f64) -> [Value; 1] {
    let x = net.image();
    let scaled = net.with(Mul::of, x, 3.0);
    let moved = net.with(Add::of, scaled, shift);
    [net.with(Mul::of, moved, 0.7)]
}

fn shifted_softmax(net: &mut Net, shift: f64) -> [Value; 1] {
    let input = shifted(net, shift);
    [net.op(Softmax { input, beta: 1.0 })]
}

fn between_reshapes(net: &mut Net, sizes: &[i64], op: fn(&mut Net, Value) -> Value) -> [Value; 1] {
    let x = net.image();
    let flat = net.reshape(x, sizes);
    let y = op(net, flat);
    [net.reshape(y, &[2, 6, 6, 3])]
}

fn softmax(net: &mut Net, input: Value) -> Value {
    net.op(Softmax { input, beta: 1.0 })
}

fn regrouped_product(net: &mut Net, other: &[usize]) -> [Value; 1] {
    let x = net.input(&[2, 3, 4, 4]);
    let y = net.input(other);
    let x = net.reshape(x, &[6, 4, 4]);
    let y = net.reshape(y, &[6, 4, 4]);
    let product = net.op(BatchMatMul { x, y, adj_x: false, adj_y: true });
    [net.reshape(product, &[2, 3, 4, 4])]
}

fn slices(net: &mut Net, starts: [i64; 3]) -> [Value; 3] {
    let input = net.image();
    starts.map(|start| {
        let begin = net.ints(&[0, start, 0, 0]);
        let size = net.ints(&[2, 2, 6, 3]);
        net.op(Slice { input, begin, size })
    })
}

fn prelu_like(net: &mut Net, slopes: &[usize]) -> [Value; 1] {
    let x = net.image();
    let above = net.op(Relu { x });
    let negated = net.op(Neg { x });
    let below = net.op(Relu { x: negated });
    let sloped = net.by(Mul::of, below, slopes);
    [net.op(Add::of(above, sloped))]
}

/// Adds the halves of two images. Half `i` of the first meets half `partners[i]` of the second.
fn sums_of_halves(net: &mut Net, axes: [i64; 2], partners: [usize; 2]) -> Vec<Value> {
    let [left, right] = axes.map(|axis| {
        let value = net.input(&[2, 2, 2]);
        net.split(value, axis, 2)
    });
    (0..2).map(|at| net.op(Add::of(left[at], right[partners[at]]))).collect()
}

fn padded_between_reshapes(net: &mut Net, sizes: &[usize]) -> [Value; 1] {
    let x = net.input(sizes);
    let input = net.reshape(x, &[2, 6, 3]);
    let padding = net.pairs(&[[0, 0], [2, 0], [0, 0]]);
    let padded = net.op(Pad { input, padding });
    [net.reshape(padded, &[2, 1, 8, 3])]
}

/// Four query heads meet keys of `sizes`, which are broadcast to two groups of two.
fn grouped_scores(net: &mut Net, sizes: &[usize]) -> [Value; 1] {
    let x = net.input(&[4, 3, 5]);
    let input = net.input(sizes);
    let shape = net.ints(&[2, 2, 6, 5]);
    let repeated = net.op(BroadcastTo { input, shape });
    let y = net.reshape(repeated, &[4, 6, 5]);
    [net.op(BatchMatMul { x, y, adj_x: false, adj_y: true })]
}

#[test]
fn keys_are_not_repeated_for_neighbouring_heads() {
    for (sizes, is_repeated) in [([2, 1, 6, 5], false), ([1, 2, 6, 5], true), ([2, 1, 1, 5], true)]
    {
        let mut net = Net::new([0; 32]);
        let outputs = grouped_scores(&mut net, &sizes);
        net.change(&outputs, |ir| {
            Pipeline::of(PASSES).run(ir).unwrap();
            assert_eq!(ir.to_string().contains("broadcast_to"), is_repeated);
        });
    }
}

cases! {
    input_shift removes 1: |net| {
        let x = shifted(&mut net, -0.5);
        [net.conv(x, Valid, 1)]
    };
    input_shift_before_padding removes 0: |net| {
        let x = shifted(&mut net, -0.5);
        [net.conv(x, Same, 1)]
    };
    input_shift_that_would_cancel removes 0: |net| {
        let x = shifted(&mut net, -1e4);
        [dense(&mut net, x)]
    };
    input_shift_with_another_user removes 0: |net| {
        let x = shifted(&mut net, -0.5);
        [dense(&mut net, x), x]
    };
    gain_and_offset_before_two_layers removes 2: |net| {
        let normal = gain_and_offset(&mut net);
        [dense(&mut net, normal), dense(&mut net, normal)]
    };

    attention_scale removes 1: |net| scores(&mut net, &[], false);
    scale_per_key removes 0: |net| scores(&mut net, &[6], false);
    attention_scale_after_activation removes 0: |net| scores(&mut net, &[], true);
    scale_of_a_gate removes 1: |net| gated(&mut net, 1.0 / 6.0);
    scale_that_prevents_overflow removes 0: |net| gated(&mut net, 1e-20);
    factors_around_a_shift removes 1: |net| affine_then_scaled(&mut net, -1.0);
    factors_around_a_shift_that_rounds removes 0: |net| affine_then_scaled(&mut net, 8_388_608.0);
    shift_of_logits removes 1: |net| shifted_softmax(&mut net, 1e-9);
    shift_that_rounds_logits removes 0: |net| shifted_softmax(&mut net, -1e9);

    reshapes_around_activation removes 2: |net| between_reshapes(&mut net, &[-1], |net, x| net.op(Tanh { x }));
    reshapes_around_softmax removes 2: |net| between_reshapes(&mut net, &[-1, 3], softmax);
    softmax_of_other_rows removes 0: |net| between_reshapes(&mut net, &[-1, 6], softmax);
    reshapes_around_bias removes 2: |net| between_reshapes(&mut net, &[-1, 3], |net, x| net.by(Add::of, x, &[1, 3]));
    bias_of_other_rows removes 0: |net| between_reshapes(&mut net, &[-1, 6], |net, x| net.by(Add::of, x, &[6]));
    reshapes_around_product removes 3: |net| regrouped_product(&mut net, &[2, 3, 4, 4]);
    product_of_other_groups removes 0: |net| regrouped_product(&mut net, &[3, 2, 4, 4]);

    equal_parts removes 2: |net| slices(&mut net, [4, 0, 2]);
    overlapping_parts removes 0: |net| slices(&mut net, [0, 1, 4]);
    sums_of_parts removes 2: |net| sums_of_halves(&mut net, [1, 1], [0, 1]);
    sums_of_swapped_parts removes 0: |net| sums_of_halves(&mut net, [1, 1], [1, 0]);
    sums_of_parts_along_different_axes removes 0: |net| sums_of_halves(&mut net, [1, 2], [0, 1]);
    padding_between_reshapes removes 2: |net| padded_between_reshapes(&mut net, &[2, 1, 6, 3]);
    padding_of_merged_axes removes 0: |net| padded_between_reshapes(&mut net, &[2, 2, 3, 3]);
    two_paddings removes 1: |net| {
        let x = net.image();
        let once = net.pad(x, [1, 0]);
        [net.pad(once, [2, 3])]
    };
    prelu removes 4: |net| prelu_like(&mut net, &[1, 1, 3]);
    slopes_that_vary_by_pixel removes 0: |net| prelu_like(&mut net, &[6, 6, 3]);
}

#[test]
fn an_offset_folds_into_a_filter_of_several_slabs() {
    let mut net = Net::new([1; 32]);
    let x = net.input(&[2, 400]);
    let offset = net.floats(&Vec::from_iter((0..400).map(|at| (at % 7) as f32 / 32.0)));
    let shifted = net.op(Add::of(x, offset));
    let filter = net.weights(&[400, 400]);
    let output = net.dense(shifted, filter);
    assert_eq!(net.optimize(&[output], PASSES), 1);
}
