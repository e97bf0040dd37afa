//! The names that JAX records.

use tensorkiln_ir::Attrs;

/// The keys and fields that lead to a result: `result['boxes'][0]` becomes `boxes.0`. A position
/// alone is no name.
pub(crate) fn result_name(attrs: &Attrs) -> Option<String> {
    let path: String = attrs.get("jax.result_info")?;
    // A comma would split the name in the list of tensors.
    let steps = path.trim_start_matches("result").split(['[', ']', '\'', '.', ',']);
    let name = Vec::from_iter(steps.filter(|step| !step.is_empty())).join(".");
    name.contains(char::is_alphabetic).then_some(name)
}
