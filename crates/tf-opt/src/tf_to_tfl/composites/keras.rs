//! The LSTM function of Keras 2. It takes the sequence, two states, two matrices and the biases. It
//! gives the last output, all outputs, the two final states, and a number that names its device.

use tensorkiln_ir::Diagnostic;

use tensorkiln_ir::tensor::{Shape, Tensor};

use super::*;

const GATES: usize = 4;
/// The fused op gives only the first two results.
const OUTPUTS: usize = 2;
const RESULTS: usize = 5;

/// The functions of which some user takes more than the outputs.
pub(super) fn need_final_states(ir: &Ir, module: OpId) -> IndexSet<Symbol> {
    let takes_more = |&op: &OpId| {
        let results = ir.results(op);
        let is_call = ir.callee(op).is_some() && results.len() == RESULTS;
        !(ir.is::<Func>(op)
            || is_call && results[OUTPUTS..].iter().all(|&result| ir.is_unused(result)))
    };
    ir.walk(module).into_iter().filter(takes_more).flat_map(|op| ir.symbols_named_by(op)).collect()
}

/// If it `is_diagonal`, each cell sees only its own last output, and has one recurrent weight per gate.
pub(super) fn keras_lstm(composite: &mut Composite, is_diagonal: bool) -> Fused {
    // A seventh argument is a mask.
    let Some(&[mut input, output, cell, direct, recurrent, bias]) =
        composite.arguments.first_chunk().filter(|_| composite.arguments.len() != 7)
    else {
        return Ok(None);
    };
    let is_fixed = |&value: &Value| composite.rw.ty(value).shape().and_then(Shape::sizes).is_some();
    let is_static = composite.arguments[1..6].iter().all(is_fixed);
    let Some(sequence) = dims(composite, input).filter(|_| is_static) else {
        return Ok(None);
    };
    require!(composite.results.len() == RESULTS, "it needs {RESULTS} results");
    let time_major: bool = composite
        .attrs
        .get("tf.time_major")
        .ok_or_else(|| Diagnostic::invalid("it lacks 'tf.time_major'"))?;
    let (&[first, second, _], Some([_, _]), Some(&[units, _])) =
        (sequence, dims(composite, direct), dims(composite, recurrent))
    else {
        return Err(Diagnostic::invalid(
            "it needs a sequence of three axes, and matrices as weights",
        )
        .into());
    };
    let time = usize::from(!time_major);
    let element = composite.rw.ty(input).element();

    if composite.attrs.get("tf.go_backwards") == Some(true) {
        let axis = build::axes(composite.rw, &[time])?;
        input =
            composite.rw.add_typed(tf::ReverseV2 { tensor: input, axis }, composite.rw.ty(input));
    }
    let direct = transposed(composite, direct)?;
    let recurrent = transposed(composite, recurrent)?;
    let direct = split_gates(composite, direct)?;
    let mut recurrent = split_gates(composite, recurrent)?;
    for weights in recurrent.iter_mut().filter(|_| is_diagonal) {
        let shape = tf_constant(composite, Tensor::vector(DType::I32, vec![-1_i64]));
        *weights = composite.rw.add(tf::Reshape { tensor: *weights, shape })?;
    }
    let weights = [direct, recurrent, split_gates(composite, bias)?];
    let none = build::no_value(composite.rw);
    let plain = tfl::UnidirectionalSequenceLstm::plain(input, weights, [output, cell], none);
    let mut state =
        OpState::of(tfl::UnidirectionalSequenceLstm { cell_clip: CELL_CLIP, time_major, ..plain });
    state.attrs.set("diagonal_recurrent_tensors", is_diagonal);
    let lstm = composite
        .rw
        .add_state(state.returning(&[Type::tensor(Shape::new([first, second, units]), element)]));
    let outputs = composite.rw.result(lstm);

    let last = Type::tensor(Shape::new([if time_major { second } else { first }, units]), element);
    let mut results = vec![last_step(composite, outputs, time, last)?, outputs];
    for &unused in &composite.results[OUTPUTS..] {
        let value = Attr::Dense(Tensor::vector(DType::F32, vec![0.0]).into());
        results.push(composite.rw.add_typed(tf::Const { value }, unused));
    }
    Ok(Some(results))
}

fn tf_constant(composite: &mut Composite, tensor: Tensor) -> Value {
    let op = composite.rw.add_state((tf::DIALECT.constant)(tensor.into()));
    composite.rw.result(op)
}

fn split_gates(composite: &mut Composite, value: Value) -> Result<[Value; GATES], Declined> {
    let mut sizes = composite.rw.ty(value).shape().and_then(Shape::sizes).matched()?;
    require!(
        sizes.first().is_some_and(|rows| rows % GATES == 0),
        "{} does not hold {GATES} gates",
        composite.rw.ty(value)
    );
    sizes[0] /= GATES;
    let size_splits =
        tf_constant(composite, Tensor::vector(DType::I32, vec![sizes[0] as i64; GATES]));
    let split_dim = tf_constant(composite, Tensor::scalar(DType::I32, 0_i64));
    let part = Type::tensor(Shape::of(&sizes), composite.rw.ty(value).element());
    let split = composite.rw.add_state(
        OpState::of(tf::SplitV { value, size_splits, split_dim }).returning(&[part; GATES]),
    );
    Ok(std::array::from_fn(|gate| composite.rw.results(split)[gate]))
}

fn last_step(
    composite: &mut Composite,
    input: Value,
    time: usize,
    ty: Type,
) -> Result<Value, Declined> {
    let shrink_axis_mask = 1 << time;
    let whole_axes = 0b111 ^ (1 << time);
    let slice = tf::StridedSlice {
        input,
        begin: build::ints(composite.rw, (0..3).map(|axis| -i64::from(axis == time)))?,
        end: build::ints(composite.rw, [0; 3])?,
        strides: build::ints(composite.rw, [1; 3])?,
        begin_mask: whole_axes,
        end_mask: whole_axes,
        ellipsis_mask: 0,
        new_axis_mask: 0,
        shrink_axis_mask,
    };
    Ok(composite.rw.add_typed(slice, ty))
}
