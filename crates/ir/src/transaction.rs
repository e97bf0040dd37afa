//! Transactions: edits that are rolled back if they fail.

use crate::Ir;

impl Ir {
    /// Runs `edit`, and undoes all of it if it fails. This copies the program, though no weights,
    /// so it suits a pass over a module that cannot check everything ahead.
    pub fn atomically<T, E>(&mut self, edit: impl FnOnce(&mut Ir) -> Result<T, E>) -> Result<T, E> {
        let before = self.clone();
        edit(self).inspect_err(|_| *self = before)
    }
}
