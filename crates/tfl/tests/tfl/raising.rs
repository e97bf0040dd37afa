//! `nn-raise` knows no `tfl` op, and finds its idioms among them all the same. A case that removes 0 ops shows
//! where it must not.

use proptest::prelude::*;
use tensorkiln_ir::Value;
use tensorkiln_ir::pass::Pass;
use tensorkiln_tfl::*;

use crate::net::{Net, cases};

static PASSES: &[&Pass] = &[&tensorkiln_nn::RAISE];

fn swish_like(net: &mut Net, x: Value, gated: Value, shift: f64, divisor: f64) -> [Value; 1] {
    let shifted = net.with(Add::of, gated, shift);
    let gate = net.op(Relu6 { x: shifted });
    let product = net.op(Mul::of(x, gate));
    [net.with(Div::of, product, divisor)]
}

fn softmax_like(net: &mut Net, axes: [i64; 2]) -> [Value; 1] {
    let x = net.image();
    let [shifted_along, summed_along] = axes.map(|axis| net.ints(&[axis]));
    let max = net.op(ReduceMax { input: x, axes: shifted_along, keep_dims: true });
    let shifted = net.op(Sub::of(x, max));
    let exp = net.op(Exp { x: shifted });
    let sum = net.op(Sum { input: exp, axes: summed_along, keep_dims: true });
    [net.op(Div::of(exp, sum))]
}

fn logistic_like(net: &mut Net, offset: f64) -> [Value; 1] {
    let x = net.image();
    let one = net.splat(1.0, &[]);
    let negated = net.op(Neg { x });
    let exp = net.op(Exp { x: negated });
    let sum = net.with(Add::of, exp, offset);
    [net.op(Div::of(one, sum))]
}

fn gelu_like(net: &mut Net, cubic: f64) -> [Value; 1] {
    let x = net.image();
    let square = net.op(Mul::of(x, x));
    let scaled = net.with(Mul::of, square, cubic * 0.797_884_56);
    let factor = net.with(Add::of, scaled, 0.797_884_56);
    let argument = net.op(Mul::of(x, factor));
    let tanh = net.op(Tanh { x: argument });
    let gate = net.with(Add::of, tanh, 1.0);
    let half = net.with(Mul::of, x, 0.5);
    [net.op(Mul::of(half, gate))]
}

cases! {
    hard_swish removes 4: |net| {
        let x = net.image();
        swish_like(&mut net, x, x, 3.0, 6.0)
    };
    // In these three, only the relu6 fuses into the sum.
    swish_with_another_divisor removes 0: |net| {
        let x = net.image();
        swish_like(&mut net, x, x, 3.0, 5.0)
    };
    swish_with_another_shift removes 0: |net| {
        let x = net.image();
        swish_like(&mut net, x, x, 2.0, 6.0)
    };
    swish_gated_by_another_value removes 0: |net| {
        let x = net.image();
        let other = net.image();
        swish_like(&mut net, x, other, 3.0, 6.0)
    };
    gelu removes 8: |net| gelu_like(&mut net, 0.044715);
    gelu_with_another_coefficient removes 0: |net| gelu_like(&mut net, 0.045);
    softmax removes 5: |net| softmax_like(&mut net, [3, 3]);
    softmax_shifted_along_other_axis removes 0: |net| softmax_like(&mut net, [2, 3]);
    logistic removes 4: |net| logistic_like(&mut net, 1.0);
    logistic_with_other_offset removes 0: |net| logistic_like(&mut net, 2.0);
}
