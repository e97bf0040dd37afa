//! Demand-driven constant propagation: what is known of a value before the program runs. A query
//! evaluates definitions backwards from the value, through small tensors only and within a budget.

use rustc_hash::FxHashMap;

use crate::tensor::{Result, Tensor, Term};
use crate::{Attr, Ir, OpId, Owner, Traits, Value};

/// Values that an analysis has proven constant, though no constant op defines them.
pub type Constants = FxHashMap<Value, Tensor>;

/// Bounds the work of one [`Ir::term`] query, which keeps inference linear in the program's size.
const OPS_PER_QUERY: usize = 96;
/// Sizes pass through floats too, as when an image is scaled by a factor, but only through a few
/// ops. Most floats are data, so an op on them counts as many.
const MAX_FLOAT_SIZES: usize = 4;
const COST_OF_FLOAT_OP: usize = 16;

impl Ir {
    /// The elements of `value`, if a constant op defines it.
    pub fn constant(&self, value: Value) -> Option<&Tensor> {
        let op = self.defining_op(value).filter(|&op| self.has(op, Traits::CONSTANT))?;
        let Attr::Dense(dense) = self.attrs(op).attr("value")? else { return None };
        Some(dense.tensor())
    }

    /// What is known about `value` before the program runs: its type, the elements of a constant,
    /// and those elements of a small tensor that follow from constants and shapes.
    pub fn term(&self, value: Value) -> Result<Term> {
        self.term_given(value, &Constants::default())
    }

    /// Like [`term`](Self::term), when more values are `known`.
    pub fn term_given(&self, value: Value, known: &Constants) -> Result<Term> {
        self.term_within(value, known, &mut { OPS_PER_QUERY })
    }

    fn term_within(&self, value: Value, known: &Constants, budget: &mut usize) -> Result<Term> {
        if let Some(tensor) = self.constant(value).or_else(|| known.get(&value)) {
            return Ok(tensor.clone().into());
        }
        let declared = self.ty(value).term()?;
        let (limit, cost) = if declared.dtype().is_float() {
            (MAX_FLOAT_SIZES, COST_OF_FLOAT_OP)
        } else {
            (Term::MAX_PARTIAL, 1)
        };
        let may_be_shape = declared.shape().element_count().is_some_and(|count| count <= limit);
        let Owner::Result(op, index) = self.owner(value) else { return Ok(declared) };
        if !may_be_shape || *budget < cost {
            return Ok(declared);
        }
        *budget -= cost;
        let computed = self.evaluate(op, |operand| self.term_within(operand, known, budget));
        let computed = computed.ok().and_then(|terms| terms.into_iter().nth(index));
        let fits =
            |term: &Term| term.dtype() == declared.dtype() && term.shape() == declared.shape();
        Ok(computed.filter(fits).unwrap_or(declared))
    }

    /// What is known about the results of `op` before the program runs.
    pub fn result_terms(&self, op: OpId) -> Result<Vec<Term>> {
        self.evaluate(op, |operand| self.term(operand))
    }
}
