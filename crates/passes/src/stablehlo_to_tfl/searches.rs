//! Finds argmax and argmin, which StableHLO writes as a reduction of values and positions together.
//!
//! Front ends spell the body in many ways. One that only compares and selects behaves alike on all
//! pairs that are ordered alike, so running it on one pair of each order tells what it is.

use tensorkiln_ir::rewrite::Lowering;
use tensorkiln_ir::tensor::{Binary, Extreme, Tensor};
use tensorkiln_ir::{BlockId, Datum, Interpreter, Ir, OpId, Owner};

use super::is_source;
use super::prelude::*;

/// `reduce(x, iota)` becomes `reduce_max(x)` and `arg_max(x)`, or the same for the minimum.
pub(super) fn lower_arg_reduction(rw: &mut Rewriter, reduce: hlo::Reduce) -> Rewrite {
    let (&[values, positions, worst, first], &[axis]) =
        (&reduce.operands[..], &reduce.dimensions[..])
    else {
        return Err(Declined::NO_MATCH);
    };
    require!(
        is_source(rw, rw.root())
            && counts_along(rw, positions, axis)
            && rw.known(first)?.ints()? == [0]
    );
    let dtype = rw.ty(values).term()?.dtype();
    let index_type = rw.ty(positions).term()?.dtype();
    let body = rw.entry(reduce.body).matched()?;
    require!(
        dtype.is_real()
            && only_compares(rw, body)
            && rw.types(rw.yielded(body)) == rw.types(&[worst, first])
    );
    let (extreme, function) = [(Extreme::Max, Binary::Max), (Extreme::Min, Binary::Min)]
        .into_iter()
        .find(|&(extreme, _)| picks_first(rw, &reduce, extreme, [dtype, index_type]))
        .matched()?;
    require!(*rw.known(worst)?.tensor()? == function.identity(dtype)?);

    let mut l = Lowering::new(rw, &tfl::TARGET);
    let x = l.trace(values)?;
    let axis = axis as usize;
    let mut found = [x.reduce(function, &[axis], false)?, x.arg_reduce(extreme, axis, index_type)?];
    // JAX finds the first NaN, which LiteRT's kernel passes over.
    if dtype.is_float() && prefers_nan(&l, &reduce, [dtype, index_type]) {
        let is_nan = x.is_nan()?;
        let has_nan = is_nan.reduce(Binary::Or, &[axis], false)?;
        let first = is_nan.arg_reduce(Extreme::Max, axis, index_type)?;
        found =
            [has_nan.select(&x.literal(f64::NAN), &found[0])?, has_nan.select(&first, &found[1])?];
    }
    l.replace_by(&found)
}

/// Whether each element of `value` is its position along `axis`.
fn counts_along(ir: &Ir, value: Value, axis: i64) -> bool {
    let own = ir.producer(value).map(|iota: hlo::Iota| iota.iota_dimension);
    let own = own.or(ir.producer(value).map(|iota: hlo::DynamicIota| iota.iota_dimension));
    let as_constant = || {
        let known = ir.constant(value)?;
        let axis = axis as usize;
        let length = Dim::new(known.sizes()[axis]);
        let counted = Term::positions(known.dtype(), length, axis, known.sizes().len()).ok()?;
        Some(counted.broadcast_to(known.shape().dims().ok()?).ok()?.tensor().ok()? == known)
    };
    own == Some(axis) || as_constant() == Some(true)
}

/// Whether `body` never mixes values with positions, and does nothing to either but order them.
fn only_compares(ir: &Ir, body: BlockId) -> bool {
    /// Which list of the reduction a number comes from.
    fn side(ir: &Ir, body: BlockId, value: Value, depth: usize) -> Option<usize> {
        match ir.owner(value) {
            Owner::Argument(block, index) => (block == body).then_some(index % 2),
            Owner::Result(op, _) => {
                let data = &ir.operands(op)[usize::from(ir.is::<hlo::Select>(op))..];
                let sides: Vec<_> = data
                    .iter()
                    .map(|&operand| side(ir, body, operand, depth.checked_sub(1)?))
                    .collect();
                sides.first().copied().flatten().filter(|&first| sides == [Some(first); 2])
            }
        }
    }
    let is_logic = |op: OpId| {
        [ir.is::<hlo::And>(op), ir.is::<hlo::Or>(op), ir.is::<hlo::Not>(op)].contains(&true)
            && ir.ty(ir.result(op)).dtype() == Some(DType::Bool)
    };
    let orders = |op: OpId| {
        [
            ir.is::<hlo::Compare>(op),
            ir.is::<hlo::Select>(op),
            ir.is::<hlo::Maximum>(op),
            ir.is::<hlo::Minimum>(op),
        ]
        .contains(&true)
    };
    ir.captures(ir.parent_region(body).expect("the block is a body")).is_empty()
        && ir.ops(body).all(|op| {
            ir.is::<hlo::Return>(op)
                || is_logic(op)
                || orders(op) && side(ir, body, ir.result(op), 8).is_some()
        })
}

/// Whether the body, on two pairs of a value and a position, gives the pair `wanted`.
fn gives(
    rw: &Rewriter,
    reduce: &hlo::Reduce,
    dtypes: [DType; 2],
    pairs: [[f64; 2]; 2],
    wanted: [f64; 2],
) -> bool {
    let scalars = |pair: [f64; 2]| [0, 1].map(|at| Tensor::scalar(dtypes[at], pair[at]));
    let arguments = pairs.into_iter().flat_map(scalars).map(Datum::Tensor).collect();
    let results =
        Interpreter::new(rw).run_region(rw.root(), reduce.body, arguments).unwrap_or_default();
    results.iter().filter_map(|result| result.tensor().ok()).eq(&scalars(wanted))
}

/// Whether the body gives the `extreme` value with its position, and on a tie the lower position.
fn picks_first(rw: &Rewriter, reduce: &hlo::Reduce, extreme: Extreme, dtypes: [DType; 2]) -> bool {
    const PAIRS: [[f64; 2]; 4] = [[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]];
    let rank = |[value, position]: [f64; 2]| {
        (if extreme == Extreme::Max { -value } else { value }, position)
    };
    let is_right = |left, right| {
        gives(
            rw,
            reduce,
            dtypes,
            [left, right],
            if rank(left) < rank(right) { left } else { right },
        )
    };
    PAIRS.into_iter().all(|left| PAIRS.into_iter().all(|right| is_right(left, right)))
}

/// Whether the body keeps a NaN that it has met.
fn prefers_nan(rw: &Rewriter, reduce: &hlo::Reduce, dtypes: [DType; 2]) -> bool {
    gives(rw, reduce, dtypes, [[f64::NAN, 0.0], [1.0, 1.0]], [f64::NAN, 0.0])
}
