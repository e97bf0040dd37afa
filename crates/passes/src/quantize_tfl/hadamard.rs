//! Hadamard rotations, as in QuaRot (Ashkboos et al., 2024). They spread an outlier over a run of columns, in the
//! weights and in the input alike. The matrix is its own inverse, so the float results stay the same.

use std::sync::OnceLock;

use tensorkiln_ir::tensor::{Contraction, Shape, Tensor, Term};
use tensorkiln_ir::{OpState, Type};
use tensorkiln_quantize::Method;

use super::Rule;
use super::prelude::*;

pub(super) const RULES: &[Rule] = &[&rotate_dense, &rotate_table];

/// The attribute of a dense layer that rotates. Its matrix stays in floats.
pub(super) const MARK: &str = "quant.rotation";
/// Rotating costs this many multiply-adds per element, since it is a dense layer.
const MAX_SIZE: usize = 128;

/// Sylvester's matrix of `size`, a power of 2. Each is made once, so that weights keep one identity wherever they are rotated.
fn sylvester(size: usize) -> Tensor {
    static MADE: [OnceLock<Tensor>; MAX_SIZE.ilog2() as usize + 1] = [const { OnceLock::new() }; _];
    let sign = |at: usize| {
        if ((at / size) & (at % size)).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 }
    };
    let make = || {
        let entries = (0..size * size).map(|at| sign(at) / (size as f32).sqrt());
        Tensor::from_values(DType::F32, &[size, size], entries.collect()).expect("it is square")
    };
    MADE[size.ilog2() as usize].get_or_init(make).clone()
}

/// The matrix of the greatest size that divides the rows of `weights`, and those weights rotated by it.
fn rotation(rw: &mut Rewriter, scheme: Scheme, weights: Value) -> Result<[Value; 2], Declined> {
    let Scheme::Weights { format, min_elements, .. } = scheme else {
        return Err(Declined::NO_MATCH);
    };
    let Method::Hadamard(limit) = format.method else { return Err(Declined::NO_MATCH) };
    let known = rw.known(weights)?;
    let [rows, depth] = known.dims_array()?;
    require!(known.dtype() == DType::F32 && known.tensor()?.len() >= min_elements.max(1));
    let size: usize = 1 << depth.known()?.trailing_zeros().min(limit.clamp(1, MAX_SIZE).ilog2());
    require!(size > 1);
    let matrix = Term::from(sylvester(size));
    let runs = known.reshape(&[rows, Dim::UNKNOWN, Dim::new(size)])?;
    let rotated = runs
        .dot(&matrix, Contraction { batch: Vec::new(), summed: vec![[2, 0]] })?
        .reshape(&[rows, depth])?;
    Ok([rw.add_known(&matrix)?, rw.add_known(&rotated)?])
}

/// `x`, with each run along its last axis multiplied by `matrix`.
fn rotate(rw: &mut Rewriter, x: Value, matrix: Value) -> Replaced {
    let size = rw.ty(matrix).term()?.dim(0)?;
    let bias = rw.add_constant(Tensor::vector(DType::F32, vec![0.0; size.known()?]));
    let mut state = OpState::of(tfl::FullyConnected::plain(x, matrix, bias));
    state.attrs.set(MARK, ());
    let like = rw.ty(x).term()?;
    let count = Dim::product(like.dims()?).divide(size.known()?)?;
    let runs =
        rw.add_state(state.returning(&[Type::tensor(Shape::new([count, size]), DType::F32)]));
    let input = rw.result(runs);
    if build::is_describable(like.dims()?) {
        return build::reshape(rw, input, like.dims()?);
    }
    let shape = rw.add(tfl::Shape { input: x })?;
    Ok(rw.add_typed(tfl::Reshape { input, shape }, rw.ty(x)))
}

/// `dense(x, w)` becomes `dense(x H, w H)`.
fn rotate_dense(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let dense: tfl::FullyConnected = rw.get(rw.root()).matched()?;
    require!(dense.weights_format == tfl::WeightsFormat::Default);
    let [matrix, filter] = rotation(rw, scheme, dense.filter)?;
    let input = rotate(rw, dense.input, matrix)?;
    finish(rw, tfl::FullyConnected { input, filter, ..dense })
}

/// `lookup(ids, table)` becomes `lookup(ids, table H) H`.
fn rotate_table(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let tfl::EmbeddingLookup { lookup, value } = rw.get(rw.root()).matched()?;
    let [matrix, value] = rotation(rw, scheme, value)?;
    let rows = finish(rw, tfl::EmbeddingLookup { lookup, value })?;
    rotate(rw, rows, matrix)
}
