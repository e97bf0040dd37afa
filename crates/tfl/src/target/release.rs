//! An older release of the runtime, which has fewer ops and fewer versions of each.

use tensorkiln_ir::{Attrs, Diagnostic, Ir, OpId};

use crate::kernels::releases::V1_14;
use crate::kernels::{Kernel, Release};
use crate::{METADATA, RUNTIME, VERSION};

/// Earlier releases lack ops that most decompositions need.
const OLDEST: Release = V1_14;

pub(super) fn parse(text: &str) -> Result<Release, Diagnostic> {
    let form = "a version has two or three numbers, as in litert@2.14 or litert@2.14.0";
    let release = Release::parse(text).ok_or_else(|| Diagnostic::options(form))?;
    if release < OLDEST || release.0 > 2 {
        let error = Diagnostic::options(format!(
            "versions are those of TensorFlow Lite, from {OLDEST} to 2.x"
        ));
        return Err(error.help("for a package named LiteRT, take litert@2.17"));
    }
    Ok(release)
}

/// Fails if `op` was read with a version that `release` may lack.
pub(super) fn check_stored_version(ir: &Ir, op: OpId, release: Release) -> Result<(), Diagnostic> {
    let Some(number) = ir.attrs(op).get::<i32>(VERSION) else { return Ok(()) };
    let first = Kernel::of(ir.def(op)).and_then(|kernel| kernel.release_with(number));
    match first.into_iter().chain(Release::stated_by(ir)).any(|known| known <= release) {
        true => Ok(()),
        false => Err(Diagnostic::unsupported(format!(
            "has version {number}, which runtime {release} may lack"
        ))),
    }
}

/// A file's own claim to need a later runtime ends with the ops that caused it.
pub(super) fn drop_later_claim(ir: &mut Ir, release: Release) {
    if Release::stated_by(ir) > Some(release) {
        let root = ir.root();
        let mut metadata: Attrs = ir.attrs(root).get(METADATA).unwrap_or_default();
        metadata.remove(RUNTIME);
        ir.attrs_mut(root).set(METADATA, metadata);
    }
}
