//! Lowers a tensor contraction to one fully connected layer or batched matmul, between transposes and reshapes.

use tensorkiln_ir::require;
use tensorkiln_ir::rewrite::{Declined, Lowering, Matched};
use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{Contraction, DType, Dim, Recipe, Result, Shape, Span, Term};

use super::{Written, add, resume, write_all};
use crate::{BatchMatMul, FullyConnected, build};

/// An operand with its axes sorted by role.
struct Factor<'a> {
    term: &'a Term,
    batch: Vec<usize>,
    free: Vec<usize>,
    summed: Vec<usize>,
}

impl Factor<'_> {
    fn sizes(&self, axes: &[usize]) -> Vec<Dim> {
        axes.iter().map(|&axis| self.term.dims().unwrap_or_default()[axis]).collect()
    }

    /// The operand as `[leading.., rows, columns]`, in floats. The last two merge axes.
    fn matrices(&self, leading: &[usize], rows: &[usize], columns: &[usize]) -> Result<Term> {
        let mut dims = self.sizes(leading);
        if dims.len() + 2 > BatchMatMul::MAX_RANK {
            dims = vec![Dim::product(&dims)];
        }
        dims.extend([rows, columns].map(|axes| Dim::product(&self.sizes(axes))));
        self.term.transpose(&[leading, rows, columns].concat())?.reshape(&dims)?.convert(DType::F32)
    }

    /// Like `matrices`, but with the columns first if that takes no transpose, and whether it is so.
    fn batched(&self, rows: &[usize], columns: &[usize]) -> Result<(Term, bool)> {
        let is_swapped = ![&self.batch, rows, columns].concat().is_sorted()
            && [&self.batch, columns, rows].concat().is_sorted();
        let (first, second) = if is_swapped { (columns, rows) } else { (rows, columns) };
        Ok((self.matrices(&self.batch, first, second)?, is_swapped))
    }
}

pub(super) fn dot(
    l: &mut Lowering,
    contraction: &Contraction,
    terms: [&Term; 2],
    result: &Term,
) -> Written {
    let product = match result.dtype() {
        DType::F32 => in_floats(l, contraction, terms)?,
        DType::I32 => of_bytes(l, contraction, terms)?,
        _ => return Err(Declined::NO_MATCH),
    };
    l.write(&product.reshape(result.dims()?)?)
}

/// A product of 8-bit integers, from products in floats that are too short to round.
fn of_bytes(
    l: &mut Lowering,
    contraction: &Contraction,
    terms: [&Term; 2],
) -> Result<Term, Declined> {
    let x = before_widening(terms[0]).matched()?;
    let y = before_widening(terms[1]).matched()?;
    let greatest = |bytes: &Term| if bytes.dtype() == DType::I8 { 128 } else { 255 };
    let exact_depth = (1 << f32::MANTISSA_DIGITS) / (greatest(&x) * greatest(&y));
    let dims = x.dims()?;
    let summed = Vec::from_iter(contraction.summed.iter().map(|pair| dims[pair[0]]));
    let depth = Dim::product(&summed).known()?;
    if depth <= exact_depth {
        return Ok(in_floats(l, contraction, [&x, &y])?.convert(DType::I32)?);
    }
    let &[x_axis, y_axis] =
        contraction.summed.iter().max_by_key(|pair| dims[pair[0]].get()).matched()?;
    let length = dims[x_axis].known()?;
    let step = length.div_ceil(depth.div_ceil(exact_depth));
    let part = |start| {
        let span = Span::at(start, step.min(length - start));
        let x = x.slice_axis(x_axis, span)?.convert(DType::I32)?;
        x.dot(&y.slice_axis(y_axis, span)?.convert(DType::I32)?, contraction.clone())
    };
    Ok((step..length).step_by(step).try_fold(part(0)?, |sum, start| sum.add(&part(start)?))?)
}

/// The same numbers in 8 bits, if they come from such.
fn before_widening(x: &Term) -> Option<Term> {
    match x.recipe()? {
        Recipe::Step(Primitive::Convert(_), operands) => {
            operands.into_iter().find(|bytes| matches!(bytes.dtype(), DType::I8 | DType::U8))
        }
        Recipe::Step(
            view @ (Primitive::Reshape(_) | Primitive::Transpose(_) | Primitive::Broadcast(_)),
            operands,
        ) => view.apply(&[before_widening(&operands[0])?]).ok(),
        _ => None,
    }
}

/// The product in `f32`, up to a reshape.
fn in_floats(
    l: &mut Lowering,
    contraction: &Contraction,
    terms: [&Term; 2],
) -> Result<Term, Declined> {
    let factor = |side: usize| {
        let [batch, free, summed] = contraction.axes(side, terms[side].rank()?);
        Result::<_>::Ok(Factor { term: terms[side], batch, free, summed })
    };
    let x = factor(0)?;
    let y = factor(1)?;
    require!(Dim::product(&x.sizes(&x.summed)).get().is_none_or(|depth| depth > 1));
    let is_dense = |weights: &Factor| x.batch.is_empty() && l.is_constant(weights.term);
    Ok(match (is_dense(&x), is_dense(&y)) {
        (_, true) => dense(l, &x, &y)?,
        (true, false) => {
            let ours = x.free.len();
            let theirs = y.free.len();
            let swapped =
                dense(l, &y, &x)?.reshape(&[y.sizes(&y.free), x.sizes(&x.free)].concat())?;
            swapped.transpose(&(theirs..theirs + ours).chain(0..theirs).collect::<Vec<_>>())?
        }
        (false, false) => {
            let (left, adj_x) = x.batched(&x.free, &x.summed)?;
            let (right, adj_y) = y.batched(&y.summed, &y.free)?;
            let [x, y] = write_all(l, [&left, &right])?;
            let like = opaque(&left).matmul(&opaque(&right), [adj_x, adj_y])?;
            let value = add(l, BatchMatMul { x, y, adj_x, adj_y }, &like)?;
            resume(l, value, &like)?
        }
    })
}

fn opaque(x: &Term) -> Term {
    Term::unknown(x.dtype(), x.shape().clone())
}

fn dense(l: &mut Lowering, x: &Factor, weights: &Factor) -> Result<Term, Declined> {
    let (leading, last) = x.free.split_at(x.free.len().saturating_sub(1));
    let rows = x.matrices(leading, last, &x.summed)?;
    let filter = weights.matrices(&[], &weights.free, &weights.summed)?;
    let dims = [&rows.dims()?[..rows.axis(-1)?], &filter.dims()?[..1]].concat();
    let [input, filter] = write_all(l, [&rows, &filter])?;
    let keep_num_dims = dims.len() > 2;
    let bias = build::no_value(l);
    let like = Term::unknown(DType::F32, Shape::new(dims));
    let layer = FullyConnected { keep_num_dims, ..FullyConnected::plain(input, filter, bias) };
    let value = add(l, layer, &like)?;
    resume(l, value, &like)
}
