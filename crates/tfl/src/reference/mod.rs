//! The arithmetic of LiteRT's reference kernels for quantized tensors, bit for bit.
//!
//! An op's definition says what it ought to compute. These kernels say what a device does: they
//! round where it rounds, overflow where it overflows, and fail where it fails. Where C++ leaves a
//! result undefined, they give that of x86-64. An op on types for which LiteRT has no kernel is
//! left to its definition.

mod binary;
mod encoding;
mod fixed_point;
mod image;
mod lstm;
mod moving;
mod multiplier;
mod normalization;
mod products;
mod reduction;
mod sums;
mod tables;
mod unary;

use tensorkiln_ir::tensor::{Result, Tensor, Term};
use tensorkiln_ir::{AttrValue, Ir, OpId, Type};

use crate::Activation;
use crate::builtin::Opcode;
use encoding::{Encoding, Quantized};

/// A family of kernels. It gives `None` for an op that is not its own.
type Family = fn(&Call<'_>) -> Option<Result<Tensor>>;

const FAMILIES: [Family; 7] = [
    products::run,
    binary::run,
    unary::run,
    normalization::run,
    reduction::run,
    image::run,
    lstm::run,
];

/// The results of `op`, if an integer kernel computes them.
pub(crate) fn run(ir: &Ir, op: OpId, operands: &[Option<Term>]) -> Option<Result<Vec<Term>>> {
    if operands.iter().flatten().any(|term| term.tensor().is_err()) {
        return None;
    }
    let mut values = ir.operands(op).iter().chain(ir.results(op));
    let is_quantized = values.any(|&value| ir.ty(value).quantization().is_some());
    let is_empty = operands.iter().flatten().any(|term| term.tensor().is_ok_and(Tensor::is_empty));
    if !is_quantized || is_empty {
        return None;
    }
    let call = Call { ir, op, code: Opcode::of(ir, op)?, operands };
    match FAMILIES.iter().find_map(|family| family(&call)) {
        Some(result) => Some(result.map(|tensor| vec![tensor.into()])),
        None => Some(moving::run(&call)?.map(|all| all.into_iter().map(Term::from).collect())),
    }
}

/// An op with its operands, none of which is empty.
struct Call<'a> {
    ir: &'a Ir,
    op: OpId,
    code: Opcode,
    operands: &'a [Option<Term>],
}

impl Call<'_> {
    fn attr<T: AttrValue>(&self, name: &str) -> Option<T> {
        self.ir.attrs(self.op).get(name)
    }

    fn activation(&self) -> Activation {
        self.attr(Activation::ATTRIBUTE).unwrap_or(Activation::None)
    }

    /// The stored elements of an operand, unless it is left out.
    fn tensor(&self, operand: usize) -> Option<&Tensor> {
        self.operands.get(operand)?.as_ref()?.tensor().ok()
    }

    fn ty(&self, operand: usize) -> Option<Type> {
        Some(self.ir.ty(*self.ir.operands(self.op).get(operand)?))
    }

    fn result_type(&self) -> Option<Type> {
        Some(self.ir.ty(*self.ir.results(self.op).first()?))
    }

    /// An operand that has one scale.
    fn quantized(&self, operand: usize) -> Option<Quantized> {
        let encoding = Encoding::of(self.ty(operand)?)?;
        Some(Quantized { stored: self.tensor(operand)?.clone(), encoding })
    }

    /// The encoding of the result, within the range of any fused activation.
    fn result(&self) -> Option<Encoding> {
        Some(Encoding::of(self.result_type()?)?.activated(self.activation()))
    }

    /// The first operand and the result, if both have the same integers of 8 or 16 bits.
    fn input_and_result(&self) -> Option<(Quantized, Encoding)> {
        let input = self.quantized(0)?;
        let result = self.result()?;
        let fits = input.encoding.dtype == result.dtype && matches!(result.dtype.bits(), 8 | 16);
        fits.then_some((input, result))
    }
}
