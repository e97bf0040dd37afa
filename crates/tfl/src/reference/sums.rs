//! Exact sums of products of integers, at the speed of the matrix product for floats.
//!
//! An `f32` holds every integer up to 2²⁴. So a sum is cut into runs that cannot exceed that, and
//! those are added as integers. Where the runs would be short, `f64` takes the whole sum, which is
//! exact for up to 2²³ products of 16 bits by 16.

use tensorkiln_ir::tensor::DType::{self, F32, F64};
use tensorkiln_ir::tensor::{Contraction, Result, Span, Tensor, Term};

use super::encoding::Encoding;

/// Below this many products in a run, `f64` is faster.
const LEAST_RUN: u64 = 64;

/// An operand of a product: integers of at most 16 bits, less a zero point.
#[derive(Clone)]
pub(super) struct Factor {
    pub(super) stored: Term,
    pub(super) zero: i32,
    /// A bound on the magnitude of the differences.
    pub(super) reach: u32,
}

impl Factor {
    pub(super) fn new(stored: Term, encoding: Encoding) -> Self {
        Self { stored, zero: encoding.zero, reach: encoding.reach() }
    }

    fn floats(&self, axis: usize, span: Span, dtype: DType) -> Result<Term> {
        let part = self.stored.slice_axis(axis, span)?.tensor()?.clone();
        let mut values = part.to_vec::<f32>();
        if self.zero != 0 {
            values.iter_mut().for_each(|value| *value -= self.zero as f32);
        }
        Ok(Tensor::from_values(dtype, part.sizes(), values)?.into())
    }
}

/// The results of a product, in row-major order.
pub(super) struct Sums {
    pub(super) sizes: Vec<usize>,
    pub(super) values: Vec<i64>,
}

impl Sums {
    /// `product` sums over the last axis of `x` and the last but one of `weights`, and over `taps`
    /// more for each position along those.
    pub(super) fn of(
        x: &Factor,
        weights: &Factor,
        taps: usize,
        product: &dyn Fn(&Term, &Term) -> Result<Term>,
    ) -> Result<Self> {
        let axes = [x.stored.axis(-1)?, weights.stored.axis(-2)?];
        let channels = x.stored.dim(-1)?.known()?;
        let depth = weights.stored.dim(-2)?.known()?;
        let run = (1 << 24) / (u64::from(x.reach) * u64::from(weights.reach)).max(1);
        let fitting = run as usize / taps.max(1);
        // The channels of a grouped convolution cannot be cut like those of its filter.
        let (dtype, length) = match fitting {
            _ if fitting >= depth => (F32, channels.max(depth)),
            1.. if run >= LEAST_RUN && channels == depth => (F32, fitting),
            _ => (F64, channels.max(depth)),
        };
        let part = |start: usize| {
            let span = Span::at(start, length);
            let result =
                product(&x.floats(axes[0], span, dtype)?, &weights.floats(axes[1], span, dtype)?);
            result?.tensor().cloned()
        };
        let first = part(0)?;
        let mut values = first.to_vec::<i64>();
        for start in (length..depth).step_by(length.max(1)) {
            values
                .iter_mut()
                .zip(part(start)?.to_vec::<i64>())
                .for_each(|(sum, more)| *sum += more);
        }
        Ok(Self { sizes: first.sizes().to_vec(), values })
    }

    /// The size of the last axis, or 1 if there are no results.
    pub(super) fn channels(&self) -> usize {
        self.sizes.last().map_or(1, |&size| size.max(1))
    }
}

/// The product of each row of `x` with a matrix.
pub(super) fn by_matrix(x: &Term, matrix: &Term) -> Result<Term> {
    x.dot(matrix, Contraction { batch: Vec::new(), summed: vec![[x.axis(-1)?, 0]] })
}
