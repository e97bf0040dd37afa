//! The distinct elements of a vector. Their number depends on the values, so only known elements give them.

use std::collections::HashMap;

use crate::primitive::strings::Numbering;
use crate::{DType, Result, Shape, Tensor, Term};

impl Term {
    /// The distinct elements of a vector in the order in which they occur, and the position among
    /// those of each element, as `dtype`.
    pub fn unique(&self, dtype: DType) -> Result<[Term; 2]> {
        let vector = self.with_rank(1)?;
        let Ok(known) = vector.tensor() else {
            let distinct = Term::unknown(self.dtype(), Shape::of_rank(1));
            return Ok([distinct, Term::unknown(dtype, vector.shape().clone())]);
        };
        // The two zeros are equal, and no NaN equals anything.
        let keys: Vec<Option<i64>> = if self.dtype().is_float() {
            let key = |x: f64| (!x.is_nan()).then(|| (x + 0.0).to_bits() as i64);
            known.to_vec().into_iter().map(key).collect()
        } else {
            Numbering::default().of(known).to_vec().into_iter().map(Some).collect()
        };
        let mut seen = HashMap::new();
        let mut firsts = Vec::new();
        let mut positions = Vec::new();
        for (at, key) in (0_i64..).zip(keys) {
            let position = *seen.entry(key.ok_or(at)).or_insert(firsts.len());
            firsts.extend((position == firsts.len()).then_some(at));
            positions.push(position as i64);
        }
        let distinct = vector.gather(&Tensor::vector(DType::I64, firsts).into(), 0, 0)?;
        Ok([distinct, Tensor::vector(dtype, positions).into()])
    }
}
