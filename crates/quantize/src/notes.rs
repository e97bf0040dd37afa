//! The wording of the notes that come with a quantized program.

use std::collections::BTreeMap;

use tensorkiln_ir::{Ir, OpId};

use crate::program::computing_ops;
use crate::ties::Kernels;

/// The most that a remark lists by name.
const MAX_LISTED: usize = 8;

/// `remark` with the first few of `names`, if there are any.
pub fn listing(remark: &str, names: &[impl AsRef<str>]) -> Option<String> {
    let listed: Vec<_> =
        names.iter().take(MAX_LISTED).map(|name| format!("{:?}", name.as_ref())).collect();
    let rest = if names.len() > MAX_LISTED {
        format!(" and {} more", names.len() - MAX_LISTED)
    } else {
        String::new()
    };
    (!names.is_empty()).then(|| format!("{remark}: {}{rest}", listed.join(", ")))
}

/// A remark for each kind of op that was meant to run on integers and cannot, with its reason.
pub(crate) fn float_ops(ir: &Ir, kernels: &Kernels) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for op in computing_ops(ir) {
        if let Some(Err(why)) = kernels.get(&op) {
            by_cause
                .entry((ir.def(op).short_name(), why))
                .or_default()
                .push(ir.location(op).name().unwrap_or_default());
        }
    }
    by_cause
        .into_iter()
        .filter_map(|((kind, why), names)| {
            listing(&format!("{kind} stays in floats ({why})"), &names)
        })
        .collect()
}

/// A note on the `ops` that join an output from parts of very different ranges.
pub(crate) fn coarse_outputs(ir: &Ir, ops: &[OpId]) -> Option<String> {
    let names = Vec::from_iter(ops.iter().filter_map(|&op| ir.location(op).name()));
    listing(
        "these join parts that are too unlike for one scale; return them apart, or as floats",
        &names,
    )
}
