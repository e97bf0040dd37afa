//! The verifier: structure, dominance, and each op's own rules.

use std::ops::Deref;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::dominance::Dominators;
use crate::tensor::Shape;
use crate::{
    BlockId, Diagnostics, Ir, OpDef, OpId, Owner, RegionId, Symbol, SymbolTable, Traits, Value,
};

/// The most axes of a tensor. Shape rules take time quadratic in their number.
const MAX_RANK: usize = 64;

/// An op with rules beyond the number and kinds of its fields.
pub trait Verify {
    /// Says what is wrong with `op`, in words that follow "'dialect.name' op".
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String>;
}

/// Returns an `Err` with a formatted message from a [`Verify`] method unless the condition holds.
#[macro_export]
macro_rules! check {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}

/// The program being verified, with its symbols. Its structure is already known to be sound.
pub struct Verifier<'a> {
    ir: &'a Ir,
    tables: FxHashMap<OpId, SymbolTable>,
    dominators: FxHashMap<RegionId, Dominators>,
}

impl Deref for Verifier<'_> {
    type Target = Ir;

    fn deref(&self) -> &Ir {
        self.ir
    }
}

impl Ir {
    /// Checks the whole program, and reports every op that is at fault.
    pub fn verify(&self) -> Result<(), Diagnostics> {
        let ops = self.walk(self.root());
        let modules = ops.iter().filter(|&&op| self.has(op, Traits::SYMBOL_TABLE));
        let tables = modules.map(|&module| (module, SymbolTable::of(self, module))).collect();
        let mut v = Verifier { ir: self, tables, dominators: FxHashMap::default() };

        let mut all = |check: fn(&mut Verifier<'_>, OpId) -> Result<(), String>| {
            let errors =
                ops.iter().filter_map(|&op| Some(self.error(op, check(&mut v, op).err()?)));
            Diagnostics::check(errors.collect())
        };
        all(|v, op| v.check_structure(op))?;
        all(|v, op| {
            v.interface::<dyn Verify>(op).map_or(Ok(()), |rules| rules.verify(v, op))?;
            v.def(op).dialect().map_or(Ok(()), |dialect| (dialect.verify)(v, op))
        })
    }
}

impl Verifier<'_> {
    /// The op that `symbol` names, as seen from `user`.
    pub fn lookup(&self, user: OpId, symbol: Symbol) -> Option<OpId> {
        self.ancestors(user).find_map(|outer| self.tables.get(&outer))?.lookup(symbol)
    }

    fn check_structure(&mut self, op: OpId) -> Result<(), String> {
        let ir = self.ir;
        ir.def(op).check(ir, op).map_err(|error| error.message)?;
        for &value in ir.blocks_in(op).flat_map(|block| ir.arguments(block)).chain(ir.results(op)) {
            let rank = ir.ty(value).shape().and_then(Shape::rank).unwrap_or(0);
            check!(
                rank <= MAX_RANK,
                "has a tensor of {rank} axes, but at most {MAX_RANK} are supported"
            );
        }
        for (index, &operand) in ir.operands(op).iter().enumerate() {
            self.check_visible(operand, op).map_err(|why| format!("operand #{index} {why}"))?;
        }
        let ends_block = ir.has(op, Traits::TERMINATOR) || !ir.successors(op).is_empty();
        check!(!ends_block || ir.next_op(op).is_none(), "must be the last op of its block");
        let region = ir.parent_block(op).and_then(|block| ir.parent_region(block));
        for &successor in ir.successors(op) {
            check!(ir.parent_region(successor) == region, "branches out of its region");
            let entry = region.and_then(|region| ir.entry(region));
            check!(entry != Some(successor), "branches to the entry block of its region");
        }
        if ir.has(op, Traits::SYMBOL_TABLE) {
            self.check_symbols(op)
        } else if ir.def(op).is_declared() {
            check!(
                ir.blocks_in(op).all(|block| self.is_terminated(block)),
                "has a block with no terminator"
            );
            Ok(())
        } else {
            Ok(())
        }
    }

    fn is_terminated(&self, block: BlockId) -> bool {
        let last = self.last_op(block).map(|last| self.def(last));
        last.is_some_and(|def| def.has(Traits::TERMINATOR) || !def.is_declared())
    }

    fn check_symbols(&self, module: OpId) -> Result<(), String> {
        let body = self.only_block(module).ok_or("needs exactly one block")?;
        check!(self.arguments(body).is_empty(), "cannot have block arguments");
        let mut seen = FxHashSet::default();
        for symbol in self.ops(body).filter_map(|op| self.symbol(op)) {
            check!(seen.insert(symbol), "defines {symbol} twice");
        }
        Ok(())
    }

    fn check_visible(&mut self, value: Value, user: OpId) -> Result<(), String> {
        const OUT_OF_SCOPE: &str = "is not defined in a region around this op";
        let ir = self.ir;
        let home = ir.defining_block(value).ok_or("has lost its definition")?;
        let region = ir.parent_region(home).ok_or(OUT_OF_SCOPE)?;
        let mut holder = user;
        let block = loop {
            let block = ir.parent_block(holder).ok_or(OUT_OF_SCOPE)?;
            if ir.parent_region(block) == Some(region) {
                break block;
            }
            holder = ir.block_owner(block).ok_or(OUT_OF_SCOPE)?;
            let name = ir.name(holder);
            check!(!ir.has(holder, Traits::ISOLATED), "is defined outside the isolated '{name}'");
        };
        let dominates = match ir.owner(value) {
            _ if block != home => {
                let tree =
                    self.dominators.entry(region).or_insert_with(|| Dominators::of(ir, region));
                tree.dominates(home, block)
            }
            Owner::Argument(..) => true,
            Owner::Result(definition, _) => ir.is_before(definition, holder) || self.is_graph(home),
        };
        check!(dominates, "does not dominate this use");
        Ok(())
    }

    /// Whether the order of ops in `block` may be meaningless.
    fn is_graph(&self, block: BlockId) -> bool {
        let alone = self.parent_region(block).is_some_and(|region| self.blocks(region).len() == 1);
        let owner = self.block_owner(block).map(|owner| self.def(owner));
        let is_unordered =
            |def: &OpDef| def.has(Traits::SYMBOL_TABLE) || def.has(Traits::UNORDERED);
        alone && owner.is_some_and(|def| is_unordered(def) || !def.is_declared())
    }
}
