//! The counter-based generator Philox 4x32-10 (Salmon et al., 2011), in integer arithmetic that any runtime has.

use crate::{DType, Dim, Result, Span, Tensor, Term};

const ROUNDS: usize = 10;
const MULTIPLIERS: [i64; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [i32; 2] = [0x9E37_79B9_u32 as i32, 0xBB67_AE85_u32 as i32];

impl Term {
    /// Four random words for each of these counters. They are `[count, 4]` and `key` is `[2]`, all in `i32`.
    pub fn philox(&self, key: &Term) -> Result<Term> {
        let [count, _] = self.dims_array()?;
        let column = [Dim::new(2), Dim::ONE];
        let multipliers =
            Term::from(Tensor::vector(DType::I64, MULTIPLIERS.into())).reshape(&column)?;
        let steps = (0..ROUNDS as i32)
            .flat_map(|round| KEY_STEPS.map(|step| step.wrapping_mul(round).into()));
        let steps = Tensor::from_values::<i64>(DType::I32, &[ROUNDS, 2, 1], steps.collect())?;
        // Sums are in 64 bits, since kernels may clamp where 32 would overflow.
        let keys = Term::from(steps)
            .convert(DType::I64)?
            .add(&key.convert(DType::I64)?.reshape(&column)?)?;
        let keys = halves(&keys)?[0].unstack(0, ROUNDS)?;
        // The words 0 and 2 are multiplied, and the words 1 and 3 mixed into the products.
        let words = self.transpose(&[1, 0])?;
        let every_other =
            |first| words.slice_axis(0, Span { begin: Some(first), end: None, step: 2 });
        let mut factors = every_other(0)?;
        let mut mixers = every_other(1)?;
        for key in keys {
            let products = factors.bitcast(DType::U32)?.convert(DType::I64)?.mul(&multipliers)?;
            let [low, high] = halves(&products.reverse(&[0])?)?;
            factors = high.xor(&mixers)?.xor(&key)?;
            mixers = low;
        }
        Term::stack(&[factors, mixers], 1)?.reshape(&[Dim::new(4), count])?.transpose(&[1, 0])
    }
}

/// The low and the high words of 64-bit integers.
fn halves(wide: &Term) -> Result<[Term; 2]> {
    wide.bitcast(DType::I32)?.unstack_pair()
}
