//! Runs an op's definition: on types to infer them, on constants to fold, and on data to interpret.

use super::{Constants, InferTypes, Math, Semantics, Terms};
use crate::interfaces::Overwrites;
use crate::rewrite::Symbols;
use crate::tensor::{self, Error, Result, Term, ensure};
use crate::{Ir, OpId, Traits, Type, Value};

impl Ir {
    /// Runs the definition of `op` on the terms that `operand` supplies. Quantized operands and
    /// results are stored integers here, and are dequantized for the definition. It computes
    /// [sparingly](tensor::sparingly): a step that would be too costly gives only its type.
    pub fn evaluate(
        &self,
        op: OpId,
        operand: impl FnMut(Value) -> Result<Term>,
    ) -> Result<Vec<Term>> {
        tensor::sparingly(|| self.evaluate_fully(op, operand))
    }

    /// Like [`evaluate`](Self::evaluate), with no limit on the cost. Use it to run or trace a
    /// program.
    pub fn evaluate_fully(
        &self,
        op: OpId,
        operand: impl FnMut(Value) -> Result<Term>,
    ) -> Result<Vec<Term>> {
        self.evaluate_with(op, None, operand)
    }

    /// Runs or traces `op` with its dialect's reference kernel. `None` if it has none, so that its
    /// definition applies. An operand is `None` if it is omitted or is no tensor. Quantized
    /// operands and results are stored integers. The results are followed by the new values of the
    /// operands that the op [`Overwrites`].
    pub fn run_kernel(&self, op: OpId, operands: &[Option<Term>]) -> Option<Result<Vec<Term>>> {
        self.def(op).dialect()?.kernels?(self, op, operands)
    }

    /// Like [`evaluate_fully`](Self::evaluate_fully), for an op that [`Overwrites`] operands. Their next values
    /// come after the results.
    pub fn evaluate_overwriting(
        &self,
        op: OpId,
        mut operand: impl FnMut(Value) -> Result<Term>,
    ) -> Result<Vec<Term>> {
        let numbers = |value| self.ty(value).dequantize(operand(value)?);
        let Terms { results, overwritten } = self.define(op, None, numbers)?;
        let values = self.results(op).iter().copied().chain(self.overwritten_by(op));
        let terms = values.zip(results.into_iter().chain(overwritten));
        terms.map(|(value, term)| self.ty(value).quantize(term)).collect()
    }

    /// The operands that `op` [`Overwrites`].
    pub fn overwritten_by(&self, op: OpId) -> Vec<Value> {
        let positions = self.def(op).get().map_or(&[][..], |Overwrites(positions)| positions);
        positions.iter().filter_map(|&at| self.operands(op).get(at).copied()).collect()
    }

    pub(crate) fn evaluate_with(
        &self,
        op: OpId,
        symbols: Option<&Symbols>,
        mut operand: impl FnMut(Value) -> Result<Term>,
    ) -> Result<Vec<Term>> {
        if self.has(op, Traits::FORWARDS) {
            return self.operands(op).iter().map(|&value| operand(value)).collect();
        }
        if let Some(tensor) = self.results(op).first().and_then(|&result| self.constant(result)) {
            return Ok(vec![tensor.clone().into()]);
        }
        let numbers = |value| self.ty(value).dequantize(operand(value)?);
        let terms = self.define(op, symbols, numbers)?.results;
        // An op that is still being built has no results yet.
        if self.results(op).is_empty() {
            return Ok(terms);
        }
        let results = self.results(op).iter().zip(terms);
        results.map(|(&result, term)| self.ty(result).quantize(term)).collect()
    }

    /// Runs the definition of `op` on the stored integers of quantized values, and not on the numbers
    /// that they stand for. That is the kernel of an op that only moves elements.
    pub fn evaluate_stored(
        &self,
        op: OpId,
        operand: impl FnMut(Value) -> Result<Term>,
    ) -> Result<Vec<Term>> {
        Ok(self.define(op, None, operand)?.results)
    }

    fn define(
        &self,
        op: OpId,
        symbols: Option<&Symbols>,
        operand: impl FnMut(Value) -> Result<Term>,
    ) -> Result<Terms> {
        let undefined = || Error::Unsupported(format!("computing '{}'", self.name(op)));
        let semantics = self.interface::<dyn Semantics>(op).ok_or_else(undefined)?;
        let math = Math::of(self, op, symbols, operand)?;
        let terms = semantics.define(&math)?;
        let defined = terms.results.len();
        let declared = math.result_count();
        ensure!(declared == 0 || defined == declared, "{declared} results, not {defined}");
        Ok(terms)
    }

    /// The types that the results of `op` must have, given its operands.
    pub fn infer_types(&self, op: OpId) -> Result<Vec<Type>> {
        self.infer_types_given(op, &Constants::default())
    }

    /// Like [`infer_types`](Self::infer_types), when more values are `known`.
    pub fn infer_types_given(&self, op: OpId, known: &Constants) -> Result<Vec<Type>> {
        if self.has(op, Traits::FORWARDS) {
            return Ok(self.types(self.operands(op)));
        }
        if let Some(inference) = self.interface::<dyn InferTypes>(op) {
            return inference.infer_types(self);
        }
        let typed = |(index, term): (usize, &Term)| {
            // Several element types share a `DType`, as `index` and `i64` do.
            let declared = self.results(op).get(index).map(|&result| self.ty(result).element());
            let element = declared.filter(|element| element.stored().dtype() == Some(term.dtype()));
            Type::tensor(term.shape().clone(), element.unwrap_or_else(|| term.dtype().into()))
        };
        let terms = self.evaluate(op, |operand| self.term_given(operand, known))?;
        Ok(terms.iter().enumerate().map(typed).collect())
    }
}
