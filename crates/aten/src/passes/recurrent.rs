//! Recurrent layers as scans over their cells.

use tensorkiln_ir::op::operators::widened;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{DType, Dim, Tensor};
use tensorkiln_ir::{Value, require};
use tensorkiln_nn::{self as nn, KEEP_CELLS_WHOLE};

use super::cast;
use crate::{Cat, Cell, Linear, Recurrent, RecurrentCell, Select, Stack, Transpose};

/// Replaces each layer and direction of a [`Recurrent`] with an `nn.scan`.
pub static LOWER_RECURRENT: Pass = Pass::new(
    "aten-lower-recurrent",
    Anchor::Function,
    "Replace LSTM, GRU and RNN layers with scans",
    |ir, function, context| {
        let keeps_cells_whole = context.options.flag(KEEP_CELLS_WHOLE);
        let rule =
            Rule::new("lower_recurrent", move |rw, layers| lower(rw, &layers, keeps_cells_whole));
        nn::frontend::lower_all(ir, function, rule, |ir, op| ir.is::<Recurrent>(op))
    },
)
.with_options(&[KEEP_CELLS_WHOLE]);

fn lower(rw: &mut Rewriter, layers: &Recurrent, keeps_cells_whole: bool) -> Rewrite {
    let directions = 1 + usize::from(layers.bidirectional);
    let count = Dim::from_signed(layers.num_layers).known()?.saturating_mul(directions);
    let least = if layers.has_biases { 4 } else { 2 };
    let each = layers.params.len().checked_div(count).unwrap_or(0);
    require!(
        [least, least + 1].contains(&each)
            && each * count == layers.params.len()
            && !layers.hx.is_empty(),
        "its weights and states do not fit its layers"
    );
    let dtype = rw.ty(layers.x).dtype().matched()?;
    let in_time_order = |rw: &mut Rewriter, x| match layers.batch_first {
        true => rw.add(Transpose { x, dim0: 0, dim1: 1 }),
        false => Ok(x),
    };
    let input = cast(rw, layers.x, widened(dtype));
    let mut sequence = in_time_order(rw, input)?;
    let mut outputs = Vec::new();
    let mut last_states = vec![Vec::new(); layers.hx.len()];
    for (at, params) in layers.params.chunks(each).enumerate() {
        let index = rw.add_constant(Tensor::scalar(DType::I64, at as i64));
        let first = |&x: &Value| {
            let x = cast(rw, x, widened(dtype));
            rw.add(Select { x, index, dim: 0 })
        };
        let states = layers.hx.iter().map(first).collect::<Result<_, _>>()?;
        let direction = Direction {
            cell: layers.cell,
            weights: [params[0], params[1]],
            biases: [2, 3].map(|at| params.get(at).copied().filter(|_| layers.has_biases)),
            projection: params.get(least).copied(),
            reverse: at % directions == 1,
        };
        let mut results = direction.scan(rw, sequence, states, keeps_cells_whole)?;
        outputs.extend(results.pop());
        last_states.iter_mut().zip(results).for_each(|(all, state)| all.push(state));
        if outputs.len() == directions {
            sequence = rw.add(Cat { tensors: std::mem::take(&mut outputs), dim: -1 })?;
        }
    }
    let mut results = vec![in_time_order(rw, sequence)?];
    for tensors in last_states {
        results.push(rw.add(Stack { tensors, dim: 0 })?);
    }
    let declared = rw.types(rw.results(rw.root()));
    let results = results
        .into_iter()
        .zip(declared)
        .map(|(result, ty)| cast(rw, result, ty.dtype().unwrap_or(dtype)));
    let results = Vec::from_iter(results);
    rw.replace_all(&results)
}

/// One direction of one layer.
struct Direction {
    cell: Cell,
    /// For the input and for the hidden state.
    weights: [Value; 2],
    biases: [Option<Value>; 2],
    projection: Option<Value>,
    reverse: bool,
}

impl Direction {
    /// Gives the last states, and then the outputs.
    fn scan(
        &self,
        rw: &mut Rewriter,
        mut sequence: Value,
        carried: Vec<Value>,
        keeps_cells_whole: bool,
    ) -> Result<Vec<Value>, Declined> {
        let Self { cell, weights: [w_ih, w_hh], biases: [b_ih, b_hh], .. } = *self;
        if !keeps_cells_whole {
            sequence = rw.add(Linear { x: sequence, weight: w_ih, bias: b_ih })?;
        }
        nn::Scan::of_cell(rw, carried, vec![sequence], self.reverse, |rw, mut hx| {
            let x = hx.pop().matched()?;
            let (w_ih, b_ih) = if keeps_cells_whole { (Some(w_ih), b_ih) } else { (None, None) };
            let first = rw.add(RecurrentCell { x, hx, w_ih, w_hh, b_ih, b_hh, cell })?;
            let mut operands = rw.results(rw.defining_op(first).matched()?).to_vec();
            if let Some(weight) = self.projection {
                operands[0] = rw.add(Linear { x: first, weight, bias: None })?;
            }
            operands.push(operands[0]);
            Ok(operands)
        })
    }
}
