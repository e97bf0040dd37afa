//! Matrix products.

use tensorkiln_ir::tensor::Contraction;

use super::prelude::*;

aten_ops! { OPS, m, #[op(pure, with = Role::Layer)];
    Linear "linear"(x: Num, weight: Num, bias: Option<Num>) = linear(x, weight, bias);
    /// Also `mm`, `bmm`, `mv` and `dot`.
    Matmul "matmul"(x: Num, other: Num) = matmul(x, other);
    Vdot "vdot"(x: Num, other: Num) = matmul(&x.conjugate()?, other);
    /// Also `addmv` and `baddbmm`.
    Addmm "addmm"(x: Num, mat1: Num, mat2: Num, beta: Option<Num>, alpha: Option<Num>) =
        accumulated(x, &matmul(mat1, mat2)?, beta, alpha);
    Addbmm "addbmm"(x: Num, batch1: Num, batch2: Num, beta: Option<Num>, alpha: Option<Num>) =
        accumulated(x, &summed(batch1, batch2, vec![[0, 0], [2, 1]])?, beta, alpha);
    Addr "addr"(x: Num, vec1: Num, vec2: Num, beta: Option<Num>, alpha: Option<Num>) =
        accumulated(x, &vec1.expand_dims(1)?.mul(vec2)?, beta, alpha);
    Outer "outer"(x: Num, vec2: Num) = x.expand_dims(1)?.mul(vec2);
    Inner "inner"(x: Num, other: Num) = if x.rank()?.min(other.rank()?) == 0 { x.mul(other) } else { linear(x, other, &None) };
    Tensordot "tensordot"(x: Num, other: Num) { dims_self: Ints, dims_other: Ints } = {
        let mut sizes = [x.dims()?.to_vec(), other.dims()?.to_vec()];
        let mut pairs = Vec::new();
        for (&ours, &theirs) in dims_self.iter().zip(&*dims_other) {
            let [ours, theirs] = [x.axis(ours)?, other.axis(theirs)?];
            let size = Dim::common([&sizes[0][ours..=ours], &sizes[1][theirs..=theirs]])?[0];
            [sizes[0][ours], sizes[1][theirs]] = [size; 2];
            pairs.push([ours, theirs]);
        }
        summed(&x.expand(&sizes[0])?, &other.expand(&sizes[1])?, pairs)
    };
    Bilinear "bilinear"(input1: Num, input2: Num, weight: Num, bias: Option<Num>) = {
        let partial = summed(input1, weight, vec![[input1.axis(-1)?, 1]])?;
        partial.mul(&input2.expand_dims(-2)?)?.sum(&[input1.rank()?], false)?.plus(bias)
    };
    Kron "kron"(x: Num, other: Num) = {
        let rank = x.rank()?.max(other.rank()?);
        let spread = |x: &Term, side: usize| {
            x.spread(&Vec::from_iter((rank - x.rank()?..rank).map(|axis| 2 * axis + side)), 2 * rank)
        };
        (0..rank).try_fold(spread(x, 0)?.mul(&spread(other, 1)?)?, |product, axis| product.merged(axis..axis + 2))
    };
    Cross "cross"(x: Num, other: Num) { dim: Option<i64> } = {
        let first_of_three = || x.dims().ok()?.iter().position(|&size| size == Dim::new(3)).map(|axis| axis as i64);
        let dim = dim.or_else(first_of_three).unwrap_or(-1);
        let turned = |x: &Term, steps: i64| x.gather(&ints((0..3).map(|at| (at + steps) % 3)), x.axis(dim)?, 0);
        turned(x, 1)?.mul(&turned(other, 2)?)?.sub(&turned(x, 2)?.mul(&turned(other, 1)?)?)
    };
    Einsum "einsum"(tensors: Vec<Num>) { equation: String } = einsum(&equation, tensors);
}

fn summed(x: &Term, y: &Term, summed: Vec<[usize; 2]>) -> Result<Term> {
    x.dot(y, Contraction { batch: Vec::new(), summed })
}

pub(super) fn linear(x: &Term, weight: &Term, bias: &Option<Term>) -> Result<Term> {
    summed(x, weight, vec![[x.axis(-1)?, weight.axis(-1)?]])?.plus(bias)
}

pub(super) fn matmul(x: &Term, y: &Term) -> Result<Term> {
    match (x.rank()?, y.rank()?) {
        (_, 1 | 2) => summed(x, y, vec![[x.axis(-1)?, 0]]),
        (1, rank) => summed(x, y, vec![[0, rank.saturating_sub(2)]]),
        _ => x.batch_product(y, false),
    }
}

/// `beta * x + alpha * product`. With a `beta` of 0, not even a NaN of `x` counts.
fn accumulated(
    x: &Term,
    product: &Term,
    beta: &Option<Term>,
    alpha: &Option<Term>,
) -> Result<Term> {
    let scaled = product.times(alpha)?;
    if beta.as_ref().and_then(Term::number) == Some(0.0) {
        Ok(scaled)
    } else {
        scaled.add(&x.times(beta)?)
    }
}

/// Multiplies from left to right, and sums over each label as soon as nothing later has it.
fn einsum(equation: &str, operands: &[Term]) -> Result<Term> {
    let equation = equation.replace(' ', "");
    let (inputs, output) = equation
        .split_once("->")
        .map_or((&*equation, None), |(inputs, output)| (inputs, Some(output)));
    ensure!(
        inputs.split(',').count() == operands.len(),
        "the equation `{equation}` does not fit {} operands",
        operands.len()
    );
    // The axes of an ellipsis get letters that no equation has.
    let dots =
        |count: usize| String::from_iter(('α'..).take(count).collect::<Vec<_>>().into_iter().rev());
    let mut widest = 0;
    let mut labels = Vec::new();
    for (input, operand) in inputs.split(',').zip(operands) {
        let count = operand.rank()?.saturating_sub(input.replace("...", "").chars().count());
        widest = widest.max(count);
        labels.push(input.replace("...", &dots(count)));
    }
    let once = ('A'..='Z').chain('a'..='z').filter(|&label| inputs.matches(label).count() == 1);
    let output = output.map_or_else(
        || dots(widest) + &String::from_iter(once),
        |output| output.replace("...", &dots(widest)),
    );

    let size_of = |label: char| {
        let axes = labels
            .iter()
            .zip(operands)
            .flat_map(|(own, x)| own.chars().zip(x.dims().unwrap_or_default()));
        Ok(Dim::common(
            axes.filter(|&(own, _)| own == label).map(|(_, size)| std::slice::from_ref(size)),
        )?[0])
    };
    let aligned = |at: usize| {
        let x = operands[at].with_rank(labels[at].chars().count())?;
        let dims = labels[at].chars().map(size_of).collect::<Result<Vec<_>>>()?;
        x.expand(&dims)?.reshape(&dims)
    };
    let mut product = aligned(0)?;
    let mut own = labels[0].clone();
    for at in 1..operands.len() {
        let later = labels[at + 1..].concat() + &output;
        let both = own.clone() + &labels[at];
        let is_kept = |&(place, label): &(usize, char)| {
            later.contains(label) && both.find(label) == Some(place)
        };
        let kept = if at + 1 == operands.len() {
            output.clone()
        } else {
            both.char_indices().filter(is_kept).map(|(_, label)| label).collect()
        };
        product = Term::einsum(&format!("{own},{}->{kept}", labels[at]), &[product, aligned(at)?])?;
        own = kept;
    }
    if operands.len() == 1 {
        Term::einsum(&format!("{own}->{output}"), &[product])
    } else {
        Ok(product)
    }
}
