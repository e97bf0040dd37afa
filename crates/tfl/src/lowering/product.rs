//! A product over any axes is one dense layer or one batched matrix product, with transposes and
//! reshapes around it.

use tensorkiln_ir::require;
use tensorkiln_ir::rewrite::Lowering;
use tensorkiln_ir::tensor::{Contraction, DType, Dim, Result, Shape, Term};

use super::{Written, add, resume, write_all};
use crate::{Activation, BatchMatMul, FullyConnected, WeightsFormat, build};

/// The most axes that the kernels take.
const MAX_RANK: usize = 5;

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

    /// The operand as `[leading.., rows, columns]`, where the last two merge axes.
    fn matrices(&self, leading: &[usize], rows: &[usize], columns: &[usize]) -> Result<Term> {
        let mut dims = self.sizes(leading);
        if dims.len() + 2 > MAX_RANK {
            dims = vec![Dim::product(&dims)];
        }
        dims.extend([rows, columns].map(|axes| Dim::product(&self.sizes(axes))));
        self.term.transpose(&[leading, rows, columns].concat())?.reshape(&dims)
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
    require!(result.dtype() == DType::F32);
    let factor = |side: usize| {
        let [batch, free, summed] = contraction.axes(side, terms[side].rank()?);
        Result::<_>::Ok(Factor { term: terms[side], batch, free, summed })
    };
    let (x, y) = (factor(0)?, factor(1)?);
    require!(Dim::product(&x.sizes(&x.summed)).get().is_none_or(|depth| depth > 1));
    let is_dense = |weights: &Factor| x.batch.is_empty() && l.is_constant(weights.term);
    let product = match (is_dense(&x), is_dense(&y)) {
        (_, true) => dense(l, &x, &y)?,
        (true, false) => {
            let (ours, theirs) = (x.free.len(), y.free.len());
            let swapped =
                dense(l, &y, &x)?.reshape(&[y.sizes(&y.free), x.sizes(&x.free)].concat())?;
            swapped.transpose(&(theirs..theirs + ours).chain(0..theirs).collect::<Vec<_>>())?
        }
        (false, false) => {
            let ((left, adj_x), (right, adj_y)) =
                (x.batched(&x.free, &x.summed)?, y.batched(&y.summed, &y.free)?);
            let ([x, y], like) = (
                write_all(l, [&left, &right])?,
                opaque(&left).matmul(&opaque(&right), [adj_x, adj_y])?,
            );
            let value = add(l, BatchMatMul { x, y, adj_x, adj_y }, &like)?;
            resume(l, value, &like)?
        }
    };
    l.write(&product.reshape(result.dims()?)?)
}

fn opaque(x: &Term) -> Term {
    Term::unknown(x.dtype(), x.shape().clone())
}

fn dense(
    l: &mut Lowering,
    x: &Factor,
    weights: &Factor,
) -> Result<Term, tensorkiln_ir::rewrite::Declined> {
    let (leading, last) = x.free.split_at(x.free.len().saturating_sub(1));
    let (rows, filter) = (
        x.matrices(leading, last, &x.summed)?,
        weights.matrices(&[], &weights.free, &weights.summed)?,
    );
    let dims = [&rows.dims()?[..rows.axis(-1)?], &filter.dims()?[..1]].concat();
    let ([input, filter], keep_num_dims) = (write_all(l, [&rows, &filter])?, dims.len() > 2);
    let (bias, like) = (build::no_value(l), Term::unknown(DType::F32, Shape::new(dims)));
    let layer = FullyConnected {
        input,
        filter,
        bias,
        activation: Activation::None,
        weights_format: WeightsFormat::Default,
        asymmetric_quantize_inputs: None,
        keep_num_dims,
    };
    let value = add(l, layer, &like)?;
    resume(l, value, &like)
}
