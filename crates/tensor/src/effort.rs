//! Limits on the work of constant folding. A few bytes can describe a tensor of any size, such as a range or a repeated
//! number.

use std::cell::Cell;

use crate::primitive::Primitive;
use crate::tensor::Storage;
use crate::{Error, Result, Tensor};

/// While folding, a step may touch this many elements, and [`GROWTH`] more for each that is stored.
const FREE_ELEMENTS: usize = 1 << 24;
const GROWTH: usize = 8;
/// While folding, a step may take this many multiplications.
const MAX_PRODUCTS: f64 = (1_u64 << 34) as f64;

pub(crate) const SPARED: Error = Error::Unknown("a result that takes so much work");

thread_local! {
    static IS_SPARING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `formula` within the limits of constant folding: a step whose work is out of all proportion to its stored
/// operands gives only its type.
pub fn sparingly<T>(formula: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_SPARING.set(self.0);
        }
    }
    let _outer = Restore(IS_SPARING.replace(true));
    formula()
}

/// Fails unless a known tensor may have `count` elements.
pub(crate) fn check_size(count: usize) -> Result<()> {
    match count as u64 {
        ..=Tensor::MAX_ELEMENTS => Ok(()),
        _ if IS_SPARING.get() => Err(SPARED),
        _ => Err(Error::Unsupported(format!("a tensor of over {} elements", Tensor::MAX_ELEMENTS))),
    }
}

/// Fails unless the kernel of `primitive` may run on `operands`.
pub(crate) fn check_step(
    primitive: &Primitive,
    operands: &[Tensor],
    sizes: &[usize],
) -> Result<()> {
    let touched = operands.iter().map(Tensor::len).fold(sizes.iter().product(), usize::max);
    let allowed = || stored_count(operands).saturating_mul(GROWTH).saturating_add(FREE_ELEMENTS);
    let is_excessive = touched > FREE_ELEMENTS && touched > allowed()
        || primitive.rule().products(operands, sizes) > MAX_PRODUCTS;
    if is_excessive && IS_SPARING.get() { Err(SPARED) } else { Ok(()) }
}

fn stored_count(tensors: &[Tensor]) -> usize {
    let count = |tensor: &Tensor| match &tensor.0.storage {
        Storage::Stored(view) => tensor.unrepeated().len().min(view.bytes.len()),
        Storage::Deferred { operands, .. } => stored_count(operands),
    };
    tensors.iter().map(count).sum()
}
