//! The passes that need no other dialect.

mod composites;
mod control_flow;
mod fit_kernels;
mod fuse_lstm;
mod infinities;
mod integer_weights;
mod optimize;
mod recover_activations;
mod region_results;
mod runtime_faults;
mod runtime_verify;
mod sizes;
mod transposes;
mod unpin;

pub use composites::{INLINE_COMPOSITES, inline_composites};
pub use control_flow::LEGALIZE_CONTROL_FLOW;
pub use fit_kernels::FIT_KERNELS;
pub use fuse_lstm::{FUSE_LSTM, NOT_FUSED};
pub use infinities::KEEP_INFINITIES;
pub use integer_weights::STORE_INTEGER_WEIGHTS;
pub use optimize::{CANONICALIZE_NORMS, FOLD_NORMALIZATION, OPTIMIZE};
pub use recover_activations::RECOVER_ACTIVATIONS;
pub use region_results::COPY_REGION_RESULTS;
pub use runtime_faults::{AVOID_RUNTIME_FAULTS, avoid_runtime_faults};
pub use runtime_verify::RUNTIME_VERIFY;
pub use sizes::{CONVOLVE_TO_UPSAMPLE, FOLD_SIZES};
pub use transposes::MINIMIZE_TRANSPOSES;
pub use unpin::UNPIN;

use tensorkiln_ir::pass::{Pass, Pipeline};
use tensorkiln_ir::transforms::{CSE, HOIST_INVARIANTS, SIMPLIFY_CONTROL_FLOW};

pub(crate) static ALL: &[&Pass] = &[
    &RECOVER_ACTIVATIONS,
    &LEGALIZE_CONTROL_FLOW,
    &KEEP_INFINITIES,
    &FIT_KERNELS,
    &FOLD_SIZES,
    &OPTIMIZE,
    &MINIMIZE_TRANSPOSES,
    &CONVOLVE_TO_UPSAMPLE,
    &FOLD_NORMALIZATION,
    &CANONICALIZE_NORMS,
    &INLINE_COMPOSITES,
    &STORE_INTEGER_WEIGHTS,
    &FUSE_LSTM,
    &COPY_REGION_RESULTS,
    &AVOID_RUNTIME_FAULTS,
    &RUNTIME_VERIFY,
    &UNPIN,
];

/// What follows every conversion's own rules.
pub fn optimizing() -> Pipeline {
    // Weights that are shared must look shared before anything is fused into them.
    Pipeline::of(&[
        &UNPIN,
        &LEGALIZE_CONTROL_FLOW,
        &FIT_KERNELS,
        &CSE,
        &FOLD_SIZES,
        &OPTIMIZE,
        &CSE,
        &MINIMIZE_TRANSPOSES,
        &CSE,
        &SIMPLIFY_CONTROL_FLOW,
        &HOIST_INVARIANTS,
    ])
}

/// How every conversion ends. It fails unless LiteRT can run the result.
pub fn finishing() -> Pipeline {
    // What follows `optimizing` can leave casts of shapes, LSTMs without states, and ops of any rank.
    Pipeline::of(&[&FIT_KERNELS, &COPY_REGION_RESULTS, &AVOID_RUNTIME_FAULTS, &RUNTIME_VERIFY])
}
