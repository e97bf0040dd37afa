//! Tiled sharding: splits a tensor on the host, and concatenates the tiles again.

use tensorkiln_ir::tensor::{DType, Dim, Shape};
use tensorkiln_ir::{Diagnostic, Ir, OpState, Type, Value};
use tensorkiln_tf_dialect as tf;

use super::sharding::Tiling;
use crate::builder::Builder;

/// `ty` with another size along `axis`, where that is known.
fn resized(ty: Type, axis: usize, size: impl FnOnce(usize) -> usize) -> Type {
    let Some(mut dims) = ty.shape().and_then(|shape| shape.dims().ok()).map(<[Dim]>::to_vec) else {
        return ty;
    };
    dims[axis] = dims[axis].map(size);
    Type::tensor(Shape::new(dims), ty.element())
}

fn sizes(ir: &Ir, value: Value) -> Option<Vec<usize>> {
    ir.ty(value).shape()?.sizes()
}

impl Tiling {
    /// Checks that a tensor of type `ty` can be cut so. Uneven parts need all sizes, to be padded.
    pub(super) fn check(&self, ty: Type) -> Result<(), Diagnostic> {
        let shape = ty.shape().ok_or_else(|| Diagnostic::invalid(format!("cannot cut a {ty}")))?;
        let Ok(dims) = shape.dims() else { return Ok(()) };
        for &(axis, parts) in &self.cuts {
            let is_even = |dim: &Dim| dim.get().is_none_or(|size| size % parts == 0);
            let fits = dims.get(axis).is_some_and(|dim| is_even(dim) || shape.sizes().is_some());
            if !fits {
                return Err(Diagnostic::invalid(format!(
                    "cannot cut axis {axis} of a {ty} into {parts} equal parts"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn tile_type(&self, whole: Type) -> Type {
        self.cuts
            .iter()
            .fold(whole, |ty, &(axis, parts)| resized(ty, axis, |size| size.div_ceil(parts)))
    }

    /// The tiles of `whole` in row-major order.
    pub(super) fn split(&self, b: &mut Builder, whole: Value) -> Vec<Value> {
        self.cuts.iter().fold(vec![whole], |pieces, &(axis, parts)| {
            pieces.into_iter().flat_map(|piece| split(b, piece, axis, parts)).collect()
        })
    }

    /// The inverse of [`split`](Self::split), for a tensor of type `whole`.
    pub(super) fn join(&self, b: &mut Builder, tiles: Vec<Value>, whole: Type) -> Value {
        let joined = self.cuts.iter().rfold(tiles, |pieces, &(axis, parts)| {
            let concat = |values: &[Value]| {
                let ty = resized(b.ir.ty(values[0]), axis, |size| size * parts);
                let concat_dim = b.integers(DType::I32, &[], &[axis]);
                b.value(tf::Concat { concat_dim, values: values.to_vec() }, ty)
            };
            pieces.chunks(parts).map(concat).collect()
        })[0];
        match whole.shape().and_then(Shape::sizes) {
            Some(wanted) if sizes(b.ir, joined).as_ref() != Some(&wanted) => {
                b.slice(joined, &vec![0; wanted.len()], &wanted, DType::I64)
            }
            _ => joined,
        }
    }
}

fn split(b: &mut Builder, mut value: Value, axis: usize, parts: usize) -> Vec<Value> {
    if let Some(sizes) = sizes(b.ir, value).filter(|sizes| sizes[axis] % parts != 0) {
        let mut amounts = vec![[0, 0]; sizes.len()];
        amounts[axis][1] = sizes[axis].next_multiple_of(parts) - sizes[axis];
        value = b.pad(value, &sizes, &amounts, DType::I64);
    }
    let ty = resized(b.ir.ty(value), axis, |size| size / parts);
    let mut state =
        OpState::of(tf::Split { split_dim: b.integers(DType::I32, &[], &[axis]), value });
    state.attrs.set("num_split", parts as i32);
    let split = b.insert(state, &vec![ty; parts]);
    b.ir.results(split).to_vec()
}
