//! Symbol tables: named ops, such as functions, and references to them.

use std::fmt;

use rustc_hash::FxHashMap;

use crate::{Attr, Ir, OpId, intern, text};

/// The name by which an op is referred to. It displays as `@name`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Symbol(&'static str);

impl Symbol {
    /// The symbol `@name`.
    pub fn new(name: &str) -> Self {
        Self(intern(name))
    }

    /// The name, without the `@`.
    pub fn as_str(self) -> &'static str {
        self.0
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "@{}", text::Name(self.0))
    }
}

/// A snapshot of the symbols that one module defines.
#[derive(Clone, Debug, Default)]
pub struct SymbolTable {
    ops: FxHashMap<Symbol, OpId>,
    /// The names that were handed out, each with the next number to try after it.
    fresh: FxHashMap<Symbol, usize>,
}

impl SymbolTable {
    /// The symbols directly inside `module`.
    pub fn of(ir: &Ir, module: OpId) -> Self {
        let ops = ir.body(module).into_iter().flat_map(|body| ir.ops(body));
        let ops = ops.filter_map(|op| Some((ir.symbol(op)?, op))).collect();
        Self { ops, fresh: FxHashMap::default() }
    }

    /// The op that defines `symbol`.
    pub fn lookup(&self, symbol: Symbol) -> Option<OpId> {
        self.ops.get(&symbol).copied()
    }

    /// Adds `op`, if it defines a symbol.
    pub fn insert(&mut self, ir: &Ir, op: OpId) {
        self.ops.extend(ir.symbol(op).map(|symbol| (symbol, op)));
    }

    /// `wanted`, or if that is taken the first of `wanted_0`, `wanted_1` and so on that is not. No
    /// name is handed out twice.
    pub fn fresh(&mut self, wanted: &str) -> Symbol {
        let stem = Symbol::new(wanted);
        let mut name = stem;
        while self.ops.contains_key(&name) || self.fresh.contains_key(&name) {
            let number = self.fresh.entry(stem).or_default();
            name = Symbol::new(&format!("{wanted}_{number}"));
            *number += 1;
        }
        self.fresh.insert(name, 0);
        name
    }
}

impl Ir {
    /// The symbol that `op` defines.
    pub fn symbol(&self, op: OpId) -> Option<Symbol> {
        self.attrs(op).attr("sym_name")?.as_str().map(Symbol::new)
    }

    /// Whether only its own module can refer to `op`.
    pub fn is_private(&self, op: OpId) -> bool {
        self.attrs(op).attr("sym_visibility").and_then(Attr::as_str) == Some("private")
    }

    /// The symbols that the attributes of `op` itself name, once per mention. Of a path, that is
    /// the outermost.
    pub fn symbols_named_by(&self, op: OpId) -> Vec<Symbol> {
        fn collect(attr: &Attr, found: &mut Vec<Symbol>) {
            match attr {
                Attr::Symbol(path) => found.extend(path.first()),
                Attr::Array(items) => items.iter().for_each(|item| collect(item, found)),
                Attr::Dict(entries) => entries.iter().for_each(|(_, item)| collect(item, found)),
                Attr::Dialect(attr) => attr.nested().iter().for_each(|item| collect(item, found)),
                Attr::Opaque(spelling, _) => found.extend(text::symbols_in(spelling)),
                _ => {}
            }
        }
        let mut found = Vec::new();
        self.attrs(op).iter().for_each(|(_, attr)| collect(attr, &mut found));
        found
    }

    /// The symbols that `op` and everything in it name, once per mention.
    pub fn symbols_used_within(&self, op: OpId) -> Vec<Symbol> {
        self.walk(op).into_iter().flat_map(|inner| self.symbols_named_by(inner)).collect()
    }
}
