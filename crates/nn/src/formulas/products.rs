//! Matrix products.

use tensorkiln_ir::tensor::Contraction;

use super::*;

/// The product of `x` and `y`, summed over these pairs of their axes.
pub fn tensordot(x: &Term, y: &Term, summed: Vec<[usize; 2]>) -> Result<Term> {
    x.dot(y, Contraction { batch: Vec::new(), summed })
}

/// `x · weightᵀ + bias`.
pub fn linear(x: &Term, weight: &Term, bias: &Option<Term>) -> Result<Term> {
    tensordot(x, weight, vec![[x.axis(-1)?, weight.axis(-1)?]])?.plus(bias)
}

/// NumPy's product, which takes vectors, matrices and batches of those.
pub fn matmul(x: &Term, y: &Term) -> Result<Term> {
    match (x.rank()?, y.rank()?) {
        (_, 1 | 2) => tensordot(x, y, vec![[x.axis(-1)?, 0]]),
        (1, rank) => tensordot(x, y, vec![[0, rank.saturating_sub(2)]]),
        _ => x.batch_product(y, false),
    }
}

/// Parses the `equation` of an [`einsum`] into a letter for each axis of each operand, and of the result.
pub fn einsum_labels(equation: &str, operands: &[Term]) -> Result<(Vec<String>, String)> {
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
    Ok((labels, output))
}

/// NumPy's `einsum`. It multiplies from left to right, and sums over each label as soon as nothing later has it.
pub fn einsum(equation: &str, operands: &[Term]) -> Result<Term> {
    let (labels, output) = einsum_labels(equation, operands)?;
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

/// Grouped-query attention: repeats each head of `x` for its group of the query's `heads`.
pub fn repeat_kv_heads(x: &Term, heads: Option<Dim>) -> Result<Term> {
    let own = x.dim(-3).ok().and_then(Dim::get);
    let Some((heads, own)) =
        heads.zip(own).filter(|&(heads, own)| 1 < own && Some(own) < heads.get())
    else {
        return Ok(x.clone());
    };
    let axis = x.axis(-3)?;
    let (before, matrix) = x.dims()?.split_at(axis + 1);
    let grouped = [before, &[heads.divide(own)?], matrix].concat();
    x.expand_dims(-3)?.expand(&grouped)?.reshape(&[&before[..axis], &[heads], matrix].concat())
}
