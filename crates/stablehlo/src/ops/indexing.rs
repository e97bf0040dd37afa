//! Gather and scatter.

use tensorkiln_ir::tensor::DimensionNumbers;

use super::body::{Body, alike};
use super::prelude::*;

pub(super) const OPS: OpList = ops![Gather, DynamicGather, Scatter, TorchIndexSelect];

fn gather(x: &Term, indices: &Term, dims: &GatherDims, sizes: Vec<Dim>) -> Result<Terms> {
    let roles = DimensionNumbers {
        within: &dims.offset_dims,
        dropped: &dims.collapsed_slice_dims,
        batching: [&dims.operand_batching_dims, &dims.start_indices_batching_dims],
        indexed: &dims.start_index_map,
        index_axis: dims.index_vector_dim,
    };
    Ok(roles.gather(x, indices, sizes)?.into())
}

/// Reads a window at each start, after moving it so that it lies inside.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.gather", pure, implements(Semantics))]
pub struct Gather {
    /// The input.
    pub operand: Value,
    /// Where each window starts.
    pub start_indices: Value,
    /// The role of each axis.
    pub dimension_numbers: GatherDims,
    /// The size to read along each axis.
    pub slice_sizes: Ints,
    /// A promise that the starts ascend.
    #[op(default)]
    pub indices_are_sorted: bool,
}

impl Semantics for Gather {
    fn define(&self, m: &Math) -> Result<Terms> {
        gather(
            &m[self.operand],
            &m[self.start_indices],
            &self.dimension_numbers,
            self.slice_sizes.dims()?,
        )
    }
}

/// A [`Gather`] whose window's sizes are an operand.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.dynamic_gather", pure, implements(Semantics))]
pub struct DynamicGather {
    /// The input.
    pub operand: Value,
    /// Where each window starts.
    pub start_indices: Value,
    /// The size to read along each axis.
    pub slice_sizes: Value,
    /// The role of each axis.
    pub dimension_numbers: GatherDims,
    /// A promise that the starts ascend.
    #[op(default)]
    pub indices_are_sorted: bool,
}

impl Semantics for DynamicGather {
    fn define(&self, m: &Math) -> Result<Terms> {
        gather(
            &m[self.operand],
            &m[self.start_indices],
            &self.dimension_numbers,
            m[self.slice_sizes].to_dims()?,
        )
    }
}

/// Combines a window of updates into the inputs at each start. What falls outside is skipped.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.scatter", variadic_results, pure, implements(Semantics))]
pub struct Scatter {
    /// The inputs, the indices, and then the updates for each input.
    pub operands: Vec<Value>,
    /// The role of each axis.
    pub scatter_dimension_numbers: ScatterDims,
    /// A promise that the starts ascend.
    #[op(default)]
    pub indices_are_sorted: bool,
    /// A promise that no element is updated twice.
    #[op(default)]
    pub unique_indices: bool,
    /// Combines the present elements with their updates.
    pub update_computation: RegionId,
}

impl Semantics for Scatter {
    fn define(&self, m: &Math) -> Result<Terms> {
        ensure!(self.operands.len() % 2 == 1, "each input needs its updates");
        let count = self.operands.len() / 2;
        let body = Body::new(m, self.update_computation)?;
        let xs = body.promoted(&alike(m, &self.operands[..count])?)?;
        let indices = &m[self.operands[count]];
        let updates = body.promoted(&alike(m, &self.operands[count + 1..])?)?;
        let dims = &self.scatter_dimension_numbers;
        let roles = DimensionNumbers {
            within: &dims.update_window_dims,
            dropped: &dims.inserted_window_dims,
            batching: [&dims.input_batching_dims, &dims.scatter_indices_batching_dims],
            indexed: &dims.scatter_dims_to_operand_dims,
            index_axis: dims.index_vector_dim,
        };
        let function = body.as_function();
        let written = roles.scatter(&xs, indices, &updates, &|tables, rows, updates| {
            if function.is_some() || body.replaces() {
                return tables
                    .iter()
                    .zip(updates)
                    .map(|(table, new)| table.scatter(rows, new, function))
                    .collect();
            }
            Term::scatter_by(tables, rows, updates, self.unique_indices, &|old, new| {
                body.combine(old, new)
            })
        })?;
        Ok(written.into())
    }
}

/// Picks positions along an axis. The first `batch_dims` axes of both operands run in step.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.torch_index_select", pure, implements(Semantics))]
pub struct TorchIndexSelect {
    /// The tensor to pick from.
    pub operand: Value,
    /// The positions.
    pub index: Value,
    /// The axis of `operand` to pick along.
    pub dim: i64,
    /// How many leading axes are shared with `index`.
    pub batch_dims: i64,
}

impl Semantics for TorchIndexSelect {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.operand];
        let index = m[self.index].to_index()?;
        let index = index.fitted(Dim::ONE, x.dim(self.dim)?)?;
        Ok(x.take(&index, self.dim, self.batch_dims)?.into())
    }
}
