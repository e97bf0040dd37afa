//! A GraphDef has one graph, so the ops that save a quantized model's variables must be part of it.

use tensorkiln_ir::dialects::func::Return;
use tensorkiln_ir::{Attrs, Location};
use tensorkiln_tf_executor::{self as executor, Graph, Island};

use super::prelude::*;

/// Moves the graph of `@tf_quant__save` to the end of that of `@main`, which then fetches an identity of the file
/// prefix that waits for it.
pub static MERGE_SAVE_FUNCTION: Pass = Pass::new(
    "quant-merge-save-function-ops-to-main",
    Anchor::Module,
    "Move the graph of the function that saves variables into `main`",
    run,
);

const SAVE_FUNCTION: &str = "tf_quant__save";
const SAVE_NODE: &str = "tf_quant__save_op";
const FILE_PREFIX: &str = "__tf_file_prefix";

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let symbols = SymbolTable::of(ir, module);
    let function =
        |name| symbols.lookup(Symbol::new(name)).filter(|&function| ir.is::<Func>(function));
    let main = function("main").ok_or_else(|| ir.error(module, "has no function @main"))?;
    let Some(save) = function(SAVE_FUNCTION) else { return Ok(()) };
    let refusal = |why| Err(ir.error(save, format!("cannot be merged into @main: {why}")).into());
    let is_frame = |op| ir.is::<Return>(op) || ir.is::<Graph>(op) || ir.is::<executor::Fetch>(op);
    let mentioned = ir.symbols_used_within(module);
    if mentioned.contains(&Symbol::new(SAVE_FUNCTION)) {
        return refusal("other ops refer to it");
    }
    if !ir.walk(save).into_iter().skip(1).all(is_frame) {
        let Some([from, to]) = graph_of(ir, save).zip(graph_of(ir, main)).map(<[_; 2]>::from)
        else {
            return refusal("each must hold one 'tf_executor.graph' and nothing else");
        };
        let (&[argument], Some(&saved)) = (&ir.defined_by(save)[..], ir.yielded(from).first())
        else {
            return refusal("it must take just the file prefix, and fetch what saves");
        };
        if ir.ty(saved) != executor::control() {
            return refusal("it must fetch no tensor");
        } else if bound_prefix(ir, main).is_none() && mentioned.contains(&Symbol::new("main")) {
            return refusal("@main has callers, which pass no file prefix");
        }
        let controls = ir.yielded(from).to_vec();
        let fetch = ir.last_op(to).expect("a graph ends in a fetch");
        let input = bound_prefix(ir, main).unwrap_or_else(|| add_prefix(ir, main));
        ir.replace_uses(argument, input);
        ir.move_contents(from, At::Before(fetch));
        let identity = OpState::of(tf::Identity { input }).located(&Location::named(SAVE_NODE));
        let island =
            Island::wrap(ir, At::Before(fetch), controls, identity.returning(&[ir.ty(input)]));
        ir.push_operand(fetch, ir.results(island)[1]);
    }
    ir.erase(save);
    Ok(())
}

/// The block of the graph that is all that `function` holds.
fn graph_of(ir: &Ir, function: OpId) -> Option<tensorkiln_ir::BlockId> {
    let [graph, _] = ir.ops(ir.only_block(function)?).collect::<Vec<_>>()[..] else { return None };
    ir.body(graph).filter(|_| ir.is::<Graph>(graph))
}

fn bound_prefix(ir: &Ir, main: OpId) -> Option<Value> {
    let is_prefix = |attrs: &Attrs| {
        attrs
            .get::<Vec<String>>(tf::ENTRY_ATTRS.port_name)
            .is_some_and(|path| path.first().is_some_and(|name| name == FILE_PREFIX))
    };
    Some(ir.arguments(ir.body(main)?)[Func::argument_attrs(ir, main).iter().position(is_prefix)?])
}

fn add_prefix(ir: &mut Ir, main: OpId) -> Value {
    let mut attrs = Func::argument_attrs(ir, main);
    let body = ir.body(main).expect("it holds a graph");
    let prefix = ir.add_argument(body, Type::scalar(DType::String), Location::named(FILE_PREFIX));
    attrs.push(Attrs::new().with(tf::ENTRY_ATTRS.port_name, vec![FILE_PREFIX.to_owned()]));
    Func::update_type(ir, main);
    Func::set_argument_attrs(ir, main, attrs);
    if let Some(names) = ir.attrs(main).get::<Attrs>(tf::ENTRY_ATTRS.tensor_names) {
        let inputs: String = names.get("inputs").unwrap_or_default();
        let comma = if inputs.is_empty() { "" } else { "," };
        ir.attrs_mut(main).set(
            tf::ENTRY_ATTRS.tensor_names,
            names.with("inputs", format!("{inputs}{comma}{FILE_PREFIX}:0")),
        );
    }
    prefix
}
