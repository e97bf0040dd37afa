//! A softmax multiplies by the reciprocal of its sum, since dividing takes ten times as long. Other divisions stay:
//! a reciprocal could overflow, or miss an exact quotient.

use tensorkiln_ir::tensor::primitive::{Primitive, Reduce};
use tensorkiln_ir::tensor::{Binary, Result, Term, Unary};

use super::NodeId;
use super::builder::Builder;

impl Builder<'_> {
    /// The quotient of `exp(x - max(x))` and its sum, which lies between 1 and the number of its terms.
    pub(super) fn softmax_by_reciprocal(
        &self,
        primitive: &Primitive,
        operands: &[NodeId],
    ) -> Option<Result<Term>> {
        let (Primitive::Binary(Binary::Div), &[powers, divisor]) = (primitive, operands) else {
            return None;
        };
        let &[x, greatest] =
            self.operands_of(self.operands_of(powers, Unary::Exp)?[0], Binary::Sub)?
        else {
            return None;
        };
        let sum = self.unrepeated(divisor);
        let axes = self.reduced_axes(sum, Binary::Add, powers)?;
        let is_shifted = self.reduced_axes(self.unrepeated(greatest), Binary::Max, x) == Some(axes);
        let sum = self.term(sum);
        is_shifted.then(|| self.term(powers).mul(&sum.literal(1.0).div(&sum)?))
    }

    /// What `id` broadcasts, or else itself.
    fn unrepeated(&self, id: NodeId) -> NodeId {
        let node = &self.nodes[id];
        if let Some(Primitive::Broadcast(_)) = node.primitive() {
            self.unrepeated(node.operands[0])
        } else {
            id
        }
    }

    /// The axes along which `id` reduces `x` by `function`, if it keeps them with the size 1.
    fn reduced_axes(&self, id: NodeId, function: Binary, x: NodeId) -> Option<&[usize]> {
        let mut source = id;
        let axes = loop {
            let node = &self.nodes[source];
            source = match (node.primitive()?, &node.operands[..]) {
                (Primitive::Reduce(Reduce { function: own, axes }), &[operand]) => {
                    break (*own == function && operand == x).then_some(axes)?;
                }
                (Primitive::Reshape(_), &[operand]) => operand,
                // JAX starts its maximum with minus infinity.
                (Primitive::Binary(Binary::Max), &[first, second]) => {
                    let is_nothing = |id| self.number(id) == Some(f64::NEG_INFINITY);
                    if is_nothing(first) { second } else { is_nothing(second).then_some(first)? }
                }
                _ => return None,
            };
        };
        let mut sizes = self.nodes[x].sizes.clone();
        axes.iter().for_each(|&axis| sizes[axis] = 1);
        (self.nodes[id].sizes == sizes).then_some(axes)
    }
}
