//! The arithmetic of LiteRT's reference kernels for quantized tensors, bit for bit.
//!
//! An op's definition says what it ought to compute. These kernels say what a device does: they
//! round where it rounds, overflow where it overflows, and fail where it fails. Where C++ leaves a
//! result undefined, they give that of x86-64. An op on types for which LiteRT has no kernel is
//! left to its definition.
//!
//! Each is a formula on terms, so the interpreter computes what a compiler traces. A value on which
//! LiteRT fails is an error only where it is known.

mod binary;
mod encoding;
mod fixed_point;
mod formula;
mod image;
mod layer;
mod lstm;
mod moving;
mod multiplier;
mod normalization;
mod products;
mod quantize;
mod real_ratio;
mod reduction;
mod sums;
mod svdf;
mod tables;
mod unary;

use tensorkiln_ir::tensor::DType::{I8, I16, U8};
use tensorkiln_ir::tensor::{Result, Term};
use tensorkiln_ir::{AttrValue, Ir, OpId, Type};

use crate::Activation;
use crate::builtin::Opcode;
use encoding::{Encoding, Quantized};

/// A family of kernels. It gives `None` for an op that is not its own. No operand is empty.
type Family = fn(&Call<'_>) -> Option<Result<Term>>;

const FAMILIES: [Family; 7] = [
    products::run,
    binary::run,
    quantize::run,
    unary::run,
    normalization::run,
    reduction::run,
    image::run,
];

/// The results of `op`, if an integer kernel computes them.
pub(crate) fn run(ir: &Ir, op: OpId, operands: &[Option<Term>]) -> Option<Result<Vec<Term>>> {
    let mut values = ir.operands(op).iter().chain(ir.results(op));
    if !values.any(|&value| ir.ty(value).quantization().is_some()) {
        return None;
    }
    let call = Call { ir, op, code: Opcode::of(ir, op)?, operands };
    if operands.iter().flatten().any(|term| term.shape().element_count() == Some(0)) {
        return moving::run(&call);
    }
    match FAMILIES.iter().find_map(|family| family(&call)) {
        Some(result) => Some(result.map(|term| vec![term.computed()])),
        None => lstm::run(&call).or_else(|| svdf::run(&call)).or_else(|| moving::run(&call)),
    }
}

/// An op with its operands.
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
        Activation::fused_in(self.ir, self.op)
    }

    /// The stored elements of an operand, unless it is left out.
    fn term(&self, operand: usize) -> Option<&Term> {
        self.operands.get(operand)?.as_ref()
    }

    fn is_known(&self) -> bool {
        self.operands.iter().flatten().all(|term| term.tensor().is_ok())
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
        Some(Quantized { stored: self.term(operand)?.clone(), encoding })
    }

    /// The encoding of the result, within the range of any fused activation.
    fn result(&self) -> Option<Encoding> {
        Some(Encoding::of(self.result_type()?)?.activated(self.activation()))
    }

    /// The first operand and the result, if both have the same integers of 8 or 16 bits.
    fn input_and_result(&self) -> Option<(Quantized, Encoding)> {
        let input = self.quantized(0)?;
        let result = self.result()?;
        let fits = input.encoding.dtype == result.dtype && matches!(result.dtype, I8 | U8 | I16);
        fits.then_some((input, result))
    }
}
