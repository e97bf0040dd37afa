//! The passes that need no other dialect.

mod composites;
mod control_flow;
mod custom_ops;
mod fit_kernels;
mod fuse_lstm;
mod infinities;
mod integer_weights;
mod optimize;
mod region_results;
mod runtime_faults;
mod runtime_verify;
mod sizes;
mod transposes;
mod unpin;

pub use composites::{INLINE_COMPOSITES, inline_composites};
pub use control_flow::LEGALIZE_CONTROL_FLOW;
pub use custom_ops::RAISE_CUSTOM_LAYERS;
pub(crate) use custom_ops::{give_custom_shapes, lower_custom_ops};
pub use fit_kernels::FIT_KERNELS;
pub use fuse_lstm::{FUSE_LSTM, NOT_FUSED};
pub use infinities::{GUARD_LOGARITHMS, KEEP_INFINITIES};
pub use integer_weights::STORE_INTEGER_WEIGHTS;
pub use optimize::{FOLD_NORMALIZATION, OPTIMIZE, clamp_fusion};
pub use region_results::COPY_REGION_RESULTS;
use runtime_faults::AVOID_RUNTIME_FAULTS;
pub(crate) use runtime_faults::avoid_runtime_faults;
pub use runtime_verify::RUNTIME_VERIFY;
pub use sizes::{CONVOLVE_TO_UPSAMPLE, FOLD_SIZES};
pub use transposes::MINIMIZE_TRANSPOSES;
pub use unpin::UNPIN;

use tensorkiln_ir::pass::Pass;

use crate::target;

pub(crate) static ALL: &[&Pass] = &[
    &LEGALIZE_CONTROL_FLOW,
    &KEEP_INFINITIES,
    &GUARD_LOGARITHMS,
    &FIT_KERNELS,
    &FOLD_SIZES,
    &OPTIMIZE,
    &MINIMIZE_TRANSPOSES,
    &CONVOLVE_TO_UPSAMPLE,
    &FOLD_NORMALIZATION,
    &INLINE_COMPOSITES,
    &RAISE_CUSTOM_LAYERS,
    &STORE_INTEGER_WEIGHTS,
    &FUSE_LSTM,
    &COPY_REGION_RESULTS,
    &AVOID_RUNTIME_FAULTS,
    &RUNTIME_VERIFY,
    &UNPIN,
    &target::UNPACK,
    &target::EXPAND_FOR_ETHOS_U,
    &target::FIT_ETHOS_U,
    &target::FIT_GPU,
    &target::DECOMPOSE,
    &target::FINISH,
    &target::VERIFY,
];
