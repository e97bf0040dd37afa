//! `.tflite` files.

use tensorkiln_ir::{Diagnostic, Ir, Registry};

use super::{Frontend, Source, is_tflite};
use crate::{Error, Selection};

pub(super) struct Tflite;

impl Frontend for Tflite {
    fn description(&self) -> &'static str {
        "a .tflite file"
    }

    fn recognizes(&self, source: &Source) -> Result<bool, Diagnostic> {
        Ok(is_tflite(source))
    }

    fn import(&self, source: &Source, _: &Registry, selection: &Selection) -> Result<Ir, Error> {
        let path = source.path();
        let mut ir = tensorkiln_tflite_file::read(source.bytes())
            .map_err(|error| Error::refused(path, Diagnostic::from(error)))?;
        selection.apply(&mut ir).map_err(|error| Error::refused(path, error))?;
        Ok(ir)
    }
}
