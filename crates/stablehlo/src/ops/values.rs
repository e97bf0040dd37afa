//! Constants, iota, and dimension sizes.

use tensorkiln_ir::text::Syntax;
use tensorkiln_ir::{Dense, OpState};

use super::prelude::*;

pub(super) const OPS: OpList =
    ops![Constant, Iota, DynamicIota, GetDimensionSize, SetDimensionSize];

/// A tensor. If the result is quantized, the value holds the stored integers.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.constant", pure, constant, implements(Verify), with = CONSTANT_SYNTAX)]
pub struct Constant {
    /// The elements.
    pub value: Attr,
}

/// `{attrs} dense<...> : type`, or the generic form without quotes.
pub(crate) const CONSTANT_SYNTAX: Syntax = Syntax::Custom {
    parse: |p, state| {
        if p.sees("(") {
            return p.generic_form(state);
        }
        tensorkiln_ir::dialects::arith::parse_constant(p, state)
    },
    print: tensorkiln_ir::dialects::arith::print_constant,
};

pub(crate) fn constant(value: Dense) -> OpState {
    let ty = value.ty();
    OpState::of(Constant { value: Attr::Dense(value) }).returning(&[ty])
}

impl Verify for Constant {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let own = self.value.ty().filter(|ty| ty.shape().is_some());
        let ty = v.ty(v.result(op));
        let as_stored = |own: Type| {
            own.shape() == ty.shape()
                && own.dtype().map(DType::bits) == ty.stored().dtype().map(DType::bits)
        };
        let fits =
            own.is_some_and(|own| own.refines(ty) || ty.quantization().is_some() && as_stored(own));
        check!(fits, "needs a value of its result's type {ty}");
        Ok(())
    }
}

fn count_along(m: &Math, axis: i64, dims: &[Dim]) -> Result<Terms> {
    let axis = axis_in(dims.len(), axis)?;
    let dtype = m.result_dtype()?;
    ensure!(dtype != DType::Bool, "booleans cannot count");
    Ok(Term::positions(dtype, dims[axis], axis, dims.len())?.broadcast_to(dims)?.into())
}

/// Each element's position along an axis.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.iota", pure, implements(Semantics))]
#[op(syntax = "dim = {iota_dimension} {attrs} : {result_types}")]
pub struct Iota {
    /// The axis to count along.
    pub iota_dimension: i64,
}

impl Semantics for Iota {
    fn define(&self, m: &Math) -> Result<Terms> {
        count_along(m, self.iota_dimension, m.declared()?.dims()?)
    }
}

/// An [`Iota`] whose shape is an operand.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.dynamic_iota", pure, implements(Semantics))]
#[op(syntax = "{output_shape}, dim = {iota_dimension} {attrs} : {signature}")]
pub struct DynamicIota {
    /// The result's sizes.
    pub output_shape: Value,
    /// The axis to count along.
    pub iota_dimension: i64,
}

impl Semantics for DynamicIota {
    fn define(&self, m: &Math) -> Result<Terms> {
        count_along(m, self.iota_dimension, &listed_dims(m, self.output_shape)?)
    }
}

/// The size of an axis.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.get_dimension_size", pure, implements(Semantics))]
#[op(syntax = "{operand}, dim = {dimension} {attrs} : {signature}")]
pub struct GetDimensionSize {
    /// The input.
    pub operand: Value,
    /// The axis to measure.
    pub dimension: i64,
}

impl Semantics for GetDimensionSize {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.operand];
        Ok(Term::of_size(DType::I32, x.dims()?[axis_of(x, self.dimension)?]).into())
    }
}

/// The first `size` elements along an axis, whose old size becomes its bound.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.set_dimension_size", pure, implements(Semantics))]
#[op(syntax = "{operand}, {size}, dim = {dimension} {attrs} : {signature}")]
pub struct SetDimensionSize {
    /// The input.
    pub operand: Value,
    /// Its new size.
    pub size: Value,
    /// The axis to shorten.
    pub dimension: i64,
}

impl Semantics for SetDimensionSize {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.operand];
        let size = m[self.size].with_rank(0)?.to_dims()?[0];
        let axis = axis_of(x, self.dimension)?;
        if size.get() > x.dims()?[axis].get() && x.dims()?[axis].is_known() {
            return Err(Error::Unsupported("growing an axis".into()));
        }
        Ok(x.gather(&Term::iota(DType::I32, size)?, axis, 0)?.into())
    }
}
