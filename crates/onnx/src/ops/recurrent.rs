//! Recurrent layers. Their definitions give only types: [`LOWER_RECURRENT`](crate::passes::LOWER_RECURRENT) makes
//! loops of them.

use tensorkiln_ir::tensor::Shape;

use super::prelude::*;

string_enum! {
    /// Which way a layer runs through time.
    pub enum Direction { Forward = "forward", Reverse = "reverse", Bidirectional = "bidirectional" }
}

operators! { OPS, "onnx.", op, m, #[op(pure, with = Role::Layer)];
    Lstm "LSTM"(
        x, w, r, b: Option<Plain>, sequence_lens: Option<Plain>, initial_h: Option<Plain>, initial_c: Option<Plain>, p: Option<Plain>
    ) {
        activation_alpha: Vec<f64> = Vec::new(), activation_beta: Vec<f64> = Vec::new(), activations: Vec<String> = Vec::new(),
        clip: Option<f64>, direction: Direction = Direction::Forward, input_forget: bool = false, layout: bool = false,
    } = results([x, w, r], 4, direction, layout);
    Gru "GRU"(x, w, r, b: Option<Plain>, sequence_lens: Option<Plain>, initial_h: Option<Plain>) {
        activation_alpha: Vec<f64> = Vec::new(), activation_beta: Vec<f64> = Vec::new(), activations: Vec<String> = Vec::new(),
        clip: Option<f64>, direction: Direction = Direction::Forward, layout: bool = false, linear_before_reset: bool = false,
    } = results([x, w, r], 3, direction, layout);
    Rnn "RNN"(x, w, r, b: Option<Plain>, sequence_lens: Option<Plain>, initial_h: Option<Plain>) {
        activation_alpha: Vec<f64> = Vec::new(), activation_beta: Vec<f64> = Vec::new(), activations: Vec<String> = Vec::new(),
        clip: Option<f64>, direction: Direction = Direction::Forward, layout: bool = false,
    } = results([x, w, r], 1, direction, layout);
}

/// The outputs and the last states of a layer with so many `gates`.
fn results(
    [x, w, r]: [&Term; 3],
    gates: usize,
    direction: Direction,
    is_batch_first: bool,
) -> Result<Vec<Term>> {
    let [first, second, depth] = x.dims_array()?;
    let directions = Dim::new(1 + usize::from(direction == Direction::Bidirectional));
    let width = r.dims_array::<3>()?[2];
    r.with_shape(&Shape::new([directions, width * Dim::new(gates), width]))?;
    w.with_shape(&Shape::new([directions, width * Dim::new(gates), depth]))?;
    let like = |dims: &[Dim]| Term::unknown(x.dtype(), Shape::new(dims.iter().copied()));
    let [outputs, state] = match is_batch_first {
        true => [like(&[first, second, directions, width]), like(&[first, directions, width])],
        false => [like(&[first, directions, second, width]), like(&[directions, second, width])],
    };
    Ok([vec![outputs], vec![state; if gates == 4 { 2 } else { 1 }]].concat())
}
