//! Matrix products and Einstein summation.

use crate::{Binary, Contraction, Dim, Error, Result, Shape, Term, ensure};

/// An einsum equation for operands of known rank. Each axis has a label, ellipses included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Einsum {
    /// The labels of each operand's axes.
    pub inputs: Vec<Vec<u32>>,
    /// The labels of the result's axes.
    pub output: Vec<u32>,
}

/// Labels from here on stand for the axes of an ellipsis, counted from its end.
const ELLIPSIS: u32 = char::MAX as u32 + 1;

fn labels(text: &str, ellipsis_rank: usize) -> Vec<u32> {
    let (before, after) = text.split_once("...").unwrap_or((text, ""));
    let ellipsis = (0..if text.contains("...") { ellipsis_rank as u32 } else { 0 }).rev();
    before
        .chars()
        .map(u32::from)
        .chain(ellipsis.map(|axis| ELLIPSIS + axis))
        .chain(after.chars().map(u32::from))
        .collect()
}

fn position(labels: &[u32], label: u32) -> Option<usize> {
    labels.iter().position(|&other| other == label)
}

/// Two axes that have one label.
fn repeated(labels: &[u32]) -> Option<[usize; 2]> {
    (0..labels.len()).find_map(|axis| Some([position(&labels[..axis], labels[axis])?, axis]))
}

impl Einsum {
    /// Reads an equation such as `ab,...bc->...ac` for one or two operands of the given ranks.
    pub fn parse(equation: &str, ranks: &[usize]) -> Result<Einsum> {
        let equation = equation.replace(' ', "");
        let invalid = || {
            Error::Invalid(format!(
                "the equation `{equation}` does not fit operands of ranks {ranks:?}"
            ))
        };
        let (inputs, output) = equation.split_once("->").ok_or_else(invalid)?;
        if inputs.split(',').count() != ranks.len() || ranks.len() > 2 {
            return Err(invalid());
        }
        let mut widest = 0;
        let mut parsed = Vec::new();
        for (text, &rank) in inputs.split(',').zip(ranks) {
            let ellipsis_rank = rank.saturating_sub(labels(text, 0).len());
            widest = widest.max(ellipsis_rank);
            parsed.push(
                Some(labels(text, ellipsis_rank))
                    .filter(|labels| labels.len() == rank)
                    .ok_or_else(invalid)?,
            );
        }
        let einsum = Einsum { inputs: parsed, output: labels(output, widest) };
        if !einsum
            .output
            .iter()
            .all(|label| einsum.inputs.iter().any(|input| input.contains(label)))
        {
            return Err(invalid());
        }
        Ok(einsum)
    }

    /// Whether an operand or the result has a label twice, and so stands for a diagonal.
    pub fn has_diagonal(&self) -> bool {
        self.inputs.iter().chain([&self.output]).any(|labels| repeated(labels).is_some())
    }

    /// The axes of an operand that no other operand and no result has. They are summed first.
    pub fn private_axes(&self, operand: usize) -> Vec<usize> {
        let occurs = |label: &u32| {
            self.inputs.iter().chain([&self.output]).filter(|labels| labels.contains(label)).count()
        };
        (0..self.inputs[operand].len())
            .filter(|&axis| occurs(&self.inputs[operand][axis]) == 1)
            .collect()
    }

    /// The labels that an operand has left after its [`private_axes`](Self::private_axes).
    pub fn shared_labels(&self, operand: usize) -> Vec<u32> {
        let private = self.private_axes(operand);
        let labels = self.inputs[operand].iter().enumerate();
        labels.filter(|(axis, _)| !private.contains(axis)).map(|(_, &label)| label).collect()
    }

    /// The transposition that takes axes labelled `from` to the order `to`.
    pub fn permutation(from: &[u32], to: &[u32]) -> Vec<usize> {
        to.iter().filter_map(|&label| position(from, label)).collect()
    }
}

impl Term {
    /// Evaluates an einsum equation on one or two operands.
    pub fn einsum(equation: &str, operands: &[Term]) -> Result<Term> {
        let ranks = operands.iter().map(Term::rank).collect::<Result<Vec<_>>>()?;
        Term::summed_by(Einsum::parse(equation, &ranks)?, operands.to_vec())
    }

    fn summed_by(mut einsum: Einsum, mut operands: Vec<Term>) -> Result<Term> {
        for (labels, x) in einsum.inputs.iter_mut().zip(&mut operands) {
            while let Some([first, second]) = repeated(labels) {
                let last = labels.len() - 1;
                let matrices = x.move_axis(second, last)?.move_axis(first, last)?;
                *x = matrices
                    .band(Default::default(), &x.literal(0.0))?
                    .move_axis(last - 1, first)?;
                labels.remove(second);
            }
        }
        if let Some([first, second]) = repeated(&einsum.output) {
            einsum.output.remove(second);
            let last = einsum.output.len();
            let vectors = Term::summed_by(einsum, operands)?.move_axis(first, last - 1)?;
            return vectors
                .to_diagonal_matrices()?
                .move_axis(last - 1, first)?
                .move_axis(last, second);
        }

        let summed =
            |index: usize| operands[index].reduce(Binary::Add, &einsum.private_axes(index), false);
        let left = einsum.shared_labels(0);
        if operands.len() == 1 {
            return summed(0)?.transpose(&Einsum::permutation(&left, &einsum.output));
        }
        let right = einsum.shared_labels(1);
        let pairs = left
            .iter()
            .enumerate()
            .filter_map(|(axis, &label)| Some([axis, position(&right, label)?]));
        let (batch, inner): (Vec<_>, _) =
            pairs.partition(|pair| einsum.output.contains(&left[pair[0]]));
        let mut order: Vec<u32> = batch.iter().map(|pair| left[pair[0]]).collect();
        order.extend(left.iter().filter(|label| !right.contains(label)));
        order.extend(right.iter().filter(|label| !left.contains(label)));
        let product =
            summed(0)?.broadcasting_dot(&summed(1)?, Contraction { batch, summed: inner })?;
        product.transpose(&Einsum::permutation(&order, &einsum.output))
    }

    /// Multiplies the matrices in the last two axes, each transposed first if its flag says so.
    /// The axes before them broadcast.
    pub fn matmul(&self, other: &Term, transposed: [bool; 2]) -> Result<Term> {
        let rank = self.rank()?.max(other.rank()?);
        ensure!(
            self.rank()?.min(other.rank()?) >= 2,
            "cannot multiply shapes {} and {}",
            self.shape(),
            other.shape()
        );
        let raised = |x: &Term| x.reshape(&[&vec![Dim::ONE; rank - x.rank()?], x.dims()?].concat());
        let summed =
            vec![[rank - 1 - usize::from(transposed[0]), rank - 2 + usize::from(transposed[1])]];
        let batch = (0..rank - 2).map(|axis| [axis, axis]).collect();
        raised(self)?.broadcasting_dot(&raised(other)?, Contraction { batch, summed })
    }

    fn broadcasting_dot(&self, other: &Term, contraction: Contraction) -> Result<Term> {
        let mut left = self.dims()?.to_vec();
        let mut right = other.dims()?.to_vec();
        for &[a, b] in &contraction.batch {
            let dim = Shape::new([left[a]]).broadcast(&Shape::new([right[b]]))?.dims()?[0];
            left[a] = dim;
            right[b] = dim;
        }
        self.broadcast_to(&left)?.dot(&other.broadcast_to(&right)?, contraction)
    }
}
