//! Lingvo's simple LSTM cells. They take the input, one matrix for all gates, the biases, a
//! projection, and perhaps the scales of a layer norm.

use tensorkiln_ir::Diagnostic;

use tensorkiln_ir::dialects::tensor::Cast;
use tensorkiln_ir::tensor::{Shape, Tensor};

use super::*;

/// Where the input, forget, cell and output gates are among the columns of the weights.
const GATES: [Option<usize>; 4] = [Some(1), Some(2), Some(0), Some(3)];
/// A cell whose input gate is the complement of its forget gate has none of its own.
const COUPLED_GATES: [Option<usize>; 4] = [None, Some(1), Some(0), Some(2)];

pub(super) fn lstm_cell(composite: &mut Composite, is_coupled: bool, is_normalized: bool) -> Fused {
    let Some(given) = composite.arguments.get(..4 + usize::from(is_normalized)) else {
        return Ok(None);
    };
    if given.iter().any(|&argument| dims(composite, argument).is_none()) {
        return Ok(None);
    }
    let input = given[0];
    let weights = given[1];
    let bias = given[2];
    let projection = given[3];
    let scales = given.get(4).copied();
    let gates = if is_coupled { COUPLED_GATES } else { GATES };
    let count = gates.iter().flatten().count();
    let matrix = |value| <[usize; 2]>::try_from(composite.rw.ty(value).shape()?.sizes()?).ok();
    let Some([rows, columns]) = matrix(weights) else {
        return Err(Diagnostic::dynamic("its weights are no matrix of known sizes").into());
    };
    require!(
        columns % count == 0,
        "the {columns} columns of its weights do not make {count} gates"
    );
    let is_vector = |value| dims(composite, value).is_some_and(|dims| dims.len() == 1);
    require!(is_vector(bias) && scales.is_none_or(is_vector), "its biases or scales are no vector");
    let projected = matrix(projection).map(|[_, outputs]| outputs);
    require!(
        projected.is_some() || dims(composite, projection).is_some_and(|dims| dims.len() != 2),
        "the sizes of its projection are not known"
    );
    let cells = columns / count;
    let outputs = projected.unwrap_or(columns / count);
    require!(
        outputs <= rows,
        "its weights have {rows} rows, which is less than its {outputs} outputs"
    );

    let weights = transposed(composite, weights)?;
    let projection = projected.map(|_| transposed(composite, projection)).transpose()?;
    let none = build::no_value(composite.rw);
    // The part of `whole` that each gate has. The ops are in the order of the parts.
    let per_gate = |composite: &mut Composite, whole, columns: Option<[usize; 2]>| {
        let part = |gate| {
            let spans: Vec<_> = [[gate * cells, cells]].into_iter().chain(columns).collect();
            slice(composite, whole, &spans)
        };
        let parts = (0..count).map(part).collect::<Result<Vec<_>, _>>()?;
        Ok::<_, Declined>(gates.map(|gate| gate.map_or(none, |at| parts[at])))
    };
    let direct = per_gate(composite, weights, Some([0, rows - outputs]))?;
    let recurrent = per_gate(composite, weights, Some([rows - outputs, outputs]))?;
    let biases = per_gate(composite, bias, None)?;
    let projection = match projection {
        Some(matrix) => {
            [slice(composite, matrix, &[[0, outputs], [0, cells]])?, zeros(composite, &[outputs])?]
        }
        None => [none; 2],
    };
    let states = [zeros(composite, &[1, outputs])?, zeros(composite, &[1, cells])?];
    let scales = scales.map_or(Ok([none; 4]), |scales| per_gate(composite, scales, None))?;

    let inputs =
        [&[input][..], &direct, &recurrent, &[none; 3], &biases, &projection, &states, &scales]
            .concat();
    let mut state = OpState::of(tfl::Lstm {
        inputs,
        activation: Activation::Tanh,
        cell_clip: CELL_CLIP,
        proj_clip: 0.0,
        asymmetric_quantize_inputs: None,
        regions: vec![composite.empty_region],
    });
    state.attrs.set("kernel_type", Attr::Opaque("#tfl<lstm_kernel_type_attr FULL>".into(), None));
    let element = composite.rw.ty(input).element();
    let lstm =
        composite.rw.add_state(state.returning(&[Type::tensor(Shape::of(&[1, outputs]), element)]));
    // With an unknown width, cells of any size can be stacked.
    let source = composite.rw.result(lstm);
    let open = Shape::new([Dim::ONE, Dim::UNKNOWN]);
    Ok(Some(vec![composite.rw.add_typed(Cast { source }, Type::tensor(open, element))]))
}

fn zeros(composite: &mut Composite, sizes: &[usize]) -> Result<Value, Declined> {
    Ok(composite.rw.add_constant(Tensor::scalar(DType::F32, 0.0).splat(sizes)?))
}

/// A start and a size per axis. A part that `input` is too short for is zeros.
fn slice(composite: &mut Composite, input: Value, spans: &[[usize; 2]]) -> Result<Value, Declined> {
    let sizes: Vec<usize> = spans.iter().map(|&[_, size]| size).collect();
    let ends = |(&[start, size], dim): (&[usize; 2], &Dim)| {
        dim.get().is_some_and(|end| end < start + size)
    };
    if spans.iter().zip(dims(composite, input).matched()?).any(ends) {
        return zeros(composite, &sizes);
    }
    let [begin, size] = [0, 1].map(|side| {
        composite.rw.add_constant(Tensor::vector(
            DType::I64,
            spans.iter().map(|span| span[side] as i64).collect(),
        ))
    });
    let ty = Type::tensor(Shape::of(&sizes), composite.rw.ty(input).element());
    Ok(composite.rw.add_typed(tf::Slice { input, begin, size }, ty))
}
