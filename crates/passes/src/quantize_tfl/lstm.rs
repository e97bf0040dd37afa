//! The fused LSTM in integers: 8 bits outside, and 16 for its gates and its cell.

use tensorkiln_ir::dialects::quant::{Mapping, Storage, Uniform};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{At, Ir, OpId, OpState, Type, Use};
use tensorkiln_quantize::{Backend, Weights};
use tensorkiln_tfl::lstm_operands::*;

use super::LiteRt;
use super::prelude::*;

/// Peepholes and the projection.
const OTHER_WEIGHTS: [usize; 4] = [PEEPHOLES, PEEPHOLES + 1, PEEPHOLES + 2, PROJECTION];
const GATES: usize = 4;
/// The kernel's `tanh` takes a cell up to 64, but long before 32 it gives only ±1.
const MAX_CELL: usize = 32;

pub(super) fn weights(ir: &Ir, op: OpId) -> Vec<Weights> {
    let is_given =
        |at: &usize| ir.operands(op).get(*at).is_some_and(|&operand| !ir.ty(operand).is_none());
    let role = |operand| {
        let bias = (operand < RECURRENT_WEIGHTS).then(|| BIASES + operand - DIRECT_WEIGHTS);
        Weights { operand, axis: None, input: Some(0), bias, is_dense: false }
    };
    (DIRECT_WEIGHTS..RECURRENT_WEIGHTS + GATES)
        .chain(OTHER_WEIGHTS)
        .filter(is_given)
        .map(role)
        .collect()
}

/// Whether it has constant weights and biases for all gates, and nothing else.
pub(super) fn is_plain(ir: &Ir, op: OpId) -> bool {
    let fits = |(at, &operand): (usize, &Value)| match at {
        0 => true,
        OUTPUT_STATE | CELL_STATE => ir.producer::<tfl::State>(operand).is_some(),
        _ if at < RECURRENT_WEIGHTS + GATES || (BIASES..BIASES + GATES).contains(&at) => {
            ir.constant(operand).is_some()
        }
        _ => ir.ty(operand).is_none(),
    };
    let operands = ir.operands(op);
    operands.len() > CELL_STATE
        && operands.iter().enumerate().all(fits)
        && Activation::fused_in(ir, op) == Activation::Tanh
}

/// Stores all that is inside an LSTM whose input and result are integers.
pub(super) fn store_parameters(ir: &mut Ir, op: OpId) -> Option<()> {
    let lstm = ir.get::<tfl::UnidirectionalSequenceLstm>(op)?;
    let operands = ir.operands(op).to_vec();
    let input_scale = ir.ty(lstm.input).quantization()?.mapping().scale;
    let output = ir.ty(ir.result(op)).element();
    let symmetric = |storage, scale: f64| {
        Type::dialect(Uniform::new(storage, Mapping::symmetric(f64::from(scale as f32))))
    };
    let replace = |ir: &mut Ir, at: usize, state: OpState| {
        let added = ir.insert(At::Before(op), state.located(ir.value_location(operands[at])));
        ir.set_operand(Use::new(op, at), ir.result(added));
    };
    let store = |ir: &mut Ir, at: usize, element: Type| {
        let floats = ir.constant(operands[at])?.clone();
        let stored = element.quantize(floats.clone().into()).ok()?.tensor().ok()?.clone();
        replace(ir, at, LiteRt.constant(stored, Type::tensor(floats.shape(), element)));
        Some(())
    };
    let magnitude = |tensor: &Tensor| {
        tensor.to_vec::<f64>().into_iter().fold(1e-6, |most: f64, x| most.max(x.abs()))
    };
    for at in DIRECT_WEIGHTS..RECURRENT_WEIGHTS + GATES {
        let bias = (at < RECURRENT_WEIGHTS).then(|| BIASES + at - DIRECT_WEIGHTS);
        let for_bias = bias.and_then(|bias| ir.constant(operands[bias])).map_or(0.0, magnitude)
            / input_scale
            / f64::from(1 << 30);
        let scale = (magnitude(ir.constant(operands[at])?) / 127.0).max(for_bias);
        store(ir, at, symmetric(Storage { range: (-127, 127), ..Storage::full(8, true) }, scale))?;
        bias.map_or(Some(()), |bias| {
            store(ir, bias, symmetric(Storage::full(32, true), scale * input_scale))
        })?;
    }

    // A step changes the cell by less than 1, and its scale must be a power of two.
    let steps = ir.ty(lstm.input).shape()?.dims().ok()?.get(usize::from(!lstm.time_major))?.get();
    let reach = steps.unwrap_or(MAX_CELL).clamp(1, MAX_CELL).next_power_of_two();
    for (at, element) in [
        (OUTPUT_STATE, output),
        (CELL_STATE, symmetric(Storage::full(16, true), reach as f64 / 32768.0)),
    ] {
        replace(
            ir,
            at,
            OpState::of(tfl::State {}).returning(&[ir.ty(operands[at]).with_element(element)]),
        );
    }
    // Of its five inner tensors the kernel reads only the last, the output before a projection.
    let empty = |element: Type| Type::tensor(tensorkiln_ir::tensor::Shape::of(&[0]), element);
    let inner = [vec![empty(DType::F32.into()); GATES], vec![empty(output)]].concat();
    ir.attrs_mut(op).set(tfl::INTERMEDIATES, inner);
    Some(())
}
