//! The kind and attributes of the node for one op.

use tensorkiln_ir::dialects::tf_type::resource_subtypes;
use tensorkiln_ir::dialects::{arith, func, tensor};
use tensorkiln_ir::op::SEGMENT_SIZES;
use tensorkiln_ir::{Attrs, Diagnostic, Ir, OpId, Type, Value};
use tensorkiln_tf_dialect::devices::DEVICE;
use tensorkiln_tf_dialect::{self as tf, IS_STATELESS};
use tensorkiln_tf_executor as executor;

use super::attrs::{data_type, encode, list, shape_of};
use super::derived::Derived;
use super::library::{Library, RESULT};
use crate::proto::{AttrKind, NodeDef, OpDef};
use crate::signatures;

/// Attributes that are the IR's own, or that describe operands and results by position, so that a
/// pass may have made them false. TensorFlow does without all of them.
const DROPPED: [&str; 8] = [
    DEVICE,
    IS_STATELESS,
    SEGMENT_SIZES,
    "arg_attrs",
    "res_attrs",
    "_output_shapes",
    "_read_only_resource_inputs",
    "_num_original_outputs",
];

/// A node that has no name or edges yet.
pub(super) struct Node {
    pub(super) def: NodeDef,
    /// For each result, how a function's body refers to it after `node:`. Empty for a custom op.
    pub(super) outputs: Vec<String>,
    pub(super) is_stateful: bool,
}

impl Node {
    /// The node for `op`, which takes and gives these tensors.
    pub(super) fn of(
        ir: &Ir,
        library: &Library,
        op: OpId,
        inputs: &[Value],
        outputs: &[Value],
    ) -> Result<Self, Diagnostic> {
        let inputs = ir.types(inputs);
        let outputs = ir.types(outputs);
        let mut attrs = stated_attrs(ir, op);
        let callee =
            ir.callee(op).filter(|_| ir.is::<tf::LegacyCall>(op) || ir.is::<func::Call>(op));
        let mut node = if let Some(callee) = callee {
            attrs = attrs.filtered(|name| name.starts_with('_'));
            let outputs = (0..outputs.len()).map(|at| format!("{RESULT}{at}:0")).collect();
            Self { def: NodeDef::new(library.name(callee)?), outputs, is_stateful: false }
        } else {
            let kind = kind(ir, op)?;
            let node = Self::new(&kind, &inputs, &outputs, &attrs)?;
            attrs = attrs.filtered(|name| node.def.get(name).is_none());
            node
        };
        for (name, attr) in attrs.iter() {
            match encode(attr, library) {
                Ok(value) => node.def.set(name, value),
                // These are only hints.
                Err(_) if name.starts_with('_') => {}
                Err(why) => {
                    return Err(Diagnostic::new(
                        why.kind,
                        format!("in its attribute '{name}', {why}"),
                    ));
                }
            }
        }
        let device = [DEVICE, "_mlir_device"].into_iter().find_map(|name| ir.attrs(op).get(name));
        node.def.device = device.unwrap_or_default();
        match signatures::of(&node.def.op) {
            Some(signature) => check_complete(signature, &node.def)?,
            None if callee.is_none() => {
                node.is_stateful = ir.attrs(op).get(IS_STATELESS) != Some(true)
            }
            None => {}
        }
        Ok(node)
    }

    /// A node with the attributes that follow from its types.
    pub(super) fn new(
        kind: &str,
        inputs: &[Type],
        outputs: &[Type],
        stated: &Attrs,
    ) -> Result<Self, Diagnostic> {
        let mut def = NodeDef::new(kind);
        let [input_codes, output_codes] = [inputs, outputs].map(codes);
        let input_codes = input_codes?;
        let output_codes = output_codes?;
        let Some(signature) = signatures::of(kind) else {
            return Ok(Self { def, outputs: Vec::new(), is_stateful: true });
        };
        let derived = Derived::of(signature, &input_codes, &output_codes, stated)?;
        derived.attrs.into_iter().for_each(|(name, value)| def.set(name, value));
        let shapes = || list(outputs.iter().map(|&ty| AttrKind::Shape(shape_of(ty))).collect());
        match (kind.strip_prefix("Stateless").unwrap_or(kind), outputs) {
            ("If" | "Case" | "While", _) => def.set("output_shapes", shapes()?),
            ("Placeholder" | "PlaceholderWithDefault", &[ty]) if !stated.contains("shape") => {
                def.set("shape", AttrKind::Shape(shape_of(ty)));
            }
            ("VarHandleOp", &[ty]) if let Some(&[held]) = resource_subtypes(ty) => {
                def.set("dtype", AttrKind::Type(data_type(held)?));
                def.set("shape", AttrKind::Shape(shape_of(held)));
            }
            _ => {}
        }
        let named = |(name, length)| (0..length).map(move |at| format!("{name}:{at}"));
        let outputs = derived.outputs.into_iter().flat_map(named).collect();
        Ok(Self { def, outputs, is_stateful: signature.is_stateful })
    }
}

fn codes(types: &[Type]) -> Result<Vec<i32>, Diagnostic> {
    let code = |&ty: &Type| match ty.shape() {
        Some(_) => data_type(ty),
        None => Err(Diagnostic::unsupported(format!("{ty} is no tensor"))),
    };
    types.iter().map(code).collect()
}

/// The attributes of `op` that mean something to TensorFlow.
fn stated_attrs(ir: &Ir, op: OpId) -> Attrs {
    let is_ours =
        |name: &str| DROPPED.contains(&name) || name.contains('.') || name.starts_with("_mlir_");
    if only_changes_shape(ir, op) {
        return Attrs::new();
    }
    let mut attrs = ir.attrs(op).filtered(|name| !is_ours(name));
    if let Some(batch) = ir.get::<tf::BatchFunction>(op) {
        attrs.set("Tin", ir.types(&batch.in_tensors));
    }
    attrs
}

/// TensorFlow's types have no shapes, so it needs no such cast, and has none for handles and lists.
fn only_changes_shape(ir: &Ir, op: OpId) -> bool {
    (ir.is::<tensor::Cast>(op) || ir.is::<tf::Cast>(op))
        && data_type(ir.ty(ir.operands(op)[0])) == data_type(ir.ty(ir.result(op)))
}

fn kind(ir: &Ir, op: OpId) -> Result<String, Diagnostic> {
    const SKIP_PASS: &str = "leave out the pass that made it";
    let def = ir.def(op);
    Ok(match def.short_name() {
        name @ ("If" | "Case" | "While")
            if def.is_in(&tf::DIALECT) && ir.attrs(op).get(IS_STATELESS) == Some(true) =>
        {
            format!("Stateless{name}")
        }
        _ if only_changes_shape(ir, op) => "Identity".to_owned(),
        _ if ir.is::<arith::Constant>(op) => "Const".to_owned(),
        name if def.is_in(&executor::DIALECT) => name.trim_end_matches(".Source").to_owned(),
        _ if !def.is_in(&tf::DIALECT) => {
            let help = format!("start from a TensorFlow model, or {SKIP_PASS}");
            return Err(Diagnostic::unsupported("only tf ops can be").help(help));
        }
        _ if !ir.regions(op).is_empty() => {
            return Err(Diagnostic::unsupported("a node has no regions"));
        }
        name if def.is_declared() && signatures::of(name).is_none() => {
            return Err(Diagnostic::unsupported("it exists only in the compiler").help(SKIP_PASS));
        }
        name => name.to_owned(),
    })
}

fn check_complete(signature: &OpDef, node: &NodeDef) -> Result<(), Diagnostic> {
    if signature.input_arg.iter().any(|input| input.is_ref) {
        let why = "it takes a TF1 variable by reference, and passes keep no order with its reads";
        return Err(Diagnostic::unsupported(why).help("use resource variables"));
    }
    let mut required = signature.attr.iter().filter(|attr| attr.default_value.is_none());
    match required.find(|attr| node.get(&attr.name).is_none()) {
        Some(missing) => {
            Err(Diagnostic::invalid(format!("TensorFlow needs the attribute '{}'", missing.name)))
        }
        None => Ok(()),
    }
}
