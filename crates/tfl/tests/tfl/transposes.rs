//! Changing layouts keeps the interpreter's results, and never adds a transpose.

use proptest::prelude::*;
use tensorkiln_ir::Value;
use tensorkiln_ir::tensor::DType::{F32, I32};
use tensorkiln_ir::tensor::Mirror;
use tensorkiln_tfl::*;

use crate::net::Net;

const TO_NCHW: [i64; 4] = [0, 3, 1, 2];
const TO_NHWC: [i64; 4] = [0, 2, 3, 1];

fn signed(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

fn shuffled(net: &mut Net, x: Value) -> Value {
    let mut axes = Vec::from_iter(0..net.sizes(x).len() as i64);
    for last in 1..axes.len() {
        let other = net.pick(&Vec::from_iter(0..=last));
        axes.swap(last, other);
    }
    net.transpose(x, &axes)
}

fn strided_slice(net: &mut Net, input: Value) -> Value {
    let count = net.pick(&Vec::from_iter(1..=net.sizes(input).len()));
    let mut mask = || net.pick(&Vec::from_iter(0..1 << count));
    let begin_mask = mask();
    let end_mask = mask();
    let shrinking = mask() & mask();
    let ellipsis_mask = net.pick(&[0, 0, 1, 1 << (count - 1)]);
    let shrink_axis_mask = shrinking & !ellipsis_mask & !begin_mask & !end_mask;
    let mut list = |choices: &[i64]| {
        let entries = Vec::from_iter((0..count).map(|_| net.pick(choices)));
        net.ints(&entries)
    };
    let begin = list(&[0, 0, -1]);
    let end = list(&[9]);
    let strides = list(&[1]);
    net.op(StridedSlice {
        input,
        begin,
        end,
        strides,
        begin_mask,
        end_mask,
        ellipsis_mask,
        new_axis_mask: 0,
        shrink_axis_mask,
        offset: false,
    })
}

const KINDS: usize = 22;

/// An op of the given kind that has an axis map. `other` has the shape of `input`.
fn mapped_op(net: &mut Net, kind: usize, input: Value, other: Value) -> Value {
    let sizes = net.sizes(input);
    let rank = sizes.len();
    let at = net.pick(&Vec::from_iter(0..sizes.len()));
    let axis = at as i64 - net.pick(&[0, rank as i64]);
    let only_at = |usual, special| {
        Vec::from_iter((0..rank).map(|axis| if axis == at { special } else { usual }))
    };
    match kind {
        0 => net.op(Tanh { x: input }),
        1 => net.op(Sub::of(input, other)),
        2 => {
            let spread = Vec::from_iter(sizes[at..].iter().map(|&size| net.pick(&[size, 1])));
            net.by(Mul::of, input, &spread)
        }
        3 => {
            let lower_rank = net.input(&sizes[rank - 1..]);
            net.op(Add::of(lower_rank, input))
        }
        4 => {
            let padding =
                net.pairs(&Vec::from_iter(only_at(0, 1).into_iter().map(|amount| [amount, 0])));
            net.op(Pad { input, padding })
        }
        5 => {
            let pad =
                net.pairs(&Vec::from_iter(only_at(0, 1).into_iter().map(|amount| [0, amount])));
            net.op(MirrorPad { input, pad, mode: MirrorMode(Mirror::Symmetric) })
        }
        6 => {
            let values = vec![input, other];
            let activation = Activation::None;
            net.op(Concatenation { values, axis: axis as i32, activation })
        }
        7 => net.op(Pack { values: vec![input, other], values_count: 2, axis: axis as i32 }),
        8 => {
            let keep_dims = net.pick(&[true, false]);
            net.mean(input, &[axis], keep_dims)
        }
        9 => {
            let axis = net.ints(&[axis]);
            net.op(Cumsum { input, axis, exclusive: false, reverse: true })
        }
        10 => {
            let axis = net.ints(&[axis]);
            net.op(ReverseV2 { input, axis })
        }
        11 => {
            let multiples = net.ints(&only_at(1, 2));
            net.op(Tile { input, multiples })
        }
        12 => {
            let indices = net.pairs(&[[sizes[at] as i64 - 1, 0]]);
            net.op(Gather { params: input, indices, axis: axis as i32, batch_dims: 0 })
        }
        13 => {
            let begin = net.ints(&only_at(0, sizes[at] as i64 / 2));
            let size = net.ints(&only_at(-1, 1));
            net.op(Slice { input, begin, size })
        }
        14 => strided_slice(net, input),
        15 => {
            let unpack = Unpack { input, num: sizes[at] as i32, axis: axis as i32 };
            net.last_result(unpack, sizes[at], F32)
        }
        16 => {
            let split_dim = net.ints(&[axis]);
            let num_splits = sizes[at] as i32;
            net.last_result(Split { split_dim, value: input, num_splits }, sizes[at], F32)
        }
        17 => {
            let condition = net.op(Less { lhs: input, rhs: other });
            let y = net.weights(&sizes[at..]);
            net.op(SelectV2 { condition, x: input, y })
        }
        18 => {
            let mut split = signed(&sizes);
            let factor = 2 - sizes[at] as i64 % 2;
            split.splice(at..=at, [factor, -1]);
            net.reshape(input, &split)
        }
        19 => {
            let shape = net.ints(&[&[2], &signed(&sizes)[..]].concat());
            net.op(BroadcastTo { input, shape })
        }
        20 => {
            let dim = net.ints(&[axis]);
            net.op(ExpandDims { input, dim })
        }
        _ => {
            let alpha = net.weights(&sizes[at..]);
            net.op(Prelu { input, alpha })
        }
    }
}

/// An op that only some layouts suit.
fn choosy_op(net: &mut Net, input: Value) -> Value {
    let sizes = net.sizes(input);
    let at = net.pick(&Vec::from_iter(0..sizes.len()));
    let depth: usize = sizes[at..].iter().product();
    let flat = [&signed(&sizes[..at])[..], &[depth as i64]].concat();
    match net.pick(&[0, 1, 2, 3]) {
        0 => net.op(Softmax { input, beta: 1.0 }),
        1 => net.reshape(input, &flat),
        2 => {
            let rows = net.reshape(input, &flat);
            let filter = net.weights(&[6, depth]);
            let dense = net.dense(rows, filter);
            let spread = net.reshape(dense, &[&flat[..at], &[2, 3]].concat());
            net.op(Tanh { x: spread })
        }
        _ => {
            let filter = net.weights(&[2, sizes[sizes.len() - 1]]);
            net.dense(input, filter)
        }
    }
}

fn random_graph(net: &mut Net) -> Vec<Value> {
    let sizes = Vec::from_iter((0..net.pick(&[2, 3, 4, 4])).map(|_| net.pick(&[1, 2, 2, 3, 4])));
    let mut values = vec![net.input(&sizes), net.input(&sizes)];
    for _ in 0..14 {
        let input = net.pick(&values[values.len().saturating_sub(3)..]);
        let mut alike = values.clone();
        alike.retain(|&value| net.sizes(value) == net.sizes(input));
        let other = net.pick(&alike);
        let kind = net.pick(&Vec::from_iter(0..KINDS));
        let value = match net.pick(&[0, 0, 1, 2, 2, 2]) {
            0 => shuffled(net, input),
            1 => choosy_op(net, input),
            _ => mapped_op(net, kind, input, other),
        };
        let sizes = net.sizes(value);
        if (1..=4).contains(&sizes.len()) && sizes.iter().product::<usize>() < 600 {
            values.push(value);
        }
    }
    vec![values[values.len() - 1], net.pick(&values), net.pick(&values)]
}

/// An image that was transposed to have its channels first: `[2, 4, 5, 6]`.
fn channels_first(net: &mut Net) -> Value {
    let image = net.input(&[2, 5, 6, 4]);
    net.transpose(image, &TO_NCHW)
}

fn flattened_into_dense(net: &mut Net, filter: Value) -> Value {
    let x = channels_first(net);
    let x = net.op(Tanh { x });
    let rows = net.reshape(x, &[2, 120]);
    net.dense(rows, filter)
}

fn product_of_transposed(net: &mut Net, side: usize, adj_x: bool) -> [Value; 1] {
    let mut operands = [net.input(&[2, 3, 3]), net.input(&[2, 3, 3])];
    operands[side] = net.transpose(operands[side], &[0, 2, 1]);
    [net.op(BatchMatMul { x: operands[0], y: operands[1], adj_x, adj_y: false })]
}

proptest! {
    #[test]
    fn random_graphs_get_no_worse(seed: [u8; 32], is_dynamic: bool) {
        let mut net = Net::new(seed);
        let outputs = random_graph(&mut net);
        if is_dynamic {
            net.forget_sizes();
        }
        let [before, after] = net.minimize_transposes(&outputs);
        prop_assert!(after <= before);
    }

    /// Whichever way round the op leaves its axes, the two transposes around it become one or none.
    #[test]
    fn transposes_meet_across_each_kind_of_op(seed: [u8; 32], first in 0..4_usize) {
        for kind in (first..KINDS).step_by(4) {
            let mut net = Net::new(seed);
            let cube = net.input(&[4, 5, 6]);
            let x = net.transpose(cube, &[2, 0, 1]);
            let other = net.op(Tanh { x });
            let y = mapped_op(&mut net, kind, x, other);
            let reversed = Vec::from_iter((0..net.sizes(y).len() as i64).rev());
            let output = net.transpose(y, &reversed);
            let [_, after] = net.minimize_transposes(&[output]);
            prop_assert!(after <= 1, "kind {kind}");
        }
    }
}

macro_rules! cases {
    ($($name:ident leaves $left:literal: |$net:ident| $body:expr;)*) => {$(
        #[test]
        fn $name() {
            let mut $net = Net::new([7; 32]);
            let outputs = $body;
            assert_eq!($net.minimize_transposes(&outputs)[1], $left);
        }
    )*};
}

cases! {
    squeeze_and_excite leaves 0: |net| {
        let x = channels_first(&mut net);
        let means = net.mean(x, &[2, 3], false);
        let filter = net.weights(&[4, 4]);
        let gate = net.dense(means, filter);
        let gate = net.reshape(gate, &[2, 4, 1, 1]);
        let y = net.op(Mul::of(x, gate));
        [net.transpose(y, &TO_NHWC)]
    };
    channel_shuffle leaves 1: |net| {
        let x = channels_first(&mut net);
        let groups = net.reshape(x, &[2, 2, 2, 5, 6]);
        let swapped = net.transpose(groups, &[0, 2, 1, 3, 4]);
        let y = net.reshape(swapped, &[2, 4, 5, 6]);
        [net.transpose(y, &TO_NHWC)]
    };
    reshape_that_mixes_channels_with_rows leaves 2: |net| {
        let x = channels_first(&mut net);
        let y = net.reshape(x, &[2, 5, 4, 6]);
        [net.transpose(y, &TO_NHWC)]
    };
    softmax_whose_axis_would_move leaves 2: |net| {
        let input = channels_first(&mut net);
        let y = net.op(Softmax { input, beta: 1.0 });
        [net.transpose(y, &TO_NHWC)]
    };
    softmax_whose_axis_stays leaves 0: |net| {
        let x = net.input(&[2, 3, 4]);
        let input = net.transpose(x, &[1, 0, 2]);
        let y = net.op(Softmax { input, beta: 1.0 });
        [net.transpose(y, &[1, 0, 2])]
    };
    reversal_of_axes_that_would_part leaves 2: |net| {
        let input = channels_first(&mut net);
        let axis = net.ints(&[1, 2]);
        let y = net.op(ReverseV2 { input, axis });
        [net.transpose(y, &TO_NHWC)]
    };
    flattening_before_dense_layer leaves 0: |net| {
        let filter = net.weights(&[3, 120]);
        [flattened_into_dense(&mut net, filter)]
    };
    flattening_before_shared_filter leaves 1: |net| {
        let filter = net.weights(&[40, 120]);
        let rows = net.input(&[1, 120]);
        [flattened_into_dense(&mut net, filter), net.dense(rows, filter)]
    };
    flattening_that_moves_the_batch leaves 1: |net| {
        let x = net.input(&[2, 3, 4]);
        let filter = net.weights(&[5, 8]);
        let x = net.transpose(x, &[1, 0, 2]);
        let rows = net.reshape(x, &[3, 8]);
        [net.dense(rows, filter)]
    };
    unflattening_after_dense_layer leaves 0: |net| {
        let x = net.input(&[2, 3]);
        let filter = net.weights(&[24, 3]);
        let dense = net.dense(x, filter);
        let dense = net.by(Add::of, dense, &[24]);
        let x = net.reshape(dense, &[2, 2, 3, 4]);
        let y = net.op(Tanh { x });
        [net.transpose(y, &TO_NHWC)]
    };
    large_shared_constant leaves 2: |net| {
        let x = net.input(&[70, 80]);
        let table = net.weights(&[80, 70]);
        let x = net.transpose(x, &[1, 0]);
        let y = net.op(Add::of(x, table));
        let other = net.input(&[80, 70]);
        [net.transpose(y, &[1, 0]), net.op(Mul::of(other, table))]
    };
    batch_axes_of_a_product leaves 0: |net| {
        let [x, y] = [[2, 3, 4, 5], [2, 3, 5, 2]].map(|sizes| {
            let factor = net.input(&sizes);
            net.transpose(factor, &[1, 0, 2, 3])
        });
        let product = net.op(BatchMatMul { x, y, adj_x: false, adj_y: false });
        [net.transpose(product, &[1, 0, 2, 3])]
    };
    indices_of_an_embedding leaves 0: |net| {
        let scores = net.input(&[2, 3, 4]);
        let dim = net.ints(&[2]);
        let input = net.transpose(scores, &[1, 0, 2]);
        let indices = net.last_result(ArgMax { input, dim }, 1, I32);
        let params = net.weights(&[4, 5]);
        let rows = net.op(Gather { params, indices, axis: 0, batch_dims: 0 });
        [net.transpose(rows, &[1, 0, 2])]
    };
    right_factor leaves 0: |net| product_of_transposed(&mut net, 1, false);
    left_factor leaves 1: |net| product_of_transposed(&mut net, 0, false);
    left_factor_that_is_adjoint leaves 0: |net| product_of_transposed(&mut net, 0, true);
}
