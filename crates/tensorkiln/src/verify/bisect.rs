//! Bisection: finds the rewrite or pass that miscompiled a model. It relies on conversion being deterministic, and on
//! the interpreter running any mix of dialects.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use tensorkiln_ir::pass::Change;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Ir, Value};

use tensorkiln_passes::to_tfl::CHANNELS_LAST;

use super::ConversionCheck;
use super::compare::{Difference, Expected};
use super::program::{Program, numbers};
use super::reference::{Reference, Symptom};
use super::report::Culprit;

/// After this many stages that cannot be judged, the search settles for what it knows.
const MAX_SKIPPED: usize = 32;
/// The most bytes of inner tensors that are kept for comparison.
const MAX_KEPT: usize = 512 << 20;

/// Stage `n` is the program after `n` changes.
struct Search<'a> {
    conversion: &'a ConversionCheck<'a>,
    reference: &'a Reference<'a>,
    changes: Vec<Change>,
    /// The last stage before channels are moved.
    unadapted: usize,
    /// Whether the converted program fails to run. Otherwise, a stage that fails is only unfinished.
    is_failure: bool,
}

/// The first change after which the program shows `symptom`, if it is one of a pass.
pub(super) fn find(
    conversion: &ConversionCheck<'_>,
    reference: &Reference,
    symptom: &Symptom,
) -> Option<Culprit> {
    let changes = replay(conversion, |_, _, change| Some(change));
    let moves_channels =
        |change: &Change| matches!(change, Change::Pass(pass) if pass.name == CHANNELS_LAST.name);
    let unadapted = changes.iter().position(moves_channels).unwrap_or(changes.len());
    let search = Search {
        conversion,
        reference,
        changes,
        unadapted,
        is_failure: matches!(symptom, Symptom::Failure(_)),
    };
    // Whole passes first, since they leave programs that run.
    let ends_pass = |&stage: &usize| matches!(search.changes[stage - 1], Change::Pass(_));
    let all = 1..search.changes.len() + 1;
    let [good, bad] = search.bisect(all.clone().filter(ends_pass).collect(), [0, all.end]);
    all.contains(&bad).then_some(())?;
    search.culprit(search.bisect((good + 1..bad).collect(), [good, bad]))
}

/// Converts again, and collects what `pick` makes of each stage's number, program and last change.
fn replay<T: Send + 'static>(
    conversion: &ConversionCheck<'_>,
    pick: impl Fn(usize, &Ir, Change) -> Option<T> + Send + Sync + 'static,
) -> Vec<T> {
    let mut ir = conversion.source.ir.clone();
    let shared = Arc::new(Mutex::new((0, Vec::new())));
    let log = shared.clone();
    ir.watch(Some(Arc::new(move |ir, change| {
        let (stage, picked) = &mut *log.lock().unwrap_or_else(PoisonError::into_inner);
        *stage += 1;
        picked.extend(pick(*stage, ir, change));
    })));
    // It has succeeded before. Should it fail now, the changes up to there are still of use.
    let _ = conversion.pipeline.run(&mut ir);
    std::mem::take(&mut shared.lock().unwrap_or_else(PoisonError::into_inner).1)
}

impl Search<'_> {
    /// Narrows a good and a bad stage by those of `stages`, which lie between them.
    fn bisect(&self, mut stages: Vec<usize>, [mut good, mut bad]: [usize; 2]) -> [usize; 2] {
        let mut skipped = 0;
        while !stages.is_empty() && skipped < MAX_SKIPPED {
            let stage = stages.remove(stages.len() / 2);
            match self.is_good(stage) {
                Some(true) => good = stage,
                Some(false) => bad = stage,
                None => skipped += 1,
            }
            stages.retain(|stage| (good..bad).contains(stage));
        }
        [good, bad]
    }

    fn is_good(&self, stage: usize) -> Option<bool> {
        let program = self.program(stage, self.snapshot(stage)?)?;
        match self.reference.run(&program) {
            Ok(results) => Some(self.reference.compare(&results).is_ok()),
            Err(_) => self.is_failure.then_some(false),
        }
    }

    fn snapshot(&self, wanted: usize) -> Option<Ir> {
        let mut ir = match wanted {
            0 => self.conversion.source.ir.clone(),
            _ => replay(self.conversion, move |stage, ir, _| (stage == wanted).then(|| ir.clone()))
                .pop()?,
        };
        ir.watch(None);
        Some(ir)
    }

    fn program(&self, stage: usize, ir: Ir) -> Option<Program> {
        let ir = ir.verify().and_then(|()| self.conversion.source.prepared(ir)).ok()?;
        let is_adapted = stage > self.unadapted;
        let moved = if is_adapted { &self.conversion.options.channels_last[..] } else { &[] };
        Program::like(self.reference.source, ir, moved).ok()
    }

    fn culprit(&self, [good, bad]: [usize; 2]) -> Option<Culprit> {
        let pass = self.changes[bad - 1..].iter().find_map(|change| match change {
            Change::Pass(pass) => Some(pass.name),
            _ => None,
        })?;
        let before = self.snapshot(good)?;
        let after = self.snapshot(bad)?;
        let programs = [self.program(good, before.clone())?, self.program(bad, after.clone())?];
        let culprit = |rule, op, difference: Option<Difference>| Culprit {
            pass,
            rule,
            op: Some((after.name(op), after.location(op).clone())),
            difference: difference.map(|difference| difference.to_string()),
        };
        if let Change::Rewrite { rule, op, values, .. } = &self.changes[bad - 1]
            && good + 1 == bad
        {
            let pairs = values.iter().copied().zip(after.results(*op).iter().copied()).collect();
            match self.first_difference(&programs, &pairs) {
                // The rule is right, so the pass did the harm on its way there.
                Ok(1..) if !self.is_failure => {}
                outcome => {
                    return Some(culprit(
                        Some(*rule),
                        *op,
                        outcome.err().map(|(_, difference)| difference),
                    ));
                }
            }
        }
        let values = before.walk(before.root()).into_iter().flat_map(|op| before.results(op));
        let pairs = values
            .filter(|&&value| before.constant(value).is_none())
            .map(|&value| (value, value))
            .collect();
        Some(match self.first_difference(&programs, &pairs) {
            Err((value, difference)) => culprit(None, before.defining_op(value)?, Some(difference)),
            Ok(_) => Culprit { pass, rule: None, op: None, difference: None },
        })
    }

    /// Compares values of the second program with their `pairs` in the first, in the order in which
    /// they are computed. It gives how many agreed, or the first that did not.
    fn first_difference(
        &self,
        [before, after]: &[Program; 2],
        pairs: &HashMap<Value, Value>,
    ) -> Result<usize, (Value, Difference)> {
        let kept = pairs.values().map(|&value| (value, VecDeque::new()));
        let kept = RefCell::new(HashMap::<_, _>::from_iter(kept));
        let mut bytes = 0;
        self.observe(before, |value, tensor| {
            if let Some(queue) = kept.borrow_mut().get_mut(&value).filter(|_| bytes < MAX_KEPT) {
                bytes += tensor.byte_len();
                queue.push_back(numbers(before.ir.ty(value), tensor));
            }
        });
        let mut outcome = Ok(0);
        self.observe(after, |value, tensor| {
            let expected =
                pairs.get(&value).and_then(|old| kept.borrow_mut().get_mut(old)?.pop_front());
            if let (Ok(agreed), Some(expected)) = (&outcome, expected) {
                let found = numbers(after.ir.ty(value), tensor);
                let compared =
                    Expected::new(expected).compare(&found, self.reference.tolerance, 0.0);
                outcome = compared.map(|_| agreed + 1).map_err(|difference| (value, difference));
            }
        });
        outcome
    }

    /// Shows `see` all that `program` computes before it ends or fails.
    fn observe(&self, program: &Program, mut see: impl FnMut(Value, &Tensor)) {
        let mut interpreter = self.reference.interpreter(program);
        interpreter.observe(Box::new(|value, tensor| see(value, tensor)));
        let _ = program.run(&mut interpreter, &self.reference.calls);
    }
}
