//! The operators that have no definition here.

use std::collections::BTreeMap;

use tensorkiln_ir::{Attrs, Diagnostic, Diagnostics, Op, Value, ops};

use super::prelude::*;

/// The most nodes that an error names for one operator.
const MAX_NAMED: usize = 5;

pub(super) const OPS: OpList = ops![Foreign];

/// A node whose operator is unknown. Its results have the types that the file notes for them.
#[derive(Clone, Debug, Op)]
#[op(name = "onnx.foreign", variadic_results, removable)]
pub struct Foreign {
    /// The node's inputs.
    pub inputs: Vec<Value>,
    /// The operator's domain.
    pub domain: String,
    /// The operator's name.
    pub op_type: String,
    /// The node's attributes.
    pub attributes: Attrs,
}

impl Foreign {
    /// Fails with an error for each operator among `nodes`, which are a domain, an operator and a node's name each.
    pub fn refuse(nodes: impl IntoIterator<Item = [String; 3]>) -> Result<(), Diagnostics> {
        let mut users = BTreeMap::<_, Vec<_>>::new();
        for [domain, op_type, node] in nodes {
            users.entry((domain, op_type)).or_default().push(format!("'{node}'"));
        }
        let error = |((domain, op_type), mut nodes): ((String, String), Vec<String>)| {
            let others = nodes.split_off(nodes.len().min(MAX_NAMED)).len();
            let more = if others > 0 { format!(" and {others} more") } else { String::new() };
            let message = format!(
                "the op '{op_type}' of the domain '{domain}' is not supported. It is used by {}{more}",
                nodes.join(", ")
            );
            Diagnostic::unsupported(message).help(
                "cut the graph around it with `inputs` and `outputs`. If the file has the types of its results, \
                 `allow_custom_ops` leaves it to a kernel of your own",
            )
        };
        Diagnostics::check(users.into_iter().map(error).collect())
    }
}
