//! Stores the weights of a product of 8-bit integers in 8 bits. Such a product runs as a dense layer on floats, whose
//! weights would otherwise take four times the room.

use std::iter::successors;

use tensorkiln_ir::dialects::quant::{Mapping, Storage, Uniform};
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Attr, Dense, Type, Value, require, rules};

use crate::{Cast, Dequantize, FullyConnected, PseudoQconst, Reshape};

/// Gives such a layer its weights through a `dequantize`, which XNNPACK applies once, as it loads.
/// Run it after all that folds.
pub static STORE_INTEGER_WEIGHTS: Pass = Pass::new(
    "tfl-store-integer-weights",
    Anchor::Function,
    "Store the weights of a product of 8-bit integers in 8 bits",
    |ir, function, _| {
        Ok(Driver::new(rules![dequantize_filter]).without_folding().run(ir, function).map(drop)?)
    },
);

/// `dense(cast(x), w)` becomes `dense(cast(x), dequantize(w_i8))`, for an 8-bit `x` and weights that `i8` holds
/// exactly.
fn dequantize_filter(rw: &mut Rewriter, dense: FullyConnected) -> Rewrite {
    let before_reshape = |&value: &Value| rw.producer(value).ok().map(|view: Reshape| view.input);
    let input = successors(Some(dense.input), before_reshape).last().matched()?;
    let Cast { input } = rw.producer(input)?;
    require!(matches!(rw.ty(input).dtype(), Some(DType::I8 | DType::U8)));

    let grid = Uniform::new(Storage::full(8, true), Mapping::symmetric(1.0));
    let floats = rw.ty(dense.filter);
    let qtype = floats.with_element(Type::dialect(grid));
    let value = Attr::Dense(Dense::from(integers(rw, dense.filter)?));
    let input = rw.add_typed(PseudoQconst { qtype, value }, qtype);
    let filter = rw.add_typed(Dequantize { input }, floats);
    rw.replace_with(FullyConnected { filter, ..dense })
}

/// The `i8` that `filter` is cast from. Folding has applied the cast to a small one.
fn integers(rw: &Rewriter, filter: Value) -> Result<Tensor, Declined> {
    if let Ok(Cast { input }) = rw.producer(filter) {
        return rw.constant(input).filter(|stored| stored.dtype() == DType::I8).cloned().matched();
    }
    let floats = rw.known(filter)?;
    let narrow = floats.convert(DType::I8)?.tensor()?.clone();
    require!(
        floats.dtype() == DType::F32 && narrow.to_vec::<f32>() == floats.tensor()?.to_vec::<f32>()
    );
    Ok(narrow)
}
