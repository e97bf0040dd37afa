//! Linking: several programs as one module, in which each keeps its own functions and state.

use rustc_hash::FxHashMap;

use crate::dialects::func::{EntryPoint, Func};
use crate::interfaces::{Access, CallOnce};
use crate::{At, Attr, Diagnostic, Ir, OpId, Symbol, SymbolTable, ValueMap};

impl Ir {
    /// Variables in this container are shared between [linked](Self::add_signature) programs. All
    /// others are renamed apart.
    pub const COMMON_CONTAINER: &str = "common";

    /// Adds all of `program`, whose `function` becomes the signature `key`. Its other functions become private.
    pub fn add_signature(
        &mut self,
        mut program: Ir,
        function: OpId,
        key: &str,
    ) -> Result<(), Diagnostic> {
        let entry =
            EntryPoint { signature: Some(key.to_owned()), ..EntryPoint::of(&program, function) };
        for other in Func::all_public(&program).into_iter().filter(|&other| other != function) {
            Func::make_private(&mut program, other);
        }
        let members = Vec::from_iter(program.ops(program.root_body()));
        let renamed = |member| {
            let old = program.symbol(member)?;
            Some((
                old,
                Symbol::new(&if member == function {
                    key.to_owned()
                } else {
                    format!("{key}/{}", old.as_str())
                }),
            ))
        };
        let names: FxHashMap<_, _> = members.iter().copied().filter_map(renamed).collect();
        let tables = self
            .walk(self.root())
            .into_iter()
            .filter_map(|op| self.attrs(op).get::<i32>("table_id"));
        let first_table = tables.max().map_or(0, |last| last.saturating_add(1));
        for op in program.walk(program.root()).into_iter().skip(1) {
            program.rename_symbols(op, &names)?;
            program.separate_state(op, key, first_table);
        }
        let root = self.root();
        for (name, attr) in program.attrs(program.root()).iter() {
            let merged = merged(self.attrs(root).attr(name), attr).ok_or_else(|| {
                Diagnostic::unsupported(format!(
                    "its {name} has other contents under a name that an earlier program has too"
                ))
            })?;
            self.attrs_mut(root).set(name, merged);
        }
        for member in members {
            let copy =
                self.import(&program, member, At::End(self.root_body()), &mut ValueMap::default());
            if member == function {
                entry.attach(self, copy);
            }
        }
        self.merge_common_initializers();
        Ok(())
    }

    /// With an initializer each, the first call of one program would undo what another has stored.
    fn merge_common_initializers(&mut self) -> Option<()> {
        let symbols = SymbolTable::of(self, self.root());
        let is_common = |op| {
            self.def(op).get() == Some(&Access::Open)
                && self
                    .attrs(op)
                    .get::<String>("container")
                    .is_some_and(|name| name == Self::COMMON_CONTAINER)
        };
        let initializer = |call| {
            let &CallOnce(name) = self.def(call).get()?;
            let function = symbols.lookup(self.attrs(call).get(name)?)?;
            self.walk(function).into_iter().any(is_common).then_some((call, name, function))
        };
        let calls = Vec::from_iter(self.walk(self.root()).into_iter().filter_map(initializer));
        let &(first_call, name, first) = calls.first()?;
        let callee = self.attrs(first_call).attr(name)?.clone();
        let end = self.last_op(self.only_block(first)?)?;
        for (call, name, function) in calls {
            self.attrs_mut(call).set(name, callee.clone());
            if function != first && !self.is_erased(function) {
                self.move_contents(self.only_block(function)?, At::Before(end));
                self.erase(function);
            }
        }
        Some(())
    }

    fn rename_symbols(
        &mut self,
        op: OpId,
        names: &FxHashMap<Symbol, Symbol>,
    ) -> Result<(), Diagnostic> {
        fn renamed(attr: &Attr, names: &FxHashMap<Symbol, Symbol>) -> Attr {
            match attr {
                Attr::Symbol(path) => {
                    let outermost = path.first().map(|first| *names.get(first).unwrap_or(first));
                    Attr::Symbol(
                        outermost.into_iter().chain(path.iter().skip(1).copied()).collect(),
                    )
                }
                Attr::Array(items) => {
                    Attr::Array(items.iter().map(|item| renamed(item, names)).collect())
                }
                Attr::Dict(entries) => Attr::Dict(
                    entries.iter().map(|(name, item)| (name, renamed(item, names))).collect(),
                ),
                other => other.clone(),
            }
        }
        let expected = Vec::from_iter(
            self.symbols_named_by(op).into_iter().map(|old| *names.get(&old).unwrap_or(&old)),
        );
        // These hold a symbol as a string.
        let own = (self.parent_op(op) == Some(self.root())).then_some("sym_name");
        let as_text = [own, self.def(op).get::<CallOnce>().map(|callee| callee.0)];
        for (name, attr) in self.attrs(op).clone().iter() {
            let text = attr.as_str().filter(|_| as_text.contains(&Some(name)));
            let new =
                text.and_then(|old| names.get(&Symbol::new(old))).map(|new| new.as_str().into());
            self.attrs_mut(op).set(name, new.unwrap_or_else(|| renamed(attr, names)));
        }
        match self.symbols_named_by(op) == expected {
            true => Ok(()),
            false => Err(Diagnostic::unsupported(
                "names a function in an attribute that cannot be rewritten",
            )
            .of(self, op)),
        }
    }

    fn separate_state(&mut self, op: OpId, key: &str, first_table: i32) {
        if self.def(op).get() != Some(&Access::Open) {
            return;
        }
        let attrs = self.attrs_mut(op);
        let container = attrs.get::<String>("container").unwrap_or_default();
        if let Some(table) = attrs.get::<i32>("table_id") {
            attrs.set("table_id", table.saturating_add(first_table));
        } else if container != Self::COMMON_CONTAINER {
            attrs.set("container", format!("{key}/{container}"));
        }
    }
}

/// Merges an attribute of two modules. Dictionaries are united, and give `None` if they hold
/// different strings or tensors under one name. In any other conflict the earlier value wins.
fn merged(earlier: Option<&Attr>, later: &Attr) -> Option<Attr> {
    let (Some(Attr::Dict(earlier)), Attr::Dict(later)) = (earlier, later) else {
        return Some(earlier.unwrap_or(later).clone());
    };
    let mut all = earlier.clone();
    for (name, attr) in later.iter() {
        match (earlier.attr(name), attr) {
            (None, _) => all.set(name, attr.clone()),
            (Some(own), Attr::String(_) | Attr::Dense(_)) if own != attr => return None,
            _ => {}
        }
    }
    Some(Attr::Dict(all))
}
