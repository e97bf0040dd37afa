//! Lowers the elementwise primitives.

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::rewrite::{Declined, Lowering, Matched};
use tensorkiln_ir::tensor::{Binary, Comparison, DType, Dim, Term, Unary};
use tensorkiln_ir::{OpState, require};

use super::{Written, add, add_state, write_all};
use crate::*;

pub(super) fn unary(l: &mut Lowering, function: Unary, x: &Term, result: &Term) -> Written {
    let def =
        DIALECT.op_defs().find(|def| def.get() == Some(&Pointwise::Unary(function))).matched()?;
    let mut state = OpState::new(def);
    state.operands.push(l.write(x)?);
    add_state(l, state, result)
}

pub(super) fn binary(
    l: &mut Lowering,
    function: Binary,
    [x, y]: [&Term; 2],
    result: &Term,
) -> Written {
    let [lhs, rhs] = write_all(l, [x, y])?;
    let dtype = x.dtype();
    let state = match function {
        Binary::And | Binary::Min if dtype == DType::Bool => OpState::of(LogicalAnd { lhs, rhs }),
        Binary::Or | Binary::Max if dtype == DType::Bool => OpState::of(LogicalOr { lhs, rhs }),
        Binary::Xor if dtype == DType::Bool => OpState::of(NotEqual { lhs, rhs }),
        Binary::Mul if lhs == rhs && dtype == DType::F32 => OpState::of(Square { x: lhs }),
        Binary::Add => OpState::of(Add::of(lhs, rhs)),
        Binary::Sub => OpState::of(Sub::of(lhs, rhs)),
        Binary::Mul => OpState::of(Mul::of(lhs, rhs)),
        Binary::Div => OpState::of(Div::of(lhs, rhs)),
        Binary::FloorDiv => OpState::of(FloorDiv { lhs, rhs }),
        Binary::FloorMod => OpState::of(FloorMod { lhs, rhs }),
        Binary::Pow => OpState::of(Pow { lhs, rhs }),
        // These kernels may drop a NaN. With a constant they stay all the same, since activations fuse.
        Binary::Max | Binary::Min if dtype.is_float() && !l.is_constant(x) && !l.is_constant(y) => {
            let relation =
                if function == Binary::Max { Comparison::Greater } else { Comparison::Less };
            return l.write(&x.compare(relation, y)?.or(&x.is_nan()?)?.select(x, y)?);
        }
        Binary::Max => OpState::of(Maximum { lhs, rhs }),
        Binary::Min => OpState::of(Minimum { lhs, rhs }),
        Binary::Xor => OpState::of(BitwiseXor { lhs, rhs }),
        // This kernel does not broadcast.
        Binary::Atan2 => {
            let spread = |own: &Term, other: &Term| match result.dims()? {
                // A selection broadcasts its operands to sizes that have no name.
                dims if dims.contains(&Dim::UNKNOWN) => other.is_nan()?.select(other, own),
                dims => own.broadcast_to(dims),
            };
            let [y, x] = write_all(l, [&spread(x, y)?, &spread(y, x)?])?;
            OpState::of(Atan2 { y, x })
        }
        // This kernel reads a negative distance as 0.
        Binary::ShiftRight if dtype == DType::I32 => OpState::of(RightShift {
            lhs,
            rhs: l.write(&y.is_below(0.0)?.select(&y.integer(31), y)?)?,
        }),
        _ => return Err(Declined::NO_MATCH),
    };
    add_state(l, state, result)
}

pub(super) fn compare(
    l: &mut Lowering,
    relation: Comparison,
    operands: [&Term; 2],
    result: &Term,
) -> Written {
    let [lhs, rhs] = write_all(l, operands)?;
    match relation {
        Comparison::Equal => add(l, Equal { lhs, rhs }, result),
        Comparison::NotEqual => add(l, NotEqual { lhs, rhs }, result),
        Comparison::Less => add(l, Less { lhs, rhs }, result),
        Comparison::LessEqual => add(l, LessEqual { lhs, rhs }, result),
        Comparison::Greater => add(l, Greater { lhs, rhs }, result),
        Comparison::GreaterEqual => add(l, GreaterEqual { lhs, rhs }, result),
    }
}

pub(super) fn select(l: &mut Lowering, operands: [&Term; 3], result: &Term) -> Written {
    if let Some(truth) = operands[0].tensor().ok().and_then(|known| known.uniform_value()) {
        let chosen = operands[if truth != 0.0 { 1 } else { 2 }];
        if let Ok(value) = l.write(&chosen.broadcast_to(result.dims()?)?) {
            return Ok(value);
        }
    }
    let [condition, x, y] = write_all(l, operands)?;
    add(l, SelectV2 { condition, x, y }, result)
}

pub(super) fn convert(l: &mut Lowering, x: &Term, result: &Term) -> Written {
    for dtype in [x.dtype(), result.dtype()] {
        require!(Cast::DTYPES.contains(&dtype), "LiteRT has no cast for {dtype}");
    }
    let input = l.write(x)?;
    add(l, Cast { input }, result)
}

pub(super) fn bitcast(l: &mut Lowering, x: &Term, result: &Term) -> Written {
    for dtype in [x.dtype(), result.dtype()] {
        require!(Bitcast::DTYPES.contains(&dtype), "computing with {dtype} is not supported");
    }
    let input = l.write(x)?;
    add(l, Bitcast { input }, result)
}
