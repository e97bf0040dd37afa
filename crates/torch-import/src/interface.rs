//! What callers see of a program: the names of its results, and which sizes its inputs may have.

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::{Dim, Shape};
use tensorkiln_ir::{Diagnostic, UniqueNames};

use crate::graph::Output;
use crate::schema::{GraphModule, Program, Range, Tree};

/// A name for each leaf of what `forward` returns. Under a key or a field it is the path to it, such as `boxes` or
/// `hidden_states_2`. Any other is `None`.
pub(crate) fn result_names(module: &GraphModule) -> Vec<Option<String>> {
    fn walk(
        tree: &Tree,
        path: Option<String>,
        module: &GraphModule,
        leaves: &mut Vec<Option<String>>,
    ) {
        if tree.kind.is_none() {
            return leaves.push(path);
        }
        let context = tree.context.as_str().unwrap_or_default();
        let fields = || {
            module.treespec_namedtuple_fields.get(context).map(|tuple| tuple.field_names.clone())
        };
        // A dataclass has its fields and then those that are `None`.
        let of_dataclass = || {
            serde_json::from_str::<(Vec<String>, serde::de::IgnoredAny)>(context)
                .ok()
                .map(|(fields, _)| fields)
        };
        let keys =
            serde_json::from_str::<Vec<String>>(context).ok().or_else(fields).or_else(of_dataclass);
        for (at, child) in tree.children_spec.iter().enumerate() {
            let step = keys.as_ref().and_then(|keys| keys.get(at).cloned());
            let path = match (&path, step) {
                (Some(path), step) => Some(format!("{path}_{}", step.unwrap_or(at.to_string()))),
                (None, step) => step,
            };
            walk(child, path, module, leaves);
        }
    }
    let mut leaves = Vec::new();
    let signature = module.module_call_graph.first().and_then(|call| call.signature.as_ref());
    if let Some((_, tree)) =
        signature.and_then(|call| serde_json::from_str::<(i64, Tree)>(&call.out_spec).ok())
    {
        walk(&tree, None, module, &mut leaves);
    }
    leaves
}

/// The names of the results that are tensors or numbers. Those without one go by their position.
pub(crate) fn distinct(names: Vec<Option<String>>) -> Vec<String> {
    let mut taken = UniqueNames::default();
    let name = |(at, name): (usize, Option<String>)| {
        taken.fresh(&name.filter(|name| !name.is_empty()).unwrap_or(format!("output_{at}")))
    };
    names.into_iter().enumerate().map(name).collect()
}

/// The symbolic sizes that `shapes` fix, by their expressions. All inputs that share a symbol get its size.
pub(crate) fn fixed_sizes<'g>(
    program: &Program,
    inputs: &[(String, Output<'g>)],
    shapes: &[(String, Shape)],
) -> Result<FxHashMap<&'g str, Dim>, Diagnostic> {
    let mut fixed = FxHashMap::default();
    for (name, shape) in shapes {
        let input = inputs
            .iter()
            .find(|(own, _)| own == name)
            .or_else(|| inputs.get(name.parse::<usize>().ok()?));
        let Some((meta, dims)) = input.and_then(|(_, input)| input.meta.zip(shape.dims().ok()))
        else {
            continue;
        };
        // Another rank is an error that `Selection` reports.
        let axes = meta
            .sizes
            .iter()
            .zip(dims)
            .enumerate()
            .filter(|(_, (_, dim))| dim.is_known() && dims.len() == meta.sizes.len());
        for (axis, (size, &dim)) in axes {
            let Some(expression) = size.expression() else { continue };
            let refusal = |why: String| {
                Diagnostic::options(format!(
                    "axis {axis} of the input '{name}' cannot have the size {dim}: {why}"
                ))
            };
            if let Some(other) = fixed.insert(expression, dim).filter(|&other| other != dim) {
                return Err(refusal(format!(
                    "it was exported as equal to an axis that is given {other}"
                )));
            }
            let symbol =
                expression.strip_prefix("Symbol('").and_then(|rest| rest.split('\'').next());
            let Some(&Range { min_val, max_val }) =
                symbol.and_then(|symbol| program.range_constraints.get(symbol))
            else {
                continue;
            };
            // The exporter takes each open size to be at least 2, and lets 0 and 1 pass all the same.
            if let Some(least) = min_val.filter(|&least| least > 2 && dim.signed() < least) {
                return Err(refusal(format!("it was exported for at least {least}")));
            } else if let Some(most) = max_val.filter(|&most| dim.signed() > most) {
                return Err(refusal(format!("it was exported for at most {most}")));
            }
        }
    }
    Ok(fixed)
}
