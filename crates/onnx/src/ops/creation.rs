//! Ops that make a tensor.

use tensorkiln_ir::{Dense, Op, Value, ops};

use super::prelude::*;

operators! { OPS, "onnx.", op, m, #[op(pure)];
    /// The default is zeros.
    #[op(with = FLOATS)] ConstantOfShape(shape) { value: Option<Dense> } = {
        let value = value.map_or(Ok(index(0)), |value| scalar(&value.tensor().clone().into()))?;
        value.convert(m.result_dtype().unwrap_or(value.dtype()))?.broadcast_to(&shape.to_dims()?)
    };
    Range(start: Wide, limit: Wide, delta: Wide) = {
        let wide = |x: &Term| if start.dtype().is_float() { scalar(x) } else { scalar(x)?.convert(start.to_index()?.dtype()) };
        let start = wide(start)?;
        let limit = wide(limit)?;
        let delta = wide(delta)?;
        // A limit that lies behind the start gives nothing.
        let limit = match delta.number() {
            Some(0.0..) => limit.max(&start)?,
            Some(_) => limit.min(&start)?,
            None => delta.compare(Comparison::Less, &delta.literal(0.0))?.select(&limit.min(&start)?, &limit.max(&start)?)?,
        };
        arange(m, &start, &limit, &delta)
    };
    #[op(with = Role::ShapeQuery)] EyeLike(x) { k: i64 = 0 } = {
        let [rows, columns] = x.dims_array()?;
        let diagonal = Term::positions(DType::I32, rows, 0, 2)?.add(&index(k).to_narrow_index()?)?;
        diagonal.compare(Comparison::Equal, &Term::iota(DType::I32, columns)?)
    };
    #[op(with = Role::Exact, with = Gives(&[Element::Like(2)]))] OneHot(indices, depth, values) { axis: i64 = -1 } = {
        let depth = count(m, &depth.convert(DType::I64)?)?;
        let values = values.flat()?.unstack(0, 2)?;
        indices.convert(DType::I64)?.wrapped(depth)?.one_hot(depth, axis, &values[1], &values[0])
    };
}

pub(super) const RANDOM: OpList = ops![Uniform, Normal];

/// Random floats from 0 up to but excluding 1.
#[derive(Clone, Debug, Op)]
#[op(name = "onnx.uniform", removable, random, with = FLOATS)]
pub struct Uniform {
    /// The shape of the result.
    pub shape: Value,
}

/// Random floats of mean 0 and variance 1.
#[derive(Clone, Debug, Op)]
#[op(name = "onnx.normal", removable, random, with = FLOATS)]
pub struct Normal {
    /// The shape of the result.
    pub shape: Value,
}
