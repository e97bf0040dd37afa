//! Pointers to bytes, and the loads, stores and prefetches through them.

use melior::dialect::llvm::{self, LoadStoreOptions};
use melior::ir::attribute::IntegerAttribute;
use melior::ir::{Operation, Type};
use tensorkiln_ir::tensor::DType;

use super::builder::{Builder, Raw};
use super::value::Value;

/// The address of a byte.
#[derive(Clone, Copy)]
pub(crate) struct Pointer<'c> {
    pub(super) builder: &'c Builder<'c>,
    pub(super) raw: Raw<'c>,
}

impl<'c> Pointer<'c> {
    pub(super) fn plus(self, bytes: Value<'c>) -> Self {
        let b = self.builder;
        let op = llvm::get_element_ptr_dynamic(
            b.context,
            self.raw,
            &[bytes.raw],
            b.ty(DType::I8, 1),
            b.pointer_type(),
            b.location,
        );
        Self { raw: b.shared(op), ..self }
    }

    pub(super) fn offset(self, bytes: impl TryInto<i64>) -> Self {
        match bytes.try_into().unwrap_or(i64::MAX) {
            0 => self,
            bytes => self.plus(self.builder.index(bytes)),
        }
    }

    /// Tensors have only the alignment of their elements.
    fn options(self, dtype: DType) -> LoadStoreOptions<'c> {
        let bytes = if dtype.is_complex() { dtype.size() / 2 } else { dtype.size() };
        let alignment = IntegerAttribute::new(self.builder.ty(DType::I64, 1), bytes as i64);
        LoadStoreOptions::new().align(Some(alignment))
    }

    fn load_op(self, ty: Type<'c>, dtype: DType) -> Operation<'c> {
        llvm::load(self.builder.context, self.raw, ty, self.builder.location, self.options(dtype))
    }

    /// Elements that nothing in scope has written since an equal load.
    pub(super) fn load(self, dtype: DType, lanes: usize) -> Value<'c> {
        self.builder.pure(self.load_op(self.builder.ty(dtype, lanes), dtype), dtype, lanes)
    }

    /// One element, which may have changed.
    pub(super) fn load_afresh(self, dtype: DType) -> Value<'c> {
        let raw = self.builder.append(self.load_op(self.builder.ty(dtype, 1), dtype))[0];
        Value { builder: self.builder, raw, dtype, lanes: 1 }
    }

    /// The entry at `position` of an array of pointers.
    pub(super) fn entry(self, position: usize) -> Self {
        let b = self.builder;
        let slot = self.offset(position * b.word.size());
        Self { raw: b.shared(slot.load_op(b.pointer_type(), b.word)), ..self }
    }

    pub(super) fn store(self, value: Value<'c>) {
        let b = self.builder;
        b.append(llvm::store(
            b.context,
            value.raw,
            self.raw,
            b.location,
            self.options(value.dtype),
        ));
    }

    /// Copies so many `bytes` from `source`, which may overlap them.
    pub(super) fn move_from(self, source: Self, bytes: usize) {
        let b = self.builder;
        let is_volatile = b.integer(DType::Bool, 0);
        b.append(b.intrinsic_call(
            "llvm.memmove",
            &[self.raw, source.raw, b.index(bytes).raw, is_volatile.raw],
            &[],
        ));
    }

    /// Asks for the line to be fetched into the second-level cache. Any address will do.
    pub(super) fn prefetch(self) {
        let b = self.builder;
        let [reading, locality, data] = [0, 2, 1].map(|flag| b.integer(DType::I32, flag).raw);
        b.append(b.intrinsic_call("llvm.prefetch", &[self.raw, reading, locality, data], &[]));
    }
}
