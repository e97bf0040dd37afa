//! Binary elementwise kernels, with broadcasting.

use tensorkiln_ir::tensor::DType::{I8, I16};
use tensorkiln_ir::tensor::primitive::Requantize;
use tensorkiln_ir::tensor::{Comparison, Result, Span, Term, ensure};

use super::Call;
use super::encoding::{Encoding, Quantized};
use super::fixed_point::{Fixed32, leading_zeros, shift_right};
use super::formula::Formula;
use super::multiplier::{Multiplier, Multipliers, power_of_two, store};
use crate::builtin::Opcode;

const TOO_FINE: &str = "LiteRT aborts, since the result's scale is too far below the operands'";

pub(super) fn run(call: &Call<'_>) -> Option<Result<Term>> {
    let operands = Operands(call.quantized(0)?, call.quantized(1)?);
    let dtypes = [operands.0.encoding.dtype, operands.1.encoding.dtype];
    if !dtypes.iter().all(|dtype| matches!(dtype.bits(), 8 | 16)) {
        return None;
    }
    let result = || call.result().filter(|result| dtypes == [result.dtype; 2]);
    let may_shift = call.attr("pot_scale_int16") != Some(false);
    Some(match call.code {
        Opcode::Add => operands.add(false, may_shift, result()?),
        Opcode::Sub => operands.add(true, may_shift, result()?),
        Opcode::Mul => operands.multiply(result()?).0,
        Opcode::Div => operands.divide(result()?),
        Opcode::Prelu => operands.prelu(call.input_and_result()?.1),
        Opcode::SquaredDifference if dtypes[0] != I16 => operands.squared_difference(result()?),
        Opcode::Equal => operands.compare(Comparison::Equal),
        Opcode::NotEqual => operands.compare(Comparison::NotEqual),
        // The kernels for order compare 16 bits as they are stored, whatever their scales.
        code => {
            let relation = match code {
                Opcode::Less => Comparison::Less,
                Opcode::LessEqual => Comparison::LessEqual,
                Opcode::Greater => Comparison::Greater,
                Opcode::GreaterEqual => Comparison::GreaterEqual,
                _ => return None,
            };
            match dtypes[0] {
                I16 => operands.0.integers().compare(relation, operands.1.integers()).0,
                _ => operands.compare(relation),
            }
        }
    })
}

struct Operands(Quantized, Quantized);

impl Operands {
    fn scales(&self) -> [f32; 2] {
        [self.0.encoding.scale, self.1.encoding.scale]
    }

    /// Both operands in steps of `unit / 2^bits`.
    fn aligned(&self, unit: f64, bits: i32) -> [Formula; 2] {
        [&self.0, &self.1].map(|operand| {
            let ratio = Multiplier::new(f64::from(operand.encoding.scale) / unit);
            match ratio.whole_logarithm() {
                // Only zeros would be shifted out.
                Some(power) if (-bits..0).contains(&power) => operand.steps() << (bits + power),
                _ => ratio.shrink(&(operand.steps() << bits), Requantize::PLAIN),
            }
        })
    }

    /// The unit in which sums and differences cannot overflow.
    fn common_unit(&self) -> f64 {
        let [left, right] = self.scales();
        f64::from(2.0 * left.max(right))
    }

    fn add(&self, subtracts: bool, may_shift: bool, result: Encoding) -> Result<Term> {
        let combine = |[x, y]: [Formula; 2]| if subtracts { x - y } else { x + y };
        if result.dtype == I16
            && may_shift
            && let [Some(left), Some(right)] = self.scales().map(power_of_two)
            && let Some(sum) = power_of_two(result.scale)
        {
            ensure!(
                left.max(right) == sum,
                "with 'pot_scale_int16', LiteRT needs the greater operand's scale for the result"
            );
            let x = shift_right(&self.0.steps(), sum - left);
            let y = shift_right(&self.1.steps(), sum - right);
            return store(&combine([x, y]), result).0;
        }
        let bits = if result.dtype == I16 { 15 } else { 20 };
        let unit = self.common_unit();
        let ratio = Multiplier::new(unit / f64::from(result.scale) / 2_f64.powi(bits));
        ensure!(subtracts || ratio.exponent <= 0, "{TOO_FINE}");
        ratio.shrink(&combine(self.aligned(unit, bits)), result).0
    }

    fn squared_difference(&self, result: Encoding) -> Result<Term> {
        const BITS: i32 = 7;
        let unit = self.common_unit();
        let ratio = Multiplier::new(unit * unit / f64::from(result.scale) / 4_f64.powi(BITS));
        ensure!(ratio.exponent <= 0, "{TOO_FINE}");
        let [x, y] = self.aligned(unit, BITS);
        ratio.shrink(&(x - y).computed().then(Term::square), result).0
    }

    /// The kernel compares whole 256ths, so it cannot tell finer steps apart. With scales above 1
    /// it is wrong altogether.
    fn compare(&self, relation: Comparison) -> Result<Term> {
        ensure!(!self.scales().contains(&1.0), "LiteRT aborts on a comparison with the scale 1");
        let [x, y] = self.aligned(1.0, 8);
        x.compare(relation, y).0
    }

    fn multiply(&self, result: Encoding) -> Formula {
        let [left, right] = self.scales().map(f64::from);
        let ratio = Multiplier::new(left * right / f64::from(result.scale));
        ratio.times(&(self.0.steps() * self.1.steps()), result)
    }

    fn prelu(mut self, result: Encoding) -> Result<Term> {
        // The kernel reads slopes of 16 bits as bytes.
        let slopes = &mut self.1.stored;
        if slopes.dtype() == I16 {
            let count = slopes.flat()?.dim(0)?.known()?;
            let bytes = slopes.bitcast(I8)?.flat()?.slice_axis(0, Span::at(0, count))?;
            *slopes = bytes.reshape(slopes.dims()?)?;
        }
        self.0.rescaled(result).unless(&self.0.is_negative(), self.multiply(result)).0
    }

    fn divide(&self, result: Encoding) -> Result<Term> {
        let y = self.1.steps().computed();
        let [left, right] = self.scales().map(f64::from);
        let ratio = Multiplier::new(left / (right * f64::from(result.scale)));
        let x = self.0.steps();
        let dividend = x.unless(&y.is_below(0), -&x).computed();
        let reciprocal = Multipliers::reciprocal(&y.abs().max(1), 31);
        let headroom = leading_zeros(&(&dividend ^ (&dividend >> 31))) - 1;
        let quotient = Fixed32::new(dividend << &headroom) * Fixed32::new(reciprocal.fraction);
        let [least, greatest] = reciprocal.bounds;
        let to_result = Multipliers {
            fraction: ratio.fraction.into(),
            exponent: reciprocal.exponent - headroom,
            bounds: [least - 31, greatest],
        };
        let stored = to_result.shifted(ratio.exponent).shrink(&quotient.raw(), result);
        stored.failing_on(&y.equals(0), "LiteRT's kernel fails on a divisor of 0")
    }
}
