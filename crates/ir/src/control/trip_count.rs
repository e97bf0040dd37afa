//! Trip counts by partial evaluation: a loop is run on its small, known values, such as its counters.

use rustc_hash::FxHashMap;

use super::is_true;
use crate::tensor::{self, Term};
use crate::{BlockId, Diagnostic, Ir, OpId, Value};

const MAX_ROUNDS: usize = 10_000;

/// Gives what is known of a value in one iteration of a loop.
pub type Known<'a> = &'a dyn Fn(Value) -> tensor::Result<Term>;

impl Ir {
    /// The trip count of the loop `op`. It fails if that does not follow from constants and shapes.
    /// `visit` is called for each iteration, with the values that are known in it.
    pub fn rounds(&self, op: OpId, visit: impl FnMut(Known)) -> Result<usize, Diagnostic> {
        self.rounds_up_to(op, MAX_ROUNDS, visit)
    }

    pub(crate) fn rounds_up_to(
        &self,
        op: OpId,
        most: usize,
        mut visit: impl FnMut(Known),
    ) -> Result<usize, Diagnostic> {
        let [cond, body] =
            self.as_loop(op).ok_or_else(|| Diagnostic::invalid("it is not a loop"))?;
        if self.ops(cond).any(|inner| self.next_op(inner).is_some() && !self.is_removable(inner)) {
            return Err(Diagnostic::unsupported("its condition has side effects"));
        }
        let mut state: Vec<_> = self.operands(op).iter().map(|&first| self.term(first)).collect();
        for count in 0..=most {
            let holds = self.run_on_counters(cond, state.clone(), &mut |_| ()).remove(0);
            match holds.and_then(|condition| condition.tensor().map(is_true)) {
                Ok(true) => state = self.run_on_counters(body, state, &mut visit),
                Ok(false) => return Ok(count),
                Err(_) => {
                    let error = Diagnostic::dynamic("its number of rounds is not known ahead");
                    return Err(error.help("fix the length with `input_shapes`"));
                }
            }
        }
        Err(Diagnostic::unsupported("it has too many rounds"))
    }

    fn run_on_counters(
        &self,
        block: BlockId,
        arguments: Vec<tensor::Result<Term>>,
        visit: &mut dyn FnMut(Known),
    ) -> Vec<tensor::Result<Term>> {
        let mut known: FxHashMap<Value, _> =
            self.arguments(block).iter().copied().zip(arguments).collect();
        let look_up = |known: &FxHashMap<_, _>, value| {
            known.get(&value).cloned().unwrap_or_else(|| self.term(value))
        };
        let may_count = |&value: &Value| {
            self.ty(value)
                .shape()
                .and_then(|shape| shape.element_count())
                .is_some_and(|count| count <= Term::MAX_PARTIAL)
        };
        for op in self.ops(block).filter(|&op| self.results(op).iter().all(may_count)) {
            let results = self.evaluate(op, |value| look_up(&known, value)).unwrap_or_default();
            known.extend(self.results(op).iter().copied().zip(results.into_iter().map(Ok)));
        }
        visit(&|value| look_up(&known, value));
        self.yielded(block).iter().map(|&value| look_up(&known, value)).collect()
    }
}
