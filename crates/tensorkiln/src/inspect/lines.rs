//! The lines of a model's source, which its converted file does not keep.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::Duration;

use tensorkiln_ir::pass::{Finished, Pipeline};
use tensorkiln_ir::{Diagnostic, Ir};

use crate::Observer;

/// Notes the line of each node of the source, by its name.
#[derive(Debug, Default)]
pub(super) struct Lines(OnceLock<HashMap<String, String>>);

impl Lines {
    /// The line of the node from which the tensor `name` of the file comes.
    pub(super) fn of(&self, name: &str) -> Option<String> {
        self.0.get()?.get(name.split(';').next()?).cloned()
    }
}

impl Observer for Lines {
    fn before_passes(&self, _: &Pipeline) -> Result<(), Diagnostic> {
        Ok(())
    }

    fn after_pass(&self, ir: &Ir, _: Finished) {
        let line = |op| Some((ir.location(op).name()?.to_owned(), ir.location(op).line()?));
        self.0.get_or_init(|| ir.walk(ir.root()).into_iter().filter_map(line).collect());
    }

    fn after_step(&self, _: &'static str, _: Duration) {}
}
