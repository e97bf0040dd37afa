//! Outlines quantizable patterns, which TensorFlow calls spots, into functions.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::{At, Attr, Ir, OpId, OpState, Outline, Symbol, SymbolTable, Value};

use super::{COMPOSITE, FULLY_QUANTIZABLE, PREFIX, TRAIT};

/// The ops from some values to the one result of a root, which are quantized as a whole.
pub(crate) struct Spot {
    /// Such as `conv2d_with_bias`.
    pub(crate) name: String,
    pub(crate) inputs: Vec<Value>,
}

/// How spots look in a dialect.
pub(crate) trait Spots {
    /// The largest spot that ends in `root`.
    fn find(&self, ir: &Ir, root: OpId) -> Option<Spot>;

    /// Finishes the `function` that a spot became, and gives a call of it that lacks only its operands.
    fn call(&self, ir: &mut Ir, function: OpId, name: Symbol) -> OpState;
}

/// Replaces each spot in `module` with a call. An op that others use too also stays where it was.
pub(crate) fn lift(ir: &mut Ir, module: OpId, spots: &dyn Spots) {
    let mut symbols = SymbolTable::of(ir, module);
    let mut functions = Func::all_in(ir, module);
    let mut counts = FxHashMap::<String, usize>::default();
    functions.retain(|&function| !ir.attrs(function).contains(COMPOSITE));
    // So that the numbers in the names do not depend on the order of the functions.
    functions.sort_by_key(|&function| ir.symbol(function).map(Symbol::as_str));
    for function in functions {
        for root in ir.walk(function).into_iter().rev() {
            let Some(Spot { name, inputs }) =
                (!ir.is_erased(root)).then(|| spots.find(ir, root)).flatten()
            else {
                continue;
            };
            let count = counts.entry(name.clone()).or_default();
            let mut numbered = std::iter::repeat_with(|| {
                *count += 1;
                Symbol::new(&format!("{PREFIX}{name}_fn_{count}"))
            });
            let name = numbered
                .find(|&name| symbols.lookup(name).is_none())
                .expect("the numbers never run out");
            let outline = Outline {
                ops: ops_between(ir, &inputs, root),
                inputs,
                outputs: vec![ir.result(root)],
            };
            let location = ir.location(root).clone();
            let lifted = outline.build(ir, At::After(function), name, &location);
            symbols.insert(ir, lifted);
            read_last_of_repeated_inputs(ir, lifted, &outline.inputs);
            ir.attrs_mut(lifted).set(COMPOSITE, ());

            let mut call = spots
                .call(ir, lifted, name)
                .located(&location)
                .returning(&ir.types(&outline.outputs));
            call.operands = outline.inputs;
            call.attrs.set(TRAIT, Attr::from(FULLY_QUANTIZABLE));
            let call = ir.insert(At::After(root), call);
            ir.replace_uses(ir.result(root), ir.result(call));
            for op in outline.ops.into_iter().rev() {
                if ir.is_dead(op) {
                    ir.erase(op);
                }
            }
        }
    }
}

/// The ops that compute `root` from `inputs`, those furthest from it first.
fn ops_between(ir: &Ir, inputs: &[Value], root: OpId) -> Vec<OpId> {
    let mut paths = vec![root];
    let mut next = 0;
    while let Some(&op) = paths.get(next) {
        let inner = ir.operands(op).iter().filter(|value| !inputs.contains(value));
        paths.extend(inner.filter_map(|&value| ir.defining_op(value)));
        next += 1;
    }
    paths.into_iter().rev().collect::<IndexSet<_>>().into_iter().collect()
}

/// Of the arguments that get one value, TensorFlow's functions read the last.
fn read_last_of_repeated_inputs(ir: &mut Ir, function: OpId, inputs: &[Value]) {
    let arguments = ir.defined_by(function);
    for (input, &argument) in inputs.iter().zip(&arguments) {
        if let Some(last) = inputs.iter().rposition(|other| other == input) {
            ir.replace_uses(argument, arguments[last]);
        }
    }
}
