//! Where calls and control flow send their operands, for passes that follow values across them.

use rustc_hash::FxHashMap;
use tensorkiln_ir::{BlockId, Ir, OpId, Symbol, SymbolTable};

use crate::{BatchFunction, Case, If, While, WhileRegion};

/// The operands of an op, from `first_operand` on, become the arguments of each of `entries`.
pub(crate) struct Transfer {
    pub(crate) first_operand: usize,
    pub(crate) entries: Vec<BlockId>,
    /// For a loop, the entry whose results become the arguments again, and in the end the op's.
    pub(crate) loop_body: Option<BlockId>,
}

/// The functions of a module, and how often each is named.
pub(crate) struct CallGraph {
    table: SymbolTable,
    mentions: FxHashMap<OpId, usize>,
}

impl CallGraph {
    pub(crate) fn of(ir: &Ir, module: OpId) -> Self {
        let table = SymbolTable::of(ir, module);
        let mut mentions = FxHashMap::default();
        for named in
            ir.symbols_used_within(module).into_iter().filter_map(|used| table.lookup(used))
        {
            *mentions.entry(named).or_default() += 1;
        }
        Self { table, mentions }
    }

    pub(crate) fn lookup(&self, symbol: Symbol) -> Option<OpId> {
        self.table.lookup(symbol)
    }

    pub(crate) fn mentions(&self, function: OpId) -> usize {
        self.mentions.get(&function).copied().unwrap_or(0)
    }

    /// `None` also if a function is missing or takes another number of arguments.
    pub(crate) fn transfer(&self, ir: &Ir, op: OpId) -> Option<Transfer> {
        let entry = |function| ir.only_block(self.lookup(function)?);
        let (first_operand, entries, loops) = if let Some(callee) = ir.callee(op) {
            (0, vec![entry(callee)?], false)
        } else if let Some(batched) = ir.get::<BatchFunction>(op) {
            (0, vec![entry(batched.f)?], false)
        } else if let Some(choice) = ir.get::<If>(op) {
            (1, vec![entry(choice.then_branch)?, entry(choice.else_branch)?], false)
        } else if let Some(choice) = ir.get::<Case>(op) {
            (1, choice.branches.into_iter().map(entry).collect::<Option<_>>()?, false)
        } else if let Some(cycle) = ir.get::<While>(op) {
            (0, vec![entry(cycle.cond)?, entry(cycle.body)?], true)
        } else {
            let cycle: WhileRegion = ir.get(op)?;
            (0, vec![ir.entry(cycle.cond)?, ir.entry(cycle.body)?], true)
        };
        let passed = ir.operands(op).len() - first_operand;
        let loop_body = entries.last().copied().filter(|_| loops);
        let fits = entries.iter().all(|&entry| ir.arguments(entry).len() == passed)
            && loop_body.is_none_or(|body| {
                ir.yielded(body).len() == passed && ir.results(op).len() == passed
            });
        fits.then_some(Transfer { first_operand, entries, loop_body })
    }
}
