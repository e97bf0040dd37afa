//! The last steps of a conversion: lay the file out, verify it, and write it.

use std::io::{self, Seek, Write};

use tensorkiln_ir::tensor::map_open_file;
use tensorkiln_ir::{Diagnostic, Ir};
#[cfg(feature = "language")]
use tensorkiln_litertlm_file::Bundle;
use tensorkiln_tflite_file::Layout;

use crate::job::Job;
use crate::output::{Envelope, Files, Outcome, Output};
use crate::verify::Check;
use crate::{Error, Summary, Verified};

/// Without the feature `language` no model is bundled.
#[cfg(not(feature = "language"))]
#[derive(Clone, Copy)]
pub(crate) enum Bundle {}

impl Job<'_> {
    /// Writes `ir` in the format that was asked for, and gives the summary of that.
    pub(crate) fn encode(
        &self,
        ir: &Ir,
        output: Output<'_>,
        bundle: Option<&Bundle>,
        check: Option<&dyn Check>,
        outcome: &mut Outcome,
    ) -> Result<Summary, Error> {
        let Self { path, options, .. } = *self;
        #[cfg(feature = "stablehlo")]
        if !options.format.is_for_litert() {
            return self.encode_stablehlo(ir, output, check, &mut outcome.files);
        }
        let layout = options.deployment.lay_out(ir, path, outcome)?;
        let mut summary = Summary::of_tflite(ir, &layout, options.rnn);
        let envelope = match bundle {
            None => Envelope::default(),
            #[cfg(feature = "language")]
            Some(bundle) => crate::language::wrap(bundle, &mut summary)
                .map_err(|error| Error::refused(path, error))?,
            #[cfg(not(feature = "language"))]
            Some(&never) => match never {},
        };
        let fill = |mut out: &mut (dyn Write + Send)| layout.write(&mut out);
        summary.verified =
            self.write(output, &mut outcome.files, check, &envelope, layout.size(), fill)?;
        Ok(summary)
    }

    /// Checks the `.tflite` file that `ir` would be.
    pub(super) fn verify_unwritten(&self, ir: &Ir, check: &dyn Check) -> Result<Verified, Error> {
        let layout =
            Layout::of(ir).map_err(|cause| Error::refused(self.path, Diagnostic::from(cause)))?;
        let mut bytes = Vec::new();
        layout.write(&mut bytes).map_err(Error::writing(self.path))?;
        self.progress.begin("verifying");
        self.timed("verify", || check.verify(&bytes.into()))
    }

    /// Writes the `size` bytes that `fill` gives into their `envelope`, provided that they pass the `check`.
    pub(super) fn write(
        &self,
        output: Output<'_>,
        files: &mut Files,
        check: Option<&dyn Check>,
        envelope: &Envelope,
        size: u64,
        fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
    ) -> Result<Option<Verified>, Error> {
        let total = size + envelope.size();
        let watched = |out: &mut (dyn Write + Send)| fill(&mut self.progress.writing(out, size));
        let Some(check) = check else {
            let written = self
                .timed("write", || output.write(files, total, |out| envelope.write(out, watched)));
            return written.map(|()| None);
        };
        // The draft is mapped, so that a file of any size can be checked.
        let unwritable = |cause| Error::Write { path: std::env::temp_dir(), cause };
        let mut draft = tempfile::tempfile().map_err(unwritable)?;
        self.timed("write", || watched(&mut draft)).map_err(unwritable)?;
        let bytes = map_open_file(&draft).map_err(unwritable)?;
        self.progress.begin("verifying");
        let verified = self.timed("verify", || check.verify(&bytes))?;
        let copy = |out: &mut (dyn Write + Send)| {
            draft.rewind()?;
            io::copy(&mut draft, &mut self.progress.writing(out, size)).map(drop)
        };
        output.write(files, total, |out| envelope.write(out, copy))?;
        Ok(Some(verified))
    }
}
