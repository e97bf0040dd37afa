//! Rank legalization. Most elementwise kernels broadcast at most four axes, but take operands of one shape at any rank.

use tensorkiln_ir::rewrite::Step;
use tensorkiln_ir::tensor::primitive::{Primitive, Reduce};
use tensorkiln_ir::tensor::{Dim, Result, Term};

use crate::target::views::lifted;

const MAX_RANK: usize = 4;

/// The same result with neighbouring axes merged that broadcast alike, or else without broadcasting.
pub(super) fn in_fewer_axes(
    Step { primitive, operands, result, .. }: Step,
) -> Result<Option<Term>> {
    if let (Primitive::Reduce(reduce), [x]) = (primitive, operands) {
        return run_by_run(reduce, x)?.map(|reduced| reduced.reshape(result.dims()?)).transpose();
    }
    let is_elementwise =
        matches!(primitive, Primitive::Binary(_) | Primitive::Comparison(_) | Primitive::Select(_));
    let dims = result.dims()?;
    if !is_elementwise
        || dims.len() <= MAX_RANK
        || operands.iter().all(|operand| operand.shape() == result.shape())
    {
        return Ok(None);
    }
    let raised = |x: &Term| Ok(lifted(x.dims()?, Dim::ONE, dims.len()));
    let own = operands.iter().map(raised).collect::<Result<Vec<_>>>()?;
    let axes: Vec<usize> = (0..dims.len()).filter(|&axis| dims[axis] != Dim::ONE).collect();
    let runs: Vec<_> = axes
        .chunk_by(|&a, &b| own.iter().all(|dims| (dims[a] == Dim::ONE) == (dims[b] == Dim::ONE)))
        .collect();
    let fitted = |(x, own): (&Term, &Vec<Dim>)| {
        let merged =
            runs.iter().map(|run| run.iter().fold(Dim::ONE, |size, &axis| size * own[axis]));
        if runs.len() > MAX_RANK {
            x.broadcast_to(dims)
        } else {
            x.reshape(&merged.collect::<Vec<_>>())
        }
    };
    let operands = operands.iter().zip(&own).map(fitted).collect::<Result<Vec<_>>>()?;
    primitive.apply(&operands)?.reshape(dims).map(Some)
}

/// A reduction of a tensor of many axes, with each run of neighbouring axes as the middle one of three.
fn run_by_run(Reduce { function, axes }: &Reduce, x: &Term) -> Result<Option<Term>> {
    if x.rank()? <= MAX_RANK {
        return Ok(None);
    }
    let mut axes = axes.clone();
    axes.sort_unstable();
    let reduce = |x: Term, run: &[usize]| {
        let (before, rest) = x.dims()?.split_at(run[0]);
        let (own, after) = rest.split_at(run.len());
        let reduced =
            x.reshape(&[before, own, after].map(Dim::product))?.reduce(*function, &[1], false)?;
        reduced.reshape(&[before, after].concat())
    };
    axes.chunk_by(|a, b| a + 1 == *b).rev().try_fold(x.clone(), reduce).map(Some)
}
