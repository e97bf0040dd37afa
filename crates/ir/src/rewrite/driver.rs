//! The greedy pattern rewrite driver: applies rules, folds constants and removes dead ops from a worklist,
//! until a fixed point.

use rustc_hash::FxHashMap;

use super::fold::{Findings, fold, is_data_op};
use super::{Declined, Rewrite, Rewriter, Rule};
use crate::pass::Change;
use crate::storage::OpSet;
use crate::{Diagnostic, Ir, OpDef, OpId, Value};

/// With more rewrites per op than this, rules are taken to undo each other, and the driver fails.
const FUEL_PER_OP: usize = 200;
const FOLDING: &str = "folding";

/// For each op that is left, why the last rule that gave a reason declined it.
pub type Reasons = FxHashMap<OpId, Diagnostic>;

/// A set of rules, ready to apply.
pub struct Driver {
    by_kind: FxHashMap<&'static OpDef, Vec<Rule>>,
    for_any_op: Vec<Rule>,
    folds: bool,
}

impl Driver {
    /// A driver that folds, and tries rules in the order given, those for one kind of op first.
    pub fn new(rules: impl IntoIterator<Item = Rule>) -> Self {
        let mut driver =
            Self { by_kind: FxHashMap::default(), for_any_op: Vec::new(), folds: true };
        for rule in rules {
            match rule.kind {
                Some(kind) => driver.by_kind.entry(kind).or_default().push(rule),
                None => driver.for_any_op.push(rule),
            }
        }
        driver
    }

    /// The same driver, but it does not fold constants.
    pub fn without_folding(self) -> Self {
        Self { folds: false, ..self }
    }

    /// Rewrites the ops inside `scope`.
    pub fn run(&self, ir: &mut Ir, scope: OpId) -> Result<Reasons, Diagnostic> {
        let mut worklist = Worklist::over(ir, scope);
        let mut fuel = FUEL_PER_OP * (worklist.stack.len() + 1);
        // A rewrite requeues only its neighbours, but a rule may look further. So sweep until
        // nothing changes.
        loop {
            let fuel_before = fuel;
            let mut findings = Findings::default();
            while let Some(op) = worklist.next(ir) {
                let Some(rule) = self.visit(ir, op, &mut worklist, &mut findings) else { continue };
                let endless = || ir.error(op, format!("is rewritten without end, last by {rule}"));
                fuel = fuel.checked_sub(1).ok_or_else(endless)?;
            }
            if fuel == fuel_before {
                return Ok(worklist.reasons);
            }
            worklist = Worklist { unfoldable: worklist.unfoldable, ..Worklist::over(ir, scope) };
        }
    }

    /// Visits each op inside `scope` once, from the last to the first. So the larger of two nested
    /// patterns wins, and a rule sees its operands' producers unchanged.
    pub fn run_bottom_up(&self, ir: &mut Ir, scope: OpId) {
        let mut worklist = Worklist::over(ir, scope);
        for op in std::mem::take(&mut worklist.stack) {
            if !ir.is_erased(op) {
                self.visit(ir, op, &mut worklist, &mut Findings::default());
            }
        }
    }

    /// Gives the name of the rule that changed something.
    fn visit(
        &self,
        ir: &mut Ir,
        op: OpId,
        worklist: &mut Worklist,
        findings: &mut Findings,
    ) -> Option<&'static str> {
        if ir.is_dead(op) {
            worklist.replace(ir, op, &[]);
            return Some("dead code removal");
        }
        if self.folds && !worklist.unfoldable.contains(op) {
            if worklist.attempt(ir, op, FOLDING, |rw| fold(rw, findings)) {
                return Some(FOLDING);
            } else if is_data_op(ir, op) {
                worklist.unfoldable.insert(op);
            }
        }
        let mut rules = self.by_kind.get(ir.def(op)).into_iter().flatten().chain(&self.for_any_op);
        rules.find(|rule| worklist.attempt(ir, op, rule.name, &rule.apply)).map(Rule::name)
    }
}

/// The ops left to visit in one top-down round. Those that a rewrite affects are queued again.
struct Worklist {
    stack: Vec<OpId>,
    queued: OpSet,
    /// The ops that need not be evaluated again until an operand is replaced.
    unfoldable: OpSet,
    reasons: Reasons,
}

impl Worklist {
    fn over(ir: &mut Ir, scope: OpId) -> Self {
        let mut stack = ir.walk(scope).split_off(1);
        stack.reverse();
        // Dead users would make values look shared.
        for &op in &stack {
            if !ir.is_erased(op) && ir.is_dead(op) {
                ir.erase(op);
            }
        }
        let queued = stack.iter().copied().collect();
        Self { stack, queued, unfoldable: OpSet::default(), reasons: Reasons::default() }
    }

    fn next(&mut self, ir: &Ir) -> Option<OpId> {
        let op = std::iter::from_fn(|| self.stack.pop()).find(|&op| !ir.is_erased(op))?;
        self.queued.remove(op);
        Some(op)
    }

    fn queue(&mut self, ops: impl IntoIterator<Item = OpId>) {
        self.stack.extend(ops.into_iter().filter(|&op| self.queued.insert(op)));
    }

    fn attempt(
        &mut self,
        ir: &mut Ir,
        op: OpId,
        name: &'static str,
        rule: impl FnOnce(&mut Rewriter<'_>) -> Rewrite,
    ) -> bool {
        match Rewriter::attempt(ir, op, rule) {
            Ok((values, added)) => {
                // The new ops come next and in order, so that a rule sees its operands folded.
                added.iter().for_each(|&op| _ = self.queued.insert(op));
                self.replace(ir, op, &values);
                self.stack.extend(added.into_iter().rev());
                ir.announce(|| Change::Rewrite { rule: name, op, values });
                true
            }
            Err(Declined(reason)) => {
                self.reasons.extend(reason.map(|reason| (op, *reason)));
                false
            }
        }
    }

    /// Replaces `op`, and at once erases what only it kept alive, so that use counts stay true.
    fn replace(&mut self, ir: &mut Ir, op: OpId, values: &[Value]) {
        for &result in ir.results(op) {
            ir.users(result).for_each(|user| self.unfoldable.remove(user));
            self.queue(ir.users(result));
        }
        let mut released = ir.operands(op).to_vec();
        ir.replace_op(op, values);
        while let Some(value) = released.pop() {
            match ir.defining_op(value).filter(|&op| !ir.is_erased(op) && ir.is_dead(op)) {
                Some(dead) => {
                    released.extend(ir.operands(dead));
                    ir.erase(dead);
                }
                None if ir.has_one_use(value) => self.queue(ir.users(value)),
                None => {}
            }
        }
    }
}
