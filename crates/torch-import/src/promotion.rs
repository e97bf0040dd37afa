//! PyTorch's type promotion, for the ops whose result does not show it.

use tensorkiln_ir::tensor::DType;

/// Within one kind of number, an operand of a higher rank decides the type.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    /// A number of Python.
    Number,
    /// A tensor without axes.
    Scalar,
    Tensor,
}

/// An operand of a higher kind decides the type, whatever its rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Bool,
    Integer,
    Float,
    Complex,
}

fn kind(dtype: DType) -> Kind {
    match dtype {
        DType::Bool => Kind::Bool,
        _ if dtype.is_integer() => Kind::Integer,
        _ if dtype.is_complex() => Kind::Complex,
        _ => Kind::Float,
    }
}

/// The least type that holds both.
fn promote(a: DType, b: DType) -> DType {
    let (low, high) = if (kind(a), a.bits()) <= (kind(b), b.bits()) { (a, b) } else { (b, a) };
    let is_mixed = kind(low) == kind(high) && low != high;
    match (low, high) {
        (DType::F64, DType::C64) => DType::C128,
        _ if is_mixed && low.is_float() && low.bits() == high.bits() => DType::F32,
        _ if is_mixed
            && low.is_signed() != high.is_signed()
            && (high.is_unsigned() || low.bits() == high.bits()) =>
        {
            DType::signed(2 * high.bits()).unwrap_or(DType::I64)
        }
        _ => high,
    }
}

/// The type in which an op computes on these operands.
pub(crate) fn result_type(operands: &[(Rank, DType)]) -> Option<DType> {
    let highest = operands.iter().map(|&(_, dtype)| kind(dtype)).max()?;
    let deciding = operands.iter().filter(|&&(_, dtype)| kind(dtype) == highest);
    let rank = deciding.clone().map(|&(rank, _)| rank).max()?;
    let dtype =
        deciding.filter(|&&(own, _)| own == rank).map(|&(_, dtype)| dtype).reduce(promote)?;
    let has_tensor = operands.iter().any(|&(rank, _)| rank != Rank::Number);
    Some(if rank == Rank::Number && has_tensor && dtype.is_float() { DType::F32 } else { dtype })
}
