//! Recurrent layers and their cells.

use tensorkiln_ir::{Op, Value, ops, string_enum};

use super::prelude::*;

string_enum! {
    /// What one step of a recurrent layer computes.
    pub enum Cell { Lstm = "lstm", Gru = "gru", Tanh = "tanh", Relu = "relu" }
}

pub(super) const LAYERS: OpList = ops![Recurrent];

/// PyTorch's `lstm`, `gru`, `rnn_tanh` and `rnn_relu`. It gives the outputs and then the last states.
/// [`LOWER_RECURRENT`](crate::passes::LOWER_RECURRENT) makes loops of it.
#[derive(Clone, Debug, Op)]
#[op(name = "aten.recurrent", variadic_results, pure)]
pub struct Recurrent {
    /// The sequence.
    pub x: Value,
    /// The first hidden state, and the first cell state of an LSTM, each with a row per layer and direction.
    pub hx: Vec<Value>,
    /// For each layer and direction: the two weights, any two biases, and any projection.
    pub params: Vec<Value>,
    /// What each step computes.
    pub cell: Cell,
    /// Whether `params` has biases.
    pub has_biases: bool,
    /// How many layers follow one another.
    pub num_layers: i64,
    /// Whether each layer also runs backwards.
    pub bidirectional: bool,
    /// Whether the sequences have the batch before the time.
    pub batch_first: bool,
}

operators! { OPS, "aten.", op, m, #[op(pure, with = Role::Layer)];
    /// `lstm_cell`, `gru_cell`, `rnn_tanh_cell` and `rnn_relu_cell`. Without `w_ih`, `x` has been through its layer.
    RecurrentCell "recurrent_cell"(
        x: Num, hx: Vec<Num>, w_ih: Option<Num>, w_hh: Num, b_ih: Option<Num>, b_hh: Option<Num>
    ) { cell: Cell } = {
        let given = w_ih.as_ref().map_or(Ok(x.clone()), |weight| linear(x, weight, b_ih))?;
        let count = if cell == Cell::Lstm { 2 } else { 1 };
        ensure!(hx.len() == count, "the cell needs {count} state(s)");
        step(cell, &given, &linear(&hx[0], w_hh, b_hh)?, hx)
    };
}

/// The next states, from what the input and the hidden state give to the gates.
fn step(cell: Cell, given: &Term, recurrent: &Term, states: &[Term]) -> Result<Vec<Term>> {
    let sigmoid = |gate: &Term| gate.unary(Unary::Logistic);
    let tanh = |gate: &Term| gate.unary(Unary::Tanh);
    Ok(match cell {
        Cell::Tanh => vec![tanh(&given.add(recurrent)?)?],
        Cell::Relu => vec![given.add(recurrent)?.clamp(0.0, f64::INFINITY)?],
        Cell::Lstm => {
            let gates = given.add(recurrent)?.split_evenly(-1, 4)?;
            let kept = sigmoid(&gates[1])?.mul(&states[1])?;
            let memory = kept.add(&sigmoid(&gates[0])?.mul(&tanh(&gates[2])?)?)?;
            vec![sigmoid(&gates[3])?.mul(&tanh(&memory)?)?, memory]
        }
        Cell::Gru => {
            let given = given.split_evenly(-1, 3)?;
            let recurrent = recurrent.split_evenly(-1, 3)?;
            let gate = |at: usize| sigmoid(&given[at].add(&recurrent[at])?);
            let new = tanh(&given[2].add(&gate(0)?.mul(&recurrent[2])?)?)?;
            vec![states[0].sub(&new)?.mul(&gate(1)?)?.add(&new)?]
        }
    })
}
