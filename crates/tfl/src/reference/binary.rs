//! Binary elementwise kernels, with broadcasting.

use tensorkiln_ir::tensor::DType::{Bool, I8, I16, I32};
use tensorkiln_ir::tensor::{Result, Tensor, ensure};

use super::Call;
use super::encoding::{Encoding, Quantized, zip};
use super::fixed_point::shift_right;
use super::multiplier::{Multiplier, power_of_two};
use crate::builtin::Opcode;

const TOO_FINE: &str = "LiteRT aborts, since the result's scale is too far below the operands'";

pub(super) fn run(call: &Call<'_>) -> Option<Result<Tensor>> {
    let operands = Operands(call.quantized(0)?, call.quantized(1)?);
    let dtypes = [operands.0.encoding.dtype, operands.1.encoding.dtype];
    if !dtypes.iter().all(|dtype| matches!(dtype.bits(), 8 | 16)) {
        return None;
    }
    let result = || call.result().filter(|result| dtypes == [result.dtype; 2]);
    let may_shift = call.attr("pot_scale_int16") != Some(false);
    Some(match call.code {
        Opcode::Add => operands.add(1, may_shift, result()?),
        Opcode::Sub => operands.add(-1, may_shift, result()?),
        Opcode::Mul => operands.multiply(result()?),
        Opcode::Div => operands.divide(result()?),
        Opcode::Prelu => operands.prelu(call.input_and_result()?.1),
        Opcode::SquaredDifference if dtypes[0] != I16 => operands.squared_difference(result()?),
        Opcode::Equal => operands.compare(i32::eq),
        Opcode::NotEqual => operands.compare(i32::ne),
        // The kernels for order compare 16 bits as they are stored, whatever their scales.
        code => {
            let relation = match code {
                Opcode::Less => i32::lt,
                Opcode::LessEqual => i32::le,
                Opcode::Greater => i32::gt,
                Opcode::GreaterEqual => i32::ge,
                _ => return None,
            };
            match dtypes[0] {
                I16 => zip(operands.stored(), Bool, |x, y| relation(&x, &y).into()),
                _ => operands.compare(relation),
            }
        }
    })
}

struct Operands(Quantized, Quantized);

impl Operands {
    fn stored(&self) -> [&Tensor; 2] {
        [&self.0.stored, &self.1.stored]
    }

    fn scales(&self) -> [f32; 2] {
        [self.0.encoding.scale, self.1.encoding.scale]
    }

    /// Applies `function`, which gives steps of `result`, to each pair of steps.
    fn combine(&self, result: Encoding, function: impl Fn(i32, i32) -> i32) -> Result<Tensor> {
        let [left, right] = [self.0.encoding.zero, self.1.encoding.zero];
        zip(self.stored(), result.dtype, |x, y| result.store(function(x - left, y - right)))
    }

    /// Both operands in steps of `unit / 2^bits`.
    fn aligned(&self, unit: f64, bits: i32) -> Result<[Tensor; 2]> {
        let aligned = |operand: &Quantized| {
            let ratio = Multiplier::new(f64::from(operand.encoding.scale) / unit);
            operand.map(I32, |steps| ratio.shrink(steps << bits))
        };
        Ok([aligned(&self.0)?, aligned(&self.1)?])
    }

    /// The unit in which sums and differences cannot overflow.
    fn common_unit(&self) -> f64 {
        let [left, right] = self.scales();
        f64::from(2.0 * left.max(right))
    }

    /// Adds `sign` times the second operand to the first.
    fn add(&self, sign: i32, may_shift: bool, result: Encoding) -> Result<Tensor> {
        if result.dtype == I16
            && may_shift
            && let [Some(left), Some(right)] = self.scales().map(power_of_two)
            && let Some(sum) = power_of_two(result.scale)
        {
            ensure!(
                left.max(right) == sum,
                "with 'pot_scale_int16', LiteRT needs the greater operand's scale for the result"
            );
            return self.combine(result, |x, y| {
                shift_right(x, sum - left) + sign * shift_right(y, sum - right)
            });
        }
        let bits = if result.dtype == I16 { 15 } else { 20 };
        let unit = self.common_unit();
        let ratio = Multiplier::new(unit / f64::from(result.scale) / 2_f64.powi(bits));
        ensure!(sign < 0 || ratio.exponent <= 0, "{TOO_FINE}");
        let [left, right] = self.aligned(unit, bits)?;
        zip([&left, &right], result.dtype, |x, y| {
            result.store(ratio.shrink(x.wrapping_add(y.wrapping_mul(sign))))
        })
    }

    fn squared_difference(&self, result: Encoding) -> Result<Tensor> {
        const BITS: i32 = 7;
        let unit = self.common_unit();
        let ratio = Multiplier::new(unit * unit / f64::from(result.scale) / 4_f64.powi(BITS));
        ensure!(ratio.exponent <= 0, "{TOO_FINE}");
        let [left, right] = self.aligned(unit, BITS)?;
        zip([&left, &right], result.dtype, |x, y| {
            result.store(ratio.shrink(x.wrapping_sub(y).wrapping_pow(2)))
        })
    }

    /// The kernel compares whole 256ths, so it cannot tell finer steps apart. With scales above 1
    /// it is wrong altogether.
    fn compare(&self, relation: fn(&i32, &i32) -> bool) -> Result<Tensor> {
        ensure!(!self.scales().contains(&1.0), "LiteRT aborts on a comparison with the scale 1");
        let [left, right] = self.aligned(1.0, 8)?;
        zip([&left, &right], Bool, |x, y| relation(&x, &y).into())
    }

    fn product_ratio(&self, result: Encoding) -> Multiplier {
        let [left, right] = self.scales().map(f64::from);
        Multiplier::new(left * right / f64::from(result.scale))
    }

    fn multiply(&self, result: Encoding) -> Result<Tensor> {
        let ratio = self.product_ratio(result);
        self.combine(result, |x, y| ratio.times(x.wrapping_mul(y)))
    }

    fn prelu(mut self, result: Encoding) -> Result<Tensor> {
        // The kernel reads slopes of 16 bits as bytes.
        let slopes = &mut self.1.stored;
        if slopes.dtype() == I16 {
            *slopes =
                Tensor::from_bytes(I8, slopes.sizes(), slopes.to_bytes().slice(..slopes.len()))?;
        }
        let above = Multiplier::new(self.0.encoding.ratio_to(result));
        let below = self.product_ratio(result);
        self.combine(result, |x, alpha| match x {
            0.. => above.times(x),
            _ => below.times(x.wrapping_mul(alpha)),
        })
    }

    fn divide(&self, result: Encoding) -> Result<Tensor> {
        ensure!(self.1.steps().all(|steps| steps != 0), "LiteRT's kernel fails on a divisor of 0");
        let [left, right] = self.scales().map(f64::from);
        let ratio = Multiplier::new(left / (right * f64::from(result.scale)));
        self.combine(result, |x, y| {
            let dividend = if y < 0 { -x } else { x };
            let reciprocal = Multiplier::reciprocal(y.abs(), 31);
            let headroom = (dividend ^ (dividend >> 31)).leading_zeros() as i32 - 1;
            let quotient = Multiplier { exponent: headroom, ..reciprocal }.times(dividend);
            ratio.shifted(reciprocal.exponent - headroom).shrink(quotient)
        })
    }
}
