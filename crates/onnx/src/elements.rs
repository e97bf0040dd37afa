//! The element types of results. A file need not state them, and they must be known even where a rank is not.

use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Ir, OpState};

/// The element type of each result of an op. The last holds for all further ones. An op without this gives the type
/// of its first operand.
#[derive(Clone, Copy, Debug)]
pub struct Gives(pub &'static [Element]);

/// Where the element type of a result comes from.
#[derive(Clone, Copy, Debug)]
pub enum Element {
    /// It is that of the operand at this position.
    Like(usize),
    /// It is that of the operand at this position, or without such an operand this one.
    LikeOr(usize, DType),
    /// It is this one.
    Is(DType),
}

pub(crate) const BOOLEANS: Gives = Gives(&[Element::Is(DType::Bool)]);
pub(crate) const FLOATS: Gives = Gives(&[Element::Is(DType::F32)]);
pub(crate) const INDICES: Gives = Gives(&[Element::Is(DType::I64)]);
pub(crate) const SUMS: Gives = Gives(&[Element::Is(DType::I32)]);
pub(crate) const VALUES_AND_INDICES: Gives = Gives(&[Element::Like(0), Element::Is(DType::I64)]);

impl Gives {
    /// The element type of the result at `position` of the op that `state` describes.
    pub fn dtype(ir: &Ir, state: &OpState, position: usize) -> Option<DType> {
        let Self(elements) = state.def.get().copied().unwrap_or(Self(&[Element::Like(0)]));
        let like = |at: usize| ir.ty(*state.operands.get(at)?).dtype();
        match *elements.get(position).or(elements.last())? {
            Element::Like(at) => like(at),
            Element::LikeOr(at, dtype) => like(at).or(Some(dtype)),
            Element::Is(dtype) => Some(dtype),
        }
    }
}
