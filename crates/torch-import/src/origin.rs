//! Where in the user's model a node comes from.

use tensorkiln_ir::Location;

use crate::schema::{Argument, Node, Symbolic};

/// The path of the innermost module, such as `blocks.3.attn`. It is empty for the model itself.
fn module(node: &Node) -> &str {
    let innermost = node.metadata.nn_module_stack.rsplit(';').next().unwrap_or_default();
    // Each entry is a key, a path and a class. The exporter's own nodes have a dummy.
    innermost
        .split(',')
        .nth(1)
        .filter(|path| !path.starts_with("_empty_nn_module_stack"))
        .unwrap_or_default()
}

/// The node by its module and its own name, as in `blocks.3.attn/linear_7`, within its line of Python.
pub(crate) fn location(node: &Node) -> Location {
    let own = match node.outputs.first() {
        Some(Argument::AsTensor(output)) if node.outputs.len() == 1 => &output.name,
        Some(Argument::AsSymInt(Symbolic::AsName(name))) => name,
        // Several results are all called `getitem`.
        _ => node.target.split('.').nth(3).unwrap_or(&node.target),
    };
    let name = match module(node) {
        "" => own.to_owned(),
        path => format!("{path}/{own}"),
    };
    Location::of_traceback(&node.metadata.stack_trace).renamed(&name)
}
