//! Constant folding, and the one policy on when it pays.

use rustc_hash::FxHashMap;

use super::{Matched, Rewrite, Rewriter};
use crate::storage::OpSet;
use crate::tensor::{self, Tensor, Term};
use crate::{Dense, Ir, OpId, Owner, Traits, Value, require};

/// A fold may yield this many bytes whatever its operands weigh. More must not outweigh them, or
/// folding would undo a tiling or a compression and grow the file.
const FREE_BYTES: usize = 32 * 1024;

/// A cache of what is known about small results that are not constants. It stays valid across
/// rewrites, and saves each later op a search back through its producers.
#[derive(Default)]
pub(super) struct Findings {
    terms: FxHashMap<Value, Term>,
    /// Ops of whose results only the types are known. They are the most, so they take a bit each.
    unknown: OpSet,
}

impl Findings {
    fn about(&self, ir: &Ir, value: Value) -> Option<Term> {
        if ir.defining_op(value).is_some_and(|op| self.unknown.contains(op)) {
            return ir.ty(value).term().ok();
        }
        self.terms.get(&value).cloned()
    }

    fn record(&mut self, ir: &Ir, op: OpId, terms: &[Term]) {
        let is_kept = |&(&result, term): &(&Value, &Term)| {
            let is_declared = |declared: Term| {
                declared.dtype() == term.dtype() && declared.shape() == term.shape()
            };
            term.shape().element_count().is_some_and(|count| count <= Term::MAX_PARTIAL)
                && ir.ty(result).term().is_ok_and(is_declared)
        };
        let found = || ir.results(op).iter().zip(terms);
        if found().all(|entry| entry.1.is_unknown() && is_kept(&entry)) {
            self.unknown.insert(op);
        } else {
            self.unknown.remove(op);
            self.terms.extend(found().filter(is_kept).map(|(&value, term)| (value, term.clone())));
        }
    }
}

/// Replaces an op with constants if all its results are known.
pub(super) fn fold(rw: &mut Rewriter<'_>, findings: &mut Findings) -> Rewrite {
    let op = rw.root();
    let dialect = rw.def(op).dialect().matched()?;
    let is_transparent = rw.has(op, Traits::CONSTANT) || rw.has(op, Traits::FORWARDS);
    require!(rw.has(op, Traits::PURE) && !is_transparent && !rw.results(op).is_empty());
    let term =
        |operand| findings.about(rw, operand).map_or_else(|| seen_through(rw, op, operand), Ok);
    let terms = rw.evaluate(op, term).ok().matched()?;
    findings.record(rw, op, &terms);
    let tensors: Option<Vec<&Tensor>> = terms.iter().map(|term| term.tensor().ok()).collect();
    let tensors = tensors.matched()?;

    let consumed = rw.operands(op).iter().filter_map(|&operand| rw.constant(operand));
    let budget = consumed.map(weight).sum::<usize>().max(FREE_BYTES);
    require!(
        tensors.iter().try_fold(budget, |left, tensor| left.checked_sub(weight(tensor))).is_some()
    );

    let mut constants = Vec::new();
    for (tensor, result) in tensors.into_iter().zip(rw.results(op).to_vec()) {
        let declared = rw.ty(result);
        let value = Dense::with_element(tensor.clone(), declared.element()).matched()?;
        require!(value.ty().refines(declared));
        let mut constant = (dialect.constant)(value);
        // In such a dialect a constant may have a looser type than its value, which spares a cast.
        let is_lenient = constant.def.dialect().is_some_and(|own| own.accepts_refined_operands);
        if is_lenient && rw.uses(result).any(|used| !rw.accepts_refinement(used)) {
            constant.result_types = vec![declared];
        }
        let constant = rw.add_state(constant);
        constants.push(rw.result(constant));
    }
    rw.replace_all(&constants).ok().matched()
}

/// Whether `op` maps large data to large results. If folding it fails, it will fail until its operands change,
/// since nothing is looked through.
pub(super) fn is_data_op(ir: &Ir, op: OpId) -> bool {
    let is_data =
        |&value: &Value| ir.constant(value).is_none() && !is_within(ir, value, FREE_BYTES);
    ir.regions(op).is_empty()
        && ir.results(op).iter().all(is_data)
        && ir.operands(op).iter().any(is_data)
}

fn is_within(ir: &Ir, value: Value, bytes: usize) -> bool {
    let size = |term: Term| term.shape().element_count()?.checked_mul(term.dtype().size());
    ir.ty(value).term().ok().and_then(size).is_some_and(|size| size <= bytes)
}

/// The term of `operand` for folding `user`. If the user's results are small, this evaluates
/// producers that were too large to fold, as when a corner is sliced from a large mask.
fn seen_through(ir: &Ir, user: OpId, operand: Value) -> tensor::Result<Term> {
    const MAX_OPS: usize = 16;
    const MAX_BYTES: usize = 64 << 20;
    fn is_formula(ir: &Ir, value: Value, budget: &mut usize) -> bool {
        let Some(op) = ir.defining_op(value) else { return false };
        ir.constant(value).is_some()
            || ir.ty(value).is_none()
            || budget.checked_sub(1).inspect(|&left| *budget = left).is_some()
                && ir.has(op, Traits::PURE)
                && ir.regions(op).iter().all(|&region| ir.captures(region).is_empty())
                && ir.operands(op).iter().all(|&operand| is_formula(ir, operand, budget))
                && is_within(ir, value, MAX_BYTES)
    }
    fn computed(ir: &Ir, value: Value) -> tensor::Result<Term> {
        let unknown = || tensor::Error::Unknown("the value of an operand");
        let Owner::Result(op, index) = ir.owner(value) else { return Err(unknown()) };
        ir.evaluate(op, |operand| computed(ir, operand))?.into_iter().nth(index).ok_or_else(unknown)
    }
    let shrinks = ir.constant(operand).is_none()
        && ir.results(user).iter().all(|&result| is_within(ir, result, FREE_BYTES))
        && !is_within(ir, operand, FREE_BYTES)
        && is_formula(ir, operand, &mut { MAX_OPS });
    shrinks.then(|| computed(ir, operand).ok()).flatten().map_or_else(|| ir.term(operand), Ok)
}

/// A splat weighs one element. Whoever writes a file must keep large ones from being spelled out.
fn weight(tensor: &Tensor) -> usize {
    if tensor.is_splat() { tensor.dtype().size() } else { tensor.byte_len() }
}
