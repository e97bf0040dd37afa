//! Serializes functions of a module into an `XlaCallModule`, and deserializes them again.

use std::collections::{HashMap, HashSet};

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{Anchor, Pass, PassResult};
use tensorkiln_ir::{
    At, Attr, AttrValue, Attrs, Diagnostic, Ir, OpId, Symbol, SymbolTable, ValueMap,
};
use tensorkiln_passes::xla_call_module::{MAIN, Program};
use tensorkiln_tf_dialect::XlaCallModule as Call;

/// Packs the function that each `XlaCallModule` names, and the StableHLO functions that it leads to,
/// into the op.
pub static SERIALIZE: Pass = Pass::new(
    "tf-xla-call-module-serialization",
    Anchor::Module,
    "Pack the StableHLO functions that each `XlaCallModule` names into the op",
    |ir, module, _| ir.atomically(|ir| serialize(ir, module)),
);

/// The inverse of [`SERIALIZE`].
pub static DESERIALIZE: Pass = Pass::new(
    "tf-xla-call-module-deserialization",
    Anchor::Module,
    "Unpack the program in each `XlaCallModule` into private functions",
    |ir, module, _| ir.atomically(|ir| for_each_call(ir, module, "unpacked", unpack)),
);

/// The TensorFlow functions that a packed program calls back, by their position here.
const CALLBACKS: &str = "function_list";

type Step = fn(&mut Ir, OpId, &mut SymbolTable, OpId) -> Result<(), Diagnostic>;

fn for_each_call(ir: &mut Ir, module: OpId, done: &str, step: Step) -> PassResult {
    let mut table = SymbolTable::of(ir, module);
    for op in ir.walk(module) {
        if ir.is::<Call>(op) {
            step(ir, module, &mut table, op)
                .map_err(|why| why.context(format!("cannot be {done}")).of(ir, op))?;
        }
    }
    Ok(())
}

fn serialize(ir: &mut Ir, module: OpId) -> PassResult {
    for_each_call(ir, module, "packed", pack)?;
    let functions = Func::all_in(ir, module).into_iter();
    let (packed, others): (Vec<_>, Vec<_>) =
        functions.partition(|&function| ir.attrs(function).contains(Call::OF_PROGRAM));
    let needed: HashSet<OpId> =
        reached(ir, &SymbolTable::of(ir, module), others).into_iter().collect();
    packed
        .into_iter()
        .filter(|function| !needed.contains(function))
        .for_each(|function| ir.erase(function));
    Ok(())
}

/// `functions`, and then the functions of programs that they lead to.
fn reached(ir: &Ir, table: &SymbolTable, mut functions: Vec<OpId>) -> Vec<OpId> {
    let mut seen: HashSet<OpId> = functions.iter().copied().collect();
    let mut followed = 0;
    while let Some(&function) = functions.get(followed) {
        followed += 1;
        let named =
            ir.symbols_used_within(function).into_iter().filter_map(|symbol| table.lookup(symbol));
        functions.extend(
            named.filter(|&callee| {
                ir.attrs(callee).contains(Call::OF_PROGRAM) && seen.insert(callee)
            }),
        );
    }
    functions
}

fn pack(ir: &mut Ir, _: OpId, table: &mut SymbolTable, op: OpId) -> Result<(), Diagnostic> {
    let entry = ir.attrs(op).get(Call::ENTRY_FUNCTION).and_then(|name| table.lookup(name));
    let entry = entry.filter(|&function| ir.is::<Func>(function)).ok_or_else(|| {
        Diagnostic::invalid(format!("its '{}' names no function", Call::ENTRY_FUNCTION))
    })?;
    let version = ir
        .attrs(op)
        .get(Call::VERSION)
        .ok_or_else(|| Diagnostic::invalid(format!("it has no '{}'", Call::VERSION)))?;

    let mut inner = Ir::new();
    let mut names = SymbolTable::default();
    let root = inner.root();
    let functions = reached(ir, table, vec![entry]);
    *inner.attrs_mut(root) = ir.attrs(op).get(Call::MODULE_ATTRS).unwrap_or_default();
    let copies = copy_functions(ir, &functions, &mut inner, root, |function, name| {
        names.fresh(if function == entry { MAIN } else { name.as_str() })
    });
    copies.iter().for_each(|&copy| _ = inner.attrs_mut(copy).remove(Call::OF_PROGRAM));
    inner.attrs_mut(copies[0]).remove("sym_visibility");
    let mut callbacks = Vec::new();
    edit_callbacks(&mut inner, root, ["called_func", "called_index"], |callee| {
        let index = callbacks.iter().position(|known| *known == callee).unwrap_or_else(|| {
            callbacks.push(callee);
            callbacks.len() - 1
        });
        Some((index as i64).into_attr())
    })?;
    inner.verify()?;

    let bytes = Program { ir: inner, main: copies[0], version: Some(version) }.write()?;
    let attrs = ir.attrs_mut(op);
    [Call::ENTRY_FUNCTION, Call::MODULE_ATTRS, Call::VERSION]
        .into_iter()
        .for_each(|name| _ = attrs.remove(name));
    attrs.set("module", bytes);
    attrs.set(CALLBACKS, callbacks);
    Ok(())
}

fn unpack(ir: &mut Ir, module: OpId, table: &mut SymbolTable, op: OpId) -> Result<(), Diagnostic> {
    let program = Program::read(ir.attrs(op).attr("module").unwrap_or(&Attr::Unit))?;
    let inner = &program.ir;
    let callbacks = ir.attrs(op).get::<Vec<Attr>>(CALLBACKS).unwrap_or_default();
    let functions = Func::all_in(inner, inner.root());
    let copies =
        copy_functions(inner, &functions, ir, module, |_, name| table.fresh(name.as_str()));
    for (function, copy) in functions.into_iter().zip(copies) {
        ir.attrs_mut(copy).set(Call::OF_PROGRAM, ());
        edit_callbacks(ir, copy, ["called_index", "called_func"], |index| {
            callbacks.get(usize::try_from(i64::from_attr(&index)?).ok()?).cloned()
        })?;
        if let Some(entry) = ir.symbol(copy).filter(|_| function == program.main) {
            ir.attrs_mut(op).set(Call::ENTRY_FUNCTION, entry);
        }
    }
    let attrs = ir.attrs_mut(op);
    attrs.remove(CALLBACKS);
    attrs.set("module", Attr::from(""));
    attrs.set(Call::MODULE_ATTRS, inner.attrs(inner.root()).clone());
    program.version.into_iter().for_each(|version| attrs.set(Call::VERSION, version));
    Ok(())
}

/// Appends to `module` private copies of `functions`, under the names that `rename` picks.
fn copy_functions(
    from: &Ir,
    functions: &[OpId],
    to: &mut Ir,
    module: OpId,
    mut rename: impl FnMut(OpId, Symbol) -> Symbol,
) -> Vec<OpId> {
    let named = functions.iter().filter_map(|&function| Some((function, from.symbol(function)?)));
    let names: HashMap<_, _> = named.map(|(function, old)| (old, rename(function, old))).collect();
    let end = At::End(to.body(module).expect("a module has a block"));
    let copy = |&function: &OpId| {
        let copy = to.import(from, function, end, &mut ValueMap::default());
        for op in to.walk(copy) {
            *to.attrs_mut(op) = renamed_in(to.attrs(op), &names);
        }
        from.symbol(function)
            .inspect(|old| to.attrs_mut(copy).set("sym_name", Attr::from(names[old].as_str())));
        Func::make_private(to, copy);
        copy
    };
    functions.iter().map(copy).collect()
}

fn renamed_in(attrs: &Attrs, names: &HashMap<Symbol, Symbol>) -> Attrs {
    fn renamed(attr: &Attr, names: &HashMap<Symbol, Symbol>) -> Attr {
        match attr {
            Attr::Symbol(path) => Attr::Symbol(
                path.iter().map(|symbol| *names.get(symbol).unwrap_or(symbol)).collect(),
            ),
            Attr::Array(items) => {
                Attr::Array(items.iter().map(|item| renamed(item, names)).collect())
            }
            Attr::Dict(entries) => Attr::Dict(renamed_in(entries, names)),
            _ => attr.clone(),
        }
    }
    attrs.iter().fold(attrs.clone(), |all, (name, attr)| all.with(name, renamed(attr, names)))
}

/// Changes how each call back into TensorFlow within `scope` says which function it calls.
fn edit_callbacks(
    ir: &mut Ir,
    scope: OpId,
    [old, new]: [&str; 2],
    mut translate: impl FnMut(Attr) -> Option<Attr>,
) -> Result<(), Diagnostic> {
    const CONFIG: &str = "tf.backend_config";
    for op in ir.walk(scope) {
        if ir.attrs(op).attr("call_target_name").and_then(Attr::as_str)
            == Some("tf.call_tf_function")
        {
            let mut config: Attrs = ir.attrs(op).get(CONFIG).unwrap_or_default();
            let callee = config.remove(old).and_then(&mut translate);
            let callee = callee.ok_or_else(|| {
                Diagnostic::invalid(format!("a call back into TensorFlow has no valid '{old}'"))
            })?;
            ir.attrs_mut(op).set(CONFIG, config.with(new, callee));
        }
    }
    Ok(())
}
