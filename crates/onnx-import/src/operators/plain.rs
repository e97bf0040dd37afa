//! Builds the op that has a node's inputs and attributes as its fields.

use tensorkiln_ir::op::{Arity, FieldKind};
use tensorkiln_ir::{Attr, OpDef, OpState};

use super::prelude::*;

pub(super) fn build(b: &mut Builder, node: &mut Node, def: &'static OpDef) -> Result<Vec<Value>> {
    let operands =
        Vec::from_iter(def.fields().iter().filter(|field| field.kind != FieldKind::Attribute));
    let mut groups = Vec::new();
    for (at, field) in operands.iter().enumerate() {
        groups.push(match field.kind {
            FieldKind::Operands(Arity::One) => vec![node.input(at)?],
            _ if operands.len() == 1 => {
                (0..node.inputs.len()).map(|at| node.input(at)).collect::<Result<_>>()?
            }
            _ => Vec::from_iter(node.optional(at)?),
        });
    }
    let mut state = OpState::with_groups(def, &groups);
    for field in def.fields().iter().filter(|field| field.kind == FieldKind::Attribute) {
        match node.attrs.remove(field.name) {
            // ONNX has no booleans. Of the fields that take an integer, only they have no short form.
            Some(Attr::Int(flag, _)) if field.short.is_none() => {
                state.attrs.set(field.name, flag != 0)
            }
            Some(value) => state.attrs.set(field.name, value),
            None => {}
        }
    }
    let dtype = node.result_dtype()?;
    b.insert(state, node.outputs, dtype)
}

/// The first result of a `T` on `inputs`, with the attributes of `node`.
pub(super) fn build_one<T: Op>(
    b: &mut Builder,
    node: &mut Node,
    inputs: &[Option<Value>],
) -> Result<Value> {
    let others = std::mem::take(&mut node.inputs);
    let outputs = std::mem::replace(&mut node.outputs, 1);
    node.set_inputs(inputs)?;
    let results = build(b, node, T::def())?;
    node.inputs = others;
    node.outputs = outputs;
    Ok(results[0])
}
