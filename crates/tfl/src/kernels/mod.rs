//! What the kernels of LiteRT and TFLite Micro really do: the types and ranks that they take, the op
//! versions and the releases that have them, the width of their accumulators, their look-up tables, and
//! their known faults.
//!
//! The table has a [`Kernel`] for each built-in op. Questions are asked of a [`Usage`], which is an op as
//! it stands or as the quantizer plans it, so that planning and checking cannot disagree.

mod accumulator;
pub(crate) mod ethos_u;
mod micro;
pub mod releases;
mod table;
mod usage;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::quant::{Mapping, Scaling};
use tensorkiln_ir::op::OpDef;
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Ir, OpId};

use crate::builtin::{Builtin, Opcode};
use accumulator::Accumulator;
use micro::MicroKernel;
pub use releases::{Month, Release, Version};
use usage::When;
pub use usage::{Scales, StoredWeights, Usage};

/// One row of the table.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    code: Opcode,
    /// The operand whose element type selects the kernel.
    principal: usize,
    /// The operand that may hold quantized weights.
    weights: usize,
    /// The element types that it takes when nothing is quantized. Empty for any.
    dtypes: &'static [DType],
    max_rank: usize,
    max_broadcast_rank: usize,
    first: Version,
    later: &'static [(When, Version)],
    /// The versions that first take quantized tensors of 8 and of 16 bits.
    integers: [Option<Version>; 2],
    scaling: Scaling,
    accumulator: Option<Accumulator>,
    fusion: Fusion,
    /// How many leading operands it may overwrite with its result.
    in_place: usize,
    /// Whether in 16 bits it interpolates in a table whose segments span all of its input's integers.
    interpolates: bool,
    /// Whether XNNPACK in 2.19 is wrong or fails if only one of the weights and the bias is widened from `f16`.
    needs_like_bias: bool,
    faults: &'static [Fault<Release>],
    micro: Option<MicroKernel>,
}

/// What a kernel makes of its `fused_activation_function`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fusion {
    /// It fails to load with any but `NONE`.
    Refused,
    /// It clamps its result, and ignores `TANH`.
    Clamp,
    /// The function is part of a recurrent cell.
    InCell,
}

/// A use of a kernel that fails or gives wrong results, though its op version does not say so.
#[derive(Clone, Copy, Debug)]
struct Fault<Date> {
    when: When,
    /// Words for that use, or for what goes wrong in it.
    what: &'static str,
    /// The first runtime that is right, if there is one yet.
    fixed_in: Option<Date>,
}

/// The segments of a look-up table for 16 bits.
pub(crate) const TABLE_SEGMENTS: u16 = 512;
/// The most tensors that TFLite Micro concatenates at once.
pub(crate) const MAX_JOINED_ON_MICRO: usize = 10;

/// The most axes that a sum or a mean of an old TFLite Micro has room for.
pub(crate) const MAX_SUMMED_AXES: usize = 2;
/// The most adjacent elements of 8 bits that a sum or a mean adds up rightly everywhere. On x86 without
/// VNNI or AVX-512, XNNPACK holds the partial sums in 16 bits for too long.
pub const MAX_SUMMED_RUN: usize = 4096;

impl Kernel {
    /// The row of a built-in op.
    pub fn of(def: &OpDef) -> Option<&'static Self> {
        static BY_CODE: LazyLock<FxHashMap<Opcode, &Kernel>> = LazyLock::new(|| {
            table::FAMILIES.iter().copied().flatten().map(|row| (row.code, row)).collect()
        });
        BY_CODE.get(&def.get::<Builtin>()?.code).copied()
    }

    /// What the kernel for quantized tensors of `bits` bits asks of their scales, if there is one.
    pub fn integer_scaling(&self, bits: u32) -> Option<Scaling> {
        self.integer_version(bits).map(|_| self.scaling)
    }

    /// The number of segments in the look-up table that the kernel for 16 bits interpolates in, if it does.
    pub fn table_segments(&self) -> Option<usize> {
        self.interpolates.then_some(TABLE_SEGMENTS.into())
    }

    /// Whether its weights and its bias must both be stored in `f16`, or neither.
    pub fn needs_like_bias(&self) -> bool {
        self.needs_like_bias
    }

    /// Whether it runs a recurrent cell.
    pub fn is_recurrent(&self) -> bool {
        self.fusion == Fusion::InCell
    }

    /// How many leading operands the kernel of `op` may overwrite with its result.
    pub(crate) fn in_place_operands(ir: &Ir, op: OpId) -> usize {
        Self::of(ir.def(op)).map_or(0, |kernel| kernel.in_place)
    }

    /// What the kernel of `op` makes of a fused activation, if `op` is built in.
    pub(crate) fn fusion(ir: &Ir, op: OpId) -> Option<Fusion> {
        Self::of(ir.def(op)).map(|kernel| kernel.fusion)
    }

    /// The first release that is known to have version `number`, as it has that or a higher one.
    pub(crate) fn release_with(&self, number: i32) -> Option<Release> {
        let later = self.later.iter().map(|&(_, version)| version);
        let known = later.chain(self.integers.into_iter().flatten()).chain([self.first]);
        known.filter(|version| version.number >= number).map(|version| version.since).min()
    }

    fn integer_version(&self, bits: u32) -> Option<Version> {
        match bits {
            8 => self.integers[0],
            16 => self.integers[1],
            _ => None,
        }
    }
}

/// Whether `op` is a built-in op whose types and ranks the newest LiteRT takes.
pub(crate) fn exists_for(ir: &Ir, op: OpId) -> bool {
    Usage::of(ir, op).is_some_and(|usage| usage.check().is_ok())
}

/// The builder methods for the table's rows.
impl Kernel {
    /// A kernel that takes `f32` of any rank, and has been there `since` a release.
    const fn new(code: Opcode, since: Release) -> Self {
        Self {
            code,
            principal: 0,
            weights: 1,
            dtypes: &[DType::F32],
            max_rank: usize::MAX,
            max_broadcast_rank: usize::MAX,
            first: Version { number: 1, since },
            later: &[],
            integers: [None; 2],
            scaling: Scaling::Free,
            accumulator: None,
            fusion: Fusion::Refused,
            in_place: 0,
            interpolates: false,
            needs_like_bias: false,
            faults: &[],
            micro: None,
        }
    }

    const fn first_version(mut self, number: i32) -> Self {
        self.first.number = number;
        self
    }

    const fn takes(self, dtypes: &'static [DType]) -> Self {
        Self { dtypes, ..self }
    }

    const fn takes_any(self) -> Self {
        self.takes(&[])
    }

    const fn in_operand(self, principal: usize) -> Self {
        Self { principal, ..self }
    }

    const fn weights_in_operand(self, weights: usize) -> Self {
        Self { weights, ..self }
    }

    const fn max_rank(self, max_rank: usize) -> Self {
        Self { max_rank, ..self }
    }

    const fn max_broadcast_rank(self, max_broadcast_rank: usize) -> Self {
        Self { max_broadcast_rank, ..self }
    }

    const fn versions(self, later: &'static [(When, Version)]) -> Self {
        Self { later, ..self }
    }

    /// Version `number`, first in the release `since`, takes quantized tensors of 8 bits.
    const fn int8(mut self, number: i32, since: Release) -> Self {
        self.integers[0] = Some(Version { number, since });
        self
    }

    /// The same for 16 bits.
    const fn int16(mut self, number: i32, since: Release) -> Self {
        self.integers[1] = Some(Version { number, since });
        self
    }

    const fn with_like_bias(self) -> Self {
        Self { needs_like_bias: true, ..self }
    }

    const fn scaling(self, scaling: Scaling) -> Self {
        Self { scaling, ..self }
    }

    /// The result's integers run from `low`, which is -1 or 0, up to but excluding 1.
    const fn unit_range(self, low: i64) -> Self {
        let narrow = Mapping {
            scale: (1 - low) as f64 / 256.0,
            zero_point: if low == 0 { -128 } else { 0 },
        };
        self.scaling(Scaling::Fixed([narrow, Mapping::symmetric(1.0 / 32768.0)]))
    }

    const fn sums(self, accumulator: Accumulator) -> Self {
        Self { accumulator: Some(accumulator), ..self }
    }

    const fn clamps(self) -> Self {
        Self { fusion: Fusion::Clamp, ..self }
    }

    const fn recurs(self) -> Self {
        Self { fusion: Fusion::InCell, ..self }
    }

    const fn in_place(self, in_place: usize) -> Self {
        Self { in_place, ..self }
    }

    const fn interpolates(self) -> Self {
        Self { interpolates: true, ..self }
    }

    const fn faults(self, faults: &'static [Fault<Release>]) -> Self {
        Self { faults, ..self }
    }

    const fn micro(self, micro: MicroKernel) -> Self {
        Self { micro: Some(micro), ..self }
    }
}
