//! Each fusion keeps the interpreter's result. A case says how many ops must go, so one with 0
//! shows where a rule must not fire.

use proptest::prelude::*;
use tensorkiln_ir::Value;
use tensorkiln_ir::pass::Pass;
use tensorkiln_ir::tensor::Mirror;
use tensorkiln_tfl::Padding::{Same, Valid};
use tensorkiln_tfl::*;

use crate::net::{Net, cases};

static PASSES: &[&Pass] = &[&passes::OPTIMIZE, &passes::RUNTIME_VERIFY];

fn layer_on_image(net: &mut Net) -> Value {
    let x = net.image();
    net.layer(x)
}

fn maximum(lhs: Value, rhs: Value) -> Maximum {
    Maximum { lhs, rhs }
}

fn minimum(lhs: Value, rhs: Value) -> Minimum {
    Minimum { lhs, rhs }
}

fn per_channel(net: &mut Net) -> &'static [usize] {
    net.pick(&[&[][..], &[1], &[3], &[1, 1, 3]])
}

fn scaled_layer(net: &mut Net, factors: &[f32]) -> [Value; 1] {
    let x = net.image();
    let factors = net.floats(factors);
    let scaled = net.op(Mul::of(x, factors));
    [net.layer(scaled)]
}

fn padded_conv(net: &mut Net, amounts: [i64; 2], padding: Padding, stride: i32) -> [Value; 1] {
    let x = net.image();
    let padded = net.pad(x, amounts);
    [net.conv(padded, padding, stride)]
}

fn clamped(net: &mut Net, low: f64, high: f64) -> [Value; 1] {
    let y = layer_on_image(net);
    let capped = net.with(minimum, y, high);
    [net.with(maximum, capped, low)]
}

fn rows_written(net: &mut Net, order: [i64; 3]) -> [Value; 1] {
    let start = net.input(&[3, 4]);
    [order.into_iter().fold(start, |operand, row| {
        let update = net.input(&[1, 4]);
        let start_indices = net.ints(&[row, 0]);
        net.op(DynamicUpdateSlice { operand, update, start_indices })
    })]
}

fn through_batch(
    net: &mut Net,
    padded: [i64; 2],
    cropped: [i64; 2],
    padding: Padding,
) -> [Value; 1] {
    let input = net.image();
    let block_shape = net.ints(&[2, 2]);
    let paddings = net.pairs(&[padded; 2]);
    let crops = net.pairs(&[cropped; 2]);
    let scattered = net.op(SpaceToBatchNd { input, block_shape, paddings });
    let input = net.conv(scattered, padding, 1);
    [net.op(BatchToSpaceNd { input, block_shape, crops })]
}

/// `x * relu6(x + shift) / divisor`, where the gate reads `gated`.
fn scaled_sum(net: &mut Net, factor: f64) -> [Value; 1] {
    let input = net.image();
    let axes = net.ints(&[1]);
    let sum = net.op(Sum { input, axes, keep_dims: false });
    [net.with(Mul::of, sum, factor)]
}

fn tiled_product(net: &mut Net, row: &[usize], times: &[i64], other: &[usize]) -> [Value; 1] {
    let input = net.input(row);
    let multiples = net.ints(times);
    let x = net.input(other);
    let tiled = net.op(Tile { input, multiples });
    [net.op(Mul::of(tiled, x))]
}

fn transposed_product(net: &mut Net, order: &[i64]) -> [Value; 1] {
    let x = net.input(&[3, 3, 3]);
    let y = net.input(&[3, 3, 3]);
    let x = net.transpose(x, order);
    let y = net.transpose(y, order);
    let adj_x = true;
    let adj_y = net.pick(&[true, false]);
    [net.op(BatchMatMul { x, y, adj_x, adj_y })]
}

fn dense_between_reshapes(net: &mut Net, restored: &[i64]) -> [Value; 1] {
    let x = net.image();
    let filter = net.weights(&[5, 3]);
    let rows = net.reshape(x, &[-1, 3]);
    let y = net.dense(rows, filter);
    [net.reshape(y, restored)]
}

fn scale_after_reshape(net: &mut Net, scale: &[usize]) -> [Value; 1] {
    let x = net.input(&[2, 5]);
    let filter = net.weights(&[6, 5]);
    let y = net.dense(x, filter);
    let heads = net.reshape(y, &[2, 2, 3]);
    [net.by(Mul::of, heads, scale)]
}

cases! {
    batch_norm_and_activation removes 5: |net| {
        let mut y = layer_on_image(&mut net);
        let sizes = per_channel(&mut net);
        y = net.by(Sub::of, y, sizes);
        y = net.with(Div::of, y, 3.0);
        y = net.by(|x, weights| Mul::of(weights, x), y, sizes);
        y = net.by(|x, weights| Add::of(weights, x), y, sizes);
        [net.op(Relu6 { x: y })]
    };
    shift_that_varies_by_pixel removes 0: |net| {
        let y = layer_on_image(&mut net);
        [net.by(Add::of, y, &[6, 1])]
    };
    scale_that_adds_an_axis removes 0: |net| {
        let y = layer_on_image(&mut net);
        [net.by(Mul::of, y, &[1, 1, 1, 1, 3])]
    };
    infinite_scale removes 0: |net| {
        let y = layer_on_image(&mut net);
        [net.with(Mul::of, y, f64::INFINITY)]
    };
    constant_minus_layer removes 0: |net| {
        let y = layer_on_image(&mut net);
        [net.by(|x, weights| Sub::of(weights, x), y, &[3])]
    };
    shift_after_activation removes 1: |net| {
        let y = layer_on_image(&mut net);
        let rectified = net.op(Relu { x: y });
        [net.by(Add::of, rectified, &[3])]
    };
    layer_with_other_users removes 0: |net| {
        let y = layer_on_image(&mut net);
        [net.op(Relu { x: y }), net.by(Add::of, y, &[3]), net.by(Mul::of, y, &[3])]
    };
    large_shared_filter removes 0: |net| {
        let x = net.input(&[1, 64]);
        let filter = net.weights(&[64, 64]);
        let first = net.dense(x, filter);
        let second = net.dense(x, filter);
        [net.with(Mul::of, first, 2.0), second]
    };
    scale_per_head_and_channel removes 1: |net| scale_after_reshape(&mut net, &[2, 3]);
    scale_per_channel_of_each_head removes 1: |net| scale_after_reshape(&mut net, &[3]);
    scale_per_row removes 0: |net| scale_after_reshape(&mut net, &[2, 1, 1]);
    input_scale removes 1: |net| {
        let factors = net.pick(&[&[-3.0][..], &[0.5, -4.0, 2.0], &[0.0, 100.0, 300.0]]);
        scaled_layer(&mut net, factors)
    };
    input_scale_with_unlike_factors removes 0: |net| scaled_layer(&mut net, &[0.01, 1.0, 30.0]);
    input_scale_that_varies_by_pixel removes 0: |net| {
        let x = net.image();
        let scaled = net.by(Mul::of, x, &[6, 3]);
        [net.layer(scaled)]
    };
    input_shift removes 0: |net| {
        let x = net.image();
        let shifted = net.by(Add::of, x, &[3]);
        [net.layer(shifted)]
    };

    same_padding removes 1: |net| padded_conv(&mut net, [1, 1], Valid, 1);
    same_padding_with_stride removes 1: |net| padded_conv(&mut net, [0, 1], Valid, 2);
    padding_that_shifts_the_windows removes 0: |net| padded_conv(&mut net, [1, 1], Valid, 2);
    padding_that_adds_windows removes 0: |net| padded_conv(&mut net, [1, 2], Valid, 1);
    padding_on_top_of_same removes 0: |net| padded_conv(&mut net, [1, 1], Same, 1);
    mirror_padding removes 0: |net| {
        let input = net.image();
        let pad = net.pairs(&[[0, 0], [1, 1], [1, 1], [0, 0]]);
        let padded = net.op(MirrorPad { input, pad, mode: MirrorMode(Mirror::Reflect) });
        [net.conv(padded, Valid, 1)]
    };
    dilation removes 2: |net| through_batch(&mut net, [2, 4], [0, 2], Valid);
    dilation_with_other_padding removes 1: |net| through_batch(&mut net, [1, 3], [0, 1], Valid);
    blocks_that_are_cropped_too_far removes 0: |net| through_batch(&mut net, [0, 2], [1, 0], Valid);
    blocks_that_are_padded_apart removes 0: |net| through_batch(&mut net, [0, 0], [0, 0], Same);

    clamp_to_relu6 removes 2: |net| clamped(&mut net, 0.0, 6.0);
    clamp_to_unit_range removes 2: |net| clamped(&mut net, -1.0, 1.0);
    clamp_to_another_range removes 0: |net| clamped(&mut net, 0.0, 5.0);
    clamp_that_broadcasts removes 0: |net| {
        let x = net.input(&[3]);
        let zeros = net.splat(0.0, &[2, 3]);
        [net.op(maximum(x, zeros))]
    };
    activation_after_reshape removes 1: |net| {
        let y = layer_on_image(&mut net);
        let flat = net.reshape(y, &[-1]);
        [net.op(Relu { x: flat })]
    };
    activation_after_concatenation removes 0: |net| {
        let values = vec![net.image(), net.image()];
        let joined = net.op(Concatenation { values, axis: 0, activation: Activation::None });
        [net.op(Relu { x: joined })]
    };
    activation_after_recurrent_cell removes 0: |net| {
        let x = net.input(&[3, 1, 2]);
        let none = net.no_value();
        let gates = [&[2, 2][..], &[2, 2], &[2]].map(|sizes| [(); 4].map(|()| net.weights(sizes)));
        let states = [(); 2].map(|()| net.state(&[1, 2]));
        let plain = UnidirectionalSequenceLstm::plain(x, gates, states, none);
        let x = net.op(UnidirectionalSequenceLstm { activation: Activation::Relu, ..plain });
        [net.op(Relu6 { x })]
    };

    neutral_constants removes 2: |net| {
        let x = net.image();
        let same = net.with(Add::of, x, 0.0);
        [net.with(Mul::of, same, 1.0)]
    };
    neutral_constant_that_broadcasts removes 0: |net| {
        let x = net.input(&[3]);
        let ones = net.splat(1.0, &[2, 3]);
        [net.op(Mul::of(x, ones))]
    };
    two_factors removes 1: |net| {
        let x = net.image();
        let once = net.by(Mul::of, x, &[3]);
        [net.with(Mul::of, once, 0.3)]
    };
    factors_whose_product_underflows removes 0: |net| {
        let x = net.image();
        let once = net.with(Mul::of, x, 1e-30);
        [net.with(Mul::of, once, 1e-30)]
    };
    squared_difference removes 1: |net| {
        let x = net.image();
        let y = net.input(&[3]);
        let difference = net.op(Sub::of(x, y));
        [net.op(Square { x: difference })]
    };
    squared_difference_of_five_axes removes -3: |net| {
        let lhs = net.input(&[2, 3, 4, 2, 3]);
        let rhs = net.input(&[2, 1, 1, 2, 1]);
        [net.op(SquaredDifference { lhs, rhs })]
    };
    tile_that_broadcasting_does removes 1: |net| tiled_product(&mut net, &[1, 4], &[5, 1], &[5, 1]);
    tile_that_sets_the_size removes 0: |net| tiled_product(&mut net, &[1, 4], &[5, 1], &[1, 4]);
    tile_of_several_rows removes 0: |net| tiled_product(&mut net, &[2, 4], &[3, 1], &[6, 1]);
    large_splat removes -1: |net| [net.splat(2.5, &[200, 200])];

    reshapes_there_and_back removes 2: |net| {
        let x = net.image();
        let flat = net.reshape(x, &[-1]);
        [net.reshape(flat, &[2, 6, -1, 3])]
    };
    two_transposes removes 1: |net| {
        let x = net.input(&[2, 3, 4]);
        let once = net.transpose(x, &[1, 0, 2]);
        [net.transpose(once, &[0, 2, 1])]
    };
    transpose_of_a_unit_axis removes 1: |net| {
        let x = net.input(&[2, 1, 4]);
        let moved = net.transpose(x, &[1, 0, 2]);
        [net.reshape(moved, &[8])]
    };
    transpose_of_equal_axes removes 0: |net| {
        let x = net.input(&[3, 3]);
        [net.transpose(x, &[1, 0])]
    };
    transposed_matrices removes 2: |net| transposed_product(&mut net, &[0, 2, 1]);
    transposed_batch removes 0: |net| transposed_product(&mut net, &[1, 0, 2]);
    reshape_that_keeps_dims removes 1: |net| {
        let x = net.image();
        let mean = net.mean(x, &[1, 2], false);
        [net.reshape(mean, &[2, 1, 1, 3])]
    };
    reshape_to_other_dims removes 0: |net| {
        let x = net.image();
        let mean = net.mean(x, &[1, 2], false);
        [net.reshape(mean, &[2, 3, 1, 1])]
    };
    sum_scaled_to_mean removes 1: |net| scaled_sum(&mut net, 1.0 / 6.0);
    sum_scaled_otherwise removes 0: |net| scaled_sum(&mut net, 1.0 / 3.0);
    rows_flattened_and_restored removes 2: |net| dense_between_reshapes(&mut net, &[2, 6, 6, 5]);
    rows_written_in_order removes 2: |net| rows_written(&mut net, [0, 1, 2]);
    rows_written_backwards removes 2: |net| rows_written(&mut net, [2, 1, 0]);
    rows_with_a_gap removes 0: |net| rows_written(&mut net, [0, 2, 2]);
    rows_past_the_end removes 0: |net| rows_written(&mut net, [4, 3, 2]);
    rows_regrouped removes 1: |net| dense_between_reshapes(&mut net, &[6, 2, 6, 5]);
}

proptest! {
    /// Rules also meet in ways that no case above foresees.
    #[test]
    fn any_chain_keeps_its_results(seed: [u8; 32], length in 1..9) {
        let mut net = Net::new(seed);
        let mut values = vec![net.image()];
        for _ in 0..length {
            let x = values[values.len() - 1];
            let earlier = net.pick(&values);
            let sizes = net.pick(&[&[][..], &[3], &[6, 1], &[6, 6, 3]]);
            let bound = net.pick(&[-1.0, 0.0, 1.0, 6.0]);
            values.push(match net.pick(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]) {
                0 | 1 => net.layer(x),
                2 => net.by(Add::of, x, sizes),
                3 => net.by(Mul::of, x, sizes),
                4 => net.op(Sub::of(x, earlier)),
                5 => net.op(Relu { x }),
                6 => net.with(maximum, x, bound),
                7 => net.with(minimum, x, bound),
                8 => net.transpose(x, &[0, 2, 1, 3]),
                _ => net.reshape(x, &[-1, 6, 6, 3]),
            });
            prop_assert_eq!(net.sizes(values[values.len() - 1]), [2, 6, 6, 3]);
        }
        let outputs = [values[values.len() - 1], net.pick(&values)];
        prop_assert!(net.optimize(&outputs, PASSES) >= 0);
    }
}
