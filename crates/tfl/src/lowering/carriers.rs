//! Type legalization. Most kernels take only `f32` and `i32`, so other element types are computed in those.

use tensorkiln_ir::rewrite::Step;
use tensorkiln_ir::tensor::DType::{self, *};
use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{Binary, Comparison, Result, Term, Unary};

/// The same result, computed in another element type.
pub(super) fn in_other_type(Step { primitive, operands, .. }: Step) -> Result<Option<Term>> {
    let data = match primitive {
        Primitive::Convert(_)
        | Primitive::Bitcast(_)
        | Primitive::Iota(_)
        | Primitive::Nonzero(_) => return Ok(None),
        Primitive::Select(_) => vec![1, 2],
        Primitive::Gather(_) => vec![0],
        Primitive::Scatter(_) => vec![0, 2],
        Primitive::DynamicUpdateSlice(_) => vec![0, 1],
        _ => (0..operands.len()).collect(),
    };
    let dtype = operands[data[0]].dtype();
    let is_ordering = matches!(
        primitive,
        Primitive::Comparison(_) | Primitive::Ranking(_) | Primitive::ArgReduce(_)
    );
    type There = fn(&Term) -> Result<Term>;
    type Back = fn(&Term, DType) -> Result<Term>;
    let (there, back): (There, Back) = match dtype {
        // Its padding is the identity of the narrow type.
        Bool | I8 | I16 | U8 | U16 if matches!(primitive, Primitive::Slide(_)) => return Ok(None),
        Bool | I8 | I16 | U8 | U16 => (|x| x.convert(I32), Term::convert),
        F64 | C64 | U64 if only_moves(primitive) => (|x| x.bitcast(I64), Term::bitcast),
        F16 | BF16 => (|x| x.convert(F32), Term::convert),
        U32 if ignores_sign(primitive) => (|x| x.bitcast(I32), Term::bitcast),
        U32 if is_ordering => {
            (|x| x.bitcast(I32)?.xor(&x.bitcast(I32)?.integer(i32::MIN.into())), Term::bitcast)
        }
        _ => return Ok(None),
    };
    let mut carried = operands.to_vec();
    for at in data {
        carried[at] = there(&operands[at])?;
    }
    let result = primitive.apply(&carried)?;
    Ok(Some(if is_ordering { result } else { back(&result, dtype)? }))
}

/// Whether the bits of the result are the same for signed and unsigned integers.
fn ignores_sign(primitive: &Primitive) -> bool {
    use Binary::{Add, And, Mul, Or, ShiftLeft, Sub, Xor};
    let wraps = |function: Binary| matches!(function, Add | Sub | Mul | And | Or | Xor | ShiftLeft);
    match primitive {
        &Primitive::Binary(function) => wraps(function),
        Primitive::Reduce(reduce) => wraps(reduce.function),
        Primitive::Slide(slide) => wraps(slide.function),
        Primitive::Scatter(scatter) => scatter.0.is_none_or(wraps),
        Primitive::Unary(function) => matches!(function, Unary::Neg | Unary::Not),
        Primitive::Comparison(relation) => {
            matches!(relation, Comparison::Equal | Comparison::NotEqual)
        }
        Primitive::Ranking(_) | Primitive::ArgReduce(_) => false,
        _ => true,
    }
}

pub(super) fn only_moves(primitive: &Primitive) -> bool {
    use Primitive::*;
    matches!(
        primitive,
        Broadcast(_)
            | Concat(_)
            | Gather(_)
            | DynamicUpdateSlice(_)
            | Pad(_)
            | Select(_)
            | Slice(_)
            | Transpose(_)
    )
}
