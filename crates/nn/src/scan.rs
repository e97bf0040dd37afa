//! Scans over the rows of sequences, and their lowering to loops that count.

use tensorkiln_ir::pass::{Anchor, Pass, PassOption};
use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
use tensorkiln_ir::tensor::{Comparison, DType, Dim, Shape, Tensor, Term};
use tensorkiln_ir::{
    At, Diagnostic, Ir, Op, OpId, OpState, RegionId, Type, Value, formulas, require,
};

use crate::{While, Yield};

/// Runs `body` for each row of some sequences. It gives the carried values, and then the rows that `body` made,
/// stacked. [`LOWER_SCANS`] makes a loop of it.
#[derive(Clone, Debug, Op)]
#[op(name = "nn.scan", variadic_results, effects_of_body)]
pub struct Scan {
    /// The values that the first round gets.
    pub carried: Vec<Value>,
    /// One or more tensors whose first axes have one size.
    pub sequences: Vec<Value>,
    /// For each stacked result, a tensor of the type and the sizes of one row.
    pub rows_like: Vec<Value>,
    /// Whether the last row comes first.
    #[op(default)]
    pub reverse: bool,
    /// Takes the carried values and a row of each sequence. Yields the next values and a row of each stacked result.
    pub body: RegionId,
}

/// The option of a pass that makes scans of recurrent layers. A back end that fuses a cell must find all of it in the loop.
pub const KEEP_CELLS_WHOLE: PassOption = PassOption::flag(
    "keep-cells-whole",
    "Multiply the input in each step, and not once for the whole sequence",
);

impl Scan {
    /// Adds the scan of a recurrent `cell`, and gives the last states and then the outputs. The cell gets the states
    /// and a row of each sequence. It gives the next states, and an output that is like the first.
    pub fn of_cell(
        rw: &mut Rewriter,
        carried: Vec<Value>,
        sequences: Vec<Value>,
        reverse: bool,
        cell: impl FnOnce(&mut Rewriter, Vec<Value>) -> Result<Vec<Value>, Declined>,
    ) -> Result<Vec<Value>, Declined> {
        let states = rw.types(&carried);
        let (&hidden, &first) = carried.first().zip(sequences.first()).matched()?;
        let mut arguments = states.clone();
        for &sequence in &sequences {
            let row = rw.ty(sequence).term()?.dims()?.get(1..).matched()?.to_vec();
            arguments.push(Type::tensor(Shape::new(row), rw.ty(sequence).element()));
        }
        let body =
            rw.add_body(&arguments, |rw, arguments| Ok(Yield { operands: cell(rw, arguments)? }))?;
        let outputs = [&[rw.ty(first).term()?.dim(0)?], states[0].term()?.dims()?].concat();
        let results =
            [&states, &[Type::tensor(Shape::new(outputs), states[0].element())][..]].concat();
        let scan = Self { rows_like: vec![hidden], carried, sequences, reverse, body };
        let scan = rw.add_state(OpState::of(scan).returning(&results));
        Ok(rw.results(scan).to_vec())
    }
}

formulas! { STEPS, "nn.", m;
    /// The number of rows, as an `i32`.
    Length "length"(sequence) = Ok(Term::of_size(DType::I32, sequence.dim(0)?));
    /// `position + step`.
    Advance "advance"(position) { step: i64 } = position.add(&position.integer(step));
    /// `position < limit`.
    Precedes "precedes"(position, limit) = position.compare(Comparison::Less, limit);
    /// The row at a scalar `position`.
    Row "row"(sequence, position) = sequence.gather(position, 0, 0);
    /// `sequence` with another row at a scalar `position`.
    WithRow "with_row"(sequence, position, row) = {
        let zero = position.integer(0);
        let start = position.reshape(&[Dim::ONE])?.pad(&[[0, row.rank()?]], &zero)?;
        sequence.dynamic_update_slice(&row.expand_dims(0)?, &start)
    };
    /// Zeros, as one tensor like `row` for each row of `sequence`.
    Zeros "zeros"(sequence, row) =
        row.literal(0.0).broadcast_to(&[&[sequence.dim(0)?], row.dims()?].concat());
}

/// Replaces each [`Scan`] with a [`While`] that counts.
pub static LOWER_SCANS: Pass = Pass::new(
    "nn-lower-scans",
    Anchor::Function,
    "Replace each scan with a loop that counts its rows",
    |ir, function, _| {
        for op in ir.walk(function) {
            if let Some(scan) = ir.get(op) {
                lower(ir, op, &scan).map_err(|why| Diagnostic::from(why).of(ir, op))?;
            }
        }
        Ok(())
    },
);

/// `scan(body)` becomes `while i < length { body(row(i)) }`, which writes its rows into stacks of zeros.
fn lower(ir: &mut Ir, op: OpId, scan: &Scan) -> Result<(), Declined> {
    let step = ir.entry(scan.body).matched()?;
    let count = scan.carried.len();
    let results = count + scan.rows_like.len();
    require!(
        !scan.sequences.is_empty()
            && ir.arguments(step).len() == count + scan.sequences.len()
            && [ir.yielded(step).len(), ir.results(op).len()] == [results; 2],
        "has a body that does not fit its operands and results"
    );
    let (first, limit, stacks) = Rewriter::before(ir, op, |rw| {
        let sequence = scan.sequences[0];
        let length = rw.add(Length { sequence })?;
        let edge = rw.add_constant(Tensor::scalar(DType::I32, -i64::from(scan.reverse)));
        let stacks = scan.rows_like.iter().map(|&row| rw.add(Zeros { sequence, row }));
        let stacks = stacks.collect::<Result<Vec<_>, _>>()?;
        Ok(match scan.reverse {
            true => (rw.add(Advance { position: length, step: -1 })?, edge, stacks),
            false => (edge, length, stacks),
        })
    })?;
    let carried = [&scan.carried, &stacks, &[first][..]].concat();
    let types = [ir.types(ir.results(op)), vec![ir.ty(first)]].concat();
    let (condition, body) = Rewriter::before(ir, op, |rw| {
        let condition = rw.add_body(&types, |rw, state| {
            let position = state[results];
            let (position, limit) =
                if scan.reverse { (limit, position) } else { (position, limit) };
            Ok(Yield { operands: vec![rw.add(Precedes { position, limit })?] })
        })?;
        Ok((condition, rw.add_body(&types, |_, operands| Ok(Yield { operands }))?))
    })?;

    let round = ir.entry(body).matched()?;
    let end = ir.last_op(round).matched()?;
    let state = ir.arguments(round).to_vec();
    let position = state[results];
    let rows = Rewriter::before(ir, end, |rw| {
        let rows = scan.sequences.iter().map(|&sequence| rw.add(Row { sequence, position }));
        rows.collect::<Result<Vec<_>, _>>()
    })?;
    let given = state[..count].iter().chain(&rows);
    for (argument, &value) in ir.arguments(step).to_vec().into_iter().zip(given) {
        ir.replace_uses_casting(argument, value, None);
    }
    let mut next = ir.yielded(step).to_vec();
    ir.move_contents(step, At::Before(end));
    Rewriter::before(ir, end, |rw| {
        for (made, &sequence) in next.iter_mut().zip(&state).skip(count) {
            *made = rw.add(WithRow { sequence, position, row: *made })?;
        }
        next.push(rw.add(Advance { position, step: if scan.reverse { -1 } else { 1 } })?);
        Ok(())
    })?;
    ir.set_operands(end, &next);
    let location = ir.location(op).clone();
    let lowered = ir.build(At::Before(op), &location, While { carried, condition, body }, &types);
    ir.replace_op(op, &ir.results(lowered).to_vec()[..results]);
    Ok(())
}
