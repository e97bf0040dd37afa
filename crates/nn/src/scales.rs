//! How a front end declares the scales of a model that stores its integers in plain tensors. Floats pass through a
//! quantized type and back, and the quantizer takes the scales from that.

use tensorkiln_ir::dialects::quant::{Blocks, Mapping, Storage, Uniform};
use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
use tensorkiln_ir::tensor::{Binary, DType, Term};
use tensorkiln_ir::{Type, Value, require};

use crate::QuantizedCast;

/// Which elements share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Granularity {
    /// All.
    Tensor,
    /// Those at one position of this axis.
    Axis(i64),
    /// Each run of this many in a row of a matrix.
    Blocks(usize),
}

/// The quantized type of integers `like` these that lie from `least` to `greatest`. The scales and zero points must be
/// constants.
pub fn grid(
    rw: &Rewriter,
    like: &Term,
    (scale, zero_point): (Value, Option<Value>),
    [least, greatest]: [i64; 2],
    granularity: Granularity,
) -> Result<Uniform, Declined> {
    let scales = rw.constant(scale).matched()?.to_vec::<f32>();
    let zero_points = zero_point.map(|points| rw.constant(points).matched()).transpose()?;
    let zero_points = zero_points.map_or(vec![0; scales.len()], |points| points.to_vec());
    let storage = Storage::full(like.dtype().bits().min(32) as u32, like.dtype().is_signed());
    let fits = |point: &i64| (storage.range.0..=storage.range.1).contains(point);
    require!(least < greatest && [least, greatest].iter().chain(&zero_points).all(fits));
    require!(
        zero_points.len() == scales.len()
            && scales.iter().all(|&scale| scale > 0.0 && scale.is_normal())
    );
    let mapping = |(scale, zero_point): (f32, i64)| Mapping { scale: scale.into(), zero_point };
    let mappings = Vec::from_iter(scales.into_iter().zip(zero_points).map(mapping));
    let (axis, blocks) = match granularity {
        _ if mappings.len() == 1 => (None, None),
        Granularity::Tensor => return Err(Declined::NO_MATCH),
        Granularity::Axis(axis) => (Some(like.axis(axis)?), None),
        Granularity::Blocks(length) => {
            let per_row = like.dims_array::<2>()?[1].divide(length)?.known()?;
            (Some(0), (per_row > 1).then_some(Blocks { length, per_row }))
        }
    };
    let rows = axis.map_or(Ok(1), |axis| like.dims()?[axis].known())?;
    require!(rows.checked_mul(blocks.map_or(1, |blocks| blocks.per_row)) == Some(mappings.len()));
    let storage = Storage { range: (least, greatest), ..storage };
    Ok(Uniform {
        storage,
        expressed: DType::F32.into(),
        axis,
        blocks,
        mappings: mappings.into_iter().collect(),
    })
}

/// Whether kernels take activations of this type: it needs one scale, and 8 bits or else 16 with a zero point of 0.
pub fn suits_activations(grid: &Uniform) -> bool {
    let Storage { bits, signed, .. } = grid.storage;
    grid.axis.is_none() && (bits == 8 || bits == 16 && signed && grid.mapping().zero_point == 0)
}

/// Casts the `f32` tensor `x` to the quantized type of `grid`, and back.
pub fn through(rw: &mut Rewriter, x: Value, grid: Uniform) -> Value {
    let stored = rw.add_typed(QuantizedCast { x }, rw.ty(x).with_element(Type::dialect(grid)));
    rw.add_typed(QuantizedCast { x: stored }, rw.ty(x))
}

/// Adds the constant that `integers` dequantize to, and takes it [`through`] their type, which rounds nothing.
pub fn weights(rw: &mut Rewriter, integers: Term, grid: Uniform) -> Result<Value, Declined> {
    let (least, greatest) = grid.storage.range;
    if integers.dtype().integer_range() != Some((least.into(), greatest.into())) {
        let all = Vec::from_iter(0..integers.rank()?);
        let extreme = |kind| integers.reduce(kind, &all, false)?.int();
        require!(least <= extreme(Binary::Min)? && extreme(Binary::Max)? <= greatest);
    }
    let numbers = rw.add_known(&Type::dialect(grid.clone()).dequantize(integers)?)?;
    Ok(through(rw, numbers, grid))
}
