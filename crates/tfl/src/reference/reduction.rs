//! Sums, means and products along axes.

use tensorkiln_ir::tensor::DType::I64;
use tensorkiln_ir::tensor::{Binary, Result, Tensor, Term};

use super::Call;
use super::encoding::{Encoding, Quantized, tensor_of};
use super::multiplier::Multiplier;
use crate::builtin::Opcode;

pub(super) fn run(call: &Call<'_>) -> Option<Result<Tensor>> {
    let kernel = match call.code {
        Opcode::Sum => Reduction::sum,
        Opcode::Mean => Reduction::mean,
        Opcode::ReduceProd => Reduction::product,
        _ => return None,
    };
    let (x, result) = call.input_and_result()?;
    let reduction = Reduction::new(x, call.tensor(1)?, call.attr("keep_dims")?, result);
    Some(reduction.and_then(|reduction| kernel(&reduction)))
}

struct Reduction {
    x: Quantized,
    axes: Vec<usize>,
    /// The sums of the stored integers, which are computed when they are read.
    sums: Tensor,
    /// The number of elements in each.
    count: usize,
    result: Encoding,
}

impl Reduction {
    fn new(x: Quantized, axes: &Tensor, keep_dims: bool, result: Encoding) -> Result<Self> {
        let stored = Term::from(x.stored.clone());
        let axes = stored.axes(&Term::from(axes.clone()).ints()?)?;
        let sums = stored.convert(I64)?.reduce(Binary::Add, &axes, keep_dims)?.tensor()?.clone();
        Ok(Self { count: x.stored.len() / sums.len(), x, axes, sums, result })
    }

    fn ratio(&self) -> Multiplier {
        Multiplier::new(self.x.encoding.ratio_to(self.result))
    }

    /// The kernel's sums have 32 bits.
    fn scaled_sums(&self, ratio: Multiplier) -> Result<Tensor> {
        let zeros = i64::from(self.x.encoding.zero) * self.count as i64;
        let stored = |sum: i64| self.result.store(ratio.times((sum - zeros) as i32));
        tensor_of(self.result.dtype, self.sums.sizes(), self.sums.to_vec().into_iter().map(stored))
    }

    fn sum(&self) -> Result<Tensor> {
        self.scaled_sums(self.ratio())
    }

    fn mean(&self) -> Result<Tensor> {
        let Multiplier { fraction, exponent } = self.ratio();
        let shift = (self.count.ilog2() as i32).min(31 + exponent);
        let fraction = ((i64::from(fraction) << shift) / self.count as i64) as i32;
        self.scaled_sums(Multiplier { fraction, exponent: exponent - shift })
    }

    /// Each factor brings its share of the change of scale, which keeps the product in range.
    fn product(&self) -> Result<Tensor> {
        let share = libm::pow(self.result.scale.into(), (self.count as f64).recip());
        let ratio = Multiplier::new(f64::from(self.x.encoding.scale) / share);
        let kept = (0..self.x.stored.sizes().len()).filter(|axis| !self.axes.contains(axis));
        let order: Vec<usize> = kept.chain(self.axes.iter().copied()).collect();
        let stored = Term::from(self.x.stored.clone()).transpose(&order)?.tensor()?.clone();
        let steps: Vec<i32> = Quantized { stored, encoding: self.x.encoding }.steps().collect();
        let times =
            |product: i32, &next: &i32| ratio.times_wide(i64::from(product) * i64::from(next));
        let products = steps
            .chunks(self.count)
            .map(|row| self.result.store(row[1..].iter().chain(&[1]).fold(row[0], times)));
        tensor_of(self.result.dtype, self.sums.sizes(), products)
    }
}
