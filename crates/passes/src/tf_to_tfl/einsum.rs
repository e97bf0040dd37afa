//! An einsum is one batched matrix product, with transposes and reshapes around it.

use tensorkiln_ir::Type;
use tensorkiln_ir::tensor::{Einsum, Shape};

use super::prelude::*;

pub(super) fn rules() -> Vec<Rule> {
    rules![lower_einsum]
}

type Label = u32;

/// A value with a label for each axis.
#[derive(Clone)]
struct Labelled {
    value: Value,
    labels: Vec<Label>,
}

/// A size, as the product of some axes of some values.
type Size = Vec<(Value, usize)>;

impl Labelled {
    fn transposed(&self, rw: &mut Rewriter, labels: Vec<Label>) -> Result<Self, Declined> {
        Ok(Self {
            value: build::transpose(rw, self.value, &Einsum::permutation(&self.labels, &labels))?,
            labels,
        })
    }

    /// The size of the axes with these `labels` together.
    fn size(&self, labels: &[Label]) -> Size {
        Einsum::permutation(&self.labels, labels)
            .into_iter()
            .map(|axis| (self.value, axis))
            .collect()
    }

    fn sizes(&self, labels: &[Label]) -> Vec<Size> {
        labels.chunks(1).map(|label| self.size(label)).collect()
    }

    /// The batch of matrices with these rows and columns. If it takes no transpose to get the
    /// columns first, it has them first, and says so.
    fn matrices(
        &self,
        rw: &mut Rewriter,
        batch: &[Label],
        [rows, columns]: [&[Label]; 2],
    ) -> Result<(Value, bool), Declined> {
        let is_swapped = self.labels != [batch, rows, columns].concat()
            && self.labels == [batch, columns, rows].concat();
        let [first, second] = if is_swapped { [columns, rows] } else { [rows, columns] };
        let ordered = self.transposed(rw, [batch, first, second].concat())?;
        let sizes =
            [ordered.sizes(batch), vec![ordered.size(first), ordered.size(second)]].concat();
        Ok((regroup(rw, ordered.value, &sizes)?, is_swapped))
    }
}

/// `einsum(a, b)` becomes a batched matmul, after summing the axes that only one operand has. Diagonals are declined.
fn lower_einsum(rw: &mut Rewriter, op: tf::Einsum) -> Rewrite {
    check_root(rw)?;
    let ranks = op
        .inputs
        .iter()
        .map(|&input| rw.ty(input).term()?.rank())
        .collect::<Result<Vec<_>, _>>()?;
    let einsum = Einsum::parse(&op.equation, &ranks)?;
    require!(!einsum.has_diagonal());
    let mut operands = Vec::new();
    for (index, mut value) in op.inputs.into_iter().enumerate() {
        if let private @ [_, ..] = einsum.private_axes(index).as_slice() {
            let axes = build::axes(rw, private)?;
            value = rw.add(tfl::Sum { input: value, axes, keep_dims: false })?;
        }
        operands.push(Labelled { value, labels: einsum.shared_labels(index) });
    }
    let result = match operands.as_slice() {
        [left, right] if goes_first(rw, right, left, &einsum.output) => {
            product(rw, right, left, &einsum.output)?
        }
        [left, right] => product(rw, left, right, &einsum.output)?,
        _ => operands.pop().matched()?,
    };
    let result = result.transposed(rw, einsum.output)?;
    rw.replace(result.value)
}

/// Weights go second, where they make a dense layer. Otherwise the output's order decides.
fn goes_first(rw: &Rewriter, one: &Labelled, other: &Labelled, output: &[Label]) -> bool {
    match (rw.constant(one.value), rw.constant(other.value)) {
        (None, Some(_)) => true,
        (Some(_), None) => false,
        _ => {
            let first_free = output
                .iter()
                .find(|label| one.labels.contains(label) != other.labels.contains(label));
            first_free.is_some_and(|label| one.labels.contains(label))
        }
    }
}

fn product(
    rw: &mut Rewriter,
    left: &Labelled,
    right: &Labelled,
    output: &[Label],
) -> Result<Labelled, Declined> {
    let select = |from: &[Label], keep: &dyn Fn(&Label) -> bool| {
        from.iter().copied().filter(keep).collect::<Vec<_>>()
    };
    let batch =
        select(output, &|label| left.labels.contains(label) && right.labels.contains(label));
    let summed = select(&left.labels, &|label| !output.contains(label));
    let rows = select(&left.labels, &|label| !right.labels.contains(label));
    let columns = select(output, &|label| !left.labels.contains(label));

    // Against a single matrix, all but the last of the rows' axes can stay apart as a batch.
    let apart = if batch.is_empty() && rows.len() < tfl::BatchMatMul::MAX_RANK {
        rows.len().saturating_sub(1)
    } else {
        0
    };
    let leading = [&batch, &rows[..apart]].concat();
    let (x, adj_x) = left.matrices(rw, &leading, [&rows[apart..], &summed])?;
    let (y, adj_y) = right.matrices(rw, &batch, [&summed, &columns])?;
    let matrices = rw.add(tf::BatchMatMulV2 { x, y, adj_x, adj_y })?;

    let leading_sizes = (0..leading.len()).map(|axis| vec![(matrices, axis)]).collect();
    let sizes = [leading_sizes, left.sizes(&rows[apart..]), right.sizes(&columns)].concat();
    let is_final = rows.len() == apart + 1 && columns.len() == 1;
    let value = if is_final { matrices } else { regroup(rw, matrices, &sizes)? };
    Ok(Labelled { value, labels: [batch, rows, columns].concat() })
}

/// Reshapes `input` to `sizes`. If several are unknown, ops compute them.
fn regroup(rw: &mut Rewriter, input: Value, sizes: &[Size]) -> Result<Value, Declined> {
    let term = rw.ty(input).term()?;
    if sizes.iter().cloned().eq((0..term.rank()?).map(|axis| vec![(input, axis)])) {
        return Ok(input);
    }
    let dim = |&(value, axis): &(Value, usize)| Ok(rw.ty(value).term()?.dims()?[axis]);
    let product = |size: &Size| {
        Ok(Dim::product(&size.iter().map(dim).collect::<Result<Vec<_>, Declined>>()?))
    };
    let dims = sizes.iter().map(product).collect::<Result<Vec<_>, Declined>>()?;
    let shape = if build::is_describable(&dims) {
        build::shape(rw, &dims)?
    } else {
        let values = sizes
            .iter()
            .zip(&dims)
            .map(|(size, &dim)| size_vector(rw, size, dim))
            .collect::<Result<_, _>>()?;
        rw.add(tfl::Concatenation::of(values, 0))?
    };
    Ok(rw.add_typed(tfl::Reshape { input, shape }, Type::tensor(Shape::new(dims), term.dtype())))
}

/// A vector with the one element `size`, whose axes are all of one value.
fn size_vector(rw: &mut Rewriter, size: &Size, dim: Dim) -> Result<Value, Declined> {
    if dim.get().is_some() {
        return build::ints(rw, [dim.signed()]);
    }
    let params = rw.add(tfl::Shape { input: size.first().matched()?.0 })?;
    let indices = build::ints(rw, size.iter().map(|&(_, axis)| axis as i64))?;
    let factors = rw.add(tfl::Gather::rows(params, indices))?;
    if size.len() == 1 {
        return Ok(factors);
    }
    let axes = build::axes(rw, &[0])?;
    rw.add(tfl::ReduceProd { input: factors, axes, keep_dims: true })
}
