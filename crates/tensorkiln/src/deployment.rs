//! The options that say where a `.tflite` file is to run.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use tensorkiln_ir::{Diagnostic, Ir};
use tensorkiln_quantize::listing;
use tensorkiln_tfl::target::ethos_u;
use tensorkiln_tfl::target::micro::Arena;
use tensorkiln_tflite_file::Layout;

use crate::output::{Outcome, SideFile};
use crate::{Error, Target, c_sources};

/// The deployment targets of a `.tflite` file. The default is the newest LiteRT on a CPU.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Deployment {
    /// The model is rewritten to fit all of these, or else refused.
    pub targets: Vec<Target>,
    /// The maximum size in bytes of the tensor arena for [`Target::Micro`].
    pub max_ram: Option<u64>,
    /// Where to also write the model as a C array.
    pub c_array: Option<PathBuf>,
    /// Where to write a C++ header that registers the model's kernels with TFLite Micro.
    pub op_resolver: Option<PathBuf>,
}

impl Deployment {
    pub(crate) fn micro(&self) -> Option<Target> {
        self.targets.iter().copied().find(|target| target.micro_date().is_some())
    }

    pub(crate) fn saved(&self) -> impl Iterator<Item = SideFile<'_>> {
        let paths = [&self.c_array, &self.op_resolver].into_iter();
        paths.filter_map(|path| SideFile::at(path, c_sources::is_own))
    }

    /// Sets an unknown batch to 1 if a target needs that. Gives a note for each input that changed.
    pub(crate) fn fix_batch(&self, ir: &mut Ir) -> Vec<String> {
        let Some(target) = self.targets.iter().find(|target| target.needs_static_shapes()) else {
            return Vec::new();
        };
        let note = |name: String| {
            let name = name.escape_debug();
            format!(
                "{target} needs known sizes, so '{name}' has a batch of 1; `input_shapes` sets another"
            )
        };
        ir.fix_batch().into_iter().map(note).collect()
    }

    /// Lays out the file, and adds to `outcome` what goes with it.
    pub(crate) fn lay_out(
        &self,
        ir: &Ir,
        model: &Path,
        outcome: &mut Outcome,
    ) -> Result<Layout, Error> {
        if let Some(target) = self.micro() {
            let arena = Arena::of(ir);
            arena.check(ir, self.max_ram.unwrap_or(u64::MAX)).map_err(|error| Error::Unfit {
                path: model.to_owned(),
                targets: vec![target],
                errors: error.into(),
            })?;
            outcome.notes.push(format!(
                "the arena needs about {} bytes, {} of them for tensors; optimized kernels add scratch space",
                arena.size(),
                arena.tensor_bytes()
            ));
        }
        if self.targets.contains(&Target::EthosU) {
            outcome.notes.extend(cpu_notes(ir));
        }
        let layout =
            Layout::of(ir).map_err(|cause| Error::refused(model, Diagnostic::from(cause)))?;
        if let Some(path) = &self.c_array {
            outcome.files.add(path, |file| {
                let mut bytes = Vec::new();
                layout.write(&mut bytes)?;
                file.write_all(c_sources::array(path, &bytes).as_bytes())
            })?;
        }
        if let Some(path) = &self.op_resolver {
            outcome
                .files
                .add(path, |file| file.write_all(c_sources::op_resolver(path, ir).as_bytes()))?;
        }
        Ok(layout)
    }
}

/// Parses a size such as `256k` or `1.5M` for [`Deployment::max_ram`]. A `k` is 1024 bytes.
pub fn parse_size(text: &str) -> Result<u64, Diagnostic> {
    let size = parse_size::Config::new().with_binary().parse_size(text.trim());
    size.map_err(|_| Diagnostic::options("write a size as 262144, 256k, 256KiB or 1.5M"))
}

/// A note for each kind of op that an NPU leaves to the CPU, with the reason.
fn cpu_notes(ir: &Ir) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for (op, why) in ethos_u::cpu_ops(ir) {
        let name = ir.location(op).name().unwrap_or_default();
        by_cause.entry((ir.def(op).short_name(), why)).or_default().push(name);
    }
    if by_cause.is_empty() {
        return vec!["every op runs on the NPU".to_owned()];
    }
    let note = |((kind, why), names): (_, Vec<_>)| {
        listing(&format!("on the CPU: {} {kind}, since {why}", names.len()), &names)
    };
    by_cause.into_iter().filter_map(note).collect()
}
