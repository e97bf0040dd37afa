//! Lowers elementwise primitives. StableHLO has no implicit broadcasting.

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::rewrite::{Lowering, Matched, Step};
use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{Binary, DType, Dim, Term};
use tensorkiln_ir::{Op, OpDef, OpState};

use super::{Written, add, add_state};
use crate::*;

pub(super) fn applying(function: Pointwise) -> Option<&'static OpDef> {
    DIALECT.op_defs().find(|def| def.get() == Some(&function))
}

pub(super) fn apply(l: &mut Lowering, Step { primitive, operands, result, .. }: Step) -> Written {
    let def = match *primitive {
        Primitive::Binary(Binary::ShiftRight) if result.dtype().is_signed() => {
            ShiftRightArithmetic::def()
        }
        Primitive::Binary(Binary::ShiftRight) => ShiftRightLogical::def(),
        Primitive::Binary(Binary::FloorMod) => {
            let rest = operands[0].binary(Binary::Rem, &operands[1])?;
            let y = &operands[1];
            let opposes = rest.is_below(0.0)?.xor(&y.is_below(0.0)?)?;
            return l
                .write(&rest.equals(0.0)?.select(&rest, &opposes.select(&rest.add(y)?, &rest)?)?);
        }
        Primitive::Binary(function) => applying(Pointwise::Binary(function)).matched()?,
        Primitive::Unary(function) => applying(Pointwise::Unary(function)).matched()?,
        Primitive::Select(_) => Select::def(),
        _ => Compare::def(),
    };
    let mut state = OpState::new(def);
    let dims = common_sizes(l, operands, result)?;
    for operand in operands {
        let is_whole = operand.dims()? == result.dims()?
            && (operands.len() == 1 || !result.dims()?.contains(&Dim::UNKNOWN));
        let whole =
            if is_whole { operand.clone() } else { l.resolved(operand)?.broadcast_to(&dims)? };
        state.operands.push(l.write(&whole)?);
    }
    if let &Primitive::Comparison(relation) = primitive {
        use Direction::*;
        let direction =
            [Eq, Ne, Ge, Gt, Le, Lt].into_iter().find(|direction| direction.relation() == relation);
        state.attrs.set("comparison_direction", direction.matched()?);
    }
    add_state(l, state, result)
}

/// The sizes of the result. Where those of several operands are open, it is any that is not 1.
fn common_sizes(
    l: &mut Lowering,
    operands: &[Term],
    result: &Term,
) -> Result<Vec<Dim>, tensorkiln_ir::rewrite::Declined> {
    let mut dims = result.dims()?.to_vec();
    for (from_end, dim) in
        dims.iter_mut().rev().enumerate().filter(|(_, dim)| **dim == Dim::UNKNOWN)
    {
        let mut open = Vec::new();
        for operand in operands {
            open.extend(
                l.resolved(operand)?
                    .dims()?
                    .iter()
                    .rev()
                    .nth(from_end)
                    .filter(|own| !own.is_known())
                    .copied(),
            );
        }
        let size = |dim| Term::of_size(DType::I32, dim);
        *dim = match open[..] {
            [only] => only,
            _ => {
                let first = size(*open.first().matched()?);
                l.as_size(&open[1..].iter().try_fold(first, |so_far, &next| {
                    so_far.equals(1.0)?.select(&size(next), &so_far)
                })?)?
            }
        };
    }
    Ok(dims)
}

/// Complex numbers have ops of their own to go to and from a last axis of their two parts.
pub(super) fn bitcast(l: &mut Lowering, x: &Term, result: &Term) -> Written {
    match (x.dtype().complex_part(), result.dtype().complex_part()) {
        (None, Some(part)) => {
            let parts = x.bitcast(part)?.unstack(-1, 2)?;
            let lhs = l.write(&parts[0])?;
            let rhs = l.write(&parts[1])?;
            l.add(Complex { lhs, rhs })
        }
        (Some(_), None) => {
            let operand = l.write(x)?;
            let real = l.add(Real { operand })?;
            let imaginary = l.add(Imag { operand })?;
            let parts = Term::stack(&[l.trace(real)?, l.trace(imaginary)?], -1)?;
            l.write(&parts.bitcast(result.dtype())?)
        }
        _ => l.write(x).and_then(|operand| add(l, BitcastConvert { operand }, result)),
    }
}
