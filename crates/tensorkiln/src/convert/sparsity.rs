//! Sparse weights on request.

use tensorkiln_ir::{Diagnostic, Ir};
use tensorkiln_tflite_file::{OLDEST_FOR_SPARSITY, SparsityLimits, sparsify};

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
pub(super) fn apply(ir: &mut Ir, options: &Options) -> Option<String> {
    let release =
        |target: &Target| if let Target::LiteRt(release) = *target { Some(release) } else { None };
    let limits = SparsityLimits {
        oldest: options.deployment.targets.iter().filter_map(release).min(),
        may_round_otherwise: options.quantization.is_wanted(),
    };
    let weights = sparsify(ir, limits);
    (weights == 0).then(|| {
        "`sparse` changes nothing, since no dense weight gets smaller in a form that LiteRT runs".to_owned()
    })
}
