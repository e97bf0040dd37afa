//! The accumulators of integer kernels, and a worst-case bound on when they overflow.

use tensorkiln_ir::tensor::{DType, Dim};

use super::{MAX_SUMMED_RUN, Usage};
use crate::{BatchMatMul, Weighted};

/// The kernels that add up in `i64` rescale no more than this many bits of it.
const WIDE: u32 = 48;
/// An unknown depth of a product counts as this.
const ASSUMED_DEPTH: usize = 1 << 14;
/// An unknown number of reduced elements counts as this, which is a large image.
const ASSUMED_ELEMENTS: usize = 1 << 22;

/// What a kernel adds up for each element of its result.
#[derive(Clone, Copy, Debug)]
pub(super) enum Accumulator {
    /// The elements along the reduced axes, in `i32`. See also [`MAX_SUMMED_RUN`].
    Reduction,
    /// The elements under a window, in `i32`.
    Window,
    /// Activations times weights: in `i64` if there is a bias of that type, as is usual in 16 bits.
    Layer,
    /// Products of activations: in `i32` for 8 bits, and in `i64` for 16.
    MatrixProduct,
}

impl Usage<'_> {
    /// Whether some input can overflow the kernel's accumulator.
    pub fn may_overflow(&self) -> bool {
        let (Some(accumulator), Some(bits)) = (self.kernel.accumulator, self.bits()) else {
            return false;
        };
        if matches!((accumulator, bits), (Accumulator::Reduction, 8))
            && self.adjacent().is_none_or(|count| count > MAX_SUMMED_RUN)
        {
            return true;
        }
        // With a zero point, 8 bits reach 255. Sixteen are symmetric.
        let element = if bits == 16 { 15 } else { 8 };
        let (width, term, count) = match accumulator {
            Accumulator::Reduction => (32, element, self.reduced().unwrap_or(ASSUMED_ELEMENTS)),
            Accumulator::Window => (32, element, self.window().unwrap_or(ASSUMED_ELEMENTS)),
            Accumulator::Layer => {
                // The bias may take half of the range.
                let width = if bits == 16 && self.has_wide_bias() { WIDE } else { 32 };
                (width - 1, element + 7, self.fan_in().unwrap_or(ASSUMED_DEPTH))
            }
            Accumulator::MatrixProduct => {
                let width = if bits == 16 { WIDE } else { 32 };
                (width, 2 * element, self.depth().unwrap_or(ASSUMED_DEPTH))
            }
        };
        count as u64 > 1 << (width - 1 - term)
    }

    /// Whether the bias has 64 bits. One in floats counts, since the quantizer will store it so.
    fn has_wide_bias(&self) -> bool {
        let bias = self.ir.def(self.op).get().and_then(|roles: &Weighted| self.operand(roles.bias));
        matches!(self.stored(bias), Some(DType::I64 | DType::F32))
    }

    fn fan_in(&self) -> Option<usize> {
        let roles: &Weighted = self.ir.def(self.op).get()?;
        let filter = self.dims(self.operand(roles.filter))?;
        Dim::product(filter).get()?.checked_div(filter.get(roles.channel_axis)?.get()?)
    }

    fn depth(&self) -> Option<usize> {
        let product: BatchMatMul = self.ir.get(self.op)?;
        self.dims(Some(product.x))?.iter().rev().nth(usize::from(product.adj_x))?.get()
    }

    fn reduced(&self) -> Option<usize> {
        let dims = self.dims(self.operand(0))?;
        Dim::product(&Vec::from_iter(self.axes()?.into_iter().map(|axis| dims[axis]))).get()
    }

    /// How many of the reduced elements follow each other in memory.
    fn adjacent(&self) -> Option<usize> {
        let dims = self.dims(self.operand(0))?;
        let axes = self.axes()?;
        let last_kept = (0..dims.len()).rfind(|axis| !axes.contains(axis));
        Dim::product(&dims[last_kept.map_or(0, |axis| axis + 1)..]).get()
    }

    fn axes(&self) -> Option<Vec<usize>> {
        let input = self.ir.ty(self.operand(0)?).expressed().term().ok()?;
        input.axes(&self.ir.term(self.operand(1)?).ok()?.ints().ok()?).ok()
    }

    fn window(&self) -> Option<usize> {
        let size = |name| usize::try_from(self.ir.attrs(self.op).get::<i32>(name)?).ok();
        size("filter_height")?.checked_mul(size("filter_width")?)
    }
}
