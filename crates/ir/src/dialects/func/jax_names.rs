//! The names that JAX records. Those of one side count only if each value has one of its own.

use rustc_hash::FxHashSet;

use super::Func;
use crate::{Ir, OpId};

/// The names in the locations of the arguments.
pub(super) fn of_arguments(ir: &Ir, function: OpId) -> Option<Vec<String>> {
    let arguments = ir.arguments(ir.body(function)?).iter();
    distinct(arguments.map(|&argument| ir.value_location(argument).name().map(str::to_owned)))
}

/// The keys and fields that lead to each result: `result['boxes'][0]` becomes `boxes.0`. A position
/// alone is no name.
pub(super) fn of_results(ir: &Ir, function: OpId) -> Option<Vec<String>> {
    distinct(Func::result_attrs(ir, function).iter().map(|attrs| {
        let path: String = attrs.get("jax.result_info")?;
        // A comma would split the name in the list of tensors.
        let steps = path.trim_start_matches("result").split(['[', ']', '\'', '.', ',']);
        let name = Vec::from_iter(steps.filter(|step| !step.is_empty())).join(".");
        name.contains(char::is_alphabetic).then_some(name)
    }))
}

fn distinct(names: impl Iterator<Item = Option<String>>) -> Option<Vec<String>> {
    let names: Vec<String> = names.collect::<Option<_>>()?;
    (FxHashSet::from_iter(&names).len() == names.len()).then_some(names)
}
