//! Builds MLIR text with scoped value numbering: an instruction that is in scope is reused, not written again.

use std::fmt::{Display, Write};

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::DType;

/// An SSA value.
pub(super) type Name = String;

#[derive(Default)]
pub(super) struct Code {
    pub(super) text: String,
    names: usize,
    /// For each open region, the instructions in it with their results.
    scopes: Vec<FxHashMap<String, Name>>,
}

impl Code {
    pub(super) fn fresh(&mut self) -> Name {
        self.names += 1;
        format!("%v{}", self.names)
    }

    pub(super) fn line(&mut self, line: impl Display) {
        writeln!(self.text, "{:indent$}{line}", "", indent = 2 * self.scopes.len())
            .expect("a string takes any text");
    }

    /// The result of `instruction`, which must give the same wherever it is in scope.
    pub(super) fn value(&mut self, instruction: String) -> Name {
        if let Some(known) = self.scopes.iter().find_map(|scope| scope.get(&instruction)) {
            return known.clone();
        }
        let name = self.unshared(&instruction);
        self.scopes.last_mut().map(|scope| scope.insert(instruction, name.clone()));
        name
    }

    pub(super) fn unshared(&mut self, instruction: &str) -> Name {
        let name = self.fresh();
        self.line(format_args!("{name} = {instruction}"));
        name
    }

    pub(super) fn index(&mut self, number: impl Display) -> Name {
        self.value(format!("arith.constant {number} : index"))
    }

    pub(super) fn open(&mut self, head: impl Display) {
        self.line(format_args!("{head} {{"));
        self.scopes.push(FxHashMap::default());
    }

    pub(super) fn close(&mut self) {
        self.scopes.pop();
        self.line("}");
    }
}

/// The type in which elements are computed.
pub(super) fn scalar(dtype: DType) -> String {
    format!(
        "{}{}",
        if dtype.is_float() { 'f' } else { 'i' },
        if dtype == DType::Bool { 1 } else { dtype.bits() }
    )
}

/// The type in which elements are stored.
pub(super) fn stored(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}

pub(super) fn vector(dtype: DType, lanes: usize) -> String {
    format!("vector<{lanes}x{}>", scalar(dtype))
}

pub(super) fn memref(dtype: DType, length: usize) -> String {
    format!("memref<{length}x{}>", scalar(stored(dtype)))
}
