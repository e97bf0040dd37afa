//! Function inlining, top-down over the call graph so that each op moves once. Sizes are first measured bottom-up,
//! which finds recursion and bounds the growth.

use std::iter::zip;

use rustc_hash::FxHashMap;

use crate::dialects::func::{Func, Return};
use crate::pass::{Anchor, Context, Pass, PassResult};
use crate::{At, BlockId, Diagnostic, Ir, OpId, SymbolTable, Value, ValueMap};

/// Replaces calls with the callee's body, and deletes private functions as their last call goes.
/// Functions with several blocks stay, as do those that lead to recursion.
pub static INLINE: Pass =
    Pass::new("inline", Anchor::Module, "Replace calls with the bodies of their functions", run);

/// A few nested calls can describe exponentially many ops.
const MAX_INLINED_OPS: usize = 20_000_000;

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let table = SymbolTable::of(ir, module);
    let mut inliner =
        Inliner { table, mentions: FxHashMap::default(), sizes: FxHashMap::default() };
    inliner.count_mentions(ir, module, 1);
    let functions = Func::all_in(ir, module);
    let callees_first = inliner.measure(ir, &functions)?;
    // Callers go first, so that each op moves once, straight to where it stays.
    let recursive = functions.iter().filter(|function| !inliner.sizes.contains_key(function));
    for function in recursive.chain(callees_first.iter().rev()).copied().collect::<Vec<_>>() {
        let mut pending = if ir.is_erased(function) { Vec::new() } else { ir.walk(function) };
        while let Some(op) = pending.pop() {
            pending.extend(inliner.inline(ir, op).unwrap_or_default());
        }
    }
    Ok(())
}

struct Inliner {
    table: SymbolTable,
    /// How often each symbol's op is named anywhere.
    mentions: FxHashMap<OpId, isize>,
    /// How many ops each function that leads to no recursion has once all is inlined.
    sizes: FxHashMap<OpId, usize>,
}

impl Inliner {
    fn callee(&self, ir: &Ir, call: OpId) -> Option<OpId> {
        self.table.lookup(ir.callee(call)?).filter(|&callee| ir.is::<Func>(callee))
    }

    fn count_mentions(&mut self, ir: &Ir, op: OpId, change: isize) {
        for named in
            ir.symbols_used_within(op).into_iter().filter_map(|used| self.table.lookup(used))
        {
            *self.mentions.entry(named).or_default() += change;
        }
    }

    /// Fills in `sizes`, and gives the functions in it, each after all that it calls.
    fn measure(&mut self, ir: &Ir, functions: &[OpId]) -> Result<Vec<OpId>, Diagnostic> {
        let mut callers = FxHashMap::<OpId, Vec<OpId>>::default();
        let mut unmeasured_calls = FxHashMap::default();
        for &function in functions {
            let callees: Vec<_> =
                ir.walk(function).iter().filter_map(|&op| self.callee(ir, op)).collect();
            unmeasured_calls.insert(function, callees.len());
            callees
                .into_iter()
                .for_each(|callee| callers.entry(callee).or_default().push(function));
        }
        let mut order: Vec<OpId> =
            functions.iter().copied().filter(|f| unmeasured_calls[f] == 0).collect();
        let mut done = 0;
        while let Some(&function) = order.get(done) {
            let size_of = |op| self.callee(ir, op).map_or(1, |callee| self.sizes[&callee]);
            let size = ir.walk(function).into_iter().map(size_of).sum();
            if size > MAX_INLINED_OPS {
                return Err(
                    ir.error(function, format!("would inline to over {MAX_INLINED_OPS} ops"))
                );
            }
            self.sizes.insert(function, size);
            for caller in callers.remove(&function).unwrap_or_default() {
                let left =
                    unmeasured_calls.entry(caller).and_modify(|left| *left -= 1).or_default();
                order.extend((*left == 0).then_some(caller));
            }
            done += 1;
        }
        Ok(order)
    }

    /// Inlines `call` if it is one that can be, and gives the ops that take its place.
    fn inline(&mut self, ir: &mut Ir, call: OpId) -> Option<Vec<OpId>> {
        let callee = self.callee(ir, call).filter(|callee| self.sizes.contains_key(callee))?;
        let body = ir.only_block(callee)?;
        let returns = ir.last_op(body).is_some_and(|last| ir.is::<Return>(last));
        if !returns
            || !fit(ir, ir.operands(call), ir.arguments(body))
            || !fit(ir, ir.yielded(body), ir.results(call))
        {
            return None;
        }
        self.count_mentions(ir, call, -1);
        let expendable = if ir.is_private(callee) && self.mentions[&callee] == 0 {
            callee
        } else {
            self.count_mentions(ir, callee, 1);
            ir.copy_op(callee, At::After(callee), &mut ValueMap::default())
        };
        let inlined = splice(ir, call, ir.only_block(expendable)?);
        ir.erase(expendable);
        Some(inlined)
    }
}

fn fit(ir: &Ir, given: &[Value], wanted: &[Value]) -> bool {
    given.len() == wanted.len()
        && given
            .iter()
            .zip(wanted)
            .all(|(&given, &wanted)| ir.ty(given).unify(ir.ty(wanted)).is_some())
}

/// Moves the ops of `body` into the place of `call`.
fn splice(ir: &mut Ir, call: OpId, body: BlockId) -> Vec<OpId> {
    let dialect = ir.def(call).dialect();
    let site = ir.location(call).clone();
    for (argument, passed) in zip(ir.arguments(body).to_vec(), ir.operands(call).to_vec()) {
        ir.replace_uses_casting(argument, passed, dialect);
    }
    let outermost = ir.move_contents(body, At::Before(call));
    let moved: Vec<OpId> = outermost.into_iter().flat_map(|op| ir.walk(op)).collect();
    for &op in &moved {
        ir.set_location(op, ir.location(op).called_from(&site));
    }
    let yielded = ir.yielded(body).to_vec();
    ir.last_op(body).into_iter().for_each(|exit| ir.erase(exit));
    for (result, value) in zip(ir.results(call).to_vec(), yielded) {
        ir.replace_uses_casting(result, value, dialect);
    }
    ir.erase(call);
    moved
}
