//! Pass instrumentation: shows a watcher the program after every rewrite and every pass.

use std::sync::Arc;

use super::Pass;
use crate::{Ir, OpId, Value};

/// A transformation that must preserve the program's semantics.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change {
    /// A rule, or folding, has replaced an op.
    #[non_exhaustive]
    Rewrite {
        /// The rule's name.
        rule: &'static str,
        /// The op, which is now erased.
        op: OpId,
        /// What stands for its results.
        values: Vec<Value>,
    },
    /// A pass of a pipeline has ended. The rewrites since the last one were part of it.
    Pass(&'static Pass),
}

/// Sees each change, and the program just after it.
pub type Watcher = Arc<dyn Fn(&Ir, Change) + Send + Sync>;

impl Ir {
    /// Calls `watcher` after each change to this program or to its later clones. `None` removes it.
    pub fn watch(&mut self, watcher: Option<Watcher>) {
        self.watcher = watcher;
    }

    pub(crate) fn announce(&self, change: impl FnOnce() -> Change) {
        if let Some(watcher) = &self.watcher {
            watcher(self, change());
        }
    }
}
