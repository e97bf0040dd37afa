//! The primitives convert and bitcast, which change the element type by value or by bits.

use super::{Flow, Rule, Source};
use crate::carrier::with_carrier;
use crate::{DType, Dim, Result, Shape, Tensor, Term, ensure};

impl Term {
    /// Converts each element. Floats are truncated towards zero and saturate, and integers wrap.
    pub fn convert(&self, dtype: DType) -> Result<Term> {
        if dtype == self.dtype() { Ok(self.clone()) } else { Term::apply(Convert(dtype), &[self]) }
    }

    /// Reads the same bits as another type. A narrower type adds a last axis for the pieces, with
    /// the lowest bits first, and a wider type takes such an axis away.
    pub fn bitcast(&self, dtype: DType) -> Result<Term> {
        if dtype == self.dtype() { Ok(self.clone()) } else { Term::apply(Bitcast(dtype), &[self]) }
    }
}

/// See [`Term::convert`].
#[derive(Clone, Debug, PartialEq)]
pub struct Convert(pub(super) DType);

impl Rule for Convert {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        Ok((self.0, operands[0].shape().clone()))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let x = &operands[0];
        // `as` saturates only to types of whole bytes.
        if let Some((low, high)) = dtype.integer_range().filter(|_| matches!(dtype.bits(), 2 | 4))
            && x.dtype().is_float()
        {
            let limited = |&byte: &u8| (byte as i8).clamp(low as i8, high as i8) as u8;
            let bytes = self.compute(operands, DType::I8, sizes).to_bytes();
            return Tensor::dense(dtype, sizes, Vec::from_iter(bytes.iter().map(limited)).into());
        }
        with_carrier!(x.dtype(), T => Tensor::from_carrier(dtype, sizes, x.to_vec::<T>()))
    }

    fn flow(&self) -> Flow {
        Flow::Combines(Convert(DType::Bool).into())
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}

/// See [`Term::bitcast`].
#[derive(Clone, Debug, PartialEq)]
pub struct Bitcast(DType);

impl Rule for Bitcast {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let x = operands[0];
        let to = self.0;
        let narrow = x.dtype().bits().min(to.bits());
        let wide = x.dtype().bits().max(to.bits());
        ensure!(wide.is_multiple_of(narrow), "the bits of {} do not make up {to}", x.dtype());
        if narrow == wide {
            return Ok((to, x.shape().clone()));
        }
        let mut dims = x.dims()?.to_vec();
        let pieces = Dim::new(wide / narrow);
        if to.bits() == narrow {
            dims.push(pieces);
        } else {
            let fits = dims.pop().is_some_and(|last| last.unify(pieces).is_ok());
            ensure!(fits, "{to} needs a last axis of size {pieces}, not the shape {}", x.shape());
        }
        Ok((to, Shape::new(dims)))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let from = operands[0].dtype();
        let bytes = operands[0].to_bytes();
        if from.bits() >= 8 && dtype.bits() >= 8 {
            return Tensor::dense(dtype, sizes, bytes);
        }
        if from.bits() == 4 && dtype.bits() >= 8 {
            let pairs = bytes.as_chunks().0.iter().map(|[low, high]| low & 0xF | high << 4);
            return Tensor::dense(dtype, sizes, Vec::from_iter(pairs).into());
        }
        let bits =
            bytes.iter().flat_map(|byte| (0..from.bits().min(8)).map(move |at| byte >> at & 1));
        let bits: Vec<u8> = bits.collect();
        let width = dtype.bits().min(8);
        let byte = |bits: &[u8]| {
            let top = bits.iter().rev().fold(0, |byte, bit| byte << 1 | bit) << (8 - width);
            if dtype.is_signed() { (top as i8 >> (8 - width)) as u8 } else { top >> (8 - width) }
        };
        Tensor::dense(dtype, sizes, bits.chunks(width).map(byte).collect())
    }

    fn source(&self, _: usize, operand: &[usize], _: &[usize], axis: usize) -> Option<Source> {
        (axis < operand.len()).then_some(Source::Along(axis))
    }
}
