//! The plain arithmetic between layers, for a front end that has no dialect of its own.

use tensorkiln_ir::formulas;
use tensorkiln_ir::tensor::{Dim, Result, Unary};

use crate::formulas::linear;

formulas! { OPS, "nn.", m;
    /// `x + y`, which broadcast.
    Add "add"(x, y) = x.add(y);
    /// `x * y`, which broadcast.
    Mul "mul"(x, y) = x.mul(y);
    /// `x * factor`.
    Scale "scale"(x) { factor: f64 } = x.scale(factor);
    /// `limit * tanh(x / limit)`.
    SoftCap "soft_cap"(x) { limit: f64 } = x.scale(limit.recip())?.unary(Unary::Tanh)?.scale(limit);
    /// `x · weightsᵀ`, where `weights` has a row for each output channel.
    Linear "linear"(x, weights) = linear(x, &weights.with_rank(2)?, &None);
    /// The rows of `table`. An index out of range is an error.
    Lookup "lookup"(table, indices) = table.gather(indices, 0, 0);
    /// The same elements in another shape.
    Reshape "reshape"(x) { sizes: Vec<i64> } =
        x.reshape(&Vec::from_iter(sizes.into_iter().map(Dim::from_signed)));
    /// The same axes in another order.
    Transpose "transpose"(x) { permutation: Vec<i64> } =
        x.transpose(&permutation.into_iter().map(|axis| x.axis(axis)).collect::<Result<Vec<_>>>()?);
}
