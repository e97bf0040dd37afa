//! Sums of products of integers. Traced, they are one product in the accumulator's type. Known ones
//! are computed exactly at the speed of the matrix product for floats.
//!
//! An `f32` holds every integer up to 2²⁴. So a sum is cut into runs that cannot exceed that, and
//! those are added as integers. Where the runs would be short, `f64` takes the whole sum, which is
//! exact for up to 2²³ products of 16 bits by 16.

use tensorkiln_ir::tensor::DType::{self, F32, F64, I64};
use tensorkiln_ir::tensor::{Contraction, Result, Span, Tensor, Term};

use super::encoding::Encoding;
use super::formula::Formula;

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

    pub(super) fn is_known(&self) -> bool {
        self.stored.tensor().is_ok()
    }

    /// The differences, as integers of `dtype`.
    pub(super) fn widened(&self, dtype: DType) -> Formula {
        Formula::from(&self.stored).to(dtype) - self.zero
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

/// `product` sums over the last axis of `x` and the last but one of `weights`, and over `taps` more
/// for each position along those. The sums wrap around in the `accumulator`.
pub(super) fn sums(
    [x, weights]: [&Factor; 2],
    taps: usize,
    accumulator: DType,
    product: &dyn Fn(&Term, &Term) -> Result<Term>,
) -> Result<Term> {
    if !x.is_known() || !weights.is_known() {
        return product(&x.widened(accumulator).0?, &weights.widened(accumulator).0?);
    }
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
        let floats =
            product(&x.floats(axes[0], span, dtype)?, &weights.floats(axes[1], span, dtype)?)?;
        // Converting a float saturates.
        floats
            .computed()
            .convert(if dtype == F64 { I64 } else { accumulator })?
            .convert(accumulator)
    };
    let mut rest = (length..depth).step_by(length.max(1));
    rest.try_fold(part(0)?, |sums, start| Ok(sums.add(&part(start)?)?.computed()))
}

/// The product of each row of `x` with a matrix, or with its own of a stack.
pub(super) fn by_matrix(x: &Term, matrix: &Term) -> Result<Term> {
    let depth = matrix.axis(-2)?;
    let batch = (0..depth).map(|axis| [axis; 2]).collect();
    x.dot(matrix, Contraction { batch, summed: vec![[x.axis(-1)?, depth]] })
}
