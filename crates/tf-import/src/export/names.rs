//! Names that TensorFlow accepts.

use rustc_hash::FxHashSet;
use tensorkiln_ir::SymbolTable;

/// Hands out names that are valid and distinct.
#[derive(Default)]
pub(super) struct Names(SymbolTable);

impl Names {
    /// `wanted`, made valid, and with a number if that is taken.
    pub(super) fn fresh(&mut self, wanted: &str) -> &'static str {
        self.0.fresh(&valid(wanted)).as_str()
    }

    /// A name for each. One that is wanted once is never lost to the numbering of another.
    pub(super) fn fresh_for_all(&mut self, wanted: &[&str]) -> Vec<&'static str> {
        let mut seen = FxHashSet::default();
        let first: Vec<_> =
            wanted.iter().map(|&name| seen.insert(name).then(|| self.fresh(name))).collect();
        first
            .into_iter()
            .zip(wanted)
            .map(|(name, wanted)| name.unwrap_or_else(|| self.fresh(wanted)))
            .collect()
    }
}

pub(super) fn valid(name: &str) -> String {
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '.');
    let fitted = name
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() || "_./>-".contains(c) { c } else { '_' });
    (!starts_well).then_some('n').into_iter().chain(fitted).collect()
}
