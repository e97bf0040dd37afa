//! The passes that need no other dialect.

mod optimize;
mod recover_activations;
mod region_results;
mod runtime_verify;

pub use optimize::OPTIMIZE;
pub use recover_activations::RECOVER_ACTIVATIONS;
pub use region_results::COPY_REGION_RESULTS;
pub use runtime_verify::RUNTIME_VERIFY;

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::transforms::CSE;

/// How every conversion ends: it optimizes, and fails unless LiteRT can run the result.
pub fn finishing() -> Pipeline {
    // Weights that are shared must look shared before anything is fused into them.
    Pipeline::of(&[&CSE, &OPTIMIZE, &CSE, &COPY_REGION_RESULTS, &RUNTIME_VERIFY])
}
