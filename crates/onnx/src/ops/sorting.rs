//! The greatest and the distinct elements.

use super::prelude::*;

operators! { OPS, "onnx.", op, m, #[op(pure, with = Role::Exact, with = VALUES_AND_INDICES)];
    /// The results are always sorted.
    TopK(x, k) { axis: i64 = -1, largest: bool = true } = {
        let count = count(m, k)?;
        ensure!(count.get().zip(x.dim(axis)?.get()).is_none_or(|(count, size)| count <= size), "the axis has no {count} elements");
        top_k(x, axis, Some(count), largest)
    };
    Unique(x) { axis: Option<i64>, sorted: bool = true } = {
        let [values, inverse, counts, firsts] = unique(m, x, axis, true)?;
        let inverse = inverse.flat()?;
        if sorted {
            Ok([values, firsts, inverse, counts])
        } else {
            let [firsts, order] = top_k(&firsts, 0, None, false)?;
            let [_, places] = top_k(&order, 0, None, false)?;
            let values = values.gather(&order, values.axis(axis.unwrap_or(0))?, 0)?;
            Ok([values, firsts, places.gather(&inverse, 0, 0)?, counts.gather(&order, 0, 0)?])
        }
    };
}
