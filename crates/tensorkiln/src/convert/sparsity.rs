//! Sparse weights on request.

use tensorkiln_ir::{Diagnostic, Ir};
use tensorkiln_tflite_file::{OLDEST_FOR_SPARSITY, sparsify};

use crate::{Options, Target};

/// Fails if a target cannot take sparse weights.
pub(crate) fn check(options: &Options) -> Result<(), Diagnostic> {
    let lacks = |target: &&Target| !matches!(target, Target::LiteRt(release) if *release >= OLDEST_FOR_SPARSITY);
    match options.deployment.targets.iter().find(lacks).filter(|_| options.sparse) {
        Some(target) => Err(Diagnostic::options(format!(
            "`sparse` needs LiteRT {OLDEST_FOR_SPARSITY} or later on a CPU, which the target {target} is not"
        ))
        .help("leave out one of them")),
        None => Ok(()),
    }
}

/// Stores the pruned weights of `ir` sparsely, and gives a note if there are none.
pub(super) fn apply(ir: &mut Ir, targets: &[Target]) -> Option<String> {
    let release =
        |target: &Target| if let Target::LiteRt(release) = *target { Some(release) } else { None };
    let weights = sparsify(ir, targets.iter().filter_map(release).min());
    (weights == 0).then(|| {
        "`sparse` changes nothing, since no dense weight has enough zeros to get smaller".to_owned()
    })
}
