//! Where a program keeps the names of its entry points. That is a convention of the framework that it
//! comes from, so dialects declare it.

use rustc_hash::FxHashSet;

use super::Func;
use crate::{Attrs, Dialect, Ir, OpId};

/// The attributes that store an [`EntryPoint`](super::EntryPoint).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryAttrs {
    /// On the function: a dictionary whose `inputs` and `outputs` name its tensors, with commas between.
    pub tensor_names: &'static str,
    /// On the function: a list that starts with the key of its signature.
    pub signature: &'static str,
    /// On an argument or a result: a list that ends in its name in the signature.
    pub port_name: &'static str,
}

/// For a program whose dialects declare none.
const NEUTRAL: EntryAttrs = EntryAttrs {
    tensor_names: "tensorkiln.tensor_names",
    signature: "tensorkiln.signature",
    port_name: "tensorkiln.port_name",
};

/// Reads the name that an exporter recorded in the attributes of a function's result.
pub(crate) type ResultNameHook = fn(&Attrs) -> Option<String>;

/// What the dialects of one program declare.
#[derive(Clone, Copy)]
pub(crate) struct Naming {
    attrs: EntryAttrs,
    result_name: Option<ResultNameHook>,
}

impl Naming {
    pub(crate) fn declared_by(dialects: &[&Dialect]) -> Self {
        Self {
            attrs: dialects.iter().find_map(|dialect| dialect.entry_attrs).unwrap_or(NEUTRAL),
            result_name: dialects.iter().find_map(|dialect| dialect.result_name),
        }
    }
}

/// A function that was named in the neutral attributes keeps them, whichever dialects read it later.
pub(super) fn attrs_of(ir: &Ir, function: OpId) -> EntryAttrs {
    if ir.attrs(function).contains(NEUTRAL.tensor_names) { NEUTRAL } else { ir.naming.attrs }
}

/// The names in the locations of the arguments.
pub(super) fn recorded_arguments(ir: &Ir, function: OpId) -> Option<Vec<String>> {
    let arguments = ir.arguments(ir.body(function)?).iter();
    distinct(arguments.map(|&argument| ir.value_location(argument).name().map(str::to_owned)))
}

pub(super) fn recorded_results(ir: &Ir, function: OpId) -> Option<Vec<String>> {
    distinct(Func::result_attrs(ir, function).iter().map(ir.naming.result_name?))
}

/// The recorded names of one side count only if each value has one of its own.
fn distinct(names: impl Iterator<Item = Option<String>>) -> Option<Vec<String>> {
    let names: Vec<String> = names.collect::<Option<_>>()?;
    (FxHashSet::from_iter(&names).len() == names.len()).then_some(names)
}
