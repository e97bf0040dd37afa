//! TensorFlow Lite for Microcontrollers, which runs one graph in one block of memory, the arena.

mod arena;
mod byte_inputs;
mod custom;
mod detection;
mod order;
mod records;
mod sizes;

use std::collections::BTreeSet;

use tensorkiln_ir::dialects::func::{EntryPoint, Func};
use tensorkiln_ir::{Diagnostic, Ir};

use crate::kernels::releases::MAY_2024;
use crate::kernels::{Month, Usage};
pub use arena::Arena;
pub(super) use byte_inputs::scale_byte_inputs;
pub(super) use detection::fit_detection;
pub(super) use order::for_least_memory;

/// What plain `micro` stands for. Boards ship copies of TFLite Micro that lag by years, and the table
/// knows no earlier one.
pub(super) const DEFAULT: Month = MAY_2024;

pub(super) fn parse(text: &str) -> Result<Month, Diagnostic> {
    let date = Month::parse(text)
        .ok_or_else(|| Diagnostic::options("a date has a year and a month, as in micro@2025-04"))?;
    if date < DEFAULT {
        return Err(Diagnostic::options(format!(
            "the kernels of TFLite Micro are known from {DEFAULT} on"
        )));
    }
    Ok(date)
}

/// The methods of `MicroMutableOpResolver` that register the model's built-in ops, in alphabetical order.
pub fn resolver_methods(ir: &Ir) -> Vec<String> {
    let usages = ir.walk(ir.root()).into_iter().filter_map(|op| Usage::of(ir, op));
    Vec::from_iter(BTreeSet::from_iter(usages.filter_map(|usage| usage.micro_method())))
}

/// The signatures after the first.
pub(super) fn unreachable_signatures(ir: &Ir) -> impl Iterator<Item = Diagnostic> {
    Func::all_public(ir).into_iter().skip(1).map(|function| {
        let key = EntryPoint::of(ir, function).signature.unwrap_or_default();
        let message =
            format!("TFLite Micro runs one signature, so not '{}' too", key.escape_debug());
        Diagnostic::unsupported(message).help("choose with `signatures`").at(ir.location(function))
    })
}
