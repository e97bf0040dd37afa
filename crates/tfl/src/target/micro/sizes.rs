//! The room that a tensor takes in the arena. One of unknown size counts as empty.

use tensorkiln_ir::{Ir, Traits, Value};

use crate::State;

const ALIGNMENT: u64 = 16;

pub(super) fn elements(ir: &Ir, value: Value) -> u64 {
    ir.ty(value).shape().and_then(|shape| shape.element_count()).unwrap_or(0) as u64
}

/// The size of an axis, which counts from the end if it is negative.
pub(super) fn size(ir: &Ir, value: Value, axis: isize) -> u64 {
    let known = || {
        let dims = ir.ty(value).shape()?.dims().ok()?;
        let at = usize::try_from(axis).ok().or(dims.len().checked_add_signed(axis))?;
        dims.get(at)?.get()
    };
    known().unwrap_or(0) as u64
}

pub(super) fn aligned(bytes: u64) -> u64 {
    // No sum of sizes overflows if each is held to this, which no device comes near.
    bytes.min(1 << 40).next_multiple_of(ALIGNMENT)
}

pub(super) fn bytes(ir: &Ir, value: Value) -> u64 {
    let width = ir.ty(value).stored().dtype().map_or(0, |dtype| dtype.size());
    aligned(elements(ir, value).saturating_mul(width as u64))
}

/// What `value` takes while it lives. Constants stay in the file, and states have a lasting place.
pub(super) fn planned_bytes(ir: &Ir, value: Value) -> u64 {
    match ir.defining_op(value) {
        Some(op) if ir.has(op, Traits::CONSTANT) || ir.is::<State>(op) => 0,
        _ => bytes(ir, value),
    }
}
