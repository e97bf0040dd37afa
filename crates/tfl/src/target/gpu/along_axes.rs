//! Fits the ops that work along some axes to the GPU delegate: `op(x)` becomes `reshape(op(reshape(x)))`, with the
//! other axes merged into four.

use tensorkiln_ir::rewrite::{Declined, Lowering, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{Binary, DType, Span};
use tensorkiln_ir::{OpId, OpState, require, rules};

use super::definitions::GPU;
use super::kernels::{Misshapen, Unsupported};
use super::views::{RANK, View, axis_of, replace_viewed};
use crate::target::views::{output_sized, replace_reshaped, reshaped, root_state, sizes};
use crate::{Concatenation, Cumsum, Gather, Mean, Mul, Softmax, Split, SplitV, build};

pub(super) fn rules() -> Vec<Rule> {
    rules![
        concatenate_in_four_axes,
        split_in_four_axes,
        split_unevenly_in_four_axes,
        gather_in_four_axes,
        softmax_in_four_axes,
        scale_before_softmax,
        accumulate_in_four_axes,
        accumulate_forwards,
        reduce_in_four_axes,
    ]
}

/// Replaces the root with the op that `make` gives for a view around `axis` of the first result,
/// and for that axis's place in the view.
fn along(
    rw: &mut Rewriter,
    axis: i64,
    make: impl FnOnce(&mut Rewriter, &View, usize) -> Result<OpState, Declined>,
) -> Rewrite {
    let (view, place) = View::around(&sizes(rw, rw.output())?, axis_of(rw, rw.output(), axis)?)?;
    let results = rw.results(rw.root()).iter().map(|&result| Ok(view.sizes(&sizes(rw, result)?)));
    let viewed = results.collect::<Result<Vec<_>, Declined>>()?;
    let op = make(rw, &view, place)?;
    replace_viewed(rw, op, &viewed)
}

fn concatenate_in_four_axes(rw: &mut Rewriter, Misshapen(op): Misshapen<Concatenation>) -> Rewrite {
    along(rw, op.axis.into(), |rw, view, place| {
        let values = op.values.iter().map(|&value| view.of(rw, value)).collect::<Result<_, _>>()?;
        Ok(OpState::of(Concatenation { values, axis: place as i32, ..op }))
    })
}

fn split_in_four_axes(rw: &mut Rewriter, Misshapen(op): Misshapen<Split>) -> Rewrite {
    along(rw, rw.known(op.split_dim)?.int()?, |rw, view, place| {
        let value = view.of(rw, op.value)?;
        let split_dim = build::scalar(rw, op.split_dim, place as f64)?;
        Ok(OpState::of(Split { value, split_dim, ..op }))
    })
}

fn split_unevenly_in_four_axes(rw: &mut Rewriter, Misshapen(op): Misshapen<SplitV>) -> Rewrite {
    along(rw, rw.known(op.split_dim)?.int()?, |rw, view, place| {
        let value = view.of(rw, op.value)?;
        let split_dim = build::scalar(rw, op.split_dim, place as f64)?;
        Ok(OpState::of(SplitV { value, split_dim, ..op }))
    })
}

/// `gather(x, i)` becomes `reshape(gather(x, reshape(i)))`, with a vector of indices and a table of at most four axes.
fn gather_in_four_axes(rw: &mut Rewriter, Misshapen(op): Misshapen<Gather>) -> Rewrite {
    let mut own = sizes(rw, op.params)?;
    let axis = axis_of(rw, op.params, op.axis.into())?;
    let count = sizes(rw, op.indices)?.iter().product();
    let indices = reshaped(rw, op.indices, &[count])?;
    // A table that fits keeps its shape, since it may be shared or have a scale per row.
    let (params, place) = if own.len() <= RANK {
        (op.params, axis)
    } else {
        let (view, place) = View::around(&own, axis)?;
        own = view.sizes(&own);
        (view.of(rw, op.params)?, place)
    };
    own[place] = count;
    replace_viewed(rw, OpState::of(Gather { params, indices, axis: place as i32, ..op }), &[own])
}

fn softmax_in_four_axes(rw: &mut Rewriter, Misshapen(op): Misshapen<Softmax>) -> Rewrite {
    along(rw, -1, |rw, view, _| Ok(OpState::of(Softmax { input: view.of(rw, op.input)?, ..op })))
}

/// `softmax(x, beta)` becomes `softmax(x * beta)`.
fn scale_before_softmax(rw: &mut Rewriter, Unsupported(op): Unsupported<Softmax>) -> Rewrite {
    require!(op.beta != 1.0);
    let beta = build::scalar(rw, op.input, op.beta.into())?;
    let input = rw.add(Mul::of(op.input, beta))?;
    rw.replace_with(Softmax { input, beta: 1.0 })
}

fn accumulate_in_four_axes(rw: &mut Rewriter, Misshapen(op): Misshapen<Cumsum>) -> Rewrite {
    along(rw, rw.known(op.axis)?.int()?, |rw, view, place| {
        let input = view.of(rw, op.input)?;
        let axis = build::scalar(rw, op.axis, place as f64)?;
        Ok(OpState::of(Cumsum { input, axis, ..op }))
    })
}

/// A reversed `cumsum(x)` becomes `reverse(cumsum(reverse(x)))`, and an exclusive one shifts `x` by a zero first.
fn accumulate_forwards(rw: &mut Rewriter, Unsupported(op): Unsupported<Cumsum>) -> Rewrite {
    require!((op.exclusive || op.reverse) && rw.ty(op.input).dtype() == Some(DType::F32));
    let axis = axis_of(rw, op.input, rw.known(op.axis)?.int()?)?;
    let own = sizes(rw, op.input)?;
    let flipped = Vec::from_iter(op.reverse.then_some(axis));
    let mut l = Lowering::new(rw, &GPU);
    let mut x = l.trace(op.input)?.reverse(&flipped)?;
    if op.exclusive {
        let amounts = Vec::from_iter((0..own.len()).map(|at| [usize::from(at == axis), 0]));
        x = x.pad(&amounts, &x.literal(0.0))?.slice_axis(axis, Span::at(0, own[axis]))?;
    }
    l.replace_by(&[x.cumulative(Binary::Add, axis, false, false)?.reverse(&flipped)?])
}

/// `reduce(x)` becomes `reshape(reduce(reshape(x)))`. If reduced and kept axes alternate too often, it takes several,
/// with the last axes first.
fn reduce_in_four_axes(rw: &mut Rewriter, Misshapen(op): Misshapen<OpId>) -> Rewrite {
    const KEEP_DIMS: &str = "keep_dims";
    require!(rw.def(op).declares_attr(KEEP_DIMS));
    let &[mut value, listed] = rw.operands(op) else { return Err(Declined::NO_MATCH) };
    let mut own = sizes(rw, value)?;
    let mut pending = rw.ty(value).stored().term()?.axes(&rw.known(listed)?.ints()?)?;
    pending.retain(|&axis| own[axis] != 1);
    pending.sort_unstable();
    let is_float = rw.ty(value).dtype().is_some_and(DType::is_float);
    while !pending.is_empty() {
        let view_for =
            |axes: &[usize]| View::new(&own, |a, b| axes.contains(&a) == axes.contains(&b));
        let first =
            (0..pending.len()).find(|&at| view_for(&pending[at..]).rank() <= RANK).matched()?;
        // Each turn would round, or clip to a range that is meant for the last.
        require!(first == 0 || is_float || rw.ty(value).dtype().is_some() && !rw.is::<Mean>(op));
        let view = view_for(&pending[first..]);
        let now = pending.split_off(first);
        let is_reduced =
            |place: &usize| view.leaders()[*place].is_some_and(|axis| now.contains(&axis));
        let mut state = root_state(rw);
        state.attrs.set(KEEP_DIMS, true);
        state.operands = vec![
            reshaped(rw, value, &view.sizes(&own))?,
            build::axes(rw, &Vec::from_iter((0..RANK).filter(is_reduced)))?,
        ];
        now.iter().for_each(|&axis| own[axis] = 1);
        let turn = rw.add_state(state.returning(&[output_sized(rw, &view.sizes(&own))]));
        value = rw.result(turn);
    }
    replace_reshaped(rw, value)
}
