//! Scaling integers by a fixed-point multiplier, with gemmlowp's two roundings.

use bytemuck::Pod;

use super::Rule;
use super::chain::{BLOCK, trimmed};
use crate::carrier::share;
use crate::{Binary, DType, Result, Shape, Tensor, Term, ensure};

/// How [`Term::requantize`] stores its result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Requantize {
    /// The result's type, an integer of at most 32 bits.
    pub dtype: DType,
    /// What is added to the scaled number. The sum wraps around.
    pub zero: i32,
    /// The lower bound of the result.
    pub least: i32,
    /// The upper bound of the result.
    pub greatest: i32,
}

impl Term {
    /// Multiplies these `i32` by `fraction / 2³¹`, which saturates and rounds ties up. Then divides
    /// by `2^shift`, which rounds ties away from zero, and stores that as `result` says.
    /// `fraction` has `i32`, `shift` has `i8` from 0 to 31, and all three broadcast.
    pub fn requantize(&self, fraction: &Term, shift: &Term, result: Requantize) -> Result<Term> {
        Term::apply(result, &[self, fraction, shift])
    }
}

impl Requantize {
    /// Leaves the scaled number as it is.
    pub const PLAIN: Self =
        Self { dtype: DType::I32, zero: 0, least: i32::MIN, greatest: i32::MAX };

    /// The result for one element.
    #[inline(always)]
    pub fn of(self, x: i32, fraction: i32, shift: i8) -> i32 {
        let high = ((i64::from(x) * i64::from(fraction) + (1 << 30)) >> 31) as i32;
        // Only the square of the least integer wraps around to that.
        let high = if high == i32::MIN { i32::MAX } else { high };
        let mask = !(-1_i32).wrapping_shl(shift as u32);
        let rounds_up = (high & mask) > (mask >> 1) + i32::from(high < 0);
        let steps = high.wrapping_shr(shift as u32).wrapping_add(rounds_up.into());
        steps.wrapping_add(self.zero).max(self.least).min(self.greatest)
    }

    pub(crate) fn expand(self, x: &Term, fraction: &Term, shift: &Term) -> Result<Term> {
        let product = x.convert(DType::I64)?.mul(&fraction.convert(DType::I64)?)?;
        let wide = |number: i64| product.integer(number);
        let high = product.add(&wide(1 << 30))?.binary(Binary::ShiftRight, &wide(31))?;
        let high = high.min(&wide(i32::MAX.into()))?;
        let shift = shift.convert(DType::I64)?;
        let half =
            wide(1).binary(Binary::ShiftLeft, &shift)?.binary(Binary::ShiftRight, &wide(1))?;
        let magnitude = high.abs()?.add(&half)?.binary(Binary::ShiftRight, &shift)?;
        let steps = high.is_below(0.0)?.select(&magnitude.neg()?, &magnitude)?;
        let stored = steps.convert(DType::I32)?.offset(self.zero.into())?;
        stored.clamp(self.least.into(), self.greatest.into())?.convert(self.dtype)
    }

    fn apply<T: Pod>(
        self,
        operands: &[Tensor],
        sizes: &[usize],
        narrow: impl Fn(i32) -> T,
    ) -> Vec<T> {
        let x = operands[0].broadcast(sizes).to_bytes();
        let x: &[[u8; 4]] = x.as_chunks().0;
        // The multipliers repeat along leading axes, and are laid out for at least a block.
        let rank = operands[1..].iter().map(|operand| trimmed(operand.sizes()).len()).max();
        let row = &sizes[sizes.len() - rank.unwrap_or(0)..];
        let repeats = BLOCK.min(x.len()).div_ceil(row.iter().product());
        let period = [&[repeats], &vec![1; sizes.len() - row.len()][..], row].concat();
        let [fractions, shifts] = [1, 2].map(|at| operands[at].broadcast(&period).to_bytes());
        let fractions: &[[u8; 4]] = fractions.as_chunks().0;
        let mut result = bytemuck::zeroed_vec(x.len());
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for (slots, x) in result.chunks_mut(shifts.len()).zip(x.chunks(shifts.len())) {
                    let multipliers = fractions.iter().zip(&shifts[..]);
                    for ((slot, &x), (&fraction, &shift)) in
                        slots.iter_mut().zip(x).zip(multipliers)
                    {
                        let x = i32::from_le_bytes(x);
                        *slot = narrow(self.of(x, i32::from_le_bytes(fraction), shift as i8));
                    }
                }
            },
        );
        result
    }
}

impl Rule for Requantize {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let Self { dtype, least, greatest, .. } = *self;
        let dtypes = operands.iter().map(|operand| operand.dtype());
        ensure!(
            dtypes.eq([DType::I32, DType::I32, DType::I8]),
            "requantizing takes numbers and fractions of i32, and shifts of i8"
        );
        let range = dtype.integer_range().filter(|_| dtype.is_integer() && dtype.bits() <= 32);
        let fits = range.is_some_and(|(low, high)| low <= least.into() && high >= greatest.into());
        ensure!(fits && least <= greatest, "cannot requantize to {least}..={greatest} in {dtype}");
        let multipliers = operands[1].shape().broadcast(operands[2].shape())?;
        Ok((dtype, operands[0].shape().broadcast(&multipliers)?))
    }

    fn check(&self, operands: &[Tensor]) -> Result<()> {
        let fits = operands[2].unrepeated().to_bytes().iter().all(|&shift| shift < 32);
        ensure!(fits, "requantizing needs shifts from 0 to 31");
        Ok(())
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let bytes = match dtype.size() {
            1 => share(self.apply(operands, sizes, |stored| stored as i8)),
            2 => share(self.apply(operands, sizes, |stored| stored as i16)),
            _ => share(self.apply(operands, sizes, |stored| stored)),
        };
        Tensor::dense(dtype, sizes, bytes)
    }

    fn is_elementwise(&self) -> bool {
        true
    }
}
