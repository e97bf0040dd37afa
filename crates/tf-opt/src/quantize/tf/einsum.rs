//! Recognizes the einsum equations that XLA computes as one dot product.

/// Whether `equation` has two operands and no ellipsis, and its result lists the batch axes, then the other
/// axes of the left operand in their order, then those of the right.
pub(super) fn is_plain_product(equation: &str) -> bool {
    let Some((operands, result)) = equation.split_once("->").filter(|_| !equation.contains('.'))
    else {
        return false;
    };
    let [left, right] = operands.split(',').collect::<Vec<_>>()[..] else { return false };
    let kept = |own: &str, other: &str, is_shared: bool| -> Vec<usize> {
        own.chars()
            .filter(|&axis| other.contains(axis) == is_shared)
            .filter_map(|axis| result.find(axis))
            .collect()
    };
    let free = [kept(left, right, false), kept(right, left, false)].concat();
    free.is_sorted() && free.first().is_none_or(|&first| first >= kept(left, right, true).len())
}
