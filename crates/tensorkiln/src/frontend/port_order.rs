//! A SavedModel's signatures are maps, so they do not keep the order of a function's inputs and outputs.
//! This recovers it.

use std::collections::HashMap;
use std::path::Path;
use std::{fs, io};

use tensorkiln_ir::dialects::func::{EntryPoint, Func, Port};
use tensorkiln_ir::{Ir, OpId, Symbol, SymbolTable, Value};

use crate::{Error, Selection};

/// Where the Python package records the order when it exports a live model. It is JSON, with the
/// names of the inputs and those of the outputs for each signature.
const RECORD: &str = "assets.extra/tensorkiln_ports.json";
/// In the name of the function that TensorFlow puts between a signature and the user's function.
const WRAPPER: &str = "signature_wrapper";
/// Each time that a signature is loaded and saved again, it gets another.
const MAX_WRAPPERS: usize = 16;

/// Gives the signatures of the SavedModel in `folder` their recorded order, unless `selection` has its own.
pub(crate) fn restore(ir: &mut Ir, folder: &Path, selection: &Selection) -> Result<(), Error> {
    let path = folder.join(RECORD);
    if !path.exists() {
        return Ok(());
    }
    let record: io::Result<HashMap<String, [Vec<String>; 2]>> =
        fs::read(&path).and_then(|text| Ok(serde_json::from_slice(&text)?));
    let record = record.map_err(|cause| Error::Read { path, cause })?;
    for function in Func::all_public(ir) {
        let mut entry = ports_of(ir, function);
        let Some([inputs, outputs]) = entry.signature.as_ref().and_then(|key| record.get(key))
        else {
            continue;
        };
        if selection.inputs.is_empty() {
            let order = sort_like(&mut entry.inputs, inputs);
            reorder_arguments(ir, function, &order);
        }
        if selection.outputs.is_empty() {
            let order = sort_like(&mut entry.outputs, outputs);
            for exit in Func::returns(ir, function) {
                ir.set_operands(exit, &picked(ir.operands(exit), &order));
            }
        }
        Func::update_type(ir, function);
        entry.attach(ir, function);
    }
    Ok(())
}

/// The names of a signature that was just read, without the arguments that are bound to variables.
pub(crate) fn ports_of(ir: &Ir, function: OpId) -> EntryPoint {
    let mut entry = EntryPoint::of(ir, function);
    let types = Func::signature(ir, function).0.iter();
    entry.inputs.truncate(types.take_while(|ty| ty.stored().dtype().is_some()).count());
    entry
}

/// Sorts `ports` into the order of `names`, and gives the position that each had.
fn sort_like(ports: &mut Vec<Port>, names: &[String]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..ports.len());
    order.sort_by_cached_key(|&at| names.iter().position(|name| *name == ports[at].name));
    *ports = picked(ports, &order);
    order
}

fn picked<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&at| items[at].clone()).collect()
}

/// Permutes the leading arguments: argument `at` takes the type, location and uses of argument `order[at]`.
fn reorder_arguments(ir: &mut Ir, function: OpId, order: &[usize]) {
    let Some(body) = ir.body(function) else { return };
    let arguments = ir.arguments(body).to_vec();
    let part = |old| (ir.ty(old), ir.value_location(old).clone(), Vec::from_iter(ir.uses(old)));
    let parts = Vec::from_iter(picked(&arguments, order).into_iter().map(part));
    for (at, (ty, location, uses)) in parts.into_iter().enumerate() {
        ir.set_type(arguments[at], ty);
        ir.set_argument_location(body, at, location);
        uses.into_iter().for_each(|used| ir.set_operand(used, arguments[at]));
    }
}

/// The positions of the inputs of a signature that was just read, in the order in which the function
/// behind it takes them. TF1 has no such function.
pub(crate) fn as_declared(ir: &Ir, function: OpId) -> Option<Vec<usize>> {
    let symbols = SymbolTable::of(ir, ir.root());
    let passed_to = |value: Value| {
        ir.uses(value)
            .find_map(|used| Some((ir.attrs(used.user).get::<Symbol>("f")?, used.index())))
    };
    let declared_position = |mut value: Value| {
        for depth in 0..=MAX_WRAPPERS {
            let (callee, position) = passed_to(value)?;
            if !callee.as_str().contains(WRAPPER) {
                return (depth > 0).then_some(position);
            }
            value = *ir.arguments(ir.body(symbols.lookup(callee)?)?).get(position)?;
        }
        None
    };
    let count = ports_of(ir, function).inputs.len();
    let inputs = ir.arguments(ir.body(function)?).iter().take(count);
    let positions: Vec<_> = inputs.map(|&input| declared_position(input)).collect::<Option<_>>()?;
    let mut order = Vec::from_iter(0..positions.len());
    order.sort_by_key(|&at| positions[at]);
    Some(order)
}
