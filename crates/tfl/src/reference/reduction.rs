//! Sums, means and products along axes.

use tensorkiln_ir::tensor::DType::I64;
use tensorkiln_ir::tensor::{Dim, Result, Span, Term};

use super::Call;
use super::encoding::{Encoding, Quantized};
use super::formula::Formula;
use super::multiplier::{Multiplier, store, times_wide};
use crate::builtin::Opcode;

pub(super) fn run(call: &Call<'_>) -> Option<Result<Term>> {
    let kernel = match call.code {
        Opcode::Sum => Reduction::sum,
        Opcode::Mean => Reduction::mean,
        Opcode::ReduceProd => Reduction::product,
        _ => return None,
    };
    let (x, result) = call.input_and_result()?;
    let reduction = Reduction::new(x, call.term(1)?, call.attr("keep_dims")?, result);
    Some(reduction.and_then(|reduction| kernel(&reduction)))
}

struct Reduction {
    x: Quantized,
    axes: Vec<usize>,
    /// The sums of the stored integers in 32 bits, which are computed when they are read.
    sums: Term,
    /// The number of elements in each.
    count: usize,
    result: Encoding,
}

impl Reduction {
    fn new(x: Quantized, axes: &Term, keep_dims: bool, result: Encoding) -> Result<Self> {
        let axes = x.stored.axes(&axes.ints()?)?;
        let sums = x.integers().0?.sum(&axes, keep_dims)?;
        let dims = x.stored.dims()?;
        let count = Dim::product(&Vec::from_iter(axes.iter().map(|&axis| dims[axis]))).known()?;
        Ok(Self { x, axes, sums, count, result })
    }

    fn ratio(&self) -> Multiplier {
        Multiplier::new(self.x.encoding.ratio_to(self.result))
    }

    fn scaled_sums(&self, ratio: Multiplier) -> Result<Term> {
        let zeros = self.x.encoding.zero.wrapping_mul(self.count as i32);
        ratio.times(&(Formula::from(&self.sums) - zeros), self.result).0
    }

    fn sum(&self) -> Result<Term> {
        self.scaled_sums(self.ratio())
    }

    fn mean(&self) -> Result<Term> {
        let Multiplier { fraction, exponent } = self.ratio();
        let shift = (self.count.ilog2() as i32).min(31 + exponent);
        let fraction = ((i64::from(fraction) << shift) / self.count as i64) as i32;
        self.scaled_sums(Multiplier { fraction, exponent: exponent - shift })
    }

    /// Each factor brings its share of the change of scale, which keeps the product in range.
    fn product(&self) -> Result<Term> {
        let share = libm::pow(self.result.scale.into(), (self.count as f64).recip());
        let ratio = [Multiplier::new(f64::from(self.x.encoding.scale) / share)];
        let kept = (0..self.x.stored.rank()?).filter(|axis| !self.axes.contains(axis));
        let order: Vec<usize> = self.axes.iter().copied().chain(kept).collect();
        let steps = self.x.steps().0?.transpose(&order)?;
        let rows = steps.reshape(&[Dim::new(self.count), Dim::UNKNOWN])?.computed();
        let row = |at: usize| Formula(rows.slice_axis(0, Span::at(at, 1))).to(I64);
        let product = (1..self.count)
            .fold(row(0), |product, at| times_wide(&(product * row(at)), &ratio).to(I64));
        store(&times_wide(&product, &ratio), self.result).0?.reshape(self.sums.dims()?)
    }
}
