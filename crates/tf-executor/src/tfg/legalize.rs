//! Legalizes `tfg` to `tf_executor`.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::{builtin, func};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{
    At, Attr, Attrs, BlockId, Diagnostic, Diagnostics, Ir, Op, OpDef, OpId, OpState, Registry,
    Symbol, SymbolTable, Type, Value, ops,
};
use tensorkiln_tf_dialect as tf;
use tensorkiln_tf_dialect::devices::DeviceName;

use super::{DEVICE, DIALECT, Func, Graph, Return, control, split_controls};
use crate::{self as executor, Island};

/// Turns the graph into the function `main` and each `tfg.func` into a `func.func`, all with one
/// island per node. It fails if any op of another dialect would be left.
pub static LEGALIZE: Pass = Pass::new(
    "tfe-legalize-tfg",
    Anchor::Module,
    "Convert tfg graphs and functions to tf_executor graphs",
    legalize,
);

fn legalize(original: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    // Nodes are free-form, so only the verifier of what they become can tell whether they convert.
    let mut ir = original.clone();
    let library = SymbolTable::of(&ir, module);
    let owners: Vec<OpId> = ir.body(module).into_iter().flat_map(|body| ir.ops(body)).collect();
    let owners: Vec<_> =
        owners.into_iter().filter(|&op| ir.is::<Graph>(op) || ir.is::<Func>(op)).collect();
    for &owner in &owners {
        convert(&mut ir, &library, owner)?;
        if let Some(Graph { version, .. }) = ir.get(owner) {
            ir.attrs_mut(module).set(tf::VERSIONS, version.into_dictionary());
        }
    }
    owners.into_iter().for_each(|owner| ir.erase(owner));
    let left = ir.walk(module).into_iter().filter(|&op| !is_legal(ir.def(op)));
    Diagnostics::check(
        left.map(|op| ir.error(op, "has no place in a tf_executor graph")).collect(),
    )?;
    ir.verify()?;
    *original = ir;
    Ok(())
}

fn is_legal(def: &OpDef) -> bool {
    def.is_in(&tf::DIALECT)
        || def.is_in(&executor::DIALECT)
        || [builtin::Module::def(), func::Func::def(), func::Return::def()].contains(&def)
}

/// Puts a function before `owner` that does what its nodes do.
fn convert(ir: &mut Ir, library: &SymbolTable, owner: OpId) -> Result<(), Diagnostic> {
    if ir.get::<Func>(owner).is_some_and(|function| function.generic.is_some()) {
        return Err(
            Diagnostic::unsupported("is generic over types, which is not supported").of(ir, owner)
        );
    }
    let nodes = ir.body(owner).expect("it verified");
    let location = ir.location(owner).clone();
    let inputs: Vec<Value> = ir.arguments(nodes).iter().copied().step_by(2).collect();
    let (_, results) = func::Func::signature(ir, owner);
    let (body, entry) = ir.new_body(&[]);
    let (graph_body, graph) = ir.new_body(&[]);
    let mut values = FxHashMap::default();
    for &input in &inputs {
        values
            .insert(input, ir.add_argument(entry, ir.ty(input), ir.value_location(input).clone()));
    }
    split_back_edges(ir, nodes)?;
    for node in producers_first(ir, nodes)? {
        // The control of an argument has no counterpart, and is always met.
        let operands =
            ir.operands(node).iter().filter_map(|operand| values.get(operand).copied()).collect();
        let op = convert_node(ir, library, node, operands, At::End(graph))?;
        values.extend(ir.results(node).iter().copied().zip(ir.results(op).iter().copied()));
    }
    if ir.is::<Graph>(owner) {
        ir.build(At::End(graph), &location, executor::Fetch { fetches: Vec::new() }, &[]);
    }
    let graph = ir.build(At::End(entry), &location, executor::Graph { body: graph_body }, results);
    ir.build(At::End(entry), &location, func::Return { operands: ir.results(graph).to_vec() }, &[]);

    let mut state = OpState::new(func::Func::def()).located(&location);
    state.regions.push(body);
    state.attrs = match ir.is::<Func>(owner) {
        true => ir.attrs(owner).clone(),
        false => Attrs::new().with("sym_name", Attr::from("main")),
    };
    state.attrs.set("function_type", Type::function(ir.types(&inputs), results.to_vec()));
    let function = ir.insert(At::Before(owner), state);
    let kept = |attrs: Attrs| attrs.filtered(|name| !name.starts_with("tfg"));
    let arguments =
        func::Func::argument_attrs(ir, owner).into_iter().step_by(2).map(kept).collect();
    let results = func::Func::result_attrs(ir, owner).into_iter().map(kept).collect();
    func::Func::set_argument_attrs(ir, function, arguments);
    func::Func::set_result_attrs(ir, function, results);
    Ok(())
}

/// Replaces each `NextIteration` with a source and a sink, which breaks the cycle of its loop.
fn split_back_edges(ir: &mut Ir, nodes: BlockId) -> Result<(), Diagnostic> {
    let edges: Vec<_> = ir.ops(nodes).filter(|&op| ir.name(op) == "tfg.NextIteration").collect();
    for edge in edges {
        let ((&[input], controls), [_, _]) =
            (split_controls(ir, ir.operands(edge)), ir.results(edge))
        else {
            return Err(ir.error(edge, "needs one data operand and one data result"));
        };
        let at = At::Before(edge);
        let location = ir.location(edge).clone();
        let controls = controls.to_vec();
        let types = [ir.ty(input), executor::token(), control()];
        let source = ir.build(at, &location, executor::NextIterationSource {}, &types);
        let [output, token, done] = [0, 1, 2].map(|index| ir.results(source)[index]);
        ir.build(at, &location, executor::NextIterationSink { token, input, controls }, &[]);
        ir.replace_op(edge, &[output, done]);
    }
    Ok(())
}

/// The ops of `block`, each after its producers. As in TensorFlow, an op is followed by those of
/// its users that it makes ready.
fn producers_first(ir: &Ir, block: BlockId) -> Result<Vec<OpId>, Diagnostic> {
    let exit = ir.last_op(block).filter(|&last| ir.is::<Return>(last));
    let nodes: Vec<_> = ir.ops(block).filter(|&node| Some(node) != exit).collect();
    let awaited =
        |node| ir.operands(node).iter().filter_map(|&operand| ir.defining_op(operand)).count();
    let mut waiting: FxHashMap<_, _> = nodes.iter().map(|&node| (node, awaited(node))).collect();
    let mut order = Vec::new();
    let mut candidates = Vec::from_iter(nodes.iter().rev().copied());
    while let Some(node) = candidates.pop() {
        if waiting.get(&node) == Some(&0) {
            waiting.remove(&node);
            order.push(node);
            for user in ir.results(node).iter().flat_map(|&result| ir.users(result)) {
                waiting.entry(user).and_modify(|count| *count -= 1);
                candidates.push(user);
            }
        }
    }
    match nodes.into_iter().find(|node| waiting.contains_key(node)) {
        Some(stuck) => Err(ir.error(stuck, "depends on a cycle that has no NextIteration")),
        None => Ok(order.into_iter().chain(exit).collect()),
    }
}

fn convert_node(
    ir: &mut Ir,
    library: &SymbolTable,
    node: OpId,
    operands: Vec<Value>,
    at: At,
) -> Result<OpId, Diagnostic> {
    let def = ir.def(node);
    let is_plain = def.is_in(&DIALECT) && ir.regions(node).is_empty();
    if !is_plain
        && !ir.is_any(node, ops![executor::NextIterationSource, executor::NextIterationSink])
    {
        return Err(ir.error(node, "is no plain node").help("nodes are tfg ops without regions"));
    }
    let converted = |ty| if ty == control() { executor::control() } else { ty };
    let mut state = ir.state(node);
    state.result_types = state.result_types.into_iter().map(converted).collect();
    state.operands = operands;
    state.def = match def.short_name() {
        _ if !is_plain => def,
        _ if ir.is::<super::Return>(node) => {
            state.attrs = Attrs::new();
            executor::Fetch::def()
        }
        "ControlTrigger" => executor::ControlTrigger::def(),
        "Enter" => executor::Enter::def(),
        "Exit" => executor::Exit::def(),
        "LoopCond" => executor::LoopCond::def(),
        "Merge" => executor::Merge::def(),
        "Switch" => executor::Switch::def(),
        "SwitchN" => executor::SwitchN::def(),
        _ => {
            state.result_types.pop();
            let data = split_controls(ir, ir.operands(node)).0.len();
            let controls = state.operands.split_off(data);
            let inner = ordinary_op(ir, library, state).map_err(|why| why.of(ir, node))?;
            return Ok(Island::wrap(ir, at, controls, inner));
        }
    };
    Ok(ir.insert(at, state))
}

/// The `tf` op for a node that is given without its controls.
fn ordinary_op(ir: &Ir, library: &SymbolTable, mut node: OpState) -> Result<OpState, Diagnostic> {
    const NO_INFERENCE: &str = "_disable_call_shape_inference";
    if let Some(device) = node.attrs.remove(DEVICE) {
        let name = device.as_str().and_then(DeviceName::parse);
        let name = name.ok_or_else(|| {
            Diagnostic::invalid(format!("has the malformed device {device}"))
                .help("write it like \"/device:CPU:0\"")
        })?;
        let complete = name.sibling(name.kind.as_deref().unwrap_or("CPU"), name.index.unwrap_or(0));
        node.attrs.set(tf::devices::DEVICE, complete.to_string());
    }
    let kind = Symbol::new(node.def.short_name());
    if library.lookup(kind).is_some_and(|callee| ir.is::<Func>(callee)) {
        let mut call = OpState::of(tf::LegacyCall { args: node.operands, f: kind });
        call.attrs.set(NO_INFERENCE, node.attrs.get(NO_INFERENCE).unwrap_or(false));
        return Ok(call.located(&node.location).returning(&node.result_types));
    }
    node.def = tf_op(kind.as_str());
    Ok(node)
}

fn tf_op(kind: &str) -> &'static OpDef {
    static OPS: LazyLock<Registry> = LazyLock::new(|| Registry::new().with_dialect(&tf::DIALECT));
    OPS.op(&format!("tf.{kind}")).expect("the tf dialect takes any op")
}
