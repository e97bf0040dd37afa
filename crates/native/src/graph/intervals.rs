//! Interval analysis of integers. It proves that most indices need no check.

use tensorkiln_ir::tensor::primitive::{Primitive, Reduce};
use tensorkiln_ir::tensor::{Binary, Unary};

use super::{Kind, Node};

/// Larger constants are not read for their range.
const MAX_READ: usize = 1 << 20;

/// The least and the greatest value that an element may have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Interval {
    pub(crate) least: i128,
    pub(crate) greatest: i128,
}

impl Interval {
    pub(crate) fn is_within(self, least: i128, greatest: i128) -> bool {
        least <= self.least && self.greatest <= greatest
    }

    pub(super) fn spanning(values: impl IntoIterator<Item = i128>) -> Option<Self> {
        values.into_iter().map(|value| Self { least: value, greatest: value }).reduce(Self::union)
    }

    fn union(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), greatest: self.greatest.max(other.greatest) }
    }

    /// For a `function` that has its extremes where its operands have theirs.
    fn at_corners(self, other: Self, function: fn(i128, i128) -> Option<i128>) -> Option<Self> {
        let corners = [self.least, self.greatest]
            .into_iter()
            .flat_map(|x| [other.least, other.greatest].map(|y| function(x, y)));
        Self::spanning(corners.collect::<Option<Vec<_>>>()?)
    }
}

/// The range of `node`, whose operands are among `nodes`. What may wrap around has the range of its type.
pub(super) fn of(node: &Node, nodes: &[Node]) -> Option<Interval> {
    let (least, greatest) = node.dtype.integer_range()?;
    let found = match &node.kind {
        Kind::Constant(tensor) if node.dtype.is_signed() || node.dtype.bits() < 64 => {
            let distinct = Some(tensor.unrepeated()).filter(|distinct| distinct.len() <= MAX_READ);
            distinct.and_then(|values| {
                Interval::spanning(values.to_vec::<i64>().into_iter().map(i128::from))
            })
        }
        Kind::Step(primitive) => {
            let operands = node.operands.iter().map(|&operand| nodes[operand].range);
            of_step(primitive, &Vec::from_iter(operands))
        }
        _ => None,
    };
    let exact = found.filter(|range| range.is_within(least, greatest));
    Some(exact.unwrap_or(Interval { least, greatest }))
}

fn of_step(primitive: &Primitive, operands: &[Option<Interval>]) -> Option<Interval> {
    use Primitive as P;
    let union =
        |ranges: &[Option<Interval>]| ranges.iter().copied().reduce(|x, y| Some(x?.union(y?)))?;
    match (primitive, operands) {
        (&P::Binary(function), &[x, y]) => of_binary(function, x?, y?),
        (P::Unary(Unary::Abs), &[x]) => Interval::spanning([0, x?.least.abs(), x?.greatest.abs()]),
        (P::Requantize(result), _) => {
            Interval::spanning([result.least.into(), result.greatest.into()])
        }
        (P::Select(_), [_, choices @ ..]) => union(choices),
        (P::Concat(_) | P::Pad(_), parts) => union(parts),
        (
            P::Convert(_)
            | P::Reshape(_)
            | P::Broadcast(_)
            | P::Transpose(_)
            | P::Slice(_)
            | P::Gather(_),
            &[x, ..],
        ) => x,
        (P::Reduce(Reduce { function: Binary::Max | Binary::Min, .. }), &[x]) => x,
        _ => None,
    }
}

fn of_binary(function: Binary, x: Interval, y: Interval) -> Option<Interval> {
    let is_distance = y.is_within(0, 63);
    match function {
        Binary::Add => x.at_corners(y, i128::checked_add),
        Binary::Sub => x.at_corners(y, i128::checked_sub),
        Binary::Mul => x.at_corners(y, i128::checked_mul),
        Binary::Max => x.at_corners(y, |x, y| Some(x.max(y))),
        Binary::Min => x.at_corners(y, |x, y| Some(x.min(y))),
        Binary::Div if y.least > 0 => x.at_corners(y, i128::checked_div),
        Binary::Rem if y.least > 0 => Interval::spanning([
            x.least.clamp(1 - y.greatest, 0),
            x.greatest.clamp(0, y.greatest - 1),
        ]),
        Binary::ShiftLeft if is_distance => x.at_corners(y, |x, y| x.checked_mul(1 << y)),
        Binary::ShiftRight if is_distance => x.at_corners(y, |x, y| Some(x >> y)),
        Binary::And => {
            let masks = [x, y].into_iter().filter(|mask| mask.least >= 0);
            Interval::spanning([0, masks.map(|mask| mask.greatest).min()?])
        }
        _ => None,
    }
}
