//! Shorthands for rules that build `tfl` ops.

use std::fmt::Display;

use tensorkiln_ir::dialects::quant::{Mapping, Storage, Uniform};
use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
use tensorkiln_ir::tensor::{DType, Dim, Shape, Tensor};
use tensorkiln_ir::{Attr, OpState, Type, Value, require};

use crate::{Cast, NoValue, PseudoQconst, Quantize, Reshape, Transpose};

/// A constant vector of `i32`.
pub fn ints(rw: &mut Rewriter, values: impl IntoIterator<Item = i64>) -> Result<Value, Declined> {
    let values: Vec<i64> = values.into_iter().collect();
    fit_in_i32(&values)?;
    Ok(rw.add_constant(Tensor::vector(DType::I32, values)))
}

/// A constant vector of `i32` that lists axes.
pub fn axes(rw: &mut Rewriter, axes: &[usize]) -> Result<Value, Declined> {
    ints(rw, axes.iter().map(|&axis| axis as i64))
}

/// A scalar constant of `i32` that names an axis.
pub fn axis(rw: &mut Rewriter, axis: usize) -> Value {
    rw.add_constant(Tensor::scalar(DType::I32, axis as i64))
}

/// The constant operand of a reshape to `dims`, with -1 for an unknown size.
pub fn shape(rw: &mut Rewriter, dims: &[Dim]) -> Result<Value, Declined> {
    ints(rw, dims.iter().map(|dim| dim.signed()))
}

/// The sizes that `input` has at run time, as a vector of `dtype`.
pub fn shape_of(rw: &mut Rewriter, input: Value, dtype: DType) -> Result<Value, Declined> {
    let rank = rw.ty(input).term()?.rank()?;
    Ok(rw.add_typed(crate::Shape { input }, Type::tensor(Shape::of(&[rank]), dtype)))
}

/// The constant operand of a pad: the amounts before and after each axis.
pub fn paddings(rw: &mut Rewriter, amounts: &[[usize; 2]]) -> Result<Value, Declined> {
    let flat = amounts.as_flattened().iter().map(|&amount| int32(amount));
    let flat = flat.collect::<Result<_, _>>()?;
    Ok(rw.add_constant(Tensor::from_values(DType::I32, &[amounts.len(), 2], flat)?))
}

/// An attribute in the width that files store.
pub fn int32<T: TryInto<i32> + Copy + Display>(value: T) -> Result<i32, Declined> {
    value.try_into().map_err(|_| Declined::because(format!("{value} does not fit in 32 bits")))
}

/// A scalar constant with the element type of `like`.
pub fn scalar(rw: &mut Rewriter, like: Value, value: f64) -> Result<Value, Declined> {
    let literal = rw.ty(like).term()?.literal(value);
    rw.add_known(&literal)
}

/// A constant with the elements `stored`, which stand for those of the type `element`.
pub fn constant(rw: &mut Rewriter, stored: Tensor, element: Type) -> Value {
    if element.quantization().is_none() {
        return rw.add_constant(stored);
    }
    let qtype = Type::tensor(stored.shape(), element);
    rw.add_typed(PseudoQconst { qtype, value: Attr::Dense(stored.into()) }, qtype)
}

/// A bias of zeros for the layer that is the root, which is quantized if its input and its filter are.
pub fn zero_bias(rw: &mut Rewriter, input: Value, filter: Value) -> Result<Value, Declined> {
    let channels = rw.ty(rw.output()).stored().term()?.dim(-1)?.known()?;
    let Some(input) = rw.ty(input).quantization() else {
        return Ok(rw.add_constant(Tensor::scalar(DType::F32, 0.0).splat(&[channels])?));
    };
    let weights = rw.ty(filter).quantization().matched()?;
    let storage = Storage::full(4 * input.storage.bits, true);
    let product = |weight: Mapping| {
        Mapping::symmetric(f64::from((weight.scale * input.mapping().scale) as f32))
    };
    let mappings = weights.mappings.iter().map(product).collect();
    let uniform = Uniform { storage, mappings, axis: weights.axis.map(|_| 0), ..weights.clone() };
    Ok(constant(rw, Tensor::vector(storage.dtype(), vec![0_i64; channels]), Type::dialect(uniform)))
}

/// The operand that stands for one that is left out.
pub fn no_value(rw: &mut Rewriter) -> Value {
    rw.add_typed(NoValue { value: () }, Type::none())
}

/// `value` with elements of `dtype`.
pub fn cast(rw: &mut Rewriter, value: Value, dtype: DType) -> Result<Value, Declined> {
    let term = rw.ty(value).term()?;
    if term.dtype() == dtype {
        return Ok(value);
    }
    Ok(rw.add_typed(Cast { input: value }, Type::tensor(term.shape().clone(), dtype)))
}

/// The op that rounds `input` to the quantized type `ty`.
pub fn quantize(input: Value, ty: Type) -> OpState {
    let mut state = OpState::of(Quantize { input }).returning(&[ty]);
    state.attrs.set("qtype", ty);
    state
}

/// Sizes, axes or offsets as `i32`, which is all that most kernels read.
pub fn narrow(rw: &mut Rewriter, indices: Value) -> Result<Value, Declined> {
    if let Some(known) = rw.constant(indices) {
        fit_in_i32(&known.to_vec())?;
    }
    cast(rw, indices, DType::I32)
}

fn fit_in_i32(values: &[i64]) -> Result<(), Declined> {
    require!(
        values.iter().all(|&value| i32::try_from(value).is_ok()),
        "LiteRT keeps sizes in 32 bits"
    );
    Ok(())
}

/// Whether the magnitudes of the `factors` that are not 0 differ by at most 8 times, so that values scaled
/// by them can share one quantization scale.
pub fn are_alike(factors: &Tensor) -> bool {
    let magnitudes = factors.unrepeated().to_vec::<f64>().into_iter().map(f64::abs);
    let nonzero = magnitudes.filter(|&magnitude| magnitude > 0.0);
    nonzero.clone().fold(0.0, f64::max) <= 8.0 * nonzero.fold(f64::INFINITY, f64::min)
}

/// Whether one constant can describe `dims` to a reshape, which infers a single unknown size.
pub fn is_describable(dims: &[Dim]) -> bool {
    match dims.iter().filter(|dim| dim.get().is_none()).count() {
        0 => true,
        1 => !dims.contains(&Dim::new(0)),
        _ => false,
    }
}

/// `value` under a shape that [`is_describable`].
pub fn reshape(rw: &mut Rewriter, value: Value, dims: &[Dim]) -> Result<Value, Declined> {
    require!(is_describable(dims), "more than one size is unknown");
    if rw.ty(value).term()?.dims() == Ok(dims) {
        return Ok(value);
    }
    let shape = shape(rw, dims)?;
    rw.add(Reshape { input: value, shape })
}

/// `value` with its axes reordered.
pub fn transpose(
    rw: &mut Rewriter,
    value: Value,
    permutation: &[usize],
) -> Result<Value, Declined> {
    if permutation.is_sorted() {
        return Ok(value);
    }
    let perm = axes(rw, permutation)?;
    rw.add(Transpose { input: value, perm })
}
