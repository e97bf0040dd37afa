//! Run-time checks for the operands on which a primitive fails in the interpreter. The code goes on with some
//! harmless value, and reports the first failure at its end.

use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{Binary, Comparison, DType, Result, Shape, Term};

use super::builder::Builder;
use super::{Kind, NodeId};
use crate::Status;

impl Builder<'_> {
    /// Adds the check that `primitive` needs, unless the ranges of its operands prove that it passes.
    pub(super) fn check(&mut self, primitive: &Primitive, operands: &[NodeId]) -> Result<()> {
        let size = |axis: usize| self.nodes[operands[0]].sizes[axis] as i64;
        let Some(&second) = operands.get(1) else { return Ok(()) };
        let Some(range) = self.nodes[second].range else { return Ok(()) };
        let term = self.term(second);
        let outside = |least: i64, greatest: i64| {
            let bound = |relation, bound: i64| term.compare(relation, &term.integer(bound));
            let below = (range.least < least.into()).then(|| bound(Comparison::Less, least));
            let above = (range.greatest > greatest.into()).then(|| match greatest {
                ..0 => term.compare(Comparison::Equal, &term),
                _ => bound(Comparison::Greater, greatest),
            });
            below.into_iter().chain(above).reduce(|below, above| below?.or(&above?))
        };
        let (status, fails) = match primitive {
            Primitive::Gather(gather) => {
                (Status::IndexOutOfRange, outside(0, size(gather.axis) - 1))
            }
            Primitive::Scatter(_) => (Status::IndexOutOfRange, outside(-1, size(0) - 1)),
            Primitive::Binary(Binary::Div | Binary::FloorDiv | Binary::FloorMod | Binary::Rem) => {
                let may_be_zero = range.least <= 0 && range.greatest >= 0;
                (Status::DomainError, may_be_zero.then(|| term.equals(0.0)))
            }
            Primitive::Binary(Binary::Pow) => {
                (Status::DomainError, (range.least < 0).then(|| term.is_below(0.0)))
            }
            _ => return Ok(()),
        };
        fails.map_or(Ok(()), |fails| self.fail_if_any(&fails?, status))
    }

    fn fail_if_any(&mut self, flags: &Term, status: Status) -> Result<()> {
        let any = flags.reduce(Binary::Or, &Vec::from_iter(0..flags.rank()?), false)?;
        let count = self.nodes.len();
        let flag = self.node(&any)?;
        // An earlier flag has its check already.
        if flag >= count && self.number(flag) != Some(0.0) || self.number(flag) == Some(1.0) {
            self.add(DType::Bool, &Shape::of(&[]), vec![flag], Kind::Check(status))?;
        }
        Ok(())
    }
}
