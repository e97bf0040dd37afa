//! Where calls and control flow send their operands, for passes that follow values across them.

use std::ops::Range;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::{BlockId, Ir, OpId, Symbol, SymbolTable, Traits};

use crate::{BatchFunction, Case, If, TpuPartitionedCall, While, WhileRegion};

/// The operands that an op passes to each function that it calls. The functions may be declarations
/// without a body.
pub struct Handover {
    /// The positions of those operands.
    pub operands: Range<usize>,
    /// The functions that take them.
    pub functions: Vec<OpId>,
}

/// The operands of an op, from `first_operand` on, become the arguments of each of `entries`.
pub(crate) struct Transfer {
    pub(crate) first_operand: usize,
    pub(crate) entries: Vec<BlockId>,
    /// For a loop, the entry whose results become the arguments again, and in the end the op's.
    pub(crate) loop_body: Option<BlockId>,
}

/// The symbols of a module, and where each is named.
pub struct CallGraph {
    table: SymbolTable,
    /// How often each is named, and by which ops.
    mentions: FxHashMap<OpId, (usize, IndexSet<OpId>)>,
}

impl CallGraph {
    /// Reads `module` as it is now. Later edits do not show.
    pub fn of(ir: &Ir, module: OpId) -> Self {
        let table = SymbolTable::of(ir, module);
        let mut mentions = FxHashMap::<_, (_, IndexSet<_>)>::default();
        for user in ir.walk(module) {
            let scope =
                || ir.ancestors(user).find(|&ancestor| ir.has(ancestor, Traits::SYMBOL_TABLE));
            let names = ir.symbols_named_by(user).into_iter().filter(|_| scope() == Some(module));
            for named in names.filter_map(|name| table.lookup(name)) {
                let (count, users) = mentions.entry(named).or_default();
                *count += 1;
                users.insert(user);
            }
        }
        Self { table, mentions }
    }

    pub(crate) fn lookup(&self, symbol: Symbol) -> Option<OpId> {
        self.table.lookup(symbol)
    }

    pub(crate) fn mentions(&self, function: OpId) -> usize {
        self.mentions.get(&function).map_or(0, |(count, _)| *count)
    }

    /// The ops that name `function`, each once and in order.
    pub fn users(&self, function: OpId) -> impl DoubleEndedIterator<Item = OpId> {
        self.mentions.get(&function).into_iter().flat_map(|(_, users)| users).copied()
    }

    /// What `op` passes on, if it is a call or functional control flow. `None` also if a function is missing
    /// or takes another number of arguments.
    pub fn handover(&self, ir: &Ir, op: OpId) -> Option<Handover> {
        let count = ir.operands(op).len();
        let (operands, names) = if let Some(callee) = ir.callee(op) {
            (0..count, vec![callee])
        } else if let Some(call) = ir.get::<TpuPartitionedCall>(op) {
            (0..count - 1, vec![call.f])
        } else if let Some(batched) = ir.get::<BatchFunction>(op) {
            (0..count, vec![batched.f])
        } else if let Some(choice) = ir.get::<If>(op) {
            (1..count, vec![choice.then_branch, choice.else_branch])
        } else if let Some(choice) = ir.get::<Case>(op) {
            (1..count, choice.branches)
        } else {
            let cycle: While = ir.get(op)?;
            (0..count, vec![cycle.cond, cycle.body])
        };
        let fits = |&callee: &OpId| {
            ir.is::<Func>(callee) && Func::signature(ir, callee).0.len() == operands.len()
        };
        let functions = names.into_iter().map(|name| self.lookup(name).filter(fits));
        Some(Handover { functions: functions.collect::<Option<_>>()?, operands })
    }

    /// `None` also if a function is not one block, or takes another number of arguments.
    pub(crate) fn transfer(&self, ir: &Ir, op: OpId) -> Option<Transfer> {
        let (operands, entries) = match ir.get(op) {
            Some(WhileRegion { input, cond, body }) => {
                (0..input.len(), vec![ir.entry(cond)?, ir.entry(body)?])
            }
            None => {
                let Handover { operands, functions } = self.handover(ir, op)?;
                (
                    operands,
                    functions
                        .iter()
                        .map(|&function| ir.only_block(function))
                        .collect::<Option<_>>()?,
                )
            }
        };
        let passed = operands.len();
        let loops = ir.is::<While>(op) || ir.is::<WhileRegion>(op);
        let loop_body = entries.last().copied().filter(|_| loops);
        let fits = entries.iter().all(|&entry| ir.arguments(entry).len() == passed)
            && loop_body.is_none_or(|body| {
                ir.yielded(body).len() == passed && ir.results(op).len() == passed
            });
        fits.then_some(Transfer { first_operand: operands.start, entries, loop_body })
    }
}
