//! The rows, by family. Versions and releases are those of TensorFlow's converter. The rest is read from
//! the kernels' source, and `tests/sweep_kernels.py` holds it to the runtimes.

mod activations;
mod arithmetic;
mod indexing;
mod layers;
mod layout;
mod reductions;
mod state;

use super::Kernel;
pub(super) use layers::is_lstm_variant;

pub(super) const FAMILIES: &[&[Kernel]] = &[
    activations::ROWS,
    arithmetic::ROWS,
    indexing::ROWS,
    layers::ROWS,
    layout::ROWS,
    reductions::ROWS,
    state::ROWS,
    state::NEVER_EMITTED,
];

/// What every family needs.
mod prelude {
    pub(super) use tensorkiln_ir::dialects::quant::Scaling;
    pub(super) use tensorkiln_ir::tensor::DType::{
        self, BF16, Bool, C64, C128, F16, F32, F64, I2, I4, I8, I16, I32, I64, U8, U16, U32,
    };

    use crate::Activation;
    pub(super) use crate::builtin::Opcode;
    pub(super) use crate::kernels::Scales::*;
    pub(super) use crate::kernels::accumulator::Accumulator;
    pub(super) use crate::kernels::micro::MicroKernel as Micro;
    pub(super) use crate::kernels::releases::*;
    pub(super) use crate::kernels::usage::When::{self, *};
    pub(super) use crate::kernels::{Fault, Kernel, Usage};

    /// The types of kernels that compute. Narrower integers would be read as quantized.
    pub(super) const NUMBERS: &[DType] = &[F32, I32, I64];
    /// The types of kernels that only move elements.
    pub(super) const MOVABLE: &[DType] = &[F32, I32, I64, I16, I8, U8, Bool];
    pub(super) const MOVABLE_OR_TEXT: &[DType] = &[F32, I32, I64, I16, I8, U8, Bool, DType::String];
    pub(super) const MOVABLE_NUMBERS: &[DType] = &[F32, I32, I64, I16, I8, U8];
    pub(super) const TEXT: &[DType] = &[DType::String];

    // The types of TFLite Micro's kernels: floats, and integers up to a width.
    pub(super) const ANY: &[DType] = &[];
    pub(super) const FLOAT: &[DType] = &[F32];
    pub(super) const TO_8: &[DType] = &[F32, I8];
    pub(super) const TO_16: &[DType] = &[F32, I8, I16];
    pub(super) const TO_32: &[DType] = &[F32, I8, I16, I32];
    pub(super) const TO_64: &[DType] = &[F32, I8, I16, I32, I64];

    /// Version `number`, first in the release `since`, is needed `when`.
    pub(super) const fn version(number: i32, since: Release, when: When) -> (When, Version) {
        (when, Version { number, since })
    }

    /// A use that was wrong or refused before `date`.
    pub(super) const fn until<Date>(date: Date, when: When, what: &'static str) -> Fault<Date> {
        Fault { when, what, fixed_in: Some(date) }
    }

    /// A use that is wrong or refused to this day.
    pub(super) const fn still<Date>(when: When, what: &'static str) -> Fault<Date> {
        Fault { when, what, fixed_in: None }
    }

    /// TFLite Micro's kernel did not take `i16` before `date`.
    pub(super) const fn int16_until(date: Month) -> Fault<Month> {
        until(
            date,
            Test(|usage| usage.integers.or(usage.stored(usage.principal())) == Some(I16)),
            "i16",
        )
    }

    /// Floats meet quantized weights.
    pub(super) const HYBRID: When = All(&[Holds(FLOAT), Weights(I8)]);
    pub(super) const INT8_IN_2: (When, Version) = version(2, V1_14, Holds(&[I8]));
    pub(super) const WIDE_BROADCAST: Fault<Month> =
        still(BroadcastsAbove(4), "broadcasting more than 4 axes");
    pub(super) const WIDE_INDICES: Fault<Month> = still(
        Test(|usage| usage.stored(usage.operand(1)) != Some(I32)),
        "indices that are not i32",
    );
    pub(super) const WIDE_RESULT: Fault<Month> = still(
        Test(|usage| usage.stored(usage.result()) == Some(I64)),
        "a result of i64; ask for int32 in the model",
    );
    pub(super) const ACTIVATED: Fault<Month> = still(Test(is_activated), "a fused activation");

    pub(super) fn is_activated(usage: &Usage<'_>) -> bool {
        Activation::fused_in(usage.ir, usage.op) != Activation::None
    }
}
